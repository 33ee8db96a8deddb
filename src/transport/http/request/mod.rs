//! Builds an HTTP request from a call's definition and its parameters. It sends nothing.
//!
//! A parameter only ever becomes data. It stays within its path segment, and cannot set a header, a
//! cookie or a name in the query that the user has set. `style` and `content` write the values.

mod content;
mod fixed_names;
mod style;
mod xml;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE, COOKIE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use url::{Position, Url};

use self::content::NameFilter;
use self::fixed_names::{FixedNames, is_one_cookie, may_be_read_as};
use self::style::PercentEncoding;
use crate::check::Fault;
use crate::model::{
    ContentEncoding, Credentials, HttpCall, MediaKind, ParamEncoding, ParamLocation, ParamStyle,
    TlsFiles, cookie_names, placeholders,
};

const DEFAULT_MAX_CONNECTION_AGE: Duration = Duration::from_secs(120);

/// A request that is ready to send, and how it may be sent.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<String>,
    /// Sending it twice does no harm.
    pub is_repeatable: bool,
    /// No connection older than this is used, because an old one can go on working while new ones
    /// reach a broken server. Zero asks for a new connection.
    pub max_connection_age: Duration,
    pub follows_redirects: bool,
    /// The credentials with which to get a bearer token for it.
    pub credentials: Option<Arc<Credentials>>,
    pub tls: Option<Arc<TlsFiles>>,
}

impl HttpRequest {
    /// Puts `params` into the URL's `{name}` placeholders, and into the body or the query.
    ///
    /// A GET or HEAD has the remaining parameters in its query. Any other method has all of them as
    /// its JSON body, or the remaining ones as the form that its `Content-Type` names. A call with
    /// an OpenAPI layout has each one where that says.
    pub fn from_call(call: &HttpCall, params: &Value, is_repeatable: bool) -> Result<Self, Fault> {
        let mut request = Self {
            method: call.method.clone(),
            url: fill_url(call, params)?,
            headers: call.headers.iter().cloned().collect(),
            body: None,
            is_repeatable,
            max_connection_age: DEFAULT_MAX_CONNECTION_AGE,
            follows_redirects: true,
            credentials: call.credentials.clone(),
            tls: call.tls.clone(),
        };
        let accept = call
            .layout
            .as_ref()
            .and_then(|layout| layout.accept.as_deref());
        match accept.and_then(|accept| HeaderValue::from_str(accept).ok()) {
            Some(accept) => {
                request.headers.entry(ACCEPT).or_insert(accept);
            }
            None => request.default_header(ACCEPT, "application/json, */*;q=0.8"),
        }
        if call.takes_body() && call.layout.is_none() {
            request.set_whole_body(call, params)?;
        } else {
            request.add_parameters(call, params)?;
        }
        Ok(request)
    }

    /// Makes the body of all the parameters, for a call that has no layout.
    fn set_whole_body(&mut self, call: &HttpCall, params: &Value) -> Result<(), Fault> {
        let media_type = self.text_of(&CONTENT_TYPE);
        if !matches!(
            MediaKind::of(&media_type),
            MediaKind::Form | MediaKind::Multipart
        ) {
            self.set_json_body(params);
            return Ok(());
        }
        let form = ContentEncoding {
            media_type: media_type.into_owned(),
            ..ContentEncoding::default()
        };
        let fixed = FixedNames::of(call);
        self.set_body(params, &form, &|name| {
            is_in_url(call, name) || fixed.has_key(name)
        })
    }

    fn set_json_body(&mut self, value: &Value) {
        self.body = Some(value.to_string());
        self.default_header(CONTENT_TYPE, "application/json");
    }

    fn set_body(
        &mut self,
        value: &Value,
        content: &ContentEncoding,
        is_left_out: NameFilter,
    ) -> Result<(), Fault> {
        let written = content::write(value, content, is_left_out)?;
        self.body = Some(written.text);
        let media_type = match written.boundary {
            Some(boundary) => {
                let essence = content.media_type.split(';').next().unwrap_or_default();
                Cow::Owned(format!("{essence}; boundary={boundary}"))
            }
            // A source's own `Content-Type` is for all its operations, and may not fit this one.
            None if self.headers.contains_key(CONTENT_TYPE)
                && MediaKind::of(&self.text_of(&CONTENT_TYPE))
                    == MediaKind::of(&content.media_type) =>
            {
                return Ok(());
            }
            None => Cow::Borrowed(content.media_type.as_str()),
        };
        let header = HeaderValue::from_str(&media_type)
            .map_err(|_| unsendable("body", "that media type"))?;
        self.headers.insert(CONTENT_TYPE, header);
        Ok(())
    }

    /// Sets a header unless the user has.
    fn default_header(&mut self, name: HeaderName, value: &'static str) {
        self.headers
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }

    /// A header's value, which is empty if it is not set.
    fn text_of(&self, name: &HeaderName) -> Cow<'_, str> {
        String::from_utf8_lossy(self.headers.get(name).map_or(&[], HeaderValue::as_bytes))
    }

    /// Puts each parameter that is not in the URL where the layout says, or else into the query.
    fn add_parameters(&mut self, call: &HttpCall, params: &Value) -> Result<(), Fault> {
        let fixed = FixedNames::of(call);
        let mut query = String::new();
        let mut cookies = Vec::new();
        for (key, value) in params.as_object().into_iter().flatten() {
            if is_in_url(call, key) {
                continue;
            }
            let declared = call
                .layout
                .as_ref()
                .and_then(|layout| layout.encoding_of(key));
            if declared.is_none() && key == "body" && call.takes_body() {
                self.set_json_body(value);
                continue;
            }
            let encoding = declared.unwrap_or(ParamEncoding::PLAIN);
            let name = encoding.name.as_deref().unwrap_or(key);
            match (encoding.location, encoding.content.as_deref()) {
                (ParamLocation::Body, Some(content)) => {
                    self.set_body(value, content, &|name| fixed.has_key(name))?;
                }
                _ if value.is_null() => {}
                (ParamLocation::QueryString, Some(content)) => {
                    add_query_string(&mut query, value, content, &fixed)?;
                }
                (ParamLocation::Header, _) => self.add_header(name, value, encoding)?,
                (ParamLocation::Cookie, _) => cookies.extend(self.cookies(name, value, encoding)?),
                _ => {
                    let value = in_media_type(value, encoding)?;
                    let percent = PercentEncoding::in_query(encoding);
                    style::for_each_pair(name, &value, encoding, percent, &mut |name, value| {
                        if !fixed.has(name) {
                            style::push_pair(&mut query, name, value);
                        }
                    });
                }
            }
        }
        if !query.is_empty() {
            if let Some(own) = self.url.query().filter(|own| !own.is_empty()) {
                query = format!("{own}&{query}");
            }
            self.url.set_query(Some(&query));
        }
        if !cookies.is_empty() {
            if self.headers.contains_key(COOKIE) {
                cookies.insert(0, self.text_of(&COOKIE).into_owned());
            }
            let mut header = HeaderValue::try_from(cookies.join("; "))
                .map_err(|_| unsendable("Cookie", "a header"))?;
            header.set_sensitive(true);
            self.headers.insert(COOKIE, header);
        }
        Ok(())
    }

    fn add_header(
        &mut self,
        name: &str,
        value: &Value,
        encoding: &ParamEncoding,
    ) -> Result<(), Fault> {
        let value = in_media_type(value, encoding)?;
        let text = style::expand(name, &value, encoding, PercentEncoding::None);
        let (Ok(header), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(text))
        else {
            return Err(unsendable(name, "a header"));
        };
        self.headers.entry(header).or_insert(value);
        Ok(())
    }

    /// Each `name=value` that a parameter makes, less the cookies that the user sends.
    fn cookies(
        &self,
        name: &str,
        value: &Value,
        encoding: &ParamEncoding,
    ) -> Result<Vec<String>, Fault> {
        let percent = match encoding.style {
            ParamStyle::Cookie => PercentEncoding::None,
            _ => PercentEncoding::Component,
        };
        let own = self.text_of(&COOKIE);
        let value = in_media_type(value, encoding)?;
        let mut cookies = Vec::new();
        let mut are_valid = true;
        style::for_each_pair(name, &value, encoding, percent, &mut |name, value| {
            are_valid &= is_one_cookie(name, value);
            if !cookie_names(&own).any(|own| may_be_read_as(name, own)) {
                cookies.push(format!("{name}={value}"));
            }
        });
        if are_valid {
            Ok(cookies)
        } else {
            Err(unsendable(name, "a cookie"))
        }
    }
}

/// Adds a parameter that stands for the whole query.
fn add_query_string(
    query: &mut String,
    value: &Value,
    content: &ContentEncoding,
    fixed: &FixedNames,
) -> Result<(), Fault> {
    let text = content::write(value, content, &|name| fixed.has(name))?.text;
    if text.is_empty() || fixed.has(&text) {
        return Ok(());
    }
    if !query.is_empty() {
        query.push('&');
    }
    match MediaKind::of(&content.media_type) {
        MediaKind::Form => query.push_str(&text),
        _ => PercentEncoding::Component.push(&text, query),
    }
    Ok(())
}

/// The value as one string if it is sent in a media type, and otherwise as it is.
fn in_media_type<'a>(value: &'a Value, encoding: &ParamEncoding) -> Result<Cow<'a, Value>, Fault> {
    match &encoding.content {
        Some(content) => Ok(Cow::Owned(content::nested_text(value, content)?.into())),
        None => Ok(Cow::Borrowed(value)),
    }
}

fn is_in_url(call: &HttpCall, name: &str) -> bool {
    placeholders(&call.url).any(|used| used == name)
}

fn unsendable(name: &str, what: &str) -> Fault {
    Fault::inconclusive(format!(
        "`{name}` cannot be sent as {what}; change `params`"
    ))
}

/// The host and port, which are all of a URL that is safe to show.
pub(crate) fn host_of(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Replaces each `{name}` in the call's URL with that parameter, percent-encoded.
fn fill_url(call: &HttpCall, params: &Value) -> Result<Url, Fault> {
    let mut filled = Cow::Borrowed(call.url.as_str());
    for name in placeholders(&call.url) {
        let placeholder = format!("{{{name}}}");
        let Some(value) = params.get(name) else {
            return Err(Fault::inconclusive(format!(
                "the URL takes `{placeholder}`; add it to `params`"
            )));
        };
        let declared = call
            .layout
            .as_ref()
            .and_then(|layout| layout.params.get(name));
        let text = match declared {
            Some(encoding) if encoding.location == ParamLocation::Path => {
                let percent = if encoding.allows_reserved {
                    PercentEncoding::ReservedInPath
                } else {
                    PercentEncoding::Component
                };
                style::expand(name, &*in_media_type(value, encoding)?, encoding, percent)
            }
            _ => PercentEncoding::Component.encode(value),
        };
        filled = filled.replace(&placeholder, &text).into();
    }
    if matches!(filled, Cow::Owned(_)) {
        check_segments(call, &filled)?;
    }
    Url::parse(&filled)
        .map_err(|error| Fault::inconclusive(format!("the parameters do not make a URL: {error}")))
}

/// Refuses parameters that would lead to another path than the call's.
fn check_segments(call: &HttpCall, filled: &str) -> Result<(), Fault> {
    fn segments(url: &str) -> impl Iterator<Item = &str> {
        url.split(['?', '#']).next().unwrap_or_default().split('/')
    }
    // An empty segment names the whole collection. A probe file may try that on purpose, to see it
    // refused, unless its method writes.
    let may_be_empty = call.layout.is_none() && !call.writes();
    for (template, segment) in segments(&call.url).zip(segments(filled)) {
        let Some(name) = placeholders(template).next() else {
            continue;
        };
        let what = match segment {
            // Even when encoded, these are dot segments (RFC 3986, section 5.2.4).
            "." | ".." => format!("`{segment}`"),
            "" if !may_be_empty => "empty".to_owned(),
            _ => continue,
        };
        return Err(Fault::inconclusive(format!(
            "`{name}` is {what}, which a URL's path cannot carry; change `params`"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests;

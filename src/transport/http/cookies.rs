//! The cookies that are set while one request follows its redirects. They are forgotten with that
//! request, so that every probe meets its skill as a new caller would.

use std::collections::HashMap;

use cookie_store::CookieStore;
use reqwest::Response;
use reqwest::header::{COOKIE, HeaderMap, HeaderValue, SET_COOKIE};
use url::Url;

/// RFC 6265 shares cookies among the ports of a host. Those may be other people's services, so each
/// port has a jar of its own.
#[derive(Default)]
pub(super) struct RedirectCookies(HashMap<Option<u16>, CookieStore>);

impl RedirectCookies {
    pub(super) fn store(&mut self, url: &Url, response: &Response) {
        let jar = self.0.entry(url.port()).or_default();
        for header in response.headers().get_all(SET_COOKIE) {
            // A browser ignores a cookie that is invalid too.
            let _ = jar.parse(&String::from_utf8_lossy(header.as_bytes()), url);
        }
    }

    /// Adds the cookies for `url` to `headers`. They replace any of the same name.
    pub(super) fn add_to(&self, url: &Url, headers: &mut HeaderMap) {
        let Some(jar) = self.0.get(&url.port()) else {
            return;
        };
        let stored: Vec<_> = jar.get_request_values(url).collect();
        if stored.is_empty() {
            return;
        }
        let is_replaced = |own: &str| {
            stored
                .iter()
                .any(|(name, _)| own.split('=').next() == Some(name))
        };
        let own = headers.get(COOKIE).into_iter().flat_map(pairs);
        let mut all: Vec<_> = own
            .filter(|own| !is_replaced(own))
            .map(String::from)
            .collect();
        all.extend(stored.iter().map(|(name, value)| format!("{name}={value}")));
        if let Ok(mut value) = HeaderValue::try_from(all.join("; ")) {
            value.set_sensitive(true);
            headers.insert(COOKIE, value);
        }
    }
}

fn pairs(header: &HeaderValue) -> impl Iterator<Item = &str> {
    header
        .to_str()
        .unwrap_or_default()
        .split(';')
        .map(str::trim)
}

//! Builds the skills that come from a source's listing, and works out how each is called.
//!
//! A listing is somebody else's text. It must never choose a host that gets the user's credentials,
//! a program, or an option of a program.

use std::path::{self, Path, PathBuf};

use percent_encoding::utf8_percent_encode;
use url::Url;

use super::{Provenance, SkillBuilder};
use crate::config::import::remote;
use crate::config::manifest::{CallKeys, HttpKeys, LocatedManifest, Manifest};
use crate::config::source::{DocumentLocation, SkillSource, SourceOrigin};
use crate::model::{
    ApiOperation, Call, Hold, HttpCall, ListedSkill, ParamLocation, SentName, Skill,
    is_secret_name, with_query,
};
use crate::text::{URL_COMPONENT, one_line, yaml_quote};
use crate::wire::{Names, Reason};

const MAX_KEY_NAME_CHARS: usize = 60;

/// What a source's latest listing says of one skill.
pub struct SourceEntry<'a> {
    pub source: &'a SkillSource,
    /// The error says why the listing has no entry for the skill.
    pub listed: Result<&'a ListedSkill, Hold>,
    /// Set for a function that has no instance. What it last declared still stands.
    pub outage: Option<Hold>,
    /// How many of the source's skills are called, and so share its `max_calls_per_day`.
    pub siblings: usize,
}

impl SkillBuilder<'_> {
    /// Builds a skill that exists because `tool` is listed, or is named under its source's `tools`.
    pub fn build_discovered(&mut self, tool: &str, entry: SourceEntry) -> Skill {
        let source = entry.source;
        let mut located = match source.tools.get(tool) {
            Some(located) => located.clone(),
            None => LocatedManifest::implied(Manifest::default(), source.place.clone()),
        };
        let mut provenance = entry.into_provenance(tool);
        provenance.discovered_as = Some(tool);
        if let Some(listed) = provenance.listed {
            remote::fill_in(&mut located.manifest, listed);
            match listed_call(source, listed, &located.manifest, &self.names) {
                Ok(call) => {
                    if let Some(Call::Http(http)) = &call {
                        provenance.fallback_hold =
                            missing_login(source, listed, http, &located.manifest);
                    }
                    provenance.call = call;
                }
                Err(hold) => provenance.hold = provenance.hold.or(Some(hold)),
            }
        }
        self.build_from(&format!("{}{tool}", source.prefix), &located, provenance)
    }

    /// Builds the skill of a probe file that calls a tool of an MCP server.
    pub fn build_for_mcp_tool(
        &mut self,
        id: &str,
        located: &LocatedManifest,
        entry: SourceEntry,
    ) -> Skill {
        let tool = located.mcp_tool().map_or("", |called| called.tool);
        self.build_from(id, located, entry.into_provenance(tool))
    }
}

impl<'a> SourceEntry<'a> {
    fn into_provenance(self, tool: &str) -> Provenance<'a> {
        let listed = self.listed.as_ref().ok().copied();
        let hold = if let Err(why) = &self.source.origin {
            Some(Hold::new(Reason::Inconclusive, why))
        } else if !self.source.tool_filter.allows(tool) {
            Some(Hold::new(
                Reason::Disabled,
                "it is switched off in its client's config",
            ))
        } else {
            self.outage.or(self.listed.err())
        };
        Provenance {
            source: Some(self.source),
            listed,
            hold,
            siblings: self.siblings,
            ..Provenance::default()
        }
    }
}

/// How a listed skill is called. It is `None` if its source gives no way, and an error if the way
/// that it gives cannot be used.
fn listed_call(
    source: &SkillSource,
    listed: &ListedSkill,
    manifest: &Manifest,
    names: &Names,
) -> Result<Option<Call>, Hold> {
    let Ok(origin) = &source.origin else {
        return Ok(None);
    };
    match origin {
        SourceOrigin::Server(_) => Ok(Some(Call::Mcp {
            server: source.name.clone(),
            tool: listed.name.clone(),
        })),
        SourceOrigin::Functions => Ok(listed.function.as_ref().map(|function| Call::Function {
            name: listed.name.clone(),
            subject: names.function_subject(&listed.name, &function.revision),
        })),
        SourceOrigin::OpenApi { document, api } => {
            let Some(operation) = &listed.operation else {
                return Ok(None);
            };
            Ok(Some(Call::Http(operation_call(
                operation,
                document,
                api,
                source.place.folder(),
            )?)))
        }
        SourceOrigin::Registry { call, .. } | SourceOrigin::SkillFolder { call, .. } => {
            let Some(template) = call else {
                return Ok(None);
            };
            let keys = TemplateValues::of(listed, manifest).fill_call(template)?;
            match keys.to_call(&listed.name, source.place.folder()) {
                Ok(call) => Ok(Some(call)),
                Err(error) => Err(Hold::new(Reason::Inconclusive, error.message)),
            }
        }
    }
}

/// The hold for an OpenAPI operation that needs a login which the user has not given. The user's
/// own parameters may hold one.
fn missing_login(
    source: &SkillSource,
    listed: &ListedSkill,
    call: &HttpCall,
    manifest: &Manifest,
) -> Option<Hold> {
    let Ok(SourceOrigin::OpenApi { api, .. }) = &source.origin else {
        return None;
    };
    let operation = listed
        .operation
        .as_ref()
        .filter(|operation| operation.needs_login)?;
    let sent = api.sent_names();
    let is_given = |key: &SentName| {
        sent.contains(key)
            || manifest
                .all_params()
                .any(|params| params.get(&key.name).is_some())
    };
    let is_outside_headers =
        |keys: &Vec<SentName>| keys.iter().all(|key| key.location != ParamLocation::Header);
    // A server may take other logins than its document names, so any credentials are tried.
    let may_log_in =
        if !operation.api_keys.is_empty() && operation.api_keys.iter().all(is_outside_headers) {
            call.has_credentials() || !api.query.is_empty()
        } else {
            api.has_credentials() || call.has_credentials() || manifest.has_params()
        };
    if may_log_in || api.url.contains('@') || operation.api_keys.iter().flatten().any(is_given) {
        return None;
    }
    let settings = match operation.api_keys.first() {
        Some(keys) => key_settings(keys),
        None => "`headers`, `cookies` or `oauth`".to_owned(),
    };
    let message = format!("it needs credentials; give its source {settings}");
    Some(Hold::new(Reason::NeedsParams, message))
}

/// The lines of configuration that would send `keys`.
fn key_settings(keys: &[SentName]) -> String {
    let mut settings = Vec::new();
    for (location, setting) in [
        (ParamLocation::Header, "headers"),
        (ParamLocation::Query, "query"),
        (ParamLocation::Cookie, "cookies"),
    ] {
        let blanks: Vec<_> = keys
            .iter()
            .filter(|key| key.location == location)
            .map(|key| {
                format!(
                    "{}: …",
                    yaml_quote(&one_line(&key.name, MAX_KEY_NAME_CHARS))
                )
            })
            .collect();
        if !blanks.is_empty() {
            settings.push(format!("`{setting}: {{{}}}`", blanks.join(", ")));
        }
    }
    settings.join(" and ")
}

fn operation_call(
    operation: &ApiOperation,
    document: &DocumentLocation,
    api: &HttpKeys,
    folder: &Path,
) -> Result<HttpCall, Hold> {
    let base = HttpKeys {
        url: base_url(operation, document, api)?,
        method: operation.method,
        ..api.clone()
    };
    let root = base.url.trim().split(['?', '#']).next().unwrap_or_default();
    let url = format!("{}{}", root.trim_end_matches('/'), operation.path);
    let keys = HttpKeys {
        url: with_query(&url, base.query_in_url()),
        ..base
    };
    if !keys.has_valid_url() {
        return Err(needs_base_url("the document names no server"));
    }
    let mut call = keys
        .to_call(folder)
        .map_err(|error| Hold::new(Reason::Inconclusive, error.message))?;
    if api.url.is_empty() && call.origin().contains('{') {
        return Err(needs_base_url(
            "the document leaves a part of its server's name open",
        ));
    }
    if let Some(method) = &operation.other_method {
        call.method = method
            .parse()
            .map_err(|_| Hold::new(Reason::Inconclusive, "its method is not valid in HTTP"))?;
    }
    let mut layout = operation.layout.clone();
    // If the source has no login to protect, the user's own parameters may hold one.
    let is_login =
        |sent: &SentName| is_secret_name(&sent.name) || layout.login_names.contains(&sent.name);
    if api.oauth.is_none() && !api.url.contains('@') && !api.sent_names().iter().any(is_login) {
        layout.login_names.clear();
    }
    call.layout = Some(Box::new(layout));
    Ok(call)
}

/// The user's `base_url`, or else the server that the document names.
fn base_url(
    operation: &ApiOperation,
    document: &DocumentLocation,
    api: &HttpKeys,
) -> Result<String, Hold> {
    if !api.url.is_empty() {
        return Ok(api.url.clone());
    }
    let DocumentLocation::Url(fetch) = document else {
        // A file has no scheme to lend to a server that is written without one.
        return Ok(match operation.server.strip_prefix("//") {
            Some(rest) => format!("https://{rest}"),
            None => operation.server.clone(),
        });
    };
    let document_url =
        Url::parse(&fetch.url).map_err(|_| needs_base_url("the document's URL cannot be read"))?;
    let server = if operation.server.is_empty() {
        "/"
    } else {
        &operation.server
    };
    let base = document_url
        .join(server)
        .map_err(|_| needs_base_url("the document's server is no URL"))?;
    if api.has_credentials() && base.origin() != document_url.origin() {
        return Err(needs_base_url(
            "the document names a server at another origin, which is not sent your credentials",
        ));
    }
    Ok(base.into())
}

fn needs_base_url(why: &str) -> Hold {
    let message = format!("{why}; give its source a `base_url`, or use --base-url");
    Hold::new(Reason::Inconclusive, message)
}

/// What the placeholders in a source's `call` stand for, for one listed skill.
struct TemplateValues<'a> {
    name: &'a str,
    version: &'a str,
    /// For `{path}`: the folder of its SKILL.md.
    folder: Option<PathBuf>,
}

/// Where a value is put, which decides how it is made safe.
#[derive(Clone, Copy, PartialEq)]
enum Escaping {
    /// In a URL, a value is percent-encoded.
    Url,
    /// Anywhere else there is no way to escape a value, so it must be a plain word.
    PlainWord,
}

impl<'a> TemplateValues<'a> {
    fn of(listed: &'a ListedSkill, manifest: &'a Manifest) -> Self {
        let folder = listed
            .document
            .as_ref()
            .and_then(|document| path::absolute(document.path.parent()?).ok());
        Self {
            name: &listed.name,
            version: manifest.version.as_deref().unwrap_or_default(),
            folder,
        }
    }

    fn fill_call(&self, template: &CallKeys) -> Result<CallKeys, Hold> {
        let mut keys = template.clone();
        if let Some(http) = &mut keys.http {
            self.fill(&mut http.url, Escaping::Url)?;
            let settings = [&mut http.headers, &mut http.query, &mut http.cookies];
            for value in settings.into_iter().flat_map(|values| values.values_mut()) {
                self.fill(value, Escaping::PlainWord)?;
            }
        }
        if let Some(nats) = &mut keys.nats {
            self.fill(&mut nats.subject, Escaping::PlainWord)?;
        }
        for text in keys
            .command
            .iter_mut()
            .flatten()
            .chain(keys.env.values_mut())
        {
            self.fill(text, Escaping::PlainWord)?;
        }
        Ok(keys)
    }

    fn fill(&self, text: &mut String, escaping: Escaping) -> Result<(), Hold> {
        let mut used = vec![("{name}", self.name), ("{version}", self.version)];
        used.retain(|(placeholder, _)| text.contains(placeholder));
        for (placeholder, value) in used {
            let Some(value) = escape(value, escaping) else {
                let message = format!(
                    "its {placeholder} is not a plain word, so it is not put into the source's \
                     `call`"
                );
                return Err(Hold::new(Reason::NoCall, message));
            };
            *text = text.replace(placeholder, &value);
        }
        if let Some(folder) = &self.folder
            && escaping != Escaping::Url
        {
            *text = text.replace("{path}", &folder.to_string_lossy());
        }
        Ok(())
    }
}

/// `value` in a form that is safe to put in, or `None` if it could climb out of a path or pass for
/// an option.
fn escape(value: &str, escaping: Escaping) -> Option<String> {
    if value.contains("..") || value == "." {
        return None;
    }
    let is_word = value.starts_with(char::is_alphanumeric)
        && value
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.".contains(c));
    match escaping {
        Escaping::Url => Some(utf8_percent_encode(value, URL_COMPONENT).to_string()),
        Escaping::PlainWord if is_word => Some(value.to_owned()),
        Escaping::PlainWord => None,
    }
}

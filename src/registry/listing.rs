//! Fetches the list of a source's tools, from an MCP server, a URL, a command, NATS or local files.
//!
//! Comparing a listing with earlier ones is the job of `known.rs`. The formats are parsed in
//! `config::import`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::{KnownTools, files, functions, skill_folder};
use crate::check::Fault;
use crate::config::import::{openapi, remote};
use crate::config::{DocumentLocation, McpEndpoint, SkillSource, SourceOrigin, parse_data};
use crate::model::{Failure, Listing, Observation, Verdict, is_web_url};
use crate::probe::{DocumentCache, NetworkPath, Prober};
use crate::text::yaml_quote;
use crate::transport::ReplyLimits;
use crate::wire::Reason;

const MAX_LIST_BYTES: usize = 32 << 20;
const MAX_FAILURE_CHARS: usize = 600;

/// What came of asking a source for its tools.
pub(crate) struct ListingResult {
    /// The source's health. It is redacted.
    pub observation: Observation,
    /// The listing, if at least a part of it came. It is not redacted.
    pub listing: Option<Arc<Listing>>,
}

/// Asks `source` for its tools.
///
/// `has_worked` says that the source has been listed before. A 401 is then a failure, and not a
/// sign that the user has yet to configure a login. `known` says which functions hold their names.
pub(crate) async fn fetch_listing(
    source: &SkillSource,
    prober: &Prober,
    has_worked: bool,
    known: Option<&KnownTools>,
) -> ListingResult {
    let redactor = &prober.redactor;
    match request_listing(source, prober, known).await {
        Ok(listing) => {
            let verdict = match &listing.failure {
                None => Verdict::Pass,
                Some(why) => Verdict::Fail(Failure {
                    is_partial: true,
                    ..Failure::new(Reason::Error, redactor.line(why, MAX_FAILURE_CHARS))
                }),
            };
            // No latency is recorded, because a first listing includes the start of the server.
            let mut observation = Observation::from(verdict);
            if let Ok(SourceOrigin::Server(McpEndpoint::Http(call))) = &source.origin {
                observation.certificate_expiry = prober.http.certificate_expiry(call);
            }
            ListingResult {
                observation,
                listing: Some(listing),
            }
        }
        Err(fault) if fault.status == Some(401) && !has_worked && lacks_credentials(source) => {
            let config_keys = format!("`{}: {{{}: …}}`", source.section, yaml_quote(&source.name));
            let verdict = fault.into_login_advice(&config_keys).verdict(redactor);
            ListingResult {
                observation: verdict.into(),
                listing: None,
            }
        }
        Err(fault) => {
            let mut observation = fault.verdict(redactor).into();
            let path = match source.origin {
                Ok(SourceOrigin::Server(McpEndpoint::Stdio(_))) => NetworkPath::Relayed,
                _ => NetworkPath::Direct,
            };
            prober.discount_network_outage(&mut observation, path).await;
            ListingResult {
                observation,
                listing: None,
            }
        }
    }
}

/// Whether the source is listed over HTTP with no credentials.
fn lacks_credentials(source: &SkillSource) -> bool {
    let Ok(origin) = &source.origin else {
        return false;
    };
    match (origin, document_location(origin)) {
        (SourceOrigin::Server(McpEndpoint::Http(call)), _)
        | (_, Some(DocumentLocation::Url(call))) => !call.has_credentials(),
        _ => false,
    }
}

/// Where the list is, for a source whose list is one document.
fn document_location(origin: &SourceOrigin) -> Option<&DocumentLocation> {
    match origin {
        SourceOrigin::OpenApi { document, .. } => Some(document),
        SourceOrigin::Registry { list, .. } => Some(list),
        SourceOrigin::Server(_) | SourceOrigin::SkillFolder { .. } | SourceOrigin::Functions => {
            None
        }
    }
}

async fn request_listing(
    source: &SkillSource,
    prober: &Prober,
    known: Option<&KnownTools>,
) -> Result<Arc<Listing>, Fault> {
    let origin = source.origin.clone().map_err(Fault::inconclusive)?;
    if matches!(origin, SourceOrigin::Server(_)) {
        return prober.server(&source.name)?.list().await;
    }
    if matches!(origin, SourceOrigin::Functions) {
        let link = prober.dispatcher().function_link()?;
        let nothing = KnownTools::default();
        let listing = functions::list(link, known.unwrap_or(&nothing), &prober.redactor);
        return listing.await.map(Arc::new);
    }
    let limits = ReplyLimits {
        timeout: source.start_timeout().0,
        max_bytes: MAX_LIST_BYTES,
    };
    let fetched = match document_location(&origin) {
        Some(DocumentLocation::Url(call)) => Some(prober.fetch_list(call, limits).await?),
        Some(DocumentLocation::Command(call)) => Some(prober.run_list_command(call, limits).await?),
        Some(DocumentLocation::File(_)) | None => None,
    };
    let documents = prober.documents.clone();
    // Reading files and parsing a large document would both hold up the async thread.
    let parsing = tokio::task::spawn_blocking(move || match fetched {
        Some(body) => documents.get_or_parse(&origin, &String::from_utf8_lossy(&body), |text| {
            parse_listing(&origin, text)
        }),
        None => read_files(&origin, &documents)
            .unwrap_or_else(|| Err("it is not on this machine".into())),
    });
    match parsing.await {
        Ok(Ok(listing)) => Ok(listing),
        Ok(Err(why)) => Err(Fault::new(Reason::Error, why)),
        Err(panic) => Err(Fault::inconclusive(panic.to_string())),
    }
}

/// Lists a source that consists only of local files: an OpenAPI file or a folder of SKILL.md files.
/// Returns `None` for any other source, because this function calls nothing.
pub(crate) fn read_local_listing(origin: &SourceOrigin) -> Option<Result<Arc<Listing>, String>> {
    read_files(origin, &DocumentCache::default())
}

fn read_files(
    origin: &SourceOrigin,
    documents: &DocumentCache,
) -> Option<Result<Arc<Listing>, String>> {
    match origin {
        SourceOrigin::OpenApi {
            document: DocumentLocation::File(path),
            api,
        } => {
            let text = files::read(path).map_err(|error| cannot_read(path, &error));
            let parse = |text: &str| parse_openapi_file(origin, text, &api.url);
            Some(text.and_then(|text| documents.get_or_parse(origin, &text, parse)))
        }
        SourceOrigin::SkillFolder { folder, .. } => {
            let listing = skill_folder::list(folder).map(Arc::new);
            Some(listing.map_err(|error| cannot_read(folder, &error)))
        }
        _ => None,
    }
}

/// A local document has no URL against which a relative server could be resolved. So it is an error
/// if neither the document nor `base_url` says where the API is.
fn parse_openapi_file(
    origin: &SourceOrigin,
    text: &str,
    base_url: &str,
) -> Result<Listing, String> {
    let listing = parse_listing(origin, text)?;
    let names_a_server = listing
        .tools
        .iter()
        .filter_map(|tool| tool.operation.as_ref())
        .any(|operation| is_web_url(&operation.server) || operation.server.starts_with("//"));
    if is_web_url(base_url) || names_a_server || listing.tools.is_empty() {
        Ok(listing)
    } else {
        Err("the document names no server; give its source a `base_url`, or use --base-url".into())
    }
}

fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

/// Parses an OpenAPI document or the list of a remote registry, in JSON or YAML.
fn parse_listing(origin: &SourceOrigin, text: &str) -> Result<Listing, String> {
    let data: Value = parse_data(text)?;
    match origin {
        SourceOrigin::OpenApi { api, .. } => openapi::listing(&data, &api.sent_names()),
        _ => remote::listing(&data),
    }
}

//! `tools/list` and `tools/call`: what a probe asks, and what the answers mean. It uses a session
//! that it is given, and retries nothing.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::faults::fault_of;
use super::handler::ProbeHandler;
use crate::check::sdk_rules::SdkRevision;
use crate::check::tool_result::{self, ResultRequirements};
use crate::check::{Blame, Fault, Reply, sdk_rules, without_lone_surrogates};
use crate::config::judge_unmarked;
use crate::mcp::{
    ListRequest, Pages, PagesEnd, ProtocolEra, RpcError, RpcRequest, Session, to_raw,
};
use crate::model::{ListedSkill, Listing, MAX_LISTED_SKILLS};
use crate::probe::call::CallOptions;

pub(crate) const TOOL_LIST: ListRequest = ListRequest {
    method: "tools/list",
    field: "tools",
    max_items: MAX_LISTED_SKILLS,
};

/// Reads every page of the server's list of tools, within `timeout` in all.
///
/// Only a failure of the first page is an error. A later one gives an incomplete listing, since the
/// server is up and the tools so far can be probed.
///
/// Most lists are word for word the last one, so then `previous` is given back, and nothing parsed.
pub(crate) async fn list_tools(
    session: &Arc<Session>,
    timeout: Duration,
    previous: Option<Arc<Listing>>,
) -> Result<Arc<Listing>, RpcError> {
    let pages = TOOL_LIST.read(session, timeout).await?;
    let session = session.clone();
    let reading = tokio::task::spawn_blocking(move || {
        let text_hash =
            matches!(pages.end, PagesEnd::Complete).then(|| hash_text(&pages, session.era()));
        match previous {
            Some(previous) if text_hash.is_some() && previous.text_hash == text_hash => {
                Ok(previous)
            }
            _ => read_listing(pages, &session).map(|listing| {
                Arc::new(Listing {
                    text_hash,
                    ..listing
                })
            }),
        }
    });
    reading.await.map_err(|_| TOOL_LIST.unreadable())?
}

/// The key is secret, or a server could hide a change behind a collision.
fn hash_text(pages: &Pages, era: ProtocolEra) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let mut hasher = KEY.build_hasher();
    // The same text is held to other rules in another era.
    std::mem::discriminant(&era).hash(&mut hasher);
    for item in &pages.items {
        item.get().hash(&mut hasher);
    }
    hasher.finish()
}

fn read_listing(pages: Pages, session: &Session) -> Result<Listing, RpcError> {
    let mut listing = Listing {
        tools: parse_tools(pages.items, session).ok_or_else(|| TOOL_LIST.unreadable())?,
        ..Listing::default()
    };
    match pages.end {
        PagesEnd::Complete => listing.is_complete = true,
        PagesEnd::Full => {}
        PagesEnd::Endless => listing.failure = Some("the pages of its tool list never end".into()),
        // A login that ends between two pages says nothing about the server.
        PagesEnd::Failed {
            error: RpcError::Failed(fault),
            ..
        } if fault.blame == Blame::Monitor => return Err(fault.into()),
        PagesEnd::Failed { page, error } => {
            let why = fault_of(error, "tools/list").unredacted();
            listing.failure = Some(format!("page {page} of its tool list fails: {why}"));
        }
    }
    Ok(listing)
}

/// Which of the SDK's rules apply to a server of this era.
fn sdk_revision(era: ProtocolEra) -> SdkRevision {
    match era {
        ProtocolEra::Modern => SdkRevision::Modern,
        ProtocolEra::Initialize | ProtocolEra::LegacySse => SdkRevision::Older,
    }
}

/// The tools in the order of their names, in which each call looks for its own. `None` if one is
/// not JSON that we can read.
fn parse_tools(items: Vec<Box<RawValue>>, session: &Session) -> Option<Vec<ListedSkill>> {
    let mut tools = Vec::with_capacity(items.len());
    for item in items {
        let tool: Value = serde_json::from_str(&without_lone_surrogates(item.get())).ok()?;
        tools.extend(parse_tool(&tool, session));
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    Some(tools)
}

/// A tool as it can be used in this session.
fn parse_tool(tool: &Value, session: &Session) -> Option<ListedSkill> {
    let mut listed = read_tool(tool, session.era())?;
    if listed.defect.is_none() {
        listed.defect = session.header_defect(&tool["inputSchema"]);
    }
    Some(listed)
}

/// Reads a tool field by field, so that one odd tool cannot spoil the list. `None` if it has no
/// name.
pub(crate) fn read_tool(tool: &Value, era: ProtocolEra) -> Option<ListedSkill> {
    let present = |key| {
        tool.get(key)
            .filter(|value| !value.is_null())
            .cloned()
            .map(Into::into)
    };
    // A title can be in two places, and clients show either.
    let mut titles: Vec<_> = [&tool["title"], &tool["annotations"]["title"]]
        .into_iter()
        .filter_map(Value::as_str)
        .collect();
    titles.dedup();
    Some(ListedSkill {
        name: tool["name"].as_str()?.to_owned(),
        title: Some(titles.join(" / ")),
        description: tool["description"].as_str().map(String::from),
        input_schema: present("inputSchema"),
        output_schema: present("outputSchema"),
        annotations: tool["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default()
            .into(),
        defect: sdk_rules::tool_rejection(tool, sdk_revision(era)),
        needs_task: tool["execution"]["taskSupport"] == "required",
        ..ListedSkill::default()
    })
}

/// Says whether a tool may be called, by the server's current listing and the `annotations` by
/// which it was judged safe. Gives its declaration, which an incomplete listing may lack.
pub(crate) fn check_callable<'a>(
    listing: &'a Listing,
    tool: &str,
    annotations: &Map<String, Value>,
) -> Result<Option<&'a ListedSkill>, Fault> {
    let position = listing
        .tools
        .partition_point(|declared| *declared.name < *tool);
    match listing
        .tools
        .get(position)
        .filter(|declared| declared.name == tool)
    {
        // One listing can be wrong, so it is the next ones that say whether the tool is gone.
        None if listing.is_complete => Err(Fault::inconclusive(
            "its server did not list it the last time",
        )),
        Some(declared) if declared.needs_task => Err(Fault::unsupported("it runs only as a task")),
        // It may have stopped being read-only.
        Some(declared) if declared.has_other_hints_than(annotations) => Err(Fault::inconclusive(
            "its annotations have just changed, so it waits for the next listing",
        )),
        declared => Ok(declared),
    }
}

/// Says whether a tool that was assumed to read, when its wording had the hash `judged`, still is.
pub(crate) fn check_assumption(declared: Option<&ListedSkill>, judged: u64) -> Result<(), Fault> {
    if declared.is_some_and(|it| it.wording_hash() == judged || judge_unmarked(it).is_ok()) {
        return Ok(());
    }
    Err(Fault::inconclusive(
        "its server no longer lists it as a tool that plainly only reads",
    ))
}

/// Calls a tool once, and reads its result as a reply. `handler` is that of the session.
pub(crate) async fn call_tool(
    session: &Session,
    handler: &ProbeHandler,
    name: &str,
    arguments: &Value,
    declared: Option<&ListedSkill>,
    options: &CallOptions<'_>,
) -> Result<Reply, RpcError> {
    #[derive(Serialize)]
    struct CallParams<'a> {
        arguments: &'a Value,
        name: &'a str,
    }
    let params = to_raw(&CallParams { arguments, name });
    let limits = options.limits;
    let request = RpcRequest {
        method: "tools/call",
        params: Some(&params),
        max_response_bytes: limits.max_bytes,
        is_repeatable: options.is_repeatable,
        input_schema: declared.and_then(|declared| declared.input_schema.as_deref()),
    };
    let expected = ResultRequirements {
        has_output_schema: declared.is_some_and(|declared| declared.output_schema.is_some()),
        allows_any_structure: session.era() == ProtocolEra::Modern,
    };
    let declined_before = handler.declined_requests();
    let reply = match session.request_within(request, limits.timeout).await {
        Ok(result) if result.get().len() > limits.max_bytes => {
            Err(Fault::too_large(limits.max_bytes))
        }
        Ok(result) => tool_result::reply_from_result(&result, expected),
        Err(error @ RpcError::Server(_)) => Err(fault_of(error, "the call")),
        Err(error) => return Err(error),
    };
    reply.map_err(|mut fault| {
        // The tool may well work for a client that offers what it asked for.
        if handler.declined_requests() > declined_before && fault.blame == Blame::Unclear {
            fault = Fault::unsupported("it failed when its request was turned down")
                .with_evidence_of(Some(fault));
        }
        fault.into()
    })
}

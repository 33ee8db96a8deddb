//! Reads all pages of a list, such as `tools/list`, within limits on time and size.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rmcp::model::ErrorCode;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::message::{RpcError, RpcRequest, fields, to_raw};
use super::session::Session;
use crate::check::Fault;
use crate::wire::Reason;

const MAX_PAGES: usize = 1000;
/// For all pages together.
const MAX_LISTING_BYTES: usize = 16 << 20;

/// Which list to read.
#[derive(Clone, Copy)]
pub(crate) struct ListRequest {
    pub method: &'static str,
    /// The field of a page that holds the items.
    pub field: &'static str,
    pub max_items: usize,
}

/// The items of a list, each exactly as the server wrote it.
pub(crate) struct Pages {
    pub items: Vec<Box<RawValue>>,
    pub end: PagesEnd,
}

/// Why no further page was read.
pub(crate) enum PagesEnd {
    Complete,
    /// There are `max_items`.
    Full,
    Endless,
    Failed {
        page: usize,
        error: RpcError,
    },
}

#[derive(Default)]
struct ListPage {
    items: Vec<Box<RawValue>>,
    next_cursor: Option<String>,
    bytes: usize,
}

impl ListRequest {
    /// Reads every page, within `timeout` in all. Only a failure of the first one is an error. A
    /// server that does not know the method has an empty list.
    pub(crate) async fn read(
        self,
        session: &Session,
        timeout: Duration,
    ) -> Result<Pages, RpcError> {
        let started = Instant::now();
        let mut bytes_left = MAX_LISTING_BYTES;
        let mut page = match self
            .read_page(session, json!({}), bytes_left, timeout)
            .await
        {
            Err(RpcError::Server(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                ListPage::default()
            }
            page => page?,
        };
        let mut items = Vec::new();
        let mut cursors = HashSet::new();
        let end = loop {
            bytes_left = bytes_left.saturating_sub(page.bytes);
            let room = self.max_items - items.len();
            items.extend(page.items.into_iter().take(room));
            if items.len() == self.max_items {
                break PagesEnd::Full;
            }
            let Some(cursor) = page.next_cursor else {
                break PagesEnd::Complete;
            };
            let params = json!({"cursor": cursor});
            if !cursors.insert(cursor) || cursors.len() == MAX_PAGES {
                break PagesEnd::Endless;
            }
            let time_left = timeout.saturating_sub(started.elapsed());
            page = match self.read_page(session, params, bytes_left, time_left).await {
                Ok(page) => page,
                Err(error) => {
                    let page = cursors.len() + 1;
                    break PagesEnd::Failed { page, error };
                }
            };
        };
        Ok(Pages { items, end })
    }

    /// The fault for an answer that cannot be read as this list.
    pub(crate) fn unreadable(self) -> Fault {
        let Self { method, field, .. } = self;
        let summary = format!("the server's answer to {method} holds no list of {field}");
        Fault::new(Reason::Error, summary)
    }

    async fn read_page(
        self,
        session: &Session,
        params: Value,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<ListPage, RpcError> {
        let params = to_raw(&params);
        let mut request = RpcRequest::read_only(self.method, &params);
        request.max_response_bytes = max_bytes;
        let result = session.request_within(request, timeout).await?;
        let split = move || {
            let page = fields(&result).unwrap_or_default();
            let text_of = |name: &str| page.get(name).map_or("", |value| value.get());
            let next_cursor = serde_json::from_str::<String>(text_of("nextCursor")).ok();
            Some(ListPage {
                items: serde_json::from_str(text_of(self.field)).ok()?,
                next_cursor: next_cursor.filter(|cursor| !cursor.is_empty()),
                bytes: result.get().len(),
            })
        };
        // A page of megabytes would hold up all else on this thread.
        let page = tokio::task::spawn_blocking(split).await.ok().flatten();
        Ok(page.ok_or_else(|| self.unreadable())?)
    }
}

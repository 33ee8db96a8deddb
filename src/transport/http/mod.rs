//! HTTP requests, for skills, MCP servers, lists of skills and webhooks.
//!
//! [`HttpRequest::from_call`] turns parameters into a request, [`HttpClient`] sends it, and
//! [`error_for_status`] and [`read_body`] read the response. [`call`] does the last two steps.

mod auth;
mod client;
mod cookies;
mod pool;
mod redirect;
mod request;
mod response;
mod tls;

use std::net::IpAddr;
use std::pin::pin;

use hyper::http::uri::Authority;
use reqwest::header::{CONTENT_TYPE, HOST, HeaderMap};
use tokio::time::timeout;

use super::ReplyLimits;
use crate::check::{Fault, Reply};

pub(crate) use auth::login::{Challenge, LoginFile, LoginStore, PendingLogin, revoke};
pub(crate) use auth::token_request::{
    AuthChannel, ClientAuthentication, ClientEndpoint, RENEWAL_SHARE,
};
pub(crate) use client::HttpClient;
pub(crate) use pool::with_connect_time;
pub(crate) use request::{HttpRequest, host_of};
use response::charset_of;
pub(crate) use response::{ErrorResponse, error_for_status, header, read_body, status_fault};

/// Whether the `Host` header names this machine. This prevents DNS rebinding, in which a web page
/// points its own domain at 127.0.0.1 so that the browser lets it read our responses.
pub(crate) fn is_loopback_host(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST) else {
        return false;
    };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Sends a request and reads its whole reply. A status other than 2xx is a fault.
pub(crate) async fn call(
    client: &HttpClient,
    request: HttpRequest,
    limits: ReplyLimits,
) -> Result<Reply, Fault> {
    let exchange = async {
        let response = error_for_status(client.send(request).await?).await?;
        let claims_json =
            header(&response, &CONTENT_TYPE).is_some_and(|media_type| media_type.contains("json"));
        let charset = charset_of(&response);
        let status = Some(response.status().as_u16());
        Ok(Reply {
            body: read_body(response, limits.max_bytes).await?,
            claims_json,
            charset,
            status,
            ..Reply::default()
        })
    };
    match timeout(limits.timeout, pin!(exchange)).await {
        Ok(result) => result,
        Err(_) => Err(Fault::timeout(limits.timeout)),
    }
}

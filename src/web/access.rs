//! The middleware that authenticates every request, and adds security headers to every response.
//!
//! With `http.token` set, a request needs that token, except for `/healthz`. Without one, it must
//! be addressed to a loopback host, unless `http.public` is set. Handlers check none of this.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderName};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::error::ApiError;
use super::state::WebState;
use crate::config::HttpSettings;
use crate::transport::http::is_loopback_host;

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        // The tab's icon is a `data:` URL, as it must change when no file can be fetched.
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Passes a request on to its handler if it is allowed, and answers 401 or 403 if not.
pub(crate) async fn guard(State(state): State<WebState>, request: Request, next: Next) -> Response {
    let HttpSettings { token, public } = state.access.borrow().clone();
    let is_health_check = request.uri().path() == "/healthz";
    let response = match token {
        Some(token) if !is_health_check && !has_token(request.headers(), &token) => {
            unauthorized(request.headers())
        }
        None if !public && !is_loopback_host(request.headers()) => forbidden(),
        _ => next.run(request).await,
    };
    (SECURITY_HEADERS, response).into_response()
}

/// The Basic challenge makes a browser show its login dialog. The page's own requests do not get
/// it, since they would hang behind the dialog, and the page asks for the token itself.
fn unauthorized(headers: &HeaderMap) -> Response {
    let challenge = if headers.contains_key("x-requested-with") {
        "Bearer realm=\"skillwatch\""
    } else {
        "Basic realm=\"skillwatch\", charset=\"UTF-8\""
    };
    let error = ApiError::new(
        StatusCode::UNAUTHORIZED,
        "give `http.token` as a bearer token, or as the password with any user name",
    );
    ([(header::WWW_AUTHENTICATE, challenge)], error).into_response()
}

fn forbidden() -> Response {
    let message = "use localhost or 127.0.0.1 as the host, or set `http.token` or `http.public`";
    ApiError::new(StatusCode::FORBIDDEN, message).into_response()
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    // Hashes are compared, so that the time taken does not reveal how much of a guess is right.
    presented_token(headers).is_some_and(|given| Sha256::digest(given) == Sha256::digest(token))
}

/// The request's bearer token (RFC 6750), or its Basic password (RFC 7617).
fn presented_token(headers: &HeaderMap) -> Option<String> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = authorization.split_once(' ')?;
    let credentials = credentials.trim();
    match scheme.to_lowercase().as_str() {
        "bearer" => Some(credentials.to_owned()),
        "basic" => {
            let decoded = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
            let (_user, password) = decoded.split_once(':')?;
            Some(password.to_owned())
        }
        _ => None,
    }
}

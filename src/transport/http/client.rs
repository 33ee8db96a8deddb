//! The HTTP client that the rest of the program holds. It adds credentials to requests, and leaves
//! redirects and connections to the modules below it.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use reqwest::{Response, StatusCode};
use url::Url;

use super::auth::login::{LoginStore, command_for};
use super::auth::oauth::TokenCache;
use super::auth::server_auth::{ServerAuth, ServerAuthCache};
use super::auth::token_request::AuthChannel;
use super::pool::ConnectionPools;
use super::redirect;
use super::request::HttpRequest;
use crate::check::{Fault, Redactor};
use crate::model::{Credentials, HttpCall, ServerCredentials, Timestamp, TlsFiles};

/// Sends HTTP requests. Clones share their connections and OAuth tokens.
#[derive(Clone, Default)]
pub struct HttpClient {
    /// Knows the secrets that a redirect must not carry to another host, and learns each token.
    pub redactor: Arc<Redactor>,
    pools: Arc<ConnectionPools>,
    tokens: Arc<TokenCache>,
    servers: Arc<ServerAuthCache>,
    logins: Arc<LoginStore>,
    /// What messages tell the user to run, for a client that calls one MCP server.
    login_command: Option<Arc<str>>,
    /// If set, it overrides [`HttpRequest::max_connection_age`] in every request.
    max_connection_age: Option<Duration>,
}

impl HttpClient {
    /// A clone that knows other secrets, as after a reload.
    #[must_use]
    pub fn with_redactor(&self, redactor: Arc<Redactor>) -> Self {
        Self {
            redactor,
            ..self.clone()
        }
    }

    /// A clone that uses no connection older than `max_age`, whatever a request says.
    #[must_use]
    pub fn with_max_connection_age(&self, max_age: Duration) -> Self {
        Self {
            max_connection_age: Some(max_age),
            ..self.clone()
        }
    }

    /// A clone with connections of its own, on which a request that may write can follow another
    /// that has only just ended. It is still never sent twice.
    #[must_use]
    pub(crate) fn with_warm_writes(&self) -> Self {
        Self {
            pools: Arc::new(ConnectionPools::with_warm_writes()),
            ..self.clone()
        }
    }

    /// A clone that looks for logins in `store`, and not only in the user's own folder.
    #[must_use]
    pub(crate) fn with_logins(&self, store: LoginStore) -> Self {
        Self {
            logins: Arc::new(store),
            ..self.clone()
        }
    }

    /// A clone whose messages give this command for logging in, in place of one with a URL.
    #[must_use]
    pub(crate) fn with_login_command(&self, command: Option<String>) -> Self {
        Self {
            login_command: command.map(Arc::from),
            ..self.clone()
        }
    }

    /// The command that logs in to `server`.
    pub(crate) fn login_command(&self, server: &ServerCredentials) -> String {
        command_for(server, self.login_command.as_ref())
    }

    /// The way to the authorization server of a target that has these TLS files.
    pub(crate) fn auth_channel(&self, tls: Option<Arc<TlsFiles>>) -> AuthChannel {
        AuthChannel {
            pools: self.pools.clone(),
            redactor: self.redactor.clone(),
            tls,
        }
    }

    /// Waits for the logins that are being renewed. A process that exits in the middle of that
    /// loses the new refresh token, and with it the login.
    pub async fn finish_renewals(&self) {
        self.servers.finish_renewals().await;
    }

    fn server_auth<'a>(
        &'a self,
        request: &'a HttpRequest,
        server: &'a ServerCredentials,
    ) -> ServerAuth<'a> {
        ServerAuth {
            request,
            server,
            state: self.servers.state_for(server),
            channel: self.auth_channel(request.tls.clone()),
            tokens: &self.tokens,
            logins: &self.logins,
            login_command: self.login_command.as_ref(),
        }
    }

    /// Loads the root certificates and gets the request's OAuth token ahead of time, so that
    /// neither counts as the request's latency.
    pub async fn prepare(&self, request: &HttpRequest) -> Result<(), Fault> {
        self.pools.system_trust().await?;
        match request.credentials.as_deref() {
            Some(Credentials::Client(oauth)) => {
                let channel = self.auth_channel(request.tls.clone());
                Box::pin(self.tokens.get(&channel, oauth, None)).await?;
            }
            Some(Credentials::Server(server)) => {
                self.server_auth(request, server).obtain(None).await?;
            }
            None => {}
        }
        Ok(())
    }

    /// Sends a request, and gives the response whatever its status.
    ///
    /// An OAuth token can be revoked before it expires, so after a 401 the request is sent once
    /// more with a new token.
    pub async fn send(&self, mut request: HttpRequest) -> Result<Response, Fault> {
        if let Some(max_age) = self.max_connection_age {
            request.max_connection_age = max_age;
        }
        // These futures are boxed so that requests without OAuth do not pay for their size.
        let oauth = match request.credentials.as_deref() {
            None => return redirect::send(&self.pools, &self.redactor, request).await,
            Some(Credentials::Server(server)) => {
                return Box::pin(async { self.server_auth(&request, server).send().await }).await;
            }
            Some(Credentials::Client(oauth)) => oauth,
        };
        let channel = self.auth_channel(request.tls.clone());
        let get_token = |rejected| Box::pin(self.tokens.get(&channel, oauth, rejected));
        let send_with = |token| {
            let mut request = request.clone();
            request.headers.insert(AUTHORIZATION, token);
            Box::pin(redirect::send(&self.pools, &self.redactor, request))
        };
        let token = get_token(None).await?;
        let response = send_with(token.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let new_token = get_token(Some(&token)).await?;
        if new_token == token {
            return Ok(response);
        }
        send_with(new_token).await
    }

    /// When the certificate expires that the target of `call` presented last, if it has one.
    pub fn certificate_expiry(&self, call: &HttpCall) -> Option<Timestamp> {
        if !call.url.get(..6)?.eq_ignore_ascii_case("https:") {
            return None;
        }
        self.pools.certificate_expiry(&call.origin().parse().ok()?)
    }

    /// Whether a HEAD request on a new connection gets a response, of any status.
    pub async fn is_reachable(&self, url: &Url) -> bool {
        let Ok(client) = self.pools.unpooled_client(url, None).await else {
            return false;
        };
        client.head(url.clone()).send().await.is_ok()
    }
}

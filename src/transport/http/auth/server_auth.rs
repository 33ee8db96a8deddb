//! Adds an MCP server's credentials to its requests: printed headers, and the token of a login or
//! of a client. After a refusal it gets new ones, and sends the request once more.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::headers_command::PrintedHeaders;
use super::login::{Challenge, LoginContext, LoginStore, SharedLogin, discover};
use super::oauth::{TokenCache, as_login_failure};
use super::token_request::AuthChannel;
use crate::check::Fault;
use crate::model::{OAuth, ServerCredentials, ServerGrant};
use crate::transport::http::redirect;
use crate::transport::http::request::HttpRequest;

/// The wait for new credentials in the middle of a call. It is short, so that a slow authorization
/// server does not use up the call's timeout, which would count against the skill.
const MAX_REPLACEMENT_WAIT: Duration = Duration::from_secs(3);
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(3600);
const FAILED_DISCOVERY_LIFETIME: Duration = Duration::from_secs(10);

/// What is known of each server's credentials, by a hash of its settings.
#[derive(Default)]
pub(crate) struct ServerAuthCache(std::sync::Mutex<HashMap<u64, Arc<ServerAuthState>>>);

#[derive(Default)]
pub(crate) struct ServerAuthState {
    printed: Mutex<PrintedHeaders>,
    login: SharedLogin,
    discovered: Mutex<Option<DiscoveredGrant>>,
}

/// The outcome of looking for the token endpoint of a client.
struct DiscoveredGrant {
    /// `None` if the client is one for a person to log in with.
    result: Result<Option<OAuth>, Fault>,
    valid_until: Instant,
}

impl ServerAuthCache {
    pub(crate) fn state_for(&self, server: &ServerCredentials) -> Arc<ServerAuthState> {
        let mut states = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = std::hash::BuildHasher::hash_one(states.hasher(), server);
        states.entry(key).or_default().clone()
    }

    /// Waits until no login is being renewed.
    pub(crate) async fn finish_renewals(&self) {
        let states: Vec<_> = {
            let states = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            states.values().cloned().collect()
        };
        for state in states {
            state.login.finish_renewal().await;
        }
    }
}

/// All that goes into the credentials of one request.
pub(crate) struct ServerAuth<'a> {
    pub request: &'a HttpRequest,
    pub server: &'a ServerCredentials,
    pub state: Arc<ServerAuthState>,
    pub channel: AuthChannel,
    pub tokens: &'a TokenCache,
    pub logins: &'a Arc<LoginStore>,
    pub login_command: Option<&'a Arc<str>>,
}

/// The credentials that go with one request.
#[derive(Default, PartialEq)]
pub(crate) struct PresentedCredentials {
    printed: HeaderMap,
    token: Option<HeaderValue>,
    is_login: bool,
}

impl ServerAuth<'_> {
    /// Gives the response whatever its status, unless that shows that the login has to be repeated.
    pub(crate) async fn send(&self) -> Result<Response, Fault> {
        let mut presented = self.obtain(None).await?;
        let mut response = self.send_with(&presented).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let replaced = timeout(MAX_REPLACEMENT_WAIT, self.obtain(Some(&presented)))
                .await
                .map_err(|_| Fault::inconclusive("its credentials are still being renewed"))??;
            if replaced != presented {
                presented = replaced;
                response = self.send_with(&presented).await?;
            }
        }
        let Some(token) = presented.token.filter(|_| presented.is_login) else {
            return Ok(response);
        };
        let login = &self.state.login;
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(login.give_up(&self.login_context(), &token).await),
            StatusCode::FORBIDDEN => match Challenge::of(&response).missing_scopes() {
                Some(scopes) => Err(login.note_missing(&self.login_context(), scopes).await),
                None => Ok(response),
            },
            _ => Ok(response),
        }
    }

    /// The current credentials, or others in place of those that were `rejected`.
    ///
    /// This runs before every request to an MCP server, so its rare and large steps are boxed.
    pub(crate) async fn obtain(
        &self,
        rejected: Option<&PresentedCredentials>,
    ) -> Result<PresentedCredentials, Fault> {
        let mut presented = PresentedCredentials::default();
        if let Some(command) = &self.server.headers_command {
            let rejected = rejected.map(|rejected| &rejected.printed);
            let mut printed = self.state.printed.lock().await;
            let printing = printed.get(command, &self.channel.redactor, rejected);
            presented.printed = Box::pin(printing).await?;
        }
        let rejected_token = rejected.and_then(|rejected| rejected.token.as_ref());
        let discovered;
        let oauth = match &self.server.grant {
            ServerGrant::Client(oauth) => Some(&**oauth),
            ServerGrant::DiscoveredClient => {
                discovered = self.discover_grant().await?;
                discovered.as_ref()
            }
            // A header that the user gave says more than a login that may be long forgotten.
            ServerGrant::Login
                if self.request.headers.contains_key(AUTHORIZATION)
                    || presented.printed.contains_key(AUTHORIZATION) =>
            {
                None
            }
            ServerGrant::Login => {
                let context = self.login_context();
                presented.token = match rejected {
                    None => self.state.login.token(&context).await?,
                    Some(_) => self.state.login.replace(&context, rejected_token).await?,
                };
                presented.is_login = presented.token.is_some();
                if presented.is_login {
                    return Ok(presented);
                }
                discovered = self.discover_grant().await.unwrap_or_default();
                discovered.as_ref()
            }
        };
        if let Some(oauth) = oauth {
            let token = self.tokens.get(&self.channel, oauth, rejected_token);
            presented.token = Some(Box::pin(token).await?);
        }
        Ok(presented)
    }

    fn login_context(&self) -> LoginContext<'_> {
        LoginContext {
            server: self.server,
            store: self.logins,
            channel: &self.channel,
            command: self.login_command,
        }
    }

    /// The client credentials grant at the server's authorization server. A client with a secret
    /// may also be meant for a login, so it is used unasked only where nobody can log in.
    async fn discover_grant(&self) -> Result<Option<OAuth>, Fault> {
        let Some(settings) = &self.server.settings else {
            return Ok(None);
        };
        let client = settings.client.as_ref();
        let Some(client) = client.filter(|it| it.secret.is_some() || it.private_key.is_some())
        else {
            return Ok(None);
        };
        let mut cached = self.state.discovered.lock().await;
        if let Some(cached) = &*cached
            && Instant::now() < cached.valid_until
        {
            return cached.result.clone();
        }
        let discovery = Box::pin(discover(&self.channel, self.server, &self.request.headers)).await;
        let result = discovery.map_err(as_login_failure).map(|found| {
            let is_wanted = self.server.grant == ServerGrant::DiscoveredClient
                || !found.metadata.offers_logins();
            is_wanted.then(|| OAuth {
                token_url: found.metadata.token_endpoint,
                issuer: Some(found.metadata.issuer),
                client: client.clone(),
                scope: found.scopes,
                audience: settings.audience.clone(),
                resource: Some(found.resource),
            })
        });
        let lifetime = match result {
            Ok(_) => DISCOVERY_LIFETIME,
            Err(_) => FAILED_DISCOVERY_LIFETIME,
        };
        let valid_until = Instant::now() + lifetime;
        let found = DiscoveredGrant {
            result,
            valid_until,
        };
        cached.insert(found).result.clone()
    }

    async fn send_with(&self, presented: &PresentedCredentials) -> Result<Response, Fault> {
        let mut request = self.request.clone();
        for (name, value) in &presented.printed {
            request.headers.insert(name, value.clone());
        }
        if let Some(token) = &presented.token {
            request.headers.insert(AUTHORIZATION, token.clone());
        }
        redirect::send(&self.channel.pools, &self.channel.redactor, request).await
    }
}

//! Asks an endpoint in OpenAI's format for the vectors of texts.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::cache::VectorCache;
use crate::check::{Fault, Redactor};
use crate::config::Settings;
use crate::model::HttpCall;
use crate::search::Vector;
use crate::sync::lock;
use crate::transport::ReplyLimits;
use crate::transport::http::{self, HttpClient, HttpRequest};
use crate::wire::Reason;

/// The most texts in one request. Some servers take no more.
pub(super) const MAX_BATCH_TEXTS: usize = 32;
/// What each text after the first adds to a request's time.
const TIME_PER_TEXT: Duration = Duration::from_millis(500);
/// After a failure, searches do not wait for the endpoint for this long.
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
struct EmbeddingList {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// The user's model. One serves all indexes under the same settings.
pub(crate) struct Embedder {
    /// The error says why the settings cannot be used here.
    call: Result<HttpCall, String>,
    model: Option<String>,
    timeout: Duration,
    http: HttpClient,
    pub(super) cache: VectorCache,
    last_failure: Mutex<Option<(Instant, String)>>,
}

impl Embedder {
    /// `None` if there is no `search.embeddings`. The vectors of skills are kept in `cache_folder`.
    pub(crate) fn new(
        settings: &Settings,
        http: HttpClient,
        cache_folder: Option<&Path>,
    ) -> Option<Arc<Self>> {
        let embeddings = settings.search.embeddings.as_ref()?;
        let call = match settings.require("search.embeddings") {
            Ok(()) => embeddings.to_call().map_err(|error| error.message),
            Err(unset) => Err(unset.to_string()),
        };
        let model_id = format!(
            "{} {:?}",
            http.redactor.text(&embeddings.url),
            embeddings.model
        );
        Some(Arc::new(Self {
            call,
            model: embeddings.model.clone(),
            timeout: embeddings.timeout.0,
            cache: VectorCache::new(cache_folder, &model_id),
            http,
            last_failure: Mutex::default(),
        }))
    }

    pub(super) fn redactor(&self) -> &Redactor {
        &self.http.redactor
    }

    /// A vector for each of up to [`MAX_BATCH_TEXTS`] texts. The error is redacted.
    pub(super) async fn embed(&self, texts: &[&str]) -> Result<Vec<Vector>, String> {
        let call = self.call.as_ref().map_err(String::clone)?;
        if let Some((at, why)) = &*lock(&self.last_failure)
            && at.elapsed() < PAUSE_AFTER_FAILURE
        {
            return Err(why.clone());
        }
        self.request(call, texts).await.map_err(|fault| {
            let why = fault.message(self.redactor());
            // A refusal may be of these texts alone, and costs the next search no time.
            if !fault.blame.is_refusal() {
                *lock(&self.last_failure) = Some((Instant::now(), why.clone()));
            }
            why
        })
    }

    async fn request(&self, call: &HttpCall, texts: &[&str]) -> Result<Vec<Vector>, Fault> {
        let mut body = json!({"input": texts});
        if let Some(model) = &self.model {
            body["model"] = json!(model);
        }
        let request = HttpRequest::from_call(call, &body, true)?;
        let limits = ReplyLimits {
            timeout: self.timeout + TIME_PER_TEXT * texts.len().saturating_sub(1) as u32,
            max_bytes: MAX_REPLY_BYTES,
        };
        self.http.prepare(&request).await?;
        // An error's body may quote the request, which the next client must not see.
        let reply = http::call(&self.http, request, limits)
            .await
            .map_err(|fault| fault.with_evidence(""))?;
        let list = serde_json::from_slice::<EmbeddingList>(&reply.body).ok();
        let mut data = list.map(|list| list.data).unwrap_or_default();
        if data.len() != texts.len() || data.iter().any(|it| it.embedding.is_empty()) {
            let why = "its answer is not one embedding for each text, in OpenAI's format";
            return Err(Fault::new(Reason::Error, why));
        }
        data.sort_by_key(|it| it.index);
        Ok(data
            .into_iter()
            .map(|it| Vector::normalized(it.embedding))
            .collect())
    }
}

//! What the loop hands to the search thread, for searches and routing tests alike.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::check::Redactor;
use crate::config::Settings;
use crate::embeddings::Embedder;
use crate::model::RoutingCase;
use crate::node::SearchCatalog;
use crate::transport::http::HttpClient;

/// The skills and the configuration at one moment.
pub(super) struct SearchInput {
    pub catalog: SearchCatalog,
    pub settings: Arc<Settings>,
    pub cases: Arc<[RoutingCase]>,
    pub redactor: Arc<Redactor>,
    pub state_dir: PathBuf,
    pub embedder: OnceLock<Option<Arc<Embedder>>>,
}

impl SearchInput {
    /// It has connections of its own, since those of the probes belong to the loop's thread.
    pub(super) fn embedder(&self) -> Option<Arc<Embedder>> {
        let create = || {
            let http = HttpClient::default().with_redactor(self.redactor.clone());
            Embedder::new(&self.settings, http, Some(&self.state_dir))
        };
        self.embedder.get_or_init(create).clone()
    }
}

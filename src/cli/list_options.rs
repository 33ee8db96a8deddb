//! The options that `status` and `probe` share, which choose the skills and how much is shown.
//!
//! What a word after `--status` means is for each command to say.

use anyhow::anyhow;
use clap::Args;

use crate::registry::{LabelFilter, TypedValues};

#[derive(Args)]
#[group(skip)]
pub(crate) struct ListOptions {
    /// List every skill, and fold none
    #[arg(short, long)]
    pub all: bool,
    /// Print only what needs attention, and nothing if all is well
    #[arg(short, long)]
    pub quiet: bool,
    /// Show only skills that are faulty, degraded, normal or unknown; `probe` also takes fail,
    /// drift, pass, skipped and inconclusive
    #[arg(long, value_name = "STATUS,...")]
    status: Vec<String>,
    /// Only the skills of these servers or sources, or the probe files that call these hosts
    #[arg(long, value_name = "NAME,...")]
    server: Vec<String>,
    /// Only the skills that have any of these tags
    #[arg(long, value_name = "TAG,...")]
    tag: Vec<String>,
}

impl ListOptions {
    /// What `--server` and `--tag` choose.
    pub(crate) fn label_filter(&self) -> LabelFilter {
        LabelFilter {
            servers: TypedValues::new("server", &self.server),
            tags: TypedValues::new("tag", &self.tag),
        }
    }

    /// The values of `--status`. Fails with a hint if one is not among `words`.
    pub(crate) fn statuses(&self, words: &[&str]) -> anyhow::Result<TypedValues> {
        let statuses = TypedValues::new("status", &self.status);
        statuses
            .check(words.iter().copied())
            .map_err(|why| anyhow!(why))?;
        Ok(statuses)
    }

    /// Whether only what needs attention is shown. A status that is asked for is shown in any case.
    pub(crate) fn is_attention_only(&self) -> bool {
        self.quiet && self.status.is_empty()
    }

    /// Whether each skill that is shown gets a row, however many there are.
    pub(crate) fn is_unfolded(&self) -> bool {
        self.all || !self.status.is_empty()
    }
}

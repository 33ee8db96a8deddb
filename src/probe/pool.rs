//! The values that a source's replies have held, and how far the search for each skill's
//! parameters has come. It is bounded, and lives only in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::params::KnownValues;
use crate::text::short_hash;

const MAX_POOLED_VALUES: usize = 20_000;
/// A reply that keeps changing is read for its values only this often.
const REREAD_AFTER: Duration = Duration::from_secs(900);
const MAX_TRIED: usize = 64;
/// A skill that answers with no data is given other parameters in the first few of so many probes.
const LOOK_CYCLE: u32 = 288;
const LOOKS_PER_CYCLE: u32 = 12;

/// The values of each skill's latest replies, by the skill's index among the suppliers.
#[derive(Clone, Debug, Default)]
pub(super) struct ValuePool(pub BTreeMap<usize, PooledValues>);

#[derive(Clone, Debug)]
pub(super) struct PooledValues {
    pub read_at: Instant,
    pub reply_hash: u64,
    pub values: KnownValues,
}

impl ValuePool {
    /// If the pool overflows, the largest of the other entries make room.
    pub(super) fn insert(&mut self, index: usize, values: KnownValues, reply_hash: u64) {
        self.0.remove(&index);
        let size = |pool: &Self| pool.0.values().map(|it| it.values.count()).sum::<usize>();
        while size(self) + values.count() > MAX_POOLED_VALUES
            && let Some((&largest, _)) = self.0.iter().max_by_key(|(_, it)| it.values.count())
        {
            self.0.remove(&largest);
        }
        let entry = PooledValues {
            read_at: Instant::now(),
            reply_hash,
            values,
        };
        self.0.insert(index, entry);
    }

    /// Whether a reply with this hash is worth reading for its values.
    pub(super) fn wants(&self, index: usize, reply_hash: u64) -> bool {
        self.0
            .get(&index)
            .is_none_or(|it| it.reply_hash != reply_hash && it.read_at.elapsed() > REREAD_AFTER)
    }
}

/// What the searches of one source share between probes.
#[derive(Debug, Default)]
pub(super) struct SearchBoard {
    /// From the replies that skills gave to their own probes.
    pub overheard: ValuePool,
    /// In a command, what had been overheard when the present round of probes began.
    pub round: Option<ValuePool>,
    /// The skills that have not yet been seen to return real data.
    pub searches: HashMap<Arc<str>, SearchProgress>,
}

impl SearchBoard {
    /// The values that were overheard go with the last search. A later one overhears its own.
    pub(super) fn end_search(&mut self, skill: &str) {
        if self.searches.remove(skill).is_some() && self.searches.is_empty() {
            self.searches.shrink_to_fit();
            self.overheard = ValuePool::default();
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct SearchProgress {
    tried: HashSet<u32>,
    /// The probes that it has passed with no real data.
    pub idle_probes: u32,
    /// In a command: whether it is worth probing again, and whether it is about to be.
    pub may_improve: bool,
    pub is_in_round: bool,
}

impl SearchProgress {
    pub(super) fn is_looking(&self) -> bool {
        self.idle_probes % LOOK_CYCLE < LOOKS_PER_CYCLE
    }

    pub(super) fn is_untried(&self, params: &Value) -> bool {
        self.tried.len() < MAX_TRIED && !self.tried.contains(&short_hash(&params.to_string()))
    }

    pub(super) fn mark_tried(&mut self, params: &Value) {
        if self.tried.len() < MAX_TRIED {
            self.tried.insert(short_hash(&params.to_string()));
        }
    }
}

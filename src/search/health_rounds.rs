//! Searches when health has to be asked for, and asks only about the few skills near the top.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{SearchAnswer, SearchIndex, SearchRequest, SkillHealth};
use crate::wire::{Record, Status};

impl SearchIndex {
    /// Searches again and again, until the search wants the health of no skill that is not known.
    /// `records_of` is given up to `max_ids` at a time. If it gives `None`, so does this.
    pub(crate) async fn search_asking<F: Future<Output = Option<Vec<Record>>>>(
        &self,
        request: SearchRequest<'_>,
        max_ids: usize,
        records_of: impl Fn(Vec<Arc<str>>) -> F,
    ) -> Option<SearchAnswer> {
        let mut known = HashMap::<usize, SkillHealth>::new();
        loop {
            // Taking the first unknown ones to be faulty makes the search look further down. So
            // what is known doubles each time, and thousands of faulty skills take few rounds.
            let lookahead = known.len().max(request.top);
            let unknown = RefCell::new(BTreeSet::new());
            let answer = self.search(request, |position| {
                known.get(&position).copied().unwrap_or_else(|| {
                    let mut unknown = unknown.borrow_mut();
                    unknown.insert(position);
                    let status = if unknown.len() <= lookahead {
                        Status::Faulty
                    } else {
                        Status::Normal
                    };
                    SkillHealth {
                        status,
                        reason: None,
                    }
                })
            });
            let unknown = Vec::from_iter(unknown.into_inner());
            if unknown.is_empty() {
                return Some(answer);
            }
            for positions in unknown.chunks(max_ids) {
                let ids = positions.iter().map(|it| self.documents()[*it].id.clone());
                let records = records_of(ids.collect()).await?;
                known.extend(positions.iter().map(|it| (*it, SkillHealth::default())));
                for record in records {
                    let health = SkillHealth::from(&record);
                    known.extend(self.position_of(&record.skill).map(|it| (it, health)));
                }
            }
        }
    }
}

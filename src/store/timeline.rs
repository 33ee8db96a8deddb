//! Which status a skill had when, for the time in which a daemon was there to see it.

use std::ops::Range;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, params};

use crate::wire::Status;

#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub time: Range<i64>,
    pub status: Status,
}

/// Blocks. It has a connection of its own, so it holds up no write.
pub struct Timeline {
    pub(super) db: Connection,
    period: Range<i64>,
    runs: Vec<Range<i64>>,
}

impl Timeline {
    /// For the running daemon, whose run lasts to the end of `period`.
    pub fn open(path: &Path, period: Range<i64>) -> rusqlite::Result<Self> {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let sql = "SELECT started, iif(started = (SELECT max(started) FROM runs), ?2, seen) AS until FROM runs WHERE until > ?1 ORDER BY started";
        let runs = db
            .prepare(sql)?
            .query_map([period.start, period.end], |row| Ok(row.get(0)?..row.get(1)?))?
            .collect::<Result<_, _>>()?;
        Ok(Self { db, period, runs })
    }

    /// Oldest first, with gaps where no daemon ran.
    pub fn of(&self, skill: &str) -> rusqlite::Result<Vec<Stretch>> {
        let mut statement = self.db.prepare_cached(
            "SELECT at, status FROM events, (SELECT id FROM skills WHERE name = ?1) WHERE skill = id AND kind = 'status'
             AND at >= coalesce((SELECT max(at) FROM events WHERE skill = id AND kind = 'status' AND at <= ?2), 0)
             ORDER BY at, events.rowid",
        )?;
        let change = |row: &rusqlite::Row| {
            Ok((row.get(0)?, serde_json::from_value(row.get::<_, String>(1)?.into()).unwrap_or_default()))
        };
        let changes: Vec<(i64, Status)> =
            statement.query_map(params![skill, self.period.start], change)?.collect::<Result<_, _>>()?;
        let ends = changes.iter().skip(1).map(|(at, _)| *at).chain([self.period.end]);
        let stretches = changes.iter().zip(ends).flat_map(|((from, status), to)| {
            let (from, to) = (self.period.start.max(*from), self.period.end.min(to));
            self.runs.iter().map(move |run| Stretch { time: from.max(run.start)..to.min(run.end), status: *status })
        });
        Ok(stretches.filter(|stretch| !stretch.time.is_empty()).collect())
    }
}

/// How long any of these statuses lasted.
pub fn total_ms(stretches: &[Stretch], statuses: &[Status]) -> i64 {
    stretches
        .iter()
        .filter(|stretch| statuses.contains(&stretch.status))
        .map(|stretch| stretch.time.end - stretch.time.start)
        .sum()
}

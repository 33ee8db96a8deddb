//! The conditions that put a skill on the watch list, one function for each kind of concern.
//!
//! Each returns the sentence to show, or `None` if there is nothing to say. docs/health.md lists
//! them with their settings. They read a skill's evidence, and change nothing.

use crate::config::WatchLimits;
use crate::engine::detectors::WINDOW_LENGTH;
use crate::engine::entry::SkillEntry;
use crate::engine::reports::{CallStats, DAY};
use crate::engine::score;
use crate::engine::stats::probability_of_rate_over;
use crate::model::{Duration, Timestamp};
use crate::text::{count, duration, millis, size};
use crate::wire::{Concern, ConcernKind, Status};

/// A rate must be past its limit with this probability, by the Beta posterior. Among many skills,
/// some always look bad by chance.
const MIN_PROBABILITY: f64 = 0.9;
/// Hysteresis: a skill leaves the list only at this share of the limit that put it there.
const CLEAR_RATIO: f64 = 0.8;
const MIN_LATENCY_SAMPLES: f64 = 10.0;
/// With fewer offers, the share on which a skill is chosen is not judged.
const MIN_OFFERS: f64 = 100.0;
/// A smaller reply is no burden on an agent's context, however much it has grown.
const MIN_GROWN_REPLY_BYTES: f64 = 1024.0;
/// How long before its end a certificate is listed.
const CERTIFICATE_NOTICE: Duration = Duration::from_days(14);

/// Everything that belongs on the skill's watch list now, in the order in which it is shown.
pub(crate) fn concerns(entry: &SkillEntry, limits: &WatchLimits, now: Timestamp) -> Vec<Concern> {
    let rules = WatchRules {
        entry,
        limits,
        now,
        reported: entry.state.traffic.last_hour(),
    };
    let findings = [
        (ConcernKind::Success, rules.low_success_rate()),
        (ConcernKind::ParamErrors, rules.many_param_errors()),
        (ConcernKind::Latency, rules.high_latency()),
        (ConcernKind::Score, rules.low_score()),
        (ConcernKind::ReplyGrowth, rules.grown_replies()),
        (ConcernKind::Schema, rules.schema_mismatch()),
        (ConcernKind::Chosen, rules.seldom_chosen()),
        (ConcernKind::Offered, rules.seldom_offered()),
        (ConcernKind::Unused, rules.unused()),
        (ConcernKind::Shift, rules.routing_shift()),
        (ConcernKind::Routing, rules.broken_routing_tests()),
        (ConcernKind::Certificate, rules.expiring_certificate()),
    ];
    let mut concerns = Vec::new();
    for (kind, message) in findings {
        if let Some(message) = message {
            concerns.push(Concern { kind, message });
        }
    }
    concerns
}

/// What the rules read.
struct WatchRules<'a> {
    entry: &'a SkillEntry,
    limits: &'a WatchLimits,
    now: Timestamp,
    /// The skill's real calls of about the last hour.
    reported: CallStats,
}

impl WatchRules<'_> {
    fn low_success_rate(&self) -> Option<String> {
        let kind = ConcernKind::Success;
        let max_failure_rate = 1.0 - self.limits.success.fraction();
        let trend = &self.entry.state.health.trend;
        if self.is_rate_over(kind, trend.failures, trend.passes, max_failure_rate) {
            let share = percent(trend.passes, trend.passes + trend.failures);
            return Some(format!("only {share} of its recent probes passed"));
        }
        let CallStats { ok, errors, .. } = self.reported;
        if self.is_rate_over(kind, errors, ok, max_failure_rate)
            && (self.is_listed(kind) || !self.has_recent_outage())
        {
            let share = percent(ok, ok + errors);
            return Some(format!("only {share} of its recent real calls succeeded"));
        }
        None
    }

    fn many_param_errors(&self) -> Option<String> {
        let all = &self.reported;
        let limit = self.limits.param_errors.fraction();
        let kind = ConcernKind::ParamErrors;
        if !self.is_rate_over(kind, all.param_errors, all.valid_calls(), limit) {
            return None;
        }
        let routers = self.entry.state.traffic.by_router();
        let mut culprits: Vec<_> = routers
            .filter(|(_, own)| own.param_errors > CLEAR_RATIO * limit * own.calls())
            .collect();
        culprits.sort_by(|(_, a), (_, b)| b.param_errors.total_cmp(&a.param_errors));
        let culprits: Vec<_> = culprits
            .iter()
            .map(|(name, own)| format!("{name} ({})", percent(own.param_errors, own.calls())))
            .collect();
        Some(format!(
            "{} of its real calls had bad parameters, from {}",
            percent(all.param_errors, all.calls()),
            culprits.join(", ")
        ))
    }

    fn high_latency(&self) -> Option<String> {
        let default_limit_ms = self.limits.latency.duration().as_millis_f64();
        let limit_ms = self.entry.plan.max_latency_ms.unwrap_or(default_limit_ms);
        let min_samples = MIN_LATENCY_SAMPLES.min(self.limits.min_samples.into());
        let means = [
            ("probes", self.entry.state.health.window.mean_latency_ms()),
            ("real calls", self.reported.mean_latency_ms()),
        ];
        for (what, mean) in means {
            if mean.samples >= min_samples
                && self.is_over(ConcernKind::Latency, mean.value, limit_ms)
            {
                return Some(format!("its {what} take {} on average", millis(mean.value)));
            }
        }
        None
    }

    /// Only a normal skill is judged, because any other has a low score by its status alone.
    fn low_score(&self) -> Option<String> {
        if self.entry.state.status != Status::Normal {
            return None;
        }
        // Measuring after each probe would cost too much, and the cached score is nearly as new.
        let is_high = |score| score >= self.limits.score;
        if self.entry.score.is_some_and(is_high) && !self.is_listed(ConcernKind::Score) {
            return None;
        }
        let measured = self.entry.measure(self.now);
        let score = score::score(&measured.factors, Status::Normal)?;
        // A listed skill must get one point past the limit to leave.
        let hysteresis = u8::from(self.is_listed(ConcernKind::Score));
        let is_low = score < self.limits.score.saturating_add(hysteresis);
        if !is_low || measured.metrics.samples < self.limits.min_samples {
            return None;
        }
        Some(format!("its score is {score}, from {}", measured.factors))
    }

    fn grown_replies(&self) -> Option<String> {
        let trend = &self.entry.state.health.trend;
        let baseline_bytes = trend.baseline_reply_bytes();
        let recent_bytes = trend.recent_reply_bytes();
        let growth = recent_bytes / baseline_bytes;
        let has_grown = self.is_over(ConcernKind::ReplyGrowth, growth, self.limits.reply_growth.0);
        if !has_grown || recent_bytes < MIN_GROWN_REPLY_BYTES {
            return None;
        }
        Some(format!(
            "its replies have grown from {} to {}; if that is intended, run `skillwatch accept`",
            size(baseline_bytes.round() as usize),
            size(recent_bytes.round() as usize)
        ))
    }

    fn schema_mismatch(&self) -> Option<String> {
        let remark = self.entry.state.health.schema_remark.as_deref()?;
        Some(remark.to_owned())
    }

    fn seldom_chosen(&self) -> Option<String> {
        // Routers are meant to pass over a skill that is degraded or faulty.
        if self.entry.is_unhealthy() {
            return None;
        }
        let chosen = self.entry.state.usage.get().recently_chosen();
        let offered = chosen.total;
        if offered < MIN_OFFERS || chosen.count >= self.limits.chosen.fraction() * offered {
            return None;
        }
        Some(format!(
            "offered {offered} times lately, and chosen {} of the time",
            percent(chosen.count, offered)
        ))
    }

    /// Only a fall is of interest, and not a skill that was always seldom offered.
    fn seldom_offered(&self) -> Option<String> {
        let usage = self.entry.state.usage.get();
        let usual = usage.usual_daily_offers()?;
        let latest = usage.latest_daily_offers();
        let limit = f64::from(self.limits.offered_per_day);
        if latest >= limit || usual < limit {
            return None;
        }
        Some(format!(
            "offered {} in a day, where it used to be {usual:.0}",
            count(latest as usize, "time")
        ))
    }

    fn unused(&self) -> Option<String> {
        let unused_for = self.entry.state.usage.get().unused_for;
        if unused_for <= Duration::ZERO || unused_for < self.limits.unused_for.duration() {
            return None;
        }
        let how_long = match unused_for / DAY {
            0 => duration(self.limits.unused_for.0),
            days => count(days as usize, "day"),
        };
        Some(format!("no router has called it for {how_long}"))
    }

    fn routing_shift(&self) -> Option<String> {
        self.entry.state.shift.as_ref()?.finding.clone()
    }

    fn broken_routing_tests(&self) -> Option<String> {
        self.entry.state.describe_reroutes(&self.entry.plan.id)
    }

    fn expiring_certificate(&self) -> Option<String> {
        let expiry = self.entry.state.certificate_expiry?;
        if expiry - self.now > CERTIFICATE_NOTICE {
            return None;
        }
        Some(format!(
            "the TLS certificate of {} is valid only until {}",
            self.entry.plan.target,
            expiry.to_datetime().format("%Y-%m-%d %H:%M UTC")
        ))
    }

    fn is_listed(&self, kind: ConcernKind) -> bool {
        let listed = &self.entry.state.watch_list;
        listed.iter().any(|concern| concern.kind == kind)
    }

    /// Whether `value` is over `limit`, which is lower for a skill that is already listed.
    fn is_over(&self, kind: ConcernKind, value: f64, limit: f64) -> bool {
        if self.is_listed(kind) {
            value > CLEAR_RATIO * limit
        } else {
            value > limit
        }
    }

    /// Whether the share of `bad` calls is over `limit`. Entering the list also takes enough
    /// samples to be sure, and staying on it does not.
    fn is_rate_over(&self, kind: ConcernKind, bad: f64, good: f64, limit: f64) -> bool {
        if !self.is_over(kind, bad / (bad + good), limit) {
            return false;
        }
        self.is_listed(kind)
            || (bad + good >= self.limits.min_samples.into()
                && probability_of_rate_over(limit, bad, good) > MIN_PROBABILITY)
    }

    /// Whether an outage still weighs on the reported calls, which take some three windows to
    /// decay. It was announced as an outage, and should not come up again as a low success rate.
    fn has_recent_outage(&self) -> bool {
        // A sampled skill's cycle is not known here, so its window is left unscaled.
        let scale = self.entry.time_scale(self.now, WINDOW_LENGTH);
        let since = self.now - 3 * scale.scaled(WINDOW_LENGTH);
        let state = &self.entry.state;
        let calls = state.call_health.as_deref();
        state.status == Status::Faulty
            || state.health.has_recovered_since(since)
            || calls.is_some_and(|calls| calls.has_outage_since(self.now, since))
    }
}

/// Formats a share with one decimal, or with none if that would be zero.
fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole).replace(".0%", "%")
}

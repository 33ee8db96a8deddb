//! The canary analysis of one gray version: is it worse than the active version?
//!
//! Calls of both versions are gathered into blocks that cover the same few minutes, so that what
//! hits both counts against neither. Each block feeds anytime-valid tests on the failure rate, the
//! rate of parameter errors and the latency. The shape of the outputs is compared elsewhere, and
//! only its result is kept here. benches/gray measures the error rates and the speed.
//!
//! A trial sees only totals of calls. It knows nothing of statuses or of what is published.

use serde::{Deserialize, Serialize};

use super::routing_check::RoutingCheck;
use crate::engine::reports::CallStats;
use crate::engine::stats::{EProcess, Proportion, RateComparison};
use crate::model::{Duration, Timestamp, serde_as_array};
use crate::text::millis;
use crate::wire::{Advice, Evidence, Finding, Measure};

// The probability that each test ever calls an equal version worse. Together they stay under 1%.
// The failure rate gets most of that budget, as a higher risk makes a test decide sooner.
const SUCCESS_RISK: f64 = 0.007;
const PARAM_ERRORS_RISK: f64 = 0.001;
const LATENCY_RISK: f64 = 0.001;
/// The probability of calling a version "not worse" although it is worse by the margin.
const PROMOTION_RISK: f64 = 0.05;
/// The non-inferiority margin: a version is "not worse" once its rate of bad calls is surely less
/// than this above the active one's. A smaller margin takes many more calls to prove.
const RATE_MARGIN: f64 = 0.05;
/// A smaller difference in rates is no reason to roll back, however certain it is.
const MIN_RATE_GAP: f64 = 0.01;
/// The gray version is slower in a block if its median is higher by both this factor and this time.
const SLOWER_FACTOR: f64 = 1.25;
const SLOWER_MS: f64 = 20.0;
/// Latency is judged by a sequential sign test, which bets on whether each block is slower. These
/// are the e-values of a bet that is won and one that is lost. Their mean is 1, which makes the bet
/// fair if slower blocks are as likely as not.
const BET_WON: f64 = 1.7;
const BET_LOST: f64 = 0.3;
/// A block is complete once each version has this many calls in it.
const BLOCK_CALLS: f64 = 10.0;
/// After this long, before scaling, one call of each version completes a block.
pub(crate) const MAX_BLOCK_AGE: Duration = Duration::from_mins(5);

/// Who made some calls. Probes and real calls use different parameters, so each is compared only
/// with its own kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallOrigin {
    Probes,
    Reports,
}

/// Which of a trial's two versions was called.
#[derive(Clone, Copy)]
pub(crate) enum TrialArm {
    Gray,
    Active,
}

/// The calls of both versions over the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct PairedCalls {
    gray: CallStats,
    active: CallStats,
}

serde_as_array!(PairedCalls { gray, active });

impl PairedCalls {
    /// The number of calls of the version that had fewer.
    fn fewest_calls(&self) -> f64 {
        self.gray.calls().min(self.active.calls())
    }

    fn is_empty(&self) -> bool {
        self.gray.calls() == 0.0 && self.active.calls() == 0.0
    }

    fn has_latencies(&self) -> bool {
        (self.gray.median_latency_ms() + self.active.median_latency_ms()).is_finite()
    }

    /// By how much the gray version's failure rate is the higher, or zero.
    fn failure_gap(&self) -> f64 {
        (failures(&self.gray).rate() - failures(&self.active).rate()).max(0.0)
    }
}

/// Calls that have not been compared yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct OpenBlock {
    started: Timestamp,
    calls: PairedCalls,
}

serde_as_array!(OpenBlock { started, calls });

/// The comparison of a gray version with the active one. It is stored as JSON, so the serialized
/// names are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Trial {
    /// Identifies the two versions. When it changes, the trial starts over.
    #[serde(rename = "versions")]
    pub versions_hash: u32,
    /// Indexed by [`CallOrigin`].
    blocks: [OpenBlock; 2],
    /// The calls of all completed blocks, indexed by [`CallOrigin`].
    totals: [PairedCalls; 2],
    failures: RateComparison,
    param_errors: RateComparison,
    /// The evidence that the gray version is slower in most blocks.
    slower: EProcess,
    /// The evidence that it is not.
    not_slower: EProcess,
    /// The ways in which the gray version's outputs would break callers, or `None` while the shapes
    /// are not known.
    #[serde(rename = "shape")]
    pub shape_breaks: Option<Vec<String>>,
    /// Whether the user has said that the shape is intended.
    pub is_shape_accepted: bool,
    /// `None` if there are no routing tests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<RoutingCheck>,
    /// Whether `promote` has been announced. That is done once, though the verdict may waver.
    #[serde(rename = "was_promoted")]
    pub is_promotion_announced: bool,
    /// The finding on each measure. It is frozen once it says to roll back.
    pub evidence: Vec<Evidence>,
}

impl Trial {
    /// Forgets all calls. What the routing tests say does not depend on those, and is kept.
    pub(crate) fn restart(&mut self, versions_hash: u32) {
        *self = Self {
            versions_hash,
            routing: self.routing.take(),
            ..Self::default()
        };
    }

    /// One worse measure, other than routing, is enough to roll back. Promotion needs all of them
    /// to be not worse.
    pub(crate) fn verdict(&self) -> Advice {
        let harms = |it: &Evidence| it.finding == Finding::Worse && it.measure != Measure::Routing;
        if self.evidence.iter().any(harms) {
            Advice::RollBack
        } else if self.evidence.is_empty() || self.findings().any(|it| it != Finding::NotWorse) {
            Advice::Hold
        } else {
            Advice::Promote
        }
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = Finding> {
        self.evidence.iter().map(|evidence| evidence.finding)
    }

    /// Adds calls of one version to the open block. Returns whether that completed the block, after
    /// which [`Trial::update_evidence`] may find something new.
    pub(crate) fn record(
        &mut self,
        now: Timestamp,
        origin: CallOrigin,
        arm: TrialArm,
        calls: &CallStats,
        max_block_age: Duration,
    ) -> bool {
        let block = &mut self.blocks[origin as usize];
        // Real calls are dropped if the other version had none at about the same time. Probes wait,
        // because the other version's is sure to come.
        let is_old = !(block.started..block.started + max_block_age).contains(&now);
        let is_unmatched =
            origin == CallOrigin::Reports && is_old && block.calls.fewest_calls() == 0.0;
        if is_unmatched || block.calls.is_empty() {
            block.started = now;
            block.calls = PairedCalls::default();
        }
        match arm {
            TrialArm::Gray => block.calls.gray.add(calls, 1.0),
            TrialArm::Active => block.calls.active.add(calls, 1.0),
        }

        let fewest = block.calls.fewest_calls();
        let is_complete =
            fewest >= BLOCK_CALLS || (fewest > 0.0 && now >= block.started + max_block_age);
        if is_complete {
            let completed = std::mem::take(&mut block.calls);
            self.run_tests(&completed);
            let totals = &mut self.totals[origin as usize];
            totals.gray.add(&completed.gray, 1.0);
            totals.active.add(&completed.active, 1.0);
        }
        is_complete
    }

    fn run_tests(&mut self, block: &PairedCalls) {
        let PairedCalls { gray, active } = block;
        self.failures.add_block(failures(gray), failures(active));
        self.param_errors
            .add_block(param_errors(gray), param_errors(active));
        if !block.has_latencies() {
            return;
        }
        let active_ms = active.median_latency_ms();
        let threshold_ms = (SLOWER_FACTOR * active_ms).max(active_ms + SLOWER_MS);
        if gray.median_latency_ms() > threshold_ms {
            self.slower.bet(BET_WON);
            self.not_slower.bet(BET_LOST);
        } else {
            self.slower.bet(BET_LOST);
            self.not_slower.bet(BET_WON);
        }
    }

    /// Works out the finding on each measure. With `expects_reports`, real calls are to be had, and
    /// probes alone cannot promote the version.
    pub(crate) fn update_evidence(&mut self, expects_reports: bool) {
        if self.verdict() == Advice::RollBack {
            return;
        }
        let has_reports = self.totals_of(CallOrigin::Reports).gray.calls() > 0.0;
        let origin = if expects_reports || has_reports {
            CallOrigin::Reports
        } else {
            CallOrigin::Probes
        };
        let measures = [
            Some(self.success_evidence(origin)),
            self.latency_evidence(origin),
            self.param_error_evidence(origin),
            self.shape_evidence(),
            self.routing.as_ref().map(|check| check.evidence.clone()),
        ];
        self.evidence = measures.into_iter().flatten().collect();
    }

    fn totals_of(&self, origin: CallOrigin) -> &PairedCalls {
        &self.totals[origin as usize]
    }

    fn success_evidence(&self, preferred: CallOrigin) -> Evidence {
        // The test takes in probes and real calls alike. Once it is significant, the figures that
        // are quoted are those with the wider gap.
        let is_significant = self.failures.is_significant(SUCCESS_RISK);
        let probe_gap = self.totals_of(CallOrigin::Probes).failure_gap();
        let origin = if is_significant && probe_gap > self.totals_of(preferred).failure_gap() {
            CallOrigin::Probes
        } else {
            preferred
        };
        let what = match origin {
            CallOrigin::Probes => "probes failed",
            CallOrigin::Reports => "real calls failed",
        };
        let totals = self.totals_of(origin);
        let gray = failures(&totals.gray);
        let active = failures(&totals.active);
        rate_evidence(Measure::Success, gray, active, is_significant, what)
    }

    /// Probes have no parameter errors, so this measure exists only for real calls.
    fn param_error_evidence(&self, origin: CallOrigin) -> Option<Evidence> {
        if origin != CallOrigin::Reports {
            return None;
        }
        let totals = self.totals_of(origin);
        Some(rate_evidence(
            Measure::ParamErrors,
            param_errors(&totals.gray),
            param_errors(&totals.active),
            self.param_errors.is_significant(PARAM_ERRORS_RISK),
            "real calls had bad parameters",
        ))
    }

    /// Routers need not report latencies, in which case those of the probes are quoted.
    fn latency_evidence(&self, preferred: CallOrigin) -> Option<Evidence> {
        let totals = [preferred, CallOrigin::Probes]
            .into_iter()
            .map(|origin| self.totals_of(origin))
            .find(|totals| totals.has_latencies())?;
        let finding = if self.slower.is_significant(LATENCY_RISK) {
            Finding::Worse
        } else if self.not_slower.is_significant(PROMOTION_RISK) {
            Finding::NotWorse
        } else {
            Finding::Undecided
        };
        Some(Evidence {
            measure: Measure::Latency,
            finding,
            message: format!(
                "it takes {}, against {}",
                millis(totals.gray.median_latency_ms()),
                millis(totals.active.median_latency_ms())
            ),
        })
    }

    fn shape_evidence(&self) -> Option<Evidence> {
        if self.is_shape_accepted {
            return None;
        }
        let breaks = self.shape_breaks.as_ref()?;
        Some(if breaks.is_empty() {
            Evidence {
                measure: Measure::Shape,
                finding: Finding::NotWorse,
                message: "it has every field of the active version".into(),
            }
        } else {
            Evidence {
                measure: Measure::Shape,
                finding: Finding::Worse,
                message: breaks.join("; "),
            }
        })
    }
}

fn failures(stats: &CallStats) -> Proportion {
    Proportion::new(stats.errors, stats.valid_calls())
}

fn param_errors(stats: &CallStats) -> Proportion {
    Proportion::new(stats.param_errors, stats.calls())
}

/// The finding on a rate of bad calls. `is_significant` is the result of its sequential test, and
/// `what` describes the bad calls in the message.
fn rate_evidence(
    measure: Measure,
    gray: Proportion,
    active: Proportion,
    is_significant: bool,
    what: &str,
) -> Evidence {
    // Either bound may be the one that is wrong, so each gets half of the risk.
    let risk = PROMOTION_RISK / 2.0;
    let finding = if is_significant && gray.rate() - active.rate() >= MIN_RATE_GAP {
        Finding::Worse
    } else if gray.bounds(risk).high - active.bounds(risk).low < RATE_MARGIN {
        Finding::NotWorse
    } else {
        Finding::Undecided
    };
    let percent = |sample: Proportion| 100.0 * sample.count / sample.total.max(1.0);
    Evidence {
        measure,
        finding,
        message: format!(
            "{:.1}% of {} {what}, against {:.1}% of {}",
            percent(gray),
            gray.total,
            percent(active),
            active.total
        ),
    }
}

//! `/metrics`, in Prometheus's text exposition format. docs/http.md lists the metrics.
//!
//! Every scrape is rendered from a fresh overview from the daemon, so nothing is counted here.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::error::ApiError;
use super::state::WebState;
use crate::control::{ControlRequest, ControlResponse, DaemonReport, ProbeCounts, SkillListItem};
use crate::wire::{Record, Status};

/// `GET /metrics`. Only the skills that this node probes are included, so that a sum over all nodes
/// of a fleet counts each skill once.
pub(crate) async fn scrape(State(state): State<WebState>) -> Result<Response, ApiError> {
    state.ask(ControlRequest::OwnOverview, render).await
}

fn render(answer: ControlResponse) -> Option<Response> {
    let ControlResponse::Overview(overview) = answer else {
        return None;
    };
    let mut metrics = MetricsWriter::default();
    metrics.write_skill_info(&overview.skills);
    metrics.write_statuses(&overview.skills);
    metrics.write_gray_verdicts(&overview.skills);
    metrics.write_skill_gauges(&overview.skills);
    metrics.write_daemon(&overview.daemon);
    metrics.write_probe_counts(&overview.daemon.probes);
    let headers = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Some((headers, metrics.text).into_response())
}

/// A gauge that has one sample for each skill.
struct SkillGauge {
    name: &'static str,
    help: &'static str,
    /// A skill for which this returns `None` has no sample.
    value: fn(&Record) -> Option<f64>,
}

const SKILL_GAUGES: [SkillGauge; 8] = [
    SkillGauge {
        name: "skill_status_since_timestamp_seconds",
        help: "When it got its status.",
        value: |record| Some(record.since.timestamp() as f64),
    },
    SkillGauge {
        name: "skill_score",
        help: "Its health, from 0 to 100.",
        value: |record| record.score.map(f64::from),
    },
    SkillGauge {
        name: "skill_success_ratio",
        help: "The share of its recent probes that passed.",
        value: |record| record.metrics.success_rate,
    },
    SkillGauge {
        name: "skill_latency_p50_seconds",
        help: "The median of its recent latencies.",
        value: |record| Some(record.metrics.latency_p50_ms? / 1e3),
    },
    SkillGauge {
        name: "skill_latency_p95_seconds",
        help: "The 95th percentile of them.",
        value: |record| Some(record.metrics.latency_p95_ms? / 1e3),
    },
    SkillGauge {
        name: "skill_calls_per_second",
        help: "Real calls that routers report.",
        value: |record| Some(record.metrics.calls_per_min? / 60.0),
    },
    SkillGauge {
        name: "skill_param_error_ratio",
        help: "The share of those with bad parameters.",
        value: |record| record.metrics.param_error_rate,
    },
    SkillGauge {
        name: "skill_watch_list_entries",
        help: "Its reasons for being on the watch list.",
        value: |record| Some(record.watch_list.len() as f64),
    },
];

/// Builds the body of a scrape. Every name that it is given gets the prefix `skillwatch_`.
#[derive(Default)]
struct MetricsWriter {
    text: String,
}

impl MetricsWriter {
    /// Writes the HELP and TYPE lines that precede the samples of a metric family.
    fn family(&mut self, name: &str, metric_type: &str, help: &str) {
        let _ = writeln!(self.text, "# HELP skillwatch_{name} {help}");
        let _ = writeln!(self.text, "# TYPE skillwatch_{name} {metric_type}");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        self.text.extend(["skillwatch_", name]);
        for (index, (name, value)) in labels.iter().enumerate() {
            self.text
                .extend([if index == 0 { "{" } else { "," }, name, "=\""]);
            self.text.extend([&*escape_label_value(value), "\""]);
        }
        if !labels.is_empty() {
            self.text.push('}');
        }
        let _ = writeln!(self.text, " {value}");
    }

    /// Writes a gauge that has a single sample and no labels.
    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, &[], value);
    }

    /// Writes a counter that has a single sample and no labels.
    fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "counter", help);
        self.sample(name, &[], value);
    }

    fn write_skill_info(&mut self, skills: &[SkillListItem]) {
        self.family(
            "skill_info",
            "gauge",
            "What to join a skill's other series with.",
        );
        for skill in skills {
            let labels = [
                ("skill", skill.record.skill.as_str()),
                (
                    "version",
                    skill.record.version.as_deref().unwrap_or_default(),
                ),
                ("place", skill.place.as_str()),
                ("owner", skill.owner.as_deref().unwrap_or_default()),
            ];
            self.sample("skill_info", &labels, 1);
        }
    }

    fn write_statuses(&mut self, skills: &[SkillListItem]) {
        self.family(
            "skill_status",
            "gauge",
            "1 for the status that the skill has, and 0 for the others.",
        );
        for SkillListItem { record, .. } in skills {
            for status in [
                Status::Normal,
                Status::Unknown,
                Status::Degraded,
                Status::Faulty,
            ] {
                self.sample(
                    "skill_status",
                    &[("skill", &record.skill), ("status", &status.to_string())],
                    u8::from(record.status == status),
                );
            }
        }
    }

    fn write_gray_verdicts(&mut self, skills: &[SkillListItem]) {
        self.family(
            "gray_verdict",
            "gauge",
            "1, with the verdict on a gray version as a label.",
        );
        for SkillListItem { record, .. } in skills {
            if let Some(gray) = &record.gray {
                let verdict = gray.verdict.to_string();
                self.sample(
                    "gray_verdict",
                    &[("skill", &record.skill), ("verdict", &verdict)],
                    1,
                );
            }
        }
    }

    fn write_skill_gauges(&mut self, skills: &[SkillListItem]) {
        for gauge in SKILL_GAUGES {
            self.family(gauge.name, "gauge", gauge.help);
            for SkillListItem { record, .. } in skills {
                if let Some(value) = (gauge.value)(record) {
                    self.sample(gauge.name, &[("skill", &record.skill)], value);
                }
            }
        }
    }

    fn write_daemon(&mut self, daemon: &DaemonReport) {
        self.family("build_info", "gauge", "The daemon's version and name.");
        self.sample(
            "build_info",
            &[
                ("version", env!("CARGO_PKG_VERSION")),
                ("node", &daemon.node),
            ],
            1,
        );
        self.gauge(
            "start_timestamp_seconds",
            "When the daemon started.",
            daemon.started.timestamp(),
        );
        self.gauge(
            "troubles",
            "Things that are wrong with the daemon itself; `skillwatch status` names them.",
            daemon.problems.len(),
        );
        self.gauge(
            "fleet_nodes",
            "Daemons that this one shares its skills with, and itself.",
            daemon.fleet.len().max(1),
        );
        self.gauge(
            "nats_up",
            "1 while status reaches NATS.",
            u8::from(daemon.is_publishing),
        );
        self.gauge(
            "nats_queued_events",
            "Events that wait for NATS.",
            daemon.queued_events,
        );
        self.gauge(
            "database_up",
            "1 while the state database can be written.",
            u8::from(daemon.is_storing),
        );
        self.gauge(
            "alerts_undelivered",
            "Mail and webhook calls in the outbox.",
            daemon.undelivered_mail,
        );
        self.counter(
            "alerts_delivered_total",
            "Mail and webhook calls that were delivered.",
            daemon.delivered_mail,
        );
        self.gauge("silences", "Silences in force.", daemon.silences.len());
        self.counter(
            "reported_calls_total",
            "Real calls that routers reported.",
            daemon.reports.calls,
        );
        self.counter(
            "reported_failures_total",
            "Real calls that routers reported as failed.",
            daemon.reports.failed,
        );
        self.counter(
            "avoided_calls_total",
            "Calls or turns that routers kept from a broken skill, less those that failed over.",
            daemon.reports.avoided,
        );
        self.counter(
            "failed_over_calls_total",
            "Calls that a fallback answered.",
            daemon.reports.failed_over,
        );
        self.gauge(
            "routers",
            "Routers and gateways that are connected.",
            daemon.routers.len() + daemon.more_routers,
        );
        self.counter(
            "probes_skipped_total",
            "Probes that were left out, as the one before was still under way.",
            daemon.missed_probes,
        );
    }

    fn write_probe_counts(&mut self, probes: &ProbeCounts) {
        let ProbeCounts {
            by_outcome,
            started,
            started_within,
            lag_sum,
        } = probes;
        self.family("probes_total", "counter", "Probes that were made.");
        for outcome in ["pass", "fail", "drift", "skipped", "inconclusive"] {
            self.sample(
                "probes_total",
                &[("outcome", outcome)],
                by_outcome.get(outcome).unwrap_or(&0),
            );
        }
        self.family(
            "schedule_lag_seconds",
            "histogram",
            "From when a probe was due to when it started.",
        );
        for (limit, count) in ProbeCounts::LAG_LIMITS.iter().zip(started_within) {
            let limit = limit.as_secs_f64().to_string();
            self.sample("schedule_lag_seconds_bucket", &[("le", &limit)], count);
        }
        self.sample("schedule_lag_seconds_bucket", &[("le", "+Inf")], started);
        self.sample("schedule_lag_seconds_sum", &[], lag_sum.as_secs_f64());
        self.sample("schedule_lag_seconds_count", &[], started);
    }
}

fn escape_label_value(value: &str) -> Cow<'_, str> {
    if !value.contains(['\\', '"', '\n']) {
        return value.into();
    }
    value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
        .into()
}

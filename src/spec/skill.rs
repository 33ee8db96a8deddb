//! A manifest, the defaults and what a server declares, joined into a skill that is ready to probe.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use serde_json_path::JsonPath;
use sha2::{Digest, Sha256};

use super::call::Call;
use super::cron::Calendar;
use super::listing::Declared;
use super::manifest::{INPUT_SCHEMA_KEYS, Manifest, OUTPUT_SCHEMA_KEYS, Written};
use super::permission::Access;
use super::plan::{Cadence, Hold, Plan, Role};
use super::problem::{Place, Problems};
use super::rule::Rule;
use super::schema::{Schema, Schemas};
use super::server::Server;
use super::settings::Settings;
use super::values::Span;
use crate::text::is_unprintable;
use crate::wire::{Lifecycle, Reason};

pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const MAX_NAME_BYTES: usize = 200;
const MAX_CASES: usize = 100;
const DEFAULT_INTERVAL: Span = Span::seconds(60);
/// Calls can cost money, and nobody asked for these one by one.
const DISCOVERED_INTERVAL: Span = Span::seconds(300);
const DEFAULT_TIMEOUT: Span = Span::seconds(10);
const DEFAULT_MAX_REPLY: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Skill {
    pub plan: Arc<Plan>,
    pub place: Place,
    pub call: Option<Call>,
    pub contract: Contract,
    /// Empty when parameters are to be generated.
    pub cases: Vec<Case>,
    pub rules: Vec<Rule>,
    pub fingerprint: Fingerprint,
    pub envelope: bool,
    /// For one call.
    pub timeout: Duration,
    pub max_reply: usize,
    /// Known to be read-only, so that a request may be sent twice.
    pub is_repeatable: bool,
    pub depends_on: Vec<String>,
    pub owner: Option<String>,
    pub tags: Vec<String>,
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Contract {
    pub description: Option<String>,
    pub input: Option<Arc<Schema>>,
    pub output: Option<Arc<Schema>>,
    /// As its server lists them.
    pub annotations: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub params: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Fingerprint {
    /// The cases whose outputs it covers, in order. Empty means all.
    pub cases: Vec<usize>,
    pub expected: Option<String>,
    pub ignore: Vec<JsonPath>,
}

impl Skill {
    /// Without its source.
    pub fn short_name(&self) -> &str {
        self.plan.id.rsplit('/').next().unwrap_or(&self.plan.id)
    }

    /// The same skill, called once with other parameters. What keeps it from being called still does, unless they were the lack.
    #[must_use]
    pub fn with_params(&self, params: Value) -> Self {
        let mut plan = Plan::clone(&self.plan);
        plan.hold
            .take_if(|hold| hold.reason == Reason::NeedsParams || (hold.reason == Reason::SideEffects && !plan.writes));
        let fingerprint = Fingerprint { ignore: self.fingerprint.ignore.clone(), ..Fingerprint::default() };
        Self { plan: Arc::new(plan), cases: vec![Case { params }], fingerprint, ..self.clone() }
    }

    pub fn how_to_add_params(&self) -> String {
        format!("add `params: {}`", blank_params(self.call.as_ref(), self.contract.input.as_deref()))
    }
}

/// The required parameters, to be filled in.
fn blank_params(call: Option<&Call>, input: Option<&Schema>) -> String {
    let parts = input.map(Schema::parts).unwrap_or_default();
    let required = parts.iter().filter_map(|part| part["required"].as_array()).flatten().filter_map(Value::as_str);
    let names: std::collections::BTreeSet<_> =
        required.chain(call.iter().flat_map(|call| call.url_placeholders())).collect();
    let blanks: Vec<_> =
        names.into_iter().take(12).map(|name| format!("{}: …", crate::text::one_line(name, 60))).collect();
    format!("{{{}}}", blanks.join(", "))
}

pub struct Builder<'a> {
    settings: &'a Settings,
    schemas: Schemas,
    pub problems: Problems,
}

impl<'a> Builder<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, schemas: Schemas::default(), problems: Problems::default() }
    }

    /// `is_discovered` is for a skill that exists because a source lists it, and not because the user wrote it.
    pub fn build(&mut self, id: &str, written: &Written, declared: Option<&Declared>, is_discovered: bool) -> Skill {
        let (manifest, defaults) = (&written.manifest, &self.settings.defaults);
        check_timing(written, &mut self.problems);
        let call = self.call(written);
        let (contract, schema_hold) = self.contract(written, declared);
        let (mut cases, fingerprint) = cases_of(manifest);
        self.check_cases(written, &cases, call.as_ref(), &contract);

        let access =
            Access { manifest, declared, call: call.as_ref(), input: contract.input.as_deref(), is_discovered };
        if cases.is_empty() && !access.generates_params() {
            cases.push(Case { params: json!({}) });
        }
        let hold = match (manifest.lifecycle(), &written.unset, &call) {
            (Lifecycle::Disabled, ..) => Some(Hold::new(Reason::Disabled, "disabled in its manifest")),
            (_, Some(unset), _) => Some(Hold::new(Reason::Inconclusive, unset)),
            (_, _, None) => Some(Hold::new(Reason::NoCall, "its manifest has no `call`; add one to have it probed")),
            (lifecycle, ..) => access.hold().or(schema_hold).or_else(|| {
                (lifecycle == Lifecycle::Draft)
                    .then(|| Hold::new(Reason::Draft, "a draft is probed only when asked for by name"))
            }),
        };

        let timeout = manifest.timeout.or(defaults.timeout).unwrap_or(DEFAULT_TIMEOUT);
        let cadence = self.cadence(manifest, is_discovered);
        let mut digest = DefaultHasher::new();
        (manifest, defaults, declared, &written.unset, written.place.folder()).hash(&mut digest);
        let plan = Plan {
            id: id.into(),
            version: manifest.version.clone(),
            lifecycle: manifest.lifecycle(),
            role: written.mcp_tool().map_or(Role::Skill, |(server, _)| Role::Tool(Server::listing_id(server).into())),
            cadence,
            timeout_ms: timeout.millis() * cases.len().max(1) as i64,
            target: call.as_ref().map(Call::target).unwrap_or_default().into(),
            writes: access.writes(),
            max_latency_ms: manifest.max_latency.or(defaults.max_latency).map(|limit| limit.0.as_secs_f64() * 1e3),
            faulty_after: manifest.faulty_after.or(defaults.faulty_after),
            min_outage_ms: manifest.min_outage.or(defaults.min_outage).map(Span::millis),
            hold,
            subject: subject(call.as_ref(), &cases),
            digest: digest.finish(),
        };
        let is_repeatable = access.only_reads();
        Skill {
            plan: Arc::new(plan),
            place: written.place.clone(),
            call,
            contract,
            cases,
            rules: manifest.checks.clone(),
            fingerprint,
            envelope: manifest.envelope.or(defaults.envelope).unwrap_or(true),
            timeout: timeout.0,
            max_reply: manifest.max_reply.or(defaults.max_reply).map_or(DEFAULT_MAX_REPLY, |size| size.0),
            is_repeatable,
            depends_on: manifest.depends_on.clone(),
            owner: manifest.owner.as_ref().or(defaults.owner.as_ref()).map(prose),
            tags: [&defaults.tags[..], &manifest.tags].concat(),
            metadata: manifest.metadata.clone(),
        }
    }

    /// The plan for listing a server's tools.
    pub fn listing_plan(&self, server: &Server, is_published: bool) -> Plan {
        let defaults = &self.settings.defaults;
        // A longer default is about the cost of calls, and a listing costs nothing.
        let interval = server.list_interval.or(defaults.interval.filter(|interval| interval.0 < DEFAULT_INTERVAL.0));
        Plan {
            role: Role::Listing { is_published },
            timeout_ms: server.start_timeout.millis(),
            faulty_after: defaults.faulty_after,
            min_outage_ms: defaults.min_outage.map(Span::millis),
            hold: server.endpoint.as_ref().err().map(|unset| Hold::new(Reason::Inconclusive, unset)),
            digest: server.digest(),
            ..Plan::every(&Server::listing_id(&server.name), interval.unwrap_or(DEFAULT_INTERVAL).millis())
        }
    }

    fn call(&mut self, written: &Written) -> Option<Call> {
        let name = written.manifest.name.as_deref().unwrap_or_default();
        let resolved = written.manifest.call.as_ref()?.resolve(name, written.place.folder());
        let report = |(path, message): super::call::Mistake| {
            let may_follow_from_another = written.is_unset("call") || (written.is_partial && path.is_empty());
            if !may_follow_from_another {
                self.problems.error(written.place_of(["call"].into_iter().chain(path.iter().copied())), message);
            }
        };
        resolved.map_err(report).ok()
    }

    /// A broken schema of the user's is a problem in the file. One of a server's holds only that tool.
    fn contract(&mut self, written: &Written, declared: Option<&Declared>) -> (Contract, Option<Hold>) {
        let manifest = &written.manifest;
        let mut hold = None;
        let mut compile = |own: &Option<Value>, listed: Option<&Value>, keys: &[&'static str]| {
            // Servers often declare formats loosely, such as a date-time with no zone, and clients accept that.
            let assert_formats = own.is_some() || keys == INPUT_SCHEMA_KEYS;
            let error = match self.schemas.compile(own.as_ref().or(listed)?, assert_formats) {
                Ok(schema) => return Some(schema),
                Err(error) => error,
            };
            let key = written.name_used(keys);
            if own.is_none() {
                let message = format!("the {key} that its server declares is broken: {}", error.message);
                hold = Some(Hold::new(Reason::Schema, message));
            } else if !written.is_unset(key) {
                let place = written.place_of([key].into_iter().chain(error.pointer.split('/').skip(1)));
                self.problems.error(place, format!("`{key}`: {}", error.message));
            }
            None
        };
        let input =
            compile(&manifest.input_schema, declared.and_then(|tool| tool.input_schema.as_ref()), INPUT_SCHEMA_KEYS);
        let output =
            compile(&manifest.output_schema, declared.and_then(|tool| tool.output_schema.as_ref()), OUTPUT_SCHEMA_KEYS);
        let description = manifest.description.as_ref().map(prose).or_else(|| declared?.description.clone());
        let annotations = declared.map(|tool| tool.annotations.clone()).unwrap_or_default();
        (Contract { description, input, output, annotations }, hold)
    }

    fn check_cases(&mut self, written: &Written, cases: &[Case], call: Option<&Call>, contract: &Contract) {
        let place = || written.place_of([written.name_used(&["params", "fingerprint"])]);
        if cases.len() > MAX_CASES {
            self.problems.error(place(), format!("a skill may have {MAX_CASES} cases; split it in two"));
        }
        for Case { params } in cases.iter().filter(|_| written.unset.is_none()) {
            for name in call.iter().flat_map(|call| call.url_placeholders()).filter(|name| params.get(name).is_none()) {
                self.problems.error(place(), format!("the URL takes `{{{name}}}`; add `{name}` to every case"));
            }
            if let Some(Err(error)) = contract.input.as_ref().map(|schema| schema.validator.validate(params)) {
                let message = format!(
                    "these params do not fit the input schema at #{}: {}",
                    error.instance_path(),
                    error.masked()
                );
                self.problems.note(place(), message);
            }
        }
    }

    fn cadence(&self, manifest: &Manifest, is_discovered: bool) -> Cadence {
        let defaults = &self.settings.defaults;
        let zone = manifest.timezone.as_ref().or(defaults.timezone.as_ref()).map_or(chrono_tz::UTC, |zone| zone.0);
        let written_in = |manifest: &Manifest| match &manifest.cron {
            Some(pattern) => Some(Cadence::Cron(Calendar { pattern: pattern.clone(), zone })),
            None => manifest.interval.map(|interval| Cadence::Every(interval.millis())),
        };
        let fallback = if is_discovered { DISCOVERED_INTERVAL } else { DEFAULT_INTERVAL };
        written_in(manifest)
            .or(self.settings.sampling.map(|_| Cadence::Sampled))
            .or_else(|| written_in(defaults))
            .unwrap_or(Cadence::Every(fallback.millis()))
    }
}

/// The user's cases: `params`, then each fingerprint input that is not among them.
fn cases_of(manifest: &Manifest) -> (Vec<Case>, Fingerprint) {
    let mut cases: Vec<_> = manifest.params.iter().flatten().map(|params| Case { params: params.0.clone() }).collect();
    let Some(keys) = &manifest.fingerprint else { return (cases, Fingerprint::default()) };
    let index_of = |input: &super::manifest::Params| {
        let case = Case { params: input.0.clone() };
        cases.iter().position(|known| *known == case).unwrap_or_else(|| {
            cases.push(case);
            cases.len() - 1
        })
    };
    let fingerprint = Fingerprint {
        cases: keys.input.iter().map(index_of).collect(),
        expected: keys.expected_output_hash.as_ref().map(|digest| digest.0.clone()),
        ignore: keys.ignore.iter().map(|path| path.0.clone()).collect(),
    };
    (cases, fingerprint)
}

/// Headers and `env` are left out, so that a rotated key does not discard what was learned.
fn subject(call: Option<&Call>, cases: &[Case]) -> u32 {
    let mut hasher = Sha256::new_with_prefix(call.map(Call::to_string).unwrap_or_default());
    cases.iter().for_each(|case| hasher.update(case.params.to_string()));
    hasher.finalize().iter().take(4).fold(0, |subject, byte| subject << 8 | u32::from(*byte))
}

fn prose(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

pub(super) fn check_timing(written: &Written, problems: &mut Problems) {
    let manifest = &written.manifest;
    let rules = [
        (manifest.interval.is_some() && manifest.cron.is_some(), "cron", "keep either this or `interval`"),
        (manifest.interval.is_some_and(|span| span.0 < SHORTEST_INTERVAL), "interval", "write 100ms or more"),
        (manifest.timeout.is_some_and(|span| span.millis() == 0), "timeout", "write 1ms or more"),
        (manifest.max_latency.is_some_and(|span| span.0.is_zero()), "max_latency", "write more than 0, or remove it"),
        (manifest.faulty_after == Some(0), "faulty_after", "write 1 or more"),
    ];
    for (_, key, how) in rules.into_iter().filter(|rule| rule.0) {
        problems.error(written.place_of([key]), format!("`{key}`: {how}"));
    }
}

pub fn name_mistake(name: &str) -> Option<String> {
    let is_bad = name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_unprintable);
    is_bad.then(|| format!("write a name of 1 to {MAX_NAME_BYTES} bytes, on one line"))
}

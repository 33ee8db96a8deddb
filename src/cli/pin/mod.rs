//! `skillwatch pin`: records each skill's contract and replies in skillwatch.lock.
//!
//! `sampling` makes the calls, and this module turns their results into an updated lock file. The
//! file's format, and the choice of which values to mask, belong to `drift`.

mod sampling;

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anstream::println;
use anyhow::Context;
use clap::Args;

use self::sampling::{SampledSkill, Samples};
use super::exit::Exit;
use super::runner::OnDemandRunner;
use super::signals;
use super::style::{self, paint};
use crate::check::Redactor;
use crate::control::{self, ControlRequest};
use crate::drift::{
    CaseRecording, ContractSnapshot, LockFile, OutputView, PinnedCase, PinnedSkill, VolatileWords,
};
use crate::model::{Outcome, PinScope, Skill, Verdict};
use crate::registry::{ProbeTarget, Registry};
use crate::text::count;
use crate::wire::Reason;

const MAX_MASKS_SHOWN: usize = 8;

#[derive(Args)]
pub(crate) struct PinOptions {
    /// Skill names, server names, or patterns with * [default: all skills, which also removes the
    /// pins of skills that no longer exist]
    #[arg(value_name = "SKILL")]
    skills: Vec<String>,
    /// Store the values in replies, not only their hashes; this gives fuller diffs, and the
    /// `tolerance` setting needs it
    #[arg(long)]
    values: bool,
    /// Print the new lock file and do not write it, for a user who may not
    #[arg(long)]
    print: bool,
}

/// Pins the chosen skills. One that fails keeps its old pin, and an interruption changes nothing.
pub(crate) async fn run(config: &Path, options: &PinOptions) -> anyhow::Result<Exit> {
    let mut registry = Registry::load(config).into_valid()?;
    let old_lock = std::mem::take(&mut registry.lock);
    let mut runner = OnDemandRunner::new(&registry)?;
    let finished = signals::stop_command()?
        .run_until_cancelled(sampling::collect(&mut runner, &old_lock, &options.skills))
        .await;
    let redactor = runner.close().await;
    let Some(samples) = finished.transpose()? else {
        return Ok(Exit::Inconclusive);
    };

    let mut lock = LockFile::clone(&old_lock);
    let mut rows = Vec::new();
    for id in drop_removed_skills(&mut lock, &samples, options, &registry) {
        let label = paint(style::FAINT, "- dropped");
        rows.push([label, id, "it no longer exists".into()]);
    }
    let mut unpinned_outcomes = Vec::new();
    for sampled in &samples.skills {
        let id = sampled.target.plan().id.to_string();
        let verdict = &sampled.verdict;
        if let ProbeTarget::Skill(skill, _) = &sampled.target
            && may_pin(verdict)
        {
            let pin = make_pin(skill, sampled, options, &redactor);
            let summary = describe(skill, &pin, verdict, options);
            rows.push([paint(style::GOOD, "✓ pinned"), id.clone(), summary]);
            lock.skills.insert(id, pin);
        } else {
            let outcome = verdict.outcome();
            let why = style::why_beside(outcome, verdict.reason(), verdict.message());
            rows.push([style::outcome(outcome), id, format!("not pinned: {why}")]);
            unpinned_outcomes.push(outcome);
        }
    }

    let table = style::table(["RESULT", "SKILL", "WHAT"], rows);
    if options.print {
        anstream::eprintln!("{table}");
        std::io::stdout().write_all(lock.to_text().as_bytes())?;
    } else {
        let path = config.with_file_name(LockFile::FILE_NAME);
        let result = if lock == *old_lock {
            "is unchanged"
        } else {
            write_atomically(&path, &lock.to_text())
                .with_context(|| format!("cannot write {}", path.display()))?;
            "was written; review it and commit it"
        };
        println!("{table}\n\n{} {result}", path.display());
        reload_lock_in_daemon(&registry).await;
    }

    // Outcomes sort with the worst first.
    Ok(match unpinned_outcomes.into_iter().min() {
        Some(Outcome::Fail | Outcome::Drift) => Exit::Failed,
        Some(Outcome::Inconclusive) => Exit::Inconclusive,
        _ => Exit::Success,
    })
}

/// A skill that is deliberately not called still has a contract to pin, unless it is disabled.
fn may_pin(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Pass | Verdict::Skipped(_))
        && verdict.reason() != Some(Reason::Disabled)
}

/// Removes the pins of selected skills that no longer exist, and returns their names.
fn drop_removed_skills(
    lock: &mut LockFile,
    samples: &Samples,
    options: &PinOptions,
    registry: &Registry,
) -> Vec<String> {
    let functions = registry.sources.iter().find(|it| it.is_for_functions());
    let mut found = HashSet::new();
    // A source that is down lists nothing, which does not mean that its skills were removed. It
    // shows up among the targets as a result for the source itself.
    let mut sources_down = HashSet::new();
    for SampledSkill { target, .. } in &samples.skills {
        found.insert(&*target.plan().id);
        if let ProbeTarget::KnownResult(plan, _) = target {
            sources_down.insert(plan.id.trim_end_matches("/*"));
        }
    }
    let dropped = lock.skills.extract_if(.., |id, pin| {
        // A function that is not running may only be down, so its pin goes only if it is named.
        if functions.is_some_and(|source| pin.source.as_ref() == Some(&source.name)) {
            return samples.removed.contains(id);
        }
        let is_selected = options.skills.is_empty() || samples.removed.contains(id);
        let is_source_down = pin
            .source
            .as_deref()
            .is_some_and(|it| sources_down.contains(it));
        is_selected && !is_source_down && !found.contains(id.as_str())
    });
    dropped.map(|(id, _)| id).collect()
}

/// Builds a pin from the cases of the last round, each with its outputs from all rounds.
fn make_pin(
    skill: &Skill,
    sampled: &SampledSkill,
    options: &PinOptions,
    redactor: &Redactor,
) -> PinnedSkill {
    let now = chrono::Utc::now().into();
    let latest = sampled.relisted.as_deref().unwrap_or(skill);
    let contract = ContractSnapshot::of(&latest.contract, redactor);
    // Text that changed between the two listings is dynamic, and must not count as drift later.
    let mut live_words = VolatileWords::default();
    live_words.refresh(
        &ContractSnapshot::of(&skill.contract, redactor),
        &contract,
        now,
    );

    let last_round = sampled.rounds.last().map(Vec::as_slice).unwrap_or_default();
    let mut cases = Vec::new();
    for case in last_round {
        let samples = sampled.rounds.iter().flatten();
        let mut samples = samples.filter(|other| other.params == case.params);
        let outputs: Vec<_> = samples
            .clone()
            .map(|other| OutputView::Data.extract(skill, &other.output, redactor))
            .collect();
        cases.push(PinnedCase::record(
            CaseRecording {
                params: case.params.clone(),
                is_generated: case.is_generated,
                outputs: &outputs,
                has_several_blocks: samples.any(|it| it.has_several_blocks),
            },
            &skill.drift,
            options.values,
            now,
        ));
    }
    PinnedSkill {
        version: skill.plan.version.clone(),
        // A discovered skill's place in the config starts with a section and its source's name.
        source: skill.config_path.get(1).cloned(),
        contract,
        volatile_words: live_words,
        files: skill.contract.fingerprint.clone(),
        cases,
    }
}

/// The WHAT column for a skill that was pinned: what was recorded, and which values are masked.
fn describe(skill: &Skill, pin: &PinnedSkill, verdict: &Verdict, options: &PinOptions) -> String {
    let cases = count(pin.cases.len(), "case");
    let mut lines = vec![match verdict.reason() {
        Some(reason) => format!("its contract only; it is not called ({reason})"),
        None if skill.drift.pin == PinScope::Shape => {
            format!("its contract and the shape of {cases}")
        }
        None => format!("its contract and {cases}"),
    }];
    let masks: BTreeMap<_, _> = pin.cases.iter().flat_map(|case| &case.masked).collect();
    for (path, why) in masks.iter().take(MAX_MASKS_SHOWN) {
        lines.push(paint(style::FAINT, format_args!("masked {path}: {why}")));
    }
    if masks.len() > MAX_MASKS_SHOWN {
        let omitted = masks.len() - MAX_MASKS_SHOWN;
        let note = format!("and {omitted} more, listed in {}", LockFile::FILE_NAME);
        lines.push(paint(style::FAINT, note));
    }
    if skill.drift.tolerance.is_some() && !options.values {
        let warning = "its `tolerance` setting only works if you pin it with --values";
        lines.push(paint(style::WARNING, warning));
    }
    lines.join("\n")
}

/// Writes a temporary file and renames it, so that a crash leaves the old file whole.
fn write_atomically(path: &Path, text: &str) -> std::io::Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    let mut file = tempfile::Builder::new()
        .prefix(".skillwatch")
        // The umask narrows this, as for any new file. A temporary file is private by default.
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map_err(|error| error.error)?;
    Ok(())
}

/// Tells the daemon to read the lock file again, if one is running.
async fn reload_lock_in_daemon(registry: &Registry) {
    let Ok(state_dir) = registry.settings.state_dir() else {
        return;
    };
    if !control::is_listening(&state_dir) {
        return;
    }
    match control::ask(&state_dir, &ControlRequest::ReloadLock).await {
        Ok(_) => println!("The running daemon has loaded these pins."),
        Err(error) => {
            let warning = format!("Reload the daemon, which has not loaded these pins: {error}");
            println!("{}", paint(style::WARNING, warning));
        }
    }
}

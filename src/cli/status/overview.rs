//! The output of `skillwatch status` with no skill named: the skills, and then the daemon itself.

use anstream::println;

use super::format::{GRAY_HEADINGS, age, as_outcome, describe_impact, gray_row, percent};
use crate::cli::folding::{self, MAX_UNFOLDED_SKILLS, SkillRow};
use crate::cli::list_options::ListOptions;
use crate::cli::silence;
use crate::cli::style::{self, or_dash, paint};
use crate::control::{DaemonReport, Overview, SkillListItem};
use crate::fleet::FleetMember;
use crate::text::{self, count, one_line};
use crate::wire::{Lifecycle, RouterKind, Status};

const MAX_NODE_NAME_CHARS: usize = 60;
const MAX_ROUTERS_NAMED: usize = 3;
/// A folded list has this many entries of the watch list.
const MAX_CONCERNS_SHOWN: usize = 10;

/// Prints the skills, what mutes their alerts, and the daemon's own state and warnings. `chosen`
/// has the status of each skill that the totals count, and is `None` if nothing is watched.
pub(crate) fn print(overview: &Overview, chosen: Option<&[Status]>, list: &ListOptions) {
    match chosen {
        None => {
            println!("No skills are watched. Add a probe file or a server, and reload the daemon.")
        }
        Some(_) if !overview.skills.is_empty() => print_skills(&overview.skills, list),
        Some(_) if list.quiet => {}
        Some(_) => println!("No skill matches.\n"),
    }
    if !list.quiet {
        if let Some(statuses @ [_, ..]) = chosen {
            let mut totals = style::count_each(statuses);
            totals.reverse();
            println!("{}: {}", count(statuses.len(), "skill"), totals.join(", "));
        }
        print_daemon(&overview.daemon);
    }
    print_warnings(&overview.daemon);
}

/// The table of skills, with the worst first.
pub(crate) fn skill_table(skills: &[SkillListItem]) -> String {
    let headings = [
        "STATUS", "SKILL", ">SCORE", ">PASSED", ">MEDIAN", ">FOR", "SEEN", "WHY",
    ];
    style::fitted_table(headings, sorted_rows(skills).into_iter().map(table_row))
}

fn sorted_rows(skills: &[SkillListItem]) -> Vec<SkillRow<'_, SkillListItem>> {
    let mut rows = Vec::new();
    for listed in skills {
        let record = &listed.record;
        rows.push(SkillRow {
            item: listed,
            skill: &record.skill,
            server: listed.server.as_deref(),
            outcome: as_outcome(record),
            badge: style::status(record.status),
            time: age(record.since),
            why: style::why(record.reason, &record.message),
            cause: listed.cause.clone(),
            is_dependent: !listed.depends_on.is_empty(),
        });
    }
    folding::sort_by_cause(&mut rows);
    rows
}

fn table_row(row: SkillRow<SkillListItem>) -> [String; 8] {
    let record = &row.item.record;
    let name = if record.lifecycle == Lifecycle::Deprecated {
        format!("{} {}", record.skill, paint(style::FAINT, "deprecated"))
    } else {
        record.skill.clone()
    };
    let mut why = row.why;
    if record.status >= Status::Degraded
        && let Some(impact) = describe_impact(row.item.impact)
    {
        why += &format!("\n{impact}");
    }
    [
        row.badge,
        name,
        or_dash(record.score),
        or_dash(record.metrics.success_rate.map(percent)),
        or_dash(record.metrics.latency_p50_ms.map(text::millis)),
        row.time,
        style::seen(record.seen),
        why,
    ]
}

fn print_skills(skills: &[SkillListItem], list: &ListOptions) {
    if list.is_unfolded() || skills.len() <= MAX_UNFOLDED_SKILLS {
        println!("{}\n", skill_table(skills));
        if !list.quiet {
            print_concerns(skills, usize::MAX);
        }
        return;
    }
    let rows = sorted_rows(skills);
    folding::print_causes(&rows, |group| {
        describe_impact(group.iter().filter_map(|row| row.item.impact))
    });
    if !list.quiet {
        print_concerns(skills, MAX_CONCERNS_SHOWN);
        folding::print_rest(&rows);
    }
}

/// Prints the gray versions, and up to `max` entries of the watch list.
fn print_concerns(skills: &[SkillListItem], max: usize) {
    let mut gray_rows = Vec::new();
    let mut watch_list_rows = Vec::new();
    for SkillListItem { record, .. } in skills {
        if let Some(gray) = &record.gray {
            gray_rows.push(gray_row(&record.skill, gray));
        }
        for concern in &record.watch_list {
            let why = format!("{}: {}", concern.kind, concern.message);
            watch_list_rows.push([record.skill.clone(), why]);
        }
    }
    if !gray_rows.is_empty() {
        println!("{}\n", style::table(GRAY_HEADINGS, gray_rows));
    }
    if !watch_list_rows.is_empty() {
        let omitted = watch_list_rows.len().saturating_sub(max);
        watch_list_rows.truncate(max);
        println!(
            "{}",
            style::fitted_table(["WATCH LIST", "WHY"], watch_list_rows)
        );
        if omitted > 0 {
            println!("and {omitted} more");
        }
        println!();
    }
}

fn print_daemon(daemon: &DaemonReport) {
    if let Some(line) = describe_routers(daemon) {
        println!("{}", style::table([""], [[line]]));
    }
    if daemon.open_maintenance > 0 {
        let windows = count(daemon.open_maintenance, "maintenance window");
        println!("Alerts are muted by {windows}.");
    }
    if !daemon.silences.is_empty() {
        println!("\n{}\n", silence::table(&daemon.silences));
    }
    let uptime = age(daemon.started);
    let identity = format!(
        "node {}, up for {uptime}, NATS at {}",
        daemon.node, daemon.nats
    );
    println!("{}", paint(style::FAINT, identity));
    if !daemon.fleet.is_empty() {
        let members: Vec<_> = daemon.fleet.iter().map(describe_member).collect();
        let fleet = format!("skills are shared by {}", members.join(", "));
        println!("{}", paint(style::FAINT, fleet));
    }
}

/// A line on who is connected and how many calls they saved. `None` if there is nothing to say.
fn describe_routers(daemon: &DaemonReport) -> Option<String> {
    let saved = daemon.saved;
    let total = daemon.routers.len() + daemon.more_routers;
    let mut line = count(total, "router") + " connected";
    let mut names = Vec::new();
    for router in daemon.routers.iter().take(MAX_ROUTERS_NAMED) {
        let name = one_line(&router.name, MAX_NODE_NAME_CHARS);
        names.push(match router.kind {
            RouterKind::Gateway if !name.contains("gateway") => format!("gateway {name}"),
            _ => name,
        });
    }
    if total > names.len() {
        names.push(format!("{} more", total - names.len()));
    }
    if total > 0 {
        line += &format!(" ({})", names.join(", "));
    }
    if saved.avoided + saved.failed_over > 0 {
        line += &format!(
            "; calls saved in the last {}: {} avoided, {} failed over",
            age(saved.since),
            saved.avoided,
            saved.failed_over
        );
    } else if total == 0 {
        return None;
    }
    Some(line)
}

/// A node's name, with the number of skills that it probes.
fn describe_member(member: &FleetMember) -> String {
    let node = one_line(&member.node, MAX_NODE_NAME_CHARS);
    let role = if member.sends_alerts {
        ", sends alerts"
    } else {
        ""
    };
    format!("{node} ({}{role})", member.owned_skills)
}

/// Prints what is wrong with skillwatch itself, on this node and on the others.
fn print_warnings(daemon: &DaemonReport) {
    let warn = |warning: &str| println!("{} {warning}", paint(style::WARNING, "warning:"));
    for warning in &daemon.problems {
        warn(warning);
    }
    if daemon.undelivered_mail > 0 {
        let alerts = count(daemon.undelivered_mail, "alert");
        warn(&format!("{alerts} not delivered yet"));
    }
    for member in &daemon.fleet {
        if member.warning_count > 0 && member.node != daemon.node {
            let node = one_line(&member.node, MAX_NODE_NAME_CHARS);
            let warnings = count(member.warning_count, "warning");
            warn(&format!("`status` on {node} has {warnings}"));
        }
    }
    if let Some(warning) = daemon.reports.problem() {
        warn(&warning);
    }
}

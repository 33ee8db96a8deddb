// The view of one skill: its current status, charts, incidents, drift and definition.
// Its status comes from live.js, and the rest is fetched from the JSON API.

import { chart, strip, timeAxis } from "./charts.js";
import { h } from "./dom.js";
import { between, count, duration, number, percent, time } from "./format.js";
import { get, isLive, live, now } from "./live.js";
import {
  age,
  badge,
  card,
  icon,
  lifecycleTag,
  linkWith,
  pastBadge,
  period,
  periodTabs,
  seenTag,
  shownStatus,
  table,
  trialText,
  urlParams,
  why,
} from "./parts.js";
import { drift, trouble } from "./trouble.js";

const MAX_ROWS = 50;
const FACTORS = { success: "Success", speed: "Speed", steadiness: "Steadiness", valid_params: "Valid parameters" };

/** @type {{key: string, subject?: string, report?: SkillReport | undefined, past?: Past, error?: string}} */
let loaded = { key: "" };

const name = () => urlParams().get("skill") ?? "";
const subject = () => `${period()} ${name()}`;

/** @type {(past: Past) => Element} */
function totals({ total }) {
  const figures = [
    [percent(total.availability), "available"],
    [percent(total.success_rate), `passed, of ${count(total.probes, "probe")}`],
    [duration(total.latency_p50_ms), "median latency"],
    [duration(total.latency_p95_ms), "at p95"],
    [number(total.score), "average score"],
  ];
  return h(
    "div.tiles",
    {},
    figures.map(([value, label]) => h("div.tile", {}, h("strong", {}, value), " ", h("span", {}, label))),
  );
}

/** @type {(record: SkillRecord) => Element} */
function factors({ score, factors }) {
  const factor = (/** @type {[string, string]} */ [key, label]) => {
    const value = factors?.[key];
    return (
      typeof value === "number" &&
      h("label.factor", {}, label, h("progress", { value }), h("span.figure", {}, value.toFixed(2)))
    );
  };
  const title = isLive() ? "Score now" : "Last score";
  return factors
    ? card(`${title}: ${number(score)}`, Object.entries(FACTORS).map(factor))
    : card(title, h("p.faint", {}, "There is none while its status is unknown."));
}

/** @type {(record: SkillRecord) => Child} */
function grayComparison({ gray }) {
  const rows = gray?.evidence.map(({ measure, finding, message }) => [
    measure.replace("_", " "),
    h("b", {}, finding.replace("_", " ")),
    message,
  ]);
  return (
    gray &&
    card(
      `Against ${gray.of}, on ${percent(gray.traffic)} of callers`,
      table(["Measure", "Finding", "Evidence"], rows ?? [], "Nothing yet."),
    )
  );
}

/** @param {Past["incidents"][number]} incident */
function lasted({ since, until, lasted_ms }) {
  return typeof lasted_ms === "number" ? duration(Math.max(1000, lasted_ms)) : between(since, until ?? now());
}

/** @type {(past: Past) => Child} */
function historyTables({ incidents, failures, points }) {
  const incidentRows = incidents
    .slice(0, MAX_ROWS)
    .map((incident) => [
      time(incident.since),
      `${lasted(incident)}${incident.until ? "" : isLive() ? ", ongoing" : " or more"}`,
      pastBadge(incident.status),
      why(incident),
    ]);
  const pointRows = points.map((point) => [
    time(point.at),
    point.status ?? "not watched",
    percent(point.success_rate),
    duration(point.latency_p50_ms),
    duration(point.latency_p95_ms),
    number(point.score),
  ]);
  const more =
    incidents.length > MAX_ROWS &&
    h("p.faint", {}, `${count(incidents.length - MAX_ROWS, "earlier incident")} not shown.`);
  return [
    card("Incidents", table(["Began", "Lasted", "Worst", "Why"], incidentRows, "None in this period."), more),
    card(
      "Recent failures",
      table(
        ["When", "Took", "Why"],
        failures.map((probe) => [time(probe.at), duration(probe.latency_ms), probe.message]),
        "None among the probes that are kept.",
      ),
    ),
    h(
      "details.card",
      {},
      h("summary", {}, "The charts as a table"),
      table(["From", "Status", "Passed", "p50", "p95", "Score"], pointRows, ""),
    ),
  ];
}

/** @type {(past: Past, record: SkillRecord | undefined) => Child} */
function charts(past, record) {
  return [
    totals(past),
    card("Status", strip(past), timeAxis(past)),
    h(
      "div.pair",
      {},
      chart(
        "Latency",
        past,
        [
          ["latency_p50_ms", "p50"],
          ["latency_p95_ms", "p95"],
        ],
        duration,
      ),
      chart("Success", past, [["success_rate", "passed"]], percent, 1),
      chart("Score", past, [["score", "score"]], number, 100),
      record && factors(record),
    ),
  ];
}

/** @type {View} */
export const skill = {
  title: () => `${name()}: ${live.skills.get(name())?.status ?? "not watched"}`,

  status: () => live.skills.get(name())?.status ?? "unknown",

  draw() {
    const record = live.skills.get(name());
    const { report, past, error } = loaded.subject === subject() ? loaded : {};
    const state = record && [badge(record.status), h("span.faint", {}, age(record))];
    // The report may be older than the record, and must then not speak for the present.
    const current = report?.since === record?.since ? report : undefined;
    const { open, earlier } = drift(record, current, past);
    return [
      h("a.back", { href: linkWith({ skill: "" }), "data-key": "back" }, "← All skills"),
      h(
        "div.title",
        {},
        h("h1", {}, name()),
        record?.version && h("span.tag", {}, record.version),
        record?.revision && h("span.tag", {}, `revision ${record.revision}`),
        record && lifecycleTag(record),
        state,
        record && seenTag(record),
        periodTabs(),
      ),
      h(
        "div",
        {},
        record?.message && h(`p.notice.${shownStatus(record.status)}`, {}, h("span", {}, why(record))),
        record &&
          trialText(record) &&
          h("p.notice.unknown", {}, "Routers may send it trial calls, to learn whether it works again."),
        record?.watch_list.map(({ message }) => h("p.notice.watched", {}, icon("watched"), message)),
        !record && h("p.notice.unknown", {}, "This skill is not watched now."),
        error && h("p.notice.degraded", {}, icon("degraded"), `Its history did not load: ${error}`),
      ),
      h(
        "div",
        {},
        open,
        record &&
          trouble(current && record.status === "normal" ? { ...record, impact: current.impact } : record, current),
        record && grayComparison(report ?? record),
      ),
      past && [charts(past, report), earlier, historyTables(past)],
      report &&
        card(
          "About",
          h(
            "dl",
            {},
            report.about.map(([label, fact]) => [h("dt", {}, label), h("dd", {}, fact)]),
            report.announced_by && [h("dt", {}, "announced by"), h("dd", {}, report.announced_by)],
          ),
        ),
    ];
  },

  async load(isRefresh) {
    const wanted = subject();
    const record = live.skills.get(name());
    // A message counts the failures in a row, which is no reason to load everything again.
    const problem = record?.message.replace(/\d+/g, "");
    const key = `${wanted} ${record?.since} ${problem} ${record?.watch_list.length}`;
    if (key === loaded.key && !isRefresh) return;
    const encoded = encodeURIComponent(name());
    try {
      /** @type {[Past, SkillReport | undefined]} */
      const [past, report] = await Promise.all([
        get(`history?since=${period()}&skill=${encoded}`),
        // A skill that is no longer watched has no report, but its history can still be shown.
        get(`skills/${encoded}`).catch(() => undefined),
      ]);
      loaded = { key, subject: wanted, past, report };
    } catch (error) {
      const kept = loaded.subject === wanted ? loaded : {};
      loaded = { ...kept, key, subject: wanted, error: error instanceof Error ? error.message : "" };
    }
  },

  isLoaded: () => loaded.subject === subject(),
};

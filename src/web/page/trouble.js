// The part of a skill's page that is about its present trouble: whom it hurts, what shares its
// cause, where it began, and for a drift what changed, whether callers break and what to do.

import { h } from "./dom.js";
import { count, duration, number, time } from "./format.js";
import { live } from "./live.js";
import {
  badge,
  card,
  causeKey,
  command,
  impactText,
  moreButton,
  needsAttention,
  shortMessage,
  skillLink,
} from "./parts.js";
import { shownCounts } from "./place.js";

const MAX_CHANGES = 50;
const MAX_EARLIER_DRIFTS = 10;
const SHARING_ROWS = 6;

/** @type {(record: Listed) => Element} */
function impact(record) {
  const text = impactText([record]);
  const silence = live.daemon?.routers?.length
    ? "No gateway or router has reported a call to it since this began."
    : "That is not known, as no gateway or router is connected.";
  return card(
    "Is it hurting anyone?",
    text && record.impact
      ? [h("p.impact", {}, text), h("p.faint", {}, `Since ${time(record.impact.since)}, by the routers' reports.`)]
      : h("p.faint", {}, silence),
  );
}

/** @type {(record: Listed) => Element} */
function sharing(record) {
  const others = [...live.skills.values()].filter(
    (other) => other.skill !== record.skill && other.cause && causeKey(other) === causeKey(record),
  );
  const list = `sharing ${record.skill}`;
  const amount = shownCounts.get(list) ?? SHARING_ROWS;
  const item = (/** @type {Listed} */ other) =>
    h("li", {}, badge(other.status), " ", skillLink(other.skill, "sharing", "a"));
  return card(
    "What shares its cause",
    others.length
      ? [
          h("p", {}, h("b", {}, record.cause?.label), ` also affects ${count(others.length, "other skill")}.`),
          h("ul.sharing", {}, others.slice(0, amount).map(item)),
          moreButton(list, amount, 10 * SHARING_ROWS, others.length, "skill"),
        ]
      : h("p.faint", {}, "No other skill does."),
  );
}

/** @type {(report: SkillReport) => Element} */
function onset({ history, history_error }) {
  const title = "Where it began";
  if (!history.onset) {
    return card(title, h("p.faint", {}, history_error ?? "No probe was failing when this began."));
  }
  const { last_good, first_bad } = history.onset;
  const facts = (/** @type {Probe} */ { at, latency_ms, score }) => {
    const took = latency_ms === null ? "" : `, took ${duration(latency_ms)}`;
    return h("p", {}, h("b", {}, time(at)), took, score !== null && `, score ${number(score)}`);
  };
  const good = last_good
    ? [facts(last_good), h("p", {}, "It passed. No value of a healthy reply is stored.")]
    : h("p", {}, "None of the probes that are kept passed before this.");
  return card(
    title,
    h(
      "div.sides.onset",
      {},
      h("div.good", {}, h("span", {}, "Last good probe"), good),
      h(
        "div.bad",
        {},
        h("span", {}, last_good ? "First bad probe" : "Earliest bad probe"),
        facts(first_bad),
        h("pre", {}, shortMessage(first_bad.message ?? "")),
      ),
    ),
  );
}

/** @type {(record: Listed, report: SkillReport | undefined) => Child} */
export function trouble(record, report) {
  if (!needsAttention(record)) return impactText([record]) && h("p.matches", {}, `Lately: ${impactText([record])}`);
  return [h("div.pair", {}, impact(record), sharing(record)), report && record.status !== "unknown" && onset(report)];
}

/**
 * A word diff: wraps in `tag` what is left of `text` without the prefix and suffix it shares with `other`.
 * @type {(tag: string, text: string, other: string) => Child}
 */
function highlightDiff(tag, text, other) {
  const [words = [], others = []] = [text, other].map((side) => side.split(/(\s+)/));
  const maxCommon = Math.min(words.length, others.length);
  let [start, end] = [0, 0];
  while (start < maxCommon && words[start] === others[start]) start++;
  while (start + end < maxCommon && words.at(-1 - end) === others.at(-1 - end)) end++;
  const changed = words.slice(start, words.length - end).join("");
  return [words.slice(0, start).join(""), changed && h(tag, {}, changed), words.slice(words.length - end).join("")];
}

/** @type {(change: Change) => Element} */
function change({ severity, path, message, before, after }) {
  return h(
    "div.change",
    {},
    h("p", {}, h(`span.tag.${severity}`, {}, severity), " ", h("code", {}, path), " ", message),
    before !== undefined &&
      after !== undefined &&
      h(
        "div.sides",
        {},
        h("div.before", {}, h("span", {}, "− Before"), h("pre", {}, highlightDiff("del", before, after))),
        h("div.after", {}, h("span", {}, "+ After"), h("pre", {}, highlightDiff("ins", after, before))),
      ),
  );
}

/**
 * The answer to "do callers break?", with a sentence for each kind of change.
 * @type {(record: SkillRecord, changes: Change[]) => string[]}
 */
function effects(record, changes) {
  if (record.reason === "removed") return ["Yes. It is gone, so every call to it fails."];
  const breaking = changes.filter(({ severity }) => severity === "breaking");
  const isInput = (/** @type {Change} */ { path }) => path.startsWith("/input");
  const hasKind = (/** @type {string} */ wanted) => changes.some(({ kind }) => kind === wanted);
  const verdict = changes.length ? "No, calls still work." : "They may, as it no longer answers as it did.";
  const sentences = [
    breaking.length ? "Yes, they can." : verdict,
    breaking.some(isInput) && "It may now reject arguments that it used to accept.",
    !breaking.every(isInput) && "A caller that relies on what changed may fail, or read wrong data.",
    hasKind("wording") && "Its wording steers the model, which may now use it differently.",
    hasKind("routing") && "Some requests now go to another skill.",
    hasKind("empty") && "Callers get an empty result.",
    changes.some(({ severity, kind }) => severity === "changed" && !kind) && "Callers get other values than before.",
  ];
  return sentences.filter((sentence) => sentence !== false);
}

/** @type {(report: SkillReport) => Child} */
function remedy({ accept_command }) {
  if (!accept_command) {
    return h("p", {}, "If it is intended, update its ", h("code", {}, "expected_output_hash"), " and reload.");
  }
  return [
    h("p", {}, "If it is not intended, roll the change back, and this clears by itself."),
    h("p", {}, "If it is, update the callers, and then run this on the daemon's machine:"),
    command(accept_command, "accept"),
  ];
}

/**
 * The drift that waits for a decision, and then the earlier ones.
 * @type {(record: Listed | undefined, report: SkillReport | undefined, past: Past | undefined) => {open: Child, earlier: Child}}
 */
export function drift(record, report, past) {
  // A drift may be older than the period, and the report has the latest events whatever their age.
  const all = [...(report?.history.events ?? []), ...(past?.drift ?? [])].filter((event) => event.changes?.length);
  const events = [...new Map(all.map((event) => [`${event.at} ${event.seq}`, event])).values()];
  events.sort((a, b) => Date.parse(b.at) - Date.parse(a.at));

  const isOpen = report && record && (report.accept_command || report.reason === "drift");
  const incident = past?.incidents.find(({ until }) => !until);
  const began = record?.status === "normal" ? Infinity : Date.parse(incident?.since ?? record?.since ?? "");
  const isRerouted = record?.watch_list.some(({ kind }) => kind === "routing");
  const unaccepted = isOpen ? events.filter(({ accepted_at }) => !accepted_at) : [];
  let current = unaccepted.filter(
    ({ at, changes }) => Date.parse(at) >= began || (isRerouted && changes?.some(({ kind }) => kind === "routing")),
  );
  if (!current.length && record?.reason === "drift") current = unaccepted.slice(0, 1);

  const changes = [
    ...new Map(current.flatMap((it) => it.changes ?? []).map((it) => [it.path + it.message, it])).values(),
  ];
  const earlier = events.filter((event) => !current.includes(event)).slice(0, MAX_EARLIER_DRIFTS);
  const event = (/** @type {SkillEvent} */ { at, changes, accepted_at }) => [
    h("h3", {}, time(at), accepted_at && `, accepted ${time(accepted_at)}`),
    changes?.slice(0, MAX_CHANGES).map(change),
  ];
  const open =
    isOpen &&
    h(
      "section.card.drift",
      {},
      h("h2", {}, "What changed"),
      changes.length ? changes.slice(0, MAX_CHANGES).map(change) : h("p", {}, shortMessage(record.message)),
      changes.length > MAX_CHANGES && h("p.faint", {}, `${count(changes.length - MAX_CHANGES, "more change")}.`),
      h("h2", {}, "Do callers break?"),
      h("p", {}, effects(record, changes).join(" ")),
      h("h2", {}, "What to do"),
      remedy(report),
    );
  return { open, earlier: earlier.length > 0 && card("Earlier drift", earlier.map(event)) };
}

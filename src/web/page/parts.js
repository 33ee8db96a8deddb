// The small components that both views use, and the view's state in the URL. Every filter and
// selection is kept in the URL's fragment and nowhere else, so that any view can be bookmarked.

import { h } from "./dom.js";
import { between, count, number } from "./format.js";
import { isLive, now } from "./live.js";

/** @type {Status[]} */
export const WORST_FIRST = ["faulty", "degraded", "unknown", "normal"];
const PERIODS = { "1h": "Hour", "24h": "Day", "7d": "Week", "30d": "30 days" };
/** @type {Record<string, {label: string, meaning: string}>} */
export const SEEN = {
  data: { label: "returned data", meaning: "A probe has got data from it." },
  answer: { label: "only answered", meaning: "Probes have got only an empty result or “not found”." },
  listing: { label: "only listed", meaning: "It is listed, and no call has shown more." },
};
/** SVG paths of the icons. Each status has its own shape, so that it can be read without colour. */
export const SHAPES = {
  lost: "M2 2l12 12M1.5 6.2a9.5 9.5 0 0 1 2.4-1.6M7.5 3.6a9.5 9.5 0 0 1 7 2.6M4.2 9.2a5.5 5.5 0 0 1 3-1.5M8 12.4v.1",
  normal: "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13M5.2 8.2l2 2l3.6-4",
  unknown: "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13M6.2 6.4a1.8 1.8 0 1 1 1.8 2v.6M8 11.4v.1",
  degraded: "M8 1.8l6.8 12h-13.6zM8 6.5v3M8 11.6v.1",
  faulty: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8h-5.4l-3.8-3.8v-5.4zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  watched: "M1 8q7-9 14 0q-7 9-14 0M8 6.2a1.8 1.8 0 1 0 0 3.6a1.8 1.8 0 1 0 0-3.6",
};

/** The parameters in the URL's fragment, such as `skill`, `period` and `q`. */
export function urlParams() {
  return new URLSearchParams(location.hash.replace(/^#\/?\??/, ""));
}

/**
 * A link to the current view with some parameters changed. An empty value removes its parameter.
 * @type {(changes: Record<string, string>) => string}
 */
export function linkWith(changes) {
  const chosen = Object.entries({ ...Object.fromEntries(urlParams()), ...changes }).filter(([, value]) => value);
  return `#/?${new URLSearchParams(chosen)}`;
}

export function period() {
  return Object.keys(PERIODS).find((key) => key === urlParams().get("period")) ?? "24h";
}

export function periodTabs() {
  const tab = (/** @type {[string, string]} */ [key, label]) =>
    h("a", { href: linkWith({ period: key }), "aria-current": key === period(), "data-key": `period ${key}` }, label);
  return h("nav.tabs", { "aria-label": "Period" }, Object.entries(PERIODS).map(tab));
}

/** @type {(shape: keyof typeof SHAPES) => Element} */
export function icon(shape) {
  return h(`svg.icon.${shape}`, { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: SHAPES[shape] }));
}

/**
 * Whether someone should look at it: it is broken, or skillwatch has lost sight of it.
 * @type {(record: SkillRecord) => boolean}
 */
export function needsAttention({ status, reason }) {
  if (status !== "unknown") return status !== "normal";
  return reason === "stale" || reason === "inconclusive" || reason === "needs_login";
}

/** @type {(record: Listed) => string} */
export const causeKey = ({ cause, skill }) => cause?.key ?? skill;

/**
 * The status that gives a skill its colour and shape. Without contact, none is known.
 * @type {(status: Status) => Status}
 */
export const shownStatus = (status) => (isLive() ? status : "unknown");

/** @type {(status: Status, amount?: number) => string} */
export const statusText = (status, amount = 1) => (isLive() ? status : `${amount === 1 ? "was" : "were"} ${status}`);

/**
 * A skill's present status.
 * @type {(status: Status) => Element}
 */
export function badge(status) {
  return h(`span.badge.${shownStatus(status)}`, {}, icon(shownStatus(status)), statusText(status));
}

/**
 * A status in the history, which stays true without contact.
 * @type {(status: Status) => Element}
 */
export function pastBadge(status) {
  return h(`span.badge.${status}`, {}, icon(status), status);
}

/** @type {(record: SkillRecord) => string} */
export const age = ({ since }) => (isLive() ? `for ${between(since, now())}` : "");

/** @type {(record: SkillRecord) => string} */
export const trialText = ({ trial }) => (trial === undefined ? "" : "open to trial calls");

/** @type {(cause: {reason: string | null, message: string}) => string} */
export const reasonText = ({ reason, message }) =>
  reason ? `${reason.replaceAll("_", " ")}${message ? ": " : ""}` : "";

/**
 * A message without the short command that it may end with. That one works only in the config's
 * folder, and the skill's page has the one that works anywhere.
 * @type {(message: string) => string}
 */
export const shortMessage = (message) =>
  message.replace(/; if that is intended, run `skillwatch (accept|pin)\b.*$/, "");

/** @type {(cause: {reason: string | null, message: string}) => Child} */
export function why(cause) {
  return [cause.reason && h("b", {}, reasonText(cause)), shortMessage(cause.message)];
}

/**
 * What real calls to these skills met, or nothing if no router has reported any.
 * @type {(records: SkillRecord[]) => string}
 */
export function impactText(records) {
  const sum = (/** @type {"calls" | "failed" | "avoided" | "failed_over"} */ key) =>
    records.reduce((total, { impact }) => total + (impact?.[key] ?? 0), 0);
  const parts = [
    sum("calls") && `${number(sum("failed"))} of ${count(sum("calls"), "call")} failed`,
    sum("avoided") && `${number(sum("avoided"))} avoided`,
    sum("failed_over") && `${number(sum("failed_over"))} failed over`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** @type {(record: SkillRecord) => string} */
export function lifecycleText({ lifecycle, gray }) {
  const verdict = gray ? `: ${gray.verdict.replace("_", " ")}` : "";
  return ["gray", "deprecated"].includes(lifecycle) ? lifecycle + verdict : "";
}

/** @type {(record: SkillRecord) => Child} */
export function lifecycleTag(record) {
  const text = lifecycleText(record);
  return text && [" ", h(`span.tag.${record.gray?.verdict ?? record.lifecycle}`, {}, text)];
}

/**
 * `list` tells the link from others to the same skill, so that the focus returns to this one.
 * @type {(skill: string, list: string, selector: string) => Element}
 */
export function skillLink(skill, list, selector) {
  return h(selector, { href: linkWith({ skill }), "data-key": `${list} ${skill}`, "data-skill": skill }, skill);
}

/**
 * Shows `step` more items of a list, if `shown` is not all of them.
 * @type {(list: string, shown: number, step: number, total: number, noun: string) => Child}
 */
export function moreButton(list, shown, step, total, noun) {
  const attributes = { type: "button", "data-key": `more ${list}`, "data-list": list, "data-amount": shown + step };
  return total > shown && h("button.more", attributes, `Show more (${count(total - shown, noun)} left)`);
}

/** @type {(line: string, key: string) => Element} */
export function command(line, key) {
  const copy = h("button", { type: "button", "data-copy": line, "data-key": `copy ${key}` }, "Copy");
  return h("div.command", {}, h("code", {}, line), window.isSecureContext && copy);
}

/** @type {(title: string, ...content: Child[]) => Element} */
export function card(title, ...content) {
  return h("section.card", {}, h("header", {}, h("h2", {}, title)), content);
}

/** @type {(headings: string[], rows: Child[][], ifEmpty: string) => Element} */
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return h("p.faint", {}, ifEmpty);
  const cells = (/** @type {Child[]} */ row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    );
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        headings.map((text) => h("th", { scope: "col" }, text)),
      ),
    ),
    h("tbody", {}, rows.map(cells)),
  );
}

/** @type {(record: SkillRecord) => Child} */
export function seenTag({ seen }) {
  const level = SEEN[seen ?? ""];
  return level && h(`span.seen.${seen}`, { title: level.meaning }, level.label);
}

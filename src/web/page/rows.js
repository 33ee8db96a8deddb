// A skill's row in the overview, and the text by which a search finds it. The two are kept side by
// side so that whatever a row shows can be searched for. The rows' time series are fetched here.

import { sparkline, strip } from "./charts.js";
import { h } from "./dom.js";
import { duration, percent } from "./format.js";
import { get } from "./live.js";
import {
  age,
  badge,
  icon,
  impactText,
  lifecycleTag,
  lifecycleText,
  needsAttention,
  period,
  reasonText,
  SEEN,
  seenTag,
  shownStatus,
  skillLink,
  statusText,
  trialText,
  why,
} from "./parts.js";

const SERIES_AT_ONCE = 40;
const MAX_TAGS = 3;

/** @type {Map<string, Series>} */
const series = new Map();
/** The skills that were drawn since the last load. */
const drawn = new Set();

/** @type {(skill: string) => Series | undefined} */
export const seriesOf = (skill) => series.get(`${period()} ${skill}`);

/** @type {(skill: Listed, list: string) => Element} */
export function row(skill, list) {
  drawn.add(skill.skill);
  const past = seriesOf(skill.skill);
  const concern = skill.watch_list[0];
  const note = skill.status === "normal" ? concern && [icon("watched"), concern.message] : why(skill);
  const impact = needsAttention(skill) && impactText([skill]);
  return h(
    `li.row.${shownStatus(skill.status)}`,
    {},
    badge(skill.status),
    h(
      "div.what",
      {},
      skillLink(skill.skill, list, "a.name"),
      lifecycleTag(skill),
      skill.tags.slice(0, MAX_TAGS).map((tag) => [" ", h("span.tag", {}, tag)]),
      skill.status !== "normal" && [" ", h("span.age", {}, age(skill))],
      trialText(skill) && [" ", h("span.age", {}, trialText(skill))],
      // That a broken skill once returned data is no news, and would read as if it still did.
      !(needsAttention(skill) && skill.seen === "data") && [" ", seenTag(skill)],
      note && h("p.why", {}, note),
      impact && h("p.impact", {}, impact),
    ),
    h("div.up", {}, past && strip(past), h("span.figure", {}, past && percent(past.total.availability))),
    h("div.speed", {}, past && sparkline(past), h("span.figure", {}, past && duration(past.total.latency_p50_ms))),
  );
}

/** @type {(text: string) => string} */
const folded = (text) => text.normalize("NFKC").toLowerCase();

/** @type {WeakMap<Listed, string>} */
const texts = new WeakMap();

/**
 * The text of a row that changes only with its record, and the labels that it is listed under.
 * @type {(skill: Listed) => string}
 */
function recordText(skill) {
  let text = texts.get(skill);
  if (text === undefined) {
    const parts = [
      [skill.skill, skill.place, skill.server, skill.owner, skill.announced_by, skill.reason, skill.cause?.label],
      [lifecycleText(skill), SEEN[skill.seen ?? ""]?.label, trialText(skill), impactText([skill])],
      [reasonText(skill), skill.message],
      skill.tags,
      skill.watch_list.map(({ message }) => message),
    ];
    text = folded(parts.flat().join(" "));
    texts.set(skill, text);
  }
  return text;
}

/**
 * A test of whether a skill's row has every word of `query`.
 * @type {(query: string) => (skill: Listed) => boolean}
 */
export function searchFor(query) {
  const words = folded(query).split(/\s+/).filter(Boolean);
  const since = period();
  return (skill) => {
    if (!words.length) return true;
    const total = series.get(`${since} ${skill.skill}`)?.total;
    const figures = total ? `${percent(total.availability)} ${duration(total.latency_p50_ms)}` : "";
    const changing = `${statusText(skill.status)} ${skill.status === "normal" ? "" : age(skill)} ${figures}`;
    return words.every((word) => recordText(skill).includes(word) || changing.includes(word));
  };
}

/** @type {(isRefresh: boolean) => Promise<void>} */
export async function loadSeries(isRefresh) {
  const since = period();
  const wanted = [...drawn].filter((skill) => isRefresh || !series.has(`${since} ${skill}`));
  drawn.clear();
  while (wanted.length) {
    const query = new URLSearchParams(wanted.splice(0, SERIES_AT_ONCE).map((skill) => ["skill", skill]));
    /** @type {{series: Series[]}} */
    const answer = await get(`series?since=${since}&${query}`);
    for (const one of answer.series) series.set(`${since} ${one.skill}`, one);
  }
}

// The overview: what needs attention first, by cause, and then the other skills, folded into groups.
// It has the filters, the search and the grouping. Statuses come from live.js.

import { HEADLINES } from "./contact.js";
import { h } from "./dom.js";
import { count, number, time } from "./format.js";
import { isLive, live } from "./live.js";
import { loadMissing, panels } from "./panels.js";
import {
  causeKey,
  icon,
  impactText,
  linkWith,
  moreButton,
  needsAttention,
  periodTabs,
  shownStatus,
  statusText,
  urlParams,
  WORST_FIRST,
} from "./parts.js";
import { shownCounts } from "./place.js";
import { loadSeries, row, searchFor, seriesOf } from "./rows.js";

/** Only this many rows, groups and causes are drawn at first. "Show more" adds as many again. */
const ROWS = 60;
const GROUPS = 12;
const CAUSES = 30;
/** A cause of many skills shows few of them, so that it pushes no other cause off the screen. */
const ROWS_OF_A_CAUSE = 2;
const WATCHED_ROWS = 5;
/** This many skills fit on about one screen, so they start unfolded. */
const FEW_SKILLS = 12;
const GROUPINGS = { "": "By server", tag: "By tag", none: "Not grouped" };

/** @type {(skill: Listed, filter: string) => boolean} */
function matchesFilter(skill, filter) {
  if (filter === "watched") return skill.watch_list.length > 0;
  return skill.status === filter || skill.seen === filter || skill.reason === filter;
}

/** @type {(filter: string) => number} */
function countMatching(filter) {
  return live.skills.values().reduce((sum, skill) => sum + Number(matchesFilter(skill, filter)), 0);
}

function headline() {
  if (live.contact !== "live") return `${HEADLINES[live.contact]}: no status is known`;
  const [faulty = 0, degraded = 0, unknown = 0, normal = 0] = WORST_FIRST.map(countMatching);
  const are = (/** @type {number} */ amount) => `${count(amount, "skill")} ${amount === 1 ? "is" : "are"}`;
  if (faulty) return `${are(faulty)} faulty${degraded ? `, ${number(degraded)} degraded` : ""}`;
  if (degraded) return `${are(degraded)} degraded`;
  if (unknown) return `${are(normal)} normal, ${number(unknown)} unknown`;
  return normal ? `${normal > 1 ? "All " : ""}${are(normal)} normal` : "No skills are watched";
}

function tiles() {
  const chosen = urlParams().get("status");
  const tile = (/** @type {Status | "watched"} */ filter) => {
    const amount = isLive() ? countMatching(filter) : null;
    const href = linkWith({ status: chosen === filter ? "" : filter });
    return h(
      `a.tile.${amount ? filter : "empty"}`,
      { href, "aria-current": chosen === filter, "data-key": `tile ${filter}` },
      h("strong", {}, number(amount)),
      " ",
      h("span", {}, icon(filter), filter === "watched" ? "watch list" : filter),
    );
  };
  return h("nav.tiles.totals", { "aria-label": "Filter by status" }, WORST_FIRST.map(tile), tile("watched"));
}

function troubles() {
  const notice = (/** @type {string} */ trouble) =>
    h("p.notice.degraded", {}, icon("degraded"), `skillwatch itself: ${trouble}`);
  return h("div", {}, live.daemon?.troubles.map(notice));
}

function silences() {
  const notice = (/** @type {Daemon["silences"][0]} */ { patterns, until, comment }) =>
    h(
      "p.notice.unknown",
      {},
      `Alerts for ${patterns.join(" ")} are silenced until ${time(until)}${comment && `: ${comment}`}`,
    );
  return h("div", {}, live.daemon?.silences.slice(0, 5).map(notice));
}

function toolbar() {
  return h(
    "div.toolbar",
    {},
    h("input", {
      type: "search",
      name: "q",
      value: urlParams().get("q") ?? "",
      placeholder: "Search",
      "aria-label": "Search",
      "aria-keyshortcuts": "/",
      "data-key": "search",
    }),
    periodTabs(),
  );
}

/** @type {(a: Listed, b: Listed) => number} */
const byStatus = (a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status);
/** @type {(skill: Listed) => number} */
const hurts = (skill) => Number(needsAttention(skill) && Boolean(skill.impact?.failed));

/** The skills that match the filter and the search. The worst come first, and of those, the ones that fail calls. */
function matching() {
  const filter = urlParams().get("status");
  const hasWords = searchFor(urlParams().get("q") ?? "");
  const skills = [...live.skills.values()].filter(
    (skill) => (!filter || matchesFilter(skill, filter)) && hasWords(skill),
  );
  return skills.sort((a, b) => byStatus(a, b) || hurts(b) - hurts(a) || (a.skill < b.skill ? -1 : 1));
}

/** @type {(skills: Listed[]) => string} */
function summary(skills) {
  const byStatus = Map.groupBy(skills, (skill) => skill.status);
  return [...byStatus].map(([status, { length }]) => `${number(length)} ${statusText(status, length)}`).join(", ");
}

/** @type {(title: Child, first: Listed | undefined) => Element} */
function listHeader(title, first) {
  const start = first && seriesOf(first.skill)?.total.at;
  return h(
    "header",
    {},
    h("div", {}, title),
    first && h("span.column", {}, "Availability", start && ` since ${time(start)}`),
    first && h("span.column", {}, "Median latency"),
  );
}

/** @type {(list: string, skills: Listed[], atFirst: number) => Child} */
function rows(list, skills, atFirst) {
  const amount = shownCounts.get(list) ?? atFirst;
  const drawn = skills.slice(0, amount).map((skill) => row(skill, list));
  return amount > 0 && [h("ul", {}, drawn), moreButton(list, amount, ROWS, skills.length, "skill")];
}

/** @type {(key: string, skills: Listed[], share: number) => Element} */
function cause(key, skills, share) {
  const [first] = skills;
  const title =
    first &&
    skills.length > 1 &&
    h(
      `header.${shownStatus(first.status)}`,
      {},
      h("h3", {}, first.cause?.label),
      h("span.faint", {}, [summary(skills), impactText(skills)].filter(Boolean).join(" · ")),
    );
  // A button in place of one last row would save no room.
  const atFirst = skills.length === share + 1 ? skills.length : share;
  return h(title ? "div.cause.shared" : "div.cause", {}, title, rows(`cause ${key}`, skills, atFirst));
}

/** @type {(skills: Listed[], isSearch: boolean) => Child} */
function attention(skills, isSearch) {
  if (!skills.length) return null;
  const causes = [...Map.groupBy(skills, causeKey)];
  const amount = shownCounts.get("causes") ?? CAUSES;
  const share = isSearch ? Math.ceil(ROWS / Math.min(causes.length, CAUSES)) : ROWS_OF_A_CAUSE;
  const title = [
    h("h2", {}, isLive() ? "Needs attention" : "Needed attention"),
    h("span.faint", {}, `${count(skills.length, "skill")}, ${count(causes.length, "cause")}`),
  ];
  return h(
    "section.card.group.attention",
    {},
    listHeader(title, skills[0]),
    causes.slice(0, amount).map(([key, members]) => cause(key, members, share)),
    moreButton("causes", amount, CAUSES, causes.length, "cause"),
  );
}

/** @type {(skills: Listed[], isSearch: boolean) => Child} */
function watchList(skills, isSearch) {
  const title = [h("h2", {}, "On the watch list"), h("span.faint", {}, summary(skills))];
  return (
    skills.length > 0 &&
    h("section.card.group", {}, listHeader(title, skills[0]), rows("watched", skills, isSearch ? ROWS : WATCHED_ROWS))
  );
}

/**
 * Groups the skills by server or by tag, in the order of their names.
 * @type {(skills: Listed[]) => [string, Listed[]][]}
 */
function grouped(skills) {
  const grouping = urlParams().get("group");
  const serverOf = (/** @type {Listed} */ skill) => skill.server ?? skill.place;
  const servers = Map.groupBy(live.skills.values(), serverOf);
  /** @type {(skill: Listed) => string[]} */
  const names = (skill) => {
    if (grouping === "tag") return skill.tags.length ? skill.tags : ["No tag"];
    if (grouping === "none" || servers.size === live.skills.size) return ["Skills"];
    return serverOf(skill) && servers.get(serverOf(skill))?.[1] ? [serverOf(skill)] : ["Others"];
  };
  /** @type {Map<string, Listed[]>} */
  const groups = new Map();
  for (const skill of skills) {
    for (const name of names(skill)) groups.get(name)?.push(skill) ?? groups.set(name, [skill]);
  }
  return [...groups].sort(([a], [b]) => (a < b ? -1 : 1));
}

/** @type {(name: string, skills: Listed[], list: string, atFirst: number) => Element} */
function group(name, skills, list, atFirst) {
  const isOpen = (shownCounts.get(list) ?? atFirst) > 0;
  const toggle = h(
    "button.fold",
    {
      type: "button",
      "aria-expanded": String(isOpen),
      "data-key": list,
      "data-list": list,
      "data-amount": isOpen ? 0 : ROWS,
    },
    name,
  );
  const title = [h("h3", {}, toggle), h("span.faint", {}, summary(skills))];
  return h("section.card.group", {}, listHeader(title, isOpen ? skills[0] : undefined), rows(list, skills, atFirst));
}

/** @type {(skills: Listed[], title: string, search: string) => Child} */
function others(skills, title, search) {
  if (!skills.length) return null;
  const groups = grouped(skills);
  const amount = shownCounts.get("groups") ?? GROUPS;
  const isOpen = search || live.skills.size <= FEW_SKILLS;
  const share = isOpen ? Math.ceil(ROWS / Math.min(groups.length, GROUPS)) : 0;
  const grouping = urlParams().get("group") ?? "";
  const option = (/** @type {[string, string]} */ [value, label]) =>
    h("option", { value, selected: value === grouping }, label);
  const choice = { name: "group", value: grouping, "aria-label": "Grouping", "data-key": "grouping" };
  return [
    h("div.heading", {}, h("h2", {}, title), h("select", choice, Object.entries(GROUPINGS).map(option))),
    // Each search has folds of its own, so that a group that was folded before hides no match.
    groups.slice(0, amount).map(([name, members]) => group(name, members, `group ${search} ${name}`, share)),
    moreButton("groups", amount, GROUPS, groups.length, "group"),
  ];
}

/** @type {(matches: number) => Child} */
function matchCount(matches) {
  const showAll = h("a", { href: linkWith({ q: "", status: "" }), "data-key": "show all" }, "Show all");
  return matches
    ? h("p.matches", {}, `${number(matches)} of ${count(live.skills.size, "skill")}. `, showAll)
    : h("p.card.nothing", {}, "No skill matches. ", showAll);
}

/** @type {View} */
export const overview = {
  title: headline,

  status() {
    const worst = WORST_FIRST.find((status) => status !== "unknown" && countMatching(status)) ?? "unknown";
    return worst === "normal" && live.skills.values().some(needsAttention) ? "unknown" : worst;
  },

  draw() {
    const skills = matching();
    const search = `${urlParams().get("status") ?? ""} ${urlParams().get("q") ?? ""}`.trim();
    const kindOf = (/** @type {Listed} */ skill) =>
      needsAttention(skill) ? "broken" : skill.watch_list.length ? "watched" : "rest";
    const { broken = [], watched = [], rest = [] } = Object.groupBy(skills, kindOf);
    const hint = "Add a probe file or a server to the config, and reload the daemon.";
    // Each part has an element of its own, so that a redraw never moves a field that is being typed in.
    return [
      h("h1", { "aria-live": "polite" }, headline()),
      tiles(),
      toolbar(),
      h("div", {}, live.skills.size ? search && matchCount(skills.length) : h("p.card.nothing", {}, hint)),
      troubles(),
      h("div", {}, attention(broken, Boolean(search))),
      silences(),
      h("div", {}, watchList(watched, Boolean(search))),
      h("div", {}, others(rest, rest.length < skills.length ? "The rest" : "Skills", search)),
      panels(),
    ];
  },

  async load(isRefresh) {
    await Promise.all([loadSeries(isRefresh), loadMissing(isRefresh)]);
  },

  isLoaded: () => true,
};

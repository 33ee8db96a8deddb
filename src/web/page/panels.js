// The overview's panels about the whole: how much is really watched, which routers are connected
// and what they were saved from, the requests that no skill matched, and a box to try the search.

import { h } from "./dom.js";
import { between, count, number, time } from "./format.js";
import { get, isLive, live, now } from "./live.js";
import { badge, card, command, linkWith, moreButton, SEEN, skillLink, table, urlParams } from "./parts.js";
import { shownCounts } from "./place.js";

const ROWS = 8;

/**
 * Why a skill may not be watched, and how to cover it. `quotes` is for reasons whose message has
 * the very setting or command.
 * @type {Record<string, {label: string, advice: string, quotes?: boolean, needsParams?: boolean}>}
 */
const GAPS = {
  side_effects: {
    label: "not known to be safe to call",
    advice:
      "Set `assume_reads: true` on the server to call unmarked tools that plainly only read. " +
      "Set `allow_side_effects: true` on a skill that may write.",
    quotes: true,
  },
  needs_params: { label: "without parameters that work", advice: "Give them some:", needsParams: true },
  answer: {
    label: SEEN.answer?.label ?? "",
    advice: "Set `params` that find something, or add a skill's name to:",
    needsParams: true,
  },
  needs_login: { label: "without a login", advice: "Run `skillwatch login` for the server.", quotes: true },
  inconclusive: { label: "that skillwatch cannot probe", advice: "Fix what its message names.", quotes: true },
  stale: { label: "with no recent evidence", advice: "Its probes are overdue, or show nothing.", quotes: true },
  unsupported: {
    label: "that a monitor cannot call",
    advice: "They need a model or a person. Call them through `skillwatch gateway`, which reports real calls.",
  },
  no_call: { label: "with no way to call them", advice: "Add `call` to the manifest." },
  draft: { label: "in draft", advice: "Set `status: active` in the manifest." },
  disabled: { label: "switched off", advice: "Remove `enabled: false`, `disabled: true` or `status: disabled`." },
  pending: { label: "waiting for a first probe", advice: "This needs nothing from you." },
  listing: { label: SEEN.listing?.label ?? "", advice: "No call has returned data. Set `params` that work." },
};

/** @type {Missing | undefined} */
let missing;
let missingError = "";
/** @type {{query: string, answer?: SearchAnswer, error?: string}} */
let tried = { query: "" };

/** @type {(text: string) => Child} */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/**
 * Why a fault of this skill could go unseen, as a key of `GAPS`. It is empty if none could.
 * @type {(skill: Listed) => string}
 */
function gapOf({ status, reason, seen }) {
  if (status === "unknown") return reason ?? "pending";
  return status === "normal" && (seen === "answer" || seen === "listing") ? seen : "";
}

/** @type {(filter: string, text: string) => Element} */
function filterLink(filter, text) {
  const isChosen = urlParams().get("status") === filter;
  const href = linkWith({ status: isChosen ? "" : filter, q: "" });
  return h("a", { href, "aria-current": isChosen, "data-key": `filter ${filter} ${text.replace(/^\S+/, "")}` }, text);
}

function coverage() {
  const byGap = Map.groupBy(live.skills.values(), gapOf);
  const watched = byGap.get("")?.length ?? 0;
  byGap.delete("");
  const gap = (/** @type {[string, Listed[]]} */ [key, skills]) => {
    const { label, advice, quotes, needsParams } = GAPS[key] ?? { label: key, advice: "", quotes: true };
    const [example] = skills;
    return h(
      "li",
      {},
      filterLink(key, `${number(skills.length)} ${label}`),
      h("p", {}, withCode(advice)),
      needsParams && live.daemon && command(live.daemon.params_command, key),
      quotes && example && h("p.faint", {}, `${example.skill}: `, withCode(example.message)),
    );
  };
  const bySeen = Map.groupBy(live.skills.values(), (skill) => skill.seen);
  const seenLinks = Object.entries(SEEN).map(([seen, { label }]) => {
    const amount = bySeen.get(seen)?.length;
    return amount ? filterLink(seen, `${number(amount)} ${label}`) : null;
  });
  const total = count(live.skills.size, "skill");
  return card(
    "How much is watched",
    h("p", {}, h("b", {}, `${number(watched)} of ${total}`), ` ${isLive() ? "are" : "were"} really checked.`),
    h("progress", { value: watched, max: live.skills.size || 1, "aria-label": "Skills that are really checked" }),
    h("p.coverage", {}, seenLinks),
    h("ul.gaps", {}, [...byGap].sort(([, a], [, b]) => b.length - a.length).map(gap)),
  );
}

function routers() {
  const { routers = [], more_routers, saved } = live.daemon ?? {};
  const amount = shownCounts.get("routers") ?? ROWS;
  const rows = routers
    .slice(0, amount)
    .map(({ name, kind, last_seen, calls, failed }) => [
      [h("b", {}, name), " ", h("span.tag", {}, kind)],
      number(calls),
      number(failed),
      isLive() ? `${between(last_seen, now())} ago` : time(last_seen),
    ]);
  const total = saved ? saved.avoided + saved.failed_over : 0;
  return card(
    isLive() ? "Gateways and routers" : "Gateways and routers, when last heard",
    saved &&
      h(
        "p.saved",
        {},
        h("b", {}, `${count(total, "call")} saved from failure`),
        ` since ${time(saved.since)}`,
        total > 0 && `: ${number(saved.avoided)} avoided, ${number(saved.failed_over)} failed over`,
        ".",
      ),
    table(["Connected", "Calls", "Failed", "Heard"], rows, "None is reporting to this daemon."),
    moreButton("routers", amount, routers.length, routers.length, "router"),
    more_routers ? h("p.faint", {}, `${number(more_routers)} more are connected.`) : null,
  );
}

function unmatched() {
  const title = "Requests that no skill matched";
  if (!missing) return card(title, h("p.faint", {}, missingError ? `This did not load: ${missingError}` : "Loading…"));
  const { total, days, groups, more_groups, keep_requests } = missing;
  if (!total) return card(title, h("p.faint", {}, `None in the last ${days} days.`));
  const amount = shownCounts.get("missing") ?? ROWS;
  const rows = groups
    .slice(0, amount)
    .map(({ request, count, last_day, similar }) => [
      [request, similar?.map((other) => h("p.faint", {}, other))],
      number(count),
      last_day,
    ]);
  const hint = "To see what they asked for, set `search: {keep_requests: true}` for the gateway and the daemon.";
  return card(
    title,
    h("p", {}, h("b", {}, count(total, "request")), ` in the last ${days} days.`),
    rows.length > 0 && table(["Request", "Times", "Last"], rows, ""),
    moreButton("missing", amount, groups.length, groups.length, "request"),
    more_groups > 0 && h("p.faint", {}, `${count(more_groups, "other kind")} of request not shown.`),
    !keep_requests && h("p.faint", {}, withCode(hint)),
  );
}

function searchBox() {
  const { answer, error } = tried;
  const match = (/** @type {SearchMatch} */ { skill, status, score, description }, /** @type {string} */ note) =>
    h(
      "li",
      {},
      badge(live.skills.get(skill)?.status ?? status),
      " ",
      skillLink(skill, "tried", "a"),
      h("span.faint", {}, ` ${score.toFixed(2)}${note}`),
      h("p.faint", {}, description),
    );
  const field = { name: "request", value: tried.query, required: "", autocomplete: "off", "data-key": "request" };
  return card(
    "Try an agent's request",
    h(
      "form.try",
      {},
      h("input", { ...field, placeholder: "where is my parcel", "aria-label": "A request to try" }),
      h("button", { type: "submit" }, "Find skills"),
    ),
    h(
      "div.found",
      { "aria-live": "polite" },
      error && h("p", {}, `The search failed: ${error}`),
      answer?.note && h("p", {}, withCode(answer.note)),
      answer?.warnings.map((warning) => h("p.faint", {}, warning)),
      answer &&
        h(
          "ul",
          {},
          answer.matches.map((found) => match(found, "")),
          answer.left_out.map((found) => match(found, ", left out")),
        ),
    ),
  );
}

export function panels() {
  return h("div.panels", {}, h("div", {}, coverage(), unmatched()), h("div", {}, routers(), searchBox()));
}

/**
 * The request stays out of the URL, so that the browser's history does not keep it.
 * @type {(query: string) => Promise<void>}
 */
export async function trySearch(query) {
  /** @type {typeof tried} */
  const attempt = { query };
  tried = attempt;
  try {
    attempt.answer = await get(`search?${new URLSearchParams({ q: query })}`);
  } catch (error) {
    attempt.error = error instanceof Error ? error.message : "";
  }
}

/** @type {(isRefresh: boolean) => Promise<void>} */
export async function loadMissing(isRefresh) {
  if (!isRefresh && (missing || missingError)) return;
  try {
    missing = await get("missing");
  } catch (error) {
    missingError = error instanceof Error ? error.message : "";
  }
}

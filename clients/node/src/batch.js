// Adds up the calls and offers of a short while, and writes the sums as messages for the daemon.

import { describe } from "./redact.js";

/** @import { Outcome, ReportDetails } from "../index.js" */
/**
 * Calls that share an entry. The error and the trace id are those of the latest.
 * @typedef {{skill: string, outcome: Outcome, count: number, totalMs: number, error: unknown, traceId: unknown}} Sum
 */

/** A batch holds at most this many entries for calls, and as many for each kind of count. */
const MAX_ENTRIES = 20_000;
/** The daemon drops a larger message, and one with a larger count. */
const MAX_MESSAGE_BYTES = 256 << 10;
const MAX_COUNT = 1_000_000;
/** Room for the keys that an empty report leaves out. */
const OPTIONAL_KEY_BYTES = 64;
/** A skill with a longer name is not reported. */
const MAX_NAME_BYTES = 256;
/** Latencies are grouped in this many bins per unit of ln(ms), so that calls within a tenth of each other share one. */
const BINS_PER_LN = 10;
const NO_LATENCY_BIN = -1;
const OUTCOME_NUMBERS = { ok: 0, error: 1, param_error: 2 };

export class Batch {
  /** @type {Map<string, Map<number, Sum>>} By skill, and then by a number for the outcome and the latency's bin. */
  #calls = new Map();
  #entries = 0;
  /** @type {Map<string, Map<string, number>>} By a report's field, such as `offered`, and then by skill. */
  #counts = new Map();

  /**
   * @param {string} skill
   * @param {Outcome} outcome
   * @param {number | null} [latencyMs]
   * @param {ReportDetails} [details]
   */
  addCall(skill, outcome, latencyMs, details) {
    const ms = typeof latencyMs === "number" && latencyMs >= 0 && latencyMs < Infinity ? latencyMs : Number.NaN;
    const bin = Number.isNaN(ms) ? NO_LATENCY_BIN : Math.floor(Math.log(Math.max(ms, 1)) * BINS_PER_LN);
    const key = bin * 3 + OUTCOME_NUMBERS[outcome];
    const sums = this.#calls.get(skill);
    let sum = sums?.get(key);
    if (!sum) {
      if (this.#entries >= MAX_ENTRIES || !(sums || isReportable(skill))) return;
      sum = { skill, outcome, count: 0, totalMs: 0, error: undefined, traceId: undefined };
      this.#calls.set(skill, (sums ?? new Map()).set(key, sum));
      this.#entries++;
    }
    if (sum.count === MAX_COUNT) return;
    sum.count++;
    sum.totalMs += ms;
    sum.error = details?.error;
    sum.traceId = details?.traceId;
  }

  /** @param {Iterable<string>} skills */
  addOffers(skills) {
    this.#addCounts("offered", skills);
  }

  /**
   * Adds one call or turn that was kept from all of these skills.
   * @param {Iterable<string>} skills
   */
  addAvoided(skills) {
    const names = [...new Set(skills)];
    this.#addCounts("avoided", names.slice(0, 1));
    this.#addCounts("also_avoided", names.slice(1));
  }

  /** @param {string} skill */
  addFailedOver(skill) {
    this.#addCounts("failed_over", [skill]);
  }

  /**
   * @param {string} field
   * @param {Iterable<string>} skills
   */
  #addCounts(field, skills) {
    const counts = this.#counts.get(field) ?? new Map();
    this.#counts.set(field, counts);
    for (const skill of skills) {
      const times = counts.get(skill);
      if (times) counts.set(skill, Math.min(times + 1, MAX_COUNT));
      else if (counts.size < MAX_ENTRIES && isReportable(skill)) counts.set(skill, 1);
    }
  }

  /**
   * The batch as JSON, in as few messages as fit.
   * @param {string} router
   */
  messages(router) {
    /** @type {Record<string, string[]>} */
    let parts = { calls: [], offered: [] };
    const message = () => {
      const { calls, ...counts } = parts;
      const fields = Object.entries(counts).map(([field, entries]) => `"${field}":{${entries}}`);
      return `{"router":${JSON.stringify(router)},"calls":[${calls}],${fields}}`;
    };
    const emptyBytes = Buffer.byteLength(message()) + OPTIONAL_KEY_BYTES;
    /** @type {string[]} */
    const messages = [];
    let bytes = emptyBytes;
    const add = (/** @type {string} */ list, /** @type {string} */ json) => {
      const size = Buffer.byteLength(json) + 1;
      if (bytes + size > MAX_MESSAGE_BYTES) {
        messages.push(message());
        parts = { calls: [], offered: [] };
        bytes = emptyBytes;
      }
      parts[list] ??= [];
      parts[list].push(json);
      bytes += size;
    };

    for (const sums of this.#calls.values()) for (const sum of sums.values()) add("calls", JSON.stringify(entry(sum)));
    for (const [field, counts] of this.#counts) {
      for (const [skill, times] of counts) add(field, `${JSON.stringify(skill)}:${times}`);
    }
    if (bytes > emptyBytes) messages.push(message());
    return messages;
  }
}

/**
 * Half a surrogate pair in a name would make the daemon drop the whole message.
 * @param {unknown} skill
 */
function isReportable(skill) {
  return typeof skill === "string" && Buffer.byteLength(skill) <= MAX_NAME_BYTES && !/\p{Cs}/u.test(skill);
}

/** @param {Sum} sum */
function entry({ skill, outcome, count, totalMs, error, traceId }) {
  return {
    skill,
    outcome,
    // Two decimals keep the message short. Without a latency this is NaN, which JSON writes as null.
    latency_ms: Math.round((totalMs / count) * 100) / 100,
    count,
    error: (outcome !== "ok" && describe(error)) || undefined,
    trace_id: typeof traceId === "string" && /^[\w-]{1,64}$/.test(traceId) ? traceId : undefined,
  };
}

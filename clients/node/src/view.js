// What a router knows: the latest records and heartbeats, and the answers that follow from them.
//
// A record counts only while a daemon is alive to correct it, so that a dead monitor leaves no `normal` standing. This
// file does no I/O and reads no clock. Times are in milliseconds.

import { createHash } from "node:crypto";

/** @import { Outcome, SkillRecord, Standing } from "../index.js" */
/**
 * What this client has made of one opening for trial calls.
 * @typedef {{number: number, nextGrant: number, gap: number, outcome?: "ok" | "error"}} Trial
 */

const HEARTBEAT_TTL_MS = 10_000;
/** After a cluster has lost a server, the others elect new leaders, and no heartbeat gets through until they are done. */
const TTL_DURING_ELECTIONS_MS = 60_000;
/** A router may never report, so a trial is granted again after gaps that double. */
const FIRST_TRIAL_GAP_MS = 1000;
const LONGEST_TRIAL_GAP_MS = 60_000;
/** How many drops of one skill may wait for a call. It allows for that many requests at once. */
const MAX_WAITING_DROPS = 1000;
const STATUSES = ["normal", "unknown", "degraded", "faulty"];

/**
 * Whether a value has the fields of a record that the view relies on.
 * @param {unknown} value
 * @returns {value is SkillRecord}
 */
export function isRecord(value) {
  const { skill, node, status, routable } = Object(value);
  return (
    typeof skill === "string" && typeof node === "string" && typeof routable === "boolean" && STATUSES.includes(status)
  );
}

export class View {
  /** @type {Map<string, number>} How often `rank` has dropped each faulty skill, less the calls reported since. */
  #drops = new Map();
  /** @type {Map<string, SkillRecord>} */
  #records = new Map();
  /** @type {Map<string, SkillRecord>} The few records that have `gray`. */
  #grays = new Map();
  /** @type {Map<string, Trial>} */
  #trials = new Map();
  /** @type {Map<string, {received: number, expires: number}>} By the daemon's name, and timed by the router's clock. */
  #heartbeats = new Map();
  /** @type {Set<string>} The skills that were known before the current watch began, and have not appeared in it. */
  #unconfirmed = new Set();

  /** @param {SkillRecord} record */
  put(record) {
    if (record.status !== "faulty") this.#drops.delete(record.skill);
    const { skill, trial } = record;
    this.#unconfirmed.delete(skill);
    this.#records.set(skill, record);
    if (record.gray) this.#grays.set(skill, record);
    else this.#grays.delete(skill);
    if (!trial || record.status !== "faulty") this.#trials.delete(skill);
    else if (this.#trials.get(skill)?.number !== trial) {
      this.#trials.set(skill, { number: trial, nextGrant: 0, gap: FIRST_TRIAL_GAP_MS });
    }
  }

  /** @param {string} skill */
  remove(skill) {
    this.#drops.delete(skill);
    this.#records.delete(skill);
    this.#grays.delete(skill);
    this.#trials.delete(skill);
  }

  /**
   * Notes a heartbeat of the daemon `node`, and forgets the daemons that are gone.
   * @param {string} node
   * @param {number} now
   */
  heartbeat(node, now) {
    for (const [name, last] of this.#heartbeats) if (last.expires <= now) this.#heartbeats.delete(name);
    this.#heartbeats.set(node, { received: now, expires: now + HEARTBEAT_TTL_MS });
  }

  /**
   * Extends the heartbeats that are still fresh, because the NATS cluster is short of a server.
   * @param {number} now
   */
  expectElections(now) {
    for (const last of this.#heartbeats.values()) {
      if (now < last.expires) last.expires = last.received + TTL_DURING_ELECTIONS_MS;
    }
  }

  /** @param {string} node */
  nodeLeft(node) {
    this.#heartbeats.delete(node);
  }

  /** Records stay until `dropUnconfirmed`, because the loss of a bucket must not make a faulty skill routable. */
  beginNewWatch() {
    this.#unconfirmed = new Set(this.#records.keys());
  }

  /** Drops the records that the current watch has not delivered. Call it once the bucket is known to be complete. */
  dropUnconfirmed() {
    for (const skill of this.#unconfirmed) this.remove(skill);
    this.#unconfirmed.clear();
  }

  /**
   * Notes a call that this client made, which settles an open trial before the daemon has answered.
   * @param {string} skill
   * @param {Outcome} outcome
   */
  noteCall(skill, outcome) {
    const trial = this.#trials.get(skill);
    if (trial && outcome !== "param_error" && trial.outcome !== "error") trial.outcome = outcome;
  }

  /**
   * The skills that a call has avoided, sorted. A drop counts only now, so that polling `rank` saves nothing.
   * @param {string} called
   */
  takeAvoided(called) {
    const avoided = [];
    for (const [skill, waiting] of this.#drops) {
      if (skill !== called) avoided.push(skill);
      if (waiting > 1) this.#drops.set(skill, waiting - 1);
      else this.#drops.delete(skill);
    }
    return avoided.sort();
  }

  /** @param {number} now */
  hasLiveNode(now) {
    for (const last of this.#heartbeats.values()) if (now < last.expires) return true;
    return false;
  }

  skills() {
    return [...this.#records.keys()].sort();
  }

  /**
   * @param {string} skill
   * @param {number} now
   * @returns {Standing}
   */
  lookup(skill, now) {
    const record = this.#records.get(skill);
    if (!record || !this.#isCurrent(record, now)) {
      return { status: "unknown", routable: record?.lifecycle !== "disabled", record };
    }
    const hasFailedTrial = record.status === "faulty" && this.#trials.get(skill)?.outcome === "error";
    return { status: record.status, routable: record.routable && !hasFailedTrial, record };
  }

  /**
   * @template {string} Name
   * @param {Iterable<Name>} candidates
   * @param {number} now
   */
  rank(candidates, now) {
    /** @type {Record<Standing["status"], Name[]>} */
    const groups = { normal: [], unknown: [], degraded: [], faulty: [] };
    for (const skill of candidates) {
      const { status, routable, record } = this.lookup(skill, now);
      if (!routable) {
        if (status === "faulty") this.#drops.set(skill, Math.min((this.#drops.get(skill) ?? 0) + 1, MAX_WAITING_DROPS));
        continue;
      }
      if (status === "faulty" && this.#grantTrial(skill, now)) groups.normal.push(skill);
      // A skill that was last seen faulty stays at the end, even once that is no longer certain.
      else groups[record?.status === "faulty" ? "faulty" : status].push(skill);
    }
    return groups.normal.concat(groups.unknown, groups.degraded, groups.faulty);
  }

  /**
   * Of several gray versions, the first by name wins.
   * @param {string} skill
   * @param {string} caller
   * @param {number} now
   */
  pick(skill, caller, now) {
    let first;
    for (const [name, { gray }] of this.#grays) {
      if (gray?.of !== skill || gray.verdict === "roll_back" || !name.startsWith(`${skill}@`)) continue;
      const place = createHash("sha256").update(`${name}\n${caller}`).digest().readUInt32BE();
      const isForCaller = place < gray.traffic * 2 ** 32 && this.lookup(name, now).status === "normal";
      if (isForCaller && (first === undefined || name < first)) first = name;
    }
    return first ?? skill;
  }

  /**
   * A record holds while the daemon that wrote it lives. A `faulty` one holds while any daemon does, since another
   * will take the skill over and it should not be used meanwhile.
   * @param {SkillRecord} record
   * @param {number} now
   */
  #isCurrent(record, now) {
    if (record.status === "faulty") return this.hasLiveNode(now);
    return now < (this.#heartbeats.get(record.node)?.expires ?? 0);
  }

  /**
   * @param {string} skill
   * @param {number} now
   */
  #grantTrial(skill, now) {
    const trial = this.#trials.get(skill);
    if (trial?.outcome === "ok") return true;
    if (!trial || now < trial.nextGrant) return false;
    trial.nextGrant = now + trial.gap;
    trial.gap = Math.min(trial.gap * 2, LONGEST_TRIAL_GAP_MS);
    return true;
  }
}

// What `connect` returns. It joins the view, the reporter and the skills to one link, and reads the clock for them.

import { Feed } from "./feed.js";
import { defineSkill } from "./manifest.js";
import { Reporter } from "./reporter.js";
import { Service } from "./service.js";
import { View } from "./view.js";
import { atMost, deferred } from "./wait.js";

/** @import { Health, Outcome, ReportDetails, SkillOptions } from "../index.js" */
/** @import { Link } from "./link.js" */
/** @import { Names } from "./names.js" */

/** How long a new client waits for all records before it starts with every skill unknown. */
const FIRST_VIEW_WAIT_MS = 3000;
/** Heartbeats expire without any message, so `changed` returns at least this often. */
const MAX_CHANGE_WAIT_MS = 1000;
const CLOSE_WAIT_MS = 1000;
const OUTCOMES = ["ok", "error", "param_error"];

/** @implements {Health} */
export class Client {
  #view = new View();
  #link;
  #names;
  #name;
  #feed;
  #reporter;
  /** @type {Map<string, Service>} */
  #services = new Map();
  /** @type {ReturnType<typeof deferred> | undefined} */
  #change;
  /** @type {Promise<void> | undefined} */
  #closing;

  /**
   * @param {Link} link
   * @param {Names} names
   * @param {string} name
   */
  constructor(link, names, name) {
    this.#link = link;
    this.#names = names;
    this.#name = name;
    this.#reporter = new Reporter(link, names.reportSubject, name);
    this.#feed = new Feed(this.#view, names, () => this.#noteChange());
    link.onSession((session) => this.#feed.run(session));
  }

  /** Waits for the records, unless it is clear that none will come now. */
  firstView() {
    return atMost(FIRST_VIEW_WAIT_MS, Promise.race([this.#feed.firstView.promise, this.#link.unreachable.promise]));
  }

  /**
   * @template {string} Name
   * @param {Iterable<Name>} candidates
   */
  rank(candidates) {
    return this.#view.rank(listOfNames(candidates), performance.now());
  }

  /** @param {string} skill */
  lookup(skill) {
    return this.#view.lookup(skill, performance.now());
  }

  /**
   * @param {string} skill
   * @param {string} caller
   */
  pick(skill, caller) {
    return this.#view.pick(skill, caller, performance.now());
  }

  skills() {
    return this.#view.skills();
  }

  isLive() {
    return this.#view.hasLiveNode(performance.now());
  }

  changed() {
    if (!this.#change) {
      const change = deferred();
      this.#change = change;
      atMost(MAX_CHANGE_WAIT_MS, change.promise).then(() => this.#change === change && this.#noteChange());
    }
    return this.#change.promise;
  }

  /**
   * @param {string} skill
   * @param {Outcome} outcome
   * @param {number | null} [latencyMs]
   * @param {ReportDetails} [details]
   */
  report(skill, outcome, latencyMs, details) {
    // This is often called while an error is being handled, where another would hide the first.
    if (typeof skill !== "string" || !OUTCOMES.includes(outcome)) {
      return this.#link.warn(`a report was dropped: it takes a skill's name and then one of ${OUTCOMES.join(", ")}`);
    }
    this.#view.noteCall(skill, outcome);
    this.#reporter.report(skill, outcome, latencyMs, details);
    const avoided = this.#view.takeAvoided(skill);
    if (avoided.length > 0) this.#reporter.avoided(avoided);
  }

  /** @param {Iterable<string>} skills */
  avoided(skills) {
    this.#reporter.avoided(listOfNames(skills));
  }

  /** @param {string} skill */
  failedOver(skill) {
    this.#reporter.failedOver(skill);
  }

  /** @param {Iterable<string>} skills */
  offered(skills) {
    this.#reporter.offered(listOfNames(skills));
  }

  flush() {
    return this.#reporter.flush();
  }

  /**
   * @template Input, Result
   * @param {(input: Input) => Result} run
   * @param {SkillOptions<Input>} [options]
   */
  skill(run, options = {}) {
    if (this.#closing) throw new Error("this client is closed");
    const skill = defineSkill(run, options);
    if (this.#services.has(skill.name)) throw new TypeError(`this client already serves a skill named ${skill.name}`);
    this.#services.set(skill.name, new Service(this.#link, this.#names, this.#name, skill));
    return run;
  }

  close() {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close() {
    await Promise.all([...this.#services.values()].map((service) => service.stop()));
    this.#reporter.leave();
    await this.flush();
    await atMost(CLOSE_WAIT_MS, this.#link.close());
  }

  #noteChange() {
    this.#change?.resolve();
    this.#change = undefined;
  }
}

/**
 * A string is iterable too, and would be taken for a list of letters.
 * @template {string} Name
 * @param {Iterable<Name>} names
 */
function listOfNames(names) {
  if (typeof names === "string") throw new TypeError("expected a list of skills' names, and not one name");
  return names;
}

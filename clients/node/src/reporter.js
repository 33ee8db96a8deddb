// Tells the daemon of a router's real calls, and that it is there, without ever making the router wait.
//
// Reports are best effort: they are dropped when memory is full or NATS is down, and never retried.

import { randomBytes } from "node:crypto";
import { Batch } from "./batch.js";
import { writeNow } from "./dial.js";
import { atMost } from "./wait.js";

/** @import { Outcome, ReportDetails } from "../index.js" */
/** @import { Link } from "./link.js" */

const BATCH_PERIOD_MS = 200;
const PRESENCE_PERIOD_MS = 3000;
const FLUSH_TIMEOUT_MS = 1000;

export class Reporter {
  /** @type {Set<Reporter>} Those with a batch to send, which they do at the latest when the process ends. */
  static #waiting = new Set();
  /** @type {Set<Reporter>} Those that have yet to say that they have left. */
  static #present = new Set();
  static {
    process.on("beforeExit", () => {
      for (const reporter of Reporter.#waiting) reporter.flush();
    });
    process.on("exit", () => {
      for (const reporter of Reporter.#waiting) reporter.#send(true);
      for (const reporter of Reporter.#present) reporter.leave(true);
    });
  }

  #link;
  #subject;
  #router;
  /** It tells this client from others with the same name. */
  #instance = randomBytes(8).toString("hex");
  #presenceTimer;
  /** @type {Batch | undefined} */
  #batch;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;

  /**
   * @param {Link} link
   * @param {string} subject
   * @param {string} router
   */
  constructor(link, subject, router) {
    this.#link = link;
    this.#subject = subject;
    this.#router = router;
    this.#presenceTimer = setInterval(() => this.#sendPresence(), PRESENCE_PERIOD_MS).unref();
    Reporter.#present.add(this);
    link.onSession(() => this.#sendPresence());
  }

  /**
   * @param {string} skill
   * @param {Outcome} outcome
   * @param {number | null} [latencyMs]
   * @param {ReportDetails} [details]
   */
  report(skill, outcome, latencyMs, details) {
    this.#openBatch().addCall(skill, outcome, latencyMs, details);
  }

  /** @param {Iterable<string>} skills */
  offered(skills) {
    this.#openBatch().addOffers(skills);
  }

  /** @param {Iterable<string>} skills */
  avoided(skills) {
    this.#openBatch().addAvoided(skills);
  }

  /** @param {string} skill */
  failedOver(skill) {
    this.#openBatch().addFailedOver(skill);
  }

  /** The last batch goes first, since a report after the goodbye would list the router again. */
  leave(isExiting = false) {
    clearInterval(this.#presenceTimer);
    Reporter.#present.delete(this);
    this.#send();
    this.#sendPresence(isExiting);
  }

  async flush() {
    this.#send();
    const connection = this.#link.session?.connection;
    if (connection) await atMost(FLUSH_TIMEOUT_MS, connection.flush());
  }

  #openBatch() {
    if (!this.#batch) {
      this.#batch = new Batch();
      this.#timer = setTimeout(() => this.#send(), BATCH_PERIOD_MS).unref();
      Reporter.#waiting.add(this);
    }
    return this.#batch;
  }

  #send(isExiting = false) {
    const batch = this.#batch;
    this.#batch = undefined;
    clearTimeout(this.#timer);
    Reporter.#waiting.delete(this);
    if (batch) this.#publish(batch.messages(this.#router), isExiting);
  }

  #sendPresence(isExiting = false) {
    const presence = { instance: this.#instance, leaving: !Reporter.#present.has(this) };
    this.#publish([JSON.stringify({ router: this.#router, calls: [], offered: {}, presence })], isExiting);
  }

  /**
   * @param {string[]} messages
   * @param {boolean} isExiting
   */
  #publish(messages, isExiting) {
    // Without a connection they are dropped, because old failures that were sent later would pass for new ones.
    const connection = this.#link.session?.connection;
    if (!connection) return;
    try {
      for (const message of messages) connection.publish(this.#subject, message);
      if (isExiting) writeNow(connection);
    } catch {
      // The connection is closing.
    }
  }
}

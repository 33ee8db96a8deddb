// Tells the daemon of a router's real calls, without ever making the router wait.
//
// Reports are best effort: they are dropped when memory is full or NATS is down, and never retried.

import { Batch } from "./batch.js";
import { writeNow } from "./dial.js";
import { atMost } from "./wait.js";

/** @import { Outcome, ReportDetails } from "../index.js" */
/** @import { Link } from "./link.js" */

const BATCH_PERIOD_MS = 200;
const FLUSH_TIMEOUT_MS = 1000;

export class Reporter {
  /** @type {Set<Reporter>} Those with a batch to send, which they do at the latest when the process ends. */
  static #waiting = new Set();
  static {
    process.on("beforeExit", () => {
      for (const reporter of Reporter.#waiting) reporter.flush();
    });
    process.on("exit", () => {
      for (const reporter of Reporter.#waiting) reporter.#send(true);
    });
  }

  #link;
  #subject;
  #router;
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
    // Without a connection the batch is dropped, because old failures that were sent later would pass for new ones.
    const connection = this.#link.session?.connection;
    if (!batch || !connection) return;
    try {
      for (const message of batch.messages(this.#router)) connection.publish(this.#subject, message);
      if (isExiting) writeNow(connection);
    } catch {
      // The connection is closing.
    }
  }
}

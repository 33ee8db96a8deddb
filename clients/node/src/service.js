// Serves one skill as an instance of a service in the NATS service API (ADR-32).

import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { headers } from "@nats-io/transport-node";
import { ParamError } from "./blame.js";
import { describe } from "./redact.js";
import { atMost, deferred } from "./wait.js";

/** @import { Msg, Subscription } from "@nats-io/transport-node" */
/** @import { Link, Session } from "./link.js" */
/** @import { Skill } from "./manifest.js" */
/** @import { Names } from "./names.js" */

const QUEUE_GROUP = "q";
/** Calls beyond the skill's concurrency wait, up to this many. */
const MAX_WAITING = 1000;
/** A call that has waited this long is not run, since its caller has probably given up. */
const MAX_WAIT_MS = 10_000;
/** How long `stop` waits for the calls that were already accepted. */
const STOP_WAIT_MS = 10_000;
const KEEP_ALIVE_MS = 3_600_000;

export class Service {
  #skill;
  #warn;
  #identity;
  #endpoint;
  #started = new Date().toISOString();
  #stats = { num_requests: 0, num_errors: 0, last_error: "", processing_time: 0 };
  /** @type {Subscription[]} */
  #subscriptions = [];
  /** @type {{request: Msg, since: number}[]} */
  #waiting = [];
  #running = 0;
  #isStopped = false;
  /** Called when no call is left. */
  #onIdle = () => {};
  /** Nothing else in the package keeps the process alive. */
  #keepAlive = setInterval(() => {}, KEEP_ALIVE_MS);

  /**
   * @param {Link} link
   * @param {Names} names
   * @param {string} owner
   * @param {Skill} skill
   */
  constructor(link, names, owner, skill) {
    this.#skill = skill;
    this.#warn = link.warn;
    this.#identity = {
      name: names.prefix,
      id: randomUUID().replaceAll("-", ""),
      version: "1.0.0",
      metadata: { "skillwatch.v": "1", "skillwatch.owner": owner, "skillwatch.manifest": skill.manifest },
    };
    const subject = names.skillSubject(skill.name, skill.revision);
    this.#endpoint = { name: "call", subject, queue_group: QUEUE_GROUP };
    link.onSession((session) => this.#subscribe(session));
  }

  /** Takes no more calls, and waits for those that it has. */
  async stop() {
    this.#isStopped = true;
    // Calls that the server has already sent still arrive.
    const finish = async () => {
      await Promise.allSettled(this.#subscriptions.map((subscription) => subscription.drain()));
      const idle = deferred();
      this.#onIdle = idle.resolve;
      if (this.#running > 0) await idle.promise;
    };
    await atMost(STOP_WAIT_MS, finish());
    clearInterval(this.#keepAlive);
  }

  /** @param {Session} session */
  #subscribe({ connection, ended }) {
    if (this.#isStopped) return;
    /** @type {Subscription[]} */
    const subscriptions = [];
    this.#subscriptions = subscriptions;
    // Each skill adds a listener, and Node would warn of a leak at the eleventh.
    setMaxListeners(0, ended);
    ended.addEventListener("abort", () => {
      for (const subscription of subscriptions) subscription.unsubscribe();
    });
    /** @type {(subject: string, handle: (request: Msg) => void, queue?: string) => void} */
    const listen = (subject, handle, queue) => {
      const callback = (/** @type {Error | null} */ error, /** @type {Msg} */ request) =>
        error ? this.#warn(`cannot serve ${this.#skill.name}: this NATS user may not subscribe`) : handle(request);
      subscriptions.push(connection.subscribe(subject, { callback, queue }));
    };

    listen(this.#endpoint.subject, (request) => this.#accept(request), QUEUE_GROUP);
    const { name, id } = this.#identity;
    for (const verb of ["PING", "INFO", "STATS"]) {
      for (const subject of [`$SRV.${verb}`, `$SRV.${verb}.${name}`, `$SRV.${verb}.${name}.${id}`]) {
        listen(subject, (request) => respond(request, JSON.stringify(this.#describe(verb))));
      }
    }
  }

  /** @param {string} verb */
  #describe(verb) {
    const common = { type: `io.nats.micro.v1.${verb.toLowerCase()}_response`, ...this.#identity };
    if (verb === "PING") return common;
    if (verb === "INFO") return { ...common, description: this.#skill.description, endpoints: [this.#endpoint] };
    const average = Math.round(this.#stats.processing_time / (this.#stats.num_requests || 1));
    const endpoint = { ...this.#endpoint, ...this.#stats, average_processing_time: average };
    return { ...common, started: this.#started, endpoints: [endpoint] };
  }

  /** @param {Msg} request */
  #accept(request) {
    this.#stats.num_requests++;
    if (this.#waiting.length >= MAX_WAITING) return this.#refuse(request, 503, "too many calls are waiting");
    this.#waiting.push({ request, since: performance.now() });
    if (this.#running < this.#skill.concurrency) this.#work();
  }

  /** Answers calls until none is waiting. */
  async #work() {
    this.#running++;
    for (let next = this.#waiting.shift(); next; next = this.#waiting.shift()) {
      if (performance.now() - next.since > MAX_WAIT_MS) this.#refuse(next.request, 503, "the call waited too long");
      else await this.#answer(next.request);
    }
    if (--this.#running === 0) this.#onIdle();
  }

  /** @param {Msg} request */
  async #answer(request) {
    const began = performance.now();
    try {
      const result = await this.#skill.call(paramsIn(request));
      // This throws for a result that is not JSON or is larger than the server allows, and the caller is told so.
      request.respond(JSON.stringify(result) ?? "null");
    } catch (error) {
      this.#refuse(request, error instanceof ParamError ? 400 : 500, error);
    }
    this.#stats.processing_time += Math.round((performance.now() - began) * 1e6);
  }

  /**
   * @param {Msg} request
   * @param {number} code
   * @param {unknown} error
   */
  #refuse(request, code, error) {
    const text = describe(error) || "the function failed";
    this.#stats.num_errors++;
    this.#stats.last_error = text;
    const fields = headers();
    fields.set("Nats-Service-Error", text);
    fields.set("Nats-Service-Error-Code", String(code));
    respond(request, "", { headers: fields });
  }
}

/** @param {Msg} request */
function paramsIn(request) {
  try {
    return request.data.length > 0 ? request.json() : {};
  } catch {
    throw new ParamError("the parameters must be JSON");
  }
}

/**
 * @param {Msg} request
 * @param {Parameters<Msg["respond"]>} reply
 */
function respond(request, ...reply) {
  try {
    request.respond(...reply);
  } catch {
    // The connection has closed since the request came.
  }
}

// A watch on a NATS key-value bucket that can tell when it has stopped following that bucket.
//
// It asks JetStream for a consumer itself, because the watch of @nats-io/kv has a timer that keeps a process alive.

import { randomUUID } from "node:crypto";
import { createInbox } from "@nats-io/transport-node";
import { pause } from "./wait.js";

/** @import { Msg, NatsConnection } from "@nats-io/transport-node" */
/**
 * @typedef {object} StreamInfo
 * @property {string} created
 * @property {{max_age: number, num_replicas: number}} config
 * @property {{messages: number, last_seq: number}} state
 * @property {{replicas?: {offline?: boolean, active: number}[]}} [cluster]
 */
/**
 * @typedef {object} Reader
 * @property {(key: string, value: Msg | undefined) => void} entry Takes a put, or with no value a delete.
 * @property {() => void} caughtUp All the values that the bucket held at the start have been received.
 * @property {() => void} broken
 */

export const AUDIT_PERIOD_MS = 2000;
const NANOS_PER_MS = 1e6;
/** How many attempts to start a watch may run side by side on a cluster, and the time between their starts. */
const HEDGED_ATTEMPTS = 4;
const HEDGE_DELAY_MS = 400;
/** How long the server keeps a consumer that nobody listens to. */
const INACTIVE_MS = 10_000;
const IDLE_HEARTBEAT_MS = 5000;

export class BucketWatch {
  #connection;
  #api;
  #bucket;
  /** @type {StreamInfo | undefined} The bucket's stream as it was at the last audit. */
  #audited;
  /** The revision of the last entry that was received. */
  #revision = 0;
  /** @type {number | undefined} What the revision was at the last audit, if the bucket had later entries then. */
  #laggingAt;
  /** @type {Map<string, {unsubscribe(): void}>} The subscription of each attempt, by its inbox. */
  #attempts = new Map();
  /** @type {string | undefined} The inbox of the attempt that was answered first. */
  #chosen;
  #isStopped = false;

  /**
   * @param {NatsConnection} connection
   * @param {string} api What the subjects of JetStream's API start with.
   * @param {string} bucket
   */
  constructor(connection, api, bucket) {
    this.#connection = connection;
    this.#api = api;
    this.#bucket = bucket;
  }

  /** Whether the bucket is kept on several servers of a cluster. */
  get isReplicated() {
    return (this.#audited?.config.num_replicas ?? 1) > 1;
  }

  /** Whether one of the bucket's replicas was offline or silent at the last audit. */
  get isMissingAReplica() {
    const followers = this.#audited?.cluster?.replicas ?? [];
    const live = followers.filter(({ offline, active }) => !offline && active <= AUDIT_PERIOD_MS * NANOS_PER_MS);
    // The leader is not listed among them.
    return 1 + live.length < (this.#audited?.config.num_replicas ?? 1);
  }

  /**
   * Fails if the bucket is missing or was replaced, or if the watch was behind at the last audit and has received
   * nothing since. Call it once before `start`.
   */
  async audit() {
    const now = /** @type {StreamInfo} */ (await this.#ask(`STREAM.INFO.KV_${this.#bucket}`));
    const before = this.#audited ?? now;
    // A delete leaves a marker, so only a purge or an expiry lowers the count of messages.
    const wasPurged = !now.config.max_age && now.state.messages < before.state.messages;
    if (now.created !== before.created || wasPurged || this.#laggingAt === this.#revision) {
      throw new Error("the bucket was replaced, or the watch is stuck");
    }
    const isLagging = this.#chosen && now.state.messages > 0 && this.#revision < now.state.last_seq;
    this.#laggingAt = isLagging ? this.#revision : undefined;
    this.#audited = now;
  }

  /**
   * Starts with the latest value of each key.
   * @param {Reader} reader
   */
  async start(reader) {
    // A cluster may place the watch on a server that is down, and then never answers. So the request is hedged: more
    // attempts start after a delay, and the first to succeed is used.
    const attempts = Array.from({ length: this.isReplicated ? HEDGED_ATTEMPTS : 1 }, async (_, number) => {
      if (number > 0) await pause(HEDGE_DELAY_MS * number);
      if (!this.#chosen && !this.#isStopped) await this.#attempt(reader);
    });
    await Promise.any(attempts);
  }

  stop() {
    this.#isStopped = true;
    for (const subscription of this.#attempts.values()) subscription.unsubscribe();
  }

  /** @param {Reader} reader */
  async #attempt(reader) {
    const { options } = /** @type {{options?: {inboxPrefix?: string}}} */ (this.#connection);
    const inbox = createInbox(options?.inboxPrefix);
    const keys = `$KV.${this.#bucket}.`;
    const lastAtStart = this.#audited?.state.last_seq ?? 0;
    let received = 0;
    const receive = (/** @type {Msg} */ message) => {
      if (message.headers?.code) return this.#answerControl(message);
      if (!this.#choose(inbox)) return;
      const { revision, sequence, pending } = positionOf(message);
      if (sequence !== ++received) return reader.broken();
      this.#revision = revision;
      const isDeleted = ["DEL", "PURGE"].includes(message.headers?.get("KV-Operation") ?? "");
      reader.entry(message.subject.slice(keys.length), isDeleted ? undefined : message);
      if (pending === 0 || revision >= lastAtStart) reader.caughtUp();
    };
    const subscription = this.#connection.subscribe(inbox, {
      callback: (error, message) => (error ? reader.broken() : receive(message)),
    });
    this.#attempts.set(inbox, subscription);

    const [stream, name] = [`KV_${this.#bucket}`, randomUUID()];
    const config = {
      name,
      deliver_subject: inbox,
      deliver_policy: "last_per_subject",
      filter_subject: `${keys}>`,
      ack_policy: "none",
      max_deliver: 1,
      flow_control: true,
      idle_heartbeat: IDLE_HEARTBEAT_MS * NANOS_PER_MS,
      inactive_threshold: INACTIVE_MS * NANOS_PER_MS,
      num_replicas: 1,
      mem_storage: true,
    };
    const created = await this.#ask(`CONSUMER.CREATE.${stream}.${name}.${keys}>`, { stream_name: stream, config });
    const consumer = /** @type {{num_pending: number, delivered: {consumer_seq: number}}} */ (created);
    // An empty bucket sends nothing that would say so.
    if (this.#choose(inbox) && consumer.num_pending + consumer.delivered.consumer_seq === 0) reader.caughtUp();
  }

  /**
   * Whether the attempt with this inbox is the one to use. The first that is heard from is, and the others are ended.
   * @param {string} inbox
   */
  #choose(inbox) {
    if (!this.#chosen) {
      this.#chosen = inbox;
      for (const [other, subscription] of this.#attempts) if (other !== inbox) subscription.unsubscribe();
    }
    return this.#chosen === inbox && !this.#isStopped;
  }

  /**
   * Answers flow control, without which the server sends no more.
   * @param {Msg} message
   */
  #answerControl(message) {
    const subject = message.reply || message.headers?.get("Nats-Consumer-Stalled");
    if (subject && !this.#connection.isDraining()) this.#connection.publish(subject);
  }

  /**
   * @param {string} operation
   * @param {object} [request]
   * @returns {Promise<unknown>}
   */
  async #ask(operation, request) {
    const body = request && JSON.stringify(request);
    const reply = await this.#connection.request(`${this.#api}.${operation}`, body, { timeout: AUDIT_PERIOD_MS });
    const answer = /** @type {{error?: {description: string}}} */ (reply.json());
    if (answer.error) throw new Error(answer.error.description);
    return answer;
  }
}

/**
 * Where a message stands in its stream and its consumer. JetStream says so in the reply subject, which may also have
 * a domain and an account near its start.
 * @param {Msg} message
 */
function positionOf(message) {
  const tokens = (message.reply ?? "").split(".");
  const first = tokens.length === 9 ? 5 : 7;
  return { revision: Number(tokens[first]), sequence: Number(tokens[first + 1]), pending: Number(tokens[first + 3]) };
}

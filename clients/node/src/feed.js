// Keeps a view current from the bucket of records and the bucket of heartbeats.
//
// It starts over whenever a watch may have missed something. It only carries entries into the view, which decides what
// they mean.

import { AUDIT_PERIOD_MS, BucketWatch } from "./bucket.js";
import { decodeKey } from "./names.js";
import { isRecord } from "./view.js";
import { deferred, pause } from "./wait.js";

/** @import { Msg } from "@nats-io/transport-node" */
/** @import { Session } from "./link.js" */
/** @import { Names } from "./names.js" */
/** @import { View } from "./view.js" */

const RETRY_WAIT_MS = 250;
/**
 * After a bucket is lost, every daemon notices within this time, and writes no heartbeat until it has put all its
 * records back. So a later heartbeat shows that the bucket is complete again.
 */
const REFILL_WAIT_MS = 5000;

export class Feed {
  /** Resolves once the view has all records and heartbeats, or the first attempt to get them has failed. */
  firstView = deferred();
  #view;
  #names;
  #onChange;
  #isReplicated = false;

  /**
   * @param {View} view
   * @param {Names} names
   * @param {() => void} onChange
   */
  constructor(view, names, onChange) {
    this.#view = view;
    this.#names = names;
    this.#onChange = onChange;
  }

  /**
   * Runs until the session ends, and never rejects.
   * @param {Session} session
   */
  async run({ connection, ended }) {
    while (!ended.aborted) {
      const statuses = new BucketWatch(connection, this.#names.api, this.#names.statusBucket);
      const nodes = new BucketWatch(connection, this.#names.api, this.#names.nodeBucket);
      const broken = new AbortController();
      const over = deferred();
      const stop = () => {
        broken.abort();
        over.resolve();
      };
      ended.addEventListener("abort", stop);
      this.#follow(statuses, nodes, broken.signal, stop).catch(stop);
      await over.promise;
      ended.removeEventListener("abort", stop);
      statuses.stop();
      nodes.stop();
      // On a cluster, a broken watch most likely means that a server was lost.
      if (this.#isReplicated) this.#view.expectElections(performance.now());
      else this.firstView.resolve();
      await pause(RETRY_WAIT_MS);
    }
  }

  /**
   * Follows both buckets until something goes wrong.
   * @param {BucketWatch} statuses
   * @param {BucketWatch} nodes
   * @param {AbortSignal} stopped
   * @param {() => void} stop
   */
  async #follow(statuses, nodes, stopped, stop) {
    await Promise.all([statuses.audit(), nodes.audit()]);
    stopped.throwIfAborted();
    this.#isReplicated = nodes.isReplicated;
    this.#view.beginNewWatch();

    // Records are read before any heartbeat, which would otherwise make outdated ones valid.
    const recordsRead = deferred();
    const readHeartbeats = async () => {
      await recordsRead.promise;
      const began = performance.now();
      await nodes.start({
        entry: (key, value) => this.#applyHeartbeat(key, value, began),
        caughtUp: this.firstView.resolve,
        broken: stop,
      });
    };
    readHeartbeats().catch(stop);
    await statuses.start({
      entry: (key, value) => this.#applyStatus(key, value),
      caughtUp: recordsRead.resolve,
      broken: stop,
    });

    for (;;) {
      await pause(AUDIT_PERIOD_MS);
      stopped.throwIfAborted();
      await Promise.all([statuses.audit(), nodes.audit()]);
      if (nodes.isMissingAReplica) this.#view.expectElections(performance.now());
    }
  }

  /**
   * @param {string} key
   * @param {Msg | undefined} value
   */
  #applyStatus(key, value) {
    const skill = decodeKey(key);
    if (skill === undefined) return;
    if (value) {
      const record = jsonIn(value);
      if (isRecord(record) && record.skill === skill) this.#view.put(record);
    } else {
      this.#view.remove(skill);
    }
    this.#onChange();
  }

  /**
   * @param {string} key
   * @param {Msg | undefined} value
   * @param {number} began When the watch began.
   */
  #applyHeartbeat(key, value, began) {
    const node = decodeKey(key);
    if (node === undefined) return;
    const now = performance.now();
    if (value) this.#view.heartbeat(node, now);
    else this.#view.nodeLeft(node);
    if (value && now - began > REFILL_WAIT_MS) this.#view.dropUnconfirmed();
    this.#onChange();
  }
}

/**
 * @param {Msg} message
 * @returns {unknown}
 */
function jsonIn(message) {
  try {
    return message.json();
  } catch {
    return undefined;
  }
}

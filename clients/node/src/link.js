// Keeps a connection to NATS, and tells its users each time that there is a new one.
//
// After a server's restart an old watch can replay or skip entries. So everything that subscribes does so for one
// session, which is the time between a connect and the next disconnect.

import { dial, peersOf } from "./dial.js";
import { describe } from "./redact.js";
import { deferred, pause } from "./wait.js";

/** @import { NatsConnection } from "@nats-io/transport-node" */
/** @typedef {{connection: NatsConnection, ended: AbortSignal}} Session */

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 1000;
/** A server whose machine has died closes no connection, and is left after three pings go unanswered. */
const PING_EVERY_MS = 2000;
const MAX_UNANSWERED_PINGS = 3;

export class Link {
  /** @type {Session | undefined} */
  session;
  /** Resolves once every server has been tried in vain. */
  unreachable = deferred();
  /** @type {((session: Session) => void)[]} */
  #users = [];
  #ending = new AbortController();
  #isClosed = false;
  /** @type {NatsConnection | undefined} */
  #dialed;

  /** @param {(message: string) => void} warn */
  constructor(warn) {
    this.warn = warn;
  }

  /**
   * Calls `user` with the present session, if there is one, and with each later one.
   * @param {(session: Session) => void} user
   */
  onSession(user) {
    this.#users.push(user);
    if (this.session) this.#call(user, this.session);
  }

  /**
   * Follows a connection of the user's, which does its own reconnecting.
   * @param {NatsConnection} connection
   */
  async adopt(connection) {
    if (connection.isClosed()) return this.unreachable.resolve();
    this.#begin(connection);
    for await (const status of connection.status()) {
      if (this.#isClosed) break;
      if (status.type === "disconnect") this.#end();
      if (status.type === "reconnect") this.#begin(connection);
    }
    this.#end();
  }

  /**
   * Connects to any of the servers, again and again until `close`.
   * @param {URL[]} urls
   * @param {object} options
   */
  async keepDialing(urls, options) {
    let pool = urls;
    let failures = 0;
    for (let turn = Math.floor(Math.random() * urls.length); !this.#isClosed; turn++) {
      const url = /** @type {URL} */ (pool[turn % pool.length]);
      try {
        const connection = await dial(url, options, this.warn);
        failures = 0;
        // A connection forgets the cluster's other servers when it closes, so they are noted while it lives.
        await this.#use(connection, () => {
          pool = [...new Map([...peersOf(connection, url), ...urls].map((peer) => [peer.host, peer])).values()];
        });
      } catch (error) {
        failures++;
        if (failures === pool.length && !this.#dialed) {
          this.warn(`cannot connect to ${url.host} (${describe(error)}), so all skills are unknown for now`);
          this.unreachable.resolve();
        }
      }
      await pause(Math.min(FIRST_RETRY_MS * 2 ** Math.floor(failures / pool.length), LONGEST_RETRY_MS));
    }
  }

  async close() {
    this.#isClosed = true;
    this.#end();
    await this.#dialed?.close();
  }

  /**
   * Makes a session of a connection that was dialed, and waits until it closes.
   * @param {NatsConnection} connection
   * @param {() => void} onAlive Called at the start, and whenever the server has answered a ping.
   */
  async #use(connection, onAlive) {
    if (this.#isClosed) return connection.close();
    this.#dialed = connection;
    let unanswered = 0;
    const lost = deferred();
    const answered = () => {
      unanswered = 0;
      onAlive();
    };
    onAlive();
    const pings = setInterval(() => {
      if (++unanswered > MAX_UNANSWERED_PINGS) lost.resolve();
      else connection.flush().then(answered, () => {});
    }, PING_EVERY_MS).unref();
    this.#begin(connection);
    await Promise.race([connection.closed(), lost.promise]);
    clearInterval(pings);
    this.#end();
    // This is not awaited, because a WebSocket waits to write to a server that may never read.
    connection.close().catch(() => {});
  }

  /** @param {NatsConnection} connection */
  #begin(connection) {
    this.#end();
    this.#ending = new AbortController();
    const session = { connection, ended: this.#ending.signal };
    this.session = session;
    for (const user of this.#users) this.#call(user, session);
  }

  #end() {
    this.session = undefined;
    this.#ending.abort();
  }

  /**
   * @param {(session: Session) => void} user
   * @param {Session} session
   */
  #call(user, session) {
    try {
      user(session);
    } catch {
      // Subscribing fails only on a connection that is closing, and the next session tries again.
    }
  }
}

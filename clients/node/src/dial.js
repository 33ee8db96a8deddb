// Makes one connection to one NATS server, in such a way that it does not keep the process alive.
//
// nats.js has no option for that, so `release` and `writeNow` reach into it. That is why its version is pinned.

import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { createConnection, isIP } from "node:net";
import { connect, wsconnect } from "@nats-io/transport-node";
import { credentialsIn, loginFileOf, readLogin } from "./login.js";

/** @import { Socket } from "node:net" */
/** @import { NatsConnection, NodeConnectionOptions } from "@nats-io/transport-node" */
/**
 * @typedef {object} Internals
 * @property {{heartbeats: {cancel(): void}, transport: {socket: Socket}, flushPending(): void}} protocol
 */

const DIAL_TIMEOUT_MS = 2000;
const MAX_GREETING_LENGTH = 64 << 10;
/** Node's WebSocket hides its socket, but shows it on this channel when it sends the handshake. */
const HANDSHAKE_CHANNEL = "undici:client:sendHeaders";

/**
 * Reads URLs with commas between them. An error does not quote them, as they may hold a password.
 * @param {string} text
 */
export function parseUrls(text) {
  return text.split(",").map((part) => {
    const written = part.includes("://") ? part.trim() : `nats://${part.trim()}`;
    const url = URL.canParse(written) ? new URL(written) : undefined;
    if (!url?.hostname || !["nats:", "tls:", "ws:", "wss:"].includes(url.protocol)) {
      throw new TypeError("not a NATS URL: write nats://HOST:PORT, or tls://, ws:// or wss://");
    }
    if (/%(?![0-9a-f]{2})/i.test(url.username + url.password)) {
      throw new TypeError("write % as %25 in the password of a NATS URL");
    }
    if (isWebSocket(url) && !("WebSocket" in globalThis)) {
      throw new TypeError("a WebSocket URL needs Node 22, or Node 20 with --experimental-websocket");
    }
    if (!isWebSocket(url)) url.port ||= "4222";
    return url;
  });
}

/** @param {URL} url */
function isWebSocket(url) {
  return url.protocol.startsWith("ws");
}

/**
 * @param {URL} url
 * @param {NodeConnectionOptions} own The user's options.
 * @param {(message: string) => void} warn
 */
export async function dial(url, own, warn) {
  /** @type {NodeConnectionOptions} */
  const options = {
    name: "skillwatch client",
    timeout: DIAL_TIMEOUT_MS,
    noAsyncTraces: true,
    ...credentialsIn(url),
    ...own,
    // The library's own retries would keep the process alive, and could not look for new credentials.
    reconnect: false,
    waitOnFirstConnect: false,
  };
  return isWebSocket(url) ? dialWebSocket(url, options) : dialTcp(url, options, warn);
}

/**
 * @param {URL} url
 * @param {NodeConnectionOptions} options
 * @param {(message: string) => void} warn
 */
async function dialTcp(url, options, warn) {
  options.servers = url.host;
  if (url.protocol === "tls:") options.tls ??= {};
  // The library leaves its socket open if a server never greets it, so the server must first greet one of ours.
  const greeting = options.tls?.handshakeFirst ? undefined : await readGreeting(url);

  const isAnonymous = !(options.user || options.token || options.authenticator);
  const file = isAnonymous && url.protocol === "nats:" && loginFileOf(greeting?.serverName);
  if (file) {
    // The private server listens only on IPv4, so the same port on IPv6 belongs to someone else.
    const isLocal = ["127.0.0.1", "localhost"].includes(url.hostname) && greeting?.address === "127.0.0.1";
    const login = isLocal && (await readLogin(file, url.port));
    if (login) Object.assign(options, login, { servers: `127.0.0.1:${url.port}` });
    else warn(`cannot log in with ${JSON.stringify(file)}, so reports will not count and no skill can be announced`);
  }
  const connection = await connect(options);
  release(connection, internalsOf(connection).transport.socket);
  return connection;
}

/**
 * Connects to a server only to read the line with which it greets a client.
 * @param {URL} url
 */
async function readGreeting(url) {
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const socket = createConnection({ host, port: Number(url.port) }).setEncoding("utf8");
  const timer = setTimeout(() => socket.destroy(new Error("it does not answer")), DIAL_TIMEOUT_MS).unref();
  socket.unref();
  try {
    let text = "";
    for await (const chunk of socket) {
      text += chunk;
      const info = /^INFO (.*)\r\n/.exec(text)?.[1];
      if (info) return { serverName: JSON.parse(info).server_name, address: socket.remoteAddress };
      if (text.length > MAX_GREETING_LENGTH) break;
    }
    throw new Error("it is not a NATS server");
  } finally {
    clearTimeout(timer);
    socket.destroy();
  }
}

/**
 * @param {URL} url
 * @param {NodeConnectionOptions} options
 */
async function dialWebSocket(url, options) {
  /** @type {Socket | undefined} */
  let socket;
  const noteSocket = (/** @type {unknown} */ message) => {
    const sent = /** @type {{request: {origin: string, upgrade: unknown}, socket: Socket}} */ (message);
    if (sent.request.upgrade && new URL(sent.request.origin).host === url.host) socket ??= sent.socket;
  };
  subscribe(HANDSHAKE_CHANNEL, noteSocket);
  try {
    const connection = await wsconnect({ ...options, servers: `${url.origin}${url.pathname}${url.search}` });
    release(connection, socket);
    return connection;
  } catch (error) {
    socket?.destroy();
    throw error;
  } finally {
    unsubscribe(HANDSHAKE_CHANNEL, noteSocket);
  }
}

/**
 * The other servers of the cluster that a connection to `url` has heard of.
 * @param {NatsConnection} connection
 * @param {URL} url
 */
export function peersOf(connection, url) {
  // Servers are announced by address, which a certificate for a name does not cover.
  const needsName = (connection.info?.tls_required || url.protocol === "wss:") && !isIP(url.hostname);
  const hosts = needsName ? [] : (connection.info?.connect_urls ?? []);
  return hosts.map((host) => Object.assign(new URL(url), { host }));
}

/**
 * Lets the process end while the connection is open. The library's pings stop, so the caller must send its own.
 * @param {NatsConnection} connection
 * @param {Socket | undefined} socket
 */
function release(connection, socket) {
  internalsOf(connection).heartbeats.cancel();
  socket?.unref();
}

/**
 * Writes what was published to the socket at once. The library would do so in a microtask, and none runs after `exit`.
 * @param {NatsConnection} connection
 */
export function writeNow(connection) {
  internalsOf(connection).flushPending();
}

/** @param {NatsConnection} connection */
function internalsOf(connection) {
  return /** @type {NatsConnection & Internals} */ (connection).protocol;
}

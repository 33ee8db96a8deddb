// The package's entry: `connect`, which checks its arguments and puts a client together.

import { hostname } from "node:os";
import { basename, extname } from "node:path";
import { Client } from "./client.js";
import { parseUrls } from "./dial.js";
import { Link } from "./link.js";
import { Names } from "./names.js";

export { ParamError } from "./blame.js";

/** @import { ConnectOptions, Health, OwnConnection } from "../index.js" */
/** @import { NatsConnection } from "@nats-io/transport-node" */

const PRIVATE_SERVER = "nats://127.0.0.1:14222";

/**
 * @param {string | readonly string[] | OwnConnection | ConnectOptions} [to]
 * @param {ConnectOptions} [options]
 * @returns {Promise<Health>}
 */
export async function connect(to, options = {}) {
  if (to instanceof URL) return connect(to.href, options);
  if (to && typeof to === "object" && !("length" in to) && !("publish" in to)) return connect(undefined, to);
  const { name, prefix, domain, nats, log, ...unknown } = options;
  const [misspelt] = Object.keys(unknown);
  if (misspelt) throw new TypeError(`connect has no option "${misspelt}"; it takes a URL and then options`);
  const names = new Names(prefix, domain);
  const warn = warnOnce(log ?? console.warn);
  const link = new Link(warn);
  const isOwn = to && typeof to === "object" && "publish" in to;
  const urls = isOwn ? [] : parseUrls(String(to || process.env.SKILLWATCH_URL || PRIVATE_SERVER));

  const client = new Client(link, names, name || defaultName());
  if (isOwn) link.adopt(/** @type {NatsConnection} */ (to));
  else link.keepDialing(urls, nats ?? {});
  await client.firstView();
  return client;
}

function defaultName() {
  const program = process.argv[1] ?? "node";
  return `${basename(program, extname(program))}@${hostname()}`;
}

/** @param {(message: string) => void} log */
function warnOnce(log) {
  const said = new Set();
  return (/** @type {string} */ message) => {
    if (said.has(message)) return;
    said.add(message);
    try {
      log(`skillwatch: ${message}`);
    } catch {
      // A broken logger must not end the work in the background.
    }
  };
}

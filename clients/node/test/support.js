// Real parts for the tests and the benchmark: a NATS server, a daemon, and programs that use the package.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Kvm } from "@nats-io/kv";
import { connect as connectNats } from "@nats-io/transport-node";
import { connect } from "../src/index.js";
import { encodeKey } from "../src/names.js";

/** @import { ConnectOptions } from "../index.js" */

const DEADLINE_MS = 40_000;
const inRepository = (/** @type {string} */ path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
const PATH = `${inRepository("target/parts/bin")}:${process.env.PATH}`;

/**
 * Polls until `check` gives something, and returns that.
 * @template T
 * @param {string} what
 * @param {() => T | Promise<T>} check
 */
export async function until(what, check) {
  for (const began = performance.now(); performance.now() - began < DEADLINE_MS; await sleep(20)) {
    const found = await Promise.resolve(check()).catch(() => undefined);
    if (found) return /** @type {NonNullable<T>} */ (found);
  }
  throw new Error(`gave up waiting for ${what}`);
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}

/** A folder and a port, and everything that is started on them. */
export class Rig {
  folder = mkdtempSync(`${tmpdir()}/skillwatch-node-`);
  /** @type {string[]} What the clients have logged. */
  warnings = [];
  /** @type {(() => unknown)[]} */
  #cleanups = [];

  /** @param {number} port */
  constructor(port) {
    this.port = port;
    this.url = `nats://127.0.0.1:${port}`;
  }

  /** @param {{after(cleanup: () => unknown): void}} test */
  static async for(test) {
    const rig = new Rig(await freePort());
    test.after(() => rig.stop());
    return rig;
  }

  async stop() {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }

  /**
   * @param {string} program
   * @param {string[]} args
   */
  run(program, args, cwd = this.folder) {
    const child = spawn(program, args, { cwd, env: { ...process.env, PATH, SKILLWATCH_URL: this.url } });
    const exited = once(child, "close");
    const stop = async (/** @type {NodeJS.Signals} */ signal = "SIGTERM") => {
      child.kill(signal);
      child.kill("SIGCONT");
      await exited;
    };
    const running = { child, output: "", stop };
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (running.output += text));
    this.#cleanups.push(stop);
    return running;
  }

  /**
   * Runs a program that has `connect`, with this rig's URL as the default.
   * @param {string} code
   * @param {string[]} [flags]
   */
  script(code, flags = []) {
    const args = [...flags, "--input-type=module", "--eval", `import { connect } from "skillwatch"; ${code}`];
    return this.run(process.execPath, args, inRepository("clients/node"));
  }

  async nats(config = "", port = this.port) {
    const own = `listen: "127.0.0.1:${port}"\nserver_name: s${port}\njetstream { store_dir: "nats-${port}" }`;
    writeFileSync(`${this.folder}/${port}.conf`, `${own}\n${config}`);
    const server = this.run("nats-server", ["-c", `${port}.conf`]);
    await until("NATS to start", () => server.output.includes("Listening for client connections"));
    return server;
  }

  /**
   * Starts the daemon, with its private server on this rig's port.
   * @param {object} config
   * @param {object[]} [skills]
   */
  async daemon(config, skills = []) {
    const listen = `127.0.0.1:${await freePort()}`;
    writeFileSync(`${this.folder}/skills.json`, JSON.stringify(skills));
    const probes = skills.length > 0 ? ["skills.json"] : [];
    const all = { nats: { port: this.port }, listen, probes, defaults: { interval: "1s" }, ...config };
    writeFileSync(`${this.folder}/skillwatch.yaml`, JSON.stringify(all));
    return this.run(process.env.SKILLWATCH ?? inRepository("target/debug/skillwatch"), ["run"]);
  }

  /**
   * @param {ConnectOptions} [options]
   * @param {Parameters<typeof connect>[0]} [to]
   */
  async client(options = {}, to = this.url) {
    const health = await connect(to, { log: (message) => this.warnings.push(message), ...options });
    this.#cleanups.push(() => health.close());
    return health;
  }

  /** @param {import("@nats-io/transport-node").NodeConnectionOptions} [options] */
  async connection(options) {
    const patient = { maxReconnectAttempts: -1, reconnectTimeWait: 50 };
    const connection = await connectNats({ servers: this.url, ...patient, ...options });
    this.#cleanups.push(() => connection.close());
    return connection;
  }

  /** Writes the two buckets as a daemon does, and collects the reports. */
  async publisher({ prefix = "skillwatch", replicas = 1, nats = {} } = {}) {
    const connection = await this.connection(nats);
    const buckets = new Kvm(connection);
    const create = (/** @type {string} */ name, ttl = 0) =>
      until("a bucket", () => buckets.create(`${prefix}_${name}`, { replicas, ttl }));
    const [statuses, nodes] = [await create("status"), await create("nodes", 10_000)];
    const beat = () => nodes.put("a", "{}").catch(() => {});
    const timer = setInterval(beat, 500);
    this.#cleanups.push(() => clearInterval(timer));
    /** @type {{router: string, calls: Record<string, unknown>[], avoided?: object, presence?: {leaving: boolean}}[]} */
    const reports = [];
    connection.subscribe(`${prefix}.report`, { callback: (_, message) => void reports.push(message.json()) });
    await beat();
    /** @type {(skill: string, status: string, more?: object) => Promise<number>} */
    const put = (skill, status, more) => {
      const record = { skill, status, routable: status !== "faulty", node: "a", ...more };
      return statuses.put(encodeKey(skill), JSON.stringify(record));
    };
    return { connection, statuses, put, reports, recreate: () => statuses.destroy().then(() => create("status")) };
  }
}

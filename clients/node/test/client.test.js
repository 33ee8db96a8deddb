// Tests the client against real NATS servers and the real daemon.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { describe, test } from "node:test";
import { connect } from "../src/index.js";
import { freePort, Rig, until } from "./support.js";

/** @import { Health } from "../index.js" */

/** @type {(health: Health, expected: string[]) => Promise<unknown>} */
const untilRanked = (health, expected) =>
  until(`the ranking ${expected}`, () => health.isLive() && `${health.rank(["a", "b"])}` === `${expected}`);

/** @param {ReturnType<Rig["script"]>} script */
async function outputOf(script) {
  await until("the program to end", () => script.child.exitCode !== null && script.child.stdout.closed);
  assert.equal(script.child.exitCode, 0, script.output);
  return script.output;
}

describe("the client", { concurrency: 4 }, () => {
  test("keeps a lost bucket's faults until it is refilled", async (t) => {
    const rig = await Rig.for(t);
    await rig.nats();
    const daemon = await rig.publisher();
    await daemon.put("a", "faulty");
    const health = await rig.client();
    await untilRanked(health, ["b"]);
    await daemon.recreate();
    await daemon.put("b", "degraded");
    await until("the new bucket", () => health.lookup("b").record);
    assert.deepEqual(health.rank(["a", "b"]), ["b"]);
    await untilRanked(health, ["a", "b"]);
    assert.deepEqual(health.skills(), ["b"]);
  });

  test("outlasts the loss of the cluster's server that it was given", async (t) => {
    const rig = await Rig.for(t);
    const ports = [rig.port, await freePort(), await freePort()];
    const routes = [await freePort(), await freePort(), await freePort()];
    const urls = JSON.stringify(routes.map((port) => `nats://127.0.0.1:${port}`));
    const servers = await Promise.all(
      ports.map((port, n) => rig.nats(`cluster { name: c, listen: "127.0.0.1:${routes[n]}", routes: ${urls} }`, port)),
    );
    const daemon = await rig.publisher({ replicas: 3 });
    await until("a put", () => daemon.put("a", "faulty"));
    const health = await rig.client();
    await untilRanked(health, ["b"]);
    await servers[0]?.stop("SIGKILL");
    await until("a put", () => daemon.put("b", "degraded"));
    await until("the change", () => {
      assert.deepEqual(health.rank(["a", "b"]), ["b"]);
      return health.lookup("b").status === "degraded";
    });
  });

  test("logs in to a daemon that starts later, so that reports count", async (t) => {
    const rig = await Rig.for(t);
    const health = await rig.client();
    assert.deepEqual([health.isLive(), health.rank(["a", "b"])], [false, ["a", "b"]]);
    const skills = [{ name: "a", call: { command: ["false"] }, permission: "read_only", params: {} }, { name: "b" }];
    await rig.daemon({}, skills);
    await untilRanked(health, ["b"]);
    await until("reports to count", () => {
      health.report("b", "error", 5, { error: new Error("the disk is full") });
      return health.lookup("b").record?.message?.includes("the disk is full");
    });
    assert.equal(rig.warnings.length, 1);
    assert.match(`${rig.warnings}`, /cannot connect to 127.0.0.1:\d+ .*ECONNREFUSED/);
  });

  test("follows changes, deletes and restarts, and ignores what is no record", async (t) => {
    const rig = await Rig.for(t);
    const server = await rig.nats();
    const daemon = await rig.publisher({ prefix: "other" });
    await daemon.put("a", "faulty");
    const dialing = await rig.client({ prefix: "other" }, `127.0.0.1:${await freePort()}, ${rig.url}`);
    const own = await rig.connection();
    const clients = [dialing, await rig.client({ prefix: "other" }, own)];
    for (const health of clients) await untilRanked(health, ["b"]);

    for (const junk of ["{", "null", '{"skill":"a"}']) await daemon.statuses.put("a", junk);
    await daemon.put("b", "faulty");
    for (const health of clients) await untilRanked(health, []);
    await server.stop();
    await rig.nats();
    await until("a delete", () => daemon.statuses.delete("a").then(() => true));
    for (const health of clients) await untilRanked(health, ["a"]);
    await clients[1]?.close();
    assert.deepEqual([own.isClosed(), rig.warnings], [false, []]);
  });

  test("reads more records than flow control lets through at once", async (t) => {
    const rig = await Rig.for(t);
    await rig.nats();
    const daemon = await rig.publisher();
    const message = "x".repeat(50_000);
    for (let number = 0; number < 200; number++) await daemon.put(`s ${number}`, "normal", { message });
    const health = await rig.client();
    await until("all records", () => health.isLive());
    assert.equal(health.skills().length, 200);
  });

  test("lets a program end, and sends its last reports", async (t) => {
    const rig = await Rig.for(t);
    const wsPort = await freePort();
    await rig.nats(`websocket { listen: "127.0.0.1:${wsPort}", no_tls: true }`);
    const daemon = await rig.publisher();
    await daemon.put("a", "faulty");
    const ways = {
      ends: ["undefined", ""],
      exits: ["undefined", "process.exit()"],
      ws: [`"ws://127.0.0.1:${wsPort}"`],
    };
    for (const [name, [url, end = ""]] of Object.entries(ways)) {
      const code = `const health = await connect(${url}, { name: "${name}" });
        while (!health.isLive()) await health.changed();
        console.log(health.rank(["a", "b"])); health.report("b", "ok", 7); health.offered(["b"]); ${end}`;
      assert.equal(await outputOf(rig.script(code, ["--experimental-websocket", "--no-warnings"])), "[ 'b' ]\n");
      const sent = () => daemon.reports.filter(({ router }) => router === name);
      await until("the goodbye", () => sent().at(-1)?.presence?.leaving);
      const report = sent().find(({ presence }) => !presence);
      const calls = [{ skill: "b", outcome: "ok", latency_ms: 7, count: 1 }];
      assert.deepEqual(report, { router: name, calls, offered: { b: 1 }, avoided: { a: 1 } });
    }
  });

  test("lets a program end while NATS is down, has no buckets or is frozen", async (t) => {
    const rig = await Rig.for(t);
    const code = `const health = await connect({ log() {} }); health.report("a", "error"); await health.flush();
      console.log(health.rank(["a"])); health.report("a", "ok")`;
    assert.equal(await outputOf(rig.script(code)), "[ 'a' ]\n");
    const server = await rig.nats();
    assert.equal(await outputOf(rig.script(code)), "[ 'a' ]\n");
    await rig.publisher();
    const freezing = `const health = await connect(); process.kill(${server.child.pid}, "SIGSTOP");
      await health.changed(); await health.changed(); await health.changed(); health.report("a", "ok")`;
    assert.equal(await outputOf(rig.script(freezing)), "");
    assert.equal(await outputOf(rig.script(code)), "[ 'a' ]\n");
    server.child.kill("SIGCONT");
  });

  test("takes a password from the URL, and never logs it", async (t) => {
    const rig = await Rig.for(t);
    await rig.nats('authorization { user: ada, password: "p@ss" }');
    await rig.publisher({ nats: { user: "ada", pass: "p@ss" } });
    await untilRanked(await rig.client({}, `nats://ada:p%40ss@127.0.0.1:${rig.port}`), ["a", "b"]);
    await rig.client({}, `nats://ada:hunter2@127.0.0.1:${rig.port}`);
    assert.match(await until("a warning", () => rig.warnings[0]), /^(?!.*hunter2).*Authorization/);
  });

  test("keeps a private server's password from a server on another port", async (t) => {
    const rig = await Rig.for(t);
    mkdirSync(`${rig.folder}/state`);
    writeFileSync(`${rig.folder}/state/router.url`, `nats://reporter:secret@127.0.0.1:${await freePort()}`);
    const name = `skillwatch-${Buffer.from(`${rig.folder}/state`).toString("hex")}`;
    await rig.nats(`server_name: "${name}"\nauthorization { user: reporter, password: secret }`);
    await rig.client();
    await until("a refusal", () => rig.warnings.length === 2);
    assert.match(rig.warnings.join("\n"), /cannot log in .*\n.*Authorization/);
  });

  test("refuses a URL or an option that is not valid", async () => {
    for (const url of ["http://127.0.0.1:1", "nats://", "127.0.0.1:1,", "nats://u:100%@127.0.0.1:1"]) {
      await assert.rejects(connect(url), /NATS URL/);
    }
    await assert.rejects(connect("127.0.0.1:1", { prefix: "a.b" }), /the prefix/);
    await assert.rejects(connect("127.0.0.1:1", Object({ domian: "hub" })), /no option "domian"/);
  });
});

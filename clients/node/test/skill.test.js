// Tests functions that are served as skills, over a real NATS server and with the real daemon.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { z } from "zod";
import { ParamError } from "../src/index.js";
import { deferred } from "../src/wait.js";
import { Rig, until } from "./support.js";

/** @import { NatsConnection } from "@nats-io/transport-node" */

/**
 * Finds the one service, and returns what it says of itself and a way to call it.
 * @param {NatsConnection} connection
 */
async function discover(connection) {
  const info = JSON.parse((await until("a service", () => connection.request("$SRV.INFO.skillwatch"))).string());
  const call = async (/** @type {string} */ params) => {
    const reply = await connection.request(info.endpoints[0].subject, params, { timeout: 30_000 });
    const error = reply.headers?.get("Nats-Service-Error");
    return error ? `${reply.headers?.get("Nats-Service-Error-Code")} ${error}` : reply.string();
  };
  return { info, manifest: JSON.parse(info.metadata["skillwatch.manifest"]), call };
}

describe("a function", { concurrency: 4 }, () => {
  test("is probed by the daemon, keeps its program alive, and is unreachable once that ends", async (t) => {
    const rig = await Rig.for(t);
    const program = rig.script(`(await connect()).skill(function add({ a, b }) { return a + b }, {
      description: "Adds two numbers.", permission: "read_only", params: { a: 1, b: 2 }, checks: ["output == 3"] })`);
    await rig.daemon({ sources: { functions: { nats_services: true } } });
    const health = await rig.client();
    await until("it to be normal", () => health.lookup("add").status === "normal");
    await program.stop();
    await until("it to be unreachable", () => health.lookup("add").record?.reason === "unreachable");
  });

  test("is announced when NATS comes up and again after a restart, and checks its parameters", async (t) => {
    const rig = await Rig.for(t);
    const health = await rig.client({ name: "me" });
    const inputSchema = z.object({ a: z.number(), b: z.number().default(1) });
    const divide = health.skill(
      function divide({ a, b }) {
        if (b === 0) throw new ParamError("b is zero");
        if (a < 0) throw new Error("no database\nat postgres://app:hunter2@db");
        return a === 0 ? "x".repeat(2 << 20) : a / b;
      },
      { inputSchema, outputSchema: z.number(), permission: "read_only", triggerKeywords: ["ratio"] },
    );
    assert.equal(divide({ a: 4, b: 2 }), 2);
    const server = await rig.nats();
    const connection = await rig.connection();
    const { info, manifest, call } = await discover(connection);
    assert.match(info.endpoints[0].subject, /^skillwatch\.skill\.divide\.[0-9a-f]{16}$/);
    assert.deepEqual(
      [info.metadata["skillwatch.owner"], manifest.name, manifest.input_schema.required, manifest.trigger_keywords],
      ["me", "divide", ["a"], ["ratio"]],
    );
    assert.equal(await call('{"a": 3}'), "3");
    assert.match(await call('{"a": "3"}'), /^400 a: .*number/);
    assert.equal(await call("{"), "400 the parameters must be JSON");
    assert.equal(await call("[]"), "400 the parameters must be of type object");
    assert.equal(await call('{"a": 1, "b": 0}'), "400 b is zero");
    assert.equal(await call('{"a": -1}'), "500 no database at postgres://[redacted]@db");
    assert.match(await call('{"a": 0}'), /^500 .*payload/);
    const stats = JSON.parse((await connection.request(`$SRV.STATS.skillwatch.${info.id}`)).string()).endpoints[0];
    assert.deepEqual([stats.num_requests, stats.num_errors], [7, 6]);

    await server.stop();
    await rig.nats();
    assert.equal(await (await discover(connection)).call('{"a": 5}'), "5");
  });

  test("runs no more calls at once than it may, and finishes them on close", async (t) => {
    const rig = await Rig.for(t);
    await rig.nats();
    const [health, connection] = [await rig.client(), await rig.connection()];
    const release = deferred();
    let started = 0;
    const wait = async () => {
      started++;
      await release.promise;
    };
    health.skill(wait, { concurrency: 2, inputSchema: { type: "object", properties: { n: { type: "integer" } } } });
    const { call } = await discover(connection);
    assert.equal(await call('{"n": 0.5}'), "400 n must be of type integer");
    const calls = Array.from({ length: 5 }, () => call(""));
    const stats = async () => JSON.parse((await connection.request("$SRV.STATS")).string()).endpoints[0];
    await until("all calls to arrive", async () => (await stats()).num_requests === 6);
    assert.equal(started, 2);
    const closing = health.close();
    release.resolve();
    assert.deepEqual(await Promise.all(calls), Array(5).fill("null"));
    await closing;
    await assert.rejects(call(""), /no responders/);
  });

  test("is refused at once if it cannot be announced", async (t) => {
    const health = await (await Rig.for(t)).client();
    const named = () => 1;
    assert.throws(() => health.skill(() => 1), /has no name/);
    assert.throws(() => health.skill(Object(Math.max)), /as one object/);
    assert.throws(() => health.skill(named, Object({ permision: "read_only" })), /no option "permision"/);
    assert.throws(() => health.skill(named, { inputSchema: { a: z.number() } }), /z\.object/);
    health.skill(named);
    assert.throws(() => health.skill(named), /already serves/);
  });
});

// Runs the rules that all clients share, and checks the pure code that is only this one's.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { z } from "zod";
import { Batch } from "../src/batch.js";
import { blame, ParamError } from "../src/blame.js";
import { decodeKey, encodeKey } from "../src/names.js";
import { describe } from "../src/redact.js";
import { violationOf } from "../src/schema.js";
import { isRecord, View } from "../src/view.js";

const vectors = JSON.parse(readFileSync(new URL("../../vectors.json", import.meta.url), "utf8"));

for (const { name, steps } of vectors.views.cases) {
  test(name, () => {
    const view = new View();
    let now = 0;
    for (const step of steps) {
      const [kind, value] = /** @type {[string, never]} */ (Object.entries(step)[0]);
      const expect = (/** @type {unknown} */ found) =>
        assert.deepEqual(found, step.expect ?? value, `${JSON.stringify(step)} at ${now} ms`);
      /** @type {Record<string, () => unknown>} */
      const actions = {
        at_ms: () => (now = value),
        put: () => {
          const record = { ...vectors.views.record, ...step.put };
          assert(isRecord(record));
          view.put(record);
        },
        remove: () => view.remove(value),
        heartbeat: () => view.heartbeat(value, now),
        node_left: () => view.nodeLeft(value),
        begin_new_watch: () => view.beginNewWatch(),
        drop_unconfirmed: () => view.dropUnconfirmed(),
        expect_elections: () => view.expectElections(now),
        report: () => view.noteCall(value, step.outcome),
        rank: () => expect(view.rank(value, now)),
        take_avoided: () => expect(view.takeAvoided(value)),
        lookup: () => {
          const { status, routable } = view.lookup(value, now);
          expect({ status, routable });
        },
        pick: () => expect(view.pick(value, step.caller, now)),
        is_live: () => expect(view.hasLiveNode(now)),
        skills: () => expect(view.skills()),
      };
      (actions[kind] ?? assert.fail(`a new kind of step: ${kind}`))();
    }
  });
}

test("turns", () => {
  for (const { avoided, failed_over, expect } of vectors.turns.cases) {
    const batch = new Batch();
    for (const skills of avoided) batch.addAvoided(skills);
    for (const skill of failed_over) batch.addFailedOver(skill);
    assert.deepEqual(JSON.parse(`[${batch.messages("router")}]`), expect);
  }
});

test("keys", () => {
  for (const { name, key } of vectors.keys.cases) assert.deepEqual([encodeKey(name), decodeKey(key)], [key, name]);
  for (const key of vectors.keys.invalid) assert.equal(decodeKey(key), undefined, key);
});

test("errors", () => {
  for (const { text, expect } of vectors.errors.cases) assert.equal(describe(text), expect ?? "");
});

test("redaction equals the vectors' own patterns on mixed texts", () => {
  const { blank, patterns, word, cases } = vectors.errors;
  const pieces = cases.flatMap((/** @type {{text: string}} */ { text }) => text.slice(0, 80).toWellFormed().split(" "));
  let seed = 1;
  const piece = () => {
    seed = (seed * 48271) % 2147483647;
    return pieces[seed % pieces.length] + (seed % 3 ? " " : "");
  };
  for (let round = 0; round < 2000; round++) {
    const text = Array.from({ length: 4 }, piece).join("");
    let expected = text.replace(new RegExp(blank, "g"), " ").replace(/^ | $/g, "");
    for (const { pattern, replacement } of patterns) expected = expected.replace(RegExp(pattern, "gi"), replacement);
    const isRandom = (/** @type {string} */ run) => run.length >= 16 && /\d/.test(run) && /\D/.test(run);
    expected = expected.replace(RegExp(word, "g"), (all) => (all.split(/[_+-]/).some(isRandom) ? "[redacted]" : all));
    if (expected.length <= 200) assert.equal(describe(text), expected);
  }
});

test("anything that can be thrown is described", () => {
  const loop = new Error("again");
  loop.cause = loop;
  const unreadable = new Proxy({}, { get: () => assert.fail() });
  const refused = new TypeError("fetch failed", { cause: Object.assign(new Error(""), { code: "ECONNREFUSED" }) });
  assert.deepEqual([loop, unreadable, refused, { status: 7 }, null, Symbol("s"), "\ud83d"].map(describe), [
    "again",
    "",
    "TypeError: fetch failed: ECONNREFUSED",
    '{"status":7}',
    "",
    "Symbol(s)",
    "\ufffd",
  ]);
});

/** @param {Batch} batch */
function sent(batch) {
  const messages = batch.messages("router");
  for (const message of messages) assert(Buffer.byteLength(message) <= vectors.floods.max_message_bytes);
  const reports = messages.map((message) => JSON.parse(message));
  const offered = Object.fromEntries(reports.flatMap((report) => Object.entries(report.offered)));
  return { calls: reports.flatMap((report) => report.calls), offered };
}

test("trace ids", () => {
  const { valid, invalid } = vectors.trace_ids;
  for (const traceId of [...valid, ...invalid]) {
    const batch = new Batch();
    batch.addCall("a", "ok", 1, { traceId });
    assert.equal(sent(batch).calls[0].trace_id, valid.includes(traceId) ? traceId : undefined);
  }
});

for (const { name, calls, offers, expect_calls, expect_offered } of vectors.batches.cases) {
  test(name, () => {
    const batch = new Batch();
    for (const { skill, outcome, latency_ms, error, trace_id, times = 1 } of calls) {
      for (let time = 0; time < times; time++) batch.addCall(skill, outcome, latency_ms, { error, traceId: trace_id });
    }
    for (const skills of offers) batch.addOffers(skills);
    const asSet = (/** @type {object[]} */ entries) =>
      new Set(entries.map((entry) => Object.fromEntries(Object.entries(entry).filter(([, value]) => value !== null))));
    assert.deepEqual(asSet(sent(batch).calls), asSet(expect_calls));
    assert.deepEqual(sent(batch).offered, expect_offered);
  });
}

for (const flood of vectors.floods.cases) {
  test(flood.name, () => {
    const batch = new Batch();
    for (let number = 0; number < flood.skills; number++) {
      const skill = number + flood.name_fill.repeat(flood.name_times);
      batch.addCall(skill, "error", 5, { error: flood.error_fill.repeat(flood.error_times) });
      batch.addOffers([skill]);
    }
    const { calls, offered } = sent(batch);
    assert.deepEqual([calls.length, Object.keys(offered).length], [flood.expect_entries, flood.expect_entries]);
  });
}

test("a caller's mistake is told from a failure", () => {
  const having = (/** @type {object} */ fields, message = "no") => Object.assign(new Error(message), fields);
  const mistakes = [
    new ParamError("timed out"),
    having({ status: 404 }),
    having({ response: { status: 422 } }),
    having({ code: -32602 }),
    having({ statusCode: 404 }, "The response says that no host has this id"),
    "Response code 404 (Not Found)",
    "Invalid page token",
    "timeout must be positive",
    new RangeError("days must be under 8"),
    'No such page "timeout"',
    "MCP error -32602: Input validation error: token is required",
    "ENOENT: no such file or directory, open 'a.txt'",
  ];
  const failures = [
    new Error("boom"),
    having({ statusCode: 503 }, "invalid state"),
    having({ status: 401 }),
    having({ status: 400 }, "API key not valid"),
    having({ name: "AI_MCPClientError", statusCode: 404 }),
    new TypeError("Cannot read properties of undefined (reading 'missing')"),
    new SyntaxError(`Unexpected token '<', "<html>" is not valid JSON`),
    z.number().safeParse("").error,
    "getaddrinfo ENOTFOUND db",
    "Invalid response from the service",
    "Unknown error",
    undefined,
  ];
  for (const error of mistakes) assert.equal(blame(error), "param_error", String(error));
  for (const error of failures) assert.equal(blame(error), "error", String(error));
});

test("the check of a JSON Schema agrees with zod on the keywords that it knows", () => {
  const schemas = [
    z.strictObject({ a: z.int().min(1).lt(5), b: z.string().min(2).max(3).optional() }),
    z.object({ a: z.array(z.enum(["x", "xy"])).max(1), b: z.union([z.number(), z.literal(true)]).nullable() }),
    z.record(z.string(), z.boolean()),
  ];
  const values = [undefined, null, 0, 1, 1.5, 5, true, false, "x", "xy", [], ["x"], ["z"], ["x", "x"], {}];
  for (const schema of schemas) {
    const json = z.toJSONSchema(schema, { io: "input" });
    for (const [a, b, c] of values.flatMap((a) =>
      values.flatMap((b) => [
        [a, b],
        [a, b, 1],
      ]),
    )) {
      const value = JSON.parse(JSON.stringify({ a, b, c }));
      assert.equal(!violationOf(json, value), schema.safeParse(value).success, JSON.stringify(value));
    }
  }
});

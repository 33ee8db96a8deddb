// Tests the adapter against the real AI SDK with a scripted model, and a real MCP server.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { createMCPClient } from "@ai-sdk/mcp";
import { Experimental_StdioMCPTransport } from "@ai-sdk/mcp/mcp-stdio";
import { generateText, isStepCount, simulateReadableStream, streamText, ToolLoopAgent, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";
import { withHealth } from "../src/ai-sdk.js";
import { Rig, until } from "./support.js";

/** @import { AdapterOptions } from "../ai-sdk.js" */
/** @typedef {Parameters<typeof withHealth>[0]} Health */
/**
 * @typedef {{model: MockLanguageModelV4, tools: import("ai").ToolSet, abortSignal?: AbortSignal}
 *   & Pick<Parameters<typeof generateText>[0], "prepareStep" | "activeTools" | "timeout" | "telemetry">
 *   & {onStepEnd?: () => void, onToolExecutionStart?: () => Promise<void>, toolChoice?: "required"}} Settings
 */

/**
 * A model that makes one of these calls in each step, and then answers.
 * @param {[string, object?][]} calls
 */
function scripted(...calls) {
  const usage = {
    inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 1, text: 1, reasoning: 0 },
  };
  /** @type {string[]} The tools that each step offered. */
  const offers = [];
  const step = (/** @type {{tools?: {name: string}[]}} */ { tools = [] }) => {
    const [toolName, input = {}] = calls[offers.push(tools.map(({ name }) => name).join()) - 1] ?? [];
    const type = /** @type {const} */ ("tool-call");
    const content = toolName ? [{ type, toolCallId: `${offers.length}`, toolName, input: JSON.stringify(input) }] : [];
    const unified = /** @type {"tool-calls" | "stop"} */ (toolName ? "tool-calls" : "stop");
    return { content, finishReason: { unified, raw: undefined }, usage, warnings: [] };
  };
  const model = new MockLanguageModelV4({
    doGenerate: async (options) => step(options),
    doStream: async (options) => {
      const { content, finishReason } = step(options);
      return { stream: simulateReadableStream({ chunks: [...content, { type: "finish", finishReason, usage }] }) };
    },
  });
  return { model, offers };
}

/** Stands for the client, so that each report can be seen in its order. */
function recorder() {
  const faulty = new Set();
  /** @type {string[]} */
  const reports = [];
  /** @type {Health} */
  const health = {
    lookup: (skill) => ({ status: "unknown", routable: !faulty.has(skill), record: undefined }),
    report: (skill, outcome, _, details) => void reports.push(`${skill} ${outcome} ${details?.error ?? ""}`.trim()),
    offered() {},
    avoided() {},
  };
  return { health, faulty, reports };
}

const run = { prompt: "go", stopWhen: isStepCount(20) };
/** @type {Record<string, (health: Health, settings: Settings, options?: AdapterOptions) => PromiseLike<{toolResults: {output: unknown}[]}[]>>} */
const entries = {
  generateText: async (health, settings, options) =>
    (await withHealth(health, generateText, options)({ ...run, ...settings })).steps,
  streamText: (health, settings, options) => withHealth(health, streamText, options)({ ...run, ...settings }).steps,
  "an agent": async (health, { abortSignal, ...settings }, options) =>
    (await new (withHealth(health, ToolLoopAgent, options))(settings).generate({ prompt: "go", abortSignal })).steps,
  "a streaming agent that chooses tools for each call": async (
    health,
    { abortSignal, tools, ...settings },
    options,
  ) => {
    const Agent = withHealth(health, ToolLoopAgent, options);
    const agent = new Agent({ ...settings, tools: Object(), prepareCall: (call) => ({ ...call, tools }) });
    return (await agent.stream({ prompt: "go", abortSignal })).steps;
  },
};

/** @param {(input: object, options: {abortSignal?: AbortSignal}) => unknown} execute */
const toolOf = (execute) => tool({ inputSchema: z.object({ n: z.number().optional() }), execute });
const failing = (/** @type {string} */ message) => toolOf(() => Promise.reject(new Error(message)));

/** @type {Parameters<typeof toolOf>[0]} */
const hang = async (_, { abortSignal = assert.fail() }) => {
  if (!abortSignal.aborted) await once(abortSignal, "abort");
  throw new Error("stopped");
};

/**
 * The SDK's timeouts do not keep a process alive.
 * @param {import("node:test").TestContext} t
 */
function keepAlive(t) {
  const timer = setInterval(() => {}, 1000);
  t.after(() => clearInterval(timer));
}

for (const [entry, start] of Object.entries(entries)) {
  test(`${entry} drops a tool from the step after it turns faulty, and keeps the user's choices`, async () => {
    const { health, faulty } = recorder();
    const tools = { find: toolOf(() => 1), breaks: toolOf(() => faulty.add("crm/find").size), spare: toolOf(() => 1) };
    const { model, offers } = scripted(["breaks"], ["breaks"]);
    let ended = 0;
    /** @type {Settings} */
    const settings = {
      model,
      tools,
      activeTools: ["find", "breaks"],
      prepareStep: async ({ stepNumber }) => (stepNumber === 2 ? { activeTools: ["find", "spare"] } : undefined),
      onStepEnd: () => void ended++,
    };
    await start(health, settings, { skills: { find: "crm/find" } });
    assert.deepEqual([offers, ended], [["find,breaks", "breaks", "spare"], 3]);

    const nothingLeft = scripted();
    await start(health, { ...nothingLeft, tools, toolChoice: "required" }, { skills: () => "crm/find" });
    assert.deepEqual(nothingLeft.offers, [""]);
  });

  test(`${entry} reports how each call ended`, async () => {
    const { health, reports } = recorder();
    const tools = {
      works: toolOf(() => 7),
      throws: toolOf(() => assert.fail(new Error("boom"))),
      refuses: failing("no such order"),
      streams: toolOf(async function* () {
        yield* [1, 2];
      }),
      breaksOff: toolOf(async function* () {
        yield 1;
        throw new Error("cut");
      }),
      soft: toolOf(() => "sorry"),
    };
    const calls = Object.keys(tools).map((name) => /** @type {[string]} */ ([name]));
    const { model } = scripted(...calls, ["works", { n: "one" }], ["invented"]);
    const outcome = (/** @type {{output?: unknown}} */ { output }) => (output === "sorry" ? "error" : undefined);
    const steps = await start(health, { model, tools }, { outcome });
    assert.deepEqual(reports, [
      "works ok",
      "throws error Error: boom",
      "refuses param_error Error: no such order",
      "streams ok",
      "breaksOff error Error: cut",
      "soft error",
      "works param_error its input breaks its schema",
    ]);
    const outputs = steps.flatMap((step) => step.toolResults.map(({ output }) => output));
    assert.deepEqual(outputs, [7, 2, "sorry"]);
  });

  test(`${entry} counts a tool's own timeout, and no abort`, async (t) => {
    keepAlive(t);
    const { health, reports } = recorder();
    const user = new AbortController();
    const hangs = toolOf((input, options) => {
      if ("n" in input) user.abort();
      return hang(input, options);
    });
    const { model } = scripted(["hangs"], ["hangs", { n: 1 }]);
    const settings = { model, tools: { hangs }, timeout: { toolMs: 50 }, abortSignal: user.signal };
    await Promise.allSettled([start(health, settings)]);
    assert.deepEqual([user.signal.aborted, reports], [true, ["hangs error Error: stopped"]]);
  });

  test(`${entry} counts a tool's own timeout though the tool began late`, async (t) => {
    keepAlive(t);
    const { health, reports } = recorder();
    // The SDK sets its timer first, and then lets telemetry start the tool.
    /** @type {import("ai").Telemetry} */
    const slow = { executeTool: ({ execute }) => delay(30).then(execute) };
    const settings = { tools: { hangs: toolOf(hang) }, timeout: { toolMs: 50 }, telemetry: { integrations: [slow] } };
    await start(health, { ...scripted(["hangs"]), ...settings });
    assert.deepEqual(reports, ["hangs error Error: stopped"]);
  });

  test(`${entry} does not count the run's timeout, though the user's callback was slow`, async () => {
    const { health, reports } = recorder();
    const user = new AbortController();
    const hangs = toolOf((input, options) => {
      user.abort(new DOMException("too long", "TimeoutError"));
      return hang(input, options);
    });
    let calls = 0;
    const onToolExecutionStart = () => delay(500).then(() => void calls++);
    const settings = { tools: { hangs }, timeout: { toolMs: 500 }, abortSignal: user.signal, onToolExecutionStart };
    await Promise.allSettled([start(health, { ...scripted(["hangs"]), ...settings })]);
    assert.deepEqual([calls, user.signal.aborted, reports], [1, true, []]);
  });
}

test("an MCP tool's error is read from its result", async (t) => {
  const rig = await Rig.for(t);
  const server = "../../../target/parts/node/node_modules/.bin/mcp-server-filesystem";
  const args = [fileURLToPath(new URL(server, import.meta.url)), rig.folder];
  const transport = new Experimental_StdioMCPTransport({ command: process.execPath, args, stderr: "ignore" });
  const mcp = await createMCPClient({ transport });
  t.after(() => mcp.close());
  const { health, reports } = recorder();
  const down = toolOf(() => ({ isError: true, content: [{ type: "text", text: "HTTP 503" }] }));
  const tools = { ...(await mcp.tools()), down };
  const reads = (/** @type {unknown} */ path) => /** @type {[string, object]} */ (["read_text_file", { path }]);
  const { model } = scripted(["list_allowed_directories"], reads(`${rig.folder}/none`), reads(1), ["down"]);
  await withHealth(health, generateText)({ ...run, model, tools });
  const outcomes = reports.map((report) => report.split(" ")[1]);
  assert.deepEqual(outcomes, ["ok", "param_error", "param_error", "error"], reports.join("\n"));
  assert.equal(reports.at(-1), "down error HTTP 503");
});

test("each step that lacks a faulty tool counts as avoided", async (t) => {
  const rig = await Rig.for(t);
  await rig.nats();
  const daemon = await rig.publisher();
  await daemon.put("pay", "faulty");
  await daemon.put("off", "unknown", { routable: false, lifecycle: "disabled" });
  const health = await rig.client();
  await until("the daemon", () => health.isLive());
  const tools = { off: toolOf(() => 1), pay: toolOf(() => 1), find: toolOf(() => 1) };
  await withHealth(health, generateText)({ ...run, model: scripted(["find"]).model, tools });
  await health.close();
  await until("the goodbye", () => daemon.reports.at(-1)?.presence?.leaving);
  const counts = daemon.reports.flatMap(({ avoided = {} }) => Object.entries(avoided));
  const turns = counts.flatMap(([skill, times]) => Array(times).fill(skill));
  assert.deepEqual(turns, ["pay", "pay"]);
});

test("the daemon takes a failing tool away from an agent, and a trial call brings it back", async (t) => {
  const rig = await Rig.for(t);
  await rig.daemon({}, [{ name: "pay" }]);
  const health = await rig.client();
  await until("the daemon", () => health.isLive());
  const tools = { pay: failing("HTTP 503 from the bank") };
  const isOffered = async () => {
    const { model, offers } = scripted(["pay"]);
    await withHealth(health, generateText)({ ...run, model, tools });
    return offers[0] === "pay";
  };
  await until("it to be left out", async () => !(await isOffered()));
  assert.match(health.lookup("pay").record?.message ?? "", /HTTP 503 from the bank/);
  tools.pay = toolOf(() => "paid");
  await until("it to recover", async () => (await isOffered()) && health.lookup("pay").status !== "faulty");
});

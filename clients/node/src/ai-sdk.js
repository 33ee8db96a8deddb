// The adapter for the AI SDK. It changes the settings of a call, and imports nothing of the SDK.

import { blame } from "./blame.js";

/** @import { AdapterOptions, EndedCall } from "../ai-sdk.js" */
/** @import { Health } from "../index.js" */
/**
 * What is used of the SDK's types.
 * @typedef {{execute?: (input: unknown, options?: {toolCallId: string, abortSignal?: AbortSignal}) => unknown}} Tool
 * @typedef {{toolCall: {toolCallId: string}}} ToolStart
 * @typedef {{activeTools?: readonly string[], toolChoice?: string | {toolName: string}}} Choice
 * @typedef {{toolCalls: {toolName: string, invalid?: boolean, error?: Error}[]}} Step
 * @typedef {object} Hooks
 * @property {Record<string, Tool>} [tools]
 * @property {number | {toolMs?: number, tools?: Record<string, number>}} [timeout]
 * @property {(step: unknown) => Choice | undefined | PromiseLike<Choice | undefined>} [prepareStep]
 * @property {(call: Settings) => Settings | undefined | PromiseLike<Settings | undefined>} [prepareCall]
 * @property {(start: ToolStart) => unknown} [onToolExecutionStart]
 * @property {(start: ToolStart) => unknown} [experimental_onToolCallStart]
 * @property {(step: Step) => unknown} [onStepEnd]
 * @property {(step: Step) => unknown} [onStepFinish]
 * @typedef {Choice & Hooks} Settings
 */

/** Timers count whole milliseconds, so one may fire a little before its time by `performance.now`. */
const TIMER_SLACK = 0.9;

/** @type {typeof import("../ai-sdk.js").withHealth} */
export const withHealth = (health, entry, options = {}) => {
  if (typeof health?.lookup !== "function" || typeof entry !== "function") {
    throw new TypeError("withHealth takes `await connect()`, and then generateText, streamText or ToolLoopAgent");
  }
  const adapter = new Adapter(health, options);
  return new Proxy(entry, {
    apply: (target, self, [settings]) => Reflect.apply(target, self, [adapter.forCall(settings)]),
    construct: (target, [settings], subclass) => Reflect.construct(target, [adapter.forAgent(settings)], subclass),
  });
};

class Adapter {
  #health;
  #options;
  /** @type {Map<string | undefined, number>} When the time limit of each call began, until its tool does. */
  #timerStarts = new Map();

  /**
   * @param {Pick<Health, "lookup" | "report" | "offered" | "avoided">} health
   * @param {AdapterOptions} options
   */
  constructor(health, options) {
    this.#health = health;
    this.#options = options;
  }

  /** @param {Settings} settings */
  forCall(settings) {
    return this.#watchTimers(this.#watchSteps(this.#watchTools(settings)));
  }

  /**
   * An agent's `prepareCall` may give each call other tools, so they are taken after it.
   * @param {Settings} settings
   */
  forAgent(settings) {
    const prepareCall = async (/** @type {Settings} */ call) =>
      this.#watchTools((await settings.prepareCall?.(call)) ?? call);
    return this.#watchTimers(this.#watchSteps({ ...settings, prepareCall }));
  }

  /** @param {string} tool */
  #skillOf(tool) {
    const { skills = {} } = this.#options;
    if (typeof skills === "function") return skills(tool) ?? tool;
    return (Object.hasOwn(skills, tool) && skills[tool]) || tool;
  }

  /**
   * The SDK runs no tool whose input breaks its schema, so such calls are found in the step.
   * @param {Settings} settings
   * @returns {Settings}
   */
  #watchSteps({ onStepFinish, onStepEnd = onStepFinish, ...settings }) {
    const reportInvalidCalls = (/** @type {Step} */ step) => {
      for (const { toolName, invalid, error } of step.toolCalls) {
        if (!invalid || !/^AI_(InvalidToolInput|ToolCallRepair)Error$/.test(error?.name ?? "")) continue;
        // The SDK's message quotes the whole input, which may be a person's words.
        this.#health.report(this.#skillOf(toolName), "param_error", null, { error: "its input breaks its schema" });
      }
      return onStepEnd?.(step);
    };
    // Version 7 of the SDK reads the first name, and earlier ones the second.
    return { ...settings, onStepEnd: reportInvalidCalls, onStepFinish: reportInvalidCalls };
  }

  /**
   * The SDK sets a tool's timer right after this callback. The tool may begin much later, if telemetry is slow
   * or the process is paused, and would then seem to be stopped before its limit.
   * @param {Settings} settings
   * @returns {Settings}
   */
  #watchTimers(settings) {
    const onToolExecutionStart = async (/** @type {ToolStart} */ start) => {
      try {
        await (settings.onToolExecutionStart ?? settings.experimental_onToolCallStart)?.(start);
      } finally {
        this.#timerStarts.set(start.toolCall.toolCallId, performance.now());
      }
    };
    return { ...settings, onToolExecutionStart };
  }

  /**
   * @param {Settings} settings
   * @returns {Settings}
   */
  #watchTools(settings) {
    if (!settings.tools) return settings;
    const limits = typeof settings.timeout === "object" ? settings.timeout : {};
    const tools = Object.entries(settings.tools).map(([name, tool]) => {
      return [name, this.#reporting(name, tool, limits.tools?.[`${name}Ms`] ?? limits.toolMs)];
    });
    const prepareStep = async (/** @type {unknown} */ step) =>
      this.#withoutFaulty(settings, await settings.prepareStep?.(step));
    return { ...settings, tools: Object.fromEntries(tools), prepareStep };
  }

  /**
   * @param {Settings} settings
   * @param {Choice | undefined} prepared What the user's own `prepareStep` returned.
   * @returns {Choice | undefined}
   */
  #withoutFaulty(settings, prepared) {
    const wanted = prepared?.activeTools ?? settings.activeTools ?? Object.keys(settings.tools ?? {});
    const choice = prepared?.toolChoice ?? settings.toolChoice;
    // A provider refuses a request that demands a tool which it was not given.
    const demanded = typeof choice === "object" ? choice.toolName : undefined;
    const activeTools = wanted.filter((tool) => tool === demanded || this.#health.lookup(this.#skillOf(tool)).routable);
    if (choice !== "none") this.#health.offered(activeTools.map((tool) => this.#skillOf(tool)));
    if (activeTools.length === wanted.length) return prepared;
    const active = new Set(activeTools);
    const leftOut = wanted.filter((tool) => !active.has(tool)).map((tool) => this.#skillOf(tool));
    if (choice !== "none") this.#health.avoided(leftOut.filter((it) => this.#health.lookup(it).status === "faulty"));
    const isImpossible = choice === "required" && activeTools.length === 0;
    return { ...prepared, activeTools, ...(isImpossible && { toolChoice: "auto" }) };
  }

  /**
   * A copy of a tool that reports its calls.
   * @param {string} name
   * @param {Tool} tool
   * @param {number} limitMs The time limit of this tool alone.
   */
  #reporting(name, tool, limitMs = Number.POSITIVE_INFINITY) {
    const execute = tool?.execute;
    if (!execute) return tool;
    /** @type {Tool["execute"]} */
    const value = (input, options) => {
      const began = performance.now();
      const timerStart = this.#timerStarts.get(options?.toolCallId) ?? began;
      this.#timerStarts.delete(options?.toolCallId);
      const ended = (/** @type {Omit<EndedCall, "tool">} */ end) => {
        const now = performance.now();
        const signal = options?.abortSignal;
        const isTooSlow = signal?.reason?.name === "TimeoutError" && now - timerStart >= limitMs * TIMER_SLACK;
        // What a tool does once the run is aborted says nothing about it.
        if (!signal?.aborted || isTooSlow) this.#report({ tool: name, ...end }, now - began);
      };
      return observe(() => execute.call(tool, input, options), ended);
    };
    const properties = { ...Object.getOwnPropertyDescriptors(tool), execute: { value, enumerable: true } };
    return Object.create(Object.getPrototypeOf(tool), properties);
  }

  /**
   * @param {EndedCall} call
   * @param {number} latencyMs
   */
  #report(call, latencyMs) {
    const mcpError = errorTextOf(call.output);
    const error = "error" in call ? call.error : mcpError;
    const usual = "error" in call || mcpError !== undefined ? blame(error) : "ok";
    this.#health.report(this.#skillOf(call.tool), this.#options.outcome?.(call) ?? usual, latencyMs, { error });
  }
}

/**
 * Runs a tool, and tells `ended` how it went. The SDK tells a stream from one result by what is returned at once.
 * @param {() => unknown} run
 * @param {(end: Omit<EndedCall, "tool">) => void} ended
 */
function observe(run, ended) {
  const failed = (/** @type {unknown} */ error) => {
    ended({ error });
    throw error;
  };
  const succeeded = (/** @type {unknown} */ output) => {
    ended({ output });
    return output;
  };
  /** @param {AsyncIterable<unknown>} stream */
  async function* passOn(stream) {
    let last;
    try {
      for await (last of stream) yield last;
    } catch (error) {
      failed(error);
    }
    succeeded(last);
  }

  let result;
  try {
    result = run();
  } catch (error) {
    return failed(error);
  }
  if (Symbol.asyncIterator in Object(result)) return passOn(/** @type {AsyncIterable<unknown>} */ (result));
  return Promise.resolve(result).then(succeeded, failed);
}

/**
 * The text of an MCP result that has `isError`.
 * @param {unknown} output
 */
function errorTextOf(output) {
  const { isError, content } = Object(output);
  if (isError !== true) return undefined;
  const texts = Array.isArray(content) ? content.map((block) => block?.text).filter(Boolean) : [];
  return texts.join(" ") || "the tool's result is marked as an error";
}

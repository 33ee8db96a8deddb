// The public types of `skillwatch/ai-sdk`. src/ai-sdk.js is checked against them.

import type { Health, Outcome } from "./index.js";

/** A call that has ended, with what the tool threw or else what it returned. */
export interface EndedCall {
  tool: string;
  error?: unknown;
  output?: unknown;
}

export interface AdapterOptions {
  /** The skill for a tool's name, such as `{find: "crm/find"}`. Any other tool is the skill of its own name. */
  skills?: Readonly<Record<string, string>> | ((tool: string) => string | undefined);
  /** Decides how a call ended. Where it returns nothing, the usual rules do. */
  outcome?: (call: EndedCall) => Outcome | undefined;
}

/**
 * Takes the AI SDK's `generateText`, `streamText` or `ToolLoopAgent`, and returns the same with faulty tools left out
 * of each step and every call reported.
 */
export function withHealth<Entry extends ((settings: never) => unknown) | (new (settings: never) => unknown)>(
  health: Pick<Health, "lookup" | "report" | "offered" | "avoided">,
  entry: Entry,
  options?: AdapterOptions,
): Entry;

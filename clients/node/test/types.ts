// Compiled and never run. It holds the declarations to the code, and checks what a TypeScript user gets from them.

import type { NatsConnection } from "@nats-io/transport-node";
import { generateText, type LanguageModel, ToolLoopAgent, tool } from "ai";
import * as declared from "skillwatch";
import * as declaredAdapter from "skillwatch/ai-sdk";
import { z } from "zod";
import * as realAdapter from "../src/ai-sdk.js";
import * as real from "../src/index.js";

real satisfies typeof declared;
declared satisfies Record<keyof typeof real, unknown>;
realAdapter satisfies typeof declaredAdapter;
declaredAdapter satisfies typeof realAdapter;

declare const model: LanguageModel;
declare const own: NatsConnection;
const { withHealth } = declaredAdapter;
const health = await declared.connect(own, { name: "typed" });

health.rank(["a", "b"]) satisfies ("a" | "b")[];
// @ts-expect-error There is no such outcome.
health.report("a", "failed");

const inputSchema = z.object({ a: z.number() });
health.skill(({ a }) => a.toFixed(), { name: "show", inputSchema })({ a: 1 }) satisfies string;
health.skill(({ a }: { a: number }) => a, { name: "same", inputSchema: { type: "object" } });
// @ts-expect-error The schema gives a number.
health.skill(({ a }: { a: string }) => a, { name: "wrong", inputSchema });

const tools = { double: tool({ inputSchema, execute: ({ a }) => a * 2 }) };
const generate = withHealth(health, generateText);
(await generate({ model, tools, prompt: "" })).staticToolResults[0]?.output satisfies number | undefined;
// @ts-expect-error There is no such tool.
generate({ model, tools, prompt: "", activeTools: ["triple"] });
const Agent = withHealth(health, ToolLoopAgent);
(await new Agent({ model, tools }).generate({ prompt: "" })).staticToolCalls[0]?.input.a satisfies number | undefined;

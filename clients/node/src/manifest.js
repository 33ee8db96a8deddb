// Turns a function and its options into a skill: its manifest, its revision and the check of its parameters.

import { createHash } from "node:crypto";
import { ParamError } from "./blame.js";
import { violationOf } from "./schema.js";

/** @import { JsonSchema, SkillOptions, StandardSchema } from "../index.js" */
/**
 * @typedef {object} Skill
 * @property {string} name
 * @property {string} description
 * @property {string} manifest As JSON.
 * @property {string} revision The same for replicas, and different for another function of the same name.
 * @property {number} concurrency
 * @property {(params: unknown) => Promise<unknown>} call Checks the parameters and runs the function.
 */

const DEFAULT_CONCURRENCY = 16;
const MAX_NAME_BYTES = 200;
/** The options that go into the manifest as they are, in this order. */
const MANIFEST_OPTIONS = /** @type {const} */ ([
  "permission",
  "params",
  "checks",
  "version",
  "tags",
  "timeout",
  "maxLatency",
  "examples",
  "triggerKeywords",
  "triggerPattern",
  "notFor",
  "excludes",
  "priority",
]);
const OPTIONS = ["name", "description", "inputSchema", "outputSchema", "concurrency", ...MANIFEST_OPTIONS];

/**
 * @template Input
 * @param {(input: Input) => unknown} run
 * @param {SkillOptions<Input>} options
 * @returns {Skill}
 */
export function defineSkill(run, options) {
  if (typeof run !== "function") throw new TypeError("skill takes a function, and then its options");
  const { name = run.name.replace(/^(bound )+/, ""), description = "", concurrency = DEFAULT_CONCURRENCY } = options;
  const misspelt = Object.keys(options).find((key) => !OPTIONS.includes(key));
  if (misspelt) throw new TypeError(`a skill has no option "${misspelt}"; it has ${OPTIONS.join(", ")}`);
  if (!name) throw new TypeError("this function has no name, so give it the option `name`");
  if (name !== name.trim() || /\p{Cc}/u.test(name) || Buffer.byteLength(name) > MAX_NAME_BYTES) {
    throw new TypeError(`a skill's name is one line of up to ${MAX_NAME_BYTES} bytes, with no space at either end`);
  }
  if (run.length > 1) throw new TypeError(`${name} must take its parameters as one object, as in ({ a, b }) => a + b`);
  if (![undefined, "read_only", "write"].includes(options.permission)) {
    throw new TypeError('permission is "read_only" or "write"');
  }
  if (!Number.isInteger(concurrency) || concurrency < 1) throw new TypeError("concurrency is a whole number above 0");

  const { inputSchema = { type: "object" }, outputSchema } = options;
  const snakeCase = (/** @type {string} */ key) => key.replace(/[A-Z]/g, "_$&").toLowerCase();
  const manifest = JSON.stringify({
    name,
    description,
    input_schema: asJsonSchema(inputSchema),
    output_schema: outputSchema && asJsonSchema(outputSchema),
    ...Object.fromEntries(MANIFEST_OPTIONS.map((key) => [snakeCase(key), options[key]])),
  });
  const revision = createHash("sha256").update(`${manifest}\n${run}`).digest("hex").slice(0, 16);
  const call = async (/** @type {unknown} */ params) => run(await checked(inputSchema, params));
  return { name, description, manifest, revision, concurrency, call };
}

/**
 * A result is sent as the function returns it, so for that too it is the schema's input that describes it.
 * @param {StandardSchema | JsonSchema} schema
 */
function asJsonSchema(schema) {
  const standard = schema["~standard"];
  if (standard?.jsonSchema) return standard.jsonSchema.input({ target: "draft-2020-12" });
  if (standard) throw new TypeError("this schema cannot be written as JSON Schema: use zod 4.2 or later, or give one");
  if (typeof schema !== "object" || Object.values(schema).some((value) => "~standard" in Object(value))) {
    throw new TypeError("a schema is a JSON Schema, or one Standard Schema such as z.object({ … })");
  }
  return schema;
}

/**
 * The parameters as the function takes them, with a Standard Schema's defaults and transforms applied.
 * @template Input
 * @param {StandardSchema<Input> | JsonSchema} schema
 * @param {unknown} params
 * @returns {Promise<Input>}
 */
async function checked(schema, params) {
  const standard = schema["~standard"];
  const violation = violationOf({ type: "object" }, params) ?? (standard ? undefined : violationOf(schema, params));
  if (violation) throw new ParamError(violation);
  if (!standard) return /** @type {Input} */ (params);

  const result = await standard.validate(params);
  if (!result.issues) return result.value;
  const issues = result.issues.map(({ path = [], message }) => {
    const keys = path.map((step) => String(typeof step === "object" ? step.key : step));
    return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
  });
  throw new ParamError(issues.join("; "));
}

// Checks a value against the common keywords of JSON Schema.
//
// Other keywords, such as `$ref`, `pattern` and `format`, pass everything. So a value that is refused is surely wrong.

import { isDeepStrictEqual } from "node:util";

/**
 * What is wrong with `value`, in a sentence that does not quote it.
 * @param {unknown} schema
 * @param {unknown} value
 * @param {string} [path]
 * @returns {string | undefined}
 */
export function violationOf(schema, value, path = "") {
  const subject = path || "the parameters";
  if (schema === false) return `${subject} is not allowed`;
  const rules = Object(schema);
  const broken = brokenRule(rules, value);
  if (broken) return `${subject} must ${broken}`;

  /** @type {[unknown, unknown, string][]} */
  const parts = (rules.allOf ?? []).map((/** @type {unknown} */ part) => [part, value, path]);
  const pathTo = (/** @type {string | number} */ key) => (path ? `${path}.${key}` : String(key));
  if (Array.isArray(value) && !rules.prefixItems) {
    for (const [index, item] of value.entries()) parts.push([rules.items, item, pathTo(index)]);
  } else if (typeOf(value) === "object") {
    const required = Array.isArray(rules.required) ? rules.required : [];
    const missing = required.find((/** @type {string} */ key) => !Object.hasOwn(Object(value), key));
    if (missing !== undefined) return `${pathTo(missing)} is required`;
    const { properties = {} } = rules;
    const others = rules.patternProperties ? true : rules.additionalProperties;
    for (const [key, item] of Object.entries(Object(value))) {
      parts.push([Object.hasOwn(properties, key) ? properties[key] : others, item, pathTo(key)]);
    }
  }
  for (const part of parts) {
    const violation = part[0] === undefined ? undefined : violationOf(...part);
    if (violation) return violation;
  }
  return undefined;
}

/**
 * What the value itself should be or have, if it does not.
 * @param {ReturnType<ObjectConstructor>} rules
 * @param {unknown} value
 */
function brokenRule(rules, value) {
  if (value === null && rules.nullable) return undefined;
  const types = [rules.type ?? []].flat();
  const hasType = types.includes(typeOf(value)) || (types.includes("integer") && Number.isInteger(value));
  if (types.length > 0 && !hasType) return `be of type ${types.join(" or ")}`;
  const allowed = "const" in rules ? [rules.const] : rules.enum;
  if (allowed && !allowed.some((/** @type {unknown} */ one) => one === value || isDeepStrictEqual(one, value))) {
    return `be one of ${JSON.stringify(allowed)}`;
  }
  const forms = rules.anyOf ?? rules.oneOf;
  if (forms?.every((/** @type {unknown} */ form) => violationOf(form, value))) return "have one of its allowed forms";

  if (typeof value === "number") {
    const { minimum, maximum, exclusiveMinimum: above, exclusiveMaximum: below } = rules;
    if (value < minimum) return `be at least ${minimum}`;
    if (value > maximum) return `be at most ${maximum}`;
    if (typeof above === "number" && value <= above) return `be above ${above}`;
    if (typeof below === "number" && value >= below) return `be below ${below}`;
  } else if (typeof value === "string" && (rules.minLength ?? rules.maxLength) !== undefined) {
    const { length } = [...value];
    if (length < rules.minLength) return `have at least ${rules.minLength} characters`;
    if (length > rules.maxLength) return `have at most ${rules.maxLength} characters`;
  } else if (Array.isArray(value)) {
    if (value.length < rules.minItems) return `have at least ${rules.minItems} items`;
    if (value.length > rules.maxItems) return `have at most ${rules.maxItems} items`;
  }
  return undefined;
}

/** @param {unknown} value */
function typeOf(value) {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

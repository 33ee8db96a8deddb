// Tells a caller's mistake from a failure of the tool, by an error's class, its code and then its words.

import { textOf } from "./redact.js";

/** Says that the caller's parameters are to blame. */
export class ParamError extends Error {
  name = "ParamError";
}

/** JSON-RPC's code for parameters that are not valid. */
const INVALID_PARAMS = -32602;
/** The statuses with which a working service refuses one request. */
const REFUSALS = [400, 404, 409, 410, 413, 414, 416, 422];
const MAX_TEXT_READ = 1000;

/** @param {RegExp[]} patterns */
const anyOf = (patterns) => new RegExp(patterns.map((pattern) => pattern.source).join("|"), "i");

/** Words about the tool's own access, which some services send with the status 400. */
const NO_ACCESS = anyOf([
  /unauthori[sz]ed|unauthenticated|authentication|credential|api.?key|rate.?limit|too many requests|quota/,
  /\b(?<!(page|next|continuation|unexpected) )(token|password|session|certificate)\b|未授权|认证|密钥|限流|频繁/,
]);
/** Words that show an outage or a crash. They are read first, as in "invalid API key" or "host not found". */
const FAILURE = anyOf([
  NO_ACCESS,
  /timed? ?out(?! must)|deadline exceeded|unavailable|overloaded|maintenance|bad gateway|internal (server )?error/,
  /\bE(CONN\w+|NOTFOUND|TIMEDOUT|PIPE|AI_AGAIN|NOSPC)\b|unreachable|fetch failed|超时|连接|不可用|内部错误/,
  /\b(connect(ed|ing|ion)?|network|socket|host|upstream)\b|\b(http|status|code|error)\W{1,3}(40[13]|429|5\d\d)\b/,
  /\b(response|output|structured ?content)\b(?! (code|status|format))|not valid JSON/,
  /cannot read propert|is not (a function|defined|iterable)|traceback|\b(module|config\w*|environment|spawn)\b/,
  /\b(tool|method|relation|database|command) (\S+ )?(not found|does not exist)|unknown tool|no such table/,
]);
/** Words that blame what was asked for. */
const MISTAKE = anyOf([
  /\b(invalid|missing|required|must|malformed|unrecognized|unsupported)\b|validation (error|failed)|not (a )?valid/,
  /\bunknown (?!error|exception|failure|reason)\w|bad request|syntax error|out of range|not allowed|outside .{0,12}allowed/,
  /not found|no such |(does not|doesn't) exist|already exists|-32602|\b(http|status|code|error)\W{1,3}4(00|04|09|22)\b/,
  /参数|不存在|未找到|找不到|不能为空|无效/,
]);

/**
 * @param {unknown} error What a tool threw, or the text of an MCP result with `isError`.
 * @returns {"error" | "param_error"}
 */
export function blame(error) {
  const { name, code, status, statusCode, response } = Object(error);
  if (name === "ParamError") return "param_error";
  const httpStatus = [status, statusCode, response?.status].find((number) => number >= 400 && number < 600);
  // An MCP client's status is that of its transport, and a call of a model is not made from the tool's parameters.
  if (httpStatus && /^AI_/.test(name)) return "error";
  // A schema that a tool applies itself is for what it received, since the framework has checked the parameters.
  if (/ZodError$/.test(name)) return "error";

  const text = textOf(error).slice(0, MAX_TEXT_READ);
  // These come from an MCP server's own check of the parameters, and may name one that is called `token` or `host`.
  if (/input validation error|invalid arguments|validation errors? for \w+arguments/i.test(text)) return "param_error";
  const ownWords = withoutQuotations(text);
  if (httpStatus) return REFUSALS.includes(Number(httpStatus)) && !NO_ACCESS.test(ownWords) ? "param_error" : "error";
  if (FAILURE.test(ownWords)) return "error";
  return code === INVALID_PARAMS || MISTAKE.test(text) ? "param_error" : "error";
}

/**
 * A quoted word is usually the caller's, as in `no such page "timeout"`. A phrase may be a server's message in JSON.
 * @param {string} text
 */
function withoutQuotations(text) {
  return text.includes("{") ? text : text.replace(/(["'`])[^\s"'`]*\1/g, "x");
}

// Turns an error into one short line with nothing that looks like a credential. All clients use the same rules.

const MAX_READ = 4096;
const MAX_CHARACTERS = 200;
const MAX_CAUSES = 3;
const REDACTED = "[redacted]";
const BLANK = /[\p{Cc} \u00a0\u2028\u2029]+/gu;
/** The first group of each is kept, and the rest of its match is replaced. */
const SECRETS = [
  /()-----BEGIN [A-Z ]*PRIVATE KEY-----.*/gi,
  /(:\/\/)[^ /?#]*(?=@)/gi,
  /(authorization\\?["']? ?[:=] ?\\?["']?)(?:(?:basic|bearer|digest|token|apikey) )?[^ "',;\\]+/gi,
  /(cookie\\?["']? ?[:=] ?\\?["']?)[^"'\\]+/gi,
  /(bearer )[A-Z0-9._~+/=-]{8,}/gi,
  /((?:password|passwd|passphrase|pwd|secret|token|signature|(?:api|access|secret|private)[_-]?key|[?&](?:key|sig|code))\\?["']? ?[:=] ?)(?:\\?"[^"]*"|'[^']*'|[^ &,;)}"']+)/gi,
  /()eyJ[A-Z0-9_-]{8,}\.[A-Z0-9_-]+\.[A-Z0-9_-]*/gi,
  /(^|[^A-Z0-9])(?:(?:sk|rk|gh[opsu]|github_pat|glpat|xox[abps])[_-][A-Z0-9_-]{12,}|AKIA[A-Z0-9]{16})/gi,
];
const LONG_WORD = /[\w+-]{16,}/g;
const LONG_RUN = /[A-Za-z0-9]{16,}/g;

/**
 * What may be sent of an error. It is empty if the error has no words.
 * @param {unknown} error
 */
export function describe(error) {
  let text = firstCharacters(textOf(error), MAX_READ).replace(BLANK, " ").replace(/^ | $/g, "");
  for (const secret of SECRETS) text = text.replace(secret, `$1${REDACTED}`);
  text = text.replace(LONG_WORD, (word) => (word.match(LONG_RUN)?.some(looksRandom) ? REDACTED : word));
  const isShort = firstCharacters(text, MAX_CHARACTERS) === text;
  // Half a surrogate pair is not valid in JSON for the daemon, which would drop the whole message.
  return (isShort ? text : `${firstCharacters(text, MAX_CHARACTERS - 1)}…`).replace(/\p{Cs}/gu, "\ufffd");
}

/**
 * The words of anything that can be thrown, followed by those of its causes, since "fetch failed" alone says little.
 * @param {unknown} error
 */
export function textOf(error) {
  /** @type {string[]} */
  const parts = [];
  try {
    for (let cause = error, depth = 0; cause !== undefined && cause !== null && depth <= MAX_CAUSES; depth++) {
      const words = ownWordsOf(cause);
      if (!parts.at(-1)?.includes(words)) parts.push(words);
      cause = Object(cause).cause;
    }
  } catch {
    // An object may have a cycle, or a getter that throws.
  }
  return parts.join(": ");
}

/** @param {unknown} error */
function ownWordsOf(error) {
  if (typeof error !== "object") return String(error);
  const { name, message, code } = Object(error);
  if (typeof message !== "string") return JSON.stringify(error) ?? "";
  const words = message || code;
  const isNamed = name && name !== "Error" && name !== "ParamError";
  return String(words && isNamed ? `${name}: ${words}` : words || name || "");
}

/** @param {string} run */
function looksRandom(run) {
  return /\d/.test(run) && /[A-Za-z]/.test(run);
}

/**
 * @param {string} text
 * @param {number} count In code points.
 */
function firstCharacters(text, count) {
  return text.length <= count ? text : [...text.slice(0, 2 * count)].slice(0, count).join("");
}

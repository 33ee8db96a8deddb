// The names of NATS subjects and buckets, and the encoding of a skill's name as a key.

/** The subjects and buckets under one prefix. */
export class Names {
  /**
   * @param {string} prefix
   * @param {string} [domain]
   */
  constructor(prefix = "skillwatch", domain = undefined) {
    if (!/^[\w-]+$/.test(prefix)) throw new TypeError("the prefix may have only letters, digits, _ and -");
    if (domain && /[\s.*>]/.test(domain)) throw new TypeError("the domain may have no space, dot, * or >");
    this.prefix = prefix;
    this.api = domain ? `$JS.${domain}.API` : "$JS.API";
    this.reportSubject = `${prefix}.report`;
    this.statusBucket = `${prefix}_status`;
    this.nodeBucket = `${prefix}_nodes`;
  }

  /**
   * @param {string} skill
   * @param {string} revision
   */
  skillSubject(skill, revision) {
    return `${this.prefix}.skill.${encodeKey(skill)}.${revision}`;
  }
}

/**
 * Writes each byte other than an ASCII letter, a digit, `_`, `-` or `/` as `=XX`.
 * @param {string} name
 */
export function encodeKey(name) {
  return name.replace(/[^\w/-]+/g, (run) => Buffer.from(run).toString("hex").toUpperCase().replace(/../g, "=$&"));
}

/**
 * The name behind a key, unless `encodeKey` cannot have written it.
 * @param {string} key
 */
export function decodeKey(key) {
  const name = key.replace(/(=[0-9A-F]{2})+/g, (run) => Buffer.from(run.replaceAll("=", ""), "hex").toString());
  return encodeKey(name) === key ? name : undefined;
}

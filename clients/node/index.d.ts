// The public types. The code under src/ is checked against them.

export type Status = "normal" | "unknown" | "degraded" | "faulty";

/** How a real call ended. `param_error` is the caller's mistake, and never counts against a skill's status. */
export type Outcome = "ok" | "error" | "param_error";

/** The health of one skill at one moment, as the daemon published it. Later releases add fields. */
export interface SkillRecord {
  readonly skill: string;
  readonly status: Status;
  readonly routable: boolean;
  /** The daemon that watches the skill. */
  readonly node: string;
  /** Why the skill is not normal, such as `timeout` or `auth`. */
  readonly reason?: string | null;
  /** The reason in a sentence for people. */
  readonly message?: string;
  readonly score?: number | null;
  readonly lifecycle?: "active" | "deprecated" | "gray" | "draft" | "disabled";
  readonly gray?: { readonly of: string; readonly traffic: number; readonly verdict: string };
  /** Present while a faulty skill may be given a trial call. */
  readonly trial?: number;
  readonly [field: string]: unknown;
}

/** A skill's health as a router should take it now. */
export interface Standing {
  /** `unknown` for a skill that nobody watches, and for one whose daemon is gone. */
  status: Status;
  /** Whether the skill may be used. */
  routable: boolean;
  /** The last record that was received, however old. */
  record: SkillRecord | undefined;
}

export interface ReportDetails {
  /** What was thrown, or a text. Its first 200 characters are sent, without what looks like a credential. */
  error?: unknown;
  /** Up to 64 characters of `A-Za-z0-9_-`. */
  traceId?: string | undefined;
}

export interface ConnectOptions {
  /** This program's name in mail and in `skillwatch status`. The default is `<program>@<host>`. */
  name?: string | undefined;
  /** The daemon's `nats.prefix`. */
  prefix?: string | undefined;
  /** The JetStream domain of the buckets, across a leaf node. */
  domain?: string | undefined;
  /** Options of nats.js's `connect`, such as `tls` or `authenticator`. */
  nats?: object | undefined;
  /** Takes the package's few warnings, each once. The default is `console.warn`. */
  log?: ((message: string) => void) | undefined;
}

/** A connection from nats.js 3. */
export type OwnConnection = Record<
  "publish" | "subscribe" | "request" | "flush" | "status" | "isClosed",
  (...args: never[]) => unknown
>;

/** What is used of a Standard Schema (standardschema.dev), such as zod's. */
export interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => object };
  };
}

export type Validation<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | {
      readonly issues: readonly {
        readonly message: string;
        readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
      }[];
    };

export interface JsonSchema {
  readonly "~standard"?: undefined;
  readonly [keyword: string]: unknown;
}

/** Apart from `concurrency`, these are the keys of a manifest in camel case. */
export interface SkillOptions<Input> {
  /** The default is the function's name. */
  name?: string;
  description?: string;
  inputSchema?: StandardSchema<Input> | JsonSchema;
  outputSchema?: StandardSchema | JsonSchema;
  /** Only a `read_only` skill is probed. */
  permission?: "read_only" | "write";
  /** How many calls run at once. The default is 16. */
  concurrency?: number;
  params?: object;
  checks?: readonly unknown[];
  version?: string;
  tags?: readonly string[];
  /** Such as `"5s"`. */
  timeout?: string;
  maxLatency?: string;
  examples?: readonly string[];
  triggerKeywords?: readonly string[];
  triggerPattern?: string;
  notFor?: readonly string[];
  excludes?: readonly string[];
  priority?: number;
}

/** The health of all skills. Only `changed`, `flush` and `close` wait, and nothing fails because NATS is away. */
export interface Health {
  /** The candidates worth calling: the normal, then the unknown, then the degraded, each group in the order given. */
  rank<Name extends string>(candidates: Iterable<Name>): Name[];
  lookup(skill: string): Standing;
  /** `skill`, or the `skill@version` of a gray release, always the same for one caller. Rank and report that name. */
  pick(skill: string, caller: string): string;
  /** The names of all skills that have a record, sorted. */
  skills(): string[];
  /** Whether any daemon's heartbeat is current. If none is, every skill reads as unknown. */
  isLive(): boolean;
  /** Waits until a lookup may give a new answer, and for one second at most. */
  changed(): Promise<void>;
  /** Reports one real call. It only writes to memory. */
  report(skill: string, outcome: Outcome, latencyMs?: number | null, details?: ReportDetails): void;
  /** Reports the skills that were candidates for one request. It only writes to memory. */
  offered(skills: Iterable<string>): void;
  /** Reports one call or turn that was kept from these broken skills. Those that `rank` drops need no report. */
  avoided(skills: Iterable<string>): void;
  /** Reports that a fallback answered a call which `skill` had failed. Report both calls too. */
  failedOver(skill: string): void;
  /** Sends what has been reported, and waits up to a second for the server to have it. */
  flush(): Promise<void>;
  /** Serves a function as a skill until `close`, and returns the function. It throws if the options are not valid. */
  skill<Input = Record<string, unknown>, Result = unknown>(
    run: (input: Input) => Result,
    options?: SkillOptions<Input>,
  ): (input: Input) => Result;
  /** Withdraws the skills, lets their calls end, flushes and disconnects. A connection of your own stays open. */
  close(): Promise<void>;
}

/**
 * Connects to NATS, and waits up to three seconds for the records. The default is `$SKILLWATCH_URL`, or else the
 * daemon's private server. It rejects only for a URL or an option that is not valid: a server that is down is retried.
 */
export function connect(to?: string | readonly string[] | OwnConnection, options?: ConnectOptions): Promise<Health>;
export function connect(options: ConnectOptions): Promise<Health>;

/** Throw this from a tool or a skill to say that the caller's parameters are to blame. */
export class ParamError extends Error {}

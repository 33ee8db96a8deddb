// The types of the JSON API's responses, limited to the fields that the page reads. They are only
// for type checking with tsc, and are not served.

type Status = "normal" | "unknown" | "degraded" | "faulty";

interface SkillRecord {
  skill: string;
  version: string | null;
  revision?: string;
  announced_by?: string;
  trial?: number;
  cause?: { key: string; label: string };
  impact?: { since: string; calls: number; failed: number; avoided: number; failed_over: number } | undefined;
  status: Status;
  reason: string | null;
  message: string;
  score: number | null;
  seen?: string;
  metrics: { latency_p50_ms: number | null };
  factors: Record<string, number | null> | null;
  watch_list: { kind: string; message: string }[];
  lifecycle: string;
  gray?: {
    of: string;
    traffic: number;
    verdict: string;
    evidence: { measure: string; finding: string; message: string }[];
  };
  since: string;
  at: string;
}

interface Listed extends SkillRecord {
  place: string;
  server?: string;
  owner: string | null;
  tags: string[];
}

interface SkillReport extends SkillRecord {
  about: [string, string][];
  accept_command: string | null;
  history: { events: SkillEvent[]; onset?: { last_good: Probe | null; first_bad: Probe } };
  history_error?: string;
}

interface SkillEvent {
  at: string;
  seq: number;
  changes?: Change[];
  accepted_at?: string;
}

interface Probe {
  at: string;
  latency_ms: number | null;
  score: number | null;
  message: string | null;
}

interface Overview {
  skills: Listed[];
  daemon: Daemon;
}

interface Missing {
  days: number;
  total: number;
  keep_requests: boolean;
  groups: { request: string; count: number; last_day: string; similar?: string[] }[];
  more_groups: number;
}

interface SearchMatch {
  skill: string;
  score: number;
  status: Status;
  description: string;
}

interface SearchAnswer {
  matches: SearchMatch[];
  left_out: SearchMatch[];
  note: string | null;
  warnings: string[];
}

interface Daemon {
  node: string;
  fleet: { node: string }[];
  at: string;
  troubles: string[];
  params_command: string;
  routers?: { name: string; kind: string; last_seen: string; calls: number; failed: number }[];
  more_routers?: number;
  saved?: { since: string; avoided: number; failed_over: number };
  silences: { patterns: string[]; until: string; comment: string }[];
}

interface Point {
  at: string;
  status: Status | null;
  availability: number | null;
  probes: number;
  success_rate: number | null;
  latency_p50_ms: number | null;
  latency_p95_ms: number | null;
  score: number | null;
}

type Measure = Exclude<keyof Point, "at" | "status">;

interface Series {
  skill: string;
  step_ms: number;
  total: Point;
  points: Point[];
}

interface Change {
  severity: string;
  kind?: string;
  path: string;
  message: string;
  before?: string;
  after?: string;
}

interface Past extends Series {
  incidents: {
    since: string;
    until: string | null;
    lasted_ms?: number | null;
    status: Status;
    reason: string | null;
    message: string;
  }[];
  drift: SkillEvent[];
  failures: Probe[];
}

type Child = Node | string | number | null | undefined | false | Child[];

/** One of the two pages. `load` fetches what the event stream does not carry. */
interface View {
  title(): string;
  /** The status that the tab's icon shows. */
  status(): Status;
  draw(): Child[];
  load(isRefresh: boolean): Promise<void>;
  isLoaded(): boolean;
}

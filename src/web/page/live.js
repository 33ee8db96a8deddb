// Keeps a copy of the daemon's state current from its server-sent events, reconnecting as needed,
// and fetches from its JSON API. It knows whether that copy can be trusted, and draws nothing.

/** The daemon sends a heartbeat every second, so this long without a word means that contact is lost. */
const HEARTBEAT_TIMEOUT_MS = 6000;
/** A large snapshot takes a while to make, so a silent request is kept for longer than it is trusted. */
const REQUEST_TIMEOUT_MS = 30_000;
const RETRY_MS = 1500;
const POLL_MS = 2000;
/** A tab in the background fetches a long list less often: every 30 s for 10,000 skills. */
const POLL_MS_PER_SKILL = 3;

export const live = {
  /** @type {Map<string, Listed>} */
  skills: new Map(),
  /** @type {Daemon | undefined} */
  daemon: undefined,
  /** @type {"connecting" | "live" | "lost" | "signed out"} */
  contact: "connecting",
  /** What the server said, if it refused the last request. */
  refusal: "",
  /** Whether the token that was last typed in was refused. */
  isTokenWrong: false,
};

/** With this header the daemon's 401 opens no login dialog, so that the page can ask instead. */
const headers = new Headers({ "X-Requested-With": "skillwatch" });
let connection = new AbortController();
let watchdog = 0;
let isTokenUntried = false;
let onChange = () => {};

class Refusal extends Error {
  status = 0;
}

/** Whether the statuses in `live` are the present ones. */
export const isLive = () => live.contact === "live";

/** @type {(contact: typeof live.contact) => void} */
function setContact(contact) {
  window.clearTimeout(watchdog);
  live.contact = contact;
  if (contact === "live" || contact === "connecting") {
    watchdog = window.setTimeout(() => setContact("lost"), HEARTBEAT_TIMEOUT_MS);
  }
  onChange();
}

/** @type {(overview: Overview) => void} */
function replaceAll({ skills, daemon }) {
  isTokenUntried = false;
  const byName = new Map(skills.map((record) => [record.skill, record]));
  Object.assign(live, { skills: byName, daemon, refusal: "", isTokenWrong: false });
}

/** @type {(event: string) => void} */
function handleEvent(event) {
  const dataStart = event.indexOf("\ndata: ");
  if (dataStart < 0) return;
  const name = event.slice("event: ".length, dataStart);
  const data = JSON.parse(event.slice(dataStart + "\ndata: ".length));
  if (name === "snapshot") replaceAll(data);
  else if (name === "status" || name === "record") live.skills.set(data.skill, data);
  else if (name === "removed") live.skills.delete(data.skill);
  else if (name === "heartbeat") live.daemon = data;
  setContact("live");
}

/**
 * Reads events until the stream ends. EventSource would hide a 401, and cannot send a token.
 * @type {(signal: AbortSignal) => Promise<void>}
 */
async function stream(signal) {
  const silence = new AbortController();
  let timer = window.setTimeout(() => silence.abort(), REQUEST_TIMEOUT_MS);
  const response = await request("api/v1/events", AbortSignal.any([signal, silence.signal]));
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader?.read(); chunk?.value && !signal.aborted; chunk = await reader?.read()) {
    window.clearTimeout(timer);
    timer = window.setTimeout(() => silence.abort(), 2 * HEARTBEAT_TIMEOUT_MS);
    unread += chunk.value;
    // A snapshot comes in many chunks, and only its last has a line break.
    if (!chunk.value.includes("\n")) continue;
    const events = unread.split("\n\n");
    unread = events.pop() ?? "";
    events.forEach(handleEvent);
  }
}

/**
 * A browser allows few connections to one host, so a tab in the background asks now and then.
 * @type {(signal: AbortSignal) => Promise<void>}
 */
async function poll(signal) {
  let listedAt = -Infinity;
  while (!signal.aborted) {
    const isListDue = !isLive() || performance.now() - listedAt > POLL_MS_PER_SKILL * live.skills.size;
    const limit = AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
    const response = await request(isListDue ? "api/v1/skills" : "healthz", limit);
    if (isListDue) {
      replaceAll(await response.json());
      listedAt = performance.now();
    }
    if (isListDue || isLive()) setContact("live");
    await pause(POLL_MS);
  }
}

/** @type {(ms: number) => Promise<void>} */
const pause = (ms) => new Promise((resolve) => window.setTimeout(resolve, ms));

/** Ends the present connection, and keeps a new one up. */
async function connect() {
  connection.abort();
  connection = new AbortController();
  const { signal } = connection;
  while (!signal.aborted) {
    const startedAt = performance.now();
    const error = await (document.hidden ? poll(signal) : stream(signal)).catch((error) => error);
    if (signal.aborted) return;
    // A reload that changes who has access ends the stream, which does not mean that the daemon is down.
    if (!error && performance.now() - startedAt > RETRY_MS) continue;
    const isSignedOut = error instanceof Refusal && error.status === 401;
    live.refusal = error instanceof Refusal ? error.message : "";
    live.isTokenWrong ||= isSignedOut && isTokenUntried;
    setContact(isSignedOut ? "signed out" : "lost");
    await pause(RETRY_MS);
  }
}

/** @type {(listener: () => void) => void} */
export function follow(listener) {
  onChange = listener;
  document.addEventListener("visibilitychange", connect);
  setContact("connecting");
  connect();
}

/** For a tab that the browser is about to freeze, after which it would hear of no change. */
export function distrust() {
  if (isLive()) setContact("lost");
}

/**
 * Sends this token from now on. It is kept only in memory.
 * @type {(token: string) => void}
 */
export function signIn(token) {
  // Basic, as a header cannot hold every character that a token can.
  const bytes = new TextEncoder().encode(`:${token.trim()}`);
  headers.set("Authorization", `Basic ${btoa(String.fromCharCode(...bytes))}`);
  isTokenUntried = true;
  connect();
}

/** In a fleet, no event tells of a new message on another node, so this asks for the broken skills. */
export async function refreshPeers() {
  if (!live.daemon?.fleet.length || !live.skills.values().some((skill) => skill.cause)) return;
  /** @type {Overview} */
  const { skills } = await get("skills");
  for (const record of skills) {
    if (live.skills.get(record.skill)?.since === record.since) live.skills.set(record.skill, record);
  }
}

/** The current time by the daemon's clock, since the browser's clock may be wrong. */
export function now() {
  return live.daemon?.at ?? new Date().toISOString();
}

/** @type {(path: string, signal: AbortSignal) => Promise<Response>} */
async function request(path, signal) {
  // The URL is made absolute, because fetch refuses a relative one if the page's URL has a password.
  const response = await fetch(new URL(path, location.origin + location.pathname), { headers, signal });
  if (response.ok) return response;
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Refusal(body.error ?? `HTTP ${response.status}`), { status: response.status });
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function get(path) {
  return (await request(`api/v1/${path}`, AbortSignal.timeout(REQUEST_TIMEOUT_MS))).json();
}

// The daemon's state, kept current by its event stream.

/** The daemon beats every second. */
const SILENCE_LIMIT_MS = 6000;
const RETRY_MS = 1500;

export const live = {
  /** @type {Map<string, Listed>} */
  skills: new Map(),
  /** @type {Daemon | undefined} */
  daemon: undefined,
  isLost: false,
};

/** @type {(onChange: () => void) => void} */
export function follow(onChange) {
  /** @type {EventSource | undefined} */
  let source;
  let timer = 0;

  /** @type {(action: () => void, ms: number) => void} */
  const after = (action, ms) => {
    window.clearTimeout(timer);
    timer = window.setTimeout(action, ms);
  };

  function lose() {
    source?.close();
    live.isLost = true;
    onChange();
    after(connect, RETRY_MS);
  }

  function connect() {
    source?.close();
    window.clearTimeout(timer);
    // A browser allows few connections to one host, so tabs in the background hold none.
    if (document.hidden) return;
    source = new EventSource("api/v1/events");
    source.onerror = lose;
    // A large snapshot over a slow link takes a while.
    after(lose, 5 * SILENCE_LIMIT_MS);
    /** @type {(record: Listed) => void} */
    const keep = (record) => void live.skills.set(record.skill, record);
    const handlers = {
      /** @type {(overview: {skills: Listed[], daemon: Daemon}) => void} */
      snapshot: ({ skills, daemon }) => {
        Object.assign(live, { skills: new Map(skills.map((record) => [record.skill, record])), daemon, isLost: false });
      },
      status: keep,
      record: keep,
      /** @type {(gone: {skill: string}) => void} */
      removed: ({ skill }) => void live.skills.delete(skill),
      /** @type {(daemon: Daemon) => void} */
      heartbeat: (daemon) => void Object.assign(live, { daemon }),
    };
    for (const [name, handle] of Object.entries(handlers)) {
      source.addEventListener(name, (event) => {
        handle(JSON.parse(event.data));
        after(lose, SILENCE_LIMIT_MS);
        onChange();
      });
    }
  }

  document.addEventListener("visibilitychange", connect);
  connect();
}

/** By the daemon's clock, which the browser's may not agree with. */
export function now() {
  return live.daemon?.at ?? new Date().toISOString();
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function get(path) {
  // From the origin, since a page opened with a password in its address may not fetch relative ones.
  const response = await fetch(new URL(`api/v1/${path}`, location.origin + location.pathname), {
    signal: AbortSignal.timeout(30_000),
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response.json();
}

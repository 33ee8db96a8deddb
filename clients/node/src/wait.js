// Waits, which differ in whether they keep the process alive.

/**
 * A pause of the work in the background. The process may end during it.
 * @param {number} ms
 * @returns {Promise<void>}
 */
export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}

/**
 * Waits for `work` to end in any way, or for the time to pass. The process stays alive, as the user's code is waiting.
 * @param {number} ms
 * @param {Promise<unknown>} work
 * @returns {Promise<void>}
 */
export function atMost(ms, work) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      resolve();
    };
    const timer = setTimeout(end, ms);
    work.then(end, end);
  });
}

/** A promise, and the function that resolves it. */
export function deferred() {
  let resolve = () => {};
  /** @type {Promise<void>} */
  const promise = new Promise((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

// Remembers where the user was in each view: the scroll position, the focus and what is unfolded.
// It is kept for the tab, so it also survives a reload. Filters are in the URL instead.

import { focusOn } from "./dom.js";

const STORAGE_KEY = "skillwatch place";
const MAX_PLACES = 50;

/** @typedef {{scroll: number, key?: string | undefined, skill?: string | undefined, top?: number | undefined}} Place */

/** @type {Map<string, Place>} */
let places = new Map();
/**
 * For each list that the user has folded or unfolded, how many of its items are shown.
 * @type {Map<string, number>}
 */
export const shownCounts = new Map();

// A browser that blocks storage throws, and the page then remembers only until it is left.
try {
  const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
  places = new Map(stored.places);
  for (const [list, amount] of stored.shownCounts ?? []) shownCounts.set(list, amount);
} catch {}

history.scrollRestoration = "manual";

/** @type {(hash: string) => string} */
function viewOf(hash) {
  const params = new URLSearchParams(hash.replace(/^#\/?\??/, ""));
  params.sort();
  return params.toString();
}

/** @type {(hash: string) => void} */
export function rememberPlace(hash) {
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement : undefined;
  const { key, skill } = focused?.dataset ?? {};
  const top = key ? focused?.getBoundingClientRect().top : undefined;
  const isInSight = top !== undefined && top >= 0 && top < window.innerHeight;
  places.delete(viewOf(hash));
  places.set(viewOf(hash), { scroll: window.scrollY, key, skill, top: isInSight ? top : undefined });
  places = new Map([...places].slice(-MAX_PLACES));
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ places: [...places], shownCounts: [...shownCounts] }));
  } catch {}
}

/** Goes back to the place that the present view was left at. Returns whether it has one. */
export function restorePlace() {
  const place = places.get(viewOf(location.hash));
  if (!place) return false;
  window.scrollTo(0, place.scroll);
  const focused = focusOn(place.key, place.skill);
  // Rows above it may have come or gone since.
  if (focused && place.top !== undefined) window.scrollBy(0, focused.getBoundingClientRect().top - place.top);
  return true;
}

// The entry point. It picks the view (the overview, or one skill) from the URL, redraws it when the
// daemon sends an event, and handles the user's input. The views themselves decide what is drawn.

import { contactNotice, HEADLINES, nodeAndContact, tabIcon } from "./contact.js";
import { focusOn, h, show } from "./dom.js";
import { distrust, follow, isLive, live, refreshPeers, signIn } from "./live.js";
import { overview } from "./overview.js";
import { trySearch } from "./panels.js";
import { linkWith, urlParams } from "./parts.js";
import { rememberPlace, restorePlace, shownCounts } from "./place.js";
import { skill } from "./skill.js";

const REFRESH_MS = 10_000;
/** Events arrive in bursts, so all that arrive within this time share one redraw. */
const DRAW_WAIT_MS = 200;

const [main, link, lost, favicon] = ["main", "link", "lost", "favicon"].map((id) => document.getElementById(id));
let isDrawDue = false;
let isLoading = false;
let refreshedAt = -Infinity;
/** The URL's fragment and the skill that are on screen, which an event may reach before `hashchange`. */
let shown = { hash: location.hash, skill: urlParams().get("skill") };
/** A view has its full height only once it has loaded, so its place is restored again then. */
let isRestoreDue = history.state !== null;
history.replaceState("visited", "");

const view = () => (urlParams().has("skill") ? skill : overview);

function drawTab() {
  const title = live.contact === "live" ? view().title() : HEADLINES[live.contact];
  document.title = `${title} · skillwatch`;
  const icon = tabIcon(view().status());
  if (favicon?.getAttribute("href") !== icon) favicon?.setAttribute("href", icon);
}

function draw() {
  if (!main || !link || !lost) return;
  const left = shown;
  const hasMoved = left.hash !== location.hash;
  if (hasMoved) rememberPlace(left.hash);
  shown = { hash: location.hash, skill: urlParams().get("skill") };
  drawTab();
  show(lost, [contactNotice()]);
  show(link, nodeAndContact());
  main.classList.toggle("stale", !isLive());
  show(main, live.daemon ? view().draw() : [live.contact !== "live" && h("h1", {}, HEADLINES[live.contact])]);
  if (hasMoved) arrive(left.skill);
}

/**
 * Sets the scroll position and the focus after the URL has changed.
 * @type {(previousSkill: string | null) => void}
 */
function arrive(previousSkill) {
  // A redraw leaves the focused field alone, so its value is set here.
  const search = document.querySelector("input[name=q]");
  if (search instanceof HTMLInputElement) search.value = urlParams().get("q") ?? "";
  const isOtherView = previousSkill !== shown.skill;
  // "All skills" makes a new entry in the browser's history, but is a way back too.
  const isReturn = history.state !== null || (isOtherView && shown.skill === null);
  history.replaceState("visited", "");
  if (isOtherView) main?.focus({ preventScroll: true });
  const isRestored = isReturn && restorePlace();
  isRestoreDue = isRestored && isOtherView && shown.skill !== null;
  if (isRestored) return;
  if (isOtherView) {
    window.scrollTo(0, 0);
    if (shown.skill === null) focusOn(undefined, previousSkill ?? undefined)?.scrollIntoView({ block: "center" });
  } else if (document.activeElement?.closest(".panels")) {
    // What a link in a panel selects is shown above it.
    window.scrollTo(0, 0);
    main?.focus({ preventScroll: true });
  }
}

/** Draws what is known, fetches the view's history, and draws again. */
async function update() {
  draw();
  if (isLoading || !isLive() || document.hidden) return;
  const isRefresh = performance.now() - refreshedAt > REFRESH_MS;
  const hash = location.hash;
  if (isRefresh) refreshedAt = performance.now();
  isLoading = true;
  // If this fails, the statuses are still correct without their charts, and the next event retries.
  await Promise.all([view().load(isRefresh), isRefresh && refreshPeers()]).catch(console.warn);
  isLoading = false;
  if (hash !== location.hash) return update();
  draw();
  if (isRestoreDue && view().isLoaded()) {
    isRestoreDue = false;
    restorePlace();
  }
}

follow(() => {
  if (isDrawDue) return;
  isDrawDue = true;
  setTimeout(() => {
    isDrawDue = false;
    update();
  }, DRAW_WAIT_MS);
});

window.addEventListener("hashchange", update);
window.addEventListener("pagehide", () => rememberPlace(shown.hash));
// No timer runs in a frozen tab, so its title must stop claiming anything now.
document.addEventListener("freeze", () => {
  distrust();
  drawTab();
});

document.addEventListener("input", ({ target }) => {
  if ((target instanceof HTMLInputElement || target instanceof HTMLSelectElement) && !target.form) {
    history.replaceState("visited", "", linkWith({ [target.name]: target.value }));
    shown.hash = location.hash;
    update();
  }
});

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const field = event.target instanceof HTMLFormElement && event.target.querySelector("input");
  if (!field) return;
  if (field.name === "token") return signIn(field.value);
  await trySearch(field.value);
  draw();
});

document.addEventListener("click", async ({ target }) => {
  const control = target instanceof Element && target.closest("a, button");
  if (!(control instanceof HTMLElement)) return;
  // Safari gives no focus to what is clicked, and the focus is what marks the place.
  control.focus({ preventScroll: true });
  const { list, amount, copy } = control.dataset;
  if (list !== undefined) {
    shownCounts.set(list, Number(amount));
    update();
  }
  if (copy) {
    await navigator.clipboard.writeText(copy);
    control.replaceChildren("Copied");
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[name=q]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

// Joins the address, the event stream and the two pages.

import { h, show } from "./dom.js";
import { time } from "./format.js";
import { follow, live } from "./live.js";
import { overview, showMore } from "./overview.js";
import { address, choices, icon } from "./parts.js";
import { skill } from "./skill.js";

const REFRESH_MS = 10_000;
/** Events come in floods, and are drawn together. */
const DRAW_WAIT_MS = 200;

const [main, link, lost] = ["main", "link", "lost"].map((id) => document.getElementById(id));
let [isDrawDue, isLoading, refreshedAt] = [false, false, 0];

const view = () => (choices().has("skill") ? skill : overview);

/** @type {(daemon: Daemon) => string} */
const nodeName = ({ node, fleet }) => (fleet.length ? `${node}, one of ${fleet.length} nodes` : node);

function draw() {
  if (!main || !link || !lost) return;
  const { daemon, isLost } = live;
  const since = daemon ? `What you see is from ${time(daemon.at)}, and may be out of date. ` : "";
  show(lost, [
    isLost &&
      h(
        "p.notice.faulty",
        {},
        icon("faulty"),
        h("span", {}, h("b", {}, "The daemon does not answer. "), since, "Trying again…"),
      ),
  ]);
  show(link, [
    daemon && h("span.faint", { title: daemon.fleet.map(({ node }) => node).join(", ") }, nodeName(daemon)),
    daemon && h(`span.badge.${isLost ? "faulty" : "normal"}`, {}, isLost ? "offline" : "live"),
  ]);
  main.classList.toggle("stale", isLost);
  document.title = `${isLost || !daemon ? "Offline" : view().title()} · skillwatch`;
  if (daemon) show(main, view().draw());
}

async function update() {
  draw();
  if (isLoading || live.isLost || !live.daemon) return;
  const [isRefresh, hash] = [performance.now() - refreshedAt > REFRESH_MS, location.hash];
  if (isRefresh) refreshedAt = performance.now();
  isLoading = true;
  // Without its charts the page is still true, and the next event tries again.
  await view().load(isRefresh).catch(console.warn);
  isLoading = false;
  if (hash === location.hash) draw();
  else await update();
}

follow(() => {
  if (isDrawDue) return;
  isDrawDue = true;
  setTimeout(() => {
    isDrawDue = false;
    update();
  }, DRAW_WAIT_MS);
});

let shownSkill = choices().get("skill");
window.addEventListener("hashchange", () => {
  const left = shownSkill;
  shownSkill = choices().get("skill");
  // A field is not redrawn while it has the focus.
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.value = choices().get("q") ?? "";
  update();
  if (left === shownSkill && document.activeElement !== document.body) return;
  // Coming back, the keyboard goes on from the row that was opened.
  const row = left && main?.querySelector(`[data-key="${CSS.escape(left)}"]`);
  window.scrollTo(0, 0);
  if (row instanceof HTMLElement) row.focus();
  else main?.focus({ preventScroll: true });
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    history.replaceState(null, "", address({ [target.name]: target.value }));
    update();
  }
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { more, copy } = target.dataset;
  if (copy) navigator.clipboard.writeText(copy).then(() => target.replaceChildren("Copied"));
  if (more === undefined) return;
  showMore(more);
  update();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

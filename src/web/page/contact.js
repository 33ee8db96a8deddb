// Shows whether the page is in touch with the daemon: in the top bar, in a notice, and in the tab's icon.
// When the token is refused, the notice asks for the new one.

import { h } from "./dom.js";
import { time } from "./format.js";
import { isLive, live } from "./live.js";
import { icon, SHAPES } from "./parts.js";

export const HEADLINES = { connecting: "Connecting…", lost: "Contact lost", "signed out": "Sign in again" };
const ICON_COLOURS = { normal: "#1a7f44", unknown: "#5a6472", degraded: "#b36b00", faulty: "#d32f2f", lost: "#1a1f27" };

/**
 * The tab's icon. It is a `data:` URL, since nothing can be fetched from a daemon that is down.
 * @type {(status: Status) => string}
 */
export function tabIcon(status) {
  const shape = isLive() ? status : live.contact === "connecting" ? "unknown" : "lost";
  const svg =
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="-2 -2 20 20"><title>${shape}</title>` +
    `<rect x="-2" y="-2" width="20" height="20" rx="5" fill="${ICON_COLOURS[shape]}"/>` +
    `<path d="${SHAPES[shape]}" fill="none" stroke="#fff" stroke-width="1.7" stroke-linecap="round"/></svg>`;
  return `data:image/svg+xml,${encodeURIComponent(svg)}`;
}

/** @type {() => Child[]} */
export function nodeAndContact() {
  if (!live.daemon) return [];
  const { node, fleet } = live.daemon;
  const name = fleet.length ? `${node}, one of ${fleet.length} nodes` : node;
  return [
    h("span.faint", { title: fleet.map(({ node }) => node).join(", ") }, name),
    h(`span.badge.${isLive() ? "watched" : "faulty"}`, {}, live.contact === "lost" ? "offline" : live.contact),
  ];
}

/** @type {() => Child} */
export function contactNotice() {
  const age = live.daemon && `What you see is from ${time(live.daemon.at)}, and may no longer be true. `;
  if (live.contact === "lost") {
    const what = live.refusal ? `The page was turned away: ${live.refusal}. ` : "The daemon does not answer. ";
    return h("p.notice.faulty", {}, icon("lost"), h("span", {}, h("b", {}, what), age, "Trying again…"));
  }
  const what = live.isTokenWrong ? "That token was refused. " : "The token has changed, so sign in again. ";
  return (
    live.contact === "signed out" &&
    h(
      "form.notice.degraded",
      { name: "sign-in" },
      h("span", {}, h("b", {}, what), age),
      h("input", {
        type: "password",
        name: "token",
        required: "",
        placeholder: "Token",
        "aria-label": "Token",
        autocomplete: "current-password",
      }),
      h("button", { type: "submit" }, "Sign in"),
    )
  );
}

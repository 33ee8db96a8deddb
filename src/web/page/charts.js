// Draws a skill's time series as SVG: status strips, sparklines and line charts. Each stretches to
// the width of its container. Nothing is fetched here.

import { h } from "./dom.js";
import { duration, percent, time } from "./format.js";
import { isLive, now } from "./live.js";

/** A worse status has a taller bar, so that a strip can be read without colour. */
const BAR_HEIGHTS = { none: 2, unknown: 6, normal: 14, degraded: 21, faulty: 28 };

/** @type {(series: Series) => Element} */
export function strip({ points, total }) {
  const bar = (/** @type {Point} */ point, /** @type {number} */ index) => {
    const height = BAR_HEIGHTS[point.status ?? "none"];
    const share = point.status === "faulty" ? `, ${percent(point.availability)} available` : "";
    const box = { x: 10 * index, y: (28 - height) / 2, width: 7, height, rx: 2.5, ry: 1.5 };
    return h(
      `rect.${point.status ?? "none"}`,
      box,
      h("title", {}, `${time(point.at)}: ${point.status ?? "not watched"}${share}`),
    );
  };
  const label = `${percent(total.availability)} available since ${time(total.at)}`;
  const frame = {
    viewBox: `0 0 ${10 * points.length - 3} 28`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return h("svg.strip", frame, points.map(bar));
}

/**
 * Splits a series into unbroken line segments, with coordinates from 0 to 100. A line continues
 * over a step in which no probe was due. It breaks where probes gave no value, or the status was unknown.
 * @type {(points: Point[], measure: Measure, top: number) => [number, number][][]}
 */
function segments(points, measure, top) {
  /** @type {[number, number][][]} */
  const found = [[]];
  points.forEach((point, index) => {
    const value = point[measure];
    if (value !== null) found.at(-1)?.push([(100 * (index + 0.5)) / points.length, 100 - (100 * value) / top]);
    else if (point.probes > 0 || !point.status || point.status === "unknown") found.push([]);
  });
  return found.filter((segment) => segment.length);
}

/** @type {(points: Point[], measure: Measure, top: number, kind: string) => Element[]} */
function line(points, measure, top, kind) {
  const all = segments(points, measure, top);
  // `h0` makes a segment with a single point visible as a dot.
  const outline = all.map((segment) => `M${segment.join("L")}h0`).join("");
  const area = all.map((segment) => `M${segment[0]?.[0]},100L${segment.join("L")}V100z`).join("");
  return [h(`path.area.${kind}`, { d: area }), h(`path.line.${kind}`, { d: outline })];
}

/** @type {(points: Point[], measures: Measure[]) => number} */
function highest(points, measures) {
  return Math.max(1, ...points.flatMap((point) => measures.map((measure) => point[measure] ?? 0)));
}

const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

/** @type {(series: Series) => Element} */
export function sparkline({ points }) {
  return h("svg.sparkline", BOX, line(points, "latency_p50_ms", 1.15 * highest(points, ["latency_p50_ms"]), "first"));
}

/** @type {(series: Series) => Element} */
export function timeAxis({ total, step_ms }) {
  return h(
    "div.time-axis",
    {},
    h("span", {}, time(total.at)),
    h("span", {}, `steps of ${duration(step_ms)}`),
    h("span", {}, isLive() ? "now" : time(now())),
  );
}

/**
 * @param {string} title
 * @param {Series} series
 * @param {[Measure, string][]} lines Each with its name.
 * @param {(value: number | null) => string} format
 * @param {number} [fixedTop]
 */
export function chart(title, series, lines, format, fixedTop) {
  const maximum = highest(
    series.points,
    lines.map(([measure]) => measure),
  );
  const power = 10 ** Math.floor(Math.log10(maximum));
  const top = fixedTop ?? power * ([1, 2, 4, 6, 8].find((step) => step * power >= maximum) ?? 10);
  const kind = (/** @type {number} */ index) => (index ? "second" : "first");
  const tip = (/** @type {Point} */ point) =>
    [time(point.at), ...lines.map(([measure, name]) => `${name} ${format(point[measure])}`)].join("\n");
  const legend = lines.length > 1 && lines.map(([, name], index) => h(`span.legend.${kind(index)}`, {}, name));
  const drawn = lines.map(([measure], index) => line(series.points, measure, top, kind(index)));
  return h(
    "section.card.chart",
    {},
    h("header", {}, h("h2", {}, title), legend),
    h(
      "div.plot",
      {},
      h(
        "div.scale",
        { "aria-hidden": true },
        [top, top / 2, 0].map((value) => h("span", {}, format(value))),
      ),
      h(
        "div.canvas",
        {},
        h("svg", BOX, h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }), drawn),
        h(
          "div.tips",
          { "aria-hidden": true },
          series.points.map((point) => h("span", { "data-tip": tip(point) })),
        ),
      ),
      timeAxis(series),
    ),
  );
}

// Trends. Points are [epoch seconds, value], and a null value is a gap.

import { h, svg } from "../dom.js";
import { reading, time } from "../format.js";
import { toneOf } from "./widgets.js";

const STRETCHED = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

function scale(from, to) {
  return (value) => (to === from ? 50 : Number(((100 * (value - from)) / (to - from)).toFixed(2)));
}

/** A value holds until the next one, so the line is drawn in steps. */
function line(points, x, y, end) {
  let path = "";
  let isDrawing = false;
  for (const [when, value] of points) {
    if (isDrawing) path += `H${x(when)}`;
    if (value != null) path += isDrawing ? `V${y(value)}` : `M${x(when)} ${y(value)}`;
    isDrawing = value != null;
  }
  return svg("path.trace", { d: isDrawing ? `${path}H${x(end)}` : path });
}

function extent(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = (high - low || Math.abs(high) / 10 || 1) * 0.12;
  return [low - margin, high + margin];
}

function ticks(low, high) {
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const first = Math.ceil(low / step);
  const length = Math.min(8, Math.floor(high / step) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}

const numbersOf = (points) => points.map(([, value]) => value).filter((value) => value != null);

export function sparkline(points, end) {
  const values = numbersOf(points);
  if (!values.length) return null;
  const [low, high] = extent(values);
  const trace = line(points, scale(points[0][0], end), scale(high, low), end);
  return svg("svg.sparkline", { ...STRETCHED, "aria-hidden": "true" }, trace);
}

/** `level` draws a proposed value across it, and `moment` marks a time. */
export function trend({ tag, unit, value, quality, cause, points }, end, { level, moment, title } = {}) {
  const values = numbersOf(points);
  const doubt = quality !== "good" && [quality, cause].filter(Boolean).join(": ");
  const shown = quality === "bad" ? doubt : [reading(value, unit, 4), doubt && ` (${doubt})`];
  const headline = h("strong", { class: toneOf(quality) }, shown);
  const caption = h("figcaption.row.spread", h("span", title ?? tag), headline);
  if (!values.length) return h("figure.trend", caption, h("div.plot.empty", "No numbers to draw yet."));

  const hasLevel = typeof level === "number";
  const [low, high] = extent(hasLevel ? [...values, level] : values);
  const start = points[0][0];
  const [x, y] = [scale(start, end), scale(high, low)];
  const across = (kind, value) => svg(`line.${kind}`, { x2: "100%", y1: `${y(value)}%`, y2: `${y(value)}%` });
  const isBoolean = typeof value === "boolean";
  const named = (number) => reading(isBoolean ? Boolean(number) : number, null, 10);
  const marks = isBoolean ? [...new Set(values)] : ticks(low, high);
  const label = `${tag}: ${named(Math.min(...values))} to ${named(Math.max(...values))} ${unit ?? ""}`;
  const isWide = marks.some((mark) => named(mark).length > 6);
  return h(
    "figure.trend",
    { class: isWide && "wide" },
    caption,
    h(
      "div.plot",
      svg(
        "svg",
        { role: "img", "aria-label": label },
        marks.map((tick) => [
          across("grid", tick),
          svg("text", { x: -8, y: `${y(tick)}%`, dy: "0.35em" }, named(tick)),
        ]),
        hasLevel && across("level", level),
        moment >= start && svg("line.moment", { x1: `${x(moment)}%`, x2: `${x(moment)}%`, y2: "100%" }),
        svg("svg", STRETCHED, line(points, x, y, end)),
      ),
    ),
    h("div.axis.row.spread", h("span", time(start)), h("span", time(end))),
  );
}

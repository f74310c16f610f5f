// Trends over one time axis, with their values under the pointer. Tags of one unit share a strip.

import { h } from "../dom.js";
import { fullStop, reading, time } from "../format.js";
import { hasNumbers, holding, plot } from "./plot.js";
import { toneOf } from "./widgets.js";

const STATE_HEIGHT = 26;
const KEY_STEPS = 100;
/** A mark is named when the cursor is within this share of the span. */
const NEAR = 1 / KEY_STEPS;

/** Tags without a unit may differ a thousandfold, so each has a strip of its own. */
function strips(trends) {
  const numbered = trends.map((trend, series) => ({ ...trend, series }));
  const kind = (trend) => (trend.unit && hasNumbers(trend) ? trend.unit : trend.series);
  return [...new Set(numbered.map(kind))].map((each) => numbered.filter((trend) => kind(trend) === each));
}

/** Room for the longest number on any strip, so that all their time axes line up. */
function axisWidth(trends) {
  const values = trends.flatMap(({ points }) => points.map(([, value]) => value));
  const sizes = values.filter((value) => typeof value === "number").map(Math.abs);
  const largest = sizes.reduce((one, other) => Math.max(one, other), 0);
  return largest >= 1e7 ? 100 : largest >= 1e4 || (largest > 0 && largest < 0.01) ? 80 : 52;
}

function present({ value, unit, quality, cause }) {
  const doubt = quality !== "good" && [quality, cause].filter(Boolean).join(": ");
  const text = quality === "bad" ? doubt : [reading(value, unit, 4), doubt && ` (${doubt})`];
  return h("strong.clipped", { class: toneOf(quality) }, text);
}

function valueAt({ points, unit, isEvents }, when) {
  const [since, value] = points[holding(points, when)] ?? [];
  if (isEvents)
    return h("strong.clipped", value != null && `at ${time(since)}: ${reading(value.message ?? value)}`);
  return h("strong.clipped", value == null ? "no data" : reading(value, unit));
}

/**
 * Returns a function that draws `{trends, from, to, marks, height, isLive, onzoom}`. A trend may have a `title`,
 * a `note` and a `level` to draw across it. A mark is `{time, kind, text}`.
 */
export function chart(page) {
  let cursor = null;

  function onpoint(when) {
    cursor = when;
    queueMicrotask(page.render); // a blur may come in the middle of an update
  }

  return ({ trends, from, to, marks, height, isLive, onzoom }) => {
    const at = cursor >= from && cursor <= to ? cursor : null;

    function onkeydown(event) {
      const step = ((to - from) / KEY_STEPS) * (event.shiftKey ? 10 : 1);
      const moves = { ArrowLeft: (at ?? to) - step, ArrowRight: (at ?? from) + step, Home: from, End: to };
      if (!(event.key in moves) || event.altKey || event.target !== event.currentTarget) return;
      event.preventDefault();
      onpoint(Math.min(to, Math.max(from, moves[event.key])));
    }

    const caption = (trend) =>
      h(
        "div.row.spread.together",
        { key: trend.tag },
        h("span", h("i.swatch", { class: `series-${trend.series}` }), trend.title ?? trend.tag),
        at != null ? valueAt(trend, at) : isLive && trend.quality && present(trend),
      );

    const shared = { from, to, marks, axisWidth: axisWidth(trends), cursor: at, onpoint, onzoom };
    const strip = (members, index, all) =>
      h(
        "figure.trend",
        { key: members[0].tag },
        h("figcaption", members.map(caption)),
        members.map(({ note }) => note && h("p.quiet", fullStop(note))),
        plot({
          ...shared,
          trends: members,
          height: members.some(hasNumbers) ? height : STATE_HEIGHT,
          hasTimeAxis: index === all.length - 1,
        }),
      );

    const near = marks.filter((mark) => at != null && Math.abs(mark.time - at) <= NEAR * (to - from));
    return h(
      "div.chart",
      {
        key: "chart",
        tabindex: 0,
        role: "group",
        "aria-label": "Chart. The arrow keys read its values.",
        "aria-live": at != null && "polite",
        onkeydown,
        onblur: () => onpoint(null),
      },
      h(
        "p.quiet.small.clipped.moment",
        at == null ? `${time(from)} to ${time(to)}` : [time(at), ...near.map(({ text }) => text)].join(" · "),
      ),
      strips(trends).map(strip),
    );
  };
}

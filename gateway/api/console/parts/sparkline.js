// A trend small enough for a row of a table. Points are [epoch seconds, value], and a null value is a gap.

import { svg } from "../dom.js";

function scale(from, to) {
  return (value) => (to === from ? 50 : Number((5 + (90 * (value - from)) / (to - from)).toFixed(2)));
}

export function sparkline(points, end) {
  const values = points.map(([, value]) => value).filter((value) => value != null);
  if (!values.length) return null;
  const [x, y] = [scale(points[0][0], end), scale(Math.max(...values), Math.min(...values))];
  let path = "";
  let isDrawing = false;
  for (const [when, value] of [...points, [end, null]]) {
    if (isDrawing) path += `H${x(when)}`; // a value holds until the next
    if (value != null) path += isDrawing ? `V${y(value)}` : `M${x(when)} ${y(value)}`;
    isDrawing = value != null;
  }
  const stretched = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg.sparkline", stretched, svg("path.trace", { d: path }));
}

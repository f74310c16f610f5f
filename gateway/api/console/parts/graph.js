// A pipeline as boxes and arrows, from left to right.

import { h, svg } from "../dom.js";
import { count } from "../format.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [196, 88, 60, 22];

export const total = (counts) => Object.values(counts).reduce((sum, each) => sum + each, 0);

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const brief = (number) => (number < 1e6 ? count(number) : COMPACT.format(number));

function edgesOf(nodes) {
  const edges = [{ from: "trigger", to: Object.keys(nodes)[0], label: "" }];
  for (const [from, node] of Object.entries(nodes)) {
    for (const [label, targets] of [...Object.entries(node.next), ["error", node.onError]]) {
      for (const to of targets) {
        const twin = edges.find((edge) => edge.from === from && edge.to === to);
        if (twin) twin.label += `, ${label}`;
        else edges.push({ from, to, label });
      }
    }
  }
  return edges;
}

/** A node's column is its longest way from the trigger. A pipeline has no cycles. */
function layOut(names, edges) {
  const columns = new Map();
  function columnOf(name) {
    if (!columns.has(name)) {
      const before = edges.filter((edge) => edge.to === name).map((edge) => columnOf(edge.from));
      columns.set(name, Math.max(-1, ...before) + 1);
    }
    return columns.get(name);
  }
  const filled = [];
  return new Map(
    names.map((name) => {
      const column = columnOf(name);
      const row = (filled[column] = (filled[column] ?? -1) + 1);
      return [name, { x: column * (WIDTH + ACROSS) + 1, y: row * (HEIGHT + DOWN) + DOWN }];
    }),
  );
}

/** `rank` counts the earlier arrows to the same box, whose labels this one must not cover. */
function arrow(from, to, label, rank) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2} ${ya} ${(xa + xb) / 2} ${yb} ${xb} ${yb}`;
  // One that skips a column runs between the rows, not behind a box.
  const lane = to.y - DOWN / 2;
  const skips = x2 - x1 > ACROSS;
  const path = skips
    ? `${bend(x1, y1, x1 + ACROSS, lane)}H${x2 - ACROSS}${bend(x2 - ACROSS, lane, x2 - 8, y2)}`
    : bend(x1, y1, x2 - 8, y2);
  return [
    svg("path", { d: `M${x1} ${y1}${path}H${x2}m-6 -4l6 4l-6 4` }),
    svg(
      "text",
      skips ? { x: x2 - ACROSS - 64 * rank, y: lane + 3 } : { x: x2 - 7, y: y2 - 8 + 22 * Math.min(rank, 1) },
      label,
    ),
  ];
}

/** Messages that took a branch leading nowhere. At the end of a pipeline every branch does, and that is no news. */
export const stoppedAt = (node) => (Object.keys(node.next ?? {}).length ? node.stopped : 0);

function box(name, node, { x, y }) {
  const figure = (label, number) => h("div", h("b", brief(number)), label);
  return svg(
    "foreignObject",
    { x, y, width: WIDTH, height: HEIGHT, key: name },
    h(
      "div.node",
      { title: node.description ?? node.label, class: node.failing && "troubled" },
      h("strong", node.label ?? name),
      h("span.quiet", node.type),
      h(
        "div.figures",
        figure("in", node.in),
        figure("out", node.out - stoppedAt(node)),
        stoppedAt(node) > 0 && figure("stopped", stoppedAt(node)),
        figure("dropped", total(node.dropped)),
      ),
    ),
  );
}

export function graph({ name, trigger, nodes }) {
  const all = { trigger, ...nodes };
  const edges = edgesOf(nodes);
  const places = layOut(Object.keys(all), edges);
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + WIDTH + 1;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + HEIGHT + 1;
  return h(
    "div.scroll",
    { tabindex: 0, role: "group", "aria-label": `Graph of ${name}` },
    svg(
      "svg.graph",
      { width, height },
      edges.map(({ from, to, label }, index) => {
        const rank = edges.slice(0, index).filter((edge) => edge.to === to && edge.label).length;
        return arrow(places.get(from), places.get(to), label, rank);
      }),
      Object.entries(all).map(([each, node]) => box(each, node, places.get(each))),
    ),
  );
}

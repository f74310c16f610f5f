// One strip of a chart, drawn by uPlot: the lines of tags that share a unit, or the states of one tag.
// A trend's points are [epoch seconds, value]. Each value holds until the next, and null is a gap.

import { exact, reading } from "../format.js";

const FONT = '11px "Segoe UI", Roboto, "Liberation Sans", sans-serif';
const TIME_AXIS = 24;
const SERIES = 8;
const DAY = 86400;
const DARK = matchMedia("(prefers-color-scheme: dark)");
const MARKS = { write: ["blue", []], proposal: ["blue", [2, 3]], firing: ["amber", [2, 3]] };

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export const hasNumbers = ({ points }) => points.some(([, value]) => typeof value === "number");

/** The index of the point that holds at a time, or -1 before the first. */
export const holding = (points, when) => points.findLastIndex(([time]) => time <= when);

/** [from, to, value] for each stretch of one value, with the time before the first point as a gap. */
function stretches({ points, isEvents }, from, to) {
  if (isEvents) return points.filter(([, value]) => value != null).map(([time]) => [time, time, true]);
  const changes = [[from, null], ...points].filter(
    ([, value], index, all) => !index || value !== all[index - 1][1],
  );
  return changes
    .map(([time, value], index) => [time, changes[index + 1]?.[0] ?? to, value])
    .filter(([start, end, value]) => value != null || end > start);
}

/** As uPlot wants a series. It ends a line at its last number, so each one is repeated where it ends. */
function columns({ points }, to) {
  const drawn = [...points, [to, null]].flatMap(([time, value], index) => {
    const held = points[index - 1]?.[1];
    if (typeof value === "number") return [[time, value]];
    return [...(typeof held === "number" ? [[time - 1e-4, held]] : []), [time, null]];
  });
  return [drawn.map(([time]) => time), drawn.map(([, value]) => value)];
}

function timeLabels(_, times, __, ___, step) {
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const fine = { ...(step < 60 && { second: "2-digit" }), ...(step < 1 && { fractionalSecondDigits: 3 }) };
  return times.map((time) => {
    const date = new Date(time * 1000);
    const isDate = step >= DAY || new Date(date).setHours(0, 0, 0, 0) === +date;
    return date.toLocaleString(
      undefined,
      isDate ? { day: "numeric", month: "short" } : { ...clock, ...fine },
    );
  });
}

function valueRange({ trends }, low, high) {
  const values = [low, high, ...trends.map(({ level }) => level)].filter((each) => typeof each === "number");
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const margin = (most - least || Math.abs(most) / 10 || 1) * 0.12;
  return [least - margin, most + margin];
}

/** Paint within the plot's box, where `x` turns a time into a position. */
function paint(plot, draw) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  draw(ctx, bbox, (time) => plot.valToPos(time, "x", true));
  ctx.restore();
}

function hatching(ctx, stroke) {
  const size = Math.round(6 * uPlot.pxRatio);
  const tile = Object.assign(document.createElement("canvas"), { width: size, height: size }).getContext(
    "2d",
  );
  Object.assign(tile, { strokeStyle: stroke, lineWidth: uPlot.pxRatio });
  tile.stroke(new Path2D(`M0 ${size}L${size} 0`));
  return ctx.createPattern(tile.canvas, "repeat");
}

/** Gaps are hatched, and the states of a tag without numbers named. None is too short to be seen. */
function paintStretches(plot, { trends, from, to }) {
  paint(plot, (ctx, { top, height }, x) => {
    const pixel = uPlot.pxRatio;
    const [ink, ground] = [colour("text"), colour("line")];
    const palette = Array.from({ length: SERIES }, (_, number) => colour(`series-${number}`));
    Object.assign(ctx, { font: FONT.replace("11", 11 * pixel), textAlign: "left", textBaseline: "middle" });
    for (const trend of trends) {
      const [isStates, gap] = [!hasNumbers(trend), hatching(ctx, palette[trend.series])];
      // By name, so that a state keeps its colour as the chart moves on.
      const states = [...new Set(trend.points.map(([, value]) => value || null))].filter(Boolean).sort();
      const fill = (value) =>
        value ? palette[(trend.series + Math.max(0, states.indexOf(value))) % SERIES] : ground;
      for (const [start, end, value] of stretches(trend, from, to)) {
        if (value != null && !isStates) continue;
        const [left, text] = [x(start), exact(value)];
        if (value == null && start === from && x(end) - left < pixel) continue; // it only began a moment later
        const width = Math.max(3 * pixel, x(end) - left);
        Object.assign(ctx, { globalAlpha: 0.35, fillStyle: value == null ? gap : fill(value) });
        ctx.fillRect(left, top, width, height);
        Object.assign(ctx, { globalAlpha: 1, fillStyle: ink });
        if (value != null && ctx.measureText(text).width + 8 * pixel < width)
          ctx.fillText(text, left + 4 * pixel, top + height / 2);
      }
    }
  });
}

/** A value between two gaps is a dot, if it held too briefly to make a line. */
function paintLoneSamples(plot, { trends }) {
  paint(plot, (ctx, _, x) => {
    const radius = 2.5 * uPlot.pxRatio;
    for (const { points, series } of trends) {
      ctx.fillStyle = colour(`series-${series}`);
      points.forEach(([time, value], index) => {
        const [before, after] = [points[index - 1], points[index + 1]];
        const isAlone = typeof value === "number" && before?.[1] === null && after?.[1] === null;
        if (!isAlone || x(after[0]) - x(time) > radius) return;
        ctx.beginPath();
        ctx.arc(x(time), plot.valToPos(value, "y", true), radius, 0, 2 * Math.PI);
        ctx.fill();
      });
    }
  });
}

function paintMarks(plot, { trends, marks }) {
  paint(plot, (ctx, { left, top, width, height }, x) => {
    function line([stroke, dashes], ...[x1, y1, x2, y2]) {
      Object.assign(ctx, { strokeStyle: colour(stroke), lineWidth: uPlot.pxRatio });
      ctx.setLineDash(dashes.map((length) => length * uPlot.pxRatio));
      ctx.stroke(new Path2D(`M${x1} ${y1}L${x2} ${y2}`));
    }
    for (const { time, kind } of marks) line(MARKS[kind], x(time), top, x(time), top + height);
    for (const { level } of trends.filter((each) => typeof each.level === "number" && hasNumbers(each))) {
      const y = plot.valToPos(level, "y", true);
      line(["blue", [5, 4]], left, y, left + width, y);
    }
  });
}

/**
 * Its model is `{trends, from, to, marks, height, axisWidth, hasTimeAxis, cursor, onpoint, onzoom}`. `onpoint`
 * is told the time under the pointer, and `onzoom` the span that was dragged over.
 */
class TrendPlot extends HTMLElement {
  #model;
  #plot;
  #drawn = {};
  #sizes = new ResizeObserver(() => this.#draw());
  #repaint = () => this.#plot.redraw();

  get model() {
    return this.#model;
  }

  set model(model) {
    this.#model = model;
    if (this.isConnected) this.#draw();
  }

  connectedCallback() {
    this.#sizes.observe(this);
    DARK.addEventListener("change", this.#repaint);
    this.#draw();
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    DARK.removeEventListener("change", this.#repaint);
    this.#plot.destroy();
    [this.#plot, this.#drawn] = [null, {}];
  }

  #draw() {
    const { trends, from, to, marks, height, axisWidth, hasTimeAxis, cursor } = this.#model;
    const lines = trends.filter(hasNumbers);
    const size = { width: this.clientWidth, height: height + (hasTimeAxis ? TIME_AXIS : 0) };
    const shape = JSON.stringify([size, axisWidth, lines.map(({ series }) => series)]);
    const content = [from, to, marks.length, ...trends.map(({ points }) => points)];
    if (shape !== this.#drawn.shape) {
      this.#plot?.destroy();
      [this.#plot, this.#drawn] = [new uPlot({ ...size, ...this.#options(lines) }, null, this), {}];
    }
    if (content.some((part, index) => part !== this.#drawn.content?.[index]))
      this.#plot.setData(uPlot.join([[[from, to]], ...lines.map((line) => columns(line, to))]));
    this.#drawn = { shape, content };
    if (!this.#plot.over.matches(":hover"))
      this.#plot.setCursor({ left: cursor == null ? -10 : this.#plot.valToPos(cursor, "x"), top: 0 }, false);
  }

  #options(lines) {
    const { axisWidth, hasTimeAxis, onzoom } = this.#model;
    const axis = { font: FONT, stroke: () => colour("quiet"), ticks: { show: false } };
    const grid = { show: lines.length > 0, stroke: () => colour("line"), width: 1 };
    const numbers = (_, ticks) => ticks.map((tick) => (lines.length ? reading(tick, null, 10) : null));
    const series = ({ series: number }) => ({
      stroke: () => colour(`series-${number}`),
      width: 1.5,
      paths: uPlot.paths.stepped({ align: 1 }),
      points: { show: false },
    });
    return {
      padding: [lines.length ? 6 : 0, 20, hasTimeAxis || !lines.length ? 0 : 6, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: Boolean(onzoom), setScale: false, dist: 5 } },
      scales: {
        x: { range: () => [this.#model.from, this.#model.to] },
        y: { range: (_, low, high) => valueRange(this.#model, low, high) },
      },
      axes: [
        {
          ...axis,
          grid,
          space: 80,
          size: hasTimeAxis ? TIME_AXIS : 0,
          values: hasTimeAxis ? timeLabels : () => [],
        },
        { ...axis, grid, space: 28, size: axisWidth, values: numbers },
      ],
      series: [{}, ...lines.map(series)],
      hooks: {
        drawClear: [(plot) => paintStretches(plot, this.#model)],
        draw: [(plot) => paintLoneSamples(plot, this.#model), (plot) => paintMarks(plot, this.#model)],
        ready: [(plot) => this.#listen(plot)],
        setSelect: [(plot) => this.#zoom(plot)],
      },
    };
  }

  #listen(plot) {
    const point = ({ offsetX }) => this.#model.onpoint(plot.posToVal(offsetX, "x"));
    plot.over.addEventListener("pointerdown", point);
    plot.over.addEventListener("pointermove", point);
    plot.over.addEventListener("mouseleave", () => this.#model.onpoint(null));
  }

  #zoom(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0 }, false);
    if (width > 0) this.#model.onzoom?.(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }
}

customElements.define("trend-plot", TrendPlot);

export const plot = (model) => Object.assign(new TrendPlot(), { model, handlers: {} });

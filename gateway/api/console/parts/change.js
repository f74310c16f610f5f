// What a write would change, against its limits.

import { h, svg } from "../dom.js";
import { exact, reading } from "../format.js";
import { byElement } from "./elements.js";
import { block, data, facts, table } from "./widgets.js";

const isNumber = (value) => typeof value === "number";

/** A write's value, or one part's, with where it started from. */
export const amount = ({ before, value, unit }) =>
  `${before == null ? "" : `${reading(before, null, 7)} `}→ ${exact(value, unit)}`;

export function inBrief(write) {
  const part = ({ tag, value, unit }) => `${tag ?? write.function} → ${exact(value, unit)}`;
  if (write.changes.length < 2) return part(write);
  return `${write.function}: ${write.changes.map(part).join(", ")}`;
}

function allowed({ limits, unit }) {
  if (!limits) return null;
  const range =
    limits.values?.map((value) => exact(value, unit)).join(", ") ??
    `${limits.min} to ${exact(limits.max, unit)}`;
  return limits.maxStep ? `${range}, by up to ${exact(limits.maxStep, unit)}` : range;
}

/** An element that changes is also held to the limits of a function that writes it the other way. */
function alsoAllowed(target) {
  const others = Object.entries(target.sharedLimits ?? {}).map(([name, limits]) => [
    name,
    allowed({ ...target, limits }),
  ]);
  if (!others.length || others.some(([, range]) => range === allowed(target))) return null;
  const choices = others.map(([name, range]) => `${name}: ${range}`).join("; or ");
  return h("div.quiet.small", `A change must also keep to ${choices}.`);
}

function gauge({ limits, unit, value }, from) {
  const { min, max, maxStep } = limits;
  const place = (number) => Math.min(100, Math.max(0, (100 * (number - min)) / (max - min)));
  const at = (number) => `${place(number)}%`;
  const span = (kind, low, high) =>
    svg(`rect.${kind}`, { x: at(low), width: `${place(high) - place(low)}%`, y: 14, height: 10 });
  const mark = (kind, number, d) => svg("svg", { x: at(number) }, svg(`path.${kind}`, { d }));
  return h(
    "div.gauge",
    svg(
      "svg",
      { role: "img", "aria-label": `Limits ${allowed({ limits, unit })}` },
      span("range", min, max),
      isNumber(from) && maxStep && span("step", from - maxStep, from + maxStep),
      isNumber(from) && mark("from", from, "M-1 14h2v10l5 10h-12l5 -10z"),
      isNumber(value) && mark("to", value, "M-1 24h2v-10l6 -11h-14l6 11z"),
    ),
    h(
      "div.row.spread.quiet.small",
      h("span", `Min ${exact(min, unit)}`),
      maxStep && h("span", `Step up to ${exact(maxStep, unit)}`),
      h("span", `Max ${exact(max, unit)}`),
    ),
  );
}

function step(from, to, unit) {
  const difference = Number((to - from).toPrecision(6));
  return `${difference < 0 ? "−" : "+"}${exact(Math.abs(difference), unit)}`;
}

/** While it waits, the present value matters. Afterwards, the value that it started from. */
function startOf(write, target) {
  if (write.state !== "pending")
    return { label: "Before", from: target.before, text: reading(target.before, target.unit, 7) };
  if (target.current == null) return { label: "Now", text: "no value", tone: "alarm" };
  return { label: "Now", from: target.current, text: reading(target.current, target.unit, 7) };
}

function single(write, target) {
  const { label, from, text, tone } = startOf(write, target);
  const hasScale = target.limits?.max > target.limits?.min && !target.limits.values;
  const by = isNumber(from) && isNumber(target.value) && `, ${step(from, target.value, target.unit)}`;
  const whose = target.isDraft ? "Yours" : write.editedFrom == null ? "Proposed" : "Edited";
  const proposed = exact(target.value, target.unit);
  const longest = Math.max(text.length, proposed.length);
  return [
    h(
      "div.change",
      { class: longest > 11 ? "long" : longest > 7 && "wide" },
      h("div.from", h("span.caption", label), h("b", { class: tone }, text)),
      h("span.arrow", { "aria-hidden": "true" }, "→"),
      h("div.to", h("span.caption", whose, h("span.unit", by)), h("b", proposed)),
    ),
    hasScale ? gauge(target, from) : target.limits && h("p.quiet.small", `Allowed: ${allowed(target)}.`),
    alsoAllowed(target),
  ];
}

function recipe(write, targets) {
  const readBack = ({ after, unit, state }) => [
    after != null && reading(after, unit, 7),
    h("div.quiet.small", state ?? "not sent"),
  ];
  const remark = (target) =>
    target.tag === write.commitTag ? "The pushbutton that loads it" : allowed(target);
  const isKept = (target) => target.value === startOf(write, target).from;
  const columns = [
    ["Tag", (target) => [target.tag, h("div.quiet.small", remark(target)), alsoAllowed(target)]],
    [startOf(write, targets[0]).label, (target) => startOf(write, target).text, "number"],
    [
      targets.some(({ isDraft }) => isDraft) ? "Your values" : "Proposed",
      (target) => h("b.to", { class: isKept(target) && "kept" }, exact(target.value, target.unit)),
      "number",
    ],
    write.sent && ["Read back", readBack, "number"],
  ];
  return h("div.recipe", table(columns.filter(Boolean), targets, { key: (target) => target.tag }));
}

/** While the editor is open, `draft` holds by tag what would be sent, and that is what is shown. */
export function change(write, draft) {
  const drafted = ({ tag, value }) =>
    draft?.has(tag) && draft.get(tag) !== value && { value: draft.get(tag), isDraft: true };
  const targets = write.targets
    .map((target, index) => ({ ...write.changes[index], ...target }))
    .filter(({ tag }) => tag)
    .flatMap(byElement)
    .map((target) => ({ ...target, ...drafted(target) }));
  if (targets.length > 1) return recipe(write, targets);
  if (targets.length) return single(write, targets[0]);
  const places = write.changes.map(({ endpoint, address }) => ["To", h("code", `${endpoint} ${address}`)]);
  return block("Proposed", data(write.value), facts(places));
}

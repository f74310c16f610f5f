// Small pieces that several pages use.

import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { exact, words } from "../format.js";

const TONES = {
  active: ["pending", "sending", "waiting", "running"],
  warning: ["uncertain", "expired", "void", "refused", "connecting", "stale"],
  alarm: ["bad", "failed", "unknown", "mismatch", "partial", "down"],
};

/** Normal states have no tone, so that colour always means "look here". */
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state));

export const badge = (state, text = words(state)) => h("span.badge", { class: toneOf(state) }, text);

export const link = (text, ...path) => h("a", { href: addressOf(...path) }, text);

export const panel = (title, ...content) => h("section.panel.stack", { key: title }, h("h2", title), content);

export const block = (title, ...content) => h("section.stack.tight", { key: title }, h("h3", title), content);

export const json = (value) =>
  h("pre", { tabindex: 0 }, typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const folded = (title, ...content) => h("details", { key: title }, h("summary", title), content);

/** Pairs of a term and what it stands for. Those with nothing to show are left out. */
export function facts(pairs) {
  const shown = pairs.filter((pair) => pair && pair[1] != null && pair[1] !== false && pair[1] !== "");
  return h(
    "dl.facts",
    shown.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

/** Any JSON, as plainly as its shape allows. */
export function data(value) {
  if (value?.constructor !== Object)
    return Array.isArray(value) ? json(value) : h("p.verbatim", exact(value));
  const isBulky = (each) => typeof each === "object" && exact(each).length > 100;
  const show = (each) => (isBulky(each) ? folded("Show", json(each)) : h("span.verbatim", exact(each)));
  return facts(Object.entries(value).map(([name, each]) => [name, show(each)]));
}

/** `[asset, its items]`, in the order in which each first comes. */
export function byAsset(items) {
  const groups = new Map(items.map(({ asset }) => [asset ?? null, []]));
  for (const item of items) groups.get(item.asset ?? null).push(item);
  return [...groups];
}

/** The heading of one asset's items, unless none of `all` belongs to an asset. */
export const assetName = (asset, all) => all.some((each) => each.asset) && (asset ?? "No asset");

/** Each column is [heading, row => content, classes]. `isGrouped` puts each asset's rows together. */
export function table(columns, rows, { key, empty, isGrouped }) {
  if (!rows.length) return h("p.empty", empty);
  const head = columns.map(([heading, , classes]) => h("th", { class: classes, scope: "col" }, heading));
  const cells = (row) => columns.map(([, content, classes]) => h("td", { class: classes }, [content(row)]));
  const heading = (name) =>
    name && h("tr.group", h("th", { scope: "rowgroup", colspan: columns.length }, name));
  const bodies = (isGrouped ? byAsset(rows) : [[null, rows]]).map(([asset, some]) =>
    h(
      "tbody",
      { key: asset },
      isGrouped && heading(assetName(asset, rows)),
      some.map((row) => h("tr", { key: key(row) }, cells(row))),
    ),
  );
  return h("div.scroll", h("table", h("thead", h("tr", head)), bodies));
}

export const field = (label, name, attributes) =>
  h("label.grow", label, h("input", { name, autocomplete: "off", ...attributes }));

/** Each option is [value, text]. */
export function choice(label, name, options, attributes, chosen) {
  const option = ([value, text]) => h("option", { key: value, value, selected: value === chosen }, text);
  return h("label", label, h("select", { name, ...attributes }, options.map(option)));
}

/** A form whose fields go to `handle` as an object. */
export function form(classes, handle, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    handle(Object.fromEntries(new FormData(event.currentTarget, event.submitter)), event.currentTarget);
  }
  return h(`form.${classes}`, { onsubmit, key: classes }, content);
}

export const button = (text, onclick, attributes) =>
  h("button", { type: "button", onclick, key: text, ...attributes }, text);

export const problem = (text) => text && h("p.note.alarm", { role: "alert", key: "problem" }, text);

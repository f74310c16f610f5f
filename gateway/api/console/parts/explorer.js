// A chart of history with its controls. The address holds `tag`, and either `range` or `from` and `to`.

import { address, get } from "../api.js";
import { h } from "../dom.js";
import { duration, exact, plural, reading, time } from "../format.js";
import { chart } from "./chart.js";
import { button, field, folded, form, problem, table } from "./widgets.js";

const RANGES = { "15m": 900, "1h": 3600, "8h": 28800, "24h": 86400, "7d": 604800, "30d": 2592000 };
const USUAL_RANGE = "1h";
const MOST_TAGS = 8;
const POINTS = 1000;
const [SHORTEST, LONGEST] = [1, 3650 * 86400];
const PATIENCE = 30000;

const iso = (seconds) => new Date(seconds * 1000).toISOString();
const epoch = (text) => Date.parse(text) / 1000;

/** As a `datetime-local` field holds it. */
const localText = (seconds) => iso(seconds - 60 * new Date(seconds * 1000).getTimezoneOffset()).slice(0, 19);

/** Rounded down, so that 100 % means no gap at all. */
const percent = (share) => `${Math.floor(share * 1000 + 1e-6) / 10} %`;

function markText({ kind, pipeline, changes, state }) {
  if (kind === "firing") return `${pipeline} fired`;
  return `Write of ${changes.map(({ tag, value, unit }) => `${tag} ${exact(value, unit)}`).join(", ")}: ${state}`;
}

function summary({ min, max, mean, states, statesArePartial, unit, isEvents, count }) {
  if (isEvents) return plural(count, "event");
  const lasted = states?.map((each) => `${exact(each.value)} for ${duration(each.seconds)}`).join(", ");
  if (lasted) return statesArePartial ? `${lasted} (where samples are left)` : lasted;
  if (mean == null) return "–";
  return `${reading(min, null, 4)} to ${reading(max, unit, 4)}, mean ${reading(mean, unit, 4)}`;
}

/** `fixed` is a tag that is always on it. */
export function explorer(page, fixed) {
  const drawChart = chart(page);
  let known = {};
  let suggestions = [];
  let refusal = null;

  const tags = () => [...new Set([fixed, ...(page.query.tag ?? [])].filter(Boolean))].slice(0, MOST_TAGS);
  const isFixedSpan = () => epoch(page.query.from) < epoch(page.query.to);
  const range = () => (Object.hasOwn(RANGES, page.query.range) ? page.query.range : USUAL_RANGE);
  const span = () =>
    isFixedSpan()
      ? { since: iso(epoch(page.query.from)), until: iso(epoch(page.query.to)) }
      : { since: range() };

  /** It asks again only once the chart would have moved by a point, and never for a span that is over. */
  async function load() {
    if (!tags().length) return null;
    const query = { tag: tags(), ...span(), points: POINTS };
    const [asked, { from, to, now }] = [JSON.stringify(query), known.answer ?? {}];
    const lasts = isFixedSpan() && epoch(page.query.to) < now ? Infinity : (to - from) / (4 * POINTS);
    if (asked !== known.asked || performance.now() - known.at > 1000 * lasts)
      known = { asked, at: performance.now(), answer: await get("chart", query, PATIENCE) };
    return known.answer;
  }

  function go(changes) {
    refusal = null;
    page.setQuery(changes);
    page.refresh();
  }

  function show(from, to) {
    const half = Math.min(LONGEST, Math.max(SHORTEST, to - from)) / 2;
    const middle = Math.max(half, (from + to) / 2);
    go({ range: null, from: iso(middle - half), to: iso(middle + half) });
  }

  const choose = (names) => go({ tag: names.filter((name) => name !== fixed) });

  async function suggest(search) {
    suggestions = await get("chart/tags", { search }).catch(() => []);
    page.render();
  }

  /** A name adds that tag, and words or a pattern add all that match. */
  async function add({ tag }, fields) {
    const typed = tag.trim();
    await suggest(typed);
    const names = [...new Set([...tags(), ...(suggestions.includes(typed) ? [typed] : suggestions)])];
    if (suggestions.length && names.length <= MOST_TAGS) {
      fields.reset();
      return choose(names);
    }
    refusal = suggestions.length ? `A chart holds up to ${MOST_TAGS} tags.` : `No tag matches ${typed}.`;
    page.render();
  }

  const adder = () =>
    form(
      "row.fields.together",
      add,
      field("Add a tag", "tag", {
        list: "tag-names",
        required: true,
        maxlength: 200,
        placeholder: "A name, or a pattern such as oven.*",
        oninput: ({ target }) => suggest(target.value),
      }),
      h(
        "datalist",
        { id: "tag-names" },
        suggestions.map((value) => h("option", { key: value, value })),
      ),
      h("button", "Add"),
    );

  function controls({ from, to, now }) {
    const length = to - from;
    const small = { class: "small" };
    function upToNow(start, end) {
      const excess = Math.max(0, end - (now + (performance.now() - known.at) / 1000));
      show(start - excess, end - excess);
    }
    const pick = (name) =>
      button(name, () => go({ range: name, from: null, to: null }), {
        ...small,
        "aria-pressed": String(!isFixedSpan() && name === range()),
      });
    const csv = address("history.csv", { tag: tags(), since: iso(from), until: iso(to) });
    return h(
      "div.row.spread.spans",
      h("div.row", { role: "group", "aria-label": "Up to now" }, Object.keys(RANGES).map(pick)),
      h(
        "div.row",
        button("Earlier", () => show(from - length / 2, to - length / 2), small),
        button("Later", () => upToNow(from + length / 2, to + length / 2), {
          ...small,
          disabled: !isFixedSpan(),
        }),
        button("Zoom in", () => show(from + length / 4, to - length / 4), small),
        button("Zoom out", () => upToNow(from - length / 2, to + length / 2), small),
        h("a.button.small", { href: csv, download: true }, "Export CSV"),
      ),
    );
  }

  function spanForm({ from, to }) {
    const moment = (label, name, value) =>
      field(label, name, { type: "datetime-local", step: 1, required: true, value: localText(value) });
    const sorted = (given) =>
      Object.values(given)
        .map(epoch)
        .sort((a, b) => a - b);
    return form(
      "row.fields",
      (given) => show(...sorted(given)),
      moment("From", "from", from),
      moment("To", "to", to),
      h("button", "Show"),
    );
  }

  const remove = ({ tag }) =>
    tag !== fixed &&
    button("Remove", () => choose(tags().filter((name) => name !== tag)), {
      class: "small",
      "aria-label": `Remove ${tag}`,
    });
  const figures = [
    ["Tag", ({ tag, quality }) => (quality ? page.link(tag, "tags", tag) : tag)],
    ["In this span", summary, "line"],
    ["Data", ({ covered, isEvents }) => !isEvents && `${percent(covered)} good`, "number"],
    ["", remove, "number"],
  ];
  const events = [
    [
      "Time",
      (mark) => page.link(time(mark.time), mark.kind === "write" ? "approvals" : "runs", mark.id),
      "whole",
    ],
    ["What", (mark) => mark.text],
  ];

  function charted(answer) {
    const marks = answer.marks.map((mark) => ({ ...mark, text: markText(mark) }));
    const height = answer.trends.length > 2 ? 150 : 240;
    return [
      controls(answer),
      drawChart({ ...answer, marks, height, isLive: !isFixedSpan(), onzoom: show }),
      h(
        "p.quiet.small",
        "Drag across the chart to zoom. Hatched time has no good data. ",
        marks.length > 0 && "A solid upright line is a write, and a dotted one a firing. ",
        answer.marksFrom > answer.from && `There are too many to mark before ${time(answer.marksFrom)}.`,
      ),
      h("div.listing", table(figures, answer.trends, { key: ({ tag }) => tag })),
      marks.length > 0 && folded("Firings and writes", table(events, marks, { key: ({ id }) => id })),
      folded("Choose the times", spanForm(answer)),
    ];
  }

  const view = (answer) =>
    h(
      "section.panel.stack",
      { key: "explorer" },
      adder(),
      problem(refusal),
      answer ? charted(answer) : h("p.empty", "Add a tag to see its past."),
    );

  return { load, view };
}

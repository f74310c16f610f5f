import { get } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural, reading, time, words } from "../format.js";
import { explorer } from "../parts/explorer.js";
import { filters } from "../parts/paging.js";
import { sparkline } from "../parts/sparkline.js";
import { badge, button, data, facts, link, table } from "../parts/widgets.js";

const PAGE = 50;
const QUALITIES = ["bad", "uncertain", "good"];

/** The settings of a calculated tag, in which every number is a span of time. */
const formula = (settings) =>
  data(Object.fromEntries(Object.entries(settings).map(([k, v]) => [k, Number.isFinite(v) ? duration(v) : v])));

export const tags = (page, name) => (name ? one(page, name) : list(page));

const age = (tag) => (tag.age == null ? "no sample" : duration(tag.age));

const quality = (tag) => badge(tag.isStale ? "stale" : tag.quality);

function why(tag) {
  if (tag.isStale)
    return `Nothing for ${age(tag)}; it usually sends at least every ${duration(Math.ceil(tag.pace))}.`;
  return tag.cause;
}

const columns = (now) => [
  [
    "Tag",
    (tag) => [
      link(tag.tag, "tags", tag.tag),
      why(tag) && h("div.small", { class: tag.quality === "bad" ? "alarm" : "warning" }, why(tag)),
    ],
  ],
  [
    "Value",
    (tag) => h("span.clipped", { class: tag.isStale && "quiet" }, reading(tag.value, tag.unit)),
    "number",
  ],
  ["Quality", quality],
  ["Age", age, "number"],
  ["Trend", (tag) => sparkline(tag.points, now), "wide-only spark"],
];

function list(page) {
  const filter = filters(page);
  const number = () => Math.max(1, parseInt(page.query.page) || 1);
  const offset = () => (number() - 1) * PAGE;

  function turn(by) {
    page.setQuery({ page: number() + by });
    page.refresh();
  }

  function view({ total, now, rows }) {
    const last = offset() + rows.length;
    return h(
      "div.stack",
      h("h1", "Tags"),
      h(
        "section.panel.stack",
        h(
          "div.row.fields",
          filter.search("Search", "search", "Words, or a pattern such as oven.*"),
          filter.asset(),
          filter.choice("Quality", "quality", [["", "Any"], ...QUALITIES.map((each) => [each, words(each)])]),
          h(
            "div.row.together",
            button("Previous", () => turn(-1), { disabled: !offset() }),
            button("Next", () => turn(1), { disabled: last >= total }),
          ),
        ),
        rows.length > 0 &&
          h("p.quiet.small", `${count(offset() + 1)} to ${count(last)} of ${plural(total, "tag")}`),
        h(
          "div.tags",
          table(columns(now), rows, { key: ({ tag }) => tag, empty: "No tag matches.", isGrouped: true }),
        ),
      ),
    );
  }

  return { load: () => get("trends", { ...filter.query(), offset: offset(), limit: PAGE }), view };
}

function one(page, name) {
  const past = explorer(page, name);
  const view = ([tag, trends]) =>
    h(
      "div.stack",
      h("div", link("‹ Tags", "tags"), h("h1", tag.tag), tag.description && h("p.quiet", tag.description)),
      past.view(trends),
      h(
        "section.panel",
        facts([
          ["Value", reading(tag.value, tag.unit, 15)],
          ["Quality", quality(tag)],
          ["Cause", why(tag)],
          ["Age", age(tag)],
          ["Device time", tag.deviceTime && time(tag.deviceTime)],
          ["Asset", tag.asset && link(tag.asset, "tags", { asset: tag.asset })],
          ["Connection", tag.connection],
          ["Address", tag.address && h("code", tag.address)],
          ["Calculated", tag.calculated && formula(tag.calculated)],
          ["Inputs", tag.inputs?.flatMap((input) => [link(input, "tags", input), " "])],
          ...Object.entries(tag.labels),
        ]),
      ),
    );
  return { load: () => Promise.all([get("trend", { tag: name, points: false }), past.load()]), view };
}

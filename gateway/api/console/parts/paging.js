// Filters and pages for a list, kept in the address.

import { get } from "../api.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { button, choice, field } from "./widgets.js";

const PAGE = 50;
const TYPING_PAUSE = 250;

/** A local day's first moment. A year that is still being typed gives none. */
function midnight(day, daysLater) {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + daysLater);
  return date.getFullYear() > 1900 && date.getFullYear() < 9000 ? date.toISOString() : null;
}

/** Fields that narrow a list. Changing one goes back to the first page. */
export function filters(page, changed = () => {}) {
  let typing;

  function set(changes) {
    page.setQuery({ ...changes, page: null }, { replace: true });
    clearTimeout(typing);
    typing = setTimeout(page.refresh, TYPING_PAUSE);
    changed();
  }

  const oninput = ({ target }) => set({ [target.name]: target.value.trim() });
  const input = (label, name, attributes) =>
    field(label, name, { value: page.query[name], oninput, ...attributes });

  /** A value that only the address knows, such as a pipeline since removed, is offered too. */
  function chooser(label, name, options) {
    const chosen = page.query[name] ?? "";
    const own = options.some(([value]) => value === chosen) ? [] : [[chosen, chosen]];
    return choice(label, name, [...options, ...own], { oninput }, chosen);
  }

  let assets = [];
  const hasAssets = () => assets.length > 0;
  get("assets").then(
    (found) => {
      assets = found.map(({ name }) => name);
      page.render();
    },
    () => {}, // the page's own question fails too, and says why
  );

  return {
    search: (label, name, placeholder) => input(label, name, { type: "search", maxlength: 200, placeholder }),

    choice: chooser,

    /** Nothing on a gateway without assets. */
    asset: () =>
      hasAssets() && chooser("Asset", "asset", [["", "Any"], ...assets.map((name) => [name, name])]),

    /** For a list that is otherwise in the order of time. */
    grouping: () =>
      hasAssets() &&
      chooser("Group", "group", [
        ["", "No"],
        ["asset", "By asset"],
      ]),

    days: () =>
      h(
        "div.row.together.days",
        input("From", "from", { type: "date" }),
        input("To", "to", { type: "date" }),
      ),

    /** A figure on Overview links here with the start of its period. */
    period: () =>
      Date.parse(page.query.since) > 0 &&
      h(
        "p.row.small",
        `Only since ${time(page.query.since)}.`,
        button("Show earlier ones too", () => set({ since: null }), { class: "small" }),
      ),

    /** For the API. The days are local, and the last one counts whole. */
    query() {
      const { from, to, since, page: _, group: __, ...rest } = page.query;
      return { ...rest, since: midnight(from, 0) ?? since, until: midnight(to, 1) };
    },
  };
}

/** For a list that is newest first. The address holds the last row of each earlier page. */
export function paging(page, cursorOf) {
  let shown = [];
  let isPaused = false;
  const filter = filters(page, () => (isPaused = false));
  const cursors = () => page.query.page?.split(",") ?? [];

  function turn(to) {
    isPaused = false;
    page.setQuery({ page: to.join(",") });
    page.refresh();
  }

  function pause(is) {
    isPaused = is;
    page.render();
  }

  function state() {
    if (cursors().length) return `Page ${cursors().length + 1}. New rows appear on the first.`;
    return isPaused ? "Paused while you point at the list." : "Newest first, and live.";
  }

  return {
    filter,

    /** One row more than a page, to tell whether there is another. */
    query: () => ({ ...filter.query(), before: cursors().at(-1), limit: PAGE + 1 }),

    /** Under a pointer the rows stand still, so that a link does not move away from a click. */
    list(rows, draw) {
      const fresh = (old) => rows.find((row) => cursorOf(row) === cursorOf(old)) ?? old;
      shown = isPaused && shown.length ? shown.map(fresh) : rows.slice(0, PAGE);
      return [
        filter.period(),
        h(
          "div.row.spread.together",
          { key: "pages" },
          h("span.quiet.small", state()),
          h(
            "div.row.together",
            button("Newer", () => turn(cursors().slice(0, -1)), { disabled: !cursors().length }),
            button("Older", () => turn([...cursors(), cursorOf(shown.at(-1))]), {
              disabled: rows.length <= PAGE,
            }),
          ),
        ),
        h(
          "div",
          { key: "rows", onpointerenter: () => pause(true), onpointerleave: () => pause(false) },
          draw(shown),
        ),
      ];
    },
  };
}

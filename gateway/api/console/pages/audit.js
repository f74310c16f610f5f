import { address, get } from "../api.js";
import { h } from "../dom.js";
import { exact, plural, time } from "../format.js";
import { paging } from "../parts/paging.js";
import { button, json, table, toneOf } from "../parts/widgets.js";

const VERIFY_TIMEOUT = 600000;

function gist({ detail }) {
  if (detail.function) return `${detail.tag ?? detail.function} = ${exact(detail.value, detail.unit)}`;
  return (
    Object.entries(detail)
      .map(([name, value]) => `${name}: ${exact(value)}`)
      .join(", ") || "–"
  );
}

export function audit(page) {
  const pager = paging(page, (entry) => entry.number);
  const { search, days } = pager.filter;
  let verdict = null;

  async function verify() {
    verdict = { text: "Following the chain…" };
    page.render();
    verdict = await get("audit/verify", {}, VERIFY_TIMEOUT).then(
      ({ ok, entries, head, problem, gap }) =>
        ok
          ? {
              text: `The chain ${gap ? `holds, but ${gap}. It has` : "is whole:"} ${plural(entries, "link")}, ending in ${head}.`,
            }
          : { text: `The trail has been tampered with or damaged: ${problem}.`, tone: "alarm" },
      (error) => ({ text: error.message, tone: "alarm" }),
    );
    page.render();
  }

  function details(entry) {
    const card = entry.write && page.link(entry.write, "approvals", entry.write);
    const run = entry.detail.run && page.link(entry.detail.run, "runs", entry.detail.run);
    return h(
      "details",
      h("summary.clipped", gist(entry)),
      h("p.row", h("span", card), h("span", run)),
      json(entry.detail),
    );
  }

  const columns = [
    ["Entry", (entry) => h("span.quiet", String(entry.number)), "whole"],
    ["Time", (entry) => time(entry.time), "whole"],
    ["Who", (entry) => entry.actor, "whole"],
    [
      "Event",
      (entry) =>
        h(
          "span",
          { class: entry.event !== "write.pending" && toneOf(entry.event.split(".").at(-1)) },
          entry.event,
        ),
      "whole",
    ],
    ["Detail", details, "detail line"],
  ];
  const view = (rows) =>
    h(
      "div.stack",
      h(
        "div.row.spread",
        h("h1", "Audit"),
        h(
          "div.row",
          button("Verify", verify),
          h(
            "a.button",
            { href: address("audit/export.csv", pager.filter.query()), download: true },
            "Export CSV",
          ),
        ),
      ),
      verdict && h("p.note", { class: verdict.tone, role: "status" }, verdict.text),
      h(
        "section.panel.stack.listing",
        h(
          "div.row.fields",
          search("Who", "actor", "Part of a name"),
          search("Event", "event", "Part of its name"),
          search("Write", "write", "Its id"),
          days(),
        ),
        pager.list(rows, (shown) =>
          h("div.audit", table(columns, shown, { key: (entry) => entry.number, empty: "Nothing matches." })),
        ),
      ),
    );
  return { load: () => get("audit", pager.query()), view };
}

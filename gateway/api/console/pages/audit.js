import { address, get } from "../api.js";
import { h } from "../dom.js";
import { exact, plural, time } from "../format.js";
import { paging } from "../parts/paging.js";
import { button, field, json, link, table, toneOf } from "../parts/widgets.js";

const VERIFY_TIMEOUT = 600000;

function gist({ detail }) {
  if (detail.function) return `${detail.tag ?? detail.function} = ${exact(detail.value, detail.unit)}`;
  return (
    Object.entries(detail)
      .map(([name, value]) => `${name}: ${exact(value)}`)
      .join(", ") || "–"
  );
}

/** The days are local, and the last one counts whole. */
function withTimes({ from, to, ...rest }) {
  function midnight(day, later) {
    const date = new Date(`${day}T00:00`);
    date.setDate(date.getDate() + later);
    return date.getFullYear() > 1900 && date.getFullYear() < 9000 ? date.toISOString() : null;
  }
  return { ...rest, since: midnight(from, 0), until: midnight(to, 1) };
}

export function audit(page) {
  const filters = {};
  const pager = paging(page, filters, (entry) => entry.number);
  let verdict = null;

  async function verify() {
    verdict = { text: "Following the chain…" };
    page.render();
    verdict = await get("audit/verify", {}, VERIFY_TIMEOUT).then(
      ({ ok, entries, head, problem, gap }) =>
        ok
          ? { text: `The chain ${gap ? `holds, but ${gap}. It has` : "is whole:"} ${plural(entries, "link")}, ending in ${head}.` }
          : { text: `The trail has been tampered with or damaged: ${problem}.`, tone: "alarm" },
      (error) => ({ text: error.message, tone: "alarm" }),
    );
    page.render();
  }

  function details(entry) {
    const card =
      entry.write && page.may("agent_approval:read") && link(entry.write, "approvals", entry.write);
    return h("details", h("summary.clipped", gist(entry)), h("p", card || entry.write), json(entry.detail));
  }

  const columns = [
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
    ["Detail", details, "detail"],
  ];
  const search = (label, name, placeholder) =>
    field(label, name, { type: "search", placeholder, oninput: pager.filter });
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
            { href: address("audit/export.csv", withTimes(filters)), download: true },
            "Export CSV",
          ),
        ),
      ),
      verdict && h("p.note", { class: verdict.tone, role: "status" }, verdict.text),
      h(
        "section.panel.stack",
        h(
          "div.row.fields",
          search("Who", "actor", "A user name"),
          search("Event", "event", "Such as write."),
          search("Write", "write", "Its id"),
          field("From", "from", { type: "date", oninput: pager.filter }),
          field("To", "to", { type: "date", oninput: pager.filter }),
          pager.buttons(rows),
        ),
        pager.rows(rows, (shown) =>
          h("div.audit", table(columns, shown, { key: (entry) => entry.number, empty: "Nothing matches." })),
        ),
      ),
    );
  return { load: () => get("audit", withTimes(pager.query())), view };
}

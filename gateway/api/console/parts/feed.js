// A user's notifications. One about a request says where that stands now, not only where it stood then.

import { h } from "../dom.js";
import { time, words } from "../format.js";
import { badge, panel } from "./widgets.js";

const URGENT = { write_failed: "alarm", run_failed: "alarm", expiring: "warning", budget: "warning" };
const LONG = 200;

function text(notice) {
  if (notice.text.length <= LONG && !notice.text.includes("\n")) return h("p.quiet.small", notice.text);
  return h(
    "details.long.small",
    h("summary", h("span.clamped", notice.text)),
    h("p.quiet.verbatim", notice.text),
  );
}

function one(notice) {
  const wasAsking = ["approval", "expiring"].includes(notice.kind) && notice.isOver;
  // Its title begins "Approval needed: ".
  const title = wasAsking ? notice.title.replace(/^.*?: /, "") : notice.title;
  return h(
    "li",
    { key: notice.id },
    h(
      "div.row.spread.small.quiet",
      h(
        "span",
        { class: !notice.isOver && URGENT[notice.kind] },
        wasAsking ? "Approval" : words(notice.kind),
      ),
      time(notice.time),
    ),
    h(
      "p.row",
      notice.link?.startsWith("/#/") ? h("a", { href: notice.link.slice(1) }, title) : title,
      notice.state && badge(notice.state),
    ),
    text(notice),
  );
}

export const feed = (notices) =>
  panel(
    "Your feed",
    notices.length ? h("ul.ruled", notices.map(one)) : h("p.empty", "Nothing for your roles yet."),
  );

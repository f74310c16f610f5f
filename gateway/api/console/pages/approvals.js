// One card at a time, with the queue beneath it, so that no arrival can put another card under a finger.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural, time } from "../format.js";
import { inBrief } from "../parts/change.js";
import { filters } from "../parts/paging.js";
import { reviewCard } from "../parts/review-card.js";
import { assetName, badge, button, byAsset, link, panel } from "../parts/widgets.js";
import { writeCard } from "../parts/write-card.js";

const LINGER = 60000;
const MOST_LISTED = 50;

const isReview = (id) => id.startsWith("review-");

export function approvals(page, chosen) {
  let id = chosen;
  let lastOpen = performance.now();
  let shown = null;
  let asset = page.query.asset;
  const filter = filters(page);

  const isDone = (each) => each.state === "pending" && each.approvedBy?.includes(page.session().name);

  async function load() {
    const all = (await Promise.all([get("approvals"), get("reviews")])).flat();
    if (page.query.asset !== asset && !chosen) id = null;
    asset = page.query.asset;
    const waiting = all.filter((each) => !asset || each.asset === asset);
    waiting.sort((a, b) => new Date(a.created) - new Date(b.created));
    const toDo = waiting.filter((each) => !isDone(each));
    if (toDo.some((each) => each.id === id)) lastOpen = performance.now();
    // A screen that nobody touches shows the outcome for a while, and then what waits next.
    else if (!chosen && (!id || performance.now() - lastOpen > LINGER)) id = toDo[0]?.id;
    const card = id && (await get(`${isReview(id) ? "reviews" : "approvals"}/${encodeURIComponent(id)}`));
    return { card, toDo, done: waiting.filter(isDone), hidden: all.length - waiting.length };
  }

  function cardOf(card, toDo) {
    if (shown?.id !== card.id) shown = { id: card.id, ...(isReview(card.id) ? reviewCard : writeCard)(page) };
    const index = toDo.findIndex((each) => each.id === card.id);
    const place = index >= 0 && `${count(index + 1)} of ${count(toDo.length)}`;
    return shown.view(card, { place, next: toDo.find((each) => each.id !== card.id) });
  }

  function queue(title, requests) {
    const listed = page.query.all ? requests : requests.slice(0, MOST_LISTED);
    const more = h(
      "div.row.spread",
      h("span.quiet", `The oldest ${count(listed.length)} of ${count(requests.length)} are listed.`),
      button("List all", () => page.setQuery({ all: "yes" })),
    );
    const groups = byAsset(listed).map(([name, some]) => [
      assetName(name, listed) && h("h3.asset", { key: name }, assetName(name, listed)),
      h(
        "ul.ruled.queue",
        { key: name },
        some.map((each) => row(each, asset)),
      ),
    ]);
    return requests.length > 0 && panel(title, groups, listed.length < requests.length && more);
  }

  function view({ card, toDo, done, hidden }) {
    const isOther = (each) => each.id !== card?.id;
    return h(
      "div.stack",
      card ? cardOf(card, toDo) : idle(asset),
      filter.asset() &&
        h(
          "div.row.fields",
          { key: "filter" },
          filter.asset(),
          hidden > 0 &&
            h("p.note.warning", `${plural(hidden, "other request")} waiting, hidden by this filter.`),
        ),
      queue("Also waiting", toDo.filter(isOther)),
      queue("Approved by you, and waiting for someone else", done.filter(isOther)),
    );
  }

  return { load, view, escape: () => shown?.escape() };
}

const idle = (asset) =>
  h(
    "section.panel.idle.stack.tight",
    h("h1", `Nothing${asset ? ` of ${asset}` : ""} is waiting for you`),
    h("p.quiet", "New requests appear here."),
    h("p", link("What you have decided", "writes", { mine: "true" })),
  );

const row = (each, asset) =>
  h(
    "li",
    { key: each.id },
    link(each.title ?? inBrief(each), "approvals", each.id, { asset }),
    isReview(each.id) ? badge("pending", "Review") : badge(each.state),
    h(
      "span.quiet.small.clipped",
      [time(each.created), each.pipeline, each.reason].filter(Boolean).join(" · "),
    ),
  );

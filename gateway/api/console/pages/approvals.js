// One card at a time, with the queue beneath it, so that no arrival can put another card under a finger.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, time } from "../format.js";
import { inBrief } from "../parts/change.js";
import { reviewCard } from "../parts/review-card.js";
import { badge, button, link, panel } from "../parts/widgets.js";
import { writeCard } from "../parts/write-card.js";

const LINGER = 60000;
const MOST_LISTED = 50;

const isReview = (id) => id.startsWith("review-");

export function approvals(page, chosen) {
  let id = chosen;
  let lastOpen = performance.now();
  let shown = null;

  const isDone = (each) => each.state === "pending" && each.approvedBy?.includes(page.session().name);

  async function load() {
    const waiting = (await Promise.all([get("approvals"), get("reviews")])).flat();
    waiting.sort((a, b) => new Date(a.created) - new Date(b.created));
    const toDo = waiting.filter((each) => !isDone(each));
    if (toDo.some((each) => each.id === id)) lastOpen = performance.now();
    // A screen that nobody touches shows the outcome for a while, and then what waits next.
    else if (!chosen && (!id || performance.now() - lastOpen > LINGER)) id = toDo[0]?.id;
    const card = id && (await get(`${isReview(id) ? "reviews" : "approvals"}/${encodeURIComponent(id)}`));
    return { card, toDo, done: waiting.filter(isDone) };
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
    return (
      requests.length > 0 &&
      panel(title, h("ul.ruled.queue", listed.map(row)), listed.length < requests.length && more)
    );
  }

  function view({ card, toDo, done }) {
    const isOther = (each) => each.id !== card?.id;
    return h(
      "div.stack",
      card ? cardOf(card, toDo) : idle(),
      queue("Also waiting", toDo.filter(isOther)),
      queue("Approved by you, and waiting for someone else", done.filter(isOther)),
    );
  }

  return { load, view, escape: () => shown?.escape() };
}

const idle = () =>
  h(
    "section.panel.idle.stack.tight",
    h("h1", "Nothing is waiting for you"),
    h("p.quiet", "New requests appear here."),
    h("p", link("What you have decided", "writes", { mine: "true" })),
  );

const row = (each) =>
  h(
    "li",
    { key: each.id },
    link(each.title ?? inBrief(each), "approvals", each.id),
    isReview(each.id) ? badge("pending", "Review") : badge(each.state),
    h(
      "span.quiet.small.clipped",
      [time(each.created), each.pipeline, each.reason].filter(Boolean).join(" · "),
    ),
  );

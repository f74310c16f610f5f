// What a write's card and a review's card share round the decision.

import { h } from "../dom.js";
import { duration, time } from "../format.js";
import { badge, link } from "./widgets.js";

const RUNNING_OUT = 120;

/** `place` is where it stands in the queue, such as "1 of 2". */
export function heading(card, title, subtitle, place, page) {
  const source = card.pipeline ? `${card.pipeline} › ${card.node}` : card.proposedBy;
  const isShort = card.secondsLeft < RUNNING_OUT;
  return h(
    "header",
    h("h1", title),
    h(
      "div.standing",
      card.state === "pending" &&
        h(
          "span.small",
          { class: isShort ? "warning" : "quiet", title: `Until ${time(card.expires)}` },
          `${duration(card.secondsLeft)} left`,
        ),
      badge(card.state),
    ),
    subtitle && h("p", subtitle),
    h(
      "p.quiet.small",
      place && [h("strong.place", place), " · "],
      card.asset && `${card.asset} · `,
      `${time(card.created)} · `,
      card.run ? page.link(source, "runs", card.run) : source,
    ),
  );
}

export const nextLink = (next) => next && h("p", link("Next request ›", "approvals", next.id));

export const byWhom = (name) => (name ? ` by ${name}` : "");

// The card of a review: a text that holds its run until a person has answered.

import { h } from "../dom.js";
import { time, words } from "../format.js";
import { byWhom, heading, nextLink } from "./card-heading.js";
import { decision } from "./decision.js";
import { block, button, field } from "./widgets.js";

const ENDINGS = { timeout: "Nobody answered in time.", void: "Its run ended without an answer." };

function outcome({ state, decidedBy, decided, reason }) {
  const text =
    ENDINGS[state] ??
    `${words(state)}${byWhom(decidedBy)} at ${time(decided)}${reason ? `: ${reason}` : "."}`;
  return h("p.note.outcome", { key: "outcome", role: "status" }, text);
}

export function reviewCard(page) {
  const decider = decision(page);

  function choosing(review, disabled) {
    const decide = (verdict) => (event) => {
      const reason = event.target.closest(".actions").querySelector("input").value;
      decider.send(`reviews/${review.id}/${verdict}`, { reason });
    };
    return h(
      "div.actions.row.fields",
      field("Reason (optional)", "reason", { maxlength: 2000 }),
      button("Approve", decide("approve"), { class: "primary", disabled }),
      button("Reject", decide("reject"), { disabled }),
    );
  }

  function view(review, { place, next }) {
    const isPending = review.state === "pending";
    const stopped = "Writes are stopped. If you approve, the run goes on, but what it writes is refused.";
    return h(
      "article.card.panel",
      { key: review.id },
      heading(review, review.title, isPending && "A run is waiting for this review.", place, page),
      h(
        "div",
        { "data-sight": "subject" },
        block("To review, which may be a model's words", h("blockquote.verbatim", review.text)),
      ),
      decider.view({
        task: isPending && review.mayDecide && "decide",
        name: review.title,
        controls: { choosing: (disabled) => choosing(review, disabled) },
        outcome: !isPending && outcome(review),
        remarks: [
          isPending && page.session().writesStopped && h("p.note.warning", stopped),
          isPending && !review.mayDecide && h("p.note", "You may see this review, but not decide it."),
          !isPending && nextLink(next),
        ],
      }),
    );
  }

  return { view, escape: decider.cancel };
}

// The journal of writes: all of it for an auditor, and their own audiences' part for an approver.

import { get, remembered } from "../api.js";
import { h } from "../dom.js";
import { time, words } from "../format.js";
import { amount } from "../parts/change.js";
import { paging } from "../parts/paging.js";
import { badge, link, panel, table } from "../parts/widgets.js";

const STATES = [
  ...["pending", "sending", "confirmed", "accepted", "mismatch", "unknown", "partial"],
  ...["failed", "refused", "rejected", "expired", "superseded", "void", "shadow"],
];

/** Who decided what, and in their own words why. */
function decided({ state, approvedBy, decidedBy, editedBy, settledBy, decisionReason, detail }) {
  const people = [
    editedBy && `Edited by ${editedBy}`,
    approvedBy.length > 0 && `Approved by ${approvedBy.join(" and ")}`,
    state === "rejected" && `Rejected by ${decidedBy}`,
    settledBy && `Settled by ${settledBy}`,
  ];
  return [h("div", people.filter(Boolean).join(". ")), h("div.quiet.small", decisionReason ?? detail)];
}

const REVIEW_COLUMNS = [
  ["Decided", (review) => link(time(review.decided), "approvals", review.id), "whole"],
  ["Answer", (review) => badge(review.state)],
  ["Review", (review) => review.title, "line"],
  ["Reason", (review) => review.reason, "line"],
];

export function writes(page) {
  const pager = paging(page, (write) => write.id);
  const functionsOf = remembered("writes/functions");
  let functions;

  async function load() {
    functions = await functionsOf({ asset: page.query.asset });
    const hasReviews = page.query.mine && page.may("agent_approval:read");
    return Promise.all([get("writes", pager.query()), hasReviews ? get("reviews/decided") : []]);
  }

  const change = (write) =>
    write.changes.some(({ tag }) => tag)
      ? write.changes.map((part) => h("div", page.link(part.tag, "tags", part.tag), ` ${amount(part)}`))
      : h("span.clipped", amount(write));
  const columns = [
    ["Proposed", (write) => page.link(time(write.created), "approvals", write.id), "whole"],
    ["State", (write) => badge(write.state, `${words(write.state)}${write.locked ? ", locked" : ""}`)],
    ["Change", (write) => [change(write), h("div.quiet.small", write.function)], "line"],
    ["Decision", decided, "line"],
    [
      "From",
      (write) => (write.run ? page.link(`Run of ${write.pipeline}`, "runs", write.run) : write.proposedBy),
      "line",
    ],
  ];

  const view = ([rows, reviews]) =>
    h(
      "div.stack",
      h("h1", "Writes"),
      h(
        "section.panel.stack.listing",
        h(
          "div.row.fields",
          pager.filter.asset(),
          pager.filter.choice("Function", "function", [
            ["", "Any"],
            ...functions.map((name) => [name, name]),
          ]),
          pager.filter.choice("State", "state", [
            ["", "Any"],
            ...STATES.map((state) => [state, words(state)]),
          ]),
          pager.filter.choice("Decided by", "mine", [
            ["", "Anyone"],
            ["true", "Me"],
          ]),
          pager.filter.days(),
          pager.filter.grouping(),
        ),
        pager.list(rows, (shown) =>
          table(columns, shown, {
            key: ({ id }) => id,
            empty: "No write matches.",
            isGrouped: page.query.group,
          }),
        ),
      ),
      reviews.length > 0 &&
        panel(
          "The last reviews that you decided",
          h("div.listing", table(REVIEW_COLUMNS, reviews, { key: ({ id }) => id })),
        ),
    );

  return { load, view };
}

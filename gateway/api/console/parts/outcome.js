// What became of a write, in words.

import { h } from "../dom.js";
import { fullStop, reading } from "../format.js";
import { byWhom } from "./card-heading.js";
import { toneOf } from "./widgets.js";

const readBack = (write) =>
  write.tag && write.after != null ? ` The PLC reads back ${reading(write.after, write.unit, 7)}.` : "";

function confirmed(write) {
  if (write.settledBy) return "Found at the machine to have been written.";
  if (write.isPushbutton) return "Confirmed. The button was pressed, and is off again.";
  return `Confirmed.${readBack(write) || " Every value has been read back."}`;
}

const OUTCOMES = {
  sending: () => "Sending, and waiting for the read-back…",
  confirmed,
  accepted: () => "Sent and accepted. There is nothing to read back.",
  mismatch: (write) => `Sent, but it did not take.${readBack(write)}`,
  unknown: () => "Sent, with no reply. It may or may not have been written.",
  partial: () => "Only part of it was written.",
  failed: () => "It failed. Nothing was changed.",
  refused: () => "Refused. Nothing was sent.",
  rejected: (write) => `Rejected${byWhom(write.decidedBy)}. Nothing was sent.`,
  expired: () => "Nobody decided in time. Nothing was sent.",
  superseded: () => "A newer proposal has replaced it. Nothing was sent.",
  void: () => "No longer valid. Nothing was sent.",
  shadow: () => "Recorded in shadow mode. Nothing was sent.",
};

const EXPECTATIONS = {
  waiting: "Watching whether the process responds.",
  met: "The process responded as expected.",
  missed: "The process did not respond as expected.",
  unknown: "Whether the process responded is not known.",
};

function approvals({ approvedBy, approvalsNeeded }) {
  const tooFew = approvedBy.length < approvalsNeeded;
  const share = tooFew ? `: ${approvedBy.length} of the ${approvalsNeeded} needed` : "";
  return `Approved by ${approvedBy.join(" and ")}${share}.`;
}

export function outcome(write) {
  const lines = [
    write.detail && fullStop(write.detail),
    write.approvedBy.length > 0 && approvals(write),
    EXPECTATIONS[write.expectation],
    write.settledBy && `Settled by ${write.settledBy}.`,
    write.locked &&
      "Nothing more is written to this target until someone has looked at the machine and settled it.",
  ];
  return h(
    "div.note.outcome",
    { key: "outcome", role: "status", class: !write.settledBy && toneOf(write.state) },
    h("strong", OUTCOMES[write.state](write)),
    lines.map((line) => line && h("p.small", line)),
  );
}

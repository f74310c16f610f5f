// Where a run stands: what it waits for, why it failed, or its answer.

import { h } from "../dom.js";
import { fullStop } from "../format.js";
import { block, data } from "./widgets.js";

/** In words, with a link to the card where a person is awaited. */
export function waitingFor({ node, kind, id }, page) {
  if (kind === "account") return `Waiting in ${node} for the model account ${id}`;
  return [
    `Waiting in ${node} for `,
    page.link(kind === "review" ? "a review" : "an approval", "approvals", id),
  ];
}

/** The last output that says more than which way the run went. */
const answerOf = ({ nodes }) =>
  Object.entries(nodes).findLast(([name, { _metadata }]) => name !== "trigger" && !_metadata.runOutcome);

/** `run.nodes` is missing for someone who may start the pipeline, but not read its runs. */
export function runProgress(run, page) {
  const { error, outcome } = run;
  if (error)
    return h(
      "p.note.alarm",
      `${error.code}${error.node ? ` in ${error.node}` : ""}: ${fullStop(error.message)}`,
    );
  if (run.waitingFor) return h("p.note", waitingFor(run.waitingFor, page), ".");
  if (!run.finished) return h("p.note", run.status === "queued" ? "Waiting for its turn." : "Working…");
  const [node, output] = (run.nodes && answerOf(run)) ?? [];
  return [
    outcome && block("Outcome", h("p.verbatim", outcome)),
    output && block(`Answer, from ${node}`, data(output.result)),
    !run.nodes && h("p.quiet", "It has finished. Its whole answer needs the permission run:read."),
  ];
}

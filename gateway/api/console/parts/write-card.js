// The card of a write: what it would change, why, the evidence, and the controls for each state of the decision.

import { h } from "../dom.js";
import { duration, exact } from "../format.js";
import { heading, nextLink } from "./card-heading.js";
import { change } from "./change.js";
import { chart } from "./chart.js";
import { decision } from "./decision.js";
import { draftOf, editableTargets, editorFields } from "./editor.js";
import { byElement } from "./elements.js";
import { cause, evidence } from "./evidence.js";
import { outcome } from "./outcome.js";
import { block, button, choice, field, form, json, problem } from "./widgets.js";

const FINDINGS = [
  ["", "cannot be told"],
  ["confirmed", "was written"],
  ["failed", "was not written"],
];

/** The button says what it would send. */
function approveLabel(write, value) {
  if (write.isPushbutton) return "Approve the press";
  if (write.tag && !Array.isArray(value)) return `Approve ${exact(value, write.unit)}`;
  const values = write.targets.filter(({ limits }) => limits).flatMap(byElement).length;
  return values ? `Approve ${values} ${values > 1 ? "values" : "value"}` : `Approve ${write.function}`;
}

function differences(write, earlier) {
  const isRecipe = earlier?.constructor === Object;
  if (!isRecipe && !Array.isArray(earlier))
    return `the value from ${exact(earlier, write.unit)} to ${exact(write.value, write.unit)}`;
  return write.targets
    .flatMap((target) => byElement({ ...target, before: isRecipe ? earlier[target.tag] : earlier }))
    .filter(({ before, value }) => before !== undefined && before !== value)
    .map(({ tag, unit, before, value }) => `${tag} from ${exact(before, unit)} to ${exact(value, unit)}`)
    .join(", and ");
}

const edits = (write) =>
  `Edited${write.editedBy ? `, last by ${write.editedBy}` : ""}: ${differences(write, write.editedFrom) || "nothing now differs"}.`;

function approvalsSoFar({ approvedBy, approvalsNeeded }, me) {
  const names = approvedBy.map((name) => (name === me ? "you" : name)).join(" and ");
  const soFar = names ? `Approved so far by ${names}.` : "Nobody has yet.";
  return approvalsNeeded > 1 && h("p.note", `${approvalsNeeded} different people must approve. ${soFar}`);
}

export function writeCard(page) {
  const decider = decision(page);
  const drawChart = chart(page);
  const typed = new Map();

  function controls(write, hasApproved) {
    const send = (action, body) => decider.send(`approvals/${write.id}/${action}`, body);
    const approve = (edit) => send("approve", { ...edit, revision: write.revision });
    const look = write.blockedBy ? "approve blocked" : "approve primary";
    const busy = decider.isSending();
    const cancel = button("Cancel", decider.cancel, { disabled: busy });
    const reason = (label) => field(label, "reason", { required: true, maxlength: 2000, readonly: busy });

    function edit() {
      typed.clear();
      decider.open("edit");
    }

    function retyped(tag, text) {
      typed.set(tag, text);
      decider.typed();
    }

    return {
      choosing: (disabled) =>
        h(
          "div.actions.row",
          button(approveLabel(write, write.value), () => approve(), {
            class: look,
            disabled: disabled || hasApproved,
          }),
          editableTargets(write).length > 0 &&
            button("Edit…", edit, { "data-opens": "editing", disabled: busy }),
          button("Reject…", () => decider.open("reject"), { "data-opens": "rejecting", disabled: busy }),
        ),

      editing(disabled) {
        const draft = draftOf(write, typed);
        const isSendable = draft.isChanged && !draft.problem;
        return form(
          "actions.edit.row.fields",
          () => isSendable && approve({ value: draft.value }),
          editorFields(write, retyped, busy),
          h(
            "button",
            { class: look, disabled: disabled || !isSendable },
            isSendable ? approveLabel(write, draft.value) : "Change the value",
          ),
          cancel,
          problem(draft.problem),
        );
      },

      rejecting: (disabled) =>
        form(
          "actions.reject.row.fields",
          (body) => send("reject", body),
          reason("Why? The agent is told."),
          h("button.danger", { disabled }, "Reject"),
          cancel,
        ),

      settling: (disabled) =>
        form(
          "actions.settle.row.fields",
          (given) => decider.send(`writes/${write.id}/settle`, { ...given, outcome: given.outcome || null }),
          reason("What did you find at the machine?"),
          write.state === "unknown" && choice("The value", "outcome", FINDINGS),
          h("button.primary", { disabled }, "Settle"),
        ),
    };
  }

  function decisionOn(write, next) {
    const me = page.session().name;
    const isPending = write.state === "pending";
    const hasApproved = write.approvedBy.includes(me);
    return decider.view({
      task: write.mayDecide && (isPending ? "decide" : write.locked && "settle"),
      value: write.value,
      revision: write.revision,
      obstacle: write.blockedBy,
      name: write.tag ?? write.function,
      whatChanged: (earlier) => `${write.editedBy} changed ${differences(write, earlier)}.`,
      controls: controls(write, hasApproved),
      outcome: !isPending && outcome(write),
      remarks: [
        isPending && approvalsSoFar(write, me),
        isPending && !write.mayDecide && h("p.note", "You may see this request, but not decide it."),
        (!isPending || hasApproved) && nextLink(next),
      ],
    });
  }

  function view(write, { place, next }) {
    const decisionPart = decisionOn(write, next); // first, since it may close the form
    const draft = decider.shown() === "editing" ? draftOf(write, typed) : null;
    const whose = write.isModelText ? "Reason, in the model's words" : "Reason given, perhaps by a model";
    return h(
      "article.card.write.panel",
      { key: write.id },
      heading(write, write.tag ?? write.function, write.description, place, page),
      h(
        "div.proposal.stack",
        { "data-sight": "body" },
        h("div.stack", { "data-sight": "subject" }, change(write, draft?.values)),
        write.isConfigChanged &&
          write.state !== "pending" &&
          write.targets.some(({ limits }) => limits) &&
          h("p.quiet.small", "The config has changed since this was proposed. These are the present limits."),
        write.editedFrom != null && h("p.small", edits(write)),
        write.isPushbutton && h("p.small", "This is a pushbutton: it is set, and then cleared."),
        write.revertAfter &&
          h("p.small", `The earlier value is put back after ${duration(write.revertAfter)}.`),
        block(
          whose,
          write.reason ? h("blockquote.verbatim.reason", write.reason) : h("p.quiet", "None was given."),
        ),
        cause(write.trigger),
        write.isOutdated && h("p.note", "The alarm has since cleared, or come back. Is this still wanted?"),
        write.result != null && block("Its answer", json(write.result)),
      ),
      h("div.evidence.stack", { key: "evidence", "data-sight": "body" }, evidence(write, page, drawChart)),
      decisionPart,
    );
  }

  return { view, escape: decider.cancel };
}

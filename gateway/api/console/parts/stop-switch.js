// The stop switch, which the header keeps in view on every page.

import { post } from "../api.js";
import { h } from "../dom.js";
import { fullStop, time } from "../format.js";
import { button, field, form, problem } from "./widgets.js";

const MOVES = {
  stop: { opens: "Stop writes…", does: "Stop all writes", doing: "Stopping…", look: "danger" },
  resume: { opens: "Resume writes…", does: "Resume writes", doing: "Resuming…", look: "primary" },
};

/** `render` redraws the header, and `refresh` asks the gateway again. */
export function stopSwitch(render, refresh) {
  /** The move whose form is open. */
  let asked = null;
  let isSending = false;
  let error = null;

  function ask(move) {
    [asked, error] = [move, null];
    render();
    document.querySelector(move ? ".switch-form :is(input, [type=button])" : "button.switch")?.focus();
  }

  async function send(body) {
    if (isSending) return;
    [isSending, error] = [true, null];
    render();
    const [{ reason: refusal }] = await Promise.allSettled([post(`writes/${asked}`, body)]);
    await refresh();
    [isSending, error] = [false, refusal?.message];
    if (refusal) render();
    else ask(null);
  }

  function question() {
    const { does, doing, look } = MOVES[asked];
    return form(
      "switch-form.row.fields",
      send,
      asked === "stop"
        ? field("Why? Everyone sees this. (optional)", "reason", { maxlength: 2000 })
        : h("p.grow", "Let the gateway write to the plant again?"),
      h("button", { class: look, disabled: isSending }, isSending ? doing : does),
      button("Cancel", () => ask(null), { disabled: isSending }),
      problem(error && fullStop(error)),
    );
  }

  function view({ stopped, permissions }) {
    const move = stopped ? "resume" : "stop";
    const isAllowed = permissions.includes(`writes:${move}`);
    // Someone else may have thrown it meanwhile, or have signed in here.
    if (!(asked === move && isAllowed) && !isSending && !error) asked = null;
    const attributes = {
      key: "switch",
      class: `small switch ${move}`,
      "aria-expanded": String(asked !== null),
    };
    return {
      button: isAllowed && button(MOVES[move].opens, () => ask(move), attributes),
      strips: [stopped && standing(stopped), asked && h("div.strip", { key: "question" }, question())],
    };
  }

  return { view, escape: () => asked && !isSending && ask(null) };
}

const standing = ({ by, at, reason }) =>
  h(
    "div.strip.warning",
    { key: "stopped", role: "status" },
    h("p", h("strong", "Writes are stopped"), ` by ${by} since ${time(at)}${reason ? `: ${reason}` : "."}`),
  );

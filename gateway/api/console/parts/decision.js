// A person's decision on one card, a write or a review, as a state machine.
//
// Invariants:
// - A decision is sent only for a card that has been on the screen and still is, while the gateway answers.
// - Buttons that decide in one press wait a moment after anything about them has changed.
// - Once someone else has changed the value, nothing is sent until the person has acknowledged that.
// - One decision is in flight at a time, and what was said about it goes when it no longer holds.

import { NoAnswer, post } from "../api.js";
import { h } from "../dom.js";
import { fullStop } from "../format.js";
import { button, problem } from "./widgets.js";

const READING_TIME = 700;
/** The header and a phone's bar of buttons cover this much of the screen. */
const COVERED = "-70px 0px -70px 0px";

const OPEN = { send: "sending", changed: "overtaken", ended: "closed" };
const STEPS = {
  closed: { decide: "choosing", settle: "settling" },
  choosing: { ...OPEN, edit: "editing", reject: "rejecting" },
  editing: { ...OPEN, cancel: "choosing" },
  rejecting: { ...OPEN, cancel: "choosing" },
  settling: { send: "sending", ended: "closed" },
  overtaken: { acknowledge: "choosing", ended: "closed" },
  sending: { accepted: "choosing" }, // a refusal goes back to where it came from
};
const FORMS = ["editing", "rejecting"];

const region = () => document.querySelector(".decision");

/** Follows whether the card's parts are on the screen. Those are marked `data-sight`, and one is the "subject". */
function sight(changed) {
  const visible = new Set();
  let hasBeenSeen = false;
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        visible[isIntersecting ? "add" : "delete"](target);
        hasBeenSeen ||= isIntersecting && target.dataset.sight === "subject";
      }
      changed();
    },
    { rootMargin: COVERED },
  );
  return {
    watch: () => document.querySelectorAll("[data-sight]").forEach((part) => observer.observe(part)),
    isInView: () => hasBeenSeen && visible.size > 0,
  };
}

export function decision(page) {
  const eyes = sight(page.render);
  let state = "closed";
  let sentFrom = null;
  let seen = {};
  let error = null;
  let wasTooLate = false;
  /** A decision of this person's got no answer, so it may be what has changed the card. */
  let isInDoubt = false;
  let situation, arming;
  let isArmed = false;

  function move(event) {
    const next = STEPS[state][event];
    if (next) [state, error] = [next, null];
    return Boolean(next);
  }

  function focusOn(selector) {
    const target = region()?.querySelector(selector) ?? region();
    target?.focus({ preventScroll: target === region() });
    target?.select?.();
  }

  /** Take in what the gateway says of the card now. */
  function follow(now) {
    if (state === "sending" || now.revision < seen.revision) return;
    const was = state;
    if (now.task !== seen.task) {
      wasTooLate = !isInDoubt && (FORMS.includes(state) || error?.code === "CONFLICT");
      move("ended");
      move(now.task);
    } else if (JSON.stringify(now.value) !== JSON.stringify(seen.value)) {
      now.earlier = seen.value;
      move("changed");
    } else if (seen.obstacle && !now.obstacle) error = null;
    seen = { earlier: seen.earlier, ...now };
    if (state !== was && region()?.contains(document.activeElement)) queueMicrotask(focusOn);
  }

  /** The strips for the stop switch and for lost contact count too, since they move the page. */
  function armAfterChange() {
    const strips = [page.session().writesStopped, page.isCutOff()];
    const now = JSON.stringify([state, seen.obstacle, eyes.isInView(), strips]);
    if (now === situation) return;
    [situation, isArmed] = [now, false];
    clearTimeout(arming);
    arming = setTimeout(() => {
      isArmed = true;
      page.render();
    }, READING_TIME);
  }

  /** A form needs no wait: nothing in it can be sent before the person has typed. */
  const isReady = () =>
    "send" in STEPS[state] && eyes.isInView() && !page.isCutOff() && (isArmed || FORMS.includes(state));

  function open(form) {
    move(form);
    page.render();
    focusOn("input, select");
  }

  function cancel() {
    const opener = `[data-opens="${state}"]`;
    if (!move("cancel")) return;
    page.render();
    focusOn(opener);
  }

  function acknowledge() {
    move("acknowledge");
    focusOn();
    page.render();
  }

  async function send(path, body) {
    if (!isReady()) return;
    sentFrom = state;
    move("send");
    focusOn();
    page.render();
    const [{ value: reply, reason: refusal }] = await Promise.allSettled([post(path, body)]);
    await page.refresh();
    isInDoubt ||= refusal instanceof NoAnswer;
    if (refusal) [state, error] = [sentFrom, refusal];
    else {
      move("accepted");
      seen = { ...seen, value: reply.value, revision: reply.revision };
    }
    page.render();
    if (FORMS.includes(state)) focusOn("input, select");
  }

  /** While a decision is in flight, the controls that sent it stay where they were. */
  const shown = () => (state === "sending" ? sentFrom : state);

  function notes({ obstacle, remarks }) {
    const isRepeat = obstacle && error?.code === obstacle.code;
    const ifApproved = obstacle?.mayPass
      ? "Approving now leaves it pending."
      : "Approving it as it is ends it unsent.";
    return [
      wasTooLate && h("p.note.warning", "This ended before you had finished. Nothing of yours was sent."),
      obstacle &&
        h(
          "p.note.warning",
          { key: "obstacle", role: "status" },
          h("strong", "Blocked. "),
          `${fullStop(obstacle.message)} `,
          isRepeat ? "It was not approved, and is still pending." : ifApproved,
        ),
      !isRepeat && problem(error && fullStop(error.message)),
      state === "sending" && h("p.note", { key: "sending", role: "status" }, "Sending…"),
      remarks,
    ];
  }

  /**
   * `card` has what the gateway says: `task` ("decide", "settle" or nothing), `value`, `revision` and `obstacle`.
   * It also has what to show: `name`, `outcome`, `remarks`, `whatChanged(earlier)`, and `controls[state](disabled)`.
   */
  function view(card) {
    const { task, value, revision, obstacle } = card;
    follow({ task, value, revision, obstacle: obstacle?.code });
    armAfterChange();
    queueMicrotask(eyes.watch);
    const controls = {
      ...card.controls,
      overtaken: () =>
        h(
          "div.actions.overtaken.row",
          h(
            "p.note.warning.grow",
            { role: "alert" },
            card.whatChanged(seen.earlier),
            !isInDoubt && " Nothing of yours was sent.",
          ),
          button("Look again", acknowledge),
        ),
    }[shown()];
    return h(
      "section.decision.stack.tight",
      { tabindex: -1, "aria-label": "Decision", "data-state": state },
      controls &&
        h(
          "p.for.small",
          { key: "for", class: !eyes.isInView() && "away" },
          eyes.isInView() ? card.name : `Scroll up to ${card.name} to decide`,
        ),
      state !== "sending" && card.outcome,
      controls?.(!isReady()),
      h("div.notes.stack.tight", { key: "notes" }, notes(card)),
    );
  }

  /** What was said of the last try is not about what is being typed now. */
  function typed() {
    error = null;
    page.render();
  }

  return { view, open, cancel, send, typed, shown, isSending: () => state === "sending" };
}

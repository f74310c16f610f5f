// What stands beside a proposal: the trends, the interlocks and what set it off.

import { h } from "../dom.js";
import { fullStop, reading, sentence, time } from "../format.js";
import { block, data, folded, json } from "./widgets.js";

function trends(write, page, drawChart) {
  const level = (tag) => write.targets.find((target) => target.tag === tag)?.value;
  const marks = [
    { time: new Date(write.created) / 1000, kind: "proposal", text: "Proposed" },
    write.sent && { time: new Date(write.sent) / 1000, kind: "write", text: "Sent" },
  ].filter(Boolean);
  const shown = write.trends.map((each) => ({
    ...each,
    level: level(each.tag),
    title: page.link(each.tag, "trends", { tag: each.tag, from: write.trendsFrom, to: write.trendsTo }),
  }));
  // It begins with the first value, so that a gateway which has just started does not show mostly gap.
  const firsts = shown.flatMap(({ points }) => points.find(([, value]) => value != null)?.[0] ?? []);
  const [from, to] = [Math.min(marks[0].time - 1, ...firsts), new Date(write.trendsTo) / 1000];
  return [
    write.trendsProblem && h("p.note.warning", fullStop(sentence(write.trendsProblem))),
    // Beside a trend of last month, the value of now would mislead.
    to > from &&
      drawChart({ trends: shown, from, to, marks, isLive: write.state === "pending", height: 120 }),
    h(
      "p.quiet.small",
      `The dotted upright line is the moment of the proposal${write.sent ? ", and the solid one the write" : ""}. `,
      shown.some((each) => typeof each.level === "number") && "The dashed line is the proposed value.",
    ),
  ];
}

const VERDICTS = { holds: ["Holds"], fails: ["Blocks", "alarm"], unknown: ["Cannot tell", "warning"] };

const asRead = ({ tag, value, unit, quality, cause: why }) =>
  quality === "good" ? `${tag} is ${reading(value, unit)}` : `${tag} is ${quality}${why ? ` (${why})` : ""}`;

/** An interlock's message describes its failure, so it is stated as fact only when it fails. */
function interlock({ if: condition, message, status, detail, readings }) {
  const [verdict, tone] = VERDICTS[status];
  const now = readings.length > 0 && fullStop(readings.map(asRead).join(", "));
  const [first, second] = {
    holds: [now, message && `Otherwise it blocks with: “${message}”`],
    fails: [message, now],
    unknown: [fullStop(detail ?? "")],
  }[status];
  return h(
    "li.interlock",
    h("span.badge", { class: tone }, verdict),
    h("div", h("p", { class: tone }, first), h("p.quiet.small", second), h("code.quiet", condition)),
  );
}

function inWords(trigger) {
  const { tag, value, unit, quality, received, side, limit, reason, moved, startedBy } = trigger;
  if (startedBy) return h("p", `Started by ${startedBy} at ${time(trigger.time)}.`);
  if (Array.isArray(moved)) {
    const line = (each) =>
      h(
        "p",
        h("strong", each.tag),
        ` moved to ${reading(each.value, each.unit, 4)}; normal is ${reading(each.normal, each.unit, 4)}.`,
      );
    return moved.slice(0, 3).map(line);
  }
  if (reason === "frozen" || reason === "noData") {
    return h(
      "p",
      h("strong", tag),
      ` has ${reason === "frozen" ? "been frozen" : "sent nothing"} since ${time(trigger.since)}.`,
    );
  }
  if (tag && received) {
    const past = limit != null && trigger.state === "raised" && `, ${side} ${reading(limit, unit)},`;
    return h(
      "p",
      h("strong", tag),
      " read ",
      h("span.clipped.inline", reading(value, unit, 4)),
      quality !== "good" && ` (${[quality, trigger.cause].filter(Boolean).join(": ")})`,
      past,
      ` at ${time(received)}.`,
    );
  }
  return data(Object.fromEntries(Object.entries(trigger).filter(([, each]) => typeof each !== "object")));
}

export function cause(trigger) {
  if (trigger == null) return null;
  return block(
    "What triggered it",
    trigger.constructor === Object && inWords(trigger),
    folded("The whole message", json(trigger)),
  );
}

export function evidence(write, page, drawChart) {
  const interlocks = write.interlocks.length
    ? h("ul.stack.tight", write.interlocks.map(interlock))
    : h("p.quiet", "This function has none.");
  return [
    write.state === "pending" && block("Interlocks now", interlocks),
    write.trends.length > 0 && block("Trend", trends(write, page, drawChart)),
  ];
}

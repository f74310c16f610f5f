// Overview's answer to "is all well?": everything that needs a look, the gravest first.

import { h } from "../dom.js";
import { count, fullStop, plural, time } from "../format.js";

const MOST_SHOWN = 12;

/** Each is [tone, heading, detail, where to look]. */
function* concernsOf(status) {
  for (const [name, link] of Object.entries(status.connections)) {
    if (link.state === "down") yield ["alarm", `Connection ${name} is down`, link.error];
    if (link.state === "connecting") yield ["warning", `Connection ${name} is not up yet`];
  }
  for (const { id, name, state } of status.locked)
    yield [
      "alarm",
      `${name} is locked`,
      `A write ended ${state}. Someone must look at the machine and settle it.`,
      ["approvals", id],
    ];
  for (const { pipeline, label, tag, since } of status.alarms)
    yield [
      "alarm",
      `Alarm raised in ${label}`,
      `${tag ?? "Its condition"}, since ${time(since)}`,
      ["pipelines", { only: pipeline }],
    ];
  for (const { pipeline, label, node, error, run } of status.failing) {
    if (run) yield ["alarm", `The last run of ${label} failed`, error, ["runs", run]];
    else yield ["alarm", `${label} is failing at ${node}`, error, ["pipelines", { only: pipeline }]];
  }
  for (const [subject, text] of Object.entries(status.problems))
    if (!status.failing.some(({ error }) => error === text)) yield ["alarm", `Problem: ${subject}`, text];
  const { total, causes } = status.badTags;
  if (total) {
    const detail = Object.entries(causes).map(([cause, number]) =>
      total > 1 ? `${cause} (${count(number)})` : cause,
    );
    yield [
      "warning",
      `${plural(total, "tag")} ${total > 1 ? "are" : "is"} bad`,
      detail.join("; "),
      ["tags", { quality: "bad" }],
    ];
  }
  if (status.writesStopped)
    yield ["warning", "Writes are stopped", "Nothing is sent to the plant until someone resumes them."];
  for (const [name, { problems }] of Object.entries(status.connections)) {
    const number = Object.keys(problems).length;
    if (number)
      yield ["warning", `Connection ${name} has ${plural(number, "problem")}`, "See Connections, below."];
  }
}

export function concerns(status, page) {
  const all = [...concernsOf(status)];
  const [first, rest] = [all.slice(0, MOST_SHOWN), all.slice(MOST_SHOWN)];
  const one = ([tone, heading, detail, place]) =>
    h(
      "li",
      { class: tone, key: heading },
      h("strong", place ? page.link(heading, ...place) : heading),
      detail && h("p.small.verbatim", fullStop(detail)),
    );
  if (!all.length)
    return h(
      "section.panel.concerns",
      h("h2", "All is well"),
      h(
        "p.quiet",
        "Every connection is up, no tag is bad, no alarm is raised, and nothing is failing, locked or spent.",
      ),
    );
  return h(
    "section.panel.concerns.stack",
    h("h2", `${plural(all.length, "thing")} ${all.length > 1 ? "need" : "needs"} a look`),
    h("ul", first.map(one)),
    rest.length > 0 && h("details", h("summary", `${count(rest.length)} more`), h("ul", rest.map(one))),
  );
}

// The log of runs, and one run with all that was said in it.

import { get, remembered } from "../api.js";
import { h } from "../dom.js";
import { duration, secondsBetween, time, usd, words } from "../format.js";
import { amount } from "../parts/change.js";
import { paging } from "../parts/paging.js";
import { runProgress, waitingFor } from "../parts/run-progress.js";
import { transcript } from "../parts/transcript.js";
import { badge, block, data, facts, folded, json, link, table } from "../parts/widgets.js";

const STATUSES = ["queued", "running", "waiting", "succeeded", "failed"];

/** `#/runs` or `#/runs/ID`. Pipelines go by their labels, as on their own page. */
export function runs(page, id) {
  const { load, view } = id ? one(page, id) : list(page);
  const labels = remembered("runs/pipelines");
  return {
    load: async () => [new Map(Object.entries(await labels({ asset: page.query.asset }))), await load()],
    view: ([known, loaded]) => view(loaded, known),
  };
}

function took(run) {
  const seconds = run.finished && secondsBetween(run.created, run.finished);
  return run.finished && (seconds < 10 ? `${seconds.toFixed(2)} s` : duration(seconds));
}

function list(page) {
  const pager = paging(page, (run) => run.id);
  const result = (run) =>
    run.waitingFor ? waitingFor(run.waitingFor, page) : (run.error?.message ?? run.outcome);
  const columns = (labels) => [
    ["Started", (run) => link(time(run.created), "runs", run.id), "whole"],
    ["Pipeline", (run) => [labels.get(run.pipeline) ?? run.pipeline, h("div.quiet.small", run.asset)]],
    ["Status", (run) => badge(run.status)],
    ["Result", (run) => h("span.clipped", result(run)), "line"],
    ["Took", took, "number wide-only"],
    ["Cost", (run) => usd(run.costUsd), "number wide-only"],
  ];
  const view = (rows, labels) =>
    h(
      "div.stack",
      h("h1", "Runs"),
      h(
        "section.panel.stack.listing",
        h(
          "div.row.fields",
          pager.filter.asset(),
          pager.filter.choice("Pipeline", "pipeline", [["", "Any"], ...labels]),
          pager.filter.choice("Status", "status", [
            ["", "Any"],
            ...STATUSES.map((each) => [each, words(each)]),
          ]),
          pager.filter.grouping(),
        ),
        pager.list(rows, (shown) =>
          table(columns(labels), shown, {
            key: ({ id }) => id,
            empty: "No run matches.",
            isGrouped: page.query.group,
          }),
        ),
      ),
    );
  return { load: () => get("runs", pager.query()), view };
}

function one(page, id) {
  let known;

  async function load() {
    const path = `runs/${encodeURIComponent(id)}`;
    if (!known?.run.finished) known = { run: await get(path), entries: await get(`${path}/transcript`) };
    const mayReadWrites = page.may("audit:read") || page.may("agent_approval:read");
    return { ...known, writes: mayReadWrites ? await get("writes", { run: id }) : [] };
  }

  const proposal = (write) =>
    h(
      "p",
      page.link(`${write.tag ?? write.function} ${amount(write)}`, "approvals", write.id),
      " ",
      badge(write.state),
    );

  function view({ run, entries, writes }, labels) {
    const names = new Set([...Object.keys(run.nodes), ...entries.map((entry) => entry.node)]);
    return h(
      "div.stack",
      h(
        "div",
        link("‹ Runs", "runs"),
        h("div.row", h("h1", labels.get(run.pipeline) ?? run.pipeline), badge(run.status)),
      ),
      h(
        "section.panel.stack",
        runProgress(run, page),
        facts([
          ["Run", h("code", run.id)],
          ["Started", `${time(run.created)} by ${run.startedBy ?? "its trigger"}`],
          ["Took", took(run)],
          ["Writes", writes.length > 0 && writes.map(proposal)],
          ["Cost", usd(run.costUsd)],
          ["Variables", Object.keys(run.variables).length > 0 && data(run.variables)],
        ]),
      ),
      [...names].map((name) =>
        node(
          name,
          run.nodes[name],
          entries.filter((entry) => entry.node === name),
          run,
          page,
        ),
      ),
    );
  }

  return { load, view };
}

function node(name, output, entries, run, page) {
  const usage = output?._metadata.usage;
  return h(
    "section.panel.stack",
    { key: name },
    h("div.row.spread", h("h2", name), usage && h("span.quiet", usd(usage.costUsd))),
    entries.length > 0 && transcript(entries, page),
    output
      ? block("Output", data(output.result))
      : h("p.quiet", run.finished ? "It gave no output." : "No output yet."),
    output && Object.keys(output._metadata).length > 0 && folded("Metadata", json(output._metadata)),
  );
}

// Each pipeline's graph and counts, and those that the user may start by hand.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, fullStop, plural } from "../format.js";
import { graph, stoppedAt, total } from "../parts/graph.js";
import { filters } from "../parts/paging.js";
import { assetName, block, byAsset, facts, link, panel } from "../parts/widgets.js";
import { start } from "./start.js";

const MOST_SHOWN = 20;

/** `#/pipelines`, or `#/pipelines/NAME` to start one. */
export const pipelines = (page, name) => (name ? start(page, name) : list(page));

function list(page) {
  const filter = filters(page);
  const ask = (path) => get(path, { asset: page.query.asset });
  const load = () =>
    Promise.all([page.may("status:read") ? ask("pipelines") : [], ask("pipelines/startable")]);

  function isWanted({ name, label }) {
    const { only = name, search = "" } = page.query;
    return name === only && `${name} ${label ?? ""}`.toLowerCase().includes(search.toLowerCase());
  }

  function view([all, startable]) {
    const [found, offered] = [
      byAsset(all.filter(isWanted)).flatMap(([, some]) => some),
      startable.filter(isWanted),
    ];
    return h(
      "div.stack",
      h(
        "div.row.spread",
        h("h1", "Pipelines"),
        all.length > 0 && h("span.quiet.small", "Counts since the gateway started"),
      ),
      page.query.only && h("p", link("‹ All pipelines", "pipelines")),
      !page.query.only &&
        h(
          "div.row.fields",
          (all.length > 5 || page.query.search) && filter.search("Search", "search"),
          filter.asset(),
        ),
      offered.length > 0 && panel("Start by hand", h("ul.startable", offered.map(offer))),
      byAsset(found.slice(0, MOST_SHOWN)).map(([asset, some]) => [
        assetName(asset, found) && h("h3.asset", { key: asset }, assetName(asset, found)),
        some.map((pipeline) => one(pipeline, page)),
      ]),
      found.length > MOST_SHOWN &&
        h("p.empty", `${count(found.length - MOST_SHOWN)} more. Search to find them.`),
      !found.length && !offered.length && h("p.empty", "No pipelines."),
    );
  }

  return { load, view };
}

const offer = ({ name, label, description, asset }) =>
  h(
    "li",
    { key: name },
    link(`Start ${label ?? name}…`, "pipelines", name),
    h("p.quiet.small", [asset, description].filter(Boolean).join(" · ")),
  );

function one(pipeline, page) {
  const runs = Object.entries(pipeline.runs).filter(([status, number]) => number && status !== "shed");
  const summary = `Runs: ${runs.map(([status, number]) => `${count(number)} ${status}`).join(", ") || "none"}`;
  const reasons = Object.entries({ trigger: pipeline.trigger, ...pipeline.nodes }).map(([name, node]) => {
    const text = whyNot(name, node).join(" ");
    return [node.label ?? name, text && h("span", { class: node.failing && "alarm" }, text)];
  });
  return h(
    "section.panel.stack",
    { key: pipeline.name },
    h(
      "div.row.spread",
      h(
        "div",
        h("h2", pipeline.label ?? pipeline.name),
        pipeline.description && h("p.quiet", pipeline.description),
      ),
      h(
        "div.row.quiet",
        h("span", page.link(summary, "runs", { pipeline: pipeline.name })),
        pipeline.runs.shed > 0 && h("span.warning", `${plural(pipeline.runs.shed, "message")} shed`),
      ),
    ),
    graph(pipeline),
    reasons.some(([, text]) => text) && block("Step by step", facts(reasons)),
  );
}

function whyNot(name, node) {
  const dropped = Object.entries(node.dropped).map(([reason, number]) => `${count(number)} (${reason})`);
  const leadsOn = (outcome) => !node.lastBranches.includes(outcome);
  const branches = Object.entries(node.branches)
    .filter(([outcome, number]) => number || leadsOn(outcome))
    .map(
      ([outcome, number]) =>
        `${outcome} ${count(number)}${stoppedAt(node) && !leadsOn(outcome) ? " (stops here)" : ""}`,
    );
  const isQuietTrigger = name === "trigger" && !node.explanation && !node.out;
  return [
    node.failing && node.failing !== node.lastError && fullStop(node.failing),
    node.explanation && fullStop(node.explanation),
    isQuietTrigger && `${plural(node.in, "sample")} in, and none has passed.`,
    branches.length > 0 && `Branches: ${branches.join(", ")}.`,
    total(node.dropped) > 0 && `Dropped ${dropped.join(", ")}.`,
    node.lastError && `Last error: ${fullStop(node.lastError)}`,
  ].filter(Boolean);
}

// Starting a manual pipeline, and following that run to its answer.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { exact, fullStop, time } from "../format.js";
import { runProgress } from "../parts/run-progress.js";
import { badge, choice, field, form, link, problem } from "../parts/widgets.js";
import { asTyped, readNumber } from "../typed-number.js";

const LOOKS_NUMERIC = /^[+−-]?(0|[1-9]\d*)?([.,]\d+)*$/;
const LOOKS_LIKE_JSON = /^(["[{]|(true|false|null)$)/;

/** A variable has no type, so its default says what it is. Without one the text does, and 0042 stays text. */
function read({ default: usual, required }, typed) {
  const text = typed.trim();
  if (typeof usual === "string") return { value: typed };
  if (!text) return required ? { isMissing: true } : { value: usual };
  if (typeof usual === "number" || (LOOKS_NUMERIC.test(text) && /\d/.test(text))) return readNumber(text);
  if (!LOOKS_LIKE_JSON.test(text)) return { value: typed };
  try {
    return { value: JSON.parse(text) };
  } catch {
    return { problem: "This begins like JSON, but is not." };
  }
}

function initial({ default: usual }) {
  if (usual == null) return "";
  return typeof usual === "number" ? asTyped(usual) : exact(usual);
}

function sentAs(value) {
  if (typeof value === "string") return "Sent as text.";
  return `Sent as ${typeof value === "number" ? "the number " : ""}${JSON.stringify(value)}.`;
}

export function start(page, name) {
  const path = `pipelines/${encodeURIComponent(name)}`;
  const typed = new Map();
  let isSending = false;
  let error = null;

  const load = () =>
    Promise.all([
      get(`${path}/form`),
      page.query.run && get(`${path}/runs/${encodeURIComponent(page.query.run)}`),
    ]);

  async function send(given) {
    if (isSending || given.some(({ problem }) => problem)) return;
    [isSending, error] = [true, null];
    page.render();
    try {
      const variables = Object.fromEntries(given.map(({ variable, value }) => [variable.name, value]));
      page.setQuery({ run: (await post(`${path}/start`, { variables })).id });
    } catch (refusal) {
      error = fullStop(refusal.message);
    }
    await page.refresh();
    isSending = false;
    page.render();
    document.querySelector(".followed")?.focus();
  }

  function input({ variable, value, problem }) {
    function oninput(event) {
      typed.set(variable.name, event.target.value);
      page.render();
    }
    const both = [variable.default, !variable.default].map((each) => [String(each), String(each)]);
    return h(
      "div.stack.tight",
      { key: variable.name },
      typeof variable.default === "boolean"
        ? choice(variable.name, variable.name, both, { oninput })
        : field(variable.name, variable.name, {
            value: initial(variable),
            required: variable.required,
            oninput,
          }),
      h(
        "p.small",
        { class: problem ? "alarm" : "quiet" },
        problem ?? [variable.description, value !== undefined && sentAs(value)].filter(Boolean).join(" "),
      ),
    );
  }

  function variablesForm({ variables }) {
    const given = variables.map((variable) => ({
      variable,
      ...read(variable, typed.get(variable.name) ?? initial(variable)),
    }));
    const disabled =
      isSending || page.isCutOff() || given.some(({ problem, isMissing }) => problem || isMissing);
    return form(
      "panel.stack.start",
      () => send(given),
      given.length ? given.map(input) : h("p.quiet", "It has no variables."),
      h("div", h("button.primary", { disabled }, isSending ? "Starting…" : "Start")),
      problem(error),
    );
  }

  const followed = (run) =>
    h(
      "section.panel.stack.followed",
      { key: run.id, tabindex: -1, role: "status" },
      h("div.row", h("h2", `Started at ${time(run.created)}`), badge(run.status)),
      runProgress(run, page),
      h(
        "div.row",
        page.may("run:read") && link("The whole run", "runs", run.id),
        link("Start another", "pipelines", name),
      ),
    );

  const view = ([pipeline, run]) =>
    h(
      "div.stack",
      h(
        "div",
        link("‹ Pipelines", "pipelines"),
        h("h1", pipeline.label ?? name),
        pipeline.description && h("p.quiet", pipeline.description),
      ),
      run ? followed(run) : variablesForm(pipeline),
    );

  return { load, view };
}

// What surrounds every page.

import { post } from "../api.js";
import { h } from "../dom.js";
import { sentence, time, words } from "../format.js";
import { button, form, link } from "./widgets.js";

let injected = "";

export const brand = () =>
  h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), h("span", "plantgate"));

export function topBar(session, pages, current, stopButton, signOut) {
  const waiting = h("span.waiting", { class: !session.waiting && "none" }, String(session.waiting));
  const tab = ({ name }) =>
    h(
      "a",
      { href: `#/${name}`, key: name, "aria-current": name === current && "page" },
      sentence(name),
      name === "approvals" && waiting,
    );
  const account = h(
    "div.account.row",
    stopButton,
    h("span.quiet.name", { title: session.roles.join(", ") }, session.name),
    button("Sign out", signOut, { class: "small" }),
  );
  return h(
    "div.top",
    { key: "top" },
    h("div", brand(), h("nav", { "aria-label": "Pages" }, pages.map(tab)), account),
  );
}

export function demoBar({ label, faults }, render) {
  async function inject({ fault }) {
    injected = await post(`demo/faults/${encodeURIComponent(fault)}`).then(
      () => `Injected at ${time(Date.now() / 1000)}.`,
      (error) => error.message,
    );
    render();
  }
  const options = Object.entries(faults).map(([value, text]) =>
    h("option", { value }, `${words(value.replaceAll("-", " "))}: ${text}`),
  );
  return h(
    "div.demo",
    h(
      "div.row",
      h("span.grow", label),
      h("span.injected.quiet", { role: "status" }, injected),
      form(
        "row",
        inject,
        h("select", { name: "fault", "aria-label": "Fault" }, options),
        h("button.small", "Inject fault"),
      ),
    ),
  );
}

export function lostContact(lastHeard) {
  const since = lastHeard ? ` since ${time(lastHeard)}. What you see is out of date` : "";
  const text = h("p", h("strong", `No contact with the gateway${since}.`), " Trying again…");
  return h("div.strip.alarm", { key: "lost", role: "alert" }, text);
}

const DEAD_ENDS = {
  NOT_FOUND: ["There is nothing here", "The link may be mistyped, or what it led to has been removed."],
  FORBIDDEN: ["This is not open to you", "Whoever runs the gateway can give you a role for it."],
};

/** In place of a page that cannot be shown: why, and a way on. */
export function deadEnd(code, why, wayOn) {
  const [title, advice] = DEAD_ENDS[code] ?? ["This page cannot be shown"];
  return h(
    "section.panel.idle.stack.tight",
    { role: "alert" },
    h("h1", title),
    h("p", code === "NOT_FOUND" ? sentence(why) : why),
    h("p.quiet", advice),
    h("p", link(`Go to ${sentence(wayOn)}`, wayOn)),
  );
}

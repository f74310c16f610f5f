// The past of any tags, on one chart.

import { h } from "../dom.js";
import { explorer } from "../parts/explorer.js";

export function trends(page) {
  const { load, view } = explorer(page);
  return { load, view: (answer) => h("div.stack", h("h1", "Trends"), view(answer)) };
}

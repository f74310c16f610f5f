// The address bar: `#/PAGE/ID?FILTERS`. What a page shows follows from it, so Back, reload and links work.

/** As a query string, without the empty values. A list repeats its name. */
export function search(query) {
  const given = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** `addressOf("runs", id)`, or with filters `addressOf("runs", {status: "failed"})`. */
export function addressOf(...parts) {
  const query = parts.at(-1)?.constructor === Object ? parts.pop() : {};
  return `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}${search(query)}`;
}

export function readAddress() {
  const [, name, id, filters] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)(.*)$/s);
  const given = new URLSearchParams(filters);
  return {
    name,
    // Unlike decodeURIComponent, this does not throw on a mistyped address.
    id: new URLSearchParams(`id=${id}`).get("id"),
    query: { ...Object.fromEntries(given), ...(given.has("tag") && { tag: given.getAll("tag") }) },
  };
}

// Builds and updates the page. Text only ever becomes a text node, so nothing from the plant can be markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, classes, rest) {
  const isAttributes = rest[0]?.constructor === Object;
  const { key, ...attributes } = isAttributes ? rest.shift() : {};
  element.key = key;
  element.handlers = {};
  if (attributes.class) classes.push(attributes.class);
  attributes.class = classes.join(" ") || null;
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** `h("p.quiet", {attributes}, ...children)`. A `key` says which element it is from one update to the next. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, rest);
}

/** Make `parent` show `children`, keeping its elements, and so the focus, the scrolling and what was typed. */
export function update(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const kind = (node) => `${node.nodeName} ${node.key ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const kept = wanted.map((node) => spare.get(kind(node))?.shift());
  for (const node of [...spare.values()].flat()) node.remove();
  let place = parent.firstChild;
  wanted.forEach((node, index) => {
    const shown = kept[index] ? copy(node, kept[index]) : node;
    if (shown === place) place = place.nextSibling;
    else parent.insertBefore(shown, place);
  });
}

function copy(from, to) {
  if (to instanceof Text) {
    if (to.data !== from.data) to.data = from.data;
    return to;
  }
  // Whether a <details> or a <dialog> is open is the user's choice.
  for (const { name } of [...to.attributes]) {
    if (!from.hasAttribute(name) && name !== "open") to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value && name !== "open") to.setAttribute(name, value);
  }
  for (const name in { ...to.handlers, ...from.handlers }) to[name] = from.handlers[name] ?? null;
  to.handlers = from.handlers;
  // An element with a `model` draws its own content from it.
  if ("model" in from) to.model = from.model;
  else update(to, [...from.childNodes]);
  return to;
}

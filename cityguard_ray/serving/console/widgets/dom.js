// Elements are built from nodes and strings, never from markup, so users' text stays text.

const DIRECTION_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;
let ids = 0;

export const $ = (selector, within = document) => within.querySelector(selector);
export const uniqueId = () => `id${++ids}`;

/** Spells out the invisible characters that would make text read in another order than it was written. */
export const spelledOut = (text) =>
  text.replace(DIRECTION_CONTROLS, (control) => `[U+${control.charCodeAt(0).toString(16).toUpperCase()}]`);

/** Replaces an element's children. Lists are flattened, and whatever is absent is left out. */
export function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => ![null, undefined, false, ""].includes(child));
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : spelledOut(String(child)))));
  return element;
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if ((value ?? false) !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A user's text within a line of ours. Right-to-left writing cannot reorder what is around it. */
export const bdi = (text) => html("bdi", {}, text);

export const joined = (parts, between = ", ") => parts.flatMap((part, n) => (n ? [between, part] : [part]));

export const button = (label, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, label);

/** A heading that script can move the focus to. */
export const heading = (level, ...text) => html(`h${level}`, { tabindex: -1 }, text);

export const hint = (...text) => html("p", { class: "hint" }, text);

/** Text for screen readers alone. */
export const unseen = (...text) => html("span", { class: "unseen" }, text);

/** Tells a screen reader's user of a change that does not move the focus. */
export const announce = (text) => fill($("#announcer"), text);

export const card = (title, ...content) =>
  html("section", { class: "card" }, title instanceof Node ? title : heading(2, title), content);

/** Pairs of a name and a value. A pair without a value is left out. */
export const facts = (pairs) =>
  html(
    "dl",
    { class: "facts" },
    pairs.map(
      ([name, value]) => (value ?? false) !== false && html("div", {}, html("dt", {}, name), html("dd", {}, value)),
    ),
  );

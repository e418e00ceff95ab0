// Elements are built from nodes and strings, never from markup, so users' text stays text.

export const $ = (selector, within = document) => within.querySelector(selector);

const filled = (element, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
};

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const table = (headings, rows) =>
  html(
    "table",
    {},
    html("thead", {}, html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell))))),
  );

export const when = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const amount = (value) => value.toLocaleString([], { maximumFractionDigits: 3 });

// A datetime-local field has no zone, and the service would read it as UTC.
export const instant = (local) => new Date(local).toISOString();

export function complain(text) {
  const notice = $("#problem");
  notice.textContent = text;
  notice.hidden = !text;
  if (text) notice.scrollIntoView({ block: "nearest" });
}

// Runs `action` once at a time, and shows what goes wrong. A disabled button would lose the focus.
export function on(element, type, action) {
  element.addEventListener(type, async (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    complain("");
    try {
      await action(event);
    } catch (error) {
      complain(error.message);
    } finally {
      element.ariaBusy = "false";
    }
  });
}

// Cameras are picked from the service's list, so that none can be misspelt.

import { bdi, hint, html } from "./dom.js";
import { input, select } from "./forms.js";

const SHORT_LIST = 12;

export const byName = new Intl.Collator([], { numeric: true }).compare;

/** One camera, or the choice called `none`. */
export const cameraSelect = (name, site, none) =>
  select(name, [["", none], ...site.cameraNames.toSorted(byName).map((camera) => [camera, camera])]);

/** Any number of cameras. A long list gets a field that narrows it. */
export function cameraChecklist(name, site, legend) {
  const boxes = site.cameraNames.toSorted(byName).map((value) => input(name, { type: "checkbox", value }));
  const rows = boxes.map((box) => html("label", { class: "tick" }, box, bdi(box.value)));
  const narrow = (text) => {
    boxes.forEach((box, n) => (rows[n].hidden = !box.value.toLowerCase().includes(text.trim().toLowerCase())));
    nothing.hidden = rows.some((row) => !row.hidden);
  };
  const nothing = Object.assign(hint("No camera has that in its name."), { hidden: true });
  const finder = html("input", {
    type: "search",
    placeholder: "Find a camera",
    "aria-label": "Find a camera",
    oninput: () => narrow(finder.value),
    onkeydown: (event) => event.key === "Enter" && event.preventDefault(),
  });
  const element = html(
    "fieldset",
    { class: "field", hidden: !boxes.length },
    html("legend", {}, legend),
    boxes.length > SHORT_LIST && finder,
    html("div", { class: "checklist" }, rows, nothing),
  );
  return { element, checked: () => boxes.filter((box) => box.checked), showAll: () => narrow("") };
}

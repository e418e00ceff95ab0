// The report page: the case as a document to print, or to save as one file that needs nothing else.

import { button, fill, heading, hint, html } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { stamp } from "../widgets/format.js";
import { field } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { currentCase } from "./case.js";
import { reportContent } from "./report-content.js";

const POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

export function reportPage(site) {
  const paper = html("article", { class: "report" });
  const write = () =>
    fill(paper, currentCase.searches.length > 0 && reportContent(site, { withPictures: withPictures.checked }));
  const takeNotes = () => {
    currentCase.notes = notes.value;
    write();
  };
  const notes = html("textarea", { rows: 5, autocomplete: "off", oninput: takeNotes });
  const withPictures = html("input", { type: "checkbox", checked: true, onchange: write });
  const controls = html(
    "div",
    { class: "stack" },
    field("Notes", notes),
    html("label", { class: "tick" }, withPictures, "Include the pictures"),
    html(
      "div",
      { class: "actions" },
      button("Print", () => print(), { class: "primary" }),
      button("Save as a file", () => save(paper)),
    ),
    hint("The report is made in this browser, and the service keeps no copy. It is personal data: store it as such."),
  );
  const empty = notice(
    "info",
    "There is nothing to report until you have searched.",
    html("a", { href: "#search", class: "button" }, "Search"),
  );
  const show = () => {
    paper.hidden = controls.hidden = !currentCase.searches.length;
    empty.hidden = !paper.hidden;
    notes.value = currentCase.notes;
    write();
  };
  const side = html("div", { class: "card unprinted" }, heading(1, "Report"), controls);
  return { element: html("div", { class: "columns" }, side, html("div", {}, empty, paper)), show };
}

const rulesOf = (sheet) =>
  [...sheet.cssRules].map((rule) => (rule.styleSheet ? rulesOf(rule.styleSheet) : rule.cssText)).join("\n");

// Users' text gets into the file only through `outerHTML`, which escapes it.
function save(paper) {
  const head = [
    '<meta charset="utf-8">',
    `<meta http-equiv="Content-Security-Policy" content="${POLICY}">`,
    '<meta name="viewport" content="width=device-width, initial-scale=1">',
    "<title>Case report</title>",
    `<style>${[...document.styleSheets].map(rulesOf).join("\n")}</style>`,
  ];
  const body = `<body><main class="prose">${paper.outerHTML}</main></body>`;
  const page = ["<!doctype html>", '<html lang="en">', "<head>", ...head, "</head>", body, "</html>"].join("\n");
  download(`case-report-${stamp(currentCase.searches[0].reply.audit.time)}.html`, "text/html", page);
}

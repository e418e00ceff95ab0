// Tables. On a narrow screen, the rows of a `stacked` one become blocks with a label for each cell.

import { html } from "./dom.js";

/**
 * A column has a `title`, a `cell` function of the row, and perhaps a `kind`, which is its class.
 * The roles are spelt out since some browsers drop them when a table is displayed as blocks.
 */
export function table(name, columns, rows, { stacked = true, rowClass = () => null } = {}) {
  const titles = columns.map(({ title, kind }) =>
    html("th", { scope: "col", role: "columnheader", class: kind }, title),
  );
  const cells = (row, n) =>
    columns.map(({ title, cell, kind }) =>
      html("td", { role: "cell", class: kind, "data-title": title }, html("div", {}, cell(row, n))),
    );
  return html(
    "table",
    { role: "table", "aria-label": name, class: stacked && "stacked" },
    html("thead", {}, html("tr", { role: "row" }, titles)),
    html(
      "tbody",
      {},
      rows.map((row, n) => html("tr", { role: "row", class: rowClass(row) }, cells(row, n))),
    ),
  );
}

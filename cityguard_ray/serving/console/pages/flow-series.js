// Flow counts over time: a chart for each pair of cameras, all on one scale.

import { chart, legend } from "../charts/chart.js";
import { series } from "../charts/series.js";
import { bdi, button, card, heading, hint, html, svg } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { amount, counted, stamp, when } from "../widgets/format.js";
import { inFormWords } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { judged } from "./flow-counts.js";

const FIRST_SHOWN = 12;
const COLUMNS = "since until from to count error chance matching_error found epsilon counted".split(" ");

export function flowSeries({ periods, warnings }, form) {
  const pairs = byPair(periods);
  const [since, until] = [periods[0].since, periods.at(-1).until];
  const steps = pairs.flatMap((pair) => pair.steps);
  const most = steps.reduce((high, { count, margin }) => Math.max(high, count + margin), 1);
  const panel = (pair) => pairPanel(pair, [Date.parse(since), Date.parse(until)], most);
  const charts = html("div", { id: "flow-series" }, pairs.slice(0, FIRST_SHOWN).map(panel));
  const rest = button(`Show the other ${counted(pairs.length - FIRST_SHOWN, "pair")}`, () => {
    charts.append(...pairs.slice(FIRST_SHOWN).map(panel));
    charts.children[FIRST_SHOWN].querySelector("h3").focus();
    rest.remove();
  });
  const save = () => download(`flows-${stamp(since)}.csv`, "text/csv", "\ufeff", csv(periods));
  const clear = steps.filter((step) => step.clear).length;
  const advice = clear < steps.length ? " Longer periods, fewer pairs or more ε narrow the errors." : "";
  const key = legend([
    [svg("path", { class: "steps", d: "M-16 0H16" }), "People in each period"],
    [svg("path", { class: "band", d: "M-16-7H16V7H-16z" }), "Its error. A count whose band reaches zero could be zero"],
  ]);
  return [
    html(
      "div",
      { class: "headline" },
      heading(2, `${amount(clear)} of ${counted(steps.length, "count")} ${clear === 1 ? "stands" : "stand"} out from zero`),
      hint(
        `${counted(periods.length, "period")} from ${when(since)} until ${when(until)}, ` +
          `at ε = ${amount(periods[0].epsilon)}.${advice}`,
      ),
    ),
    warnings.map((text) => notice("warning", inFormWords(text, form))),
    card(
      html("div", { class: "card-head" }, heading(2, "Busiest pairs first"), button("Save as CSV", save)),
      key,
      charts,
      pairs.length > FIRST_SHOWN && html("div", { class: "actions" }, rest),
    ),
  ];
}

function byPair(periods) {
  const steps = periods.flatMap(({ since, until, flows }) =>
    flows.map((flow) => ({ ...judged(flow), start: Date.parse(since), end: Date.parse(until) })),
  );
  return [...Map.groupBy(steps, ({ from, to }) => JSON.stringify([from, to])).values()]
    .map((own) => ({ ...own[0], steps: own, total: own.reduce((sum, { count }) => sum + count, 0) }))
    .sort((one, other) => other.total - one.total);
}

function pairPanel({ from, to, steps }, period, most) {
  const peak = steps.reduce((high, step) => (step.count > high.count ? step : high));
  const summary = peak.clear
    ? `At most ${amount(peak.count)} ± ${amount(peak.margin)}, from ${when(peak.start)}`
    : `The highest count, ${amount(peak.count)} ± ${amount(peak.margin)}, could be zero`;
  const plot = chart();
  plot.show((width) => series(width, period, most, { name: `People from ${from} to ${to}`, steps }));
  const title = heading(3, bdi(from), html("span", { class: "faint" }, " to "), bdi(to));
  return html("section", {}, title, hint(summary), plot.element);
}

/** As `gallery flows --csv` writes it. A name that a spreadsheet would run gets an apostrophe. */
function csv(periods) {
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"` : value;
  const rows = periods.flatMap((table) => table.flows.map((flow) => COLUMNS.map((name) => flow[name] ?? table[name])));
  return [COLUMNS, ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}

// Flow counts as a table and as arrows. A count within its error is marked, and is no finding.

import { chart, legend, sampleArrow } from "../charts/chart.js";
import { cameraMap } from "../charts/map.js";
import { bdi, card, heading, hint, html, svg } from "../widgets/dom.js";
import { amount, counted, when } from "../widgets/format.js";
import { inFormWords } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { table } from "../widgets/table.js";

const [THINNEST, THICKEST] = [1, 6];
const WITHIN = "Could be zero";

export function judged(flow) {
  const margin = Math.ceil(flow.error + (flow.matching_error ?? 0));
  return { ...flow, margin, clear: flow.count > margin };
}

export function flowCounts(reply, cameras, form) {
  const flows = reply.flows.map(judged).sort((one, other) => other.clear - one.clear || other.count - one.count);
  const clear = flows.filter((flow) => flow.clear).length;
  const title = clear
    ? `${clear} of ${counted(flows.length, "count")} ${clear === 1 ? "stands" : "stand"} out from zero`
    : "No count can be told from zero";
  const advice =
    clear < flows.length ? " A longer period, fewer pairs or more ε can lift a real flow above its error." : "";
  const map = chart("flow-map");
  map.show((width) => flowMap(width, cameras, flows));
  return [
    html(
      "div",
      { class: "headline" },
      heading(2, title),
      hint(
        `From ${when(reply.since)} until ${when(reply.until)}, at ε = ${amount(reply.epsilon)}. ` +
          `Counted at ${when(reply.counted)}.${advice}`,
      ),
    ),
    reply.warnings?.map((text) => notice("warning", inFormWords(text, form))),
    html(
      "div",
      { class: "panels" },
      card("Counts", countTable(flows), hint(errorText(flows))),
      card("Map", map.element),
    ),
  ];
}

function errorText(flows) {
  const noise =
    `Noise moves a count by at most ${Math.max(...flows.map((flow) => flow.error))}, 95% of the time, ` +
    "so up to one empty pair in 40 stands out by luck.";
  if (flows.every((flow) => (flow.chance ?? null) === null))
    return `${noise} The ± does not cover strangers who were matched by chance.`;
  return `${noise} Chance matches are taken off and missed crossings added, and the ± allows for that too.`;
}

function countTable(flows) {
  const most = Math.max(1, ...flows.map(({ count, margin }) => count + margin));
  const share = (value) => `${(100 * value) / most}%`;
  const bar = ({ count, margin }) => {
    const low = Math.max(0, count - margin);
    const range = svg("rect", { x: share(low), y: 4, width: share(count + margin - low), height: 6, rx: 3 });
    return svg(
      "svg",
      { class: "interval", height: 14, "aria-hidden": "true" },
      svg("line", { y2: 14 }),
      range,
      svg("circle", { cx: share(count), cy: 7, r: 3.5 }),
    );
  };
  const people = (flow) => [
    html("b", {}, amount(flow.count)),
    ` ± ${amount(flow.margin)}`,
    flow.chance >= 0.5 && html("small", {}, `after ${amount(Math.round(flow.chance))} by chance`),
  ];
  const columns = [
    { title: "Cameras", cell: (flow) => [bdi(flow.from), html("span", { class: "faint" }, " to "), bdi(flow.to)] },
    { title: "People", kind: "number", cell: people },
    {
      title: "Range, from zero",
      kind: "range",
      cell: (flow) => [bar(flow), html("small", {}, flow.clear ? "Stands out" : WITHIN)],
    },
  ];
  return html(
    "div",
    { id: "flow-table" },
    table("Counts", columns, flows, { stacked: false, rowClass: (flow) => (flow.clear ? "clear" : "within") }),
  );
}

function flowMap(width, cameras, flows) {
  const busiest = Math.max(0, ...flows.filter((flow) => flow.clear).map((flow) => flow.count));
  const link = ({ from, to, count, margin, clear }) => {
    const stroke = THINNEST + (clear ? ((THICKEST - THINNEST) * count) / busiest : 0);
    return {
      from,
      to,
      kind: clear ? "flow" : "within",
      width: stroke,
      aside: 4 + 0.75 * stroke,
      title: `${from} to ${to}: ${count} ± ${margin}`,
    };
  };
  const key = [
    busiest > 0 && [sampleArrow("flow", THICKEST), `Stands out; the widest is ${counted(busiest, "person", "people")}`],
    [sampleArrow("within", THINNEST), WITHIN],
  ];
  return [
    cameraMap(width, cameras, { name: "Map of the counts", links: flows.toReversed().map(link), tallest: 380 }),
    cameras.length > 0 && legend(key),
  ];
}

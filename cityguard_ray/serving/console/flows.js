import { call, session } from "./api.js";
import { drawMap } from "./charts.js";
import { $, amount, instant, on, table } from "./dom.js";

const form = $("#flows-page form");

export async function showFlows() {
  const { spent, budget } = (await call("site")).flows;
  $("#flow-budget").textContent = `Counts have spent ε = ${amount(spent)} of the gallery's ${amount(budget)}.`;
}

on(form, "submit", async () => {
  const { since, until, epsilon, purpose, pairs } = Object.fromEntries(new FormData(form));
  const named = pairs.split("\n").filter((line) => line.trim()).map((line) => line.split(">").map((end) => end.trim()));
  if (named.some((pair) => pair.length !== 2)) throw new Error("Write each camera pair as FROM > TO.");
  $("#flow-results").hidden = true;
  const asked = { since: instant(since), until: instant(until), epsilon: Number(epsilon), purpose, pairs: named };
  const flows = (await call("flows", asked)).flows.toSorted((one, other) => other.count - one.count);
  const rows = flows.map((flow) => [flow.from, flow.to, `${flow.count} ± ${flow.error}`]);
  $("#flow-table").replaceChildren(table(["From", "To", "People (95% of the noise)"], rows));
  $("#flow-results").hidden = false;
  drawMap($("#flow-map"), session.site.cameras, { flows });
  await showFlows();
});

import { call } from "./api.js";
import { $, amount, html } from "./dom.js";

const meter = (title, spent, limit) =>
  html(
    "label",
    {},
    `${title}: ${amount(spent)}${limit === null ? ", with no limit" : ` of ${amount(limit)}`}`,
    limit !== null && html("meter", { value: spent, max: limit, high: 0.8 * limit, optimum: 0 }),
  );

export async function showBudget() {
  const [own, site] = await Promise.all([call("budget"), call("site")]);
  $("#meters").replaceChildren(
    meter("Your queries today (UTC)", own.queries_today, own.quota),
    meter("ε spent by your key", own.spent, own.budget),
    meter("ε spent on the gallery's flow counts", site.flows.spent, site.flows.budget),
    meter("ε spent on the gallery's noised queries and embeddings", site.vectors.spent, site.vectors.budget),
  );
  const warnings = site.warnings.map((text) => html("p", { class: "notice" }, text));
  $("#guarantee").replaceChildren(html("p", {}, site.guarantee), ...warnings);
}

import { call } from "../service/api.js";
import { card, fill, heading, hint, html, uniqueId } from "../widgets/dom.js";
import { amount } from "../widgets/format.js";
import { notice } from "../widgets/notice.js";
import { Task } from "../widgets/task.js";

function meter(title, spent, limit) {
  const id = uniqueId();
  return html(
    "div",
    { class: "allowance" },
    html("span", { id }, title),
    html("b", {}, amount(spent), limit === null ? ", with no limit" : ` of ${amount(limit)}`),
    limit !== null && html("meter", { "aria-labelledby": id, value: spent, max: limit, high: 0.8 * limit, optimum: 0 }),
  );
}

export function budgetPage() {
  const [task, content] = [new Task(), html("div", { class: "stack" })];
  const load = async (signal) => {
    fill(content);
    const [own, site] = await Promise.all([call("budget", { signal }), call("site", { signal })]);
    fill(
      content,
      card(
        "Your key",
        meter("Searches today (UTC)", own.queries_today, own.quota),
        meter("ε spent", own.spent, own.budget),
      ),
      card(
        "The gallery",
        meter("The most ε spent on flow counts for any one time", site.flows.spent, site.flows.budget),
        meter("ε spent on noised queries and embeddings", site.vectors.spent, site.vectors.budget),
      ),
      card(
        "What the noise guarantees",
        html("p", {}, site.guarantee),
        site.warnings.map((text) => notice("warning", text)),
      ),
    );
  };
  const intro = hint("ε measures how much privacy has been given up. It adds up. Flow counts have a budget for each time of the records.");
  const element = html(
    "div",
    { class: "prose" },
    html("div", { class: "title" }, heading(1, "Budget"), intro),
    task.element,
    content,
  );
  return { element, show: () => task.run("Loading…", load) };
}

// The question for flow counts, and the budget that pays for it.

import { call, ServiceError } from "../service/api.js";
import { button, fill, heading, hint, html } from "../widgets/dom.js";
import { amount, instant, ZONE } from "../widgets/format.js";
import { field, fold, form, input, periodFault, purposeInput, submitButton, timeInput } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { reveal } from "../widgets/reveal.js";
import { Task } from "../widgets/task.js";
import { flowCounts } from "./flow-counts.js";
import { PairPicker } from "./flow-pairs.js";

const LEAST_EPSILON = 0.001;
const BUDGET_SPENT = "urn:cityguard:budget-spent";
const GUIDE =
  "Counts are noised, so that none depends on one track. A count that is within its error is marked, and is no finding.";
const REPEATS = "A question from the last 24 hours can be repeated for free.";

/** What can still be spent, rounded down, and whose budget sets that. */
async function allowance(signal) {
  const [{ flows }, own] = await Promise.all([call("site", { signal }), call("budget", { signal })]);
  const [gallery, key] = [flows.budget - flows.spent, own.remaining].map((left) =>
    Math.max(0, Math.floor(1000 * left + 1e-9) / 1000),
  );
  return { left: Math.min(gallery, key), byKey: key < gallery, budget: key < gallery ? own.budget : flows.budget };
}

function allowanceText({ left, byKey, budget }) {
  const whose = byKey ? "your key's budget" : "the gallery's budget for flows";
  if (left >= LEAST_EPSILON) return `Of ${whose}, ε = ${amount(left)} of ${amount(budget)} is left.`;
  const remedy = byKey
    ? "Ask your operator for a new key."
    : "It is never renewed, so this gallery can answer no new question.";
  return `All of ${whose} is spent. ${remedy} ${REPEATS}`;
}

export function flowsPage(site) {
  const [since, until] = ["since", "until"].map((name) => timeInput(name, { required: true, step: 60 }));
  const epsilon = input("epsilon", { type: "number", value: 1, min: LEAST_EPSILON, step: "any", required: true });
  const threshold = input("threshold", { type: "number", min: -1, max: 1, step: "any" });
  const longest = input("max_seconds", { type: "number", min: 1, step: "any" });
  const [purpose, pairs] = [purposeInput({ required: false }), new PairPicker(site)];
  const [balance, results] = [
    html("div", { id: "flow-budget" }),
    html("div", { class: "stack" }, notice("info", GUIDE)),
  ];
  const loading = new Task();
  const question = form(
    { submit: count, check: () => [periodFault(since, until), pairs.fault], class: "card" },
    heading(1, "Flows"),
    hint("How many people went from one camera to the next."),
    field("From", since),
    field("Until", until, `In ${ZONE}.`),
    field("ε to spend", epsilon, "More gives less noise, and is spent for good."),
    loading.element,
    balance,
    field("Purpose", purpose, "Optional. It goes in the audit log."),
    pairs.element,
    fold(
      "Matching",
      field("Least similarity", threshold, "From −1 to 1. By default the model's."),
      field("Longest crossing", longest, "In seconds. By default a slow walk."),
    ),
    submitButton("Count"),
  );
  const task = new Task(question);

  const showBalance = (now) =>
    fill(balance, now.left < LEAST_EPSILON ? notice("warning", allowanceText(now)) : hint(allowanceText(now)));
  const loadBalance = () => loading.run(null, async (signal) => showBalance(await allowance(signal)));

  function count() {
    if (task.running) return;
    const number = (control) => (control.value ? control.valueAsNumber : null);
    const period = { since: instant(since.value), until: instant(until.value) };
    const body = {
      ...period,
      epsilon: number(epsilon),
      purpose: purpose.value,
      pairs: pairs.values,
      threshold: number(threshold),
      max_seconds: number(longest),
    };
    fill(results);
    const work = async (signal) => {
      const reply = await call("flows", { body, signal }).catch(async (error) => {
        throw error.type === BUDGET_SPENT ? refusal(await allowance(signal), body.epsilon) : error;
      });
      task.stop();
      fill(results, flowCounts(reply, site.cameras, question));
      reveal(results);
      loadBalance();
    };
    task.run("Counting…", work, { again: () => question.requestSubmit() });
  }

  // The service's own advice, to ask with less, is no use when nothing is left.
  function refusal(now, asked) {
    const askWithRest = () => {
      epsilon.value = now.left;
      question.requestSubmit();
    };
    showBalance(now);
    const remedy =
      now.left >= LEAST_EPSILON && now.left < asked && button(`Count with ε = ${amount(now.left)}`, askWithRest);
    return Object.assign(new ServiceError(`Nothing was counted. ${allowanceText(now)}`), { remedy });
  }

  const answer = html("div", { class: "stack" }, task.element, results);
  return { element: html("div", { class: "columns" }, question, answer), show: loadBalance };
}

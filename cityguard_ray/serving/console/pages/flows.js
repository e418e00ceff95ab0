// The question for flow counts, and the budget that pays for it.

import { call, ServiceError } from "../service/api.js";
import { button, fill, heading, hint, html } from "../widgets/dom.js";
import { amount, instant, ZONE } from "../widgets/format.js";
import { field, fold, form, input, periodFault, purposeInput, select, submitButton, timeInput } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { poll } from "../widgets/poll.js";
import { reveal } from "../widgets/reveal.js";
import { Task } from "../widgets/task.js";
import { flowCounts } from "./flow-counts.js";
import { PairPicker } from "./flow-pairs.js";
import { flowSeries } from "./flow-series.js";

const LEAST_EPSILON = 0.001;
const BUDGET_SPENT = "urn:cityguard:budget-spent";
const GUIDE =
  "Counts are noised, so that none depends on one track. A count that is within its error is marked, and is no finding.";
const REPEATS = "A question that was asked before can be repeated for free.";
const BALANCE_SECONDS = 5;
const EVERY = [
  ["", "The whole time"],
  ["1h", "Each hour"],
  ["1d", "Each day"],
];

/** What can still be spent on a period, rounded down, and whose budget sets that. */
async function allowance(period, signal) {
  const balance = await call("flows/budget", { query: period, signal });
  const [gallery, key] = [balance.remaining, balance.key_remaining].map((left) => Math.floor(1000 * left + 1e-9) / 1000);
  return { left: Math.min(gallery, key), byKey: key < gallery, budget: key < gallery ? balance.key_budget : balance.budget };
}

function allowanceText({ left, byKey, budget }) {
  const whose = byKey ? "your key's budget" : "the gallery's budget";
  if (left >= LEAST_EPSILON) return `Of ${whose} for this time, ε = ${amount(left)} of ${amount(budget)} is left.`;
  const remedy = byKey ? "Ask your operator for a new key." : "Other times have budgets of their own.";
  return `All of ${whose} is spent for some of this time. ${remedy} ${REPEATS}`;
}

export function flowsPage(site) {
  const [since, until] = ["since", "until"].map((name) => timeInput(name, { required: true, step: 60 }));
  const epsilon = input("epsilon", { type: "number", value: 1, min: LEAST_EPSILON, step: "any", required: true });
  const threshold = input("threshold", { type: "number", min: -1, max: 1, step: "any" });
  const longest = input("max_seconds", { type: "number", min: 1, step: "any" });
  const [every, recount] = [select("every", EVERY), input("recount", { type: "checkbox" })];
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
    field("Count for", every),
    field("ε to spend", epsilon, "More gives less noise. A series costs no more than one count."),
    loading.element,
    balance,
    field("Purpose", purpose, "Optional. It goes in the audit log."),
    pairs.element,
    fold(
      "Matching",
      field("Least similarity", threshold, "From −1 to 1. By default the model's."),
      field("Longest crossing", longest, "In seconds. By default a slow walk."),
      html("label", { class: "tick" }, recount, "Count and pay again"),
    ),
    submitButton("Count"),
  );
  const task = new Task(question);

  const period = () => ({ since: instant(since.value), until: instant(until.value) });

  function showBalance(now) {
    const text = allowanceText(now);
    if (balance.textContent !== text) fill(balance, now.left < LEAST_EPSILON ? notice("warning", text) : hint(text));
  }

  function loadBalance() {
    if (since.validity.valid && until.validity.valid && !periodFault(since, until)) {
      return loading.run(null, async (signal) => showBalance(await allowance(period(), signal)));
    }
    loading.stop();
    fill(balance, hint("Each time has a budget of its own. Choose one to see what is left."));
  }

  function count() {
    if (task.running) return;
    const number = (control) => (control.value ? control.valueAsNumber : null);
    const asked = period();
    const body = {
      ...asked,
      ...(every.value && { every: every.value, zone: ZONE }),
      recount: recount.checked,
      epsilon: number(epsilon),
      purpose: purpose.value,
      pairs: pairs.values,
      threshold: number(threshold),
      max_seconds: number(longest),
    };
    recount.checked = false; // Or a retry would pay once more.
    fill(results);
    const work = async (signal) => {
      signal.addEventListener("abort", loadBalance); // An answer stops the task, as cancelling does.
      const reply = await call(body.every ? "flows/series" : "flows", { body, signal }).catch(async (error) => {
        throw error.type === BUDGET_SPENT ? refusal(await allowance(asked, signal), body.epsilon) : error;
      });
      task.stop();
      fill(results, body.every ? flowSeries(reply, question) : flowCounts(reply, site.cameras, question));
      reveal(results);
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

  for (const control of [since, until]) control.addEventListener("change", loadBalance);
  // The service may finish and charge a count after it was cancelled here, and other keys count too.
  poll(question, BALANCE_SECONDS, () => loading.running || loadBalance());
  const answer = html("div", { class: "stack" }, task.element, results);
  return { element: html("div", { class: "columns" }, question, answer), show: loadBalance };
}

// What stands beside the search form: the latest answer, the route, the map and the timeline.

import { chart } from "../charts/chart.js";
import { ARROW_KEYS } from "../widgets/arrow-keys.js";
import { announce, button, card, fill, heading, hint, html } from "../widgets/dom.js";
import { counted } from "../widgets/format.js";
import { icon } from "../widgets/icons.js";
import { reveal } from "../widgets/reveal.js";
import { currentCase } from "./case.js";
import { matchList } from "./matches.js";
import { routeMap, routeTimeline } from "./route-charts.js";
import { routeCard } from "./route-list.js";
import { routeOf } from "./route.js";
import { confidenceText } from "./sighting.js";

const STEPS = [
  ["Show the person.", "Open a still or a video, and draw a box around them. Only the box is sent."],
  ["Check the shortlist in the video.", "It goes by clothing and build, and holds strangers too. Confirm or reject."],
  ["Search again from those confirmed.", "That finds the person in cameras that the first picture missed."],
  ["Print or save the report.", "The case is kept in this tab alone, and is gone when it closes."],
];

export class Board {
  search = null;
  #list = null;
  #site;
  #route = routeCard();
  #progress = html("p", { class: "status" });
  #next;
  #verdict = html("div", { id: "verdict", class: "stack" });
  #matches = html("section", { class: "card", "aria-label": "Tracks found" });
  #map = chart("map");
  #timeline = chart("timeline");
  #allTimes = html("input", { type: "checkbox", onchange: () => this.#update() });
  #guide = card(
    "How a case goes",
    html(
      "ol",
      { class: "guide" },
      STEPS.map(([step, how]) => html("li", {}, html("b", {}, step), " ", how)),
    ),
  );
  #panels;
  #charts;

  constructor(site, searchAgain) {
    this.#site = site;
    const again = button("Search again from confirmed", searchAgain, { class: "primary" });
    this.#next = html(
      "div",
      { class: "actions next" },
      this.#progress,
      again,
      html("a", { href: "#report", class: "button" }, "Write the report"),
    );
    const timelineHead = html(
      "div",
      { class: "card-head" },
      heading(2, "Timeline"),
      html("label", { class: "tick" }, this.#allTimes, "All times"),
    );
    this.#charts = [card("Map", this.#map.element), card(timelineHead, this.#timeline.element)];
    this.#panels = html(
      "div",
      { class: "panels" },
      html("div", { class: "stack" }, this.#matches, this.#next, this.#route.element),
      html("div", { class: "stack" }, this.#charts),
    );
    const light = (event) => this.#light(event);
    const pointing = {
      onpointerover: light,
      onpointerleave: light,
      onfocusin: light,
      onclick: (event) => this.#follow(event),
    };
    this.element = html("div", { class: "stack", ...pointing }, this.#guide, this.#verdict, this.#panels);
    currentCase.addEventListener("change", () => {
      this.#update();
      announce(this.#progress.textContent);
    });
    this.#update();
  }

  /** Shows a search under its verdict, or with neither takes the last one away. */
  show(search = null, verdict = null) {
    [this.search, this.#list] = [search, search?.listed.length ? matchList(search) : null];
    fill(this.#verdict, verdict);
    fill(this.#matches, this.#list && [this.#list.element, hint(confidenceText(search.listed), ARROW_KEYS)]);
    this.#update();
    if (search) reveal(this.#verdict);
  }

  #update() {
    const route = routeOf(currentCase.confirmed, this.#site.cameras);
    const ranked = this.search?.listed.map((match, n) => ({ ...match, rank: n + 1 })) ?? [];
    const candidates = ranked.filter(({ id }) => !currentCase.decisions.has(id));
    this.#panels.hidden = !this.#list && !currentCase.decisions.size;
    this.#guide.hidden = this.search !== null || !this.#panels.hidden;
    this.#matches.hidden = !this.#list;
    this.#allTimes.parentElement.hidden = !route.length || !candidates.length;
    for (const each of this.#charts) each.hidden = !route.length && !candidates.length;
    this.#list?.update(route);
    this.#route.update(route);
    this.#map.show((width) => routeMap(width, this.#site.cameras, route, candidates));
    this.#timeline.show((width) =>
      routeTimeline(width, route, candidates, route.length > 0 && !this.#allTimes.checked),
    );
    const warning =
      route.some(({ step }) => step?.tooFast) &&
      html("span", { class: "step too-fast" }, icon("warning"), "A step is too fast to walk.");
    fill(this.#progress, html("b", {}, `${counted(route.length, "sighting")} confirmed. `), warning);
    this.#next.hidden = !route.length;
  }

  #light({ target }) {
    const id = target.closest("[data-record]")?.dataset.record;
    for (const each of this.element.querySelectorAll("[data-record]"))
      each.classList.toggle("lit", each.dataset.record === id);
  }

  /** A click on a pin goes to its row. */
  #follow({ target }) {
    const id = target.closest(".pin")?.dataset.record;
    [...this.element.querySelectorAll("li[data-record]")].find((row) => row.dataset.record === id)?.focus();
  }
}

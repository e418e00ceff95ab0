// The route as a list, and the rejected tracks. Each decision can be taken back.

import { button, card, fill, heading, hint, html, unseen } from "../widgets/dom.js";
import { counted } from "../widgets/format.js";
import { icon } from "../widgets/icons.js";
import { currentCase } from "./case.js";
import { stepText } from "./route.js";
import { sighting } from "./sighting.js";

export const stepNote = (step) =>
  step &&
  html("p", { class: step.tooFast ? "step too-fast" : "step" }, step.tooFast && icon("warning"), stepText(step));

export const erasedNote = ({ id }) =>
  currentCase.erased.has(id) && html("p", { class: "erased" }, "The gallery has since erased this track.");

export function routeCard() {
  const [title, stops, rejected, summary] = [
    heading(2, "Route"),
    html("div"),
    html("ul", { class: "rows" }),
    html("summary"),
  ];
  const rejections = html("details", { class: "fold" }, summary, rejected);
  const element = card(title, stops, rejections);
  element.id = "route";

  const takeBack = (id) => {
    currentCase.undecide(id);
    title.focus();
  };
  const undo = ({ id, track }) => button(["Undo", unseen(" for ", track)], () => takeBack(id), { class: "plain link" });
  const stop = ({ match, letter, step }) =>
    html(
      "li",
      { "data-record": match.id, tabindex: -1 },
      stepNote(step),
      html("span", { class: "badge stop" }, letter),
      sighting(match),
      undo(match),
      erasedNote(match),
    );
  const update = (route) => {
    const help =
      "Confirm the tracks that show your person. They form a route here, and you can search again from them.";
    fill(stops, route.length ? html("ol", { class: "stops" }, route.map(stop)) : hint(help));
    fill(
      rejected,
      currentCase.rejected.map(({ match }) => html("li", {}, sighting(match), undo(match))),
    );
    fill(summary, counted(currentCase.rejected.length, "rejected track"));
    rejections.hidden = !currentCase.rejected.length;
  };
  return { element, update };
}

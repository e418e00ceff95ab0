// The tracks that a search found, each to be confirmed or rejected.

import { withArrowKeys } from "../widgets/arrow-keys.js";
import { button, html, unseen } from "../widgets/dom.js";
import { icon } from "../widgets/icons.js";
import { currentCase } from "./case.js";
import { listItem } from "./shortlist.js";
import { score, sighting } from "./sighting.js";

/** Gives the list's `element`, and an `update` that follows the case in place, so that the focus stays. */
export function matchList(search) {
  const rows = search.listed.map((match, n) => row(match, n, search));
  const update = (route) => {
    const letters = new Map(route.map((stop) => [stop.match.id, stop.letter]));
    for (const each of rows) each.update(letters);
  };
  const items = rows.map((each) => each.element);
  return { element: withArrowKeys(html("ol", { id: "matches", class: "rows" }, items)), update };
}

function row(match, place, search) {
  const decided = () => currentCase.decisions.get(match.id)?.confirmed;
  const toggle = (confirmed, symbol, verb) => {
    const press = () =>
      decided() === confirmed ? currentCase.undecide(match.id) : currentCase.decide(match, search, confirmed);
    return button([icon(symbol), verb, unseen(" ", match.track)], press, { class: verb.toLowerCase() });
  };
  const [confirm, reject] = [toggle(true, "check", "Confirm"), toggle(false, "cross", "Reject")];
  const badge = html("span", { class: "badge" });
  const element = listItem(
    search.listed,
    place,
    { "data-record": match.id, tabindex: -1 },
    badge,
    sighting(match),
    score(match),
    html("div", { class: "decision" }, confirm, reject),
  );
  const update = (letters) => {
    [confirm.ariaPressed, reject.ariaPressed] = [decided() === true, decided() === false];
    element.classList.toggle("rejected", decided() === false);
    badge.className = `badge ${decided() ? "stop" : match.match ? "match" : "near"}`;
    badge.textContent = letters.get(match.id) ?? place + 1;
  };
  return { element, update };
}

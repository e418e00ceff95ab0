// Which of a reply's tracks are listed, and the line that sums them up. It never says that somebody is absent.

import { html } from "../widgets/dom.js";
import { amount, counted } from "../widgets/format.js";
import { filterTexts } from "./options.js";

/** The first `k` tracks not `decided` on, or the whole shortlist if it is longer. Each says if it is `shortlisted`. */
export const listOf = ({ matches, shortlist }, k, decided = new Map()) =>
  matches
    .map((match, n) => ({ ...match, shortlisted: n < shortlist }))
    .filter(({ id }) => !decided.has(id))
    .filter(({ shortlisted }, n) => shortlisted || n < k);

/** As a reply's `summary`, of these shortlisted tracks. They are `further` ones if some have been decided on. */
export function summaryOf(shortlist, further = false) {
  const sure = shortlist.filter(({ match }) => match).length;
  const [others, kind] = [shortlist.length - sure, further ? "further " : ""];
  if (!sure) return `No ${kind}sure match; check ${others === 1 ? "this one" : `these ${amount(others)}`}`;
  const matches = counted(sure, `${kind}match`, `${kind}matches`);
  return others ? `${matches}, and ${amount(others)} more to check` : matches;
}

export function headline({ reply, listed, decided, asked }) {
  if (!reply.searched && reply.partial) return "No track was searched";
  if (!reply.searched) return filterTexts(asked).length ? "No track meets the filters" : "The gallery is empty";
  const shortlist = listed.filter(({ shortlisted }) => shortlisted);
  if (!shortlist.length) return decided ? "You have checked the whole shortlist" : "No track is left to list";
  const mayBeMore = reply.shortlist_status === "cut" && shortlist.every(({ match }) => match);
  return `${mayBeMore ? "At least " : ""}${summaryOf(shortlist, decided > 0)}`;
}

/** The list item of the `n`th listed track. The first that follows the shortlist is marked off from it. */
export function listItem(listed, n, attributes, ...content) {
  const first = !listed[n].shortlisted && (n === 0 || listed[n - 1].shortlisted);
  return html("li", attributes, first && html("p", { class: "divider" }, "Less likely, but possible"), content);
}

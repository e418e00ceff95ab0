// What a search's answer means, in words: the shortlist, what limited the search, and what would help.

import { button, heading, hint, html } from "../widgets/dom.js";
import { amount, counted, percent } from "../widgets/format.js";
import { inFormWords } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { filterTexts } from "./options.js";
import { headline } from "./shortlist.js";

export const basisText = ({ pictures, records = [] }) =>
  [
    pictures.length > 0 && counted(pictures.length, "picture"),
    records.length > 0 && counted(records.length, "confirmed sighting"),
  ]
    .filter(Boolean)
    .join(" and ");

function explanation(search) {
  const { reply, listed, decided } = search;
  const sentences = [
    `Searched with ${basisText(search)}, among ${counted(reply.searched, "track")}.`,
    reply.shortlist > 0 &&
      reply.shortlist_status === "complete" &&
      "A person who is among these is on the shortlist about nine times in ten.",
    decided > 0 && `The list leaves out the ${counted(decided, "track")} that you have decided on.`,
    listed.some(({ match }) => match) &&
      `A stranger matches in ${percent(reply.false_alarm_rate)} of such searches, so check each one in the video.`,
  ];
  return hint(sentences.filter(Boolean).join(" "));
}

/** `repeat` searches again, after a button has perhaps changed the `options` of the `form`. */
export function verdict(search, { form, options, repeat }) {
  const { reply, asked } = search;
  const filters = filterTexts(asked);
  const retry = (label, change) =>
    button(label, () => {
      change();
      repeat();
    });
  return [
    html("div", { class: "headline" }, heading(2, headline(search)), explanation(search)),
    reply.partial &&
      notice(
        "warning",
        "Part of the gallery did not answer, so tracks may be missing.",
        button("Repeat the search", repeat),
      ),
    reply.advice.length > 0 &&
      notice(
        "warning",
        inFormWords(reply.advice.join(" "), form),
        reply.shortlist_status === "cut" &&
          retry(`List all ${amount(reply.shortlist_needed)}`, () => options.listAtLeast(reply.shortlist_needed)),
      ),
    filters.length > 0 &&
      notice(
        "info",
        `Filters limited this search: ${filters.join("; ")}.`,
        retry("Search without filters", () => options.clearFilters()),
      ),
    reply.warnings.map((text) => notice("warning", inFormWords(text, form))),
  ];
}

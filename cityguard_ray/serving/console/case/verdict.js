// What a search's answer means, in words. A "no match" always says what limited the search.

import { button, heading, hint, html } from "../widgets/dom.js";
import { counted, percent } from "../widgets/format.js";
import { inFormWords } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { filterTexts } from "./options.js";

const NAME_THE_CAMERA =
  "This site's model corrects each camera's colours. If the picture is from one of its cameras, name that one " +
  "under “Where the picture was taken”, and search again.";

export const basisText = ({ pictures, records }) =>
  [
    pictures.length > 0 && counted(pictures.length, "picture"),
    records.length > 0 && counted(records.length, "confirmed sighting"),
  ]
    .filter(Boolean)
    .join(" and ");

function headline({ reply, listed, more, decided, asked }) {
  const passing = listed.filter((match) => match.match).length;
  const among = `among ${counted(reply.searched, "track")}`;
  if (!reply.searched && reply.partial) return "No track was searched";
  if (!reply.searched) return filterTexts(asked).length ? "No track meets the filters" : "The gallery is empty";
  if (reply.threshold === null) return `The nearest ${among}`;
  const further = decided ? "further " : "";
  if (!passing) return `No ${further}match ${among}${reply.partial ? ", but the search was incomplete" : ""}`;
  const found = `${counted(passing, `${further}match`, `${further}matches`)} ${among}`;
  return more && passing === listed.length ? `At least ${found}` : found;
}

function explanation(search) {
  const { reply, listed, decided } = search;
  const passing = listed.some((match) => match.match);
  const risk =
    reply.threshold !== null &&
    `Somebody who is absent gets a match in ${percent(reply.false_alarm_rate)} of such searches`;
  const sentences = [
    `Searched with ${basisText(search)}.`,
    passing && `${risk}, so check each one in the video.`,
    risk && !passing && listed.length > 0 && "These are only the nearest tracks, though the person may be among them.",
    decided > 0 && `The list leaves out the ${counted(decided, "track")} that you have decided on.`,
  ];
  return hint(sentences.filter(Boolean).join(" "));
}

/** `repeat` searches again, and `unfiltered` does so without the filters. */
export function verdict(search, site, form, { repeat, unfiltered }) {
  const { reply, asked, listed, pictures } = search;
  const uncorrected = site.adapted_on.length > 0 && pictures.length > 0 && !asked.camera;
  const filters = filterTexts(asked);
  return [
    html("div", { class: "headline" }, heading(2, headline(search)), explanation(search)),
    reply.partial &&
      notice(
        "warning",
        "Part of the gallery did not answer, so matches may be missing.",
        button("Repeat the search", repeat),
      ),
    filters.length > 0 &&
      notice(
        "info",
        `Filters limited this search: ${filters.join("; ")}.`,
        button("Search without filters", unfiltered),
      ),
    uncorrected && listed.length > 0 && !listed.some((match) => match.match) && notice("info", NAME_THE_CAMERA),
    reply.warnings.map((text) => notice("warning", inFormWords(text, form))),
  ];
}

// Erasing records by camera, time or track.

import { cameraChecklist } from "../widgets/camera-picker.js";
import { heading, hint, html } from "../widgets/dom.js";
import { instant, ZONE } from "../widgets/format.js";
import { field, form, periodFault, purposeInput, submitButton, timeInput } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { Eraser } from "./eraser.js";

export function erasurePage(site) {
  const cameras = cameraChecklist("cameras", site, "In these cameras");
  const [since, before, purpose] = [timeInput("since"), timeInput("before"), purposeInput()];
  const tracks = html("textarea", { name: "tracks", rows: 2 });
  const conditions = () => {
    const all = {
      cameras: cameras.checked().map((box) => box.value),
      since: instant(since.value),
      before: instant(before.value),
      tracks: tracks.value
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
    };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value?.length));
  };
  const check = () => [
    periodFault(since, before),
    !Object.keys(conditions()).length && [tracks, "Give a camera, a time or a track."],
  ];
  const request = form(
    { submit: () => eraser.preview(conditions()), check, class: "card" },
    heading(1, "Erasure"),
    hint("A record is erased if it meets all the conditions that you give."),
    cameras.element,
    field("From", since),
    field("Until", before, `In ${ZONE}.`),
    field("Tracks", tracks, "One whole name to a line."),
    field("Purpose", purpose, "It goes in the audit log and on the receipt."),
    submitButton("Preview"),
  );
  const eraser = new Eraser(purpose);
  request.addEventListener("input", ({ target }) => target !== purpose && eraser.withdraw());
  const guide = notice("info", [
    "You see a preview before anything is erased. To erase one person's records, ",
    html("a", { href: "#requests" }, "find them by picture"),
    ".",
  ]);
  return {
    element: html("div", { class: "columns" }, request, html("div", { class: "stack" }, eraser.element, guide)),
  };
}

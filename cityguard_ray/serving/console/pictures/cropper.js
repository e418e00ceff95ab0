// The dialog in which a person is cut out of a still or a video.

import { modal } from "../widgets/dialog.js";
import { button, fill, html, uniqueId } from "../widgets/dom.js";
import { counted } from "../widgets/format.js";
import { fold } from "../widgets/forms.js";
import { BoxEditor } from "./box.js";
import { player } from "./player.js";
import { crop } from "./source.js";

const HELP =
  "Drag from head to feet. Or press an arrow key: the arrows move the box, and with Shift they resize it. " +
  "Only what is inside the box leaves this browser.";

/** Resolves to the crops that the user made, at most `room` of them. */
export async function cropPerson(source, room) {
  const [crops, helpId, media] = [[], uniqueId(), source.element];
  const editor = new BoxEditor(source, helpId);
  const status = html("p", { class: "status", role: "status" });
  const complain = (text) => fill(status, html("span", { class: "fault" }, text));
  editor.stage.addEventListener("pointerdown", () => media.pause?.());
  media.addEventListener("error", () => complain("The file is damaged here. Open it again, and pick another frame."));

  const content = (close) => {
    const take = async (more) => {
      if (!editor.box) {
        complain("Draw a box around the person first.");
        return editor.stage.focus();
      }
      media.pause?.();
      // Until a seek ends, the video still draws the frame that it is leaving.
      if (media.seeking) await new Promise((done) => media.addEventListener("seeked", done, { once: true }));
      const picture = crop(source, editor.box);
      if (!crops.some(({ url }) => url === picture.url)) crops.push(picture);
      if (!more || crops.length >= room) return close();
      fill(status, `${counted(crops.length, "picture")} added.`);
      fill(leave, "Close");
    };
    const whole = () => {
      crops.push(crop(source));
      close();
    };
    const leave = button("Cancel", () => close());
    const other = source.isVideo ? button("Add and go on", () => take(true)) : button("Use the whole picture", whole);
    editor.stage.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // Or the key would go on to the button that gets the focus back.
      take(false);
    });
    return [
      html("p", { class: "hint", id: helpId }, HELP),
      html("div", { class: "screen" }, editor.stage),
      source.isVideo && player(media),
      fold("The box in pixels", editor.fields),
      html(
        "div",
        { class: "actions" },
        status,
        leave,
        other,
        button("Add", () => take(false), { class: "primary" }),
      ),
    ];
  };
  await modal("Draw a box around the person", content, { class: "cropper" });
  return crops;
}

// The pictures of one person. What it shows is all that is sent: the file field keeps nothing.

import { $, announce, bdi, button, fill, html, uniqueId } from "../widgets/dom.js";
import { counted } from "../widgets/format.js";
import { icon } from "../widgets/icons.js";
import { notice } from "../widgets/notice.js";
import { cropPerson } from "./cropper.js";
import { crop, isCrop, openSource, UnreadableFile } from "./source.js";

const MAX_PICTURES = 16;

export class Tray {
  pictures = [];
  #list = html("ul", { class: "pictures", "aria-label": "Pictures of the person" });
  #problems = html("div", { class: "stack" });
  #queue = Promise.resolve();
  #changed;

  /** `changed` follows every change of the pictures. */
  constructor(changed) {
    this.#changed = changed;
    const faultId = uniqueId();
    const chooser = html("input", { type: "file", accept: "image/*,video/*", multiple: true, hidden: true });
    chooser.addEventListener("change", () => {
      this.#open([...chooser.files]);
      chooser.value = "";
    });
    const label = [
      icon("picture"),
      html("b", {}, "Add pictures or a video"),
      html("span", {}, "or drop or paste them"),
    ];
    this.control = button(label, () => chooser.click(), { class: "drop", "aria-describedby": faultId });
    const fault = html("p", { class: "fault", id: faultId });
    this.element = html("div", { class: "field tray" }, this.#list, this.control, chooser, fault, this.#problems);
    addEventListener("drop", (event) => this.#receive(event, event.dataTransfer));
    addEventListener("paste", (event) => this.#receive(event, event.clipboardData));
  }

  clear() {
    fill(this.#problems);
    this.#set([]);
  }

  #receive(event, { files }) {
    if (!files.length || !this.element.checkVisibility() || $("dialog")) return;
    event.preventDefault();
    this.#open([...files]);
  }

  // Files take turns, since each may need the dialog.
  #open(files) {
    fill(this.#problems);
    for (const file of files) this.#queue = this.#queue.then(() => this.#take(file)).catch(reportError);
  }

  async #take(file) {
    const refuse = (...text) => this.#problems.append(notice("error", text));
    const room = MAX_PICTURES - this.pictures.length;
    if (!room) return refuse(bdi(file.name), ` was left out. A search takes at most ${MAX_PICTURES} pictures.`);
    let source;
    try {
      source = await openSource(file);
      const crops = isCrop(source) ? [crop(source)] : await cropPerson(source, room);
      const fresh = crops.filter(({ url }) => !this.pictures.some((picture) => picture.url === url));
      if (fresh.length) this.#set([...this.pictures, ...fresh]);
    } catch (error) {
      if (!(error instanceof UnreadableFile)) throw error;
      refuse("This browser cannot open ", bdi(file.name), `. ${error.message}`);
    } finally {
      source?.release();
    }
  }

  #set(pictures) {
    this.pictures = pictures;
    fill(
      this.#list,
      pictures.map((picture, n) => this.#thumbnail(picture, n + 1)),
    );
    announce(`${counted(pictures.length, "picture")} chosen.`);
    this.#changed();
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #thumbnail(picture, number) {
    const remove = () => {
      this.#set(this.pictures.filter((other) => other !== picture));
      this.control.focus();
    };
    const name = { "aria-label": `Remove picture ${number}` };
    return html(
      "li",
      {},
      html("img", { src: picture.url, alt: `Picture ${number}` }),
      button(icon("cross"), remove, name),
    );
  }
}

// A search's optional fields. They fold away, but whatever is in force stays on show as a chip.

import { cameraChecklist, cameraSelect } from "../widgets/camera-picker.js";
import { Chips } from "../widgets/chips.js";
import { announce, button, hint, html } from "../widgets/dom.js";
import { instant, percent, when, ZONE } from "../widgets/format.js";
import { field, fold, input, periodFault, select, timeInput } from "../widgets/forms.js";

const USUAL_RATE = "0.05";
const RATES = [
  ["0.01", "1%: miss more people"],
  [USUAL_RATE, "5%"],
  ["0.2", "20%: miss fewer people"],
];
export const MAX_K = 1000;

/** The filters of a search that was asked, in words. */
export const filterTexts = ({ cameras, since, until }) =>
  [
    cameras.length > 0 && `only ${cameras.join(", ")}`,
    since && `from ${when(since)}`,
    until && `until ${when(until)}`,
  ].filter(Boolean);

export class Options {
  #chips = new Chips("Options in force");
  #clearAll = button("Clear all", () => this.#clearEverything(), { class: "plain link", hidden: true });
  #time = timeInput("time");
  #since = timeInput("since");
  #until = timeInput("until");
  #rate = select("false_alarm_rate", RATES, USUAL_RATE);
  #camera;
  #cameras;
  #k;
  #pictures = [];
  #described = new Map(); // For the camera and for the time, the pictures that it was given for.

  constructor(site, k = 10) {
    this.#k = input("k", { type: "number", value: k, min: 1, max: MAX_K, required: true });
    this.#camera = cameraSelect("camera", site, "Not known");
    this.#cameras = cameraChecklist("cameras", site, "Only these cameras");
    for (const control of [this.#camera, this.#time]) {
      this.#described.set(control, []);
      control.addEventListener("input", () => this.#described.set(control, this.#pictures));
    }
    // A half-typed time fires no input event, so keys are watched too.
    this.element = html(
      "div",
      { class: "options", oninput: () => this.#update(), onkeyup: () => this.#update() },
      fold(
        "Where the picture was taken",
        hint("With both, tracks within walking reach move up."),
        field("Camera", this.#camera),
        field("Time", this.#time, `In ${ZONE}.`),
      ),
      fold("Filters", this.#cameras.element, field("From", this.#since), field("Until", this.#until, `In ${ZONE}.`)),
      fold(
        "More options",
        field("Tracks to list", this.#k),
        field("False alarm rate", this.#rate, "The chance that a search matches a stranger."),
      ),
      html("div", { class: "in-force" }, this.#chips.element, this.#clearAll),
    );
  }

  /** As the fields of `POST /v1/search`. */
  get values() {
    return {
      camera: this.#camera.value,
      time: instant(this.#time.value),
      cameras: this.#cameras.checked().map((box) => box.value),
      since: instant(this.#since.value),
      until: instant(this.#until.value),
      k: this.#k.valueAsNumber,
      false_alarm_rate: Number(this.#rate.value),
    };
  }

  get faults() {
    return [periodFault(this.#since, this.#until)];
  }

  /** Is told of every change of pictures. The camera and the time go with those that they were given for. */
  follow(pictures) {
    this.#pictures = pictures;
    for (const [control, described] of this.#described) {
      if (described.some((picture) => pictures.includes(picture))) continue;
      if (described.length) this.#clear(control);
      this.#described.set(control, pictures);
    }
  }

  listAtLeast(count) {
    this.#k.value = Math.min(count, MAX_K);
  }

  clearFilters() {
    this.#clear(...this.#cameras.checked(), this.#since, this.#until);
    this.#cameras.showAll();
  }

  clear() {
    this.clearFilters();
    this.#clear(this.#camera, this.#time, this.#rate, this.#k);
  }

  #clearEverything() {
    this.clear();
    this.#chips.element.focus();
    announce("The options are cleared.");
  }

  #clear(...controls) {
    for (const control of controls) {
      if (control.type === "checkbox") control.checked = false;
      else control.value = control === this.#rate ? USUAL_RATE : (control.defaultValue ?? "");
    }
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #update() {
    const timeText = (label, { value, validity }) =>
      validity.valid ? value && `${label} ${when(value)}` : `${label} an incomplete time`;
    const texts = [
      [this.#camera, this.#camera.value && `Taken by ${this.#camera.value}`],
      [this.#time, timeText("Taken at", this.#time)],
      ...this.#cameras.checked().map((box) => [box, `Only ${box.value}`]),
      [this.#since, timeText("From", this.#since)],
      [this.#until, timeText("Until", this.#until)],
      [this.#rate, this.#rate.value !== USUAL_RATE && `${percent(Number(this.#rate.value))} false alarms`],
    ].filter(([, text]) => text);
    this.#chips.show(texts.map(([control, text]) => ({ text, clear: () => this.#clear(control) })));
    this.#clearAll.hidden = texts.length < 2;
  }
}

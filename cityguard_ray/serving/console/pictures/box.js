// A box over a frame, in the frame's pixels. It is set by pointer, by the arrow keys or by numbers.

import { html } from "../widgets/dom.js";
import { field, input } from "../widgets/forms.js";

const SMALLEST = 8;
const CORNERS = ["nw", "ne", "sw", "se"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SIDES = { x: "Left", y: "Top", w: "Width", h: "Height" };

const clamp = (value, low, high) => Math.round(Math.max(low, Math.min(value, high)));

export class BoxEditor {
  box = null;
  #frame;
  #outline = html(
    "div",
    { class: "box", hidden: true },
    CORNERS.map((corner) => html("i", { "data-corner": corner })),
  );
  #numbers = Object.keys(SIDES).map((side) => input(side, { type: "number", min: 0, onchange: () => this.#typed() }));

  constructor(frame, helpId) {
    this.#frame = frame;
    const behaviour = { onpointerdown: (event) => this.#drag(event), onkeydown: (event) => this.#key(event) };
    const name = {
      tabindex: 0,
      autofocus: true,
      role: "application",
      "aria-label": "Box around the person",
      "aria-describedby": helpId,
    };
    this.stage = html("div", { class: "stage", ...name, ...behaviour }, frame.element, this.#outline);
    this.stage.style.setProperty("--shape", frame.width / frame.height);
    this.fields = html(
      "div",
      { class: "sides" },
      this.#numbers.map((number) => field(SIDES[number.name], number)),
    );
  }

  #set({ x, y, w, h }) {
    const { width, height } = this.#frame;
    [w, h] = [clamp(w, Math.min(SMALLEST, width), width), clamp(h, Math.min(SMALLEST, height), height)];
    [x, y] = [clamp(x, 0, width - w), clamp(y, 0, height - h)];
    this.box = { x, y, w, h };
    const share = (part, whole) => `${(100 * part) / whole}%`;
    Object.assign(this.#outline.style, {
      left: share(x, width),
      top: share(y, height),
      width: share(w, width),
      height: share(h, height),
    });
    this.#outline.hidden = false;
    for (const number of this.#numbers) number.value = this.box[number.name];
  }

  /** Where a box starts when it is not drawn. */
  #centred() {
    const { width, height } = this.#frame;
    const w = Math.min(height / 4, width);
    return { x: (width - w) / 2, y: height / 4, w, h: height / 2 };
  }

  #point({ clientX, clientY }) {
    const [{ left, top, width, height }, frame] = [this.stage.getBoundingClientRect(), this.#frame];
    return [
      clamp(((clientX - left) / width) * frame.width, 0, frame.width),
      clamp(((clientY - top) / height) * frame.height, 0, frame.height),
    ];
  }

  #drag(press) {
    if (press.button) return;
    const [start, before, corner] = [this.#point(press), this.box, press.target.dataset.corner];
    const fixed = corner
      ? [before.x + before.w * corner.endsWith("w"), before.y + before.h * corner.startsWith("n")]
      : start;
    const moved = ([x, y]) => ({ ...before, x: before.x + x - start[0], y: before.y + y - start[1] });
    const spanned = ([x, y]) => ({
      x: Math.min(x, fixed[0]),
      y: Math.min(y, fixed[1]),
      w: Math.abs(x - fixed[0]),
      h: Math.abs(y - fixed[1]),
    });
    const shape = press.target === this.#outline ? moved : spanned;
    this.stage.setPointerCapture(press.pointerId);
    this.stage.onpointermove = (event) => {
      const box = shape(this.#point(event));
      if (Math.max(box.w, box.h) >= SMALLEST) this.#set(box); // A click that slips keeps the box.
    };
    this.stage.onpointerup = this.stage.onpointercancel = () => (this.stage.onpointermove = null);
  }

  #key(event) {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    if (!this.box) return this.#set(this.#centred());
    const [across, down] = ARROWS[event.key].map((sign) => sign * Math.ceil(this.#frame.height / 100));
    const { x, y, w, h } = this.box;
    this.#set(event.shiftKey ? { x, y, w: w + across, h: h + down } : { x: x + across, y: y + down, w, h });
  }

  #typed() {
    const given = this.#numbers.filter((number) => number.value).map((number) => [number.name, number.valueAsNumber]);
    this.#set({ ...(this.box ?? this.#centred()), ...Object.fromEntries(given) });
  }
}

// Choices that are in force, each with a button that takes it back.

import { announce, button, fill, html, spelledOut } from "./dom.js";
import { icon } from "./icons.js";

export class Chips {
  element;
  #shown = null;

  constructor(name) {
    this.element = html("ul", { class: "chips", "aria-label": name, tabindex: -1 });
  }

  /** Each chip has a `text`, and a `clear` function that ends by calling this again. */
  show(chips) {
    // Rebuilding the same chips between a press and its release would swallow the click.
    const texts = JSON.stringify(chips.map((chip) => chip.text));
    if (texts === this.#shown) return;
    this.#shown = texts;
    fill(
      this.element,
      chips.map((chip, n) => this.#chip(chip, n)),
    );
  }

  #chip({ text, clear }, place) {
    const remove = () => {
      clear();
      const left = this.element.querySelectorAll("button");
      (left[Math.min(place, left.length - 1)] ?? this.element).focus();
      announce(`Cleared: ${text}`);
    };
    const name = { class: "plain", "aria-label": `Clear: ${spelledOut(text)}` };
    return html("li", {}, html("span", {}, text), button(icon("cross"), remove, name));
  }
}

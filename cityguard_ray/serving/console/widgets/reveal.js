import { $ } from "./dom.js";

/** Moves the focus to an answer's heading. On a phone it lies below the form, and is brought to the top. */
export function reveal(answer) {
  const title = $("h2", answer);
  title.focus({ preventScroll: true });
  const { top } = title.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 3) title.scrollIntoView();
}

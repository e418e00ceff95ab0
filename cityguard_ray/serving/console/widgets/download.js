import { html } from "./dom.js";

/** Saves text, given in parts, as a file on the user's computer. */
export function download(name, type, ...parts) {
  const href = URL.createObjectURL(new Blob(parts, { type }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

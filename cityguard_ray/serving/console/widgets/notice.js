import { html } from "./dom.js";
import { icon } from "./icons.js";

const ICONS = { info: "info", good: "check", warning: "warning", error: "warning" };

/** A message of one of the kinds above, with perhaps some buttons that act on it. */
export const notice = (kind, text, ...actions) =>
  html(
    "div",
    { class: `notice ${kind}`, role: kind === "error" && "alert" },
    icon(ICONS[kind]),
    html("div", {}, text),
    actions,
  );

// Modal dialogs. The browser holds the focus inside, closes them on Escape, and gives the focus back.

import { button, html, uniqueId } from "./dom.js";

/** Shows `content(close)`, and resolves to what was passed to `close`, or to null after Escape. */
export function modal(title, content, attributes = {}) {
  return new Promise((resolve) => {
    const id = uniqueId();
    const close = (answer = null) => {
      dialog.close();
      dialog.remove();
      resolve(answer);
    };
    const dialog = html(
      "dialog",
      { "aria-labelledby": id, onclose: () => close(), ...attributes },
      html("h2", { id }, title),
      content(close),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Resolves to the index of the chosen one of `answers`. The first, which has the focus, should be harmless. */
export function choice(title, text, answers) {
  const id = uniqueId();
  const content = (close) => [
    html("p", { id }, text),
    html(
      "div",
      { class: "actions" },
      answers.map(([label, kind], n) => button(label, () => close(n), { class: kind, autofocus: !n })),
    ),
  ];
  return modal(title, content, { role: "alertdialog", "aria-describedby": id });
}

/** Asks before something that cannot be undone. */
export const agrees = async (title, text, action) =>
  (await choice(title, text, [["Cancel"], [action, "danger"]])) === 1;

// A long list that Tab crosses in one row. The arrow keys move between its rows.

const CONTROLS = "a, button, input";
const MOVES = { ArrowUp: -1, ArrowDown: 1 };

export const ARROW_KEYS = "The up and down arrow keys move between rows.";

export function withArrowKeys(list) {
  const rows = [...list.children];
  const controlsOf = (row) => [...row.querySelectorAll(CONTROLS)];
  const enter = (current) => {
    for (const row of rows) for (const control of controlsOf(row)) control.tabIndex = row === current ? 0 : -1;
  };
  list.addEventListener("focusin", ({ target }) => enter(target.closest("li")));
  list.addEventListener("keydown", (event) => {
    const row = event.target.closest("li");
    const next = rows[rows.indexOf(row) + MOVES[event.key]];
    if (!next) return;
    event.preventDefault();
    const controls = controlsOf(next);
    (controls[controlsOf(row).indexOf(event.target)] ?? controls[0]).focus();
  });
  list.setAttribute("aria-description", ARROW_KEYS);
  enter(rows[0]);
  return list;
}

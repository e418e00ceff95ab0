// Line icons on a grid of 16. They only decorate: the text beside them carries the meaning.

import { svg } from "./dom.js";

const PATHS = {
  check: "M3 8.5l3.2 3.2L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  info: "M8 1.5a6.5 6.5 0 100 13 6.5 6.5 0 000-13zM8 7.3V11M8 5v.1",
  link: "M6.5 3.5h-3v9h9v-3M9.5 2.5h4v4M13.5 2.5l-6 6",
  picture: "M2 3h12v10H2zM2 11l3.5-3.5 3 3 2-2L14 12M10.5 5.8v.1",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));

// Work that lives in this tab alone. Whatever would discard it asks first.

import { agrees } from "./dialog.js";

const guards = new Set();

/** `loss()` gives a sentence on what leaving would lose just now, or false. */
export const guard = (loss) => guards.add(loss);

const losses = () => [...new Set([...guards].map((loss) => loss()).filter(Boolean))];

/** Resolves to whether the tab's work may go, and asks only if there is some. */
export const mayDiscard = async (question, action) => !losses().length || agrees(question, losses().join(" "), action);

addEventListener("beforeunload", (event) => losses().length > 0 && event.preventDefault());
addEventListener("signout", () => guards.clear());

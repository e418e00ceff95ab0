// The case: its searches, and what the investigator decided of each track. It lives in this tab's memory alone.

import { guard } from "../widgets/unsaved.js";

class Case extends EventTarget {
  /** Each has its `number`, what was `asked`, its `pictures` and `records`, the `reply` and the tracks `listed`. */
  searches = [];
  /** By id, since tracks' names repeat. Each has the `match`, the `search` that found it, and `confirmed`. */
  decisions = new Map();
  /** The ids of confirmed tracks that the gallery turned out to have erased. */
  erased = new Set();
  notes = "";

  get confirmed() {
    return [...this.decisions.values()].filter((decision) => decision.confirmed);
  }

  get rejected() {
    return [...this.decisions.values()].filter((decision) => !decision.confirmed);
  }

  /** The shortlisted tracks that nobody has decided on, each with the last `search` that shortlisted it. */
  get unchecked() {
    const open = this.searches.flatMap((search) =>
      search.listed
        .filter(({ id, shortlisted }) => shortlisted && !this.decisions.has(id))
        .map((match) => [match.id, { match, search }]),
    );
    return [...new Map(open).values()];
  }

  /** Whether the investigator would lose anything that another search cannot bring back. */
  get hasWork() {
    return this.decisions.size > 0 || this.notes.trim() !== "";
  }

  record(search) {
    this.searches.push({ ...search, number: this.searches.length + 1 });
    return this.searches.at(-1);
  }

  decide(match, search, confirmed) {
    this.decisions.set(match.id, { match, search, confirmed });
    this.#changed();
  }

  undecide(id) {
    this.decisions.delete(id);
    this.#changed();
  }

  noteErased(ids) {
    for (const id of ids) this.erased.add(id);
    this.#changed();
  }

  clear() {
    Object.assign(this, { searches: [], decisions: new Map(), erased: new Set(), notes: "" });
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}

export const currentCase = new Case();

guard(() => currentCase.hasWork && "The case is kept nowhere else. Save its report first, if you need it.");
addEventListener("signout", () => currentCase.clear());

// The case: its searches, and what the investigator decided of each track. It lives in this tab's memory alone.

class Case extends EventTarget {
  /** Each has its `number`, what was `asked`, its `pictures` and `records`, and the `reply`. */
  searches = [];
  /** By id, since tracks' names repeat. Each has the `match`, the `search` that found it, and `confirmed`. */
  decisions = new Map();
  notes = "";

  get confirmed() {
    return [...this.decisions.values()].filter((decision) => decision.confirmed);
  }

  get rejected() {
    return [...this.decisions.values()].filter((decision) => !decision.confirmed);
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

  clear() {
    Object.assign(this, { searches: [], decisions: new Map(), notes: "" });
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}

export const currentCase = new Case();

addEventListener("beforeunload", (event) => currentCase.hasWork && event.preventDefault());
addEventListener("signout", () => currentCase.clear());

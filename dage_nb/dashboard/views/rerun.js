// @ts-check
// Says which nodes a re-run would run, and why, before it starts.

import { onceButton } from "./once.js";

const MOST_FORESEEN = 200;

export class RerunPrompt {
  #app;
  #basis = "";
  /** @type {HTMLElement | null} */
  #element = null;

  /** @param {Dashboard} app */
  constructor(app) {
    this.#app = app;
  }

  /**
   * Opens below the row of the button that was pressed.
   * @param {string[]} names the nodes to run again, with all that follows them
   * @param {Element} pressed
   */
  async open(names, pressed) {
    const app = this.#app;
    const back = button(".button", "Back", () => this.#close());
    const attributes = { role: "group", "aria-label": "Re-run", tabindex: -1 };
    const element = h(".rerun", attributes, h("span.soft", {}, "Working out what would run…"));
    this.#close();
    [this.#element, this.#basis] = [element, this.#situation()];
    pressed.closest(".dage-bar-row")?.after(element);
    element.focus({ preventScroll: true });
    try {
      /** @type {{nodes: [string, string][]}} */
      const { nodes } = await app.ask("rerun", names);
      const count = `${number(nodes.length)} node${nodes.length === 1 ? "" : "s"}`;
      const start = onceButton(".button.primary", `Run ${count}`, () => {
        app.send({ kind: "rerun", nodes: names });
      });
      const lines = nodes
        .slice(0, MOST_FORESEEN)
        .map(([name, why]) => h("li", {}, h("b", {}, name), " ", h("span.soft", {}, why)));
      if (nodes.length > lines.length) {
        lines.push(h("li.soft", {}, `and ${number(nodes.length - lines.length)} more`));
      }
      element.replaceChildren(
        h("span.soft", {}, "This will run, and nothing else:"),
        h("ul", {}, lines),
        h(".buttons", {}, start, back),
      );
    } catch (problem) {
      const text = /** @type {Error} */ (problem).message;
      const note = h(".text.note", { "data-tone": "failed", role: "alert" }, text);
      element.replaceChildren(note, h(".buttons", {}, back));
    }
  }

  /** Closes once what it said may no longer hold. */
  render() {
    if (this.#basis !== this.#situation()) this.#close();
  }

  #situation() {
    const { store, selected, canRerun, problem } = this.#app;
    return JSON.stringify([store.run.id, selected, canRerun, problem]);
  }

  #close() {
    if (this.#element?.contains(document.activeElement)) {
      this.#app.element.focus({ preventScroll: true });
    }
    this.#element?.remove();
    this.#element = null;
  }
}

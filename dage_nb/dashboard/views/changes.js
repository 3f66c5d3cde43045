// @ts-check
// What an ended run did to the files: its whole diff, and the buttons that undo and apply it.

import { diffView } from "./diff.js";
import { onceButton } from "./once.js";

export class Changes {
  element = h(".run-changes");
  #app;
  #basis = "";
  #buttons = h(".buttons");
  #outcome = h("div", { role: "status" });
  #diff = h(".combined");

  /** @param {Dashboard} app */
  constructor(app) {
    this.#app = app;
  }

  /** They are about the selected node if that changed a file, and otherwise about the run. */
  render() {
    const { store, selected } = this.#app;
    const names = selected && store.nodes.get(selected)?.changed ? [selected] : [];
    const isOffered = store.connected && store.run.has_changes;
    const basis = JSON.stringify([store.run.id, isOffered, names]);
    if (basis === this.#basis) return;
    this.#basis = basis;
    this.element.hidden = !isOffered;
    this.#outcome = h("div", { role: "status" });
    this.#diff.replaceChildren();
    this.#offer(names);
    const row = labelled("Changes", this.#buttons, this.#outcome);
    const group = { role: "group", "aria-label": "Changes to the files" };
    this.element.replaceChildren(...(isOffered ? [h("div", group, row, this.#diff)] : []));
  }

  /** @param {string[]} names */
  #offer(names) {
    const subject = names.length ? this.#app.store.label(names[0]) : "the run";
    const toggleDiff = () => {
      const isOpen = this.#diff.childElementCount > 0;
      this.#diff.replaceChildren(...(isOpen ? [] : [diffView(this.#app, { combined: names })]));
    };
    this.#buttons.replaceChildren(
      button(".button", `Diff of ${subject}`, toggleDiff),
      onceButton(".button", `Undo ${subject}`, () => this.#land("undo", names)),
      onceButton(".button", `Apply ${subject}`, () => this.#land("apply", names)),
    );
  }

  /**
   * @param {"undo" | "apply"} verb
   * @param {string[]} names
   */
  async #land(verb, names) {
    const outcome = this.#outcome;
    outcome.replaceChildren(h("span.soft", {}, "Waiting for the kernel…"));
    try {
      /** @type {{said: string}} */
      const { said } = await this.#app.ask(verb, names);
      outcome.replaceChildren(h(".text", {}, said));
    } catch (problem) {
      const text = /** @type {Error} */ (problem).message;
      outcome.replaceChildren(h(".text.note", { "data-tone": "failed", role: "alert" }, text));
    }
    if (outcome !== this.#outcome) return;
    if (this.#buttons.contains(document.activeElement)) {
      this.#app.element.focus({ preventScroll: true });
    }
    this.#offer(names);
  }
}

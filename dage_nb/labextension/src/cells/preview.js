// @ts-check
// Fades the picture under a node's cell once an edit has made it untrue.

import { linkOf } from "./link.js";

/** @typedef {{node: string, before: string[], after: string[]}} Neighbours */

export class Preview {
  #panel;
  #cell;

  /**
   * @param {import("@jupyterlab/notebook").NotebookPanel} panel
   * @param {import("@jupyterlab/cells").CodeCell} cell
   */
  constructor(panel, cell) {
    this.#panel = panel;
    this.#cell = cell;
  }

  refresh() {
    const { model, outputArea } = this.#cell;
    const now = linkOf(this.#panel.context).marks[model.id]?.neighbours;
    for (let index = 0; index < model.outputs.length; index++) {
      const { metadata } = model.outputs.get(index);
      const drawn = /** @type {Neighbours | undefined} */ (metadata["dage-preview"]);
      const isOutdated = Boolean(drawn && now && !holds(drawn, now));
      outputArea.widgets[index]?.toggleClass("dage-outdated-preview", isOutdated);
    }
  }
}

/**
 * A dependant that came later doesn't count, or each new cell would fade the one above it.
 * @param {Neighbours} drawn
 * @param {Neighbours} now
 */
function holds(drawn, now) {
  const after = new Set(now.after);
  return (
    drawn.node === now.node &&
    JSON.stringify(drawn.before) === JSON.stringify(now.before) &&
    drawn.after.every((name) => after.has(name))
  );
}

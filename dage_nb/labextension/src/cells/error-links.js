// @ts-check
// Buttons under one of our errors or warnings, which go to the cells that it names, or run them.

import { shared } from "../shared.js";
import { catchUp, cellOfNode, goTo, nearest, runUpTo } from "./actions.js";
import { linkOf } from "./link.js";
import { button } from "./margin.js";

const { Widget } = await shared("@lumino/widgets");

// Not the "other.ipynb, cell 3" of a file.
const CELL = /(?<!, |deleted )\bcell (?:\[(\d+)\]|(\d+))/g;
const FAILED_NODE = /^"([^"]+)"/;
const MOST_LINKS = 8;

/**
 * @typedef {import("@jupyterlab/notebook").NotebookPanel} Panel
 * @typedef {import("@jupyterlab/cells").Cell} Cell
 * @typedef {import("@jupyterlab/cells").CodeCell} CodeCell
 */

export class ErrorLinks extends Widget {
  #panel;
  #cell;
  #shown = "";

  /**
   * @param {Panel} panel
   * @param {CodeCell} cell
   */
  constructor(panel, cell) {
    super();
    this.#panel = panel;
    this.#cell = cell;
    this.addClass("dage-error-links");
    this.hide();
  }

  /** A link keeps to its cell, also when that is moved or run again. */
  refresh() {
    const names = namedIn(this.#cell);
    const offer = linkOf(this.#panel.context).marks[this.#cell.model.id]?.offer;
    const shown = JSON.stringify([names, offer]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    const links = names.flatMap((name) => {
      const target = this.#find(name);
      if (!target || target === this.#cell) return [];
      const id = target.model.id; // moving a cell makes a new widget
      return button(`Go to ${name}`, () => {
        const found = this.#panel.content.widgets.find((cell) => cell.model.id === id);
        return found && goTo(this.#panel, found);
      });
    });
    this.node.replaceChildren(...(offer ? this.#buttonsFor(offer) : []), ...links);
    this.setHidden(!this.node.childElementCount);
  }

  /** @param {import("./link.js").Offer} offer */
  #buttonsFor(offer) {
    const { length } = offer.cells;
    const cells = length > 1 ? `${length} cells` : "1 cell";
    const label = length ? `Run ${cells} and go on` : "Go on";
    const run = button(label, () => catchUp(this.#panel, this.#cell, offer));
    run.classList.add("dage-cell-button-main");
    if (!offer.optional) return [run];
    return [run, button("Go on without", () => runUpTo(this.#panel, this.#cell, true))];
  }

  /** @param {string} name */
  #find(name) {
    const node = FAILED_NODE.exec(name)?.[1];
    if (node) return cellOfNode(this.#panel, node, this.#cell);
    const [[, count, place]] = name.matchAll(CELL);
    if (place) return this.#panel.content.widgets[Number(place) - 1];
    /** @param {Cell} cell */
    const hasCount = (cell) => /** @type {CodeCell} */ (cell).model.executionCount === +count;
    return nearest(this.#panel, this.#cell, hasCount);
  }
}

/**
 * Each `cell [7]`, `cell 3` and `"failed-node"` in our messages among a cell's outputs.
 * @param {CodeCell} cell
 */
function namedIn(cell) {
  const { outputs } = cell.model;
  const names = [];
  for (let index = 0; index < outputs.length; index++) {
    const model = outputs.get(index);
    if (model.type !== "error" && model.type !== "stream") continue;
    const output = /** @type {any} */ (model.toJSON());
    if (output.ename === "RunFailed") names.push(FAILED_NODE.exec(output.evalue)?.[0]);
    if (output.ename === "FlowError") names.push(...(output.evalue.match(CELL) ?? []));
    if (output.name === "stderr") {
      const warnings =
        [output.text]
          .flat()
          .join("")
          .match(/^warning: cell .*/gm) ?? [];
      names.push(...warnings.flatMap((warning) => warning.match(CELL) ?? []));
    }
  }
  return [...new Set(names)].filter((name) => typeof name === "string").slice(0, MOST_LINKS);
}

// @ts-check
// What a click or a command does with a cell. Nothing here happens unasked.

import { shared } from "../shared.js";
import { namesIn, readHeader } from "./header.js";
import { linkOf } from "./link.js";

const { NotebookActions } = await shared("@jupyterlab/notebook");

/**
 * @typedef {import("@jupyterlab/notebook").NotebookPanel} Panel
 * @typedef {import("@jupyterlab/cells").Cell} Cell
 * @typedef {import("@jupyterlab/cells").CodeCell} CodeCell
 */

const LOAD = 'get_ipython().extension_manager.load_extension("dage_nb")';

/** @type {WeakSet<Cell>} */
const running = new WeakSet();

/**
 * The nodes that a cell defines or follows up.
 * @param {Panel} panel
 * @param {Cell} cell
 */
export function nodesOf(panel, cell) {
  if (cell.model.type !== "code") return [];
  const known = linkOf(panel.context).marks[cell.model.id]?.nodes;
  return known ?? namesIn(cell.model.sharedModel.getSource());
}

/**
 * Runs a cell's nodes and their ancestors, with the dashboard as that cell's output.
 * @param {Panel} panel
 * @param {CodeCell} cell
 * @param {boolean} [skipsCells] go on though the plain cells above have not run
 */
export async function runUpTo(panel, cell, skipsCells = false) {
  if (running.has(cell)) return;
  running.add(cell);
  try {
    await panel.sessionContext.ready;
    const link = linkOf(panel.context);
    const kernel = link.kernel;
    if (!kernel) return;
    kernel.requestExecute({ code: LOAD, silent: true, store_history: false });
    // The kernel adds the names, and the flags of the notebook's own run.
    const content = { code: "%dage run\npass", store_history: false, stop_on_error: false };
    const dage = { ...link.report(), upTo: cell.model.id, skipsCells };
    const future = kernel.requestExecute(content, false, { dage });
    cell.outputArea.future = future;
    cell.outputHidden = false;
    cell.model.trusted = true; // its old outputs have just gone
    await future.done.catch(() => {}); // a restart, or running the cell, ends it early
  } finally {
    running.delete(cell);
  }
}

/**
 * Runs the plain cells that a run has stopped for and, unless one of them fails, starts it again.
 * @param {Panel} panel
 * @param {CodeCell} cell
 * @param {import("./link.js").Offer} offer
 */
export async function catchUp(panel, cell, offer) {
  if (running.has(cell)) return;
  running.add(cell);
  /** @param {Cell} one */
  const succeeds = (one) => NotebookActions.runCells(panel.content, [one], panel.sessionContext);
  try {
    for (const one of panel.content.widgets.filter(({ model }) => offer.cells.includes(model.id))) {
      if (!(await succeeds(one))) return goTo(panel, one);
    }
  } finally {
    running.delete(cell);
  }
  await (offer.upTo ? runUpTo(panel, cell, true) : succeeds(cell));
}

/**
 * Opens the runs panel on a cell's node.
 * @param {Panel} panel
 * @param {Cell} cell
 */
export function showResult(panel, cell) {
  const node = linkOf(panel.context).marks[cell.model.id]?.node ?? nodesOf(panel, cell)[0];
  const detail = { node, notebook: panel.context.path };
  document.dispatchEvent(new CustomEvent("dage:show-node", { detail, cancelable: true }));
}

/**
 * The cell that defines a node. Where several do, it is the nearest at or above `from`.
 * @param {Panel} panel
 * @param {string} node it may be a child, such as `label[3]` or `plan/review`
 * @param {Cell} [from]
 */
export function cellOfNode(panel, node, from) {
  const [name] = node.split(/[/[#]/);
  /** @param {Cell} cell */
  const isFollowUp = (cell) => readHeader(cell.model.sharedModel.getSource())?.isFollowUp;
  return nearest(panel, from, (cell) => nodesOf(panel, cell).includes(name) && !isFollowUp(cell));
}

/**
 * @param {Panel} panel
 * @param {Cell | undefined} from
 * @param {(cell: Cell) => boolean} isWanted
 */
export function nearest(panel, from, isWanted) {
  const cells = panel.content.widgets;
  const end = from ? cells.indexOf(from) + 1 : cells.length;
  return cells.slice(0, end).findLast(isWanted) ?? cells.find(isWanted);
}

/**
 * @param {Panel} panel
 * @param {Cell} cell
 */
export async function goTo(panel, cell) {
  const notebook = panel.content;
  if (cell.isHidden) NotebookActions.expandParent(cell, notebook);
  notebook.deselectAll();
  notebook.activeCellIndex = notebook.widgets.indexOf(cell);
  await notebook.scrollToCell(cell, "start");
  notebook.activate();
}

/**
 * Replaces what follows a node's %%dage line, in one step that the editor can undo.
 * @param {Cell} cell
 * @param {string} body
 * @returns {boolean} false for a cell of YAML, or one with no body
 */
export function setBody(cell, body) {
  const model = cell.model.sharedModel;
  const source = model.getSource();
  const header = readHeader(source);
  if (!header?.name || !source.slice(header.to).trim()) return false;
  model.updateSource(header.to, source.length, `\n${body}`);
  return true;
}

/**
 * Adds a node's cell below the active one, with its name selected to be typed over.
 * @param {Panel} panel
 * @param {string} kind a flag: agent, shell, python or gate
 */
export async function insertCell(panel, kind) {
  const notebook = panel.content;
  const names = notebook.widgets.map((cell) => nodesOf(panel, cell));
  const taken = new Set(names.flat());
  const stem = kind === "gate" ? "check" : "step";
  let name = stem;
  for (let number = 2; taken.has(name); number++) name = `${stem}${number}`;
  const above = names.slice(0, notebook.activeCellIndex + 1).flat();
  const deps = above.length ? ` --deps ${above.at(-1)}` : "";
  const index = notebook.activeCellIndex + 1;
  const source = `%%dage ${name} --${kind}${deps}\n`;
  notebook.model?.sharedModel.insertCell(index, { cell_type: "code", source, metadata: {} });
  const cell = notebook.widgets[index];
  await goTo(panel, cell);
  await cell.ready;
  notebook.mode = "edit";
  const column = "%%dage ".length;
  cell.editor?.setSelection({
    start: { line: 0, column },
    end: { line: 0, column: column + name.length },
  });
}

// @ts-check
// Gives a notebook's cells their highlighting, margins and links, once they have to do with us.

import { ErrorLinks } from "./error-links.js";
import { highlighting } from "./highlighting.js";
import { linkOf } from "./link.js";
import { Margin } from "./margin.js";
import { Preview } from "./preview.js";

/**
 * @typedef {import("@jupyterlab/notebook").NotebookPanel} Panel
 * @typedef {import("@jupyterlab/cells").CodeCell} CodeCell
 * @typedef {import("@jupyterlab/codemirror").IEditorLanguageRegistry} Languages
 */

/**
 * @param {Panel} panel
 * @param {Languages} languages
 */
export function decorateNotebook(panel, languages) {
  const seen = new WeakSet();
  function decorateNew() {
    for (const cell of panel.content.widgets) {
      if (seen.has(cell) || cell.model?.type !== "code") continue;
      seen.add(cell);
      // A cell that is far off the screen has no editor yet.
      void cell.ready.then(() => decorate(panel, /** @type {CodeCell} */ (cell), languages));
    }
  }
  const link = linkOf(panel.context);
  // Back from another tab or window, where the user may have edited a file.
  panel.node.addEventListener("focusin", ({ relatedTarget }) => {
    if (!panel.node.contains(/** @type {Node | null} */ (relatedTarget))) link.recheck();
  });
  panel.model?.cells.changed.connect(() => queueMicrotask(decorateNew), panel);
  decorateNew();
}

/**
 * @param {Panel} panel
 * @param {CodeCell} cell
 * @param {Languages} languages
 */
function decorate(panel, cell, languages) {
  if (cell.isDisposed) return;
  const link = linkOf(panel.context);
  /** @type {{refresh(): void}[]} */
  let parts = [];

  function refresh() {
    if (cell.isDisposed || cell.model.isDisposed) return;
    const isOurs = () =>
      cell.model.id in link.marks || cell.model.sharedModel.getSource().includes("%dage");
    if (!parts.length && isOurs()) {
      const [margin, links] = [new Margin(panel, cell), new ErrorLinks(panel, cell)];
      const layout = /** @type {import("@lumino/widgets").PanelLayout} */ (cell.layout);
      const input = layout.widgets.findIndex((one) => one.hasClass("jp-Cell-inputWrapper"));
      layout.insertWidget(input + 1, margin);
      layout.addWidget(links);
      cell.editor?.injectExtension(highlighting(languages));
      parts = [margin, links, new Preview(panel, cell)];
    }
    for (const part of parts) part.refresh();
  }

  // Later, since the editor takes no extension in the middle of a keystroke.
  cell.model.contentChanged.connect(() => queueMicrotask(refresh), cell);
  link.addEventListener("marks", refresh);
  cell.disposed.connect(() => link.removeEventListener("marks", refresh));
  refresh();
}

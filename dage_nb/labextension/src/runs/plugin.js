// @ts-check
// The plugin for runs: the panel beside a notebook, its notifications, and its cells' outputs
// after a reload.

import { addStyles, shared } from "../shared.js";
import { channelOf } from "./channel.js";
import { notifyOfRuns } from "./notifications.js";
import { restoreOutputs } from "./outputs.js";
import { RunsPanel } from "./panel.js";

const { ILayoutRestorer } = await shared("@jupyterlab/application");
const { ICommandPalette, WidgetTracker } = await shared("@jupyterlab/apputils");
const { INotebookTracker } = await shared("@jupyterlab/notebook");
const { ToolbarButton } = await shared("@jupyterlab/ui-components");

const SHOW_RUNS = "dage-nb:show-runs";

/** @typedef {import("@jupyterlab/notebook").NotebookPanel} Notebook */

export default {
  id: "dage-nb:runs",
  description: "Shows a notebook's runs beside it, and tells when one waits or ends.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, ILayoutRestorer],
  /**
   * @param {import("@jupyterlab/application").JupyterFrontEnd} app
   * @param {import("@jupyterlab/notebook").INotebookTracker} notebooks
   * @param {import("@jupyterlab/apputils").ICommandPalette | null} palette
   * @param {import("@jupyterlab/application").ILayoutRestorer | null} restorer
   */
  activate(app, notebooks, palette, restorer) {
    addStyles(new URL("runs.css", import.meta.url));
    /** @type {import("@jupyterlab/apputils").WidgetTracker<RunsPanel>} */
    const panels = new WidgetTracker({ namespace: "dage-runs" });
    /** @param {unknown} path */
    const notebookAt = (path) =>
      path ? notebooks.find(({ context }) => context.path === path) : notebooks.currentWidget;

    /** @param {Notebook} notebook */
    function open(notebook) {
      const channel = channelOf(notebook);
      let panel = panels.find((one) => one.channel === channel);
      if (!panel) {
        panel = new RunsPanel(channel);
        void panels.add(panel);
        // Notebook 7 has room for one document, and a side bar.
        if ("mode" in app.shell)
          app.shell.add(panel, "main", { mode: "split-right", ref: notebook.id });
        else app.shell.add(panel, "right");
      }
      app.shell.activateById(panel.id);
      return panel;
    }

    const watched = new WeakSet();
    /** @param {Notebook} notebook */
    function watch(notebook) {
      const channel = channelOf(notebook);
      addButton(notebook, () => open(notebook));
      if (watched.has(channel)) return;
      watched.add(channel);
      channel.addEventListener("change", () => restoreOutputs(channel));
      notifyOfRuns(channel, (run) => {
        const view = notebookAt(channel.context.path);
        if (view) void open(view).showRun(run);
      });
    }
    notebooks.forEach(watch);
    notebooks.widgetAdded.connect((_, notebook) => watch(notebook));

    app.commands.addCommand(SHOW_RUNS, {
      label: "dage: Show Runs",
      isEnabled: ({ notebook }) => Boolean(notebookAt(notebook)),
      execute({ notebook }) {
        const found = notebookAt(notebook);
        if (found) open(found);
      },
    });
    palette?.addItem({ command: SHOW_RUNS, category: "dage" });
    void restorer?.restore(panels, {
      command: SHOW_RUNS,
      args: ({ channel }) => ({ notebook: channel.context.path }),
      name: ({ channel }) => channel.context.path,
      when: notebooks.restored,
    });
    document.addEventListener("dage:show-node", (event) => {
      const { node, notebook } = /** @type {CustomEvent} */ (event).detail;
      const found = notebookAt(notebook);
      if (!found) return;
      event.preventDefault();
      void open(found).showNode(node);
    });
  },
};

/**
 * Adds Runs to a notebook's toolbar, once the notebook turns out to use dage-nb.
 * @param {Notebook} notebook
 * @param {() => void} onClick
 */
async function addButton(notebook, onClick) {
  const channel = channelOf(notebook);
  const add = () => {
    if (notebook.isDisposed || !channel.usesDage) return;
    channel.removeEventListener("change", add);
    const options = { label: "Runs", tooltip: "Show this notebook's runs", onClick };
    const button = new ToolbarButton(/** @type {any} */ (options));
    if (!notebook.toolbar.insertAfter("cellType", "dage-runs", button)) {
      notebook.toolbar.addItem("dage-runs", button);
    }
  };
  await notebook.context.ready;
  channel.addEventListener("change", add);
  add();
}

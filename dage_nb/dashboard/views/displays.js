// @ts-check
// A Python node's rich output: Markdown, and plots that need a script or one of Jupyter's renderers.

import { problemNote, trusted, whenSeen } from "./reader.js";

const STILL_FORMS = ["image/png", "image/jpeg", "image/svg+xml", "text/html"];

/**
 * Shows a display as a cell would, or gives null for a block that needs nothing of the kind.
 *
 * A script runs unasked only if this kernel made it, in a node that follows no model: otherwise
 * an agent's text could be in it.
 * @param {Dashboard} app
 * @param {NodeRecord} node
 * @param {Block} block
 * @param {boolean} withScripts whether the node displays scripts, which may look for its HTML
 */
export function displayView(app, node, { kind, text }, withScripts) {
  if (kind === "text/markdown") return trusted(".markdown", text);
  const mayRun = () => app.store.isOurs && !followsModel(app.store, node.name);
  if (kind === "text/html" && withScripts && mayRun()) return byJupyter(app, { [kind]: text });
  if (kind !== "interactive") return null;

  /** @type {Record<string, any>} */
  const bundle = JSON.parse(text);
  const html = bundle["text/html"];
  const withItsScripts = () => byJupyter(app, bundle) ?? (html ? sandboxed(html) : null);
  const data = Object.entries(bundle).filter(([type]) => type.startsWith("application/vnd."));
  const shown = mayRun() ? withItsScripts() : byJupyter(app, Object.fromEntries(data), "ensure");
  if (shown) return shown;

  const still = STILL_FORMS.find((type) => type in bundle) ?? "text/plain";
  const block = { id: 0, kind: still in bundle && still !== "text/plain" ? still : "stdout" };
  const element = h("", {}, logBlock({ ...block, text: bundle[still] ?? "" }));
  if (/<script/i.test(html ?? "")) {
    const run = button(".button", "Run its scripts", () =>
      element.replaceChildren(sandboxed(html)),
    );
    element.prepend(h(".chips", {}, run, h("span.soft", {}, "They can't reach the notebook.")));
  }
  return element;
}

/**
 * Whether a model's words could have reached the node through the graph.
 * @param {RunStore} store
 * @param {string} name
 */
function followsModel(store, name) {
  const seen = new Set(store.lineage(name));
  for (const each of seen) {
    const node = store.nodes.get(each);
    if (!node || node.prose) return true;
    for (const before of node.deps ?? []) seen.add(before);
  }
  return false;
}

/**
 * Renders a bundle with the notebook's own renderers. Gives null if there is none for it.
 * @param {Dashboard} app
 * @param {Record<string, any>} data
 * @param {"any" | "ensure"} safety "ensure" picks only a renderer that runs no code from the data
 */
function byJupyter({ link: { rendermime } }, data, safety = "any") {
  const type = rendermime?.preferredMimeType(data, safety);
  if (!rendermime || !type || type === "text/plain") return null;
  const renderer = rendermime.createRenderer(type);
  const element = h(".plot");
  // A plot measures its place, so it is drawn only once it has one.
  const draw = async () => {
    if (renderer.isAttached || !element.isConnected) return;
    /** @type {any} */ (renderer.constructor).attach(renderer, element);
    try {
      await renderer.renderModel(rendermime.createModel({ data, trusted: safety === "any" }));
    } catch (problem) {
      element.append(problemNote(problem));
    }
  };
  requestAnimationFrame(draw);
  return whenSeen(element, draw);
}

/**
 * A frame whose scripts run, in an origin of their own.
 * @param {string} html
 */
function sandboxed(html) {
  const attributes = { title: "Interactive output", sandbox: "allow-scripts", srcdoc: html };
  return h("iframe.sandboxed", attributes);
}

/**
 * Removes the RunFailed under a dashboard's output, once a re-run has mended that failure.
 * @param {import("@jupyterlab/notebook").INotebookModel} notebook
 * @param {string} marker the class of the dashboard's saved form
 */
export function removeMendedError(notebook, marker) {
  for (const cell of notebook.cells) {
    const { outputs } = /** @type {import("@jupyterlab/cells").ICodeCellModel} */ (cell);
    let follows = false;
    for (let place = 0; place < (outputs?.length ?? 0); place++) {
      const output = outputs.get(place);
      const html = String(output.data["text/html"] ?? "");
      if (html.includes("dage-saved")) follows = html.includes(marker);
      if (follows && output.type === "error" && output.toJSON().ename === "RunFailed") {
        /** @type {any} */ (cell.sharedModel).updateOutputs(place, place + 1, []);
        return;
      }
    }
  }
}

// @ts-check
// The extension's plugins. Each module's default export is one plugin or a list of them, with ids
// that start with "dage-nb:".

/** @type {string[]} */
const MODULES = [
  // The cells
  "./cells/plugin.js",
  // The runs
  "./runs/plugin.js",
];

const modules = await Promise.all(MODULES.map((path) => import(path)));

/** @type {import("@jupyterlab/application").JupyterFrontEndPlugin<unknown>[]} */
export const plugins = modules.flatMap((module) => module.default);

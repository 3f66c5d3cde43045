// @ts-check
// The script that JupyterLab loads. It stands in for the container that a bundler would make, so
// that the rest can be plain ES modules, with no build step. The folder is not called
// "static", which browsers are told to keep for a year, since our names carry no hash.
{
  const here = /** @type {HTMLScriptElement} */ (document.currentScript).src;
  const page = /** @type {any} */ (window);
  page._JUPYTERLAB ??= {};
  page._JUPYTERLAB["dage-nb"] = {
    /** @param {unknown} packages the application's own, which `shared.js` hands out */
    init(packages) {
      this.packages = packages;
    },
    async get() {
      const { plugins } = await import(new URL("plugins.js", here).href);
      return () => ({ __esModule: true, default: plugins });
    },
  };
}

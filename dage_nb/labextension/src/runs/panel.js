// @ts-check
// The panel of one notebook's runs: a list of them, live and stored, above the chosen one.

import { shared } from "../shared.js";

const { Widget } = await shared("@lumino/widgets");

/** @type {Record<string, string>} */
const TITLES = {
  running: "Running",
  waiting: "Waiting for you",
  success: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
  interrupted: "Interrupted",
};
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @typedef {import("./channel.js").Run} Run */

export class RunsPanel extends Widget {
  channel;
  #note = element("p", "dage-runs-note", "Asking the kernel…");
  #list = element("div", "dage-runs-list");
  #host = element("div", "dage-runs-view");
  /** @type {Run[]} */
  #stored = [];
  /** @type {{run: Run, link: Promise<import("./channel.js").Link>} | null} */
  #shown = null;
  #newest = "";
  #closed = new AbortController();
  /** @type {Promise<void>} */
  #loaded;

  /** @param {import("./channel.js").Channel} channel */
  constructor(channel) {
    super();
    this.channel = channel;
    this.id = `dage-runs-${Math.random().toString(36).slice(2)}`;
    this.title.closable = true;
    this.addClass("dage-runs");
    this.#list.setAttribute("role", "group");
    this.#list.setAttribute("aria-label", "Runs");
    this.node.append(this.#note, this.#list, this.#host);
    const { context } = channel;
    const name = () => {
      this.title.label = this.title.caption = `Runs of ${context.path.split("/").at(-1)}`;
    };
    name();
    context.pathChanged.connect(name, this);
    context.disposed.connect(this.dispose, this);
    const { signal } = this.#closed;
    channel.addEventListener("change", () => this.#draw(), { signal });
    channel.addEventListener("reset", () => this.#reload(), { signal });
    this.#loaded = this.#load();
  }

  /**
   * Shows a run and, if one is named, selects its node.
   * @param {string} id
   * @param {string} [node]
   */
  async showRun(id, node) {
    await this.#loaded;
    const run = this.#runs.find((one) => one.id === id);
    const link = run && (await this.#attach(run));
    if (!link || !node) return;
    const select = () => {
      link.store.listeners.delete(select);
      queueMicrotask(() => link.select(node));
    };
    if (link.store.run) select();
    else link.store.listeners.add(select);
  }

  /**
   * Shows a node in the newest run in which it has a result.
   * @param {string} node
   */
  async showNode(node) {
    await this.#loaded;
    const id = await this.channel.ask("last run of", node).catch(() => null);
    if (id) await this.showRun(id, node);
    else this.#say(`"${node}" has not run yet.`);
  }

  onCloseRequest() {
    this.dispose();
  }

  dispose() {
    if (this.isDisposed) return;
    this.#closed.abort();
    this.#detach();
    super.dispose();
  }

  /** Newest first. */
  get #runs() {
    const runs = new Map([...this.#stored, ...this.channel.own].map((run) => [run.id, run]));
    return [...runs.values()].sort((a, b) => b.started - a.started);
  }

  #reload() {
    this.#detach();
    this.#newest = "";
    this.#say("Waiting for the kernel…");
    // JupyterLab drops the requests of a kernel that restarts, just after it has said so.
    this.#loaded = new Promise((resolve) => setTimeout(resolve)).then(() => this.#load());
  }

  async #load() {
    try {
      await this.channel.serve();
      this.#stored = await this.channel.ask("stored");
      this.#say(this.#runs.length ? "" : "This notebook has no run yet. %dage run starts one.");
      this.#draw();
    } catch (problem) {
      this.#say(/** @type {Error} */ (problem).message);
    }
  }

  /** @param {string} text */
  #say(text) {
    this.#note.textContent = text;
  }

  #draw() {
    const runs = this.#runs;
    if (!runs.length || !this.channel.isJoined) return;
    const [newest] = runs;
    // It follows each new run, unless the user has gone to another or is about to answer this one.
    const shown = runs.find(({ id }) => id === this.#shown?.run.id);
    if (newest.id !== this.#newest) {
      const showsNewest = shown?.id === this.#newest;
      if (!shown) void this.#attach(runs.find((run) => run.questions?.length) ?? newest);
      else if (this.#shown && showsNewest && shown.marker && shown.marker === newest.marker) {
        this.#shown.run = newest; // a re-run, with which its dashboard goes on by itself
      } else if (showsNewest && shown.ended) void this.#attach(newest);
      this.#newest = newest.id;
    }
    const focused = this.#list.querySelector(":focus")?.getAttribute("title");
    this.#list.replaceChildren(...runs.map((run) => this.#row(run)));
    /** @type {HTMLElement | undefined} */ (
      [...this.#list.children].find((row) => row.getAttribute("title") === focused)
    )?.focus();
  }

  /** @param {Run} run */
  #row(run) {
    const status = run.questions?.length ? "waiting" : run.status;
    const row = element("button", "dage-runs-row");
    row.title = run.id;
    row.dataset.outcome = status;
    row.setAttribute("aria-pressed", String(run.id === this.#shown?.run.id));
    row.append(
      element("b", "", TITLES[status] ?? status),
      element("span", "", WHEN.format(run.started * 1000)),
      element("span", "dage-runs-detail", run.status === "failed" ? run.reason : run.flow),
    );
    row.addEventListener("click", () => this.#attach(run));
    return row;
  }

  /** @param {Run} run */
  async #attach(run) {
    if (run.id !== this.#shown?.run.id) {
      this.#detach();
      this.#say("");
      const shown = { run, link: this.channel.attach(run.id) };
      this.#shown = shown;
      for (const row of this.#list.children) {
        row.setAttribute("aria-pressed", String(row.getAttribute("title") === run.id));
      }
      shown.link.then(
        (link) => shown === this.#shown && link.addView(this.#host.appendChild(element("div", ""))),
        (problem) => shown === this.#shown && this.#say(problem.message),
      );
    }
    return this.#shown?.link.catch(() => null);
  }

  #detach() {
    this.#shown?.link.then(
      (link) => link.close(),
      () => {},
    );
    this.#shown = null;
    this.#host.replaceChildren();
  }
}

/**
 * @param {string} tag
 * @param {string} className
 */
function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

// @ts-check
// Talks to a notebook's kernel about its runs. jupyter/runs_panel.py is the other end.
// Once a request has gone unanswered, as behind a running cell, messages go to a subshell.

import { shared } from "../shared.js";

const { KernelMessage } = await shared("@jupyterlab/services");

const COMM = "dage-runs";
const REQUESTS = "dage-runs-requests";
const PATIENCE_MS = 1500;
const SERVE = "__import__('dage_nb.jupyter.runs_panel', fromlist=['serve']).serve()";

/**
 * @typedef {import("@jupyterlab/services").Kernel.IKernelConnection} Kernel
 * @typedef {import("@jupyterlab/notebook").NotebookPanel} Panel
 *
 * @typedef {object} Run times are in seconds, by the kernel's clock
 * @property {string} id
 * @property {string} flow
 * @property {string} status
 * @property {string} reason
 * @property {number} started
 * @property {number | null} ended
 * @property {string | null} [cell] this and the rest, only for a run that this kernel started
 * @property {string} [marker] the class of its saved form, which its re-runs share
 * @property {[string, string, number][]} [questions] each one's node, text and time
 *
 * @typedef {object} Link the class of dashboard/static/widget.js
 * @property {{run: {id: string, ended: number | null} | null, listeners: Set<() => void>}} store
 * @property {(element: HTMLElement) => void} addView
 * @property {(name: string) => void} select
 * @property {(request: unknown[], address: object) => Promise<any>} ask
 * @property {() => void} close
 */

/** @type {WeakMap<object, Channel>} */
const channels = new WeakMap();

/**
 * All views of one notebook share a channel.
 * @param {Panel} panel
 */
export function channelOf(panel) {
  const channel = channels.get(panel.context) ?? new Channel(panel);
  channels.set(panel.context, channel);
  return channel;
}

/** Dispatches "change" when `own` does, and "reset" when the kernel has been replaced. */
export class Channel extends EventTarget {
  /** @type {Run[]} those that this kernel started, oldest first */
  own = [];
  /** The markers of the outputs that Jupyter, or outputs.js, keeps up to date on this page. */
  routed = new Set();
  context;
  #rendermime;
  #joined = false;
  /** @type {string | null} */
  #subshell = null;
  /** @type {Promise<any> | null} */
  #dashboard = null;
  /** @type {Map<number, {data: object, resolve: (reply: any) => void, reject: (e: Error) => void}>} */
  #asked = new Map();
  /** @type {Map<string, Record<string, (...data: unknown[]) => void>>} handlers, by view */
  #views = new Map();

  /** @param {Panel} panel */
  constructor({ context, content }) {
    super();
    this.context = context;
    this.#rendermime = content.rendermime;
    const session = context.sessionContext;
    session.kernelChanged.connect(() => {
      this.#reset();
      void this.#rejoin();
    });
    session.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) this.#reset();
    });
    session.connectionStatusChanged.connect((_, status) => {
      if (status === "connected" && this.#joined) this.#catchUp();
    });
    session.iopubMessage.connect((_, message) => this.#hear(message));
    void this.#rejoin();
  }

  get usesDage() {
    const { cells } = this.context.model.sharedModel;
    return this.#joined || cells.some((cell) => /%dage|dage_nb/.test(cell.getSource()));
  }

  get isJoined() {
    return this.#joined;
  }

  /** Makes the kernel serve the panel, also if it has run nothing yet. It runs no cell. */
  async serve() {
    await this.context.sessionContext.ready;
    while (!(await this.#joinIfServed())) {
      // This waits its turn among the cells, one of which may start a run before then.
      const quietly = { silent: true, store_history: false, stop_on_error: false };
      const executed = this.#kernel?.requestExecute({ code: SERVE, ...quietly }).done;
      const joined = new Promise((resolve) => {
        this.addEventListener("change", resolve, { once: true });
      });
      const { content } = /** @type {any} */ (await Promise.race([executed, joined]));
      if (content?.status === "error") throw new Error(`dage-nb can't load: ${content.evalue}`);
    }
  }

  /**
   * @param {unknown[]} request
   * @returns {Promise<any>}
   */
  ask(...request) {
    const data = { id: Math.random(), request };
    if (!this.#joined) return Promise.reject(new Error("The kernel has restarted."));
    const reply = new Promise((resolve, reject) => {
      this.#asked.set(data.id, { data, resolve, reject });
    });
    this.#insist(reply, () => this.#send(data));
    return reply;
  }

  /**
   * Gives a live link to a run's dashboard. Its script comes from the kernel, as a cell's does.
   * @param {string} run
   * @param {string} [marker] the dashboard also stands in for the saved forms that have this class
   * @returns {Promise<Link>}
   */
  async attach(run, marker) {
    this.#dashboard ??= this.ask("assets").then(loadDashboard);
    const view = `dage-view-${Math.random().toString(36).slice(2)}`;
    const [{ Link }] = await Promise.all([this.#dashboard, this.ask("attach", view, run)]);
    /** @type {Record<string, (...data: unknown[]) => void>} */
    const handlers = {};
    this.#views.set(view, handlers);
    // All that a link needs of a widget's model.
    const link = new Link({
      get: () => marker ?? view,
      on: (/** @type {string} */ event, /** @type {() => void} */ handler) => {
        handlers[event] = handler;
      },
      send: (/** @type {object} */ message) => this.#send({ view, message }),
      widget_manager: { rendermime: this.#rendermime, context: this.context },
    });
    const close = link.close.bind(link);
    link.close = () => {
      close();
      if (this.#views.delete(view)) this.#send({ detach: view });
    };
    return link;
  }

  /** After a reload, the kernel may have runs that an earlier page started. */
  async #rejoin() {
    const kernel = this.#kernel;
    await this.context.ready;
    if (!kernel || !this.usesDage) return;
    await this.#joinIfServed().catch(() => {});
  }

  async #joinIfServed() {
    if (this.#joined) return true;
    if (!this.#kernel) throw new Error("The notebook has no kernel.");
    /** @type {(reply: any) => void} */
    let settle;
    const reply = new Promise((resolve) => {
      settle = resolve;
    });
    const request = () => this.#post("comm_info_request", { target_name: COMM });
    this.#insist(reply, () => request()?.then(settle, () => settle(null)));
    if ((await reply)?.content.comms?.[COMM] && !this.#joined) await this.#join();
    return this.#joined;
  }

  async #join() {
    this.#joined = true;
    this.#show(await this.ask("own"));
  }

  /** What was sent while the connection was down may be lost. */
  #catchUp() {
    for (const { data } of this.#asked.values()) this.#send(data);
    for (const handlers of this.#views.values()) handlers.comm_live_update?.();
    this.#join().catch(() => {});
  }

  #reset() {
    const views = [...this.#views.values()];
    for (const { reject } of this.#asked.values()) reject(new Error("The kernel has restarted."));
    this.#asked.clear();
    this.#views.clear();
    [this.#joined, this.#subshell, this.#dashboard] = [false, null, null];
    for (const handlers of views) handlers.comm_live_update?.();
    this.#show([]);
    this.dispatchEvent(new Event("reset"));
  }

  /** @param {Run[]} own */
  #show(own) {
    this.own = own;
    this.dispatchEvent(new Event("change"));
  }

  /** @param {any} message */
  #hear({ header, parent_header: parent, content, buffers }) {
    if (header.msg_type === "display_data" && parent.session === this.#kernel?.clientId) {
      if (content.transient?.display_id) this.routed.add(content.transient.display_id);
    }
    if (content.comm_id !== COMM || !content.data) return;
    const { view, own, id, reply, problem } = content.data;
    this.#joined ||= Boolean(own);
    if (view) this.#views.get(view)?.["msg:custom"]?.(null, buffers);
    else if (own) this.#show(own);
    else if (problem) this.#asked.get(id)?.reject(new Error(problem));
    else this.#asked.get(id)?.resolve(reply);
    this.#asked.delete(id);
  }

  get #kernel() {
    return this.context.sessionContext.session?.kernel ?? null;
  }

  /** @param {object} data */
  #send(data) {
    if (this.#joined) this.#post("comm_msg", { comm_id: REQUESTS, data })?.catch(() => {});
  }

  /**
   * @param {string} type
   * @param {object} content
   */
  #post(type, content) {
    const kernel = this.#kernel;
    if (!kernel || kernel.status === "dead") return null;
    const message = messageTo(kernel, "shell", type, content, this.#subshell);
    return kernel.sendShellMessage(message, type !== "comm_msg").done;
  }

  /**
   * Sends a request. If the kernel is up and yet gives no reply, sends it again to a subshell.
   * @param {Promise<unknown>} reply
   * @param {() => unknown} send
   */
  #insist(reply, send) {
    const kernel = this.#kernel;
    let isSettled = false;
    const settled = () => {
      isSettled = true;
    };
    reply.then(settled, settled);
    send();
    if (this.#subshell || !kernel) return;
    const isInVain = async () => {
      await new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
      return !isSettled && kernel === this.#kernel;
    };
    const goRound = async () => {
      do {
        if (!(await isInVain())) return;
      } while (kernel.connectionStatus !== "connected" && !kernel.isDisposed);
      const { supported_features: features } = await askControl(kernel, "kernel_info_request");
      if (!features?.includes("kernel subshells") || !(await isInVain())) return;
      this.#subshell ??= await subshellOf(kernel);
      send();
    };
    goRound().catch(() => {}); // the kernel has gone, and "reset" tells of that
  }
}

/**
 * @param {Kernel} kernel
 * @param {string} channel
 * @param {string} msgType
 * @param {object} content
 * @param {string | null} subshellId
 * @returns {any}
 */
function messageTo(kernel, channel, msgType, content, subshellId = null) {
  const options = { channel, msgType, content, subshellId, session: kernel.clientId };
  return KernelMessage.createMessage(/** @type {any} */ (options));
}

/**
 * Asks on the control channel. After a reload, JupyterLab's own methods for subshells would first
 * wait for a reply that is queued behind the running cell.
 * @param {Kernel} kernel
 * @param {string} type
 * @returns {Promise<any>}
 */
async function askControl(kernel, type) {
  const reply = await kernel.sendControlMessage(messageTo(kernel, "control", type, {}), true).done;
  return reply.content;
}

/**
 * Gives this tab's subshell, which outlasts a reload.
 * @param {Kernel} kernel
 * @returns {Promise<string>}
 */
async function subshellOf(kernel) {
  const key = `dage-nb:subshell:${kernel.id}`;
  const known = sessionStorage.getItem(key);
  const existing = known ? (await askControl(kernel, "list_subshell_request")).subshell_id : [];
  if (known && existing.includes(known)) return known;
  const { subshell_id } = await askControl(kernel, "create_subshell_request");
  sessionStorage.setItem(key, subshell_id);
  return subshell_id;
}

/** @param {{script: string, styles: string}} assets */
async function loadDashboard({ script, styles }) {
  const sheet = document.getElementById("dage-styles") ?? document.createElement("style");
  document.head.append(Object.assign(sheet, { id: "dage-styles", textContent: styles }));
  const address = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  try {
    return await import(address);
  } finally {
    URL.revokeObjectURL(address);
  }
}

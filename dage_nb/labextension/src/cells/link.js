// @ts-check
// Sends a notebook's cells to its own kernel, and hears what to show in their margins.
// jupyter/open_notebook/ is the other end.

import { readHeader } from "./header.js";

const PROTOCOL = 1;
const COMM = "dage-cells";
const TYPING_PAUSE_MS = 250;
const SERVE_MARGINS = `__import__("importlib").import_module("dage_nb.jupyter.magics")\
.magics_of(get_ipython()).serve_margins()`;
const SHARES = /%dage[ \t]+share\b/;
const MOST_CHARACTERS = 2_500_000; // the server closes the socket on a message over 10 MB

/**
 * @typedef {import("@jupyterlab/services").Kernel.IKernelConnection} Kernel
 * @typedef {import("@jupyterlab/notebook").NotebookPanel["context"]} Context
 *
 * @typedef {object} Offer the plain cells that a run which this cell started has stopped for
 * @property {string[]} cells their ids
 * @property {boolean} upTo "Run up to here" started it
 * @property {boolean} optional the flow reads nothing of them
 *
 * @typedef {object} Mark what the kernel knows of a cell; times are in seconds, by its clock
 * @property {string[]} [nodes]
 * @property {string} [problem]
 * @property {string} [node] the one that `status` and `reason` are of
 * @property {string} [status]
 * @property {string} [reason]
 * @property {string} [stale]
 * @property {boolean} [isSure] that it is stale; otherwise it only may change
 * @property {boolean} [leftOut] no run of the notebook includes it
 * @property {Offer} [offer]
 * @property {import("./preview.js").Neighbours} [neighbours] of a cell's only node
 * @property {boolean} [reused]
 * @property {number | null} [started]
 * @property {number | null} [ended]
 */

/** @type {WeakMap<Context, Link>} */
const links = new WeakMap();

/**
 * All views of one notebook share a link.
 * @param {Context} context
 */
export function linkOf(context) {
  const link = links.get(context) ?? new Link(context);
  links.set(context, link);
  return link;
}

/** Dispatches "marks" when they change. */
export class Link extends EventTarget {
  /** @type {Record<string, Mark>} by cell id */
  marks = {};
  #context;
  #page = Math.random().toString(36).slice(2);
  #revision = 0;
  #content = "";
  /** The revision that a request still in the queue carries. */
  #queued = -1;
  /** The revision that the comm last carried. */
  #sent = -1;
  #clockOffset = 0;
  #timer = 0;
  /** The kernel that has just ended was sending them, so its successor is asked to. */
  #hadMargins = false;
  /** @type {import("@jupyterlab/services").Kernel.IComm | null} */
  #comm = null;

  /** @param {Context} context */
  constructor(context) {
    super();
    this.#context = context;
    const session = context.sessionContext;
    session.kernelChanged.connect(() => this.#attach());
    session.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) {
        this.#hadMargins ||= this.#comm !== null;
        this.#reset();
      } else if (status === "idle" && this.#hadMargins) {
        this.#hadMargins = false;
        const content = { code: SERVE_MARGINS, silent: true, store_history: false };
        this.kernel?.requestExecute(content, true, { dage: this.report() });
      }
    });
    session.iopubMessage.connect((_, message) => this.#hear(message.content));
    const onEdit = () => {
      window.clearTimeout(this.#timer);
      this.#timer = window.setTimeout(() => this.#send(), TYPING_PAUSE_MS);
    };
    context.model.contentChanged.connect(onEdit);
    context.pathChanged.connect(onEdit);
    this.#attach();
  }

  get kernel() {
    return this.#context.sessionContext.session?.kernel ?? null;
  }

  /** The kernel's clock, in seconds. */
  get now() {
    return Date.now() / 1000 + this.#clockOffset;
  }

  /** The notebook as it is on the screen. */
  report() {
    const { path, model } = this.#context;
    const cells = model.sharedModel.cells.map((cell) => ({
      id: cell.getId(),
      source: cell.cell_type === "code" ? cell.getSource() : "",
      count: "execution_count" in cell ? cell.execution_count : null,
    }));
    const content = [path, ...cells.flatMap((cell) => [cell.id, cell.source])].join("\0");
    if (content !== this.#content) this.#revision++;
    this.#content = content;
    return { protocol: PROTOCOL, path, page: this.#page, revision: this.#revision, cells };
  }

  /**
   * The cells travel in the request that runs one. A message of their own could arrive later than
   * that, since comms may be on another subshell.
   */
  #attach() {
    this.#reset();
    const kernel = this.kernel;
    if (!kernel) return;
    const execute = kernel.requestExecute.bind(kernel);
    kernel.requestExecute = (content, disposeOnDone, metadata) => {
      const report = metadata?.cellId ? this.report() : null;
      if (!report || !this.#usesDage()) return execute(content, disposeOnDone, metadata);
      // Under Run All, only the cells that may load us or use the flow repeat the notebook.
      const isNeeded = content.code.includes("dage") && !readHeader(content.code);
      const isRepeat = report.revision === this.#queued && !isNeeded;
      const notebook = SHARES.test(content.code) ? this.#whole() : null;
      const dage = { ...report, cells: isRepeat ? [] : report.cells, notebook };
      const future = execute(content, disposeOnDone, { ...metadata, dage });
      if (!isRepeat) {
        this.#queued = report.revision;
        const answered = () => {
          this.#queued = -1;
        };
        future.done.then(answered, answered);
      }
      return future;
    };
    void this.#rejoin(kernel);
  }

  /** Has the margins judged again, though no cell has changed. */
  recheck() {
    this.#sent = -1;
    this.#send();
  }

  /** The notebook as it would be saved, for `share`. A large one goes without its outputs. */
  #whole() {
    const notebook = /** @type {any} */ (this.#context.model.toJSON());
    if (JSON.stringify(notebook).length <= MOST_CHARACTERS) return notebook;
    /** @param {any} cell */
    const slim = ({ outputs: _outputs, attachments: _attachments, ...cell }) => cell;
    return { ...notebook, metadata: {}, cells: notebook.cells.map(slim) };
  }

  #usesDage() {
    return this.#comm !== null || this.#content.includes("dage");
  }

  /**
   * After a reload, the kernel has been talking to an earlier page.
   * @param {Kernel} kernel
   */
  async #rejoin(kernel) {
    await this.#context.ready;
    this.report();
    if (!this.#usesDage()) return;
    const reply = await kernel.requestCommInfo({ target_name: COMM }).catch(() => null);
    const isOpen = reply?.content.status === "ok" && COMM in reply.content.comms;
    if (isOpen && kernel === this.kernel) this.#join();
  }

  #join() {
    const kernel = this.kernel;
    if (this.#comm || !kernel?.handleComms || kernel.hasComm(COMM)) return;
    this.#comm = kernel.createComm(COMM, COMM);
    this.#sent = -1;
    this.#send();
  }

  #send() {
    if (!this.#comm || this.#comm.isDisposed || !this.#context.isReady) return;
    const report = this.report();
    if (report.revision !== this.#sent) this.#comm.send(report);
    this.#sent = report.revision;
  }

  /** @param {any} content */
  #hear(content) {
    if (content.comm_id !== COMM || !content.data?.marks) return;
    this.#join();
    if (content.data.path !== this.#context.path) return;
    this.#clockOffset = content.data.now - Date.now() / 1000;
    this.#show(content.data.marks);
  }

  #reset() {
    this.#comm = null;
    this.#queued = -1;
    this.#show({});
  }

  /** @param {Record<string, Mark>} marks */
  #show(marks) {
    this.marks = marks;
    this.dispatchEvent(new Event("marks"));
  }
}

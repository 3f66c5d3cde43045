// @ts-check
// The line under a node's cell: its status and time in the margin, why it is stale, and buttons.

import { shared } from "../shared.js";
import { nodesOf, runUpTo, showResult } from "./actions.js";
import { linkOf } from "./link.js";

const { Widget } = await shared("@lumino/widgets");

/** @type {Record<string, [glyph: string, word: string]>} */
const LOOKS = {
  success: ["✓", "succeeded"],
  failed: ["✗", "failed"],
  cancelled: ["■", "cancelled"],
  skipped: ["⊘", "skipped"],
  waiting: ["‖", "waiting for you"],
  running: ["◔", "running"],
  pending: ["○", "queued"],
};

export class Margin extends Widget {
  #panel;
  #cell;
  #badge = element("span", "dage-margin-badge");
  #note = element("span", "dage-margin-note");
  #buttons;
  #ticking = 0;

  /**
   * @param {import("@jupyterlab/notebook").NotebookPanel} panel
   * @param {import("@jupyterlab/cells").CodeCell} cell
   */
  constructor(panel, cell) {
    super();
    this.#panel = panel;
    this.#cell = cell;
    this.addClass("dage-margin");
    this.#buttons = [
      button("Run up to here", () => runUpTo(panel, cell)),
      button("Last result", () => showResult(panel, cell)),
    ];
    this.node.append(this.#badge, this.#note, ...this.#buttons);
  }

  refresh() {
    window.clearTimeout(this.#ticking);
    if (this.isDisposed) return;
    const link = linkOf(this.#panel.context);
    const mark = link.marks[this.#cell.model.id] ?? {};
    const hasNodes = nodesOf(this.#panel, this.#cell).length > 0;
    this.setHidden(!hasNodes && !mark.problem);
    for (const one of this.#buttons) one.hidden = !hasNodes;
    const { state, badge, note } = withOmission(describe(mark, link.now), mark);
    if (state === "running" || state === "waiting") {
      this.#ticking = window.setTimeout(() => this.refresh(), 1000);
    }
    if (this.node.dataset.state !== state) this.node.dataset.state = state;
    if (this.#badge.textContent !== badge) this.#badge.textContent = badge;
    if (this.#note.textContent !== note) this.#note.textContent = this.#note.title = note;
  }
}

/**
 * @param {import("./link.js").Mark} mark
 * @param {number} now
 */
function describe(mark, now) {
  const { status, stale, problem } = mark;
  if (problem) return { state: "wrong", badge: "error", note: problem };
  if (!status) return { state: "none", badge: "", note: "" };
  const [glyph, word] = LOOKS[status];
  const isOver = Boolean(mark.ended);
  if (stale && isOver) {
    return { state: "stale", badge: mark.isSure ? "stale" : "may change", note: stale };
  }
  const time = mark.started && !mark.reused ? duration((mark.ended ?? now) - mark.started) : "";
  const who = status !== "success" && (mark.nodes?.length ?? 0) > 1 ? `${mark.node} ` : "";
  const why = status === "success" ? "" : mark.reason;
  const note = `${who}${mark.reused ? "reused" : word}${why ? `: ${why}` : ""}`;
  return { state: status, badge: `${glyph} ${time}`.trim(), note };
}

/**
 * @param {{state: string, badge: string, note: string}} look
 * @param {import("./link.js").Mark} mark
 */
function withOmission({ state, badge, note }, mark) {
  if (!mark.leftOut) return { state, badge, note };
  const omission = "no %dage run of this notebook includes it";
  if (state === "none") return { state: "left-out", badge: "left out", note: omission };
  return { state, badge, note: `${note} · ${omission}` };
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))}ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes}m ${Math.round(seconds) % 60}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 */
function element(tag, className) {
  return Object.assign(document.createElement(tag), { className });
}

/**
 * @param {string} label
 * @param {() => unknown} act
 */
export function button(label, act) {
  const made = element("button", "dage-cell-button");
  made.type = "button";
  made.textContent = label;
  made.dataset.lmSuppressShortcuts = "true"; // or Enter would edit the cell
  made.addEventListener("click", act);
  return made;
}

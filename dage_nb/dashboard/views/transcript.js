// @ts-check
// All that a node wrote, said, called and displayed. The page holds the latest of it, and fetches
// each hole from the stored run as it is scrolled into sight.

import { displayView } from "./displays.js";
import { problemNote, resultView, whenSeen } from "./reader.js";

const FETCHED_AT_ONCE = 50_000;
const TEXT_STREAMS = ["stdout", "stderr", "message"];

export class TranscriptView {
  element = h(".transcript");
  #app;
  #name;
  #scroller;
  /** @type {Entry[]} */
  #fetched = [];
  #isNew = true;

  /**
   * @param {Dashboard} app
   * @param {string} name
   * @param {HTMLElement} scroller
   */
  constructor(app, name, scroller) {
    this.#app = app;
    this.#name = name;
    this.#scroller = scroller;
  }

  /** Whether the transcript's start has yet to be fetched. */
  get lacksStart() {
    return this.#parts()[0]?.kind === "hole";
  }

  async goToStart() {
    const [{ id, end }] = this.#parts();
    if (this.lacksStart) await this.#fetch(id, Math.min(end, id + FETCHED_AT_ONCE));
    this.#draw();
    this.#scroller.scrollTop = 0;
    this.#app.redraw();
  }

  /** Follows the end, for a reader who is there. A result or a figure opens at its top. */
  render() {
    const scroller = this.#scroller;
    const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
    const endsInText = this.#draw();
    const follows = this.#isNew ? endsInText : wasAtEnd && (endsInText || scroller.scrollTop > 0);
    if (follows) scroller.scrollTop = scroller.scrollHeight;
    this.#isNew = false;
  }

  /** Tells whether it ends in something that is read from its end, as a log is. */
  #draw() {
    const node = this.#app.store.nodes.get(this.#name);
    if (!node) return false;
    /** @type {Block[]} */
    const blocks = this.#parts();
    const label = blocks.length ? "Result" : "";
    if (node.error) blocks.push({ id: "error", kind: "stderr", text: node.error });
    if (node.output && !node.resultTab) {
      blocks.push({ id: "result", kind: "result", text: node.output, label });
    }
    const nothing = node.ended ? "No output" : "No output yet";
    if (!blocks.length) blocks.push({ id: nothing, kind: "note", text: nothing });
    const keyOf = (/** @type {Block} */ block) => [
      block.kind,
      block.id,
      block.end,
      block.text.length,
    ];
    refillEach(this.element, blocks, keyOf, (block) => this.#build(node, block, blocks));
    const { kind } = blocks[blocks.length - 1];
    return !node.ended || !(kind === "result" || kind === "interactive" || kind.includes("/"));
  }

  /** The entries in order, with the neighbours from one stream joined, and the holes between. */
  #parts() {
    const log = this.#app.store.logs.get(this.#name) ?? { entries: [], end: 0 };
    const held = new Set(log.entries);
    /** @type {Entry[]} */
    const parts = [];
    let [reached, joinable] = [0, false];
    /** @param {number} end */
    const holeUpTo = (end) => {
      if (end > reached) parts.push({ id: reached, end, kind: "hole", text: "", label: "" });
    };
    for (const entry of [...this.#fetched, ...log.entries].sort((a, b) => a.id - b.id)) {
      if (entry.end <= reached) continue;
      holeUpTo(entry.id);
      const text =
        entry.id < reached ? [...entry.text].slice(reached - entry.id).join("") : entry.text;
      const last = parts.at(-1);
      // What was fetched stays apart, or each new line would redraw all of it.
      if (joinable && held.has(entry) && last?.kind === entry.kind) {
        Object.assign(last, { text: last.text + text, end: entry.end });
      } else parts.push({ ...entry, text });
      [reached, joinable] = [entry.end, held.has(entry) && TEXT_STREAMS.includes(entry.kind)];
    }
    holeUpTo(log.end);
    return parts;
  }

  /**
   * @param {NodeRecord} node
   * @param {Block} block
   * @param {Block[]} blocks
   */
  #build(node, block, blocks) {
    if (block.kind === "hole") return this.#hole(Number(block.id), block.end ?? 0);
    if (block.kind !== "result") {
      const withScripts = blocks.some(({ kind }) => kind === "interactive");
      return displayView(this.#app, node, block, withScripts) ?? logBlock(block);
    }
    const result = resultView(this.#app, node);
    if (!block.label) return result;
    const repeats = blocks.some(({ kind }) => kind === "text/html" || kind === "interactive");
    return h("details", { open: repeats ? null : "" }, h("summary", {}, block.label), result);
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  #hole(start, end) {
    const text = `Fetching ${number(end - start)} more characters from the stored run…`;
    const element = whenSeen(h(".note", {}, text), async () => {
      const scroller = this.#scroller;
      const frame = scroller.getBoundingClientRect();
      const upwards = element.getBoundingClientRect().top < frame.top + frame.height / 2;
      const first = upwards ? Math.max(start, end - FETCHED_AT_ONCE) : start;
      try {
        await this.#fetch(first, Math.min(end, first + FETCHED_AT_ONCE));
      } catch (problem) {
        return element.replaceChildren(problemNote(problem));
      }
      const fromBottom = scroller.scrollHeight - scroller.scrollTop;
      this.#draw();
      if (upwards) scroller.scrollTop = scroller.scrollHeight - fromBottom;
      this.#app.redraw();
    });
    return element;
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  async #fetch(start, end) {
    const { entries } = await this.#app.ask("log", this.#name, start, end);
    /** @type {Entry[]} */
    const found = entries.map(asEntry);
    if (!found.some((entry) => entry.text)) throw new Error("The stored run lacks this part.");
    this.#fetched.push(...found);
  }
}

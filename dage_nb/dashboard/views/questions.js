// @ts-check
// The cards of approvals and replans. One that has been answered keeps its place for as long as the
// pointer is in the dashboard, so that the next doesn't slide under it.

import { onceButton } from "./once.js";
import { trusted } from "./reader.js";

const LINGER_MS = 1500;
/** @type {Record<string, string>} */
const OUTCOMES = { approve: "Approved", reject: "Rejected", edit: "Sent" };

export class Questions {
  element = h(".questions");
  #app;
  /** @type {QuestionCard[]} */
  #cards = [];
  /** @type {string | null} */
  #run = null;

  /** @param {Dashboard} app */
  constructor(app) {
    this.#app = app;
  }

  render() {
    const { run } = this.#app.store;
    const open = new Map(run.questions.map((question) => [keyOfQuestion(question), question]));
    for (const card of this.#cards) {
      if (!open.delete(keyOfQuestion(card.question))) card.settle();
    }
    for (const question of open.values()) this.#place(new QuestionCard(this.#app, question));
    const stay = run.id === this.#run;
    const hovered = this.#app.element.matches(":hover");
    this.#run = run.id;
    for (const card of this.#cards) {
      if (!card.settledAt) card.render();
      else if (!stay || (!hovered && Date.now() - card.settledAt >= LINGER_MS)) this.#drop(card);
    }
  }

  /** @param {QuestionCard} card */
  #place(card) {
    const settled = this.#cards.filter((other) => other.settledAt);
    const former = settled.find((other) => other.question.node === card.question.node);
    const slot = former ?? settled[0];
    this.#cards.push(card);
    this.element.insertBefore(card.element, slot?.element ?? null);
    if (slot) this.#drop(slot, card.element);
  }

  /** @param {QuestionCard} card */
  #drop(card, heir = this.#app.element) {
    if (card.element.contains(document.activeElement)) heir.focus({ preventScroll: true });
    card.element.remove();
    this.#cards = this.#cards.filter((other) => other !== card);
  }
}

/** An approval, or a replan to confirm. Editing changes the replan's YAML, or adds a note. */
class QuestionCard {
  settledAt = 0;
  #app;
  #editing = false;
  #decision = "";
  #body = h("div");
  #buttons = h(".buttons");
  #editor;

  /**
   * @param {Dashboard} app
   * @param {Question} question
   */
  constructor(app, question) {
    const { node, text, html, proposal, edit } = question;
    const title = proposal ? "Change of plan" : "Approval";
    this.#app = app;
    this.question = question;
    const field = {
      "aria-label": proposal ? "Proposed change" : "Note",
      "data-lm-suppress-shortcuts": true,
      spellcheck: false,
      rows: Math.min(14, Math.max(3, (edit || proposal).split("\n").length + 1)),
      placeholder: proposal ? "" : "Your note becomes this node's output. Ctrl+Enter sends it.",
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#answer("edit");
      },
    };
    this.#editor = /** @type {HTMLTextAreaElement} */ (h("textarea.text", field, edit || proposal));
    const asWritten = h("details", {}, h("summary", {}, "As written"), h(".text", {}, text));
    this.element = h(
      "section.card",
      { "data-tone": "waiting", "aria-label": `${title}: ${node}`, tabindex: -1 },
      h(".bar-row", {}, h(".title", {}, h("b.toned", {}, title), nameLink(app, node))),
      h(".question", { tabindex: 0 }, html ? [trusted(".markdown", html), asWritten] : text),
      this.#body,
      this.#buttons,
    );
  }

  render() {
    const { canControl, problem, store } = this.#app;
    const { proposal_html } = this.question;
    if (problem) this.#decision = ""; // it did not arrive, and may be given again
    refill(this.#body, this.#editing, () =>
      this.#editing ? this.#editor : proposal_html && trusted(".text.well", proposal_html),
    );
    const hadFocus = this.#buttons.contains(document.activeElement);
    refill(this.#buttons, [this.#editing, this.#decision, canControl, store.obstacle], () => {
      if (this.#decision) return h("span.soft", { role: "status" }, "Sending…");
      return canControl ? this.#choices() : h("span.soft", {}, store.obstacle);
    });
    if (hadFocus && !this.element.contains(document.activeElement)) {
      (this.#editing && !this.#decision ? this.#editor : this.element).focus({
        preventScroll: true,
      });
    }
  }

  /** The question is no longer open, whoever or whatever closed it. */
  settle() {
    if (this.settledAt) return;
    this.settledAt = Date.now();
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.style.height = `${this.element.offsetHeight}px`;
    this.element.classList.add("dage-settled");
    this.element.removeAttribute("aria-label");
    this.#editor.replaceWith(h(".text.well", {}, this.#editor.value));
    const outcome = OUTCOMES[this.#decision] ?? "No longer waiting";
    this.#buttons.replaceChildren(h("b", { role: "status" }, outcome));
    setTimeout(() => this.#app.redraw(), LINGER_MS);
  }

  #choices() {
    /** @param {boolean} editing */
    const turnTo = (editing) => () => {
      this.#editing = editing;
      this.render();
      if (editing) this.#editor.focus();
    };
    if (this.#editing) {
      return [
        onceButton(".button.primary", "Send", () => this.#answer("edit")),
        button(".button", "Back", turnTo(false)),
      ];
    }
    return [
      onceButton(".button.primary", "Approve", () => this.#answer("approve")),
      onceButton(".button", "Reject", () => this.#answer("reject")),
      button(".button", "Edit", turnTo(true)),
    ];
  }

  /** @param {string} decision */
  #answer(decision) {
    if (this.#decision || !this.#app.canControl) return;
    const { node, asked } = this.question;
    const note = decision === "edit" ? this.#editor.value : "";
    this.#app.send({ kind: "answer", node, decision, note, asked });
    this.#decision = decision;
    this.render();
  }
}

/** @param {Question} question */
function keyOfQuestion({ node, asked }) {
  return `${asked} ${node}`;
}

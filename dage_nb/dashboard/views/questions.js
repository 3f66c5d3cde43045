// @ts-check
// The cards of approvals and replans. One that has been answered keeps its place for as long as the
// pointer is in the dashboard, so that the next doesn't slide under it.

import { diffView } from "./diff.js";
import { onceButton } from "./once.js";
import { trusted } from "./reader.js";

const LINGER_MS = 1500;
/** @type {Record<string, string>} */
const OUTCOMES = { approve: "Approved", reject: "Rejected", edit: "Sent", revise: "Sent back" };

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

/**
 * An approval, a review of work, or a replan to confirm. Its editor holds the approval's note, the
 * review's message to an agent, or the replan's YAML.
 */
class QuestionCard {
  settledAt = 0;
  #app;
  #editing = false;
  #decision = "";
  #body = h("div");
  #buttons = h(".buttons");
  #editor;
  #agent;

  /**
   * @param {Dashboard} app
   * @param {Question} question
   */
  constructor(app, question) {
    const { node, text, html, proposal, edit, review } = question;
    const title = proposal ? "Change of plan" : review ? "Review" : "Approval";
    const purpose = review ? "Say what should change." : "Your note becomes this node's output.";
    this.#app = app;
    this.question = question;
    const field = {
      "aria-label": proposal ? "Proposed change" : "Note",
      "data-lm-suppress-shortcuts": true,
      spellcheck: false,
      rows: Math.min(14, Math.max(3, (edit || proposal).split("\n").length + 1)),
      placeholder: proposal ? "" : `${purpose} Ctrl+Enter sends it.`,
      oninput: () => this.#keepDraft(),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#sendText();
      },
    };
    this.#editor = /** @type {HTMLTextAreaElement} */ (h("textarea.text", field, edit || proposal));
    const agents = (review?.agents ?? []).map((name) => h("option", { value: name }, name));
    const picker = { "aria-label": "Agent", "data-lm-suppress-shortcuts": true };
    this.#agent = /** @type {HTMLSelectElement} */ (h("select", picker, agents));
    this.#agent.selectedIndex = agents.length - 1;
    this.#agent.addEventListener("change", () => this.#keepDraft());
    this.#restoreDraft();
    const asWritten = h("details", {}, h("summary", {}, "As written"), h(".text", {}, text));
    this.element = h(
      "section.card",
      { "data-tone": "waiting", "aria-label": `${title}: ${node}`, tabindex: -1 },
      h(".bar-row", {}, h(".title", {}, h("b.toned", {}, title), nameLink(app, node))),
      h(".question", { tabindex: 0 }, html ? [trusted(".markdown", html), asWritten] : text),
      review && reviewedWork(app, node, review, question.credits),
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
    this.element.style.height = `${this.element.getBoundingClientRect().height}px`;
    this.element.classList.add("dage-settled");
    this.element.removeAttribute("aria-label");
    this.#editor.replaceWith(h(".text.well", {}, this.#editor.value));
    const outcome = OUTCOMES[this.#decision] ?? "No longer waiting";
    this.#buttons.replaceChildren(h("b", { role: "status" }, outcome));
    setTimeout(() => this.#app.redraw(), LINGER_MS);
  }

  /** One for each node of a run, so that a review which asks again still knows its agent. */
  get #draftKey() {
    return `dage-draft ${this.#app.store.run.id} ${this.question.node}`;
  }

  /** It outlasts a reload, and the tab's end takes it away. */
  #keepDraft() {
    const note = this.#editing && !this.#decision ? this.#editor.value : null;
    const draft = { note, agent: this.#agent.value };
    storage()?.setItem(this.#draftKey, JSON.stringify(draft));
  }

  #restoreDraft() {
    const { note, agent } = JSON.parse(storage()?.getItem(this.#draftKey) ?? "{}");
    if (this.question.review?.agents.includes(agent)) this.#agent.value = agent;
    if (typeof note !== "string") return;
    this.#editor.value = note;
    this.#editing = true;
  }

  #choices() {
    const { proposal, review } = this.question;
    /** @param {boolean} editing */
    const turnTo = (editing) => () => {
      this.#editing = editing;
      this.#keepDraft();
      this.render();
      if (editing) this.#editor.focus();
    };
    if (this.#editing) {
      return [
        onceButton(".button.primary", proposal || review ? "Send" : "Approve with this note", () =>
          this.#sendText(),
        ),
        review && h("label.soft", {}, "to ", this.#agent),
        review && onceButton(".button", "Reject with this note", () => this.#answer("reject")),
        button(".button", "Back", turnTo(false)),
      ];
    }
    return [
      onceButton(".button.primary", "Approve", () => this.#answer("approve")),
      onceButton(".button", review ? "Reject and undo" : "Reject", () => this.#answer("reject")),
      review
        ? review.agents.length > 0 && button(".button", "Revise…", turnTo(true))
        : button(".button", proposal ? "Edit" : "Approve with a note…", turnTo(true)),
    ];
  }

  #sendText() {
    this.#answer(this.question.review ? "revise" : "edit");
  }

  /** @param {string} decision */
  #answer(decision) {
    if (this.#decision || !this.#app.canControl) return;
    const { node, asked } = this.question;
    const note = this.#editing ? this.#editor.value : "";
    this.#app.send({ kind: "answer", node, decision, note, asked, agent: this.#agent.value });
    this.#decision = decision;
    this.#keepDraft();
    this.render();
  }
}

/**
 * The gates' results and the diff that a review asks about.
 * @param {Dashboard} app
 * @param {string} node
 * @param {NonNullable<Question["review"]>} review
 * @param {string[]} credits
 */
function reviewedWork(app, node, { gates }, credits) {
  const results = gates.map((gate) =>
    h(
      ".chips",
      { "data-status": gate.status },
      icon(gate.status),
      nameLink(app, gate.node),
      h("span.soft", {}, gate.reason || (gate.status === "success" ? "passed" : gate.status)),
    ),
  );
  return [
    labelled("Gates", results.length ? results : h("span.soft", {}, "No gate checked this work")),
    credits.length > 0 &&
      labelled(
        "Changes",
        credits.map((line) => h("div.soft", {}, line)),
      ),
    h(".combined", {}, diffView(app, { review: node })),
  ];
}

/** None in a sandboxed frame. */
function storage() {
  try {
    return window.sessionStorage;
  } catch {
    return null;
  }
}

/** @param {Question} question */
function keyOfQuestion({ node, asked }) {
  return `${asked} ${node}`;
}

// All about the selected node.

const SOURCE_NAMES = { agent: "Prompt", llm: "Prompt", shell: "Command", python: "Code", approval: "Question" };

class Panel {
  #app;
  #title = h(".title");
  #facts = h("span.soft");
  #actions = h(".actions");
  #cause = h(".cause");
  #tabs = h(".tabs", { role: "tablist" });
  #body = h(".body", { role: "tabpanel", tabindex: 0 });
  #tools = h(".actions");
  #showing = "";
  #page = null;
  #transcript = null;
  #expanded = false;
  tab = null; // the one chosen, if any
  element = h(
    "section.panel",
    {
      "aria-label": "Selected node",
      onkeydown: (event) => event.key === "Escape" && this.#expand(false),
    },
    h(".bar-row", {}, this.#title, this.#facts, this.#actions),
    this.#cause,
    h(".tab-row", {}, this.#tabs, this.#tools),
    this.#body,
  );

  constructor(app) {
    this.#app = app;
  }

  render() {
    const app = this.#app;
    const { store } = app;
    const node = store.node(app.selected);
    this.element.hidden = !node;
    this.#expanded &&= Boolean(node);
    this.element.popover = this.#expanded ? "manual" : null;
    if (this.#expanded && this.element.isConnected) this.element.togglePopover(true);
    if (!node) return;

    const { name, status } = node;
    refill(this.#title, [name, status], () => [icon(status), h("b.clip", { title: name }, name)]);
    const role = node.role !== "produce" && node.role;
    const elapsed = !node.ended && node.started && stopwatch(store.now - node.started);
    const kind = [node.kind, role].filter(Boolean).join(" ");
    const optional = node.optional && "optional";
    setText(this.#facts, dotted(kind, optional, status, node.mark, elapsed, node.facts));
    const canUnfold = store.drawings.has(name);
    const hasCard = store.run.failures.some((failure) => failure.node === name);
    const canRerun = app.canRerun && !hasCard;
    const canGo = "dageCells" in document.body.dataset && app.link.inNotebook && !node.parent;
    refill(this.#actions, [name, canUnfold, canRerun, canGo], () => [
      canGo && store.run.hasCells && button(".button", "Go to cell", () => this.#goToCell(name)),
      canUnfold && button(".button", "Unfold", () => app.unfold(name)),
      canRerun && rerunButton(app, name),
      button(".quiet", "×", () => app.select(null), { "aria-label": "Close", title: "Close" }),
    ]);
    const blocked = hasCard ? [] : store.blockedBy(name);
    const reason = !hasCard && node.reason;
    refill(this.#cause, [name, node.item, reason, node.blockedBy, blocked], () => [
      node.item && labelled("Value", h(".text.command", {}, node.item)),
      reason && h("div", {}, reason),
      node.blockedBy && chipRow(app, "Blocked by", [node.blockedBy]),
      blocked.length && chipRow(app, "Blocked", blocked.slice(0, 12), blocked.length),
    ]);

    const tabs = {
      ...(node.resultTab && { result: node.resultTab }),
      output: node.prose && node.resultTab ? "Transcript" : "Output",
      ...(node.source && { source: SOURCE_NAMES[node.type] ?? "Source" }),
      ...(node.fileCount && { diff: `Changes (${number(node.fileCount)})` }),
    };
    const idle = node.source && !node.started && !node.output;
    const shows = store.entries(name).some(({ kind }) => kind.includes("/") || kind === "interactive");
    const usual = idle ? "source" : shows || status === "failed" ? "output" : Object.keys(tabs)[0];
    const tab = this.tab in tabs ? this.tab : usual;
    renderTabs(this.#tabs, tabs, tab, (chosen) => {
      this.tab = chosen;
      app.redraw();
    });
    this.#fill(node, tab);
    this.#renderTools(node, tab);
  }

  #goToCell(node) {
    this.#expand(false);
    const detail = { node, notebook: this.#app.link.notebookPath };
    this.element.dispatchEvent(new CustomEvent("dage:go-to-cell", { bubbles: true, detail }));
  }

  #expand(expanded) {
    if (expanded === this.#expanded) return;
    this.#expanded = expanded;
    this.render();
    this.#body.focus({ preventScroll: true });
  }

  #renderTools(node, tab) {
    const app = this.#app;
    const lacksStart = tab === "output" && this.#transcript?.lacksStart;
    const canCopy = node.ended && (tab === "result" || (tab === "output" && !node.resultTab));
    const hasOutput = node.output || (node.type === "shell" && app.store.logs.get(node.name)?.end);
    const toStart = () => this.#transcript.goToStart().catch(({ message }) => app.report(message));
    const basis = [this.#showing, lacksStart, canCopy, Boolean(hasOutput), this.#expanded];
    refill(this.#tools, basis, () => [
      lacksStart && button(".quiet", "To the start", toStart),
      canCopy && hasOutput && copyButton(app, () => resultText(app, app.store.node(node.name))),
      button(".quiet", this.#expanded ? "Shrink" : "Fill the window", () =>
        this.#expand(!this.#expanded),
      ),
    ]);
  }

  #fill(node, tab) {
    const app = this.#app;
    const { store } = app;
    const body = this.#body;
    const isHeld = store.nodes.has(node.name);
    const showing = JSON.stringify([store.run.id, node.name, tab, isHeld]);
    if (showing !== this.#showing) {
      this.#transcript = tab === "output" && isHeld ? new TranscriptView(app, node.name, body) : null;
      body.replaceChildren((this.#page = this.#transcript?.element ?? h("")));
      body.scrollTop = 0;
      if (!isHeld) this.#askFor(node, this.#page);
    }
    this.#showing = showing;
    const page = this.#page;

    this.#transcript?.render();
    if (tab === "result") refill(page, node.ended, () => resultView(app, node));
    if (tab === "source") refill(page, [node.source, node.resolved], () => sourceView(app, node));
    if (tab === "diff") {
      refill(page, [node.changed, node.branch], () => [
        node.branch && h(".note", {}, `Not merged. The work is on the branch ${node.branch}`),
        diffView(app, [node.name]),
      ]);
    }
  }

  /** The page has only a row for a node that is not drawn. */
  #askFor({ name, said }, page) {
    page.append(h(".text", {}, said));
    this.#app.ask("draw", name).catch((problem) => page.append(problemNote(problem)));
  }
}

function renderTabs(element, labels, current, choose) {
  const tabs = Object.entries(labels);
  const build = ([key, label]) => button(".tab", label, () => choose(key), { role: "tab" });
  refillEach(element, tabs, (tab) => tab, build);
  tabs.forEach(([key], i) => element.children[i].setAttribute("aria-selected", key === current));
}

function chipRow(app, label, names, total = names.length) {
  const more =
    total > names.length && h("span.soft", {}, `and ${number(total - names.length)} more`);
  return labelled(
    label,
    h(
      ".chips",
      {},
      names.map((name) => chip(app, name)),
      more,
    ),
  );
}

function labelled(label, ...content) {
  return h(".labelled", {}, h("span.soft", {}, label), h("div", {}, content));
}

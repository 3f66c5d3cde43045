// All about the selected node.

const SOURCE_NAMES = { agent: "Prompt", shell: "Command", python: "Code", approval: "Question" };
const MOST_CHIPS = 40;

class Panel {
  #app;
  #title = h(".title");
  #facts = h("span.soft");
  #actions = h(".actions");
  #cause = h(".cause");
  #tabs = h(".tabs", { role: "tablist" });
  #body = h(".body", { role: "tabpanel", tabindex: 0 });
  #showing = "";
  #page = null;
  tab = null; // the one chosen, if any
  element = h(
    "section.panel",
    { "aria-label": "Selected node" },
    h(".bar-row", {}, this.#title, this.#facts, this.#actions),
    this.#cause,
    this.#tabs,
    this.#body,
  );

  constructor(app) {
    this.#app = app;
  }

  render() {
    const app = this.#app;
    const { store } = app;
    const node = store.nodes.get(app.selected);
    this.element.hidden = !node;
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
    refill(this.#actions, [name, canUnfold, canRerun], () => [
      canUnfold && button(".button", "Unfold", () => app.unfold(name)),
      canRerun && button(".button", "Re-run from here", () => app.rerun(name)),
      button(".quiet", "×", () => app.select(null), { "aria-label": "Close", title: "Close" }),
    ]);
    this.#cause.hidden = hasCard;
    const blocked = store.blockedBy(name);
    refill(this.#cause, [name, node.reason, node.blockedBy, blocked], () => [
      node.reason && h("div", {}, node.reason),
      node.blockedBy && chipRow(app, "Blocked by", [node.blockedBy]),
      blocked.length && chipRow(app, "Blocked", blocked.slice(0, 12), blocked.length),
    ]);

    const tabs = {
      ...(canUnfold && { items: node.kind === "map" ? "Items" : "Nodes" }),
      output: "Output",
      ...(node.source && { source: SOURCE_NAMES[node.type] ?? "Source" }),
      ...(node.files && { diff: `Changes (${number(node.fileCount)})` }),
    };
    const idle = node.source && !node.started && !node.output;
    const tab = this.tab in tabs ? this.tab : idle && !canUnfold ? "source" : Object.keys(tabs)[0];
    renderTabs(this.#tabs, tabs, tab, (chosen) => {
      this.tab = chosen;
      app.redraw();
    });
    this.#fill(node, tab);
  }

  #fill(node, tab) {
    const { store } = this.#app;
    const body = this.#body;
    const showing = JSON.stringify([store.run.id, node.name, tab]);
    const fresh = showing !== this.#showing;
    if (fresh) body.replaceChildren((this.#page = h("")));
    this.#showing = showing;
    const page = this.#page;

    if (tab === "output") {
      const atEnd = body.scrollHeight - body.scrollTop - body.clientHeight < 24;
      const blocks = logBlocks(store, node);
      const nothing = node.ended ? "No output" : "No output yet";
      if (!blocks.length) blocks.push({ id: nothing, kind: "note", text: nothing });
      refillEach(page, blocks, (block) => [block.id, block.text.length], logBlock);
      if (fresh || atEnd) body.scrollTop = body.scrollHeight;
      return;
    }
    if (fresh) body.scrollTop = 0;
    if (tab === "diff") refill(page, [node.diff, node.branch], () => diffView(node));
    if (tab === "source") refill(page, [node.source, node.resolved], () => sourceView(node));
    if (tab === "items") this.#fillItems(page, node);
  }

  #fillItems(page, node) {
    const app = this.#app;
    const rank = ({ status }) => ["running", "waiting", "failed"].indexOf(status);
    const members = app.store.members(node.name);
    const urgent = new Set(members.toSorted((a, b) => rank(b) - rank(a)).slice(0, MOST_CHIPS));
    const shown = members.filter((member) => urgent.has(member));
    const rest = Object.values(node.counts ?? {}).reduce((sum, n) => sum + n, -shown.length);
    page.className = "dage-chips";
    refillEach(
      page,
      rest > 0 ? [...shown, { rest }] : shown,
      (item) => [item.name, item.status, item.rest],
      (item) => (item.rest ? h("span.soft", {}, `and ${number(rest)} more`) : chip(app, item.name)),
    );
  }
}

function sourceView({ source, resolved }) {
  return [
    h(".text", {}, resolved ?? source),
    resolved && h("details", {}, h("summary", {}, "As written"), h(".text", {}, source)),
  ];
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

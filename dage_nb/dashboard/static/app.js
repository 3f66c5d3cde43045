// One dashboard on the page. What is selected, unfolded or searched for is kept here, so that
// looking around works while the kernel is busy, and without one.

class App {
  selected = null;
  group = null; // the unfolded map or sub-flow
  table = null; // the group whose nodes are listed
  matches = null;
  problem = "";
  #view = "graph";
  #changed = new Set();
  #frame = 0;
  #clock = 0;

  #header = new Header(this);
  #graph = new Graph(this);
  #timeline = new Timeline(this);
  #panel = new Panel(this);
  #table = new Table(this);
  #questions = new Questions(this);
  #changes = new Changes(this);
  #searches = new Searches(this);
  #rerunPrompt = new RerunPrompt(this);
  #notices = h(".notices");
  #failures = h("");
  #next = h(".next");
  #activity = h(".activity");
  #legend = h(".legend");
  #views = h(".tabs", { role: "tablist" });
  #trail = h("nav.trail", { "aria-label": "Unfolded groups" });
  #found = h("span.soft");
  #search = h("input", {
    type: "search",
    placeholder: "Find",
    "aria-label": "Find a node",
    "data-lm-suppress-shortcuts": true,
    oninput: () => this.redraw(),
    onkeydown: (event) => event.key === "Enter" && this.#selectNextMatch(),
  });
  #zoom = h(
    ".zoom",
    {},
    button(".quiet", "−", () => this.#graph.zoom(-1), {
      "aria-label": "Zoom out",
      title: "Zoom out",
    }),
    button(".quiet", "+", () => this.#graph.zoom(1), { "aria-label": "Zoom in", title: "Zoom in" }),
    button(".quiet", "Fit", () => this.#graph.fit()),
  );
  element = h(
    "",
    {
      class: "dage tex2jax_ignore mathjax_ignore", // "${...}" is no formula
      tabindex: -1,
      onkeydown: (event) => keepKeys(event, this.store.going),
      onpointermove: notePointer,
      onpointerleave: () => this.redraw(),
    },
    this.#header.element,
    this.#questions.element,
    this.#notices,
    h(".toolbar", {}, this.#views, this.#trail, this.#found, this.#search, this.#zoom),
    this.#graph.element,
    this.#legend,
    this.#timeline.element,
    this.#searches.element,
    this.#table.element,
    this.#activity,
    this.#panel.element,
    this.#failures,
    this.#changes.element,
    this.#next,
  );

  /** `link` is {store, runs, send, ask}: the cell's own run, and the way to its kernel. */
  constructor(link) {
    this.link = link;
    this.store = link.store;
    link.store.listeners.add(this.#onChange);
    this.redraw();
  }

  get canControl() {
    return this.store.connected && !this.store.obstacle;
  }

  get canRerun() {
    return this.canControl && this.store.canRerun && Boolean(this.store.run.ended);
  }

  get #address() {
    return { run: this.store.run.id, picked: this.store !== this.link.store };
  }

  send(message) {
    this.report("");
    this.link.send({ ...this.#address, ...message });
  }

  ask(...request) {
    return this.link.ask(request, this.#address);
  }

  rerun(names, pressed) {
    this.report("");
    this.#rerunPrompt.open(names, pressed);
  }

  /** Asks for another run, or with "" goes back to the cell's own. */
  open(id) {
    this.send({ kind: "open", pick: id });
    if (!id) this.link.showOwnRun();
  }

  showRun(store) {
    this.store.listeners.delete(this.#onChange);
    this.store = store;
    store.listeners.add(this.#onChange);
    this.#onChange([...store.nodes.keys()]);
  }

  report(problem) {
    this.problem = problem;
    this.redraw();
  }

  select(name, tab = null) {
    const { store } = this;
    const node = store.node(name);
    const holder = store.node(node?.group);
    const isItem = holder?.expands === "map";
    // An item shows in its map's table, and the graph stays folded.
    if (node && !(isItem && this.group === holder.name)) {
      this.group = (isItem ? holder : node).group ?? null;
    }
    const unfolded = store.node(this.group)?.expands === "map" ? this.group : null;
    const isGroup = store.rows.has(name) || node?.expands === "map";
    this.table = isItem ? holder.name : isGroup ? name : unfolded;
    this.#panel.tab = tab ?? this.#panel.tab;
    this.selectRow(node ? name : null);
  }

  /** Selects a node, and leaves the graph and the table on the groups that they show. */
  selectRow(name) {
    this.selected = name;
    this.#render();
    this.#table.reveal(name);
    for (const each of this.store.lineage(name)) this.#graph.reveal(each);
  }

  unfold(name) {
    if (name === null || !this.store.drawings.has(name)) return;
    this.group = name;
    this.select(null);
  }

  fold() {
    this.select(this.group);
  }

  focusSearch() {
    this.#search.focus();
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.#render());
  }

  dispose() {
    this.store.listeners.delete(this.#onChange);
    clearTimeout(this.#clock);
    cancelAnimationFrame(this.#frame);
    this.element.remove();
  }

  #onChange = (names) => {
    for (const name of names) this.#changed.add(name);
    this.redraw();
  };

  #selectNextMatch() {
    this.#renderToolbar(); // Enter can come before the frame that follows the typing
    const matches = this.matches ?? [];
    if (matches.length) this.select(matches[(matches.indexOf(this.selected) + 1) % matches.length]);
  }

  #render() {
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#clock);
    this.#frame = 0;
    const { store, canRerun } = this;
    const { run } = store;
    const hadFocus = this.element.contains(document.activeElement);
    if (!store.nodes.has(this.group)) this.group = null;
    this.element.dataset.run = run.id ?? "";
    this.element.classList.toggle("dage-going", store.going);

    this.#header.render();
    const notices = [
      ["failed", this.problem],
      ...run.notes.map((text) => ["running", text]),
      ...[...new Set(run.warnings)].map((text) => ["waiting", text]),
    ];
    refillEach(
      this.#notices,
      notices.filter(([, text]) => text),
      (each) => each,
      notice,
    );
    this.#questions.render();
    this.#renderToolbar();
    this.#renderPicture();
    this.#searches.render();
    this.#table.render(this.table);
    renderActivity(this.#activity, this);
    this.#rerunPrompt.render();
    this.#panel.render();
    const failureKey = (failure) => [failure, canRerun, failure.node === this.selected];
    refillEach(this.#failures, run.failures, failureKey, (each) => failureCard(this, each));
    refill(this.#next, [run.other_failures, run.stale, run.resume], () => nextSteps(this, run));
    this.#changes.render();
    guardMovedButtons(this.element);
    // Or the next key would go to the notebook.
    if (hadFocus && !this.element.contains(document.activeElement)) {
      this.element.focus({ preventScroll: true });
    }

    if (store.going) this.#clock = setTimeout(() => this.redraw(), 500);
  }

  #renderToolbar() {
    const { store } = this;
    const views = { graph: "Graph", ...(store.run.started && { timeline: "Timeline" }) };
    if (!(this.#view in views)) this.#view = "graph";
    renderTabs(this.#views, views, this.#view, (view) => {
      this.#view = view;
      this.redraw();
    });
    const trail = store.lineage(this.group).reverse();
    const back = (label, inner) => [button(".link.clip", label, () => this.select(inner)), "›"];
    refill(this.#trail, trail, () => [
      trail.map((inner, depth) => back(trail[depth - 1] ?? "Flow", inner)),
      trail.length && h("b.clip", {}, store.label(trail.at(-1))),
    ]);
    const query = this.#search.value.trim().toLowerCase();
    this.matches = query ? store.find(query) : null;
    setText(this.#found, query ? `${number(this.matches.length)} found` : "");
  }

  #renderPicture() {
    const { store, group } = this;
    const isGraph = this.#view === "graph";
    this.#graph.element.hidden = this.#legend.hidden = this.#zoom.hidden = !isGraph;
    this.#timeline.element.hidden = isGraph;
    const running = store.where((node) => node.status === "running").map((node) => node.name);
    this.#graph.render([...this.#changed, ...running]);
    this.#changed.clear();
    const counts = (store.nodes.get(group) ?? store.run).counts;
    refill(this.#legend, [store.run.id, group, counts], () => legend(store, group));
    if (!isGraph) this.#timeline.render();
  }
}

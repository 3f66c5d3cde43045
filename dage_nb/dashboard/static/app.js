// One dashboard on the page. What is selected, unfolded or searched for is kept here, so that
// looking around works while the kernel is busy, and without one.

class App {
  selected = null;
  group = null; // the unfolded map or sub-flow
  matches = null;
  #view = "graph";
  #problem = "";
  #changed = new Set();
  #frame = 0;
  #clock = 0;

  #header = new Header(this);
  #graph = new Graph(this);
  #timeline = new Timeline(this);
  #panel = new Panel(this);
  #notices = h(".notices");
  #questions = h("");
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
      // Keeps plain keys from the notebook, where "dd" would delete the cell.
      onkeydown: (event) => isChord(event) || event.stopPropagation(),
    },
    this.#header.element,
    this.#notices,
    this.#questions,
    h(".toolbar", {}, this.#views, this.#trail, this.#found, this.#search, this.#zoom),
    this.#graph.element,
    this.#legend,
    this.#timeline.element,
    this.#activity,
    this.#panel.element,
    this.#failures,
    this.#next,
  );

  /** `link` is {store, runs, controls, send}: the cell's own run, and the way to its kernel. */
  constructor(link) {
    this.link = link;
    this.store = link.store;
    link.store.listeners.add(this.#onChange);
    this.redraw();
  }

  get canControl() {
    return this.link.controls && this.store.connected;
  }

  get canRerun() {
    return this.canControl && Boolean(this.store.run.ended);
  }

  send(message) {
    this.report("");
    this.link.send({ run: this.link.store.run.id, ...message });
  }

  rerun(name) {
    this.send({ kind: "rerun", node: name });
  }

  /** Asks for a stored run, or with "" goes back to the cell's own. */
  open(id) {
    if (id) this.send({ kind: "open", run: id });
    else this.showRun(this.link.store);
  }

  showRun(store) {
    this.store = store;
    this.#onChange([...store.nodes.keys()]);
  }

  report(problem) {
    this.#problem = problem;
    this.redraw();
  }

  select(name, tab = null) {
    const node = this.store.nodes.get(name);
    this.selected = node ? name : null;
    if (node) this.group = node.group ?? null;
    this.#panel.tab = tab ?? this.#panel.tab;
    this.#render();
    this.#graph.reveal(name);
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
    this.link.store.listeners.delete(this.#onChange);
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
    const { store, canControl, canRerun } = this;
    const { run } = store;
    if (!store.nodes.has(this.group)) this.group = null;
    this.element.classList.toggle("dage-going", store.going);

    this.#header.render();
    const notices = [
      ["failed", this.#problem],
      ["running", run.banner],
      ...[...new Set(run.warnings)].map((text) => ["waiting", text]),
    ];
    refillEach(
      this.#notices,
      notices.filter(([, text]) => text),
      (each) => each,
      notice,
    );
    const questionKey = (question) => [question, canControl, this.#problem];
    refillEach(this.#questions, run.questions, questionKey, (each) => questionCard(this, each));
    this.#renderToolbar();
    this.#renderPicture();
    renderActivity(this.#activity, this);
    this.#panel.render();
    const failureKey = (failure) => [failure, canRerun, failure.node === this.selected];
    refillEach(this.#failures, run.failures, failureKey, (each) => failureCard(this, each));
    refill(this.#next, [run.other_failures, run.stale, run.resume], () => nextSteps(this, run));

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
      trail.length && h("b.clip", {}, trail.at(-1)),
    ]);
    const query = this.#search.value.trim().toLowerCase();
    const matching = (name) => name.toLowerCase().includes(query);
    this.matches = query ? [...store.nodes.keys()].filter(matching) : null;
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

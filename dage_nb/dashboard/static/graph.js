// The graph of one group. The kernel draws it once for each shape; this only restyles it.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_STEP = 1.3;
const MOST_IN_DETAIL = 300; // a larger graph starts as an overview, and nothing in it spins

class Graph {
  #app;
  #drawing = null;
  #group = null;
  #shapes = new Map();
  #edges = [];
  #emphasis = "";
  #followed = null;

  constructor(app) {
    this.#app = app;
    const nameAt = (event) => event.target.closest("[data-node]")?.dataset.node ?? null;
    const attributes = {
      tabindex: 0,
      role: "group",
      "aria-label": "Graph. Arrow keys select a node, and Enter unfolds it.",
      onclick: (event) => this.viewport.dragged || app.select(nameAt(event)),
      ondblclick: (event) => app.unfold(nameAt(event)),
      onkeydown: (event) => this.#press(event),
    };
    this.viewport = new Viewport(attributes, () => this.#settle());
    this.element = this.viewport.element;
  }

  render(changed) {
    const { store, group } = this.#app;
    const drawing = store.drawings.get(group) ?? null;
    if (drawing !== this.#drawing) {
      this.#draw(drawing, group);
      changed = this.#shapes.keys();
    }
    for (const name of changed) this.#restyle(name);
    this.#emphasise();
    if (!this.viewport.moved && this.#inFocus() !== this.#followed) this.#settle();
  }

  zoom(steps) {
    this.viewport.zoom(ZOOM_STEP ** steps);
  }

  fit() {
    this.viewport.fit();
    this.viewport.moved = true;
  }

  reveal(name) {
    if (this.#shapes.has(name)) this.viewport.reveal(this.#shapes.get(name));
  }

  #draw(drawing, group) {
    if (group !== this.#group) this.viewport.moved = false;
    [this.#drawing, this.#group, this.#emphasis, this.#followed] = [drawing, group, "", undefined];
    // The only markup from the kernel, where drawing.py escaped every name.
    const source = drawing ?? `<svg xmlns="${SVG}" width="1" height="1"/>`;
    const parsed = new DOMParser().parseFromString(source, "image/svg+xml");
    const svg = document.adoptNode(parsed.documentElement);
    const shapes = [...svg.querySelectorAll("[data-node]")];
    this.#shapes = new Map(shapes.map((shape) => [shape.dataset.node, shape]));
    this.#edges = [...svg.querySelectorAll("[data-ends]")].map((path) => ({
      path,
      ends: path.dataset.ends.split(" ").map((place) => shapes[place].dataset.node),
    }));
    svg.classList.toggle("dage-animated", shapes.length <= MOST_IN_DETAIL);
    this.viewport.show(svg);
  }

  /** Until the user takes over, the view keeps what matters in sight. */
  #settle() {
    if (this.viewport.moved || !this.#drawing || !this.element.clientWidth) return;
    this.#followed = this.#inFocus();
    this.viewport.fit(this.#shapes.size <= MOST_IN_DETAIL ? SMALLEST_LEGIBLE : 0);
    this.reveal(this.#followed);
  }

  #inFocus() {
    const { store, selected } = this.#app;
    const { questions, failures } = store.run;
    const urgent = [selected, ...[...questions, ...failures].map((card) => card.node)];
    const found = urgent.flatMap((name) => store.lineage(name)).find((n) => this.#shapes.has(n));
    if (found || !store.going) return found ?? null;
    const running = (name) => store.nodes.get(name)?.status === "running";
    if (running(this.#followed)) return this.#followed;
    return [...this.#shapes.keys()].find(running) ?? this.#followed ?? null;
  }

  #restyle(name) {
    const { store } = this.#app;
    const [shape, node] = [this.#shapes.get(name), store.nodes.get(name)];
    if (!shape || !node) return;
    if (shape.dataset.status !== node.status) {
      shape.dataset.status = node.status;
      shape.querySelector(".dage-icon").setAttribute("d", LOOK.icons[node.status]);
    }
    if (node.mark || shape.dataset.mark) shape.dataset.mark = node.mark ?? "";
    const counting = node.status === "running" && node.started;
    const left = node.due - store.now;
    const elapsed =
      counting && (left >= 1 ? `${timeLeft(left)} left` : stopwatch(store.now - node.started));
    setText(shape.querySelector(".dage-caption"), dotted(node.caption, elapsed));
  }

  #emphasise() {
    const { store, matches } = this.#app;
    const drawn = store.lineage(this.#app.selected).find((name) => this.#shapes.has(name));
    const selected = drawn ?? null;
    const blocked = new Set(selected ? store.blockedBy(selected) : []);
    const found = matches && new Set(matches.flatMap((name) => store.lineage(name)));
    const emphasis = JSON.stringify([selected, blocked.size, matches]);
    if (emphasis === this.#emphasis) return;
    this.#emphasis = emphasis;
    const onPath = (name) => name === selected || blocked.has(name);
    for (const [name, { classList }] of this.#shapes) {
      classList.toggle("dage-selected", name === selected);
      classList.toggle("dage-blocked", blocked.has(name));
      classList.toggle("dage-faded", found ? !found.has(name) : blocked.size > 0 && !onPath(name));
    }
    for (const { path, ends } of this.#edges) {
      path.classList.toggle("dage-faded", Boolean(found || blocked.size) && !ends.every(onPath));
      path.classList.toggle("dage-selected", !blocked.size && ends.includes(selected));
      path.classList.toggle("dage-blocked", ends.every(onPath));
    }
  }

  #press(event) {
    const app = this.#app;
    const actions = {
      Enter: () => app.unfold(app.selected),
      Escape: () => (app.selected ? app.select(null) : app.fold()),
      Backspace: () => app.fold(),
      "+": () => this.zoom(1),
      "=": () => this.zoom(1),
      "-": () => this.zoom(-1),
      0: () => this.fit(),
      "/": () => app.focusSearch(),
    };
    if (isChord(event)) return;
    if (event.key in ARROWS) app.select(this.#neighbour(...ARROWS[event.key]) ?? app.selected);
    else if (event.key in actions) actions[event.key]();
    else return;
    event.preventDefault();
  }

  /** The nearest node in a direction, where a step sideways counts double. */
  #neighbour(right, down) {
    const from = this.#shapes.get(this.#app.selected)?.getBoundingClientRect();
    if (!from) return this.#shapes.keys().next().value;
    let [nearest, least] = [null, Infinity];
    for (const [name, shape] of this.#shapes) {
      const to = shape.getBoundingClientRect();
      const x = (to.left + to.right - from.left - from.right) / 2;
      const y = (to.top + to.bottom - from.top - from.bottom) / 2;
      const ahead = x * right + y * down;
      const distance = ahead + 2 * Math.abs(x * down + y * right);
      const clear = ahead > (right ? from.width : from.height) / 2;
      if (clear && distance < least) [nearest, least] = [name, distance];
    }
    return nearest;
  }
}

function timeLeft(seconds) {
  return seconds < 3600 ? stopwatch(seconds).replace(/ \d+s$/, "") : stopwatch(seconds);
}

function legend(store, group) {
  const counts = (group === null ? store.run : store.nodes.get(group))?.counts ?? {};
  const members = store.members(group);
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const roles = Object.entries(LOOK.shapes).filter(([role]) =>
    members.some((n) => n.role === role),
  );
  const key = ([role, d]) => {
    const shape = h("svg.role", { viewBox: "-1 -1 24 14", "aria-hidden": true }, h("path", { d }));
    return h("span", {}, shape, role);
  };
  return [
    Object.entries(counts).map(([status, n]) =>
      h("span", {}, icon(status), `${number(n)} ${status}`),
    ),
    total > members.length && h("span", {}, `${number(members.length)} of ${number(total)} drawn`),
    h("span.spacer"),
    roles.some(([role]) => role !== "produce") && roles.map(key),
  ];
}

// When each node of one group ran, and which of them decided how long it all took.

const MOST_BARS = 200;
const TICK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];

/** From the node that ended last, back through whichever dependency each one had last waited for. */
function criticalPath(nodes, now) {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const end = (node) => node.ended ?? now;
  const last = (some) => some.reduce((a, b) => (a && end(a) >= end(b) ? a : b), null);
  const path = new Set();
  let node = last(nodes.filter((n) => !byName.has(n.parent)));
  while (node && !path.has(node)) {
    path.add(node);
    const deps = (node.deps ?? []).map((name) => byName.get(name));
    node = last(deps.filter((dep) => dep && end(dep) <= (node.started ?? end(node))));
  }
  return path;
}

class Timeline {
  #app;
  #axis = h(".track");
  #rows = h(".bars");
  #note = h(".legend");
  element = h(".timeline", {}, h(".axis", {}, h("span"), this.#axis), this.#rows, this.#note);

  constructor(app) {
    this.#app = app;
  }

  render() {
    const { store, group, selected } = this.#app;
    const { now } = store;
    const members = store.members(group);
    const critical = criticalPath(
      members.filter((n) => n.started || n.mark),
      now,
    );
    const ran = members.filter((node) => node.started);
    const length = (node) => (node.ended ?? now) - node.started;
    const shown = ran
      .toSorted((a, b) => critical.has(b) - critical.has(a) || length(b) - length(a))
      .slice(0, MOST_BARS)
      .sort((a, b) => a.started - b.started);
    const whole = group === null ? store.run : store.nodes.get(group);
    const start = whole.started ?? now;
    const span = Math.max((whole.ended ?? now) - start, 0.001);
    const percent = (seconds) => `${(100 * seconds) / span}%`;

    refillEach(
      this.#rows,
      shown,
      (node) => [node.name, node.status],
      (node) => this.#row(node),
    );
    shown.forEach((node, place) => {
      const row = this.#rows.children[place];
      row.classList.toggle("dage-critical", critical.has(node));
      row.setAttribute("aria-pressed", node.name === selected);
      const bar = { left: percent(node.started - start), width: percent(length(node)) };
      Object.assign(row.querySelector(".dage-bar").style, bar);
      setText(row.lastChild, (node.ended ? duration : stopwatch)(length(node)));
    });
    refill(this.#axis, [span, ran.length], () =>
      ticks(ran.length ? span : 0).map((at) => {
        const label = at < 1 && at ? duration(at) : stopwatch(at).replace(/ 0\w$/, "");
        return h("span", { style: `left:${percent(at)}` }, label);
      }),
    );
    const onPath = ran.filter((node) => critical.has(node));
    const total = duration(onPath.reduce((sum, node) => sum + length(node), 0));
    refill(this.#note, [total, ran.length], () => [
      ran.length
        ? h("span", {}, h("i.swatch"), `Critical path: ${total} of ${duration(span)}`)
        : "Nothing has run.",
      ran.length > shown.length && h("span", {}, `${shown.length} of ${number(ran.length)} drawn`),
    ]);
  }

  #row({ name, status }) {
    const cells = [
      h("span.name", {}, icon(status), h("span.clip", {}, this.#app.store.label(name))),
      h("span.track", {}, h("i.bar", { "data-tone": status })),
      h("span.soft"),
    ];
    return button(".lane", cells, () => this.#app.select(name), { title: name });
  }
}

function ticks(span) {
  const steps = [0.001, 0.005, 0.02, 0.05, 0.1, 0.2, ...(span < 1.5 ? [0.5] : []), ...TICK_STEPS];
  const step = steps.find((size) => span / size <= 5) ?? span;
  return span ? Array.from({ length: Math.floor(span / step) + 1 }, (_, i) => i * step) : [];
}

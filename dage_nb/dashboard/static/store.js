// One run, as the kernel's messages (feed.py) describe it.

class Store {
  run = null;
  nodes = new Map();
  logs = new Map();
  drawings = new Map(); // SVG by group; null is the flow itself
  listeners = new Set();
  connected = false; // whether more may come
  #clockOffset = 0;
  #latest = 0;

  apply(message) {
    if (message.whole) for (const map of [this.nodes, this.logs, this.drawings]) map.clear();
    this.run = message.run;
    this.#latest = message.latest;
    this.#clockOffset = message.now - Date.now() / 1000;
    for (const [name, fields] of message.nodes) {
      if (fields) this.nodes.set(name, { name, ...this.nodes.get(name), ...fields });
      else this.nodes.delete(name);
    }
    for (const [name, { first, cut, entries }] of message.logs) {
      const next = entries[0]?.[0] ?? Infinity;
      const kept = this.entries(name).filter(({ id }) => first <= id && id < next);
      const added = entries.map(([id, kind, text, label]) => ({ id, kind, text, label }));
      this.logs.set(name, { cut, entries: [...kept, ...added] });
    }
    for (const [group, svg] of message.drawings) this.drawings.set(group, svg);
    this.announce(message.whole ? this.nodes.keys() : message.nodes.map(([name]) => name));
  }

  announce(changed = []) {
    const names = [...changed];
    for (const listener of this.listeners) listener(names);
  }

  get going() {
    return this.connected && this.run.status === "running";
  }

  /** The kernel's time, which may not be this computer's. It stops with the run. */
  get now() {
    return this.going ? Date.now() / 1000 + this.#clockOffset : (this.run.ended ?? this.#latest);
  }

  entries(name) {
    return this.logs.get(name)?.entries ?? [];
  }

  where(test) {
    return [...this.nodes.values()].filter(test);
  }

  members(group) {
    return this.where((node) => (node.group ?? null) === group);
  }

  /** A node's name, then those of the groups that hold it. */
  lineage(name) {
    const names = [];
    for (; this.nodes.has(name); name = this.nodes.get(name).group) names.push(name);
    return names;
  }

  blockedBy(name) {
    if (this.nodes.get(name)?.status === "success") return [];
    const roots = this.lineage(name);
    return this.where((node) => roots.includes(node.blockedBy)).map((node) => node.name);
  }
}

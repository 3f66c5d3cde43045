// One run, as the kernel's messages (feed.py) describe it.

class Store {
  run = null;
  nodes = new Map();
  logs = new Map();
  drawings = new Map(); // SVG by group; null is the flow itself
  rows = new Map(); // by group, then by name
  rowChanges = 0;
  listeners = new Set();
  connected = false; // whether more may come
  #rowsByName = new Map();
  #labels = new Map();
  #clockOffset = 0;
  #latest = 0;

  apply(message) {
    const maps = [this.nodes, this.logs, this.drawings, this.rows, this.#rowsByName, this.#labels];
    if (message.whole) for (const map of maps) map.clear();
    this.run = { questions: this.run?.questions, ...message.run };
    const { obstacle, canRerun, isOurs, mends } = message;
    Object.assign(this, { obstacle, canRerun, isOurs, mends });
    this.#latest = message.latest;
    this.#clockOffset = message.now - Date.now() / 1000;
    for (const [name, fields] of message.nodes) {
      if (fields) this.nodes.set(name, { name, ...this.nodes.get(name), ...fields });
      else this.nodes.delete(name);
    }
    for (const [name, { first, since, end, entries }] of message.logs) {
      const kept = this.entries(name).filter((entry) => first < entry.end && entry.id < since);
      this.logs.set(name, { end, entries: [...kept, ...entries.map(asEntry)] });
    }
    for (const row of message.rows) this.#applyRow(row);
    if (message.whole || message.rows.length) this.rowChanges++;
    for (const [group, [svg, labels]] of message.drawings) {
      this.drawings.set(group, svg);
      for (const [name, label] of Object.entries(labels)) this.#labels.set(name, label);
    }
    this.announce(message.whole ? this.nodes.keys() : message.nodes.map(([name]) => name));
  }

  #applyRow([name, group, status, item, said, started, ended, tokens, cost, mark]) {
    const row = this.#rowsByName.get(name) ?? { name };
    if (!status) {
      this.rows.get(row.group)?.delete(name);
      this.#rowsByName.delete(name);
      return;
    }
    Object.assign(row, { group, status, item, said, started, ended, tokens, cost, mark });
    if (!this.rows.has(group)) this.rows.set(group, new Map());
    this.rows.get(group).set(name, row);
    this.#rowsByName.set(name, row);
  }

  /** A node's record or, if it is not drawn, its row. */
  node(name) {
    return this.nodes.get(name) ?? this.#rowsByName.get(name);
  }

  /** The nodes whose name, or whose item's value, holds the text. */
  find(text) {
    const found = new Set();
    for (const nodes of [this.nodes, this.#rowsByName]) {
      for (const { name, item } of nodes.values()) {
        if (name.toLowerCase().includes(text) || item?.toLowerCase().includes(text)) found.add(name);
      }
    }
    return [...found];
  }

  label(name) {
    return this.#labels.get(name) ?? name;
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
    for (; this.node(name); name = this.node(name).group) names.push(name);
    return names;
  }

  blockedBy(name) {
    if (this.nodes.get(name)?.status === "success") return [];
    const roots = this.lineage(name);
    return this.where((node) => roots.includes(node.blockedBy)).map((node) => node.name);
  }
}

function asEntry([id, kind, text, label, end]) {
  return { id, kind, text, label, end };
}

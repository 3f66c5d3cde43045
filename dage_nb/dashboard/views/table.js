// @ts-check
// The nodes of a map, a set of branches or a sub-flow, as a table. Only the rows in sight exist.

const ROW_HEIGHT = 24;
const ROWS_IN_SIGHT = 12;
const SPARE_ROWS = 8;
const REORDER_MS = 1000;
const BY_URGENCY = ["failed", "waiting", "running", "cancelled", "pending", "success", "skipped"];
const collator = new Intl.Collator(undefined, { numeric: true });

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width
 * @property {(row: Row, now: number) => string | number | null} value null if the row has none
 * @property {(value: any, row: Row) => Child} [show]
 * @property {boolean} [always] else it is shown once some row has a value
 */

/** @type {Column[]} */
const COLUMNS = [
  { title: "Node", width: "", always: true, value: () => null },
  {
    title: "Status",
    width: "92px",
    always: true,
    value: (row) => BY_URGENCY.indexOf(row.status),
    show: (_, row) => [icon(row.status), row.mark || row.status],
  },
  { title: "Value", width: "minmax(70px, 2fr)", value: (row) => row.item || null },
  { title: "Output", width: "minmax(70px, 3fr)", always: true, value: (row) => row.said || null },
  {
    title: "Time",
    width: "68px",
    always: true,
    value: (row, now) => row.started && (row.ended ?? now) - row.started,
    show: (seconds, row) => (row.ended ? duration : stopwatch)(seconds),
  },
  { title: "Tokens", width: "72px", value: (row) => row.tokens, show: number },
  {
    title: "Cost",
    width: "72px",
    value: (row) => row.cost,
    show: (cost) => `$${cost.toFixed(cost < 1 ? 4 : 2)}`,
  },
];

export class Table {
  #app;
  /** @type {string | null} */
  #group = null;
  #status = "";
  #sort = { column: COLUMNS[0], sign: 1 };
  #columns = COLUMNS;
  /** @type {Row[]} */
  #listed = [];
  /** @type {Record<string, number>} */
  #counts = {};
  #basis = { choices: "", rows: -1, time: 0 };
  /** Rows whose match lies past what the page holds of them. */
  #foundByKernel = { query: "", names: new Set() };

  #title = h("b.clip");
  #filters = h(".chips");
  #actions = h(".actions");
  #found = h("span.soft");
  #search = /** @type {HTMLInputElement} */ (
    h("input", {
      type: "search",
      placeholder: "Search",
      "aria-label": "Search the table",
      "data-lm-suppress-shortcuts": true,
      oninput: () => this.#searchAll(),
    })
  );
  #head = h(".row.heads", { role: "row" });
  #window = h(".window");
  #extent = h(".extent", {}, this.#window);
  #scroller = h(
    ".rows",
    {
      role: "rowgroup",
      tabindex: 0,
      onscroll: () => this.#drawRows(),
      onpointerleave: () => this.#app.redraw(),
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#press(event),
    },
    this.#extent,
  );
  #grid = h("", { role: "grid" }, this.#head, this.#scroller);
  element = h(
    "section.table",
    { "aria-label": "Table" },
    h(
      ".bar-row",
      {},
      this.#title,
      this.#filters,
      h("span.spacer"),
      this.#actions,
      this.#found,
      this.#search,
    ),
    this.#grid,
  );

  /** @param {Dashboard} app */
  constructor(app) {
    this.#app = app;
  }

  /** @param {string | null} group the one to show, if any */
  render(group) {
    const app = this.#app;
    const rows = group === null ? undefined : app.store.rows.get(group);
    this.element.hidden = !rows;
    if (group !== this.#group) this.#reset(group);
    if (!rows || group === null) return;
    this.#list(rows);
    setText(this.#title, app.store.label(group));
    this.#drawFilters(rows);
    this.#drawHeads();
    this.#scroller.style.height = `${Math.min(rows.size, ROWS_IN_SIGHT) * ROW_HEIGHT}px`;
    this.#extent.style.height = `${this.#listed.length * ROW_HEIGHT}px`;
    this.#grid.setAttribute("aria-rowcount", String(this.#listed.length + 1));
    this.#drawRows();
  }

  /**
   * Scrolls to a row, dropping any filter that hides it.
   * @param {string | null} name
   */
  reveal(name) {
    if (this.#group === null || !this.#app.store.rows.get(this.#group)?.has(name ?? "")) return;
    if (!this.#listed.some((row) => row.name === name)) {
      [this.#status, this.#search.value] = ["", ""];
      this.render(this.#group);
    }
    const top = this.#listed.findIndex((row) => row.name === name) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
    this.#drawRows();
  }

  /** @param {string | null} group */
  #reset(group) {
    [this.#group, this.#status, this.#search.value] = [group, "", ""];
    this.#sort = { column: COLUMNS[0], sign: 1 };
    this.#scroller.scrollTop = 0;
  }

  get #query() {
    return this.#search.value.trim().toLowerCase();
  }

  async #searchAll() {
    const query = this.#query;
    this.#app.redraw();
    if (!query) return;
    // Without a kernel, the search covers what the rows show.
    const { names } = await this.#app
      .ask("search", this.#group, query)
      .catch(() => ({ names: [] }));
    if (query !== this.#query) return;
    this.#foundByKernel = { query, names: new Set(names) };
    this.#app.redraw();
  }

  /** @param {Map<string, Row>} rows */
  #list(rows) {
    const { store } = this.#app;
    const [query, { column, sign }, found] = [this.#query, this.#sort, this.#foundByKernel];
    const chosen = [store.run.id, this.#group, this.#status, query, column.title, sign];
    const choices = JSON.stringify([chosen, found.query, found.names.size, rows.size]);
    const isNew = choices !== this.#basis.choices;
    if (!isNew && store.rowChanges === this.#basis.rows) return;
    const all = [...rows.values()];
    this.#counts = {};
    for (const { status } of all) this.#counts[status] = (this.#counts[status] ?? 0) + 1;
    // Rows change in place. They change their order at a calm pace, and never under the pointer.
    const tooSoon = store.going && Date.now() - this.#basis.time < REORDER_MS;
    if (!isNew && tooSoon) return;
    this.#columns = COLUMNS.filter((one) => one.always || all.some((row) => one.value(row, 0)));
    if (!isNew && this.#scroller.matches(":hover")) return;
    if (JSON.stringify(chosen) !== JSON.stringify(JSON.parse(this.#basis.choices || "[]")[0])) {
      this.#scroller.scrollTop = 0;
    }
    this.#basis = { choices, rows: store.rowChanges, time: Date.now() };
    /** @param {Row} row */
    const matches = (row) =>
      (found.query === query && found.names.has(row.name)) ||
      `${row.name}\n${row.item}\n${row.said}`.toLowerCase().includes(query);
    const kept = all.filter(
      (row) => (!this.#status || row.status === this.#status) && (!query || matches(row)),
    );
    this.#listed = sortedRows(kept, column, sign, store.now);
  }

  /** @param {Map<string, Row>} rows */
  #drawFilters(rows) {
    const app = this.#app;
    const statuses = BY_URGENCY.filter((one) => this.#counts[one] || one === this.#status);
    refillEach(this.#filters, statuses, String, (status) =>
      button(".chip", [icon(status), h("span")], () => {
        this.#status = this.#status === status ? "" : status;
        app.redraw();
      }),
    );
    statuses.forEach((status, place) => {
      const filter = this.#filters.children[place];
      filter.setAttribute("aria-pressed", String(status === this.#status));
      setText(filter.children[1], `${number(this.#counts[status] ?? 0)} ${status}`);
    });
    const isFiltered = this.#status || this.#query;
    setText(
      this.#found,
      isFiltered ? `${number(this.#listed.length)} of ${number(rows.size)}` : "",
    );
    const isMap = app.store.nodes.get(this.#group ?? "")?.expands === "map";
    const failures = (isMap && app.canRerun && this.#counts.failed) || 0;
    /** @param {MouseEvent} event */
    const rerun = ({ target }) => {
      const failed = [...rows.values()].filter((row) => row.status === "failed");
      app.rerun(
        failed.map((row) => row.name),
        /** @type {Element} */ (target),
      );
    };
    refill(
      this.#actions,
      [app.store.run.id, this.#group, failures],
      () => failures > 1 && button(".button", `Re-run ${number(failures)} failed`, rerun),
    );
  }

  #drawHeads() {
    const names = this.#listed.slice(-ROWS_IN_SIGHT).map(({ name }) => this.#shortName(name));
    const letters = Math.min(34, Math.max(7, ...names.map((name) => name.length)));
    const widths = this.#columns.map(({ width }) => width || `calc(${letters}ch + 20px)`);
    this.#grid.style.setProperty("--columns", widths.join(" "));
    /** @param {Column} column */
    const head = (column) => {
      const sort = () => {
        this.#sort = { column, sign: this.#sort.column === column ? -this.#sort.sign : 1 };
        this.#app.redraw();
      };
      return h("", { role: "columnheader" }, button("", column.title, sort));
    };
    refillEach(this.#head, this.#columns, (column) => column.title, head);
    const order = this.#sort.sign > 0 ? "ascending" : "descending";
    this.#columns.forEach((column, place) => {
      const sorted = column === this.#sort.column;
      this.#head.children[place].setAttribute("aria-sort", sorted ? order : "none");
    });
  }

  #drawRows() {
    const { store, selected } = this.#app;
    const first = Math.max(0, Math.floor(this.#scroller.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const rows = this.#listed.slice(first, first + ROWS_IN_SIGHT + 2 * SPARE_ROWS);
    this.#window.style.transform = `translateY(${first * ROW_HEIGHT}px)`;
    refillEach(
      this.#window,
      rows,
      (row) => row.name,
      ({ name }) => h(".row", { role: "row", onclick: () => this.#app.selectRow(name) }),
    );
    rows.forEach((row, place) => {
      const element = this.#window.children[place];
      const seconds = !row.ended && row.started && Math.floor(store.now - row.started);
      element.setAttribute("aria-rowindex", String(first + place + 2));
      element.setAttribute("aria-selected", String(row.name === selected));
      refill(element, [row, seconds, this.#columns.length], () =>
        this.#columns.map((column) => this.#cell(row, column)),
      );
    });
  }

  /**
   * @param {Row} row
   * @param {Column} column
   */
  #cell(row, column) {
    if (column === COLUMNS[0]) {
      return h(".clip", { role: "gridcell", title: row.name }, this.#shortName(row.name));
    }
    const value = column.value(row, this.#app.store.now);
    const content = value !== null && (column.show?.(value, row) ?? String(value));
    return h(".clip", { role: "gridcell", title: column.show ? null : value }, content);
  }

  /** @param {string} name */
  #shortName(name) {
    const inner = name.startsWith(this.#group ?? "") && name.slice(this.#group?.length);
    return inner && inner.length <= 34 ? inner.replace(/^\//, "") : this.#app.store.label(name);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const row =
      this.#listed[this.#listed.findIndex(({ name }) => name === this.#app.selected) + step];
    if (row) this.#app.selectRow(row.name);
  }
}

/**
 * Numbers go by size and texts as in a dictionary. Rows without a value come last, either way.
 * @param {Row[]} rows in the flow's own order
 * @param {Column} column
 * @param {number} sign
 * @param {number} now
 */
function sortedRows(rows, column, sign, now) {
  if (column === COLUMNS[0]) return sign > 0 ? rows : rows.reverse();
  const keyed = rows.map((row) => {
    const value = column.value(row, now);
    return { row, value, size: Number(value) };
  });
  const known = keyed.filter(({ value }) => value !== null);
  const byNumber = known.every(({ size }) => !Number.isNaN(size));
  known.sort(
    (a, b) => sign * (byNumber ? a.size - b.size : collator.compare(`${a.value}`, `${b.value}`)),
  );
  return [...known, ...keyed.filter(({ value }) => value === null)].map(({ row }) => row);
}

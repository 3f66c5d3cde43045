// The widget: feeds a Store from the kernel, and keeps a dashboard wherever the cell's output is.
// That is first the widget's own view, and then the saved form, which the dashboard stands in for.

const LONG_RUN_MS = 1000;
const SCROLLERS = ".dage-body, .dage-well, .dage-bars, .dage-rows, .dage-question, .dage-files";

export class Link {
  store = new Store();
  runs = [];
  #model;
  #picked = null; // the store of another run that is shown
  #asked = new Map(); // requests that wait for a reply, by id
  #serials = new WeakMap(); // by store
  #timer = null;
  #views = new Set();
  #mounted = new Map(); // host element -> {app, displaced}
  #spare = null; // an app whose host has gone, waiting for the next with its selection intact
  #scrolled = new WeakMap();
  #focused = null; // which an element loses as it moves to another host
  #observer = new MutationObserver(() => this.#mount());

  constructor(model) {
    this.#model = model;
    model.on("msg:custom", (_, [data]) =>
      this.#receive(JSON.parse(new TextDecoder().decode(data))),
    );
    // The kernel has restarted, or the connection has come back. An answer tells which.
    model.on("comm_live_update", () => {
      for (const store of present([this.store, this.#picked])) {
        store.connected = false;
        store.announce();
      }
      this.send({ kind: "hello" });
      for (const { message } of this.#asked.values()) this.send(message);
    });
    this.#observer.observe(document.body, { childList: true, subtree: true });
    this.send({ kind: "hello" });
  }

  send(message) {
    try {
      this.#model.send(message);
    } catch {
      this.store.connected = false; // There is no kernel to hear it.
    }
  }

  ask(request, address) {
    const message = { kind: "ask", id: Math.random(), request, ...address };
    return new Promise((resolve, reject) => {
      if (!this.store.connected) return reject(new Error("The kernel can't be reached."));
      this.#asked.set(message.id, { message, resolve, reject });
      this.send(message);
    });
  }

  get rendermime() {
    return this.#model.widget_manager?.rendermime;
  }

  get notebookPath() {
    return this.#model.widget_manager?.context?.path;
  }

  get inNotebook() {
    return Boolean(this.notebookPath);
  }

  showOwnRun() {
    this.#picked = null;
    for (const app of this.#apps) app.showRun(this.store);
  }

  select(name) {
    for (const app of this.#apps) app.select(name);
  }

  addView(element) {
    this.#views.add(element);
    this.#mount();
    return () => this.#views.delete(element);
  }

  close() {
    this.#observer.disconnect();
    clearTimeout(this.#timer);
    for (const [host, { displaced }] of this.#mounted) {
      host.append(...displaced);
      delete host.dataset.dageLive;
    }
    for (const app of this.#apps) app.dispose();
  }

  get #apps() {
    return present([[...this.#mounted.values()].map(({ app }) => app), this.#spare]);
  }

  /** Work for the kernel that a short run is spared. */
  #prepareForLongRun() {
    if (!this.store.going) return;
    // Moving to the saved form would send what is being typed to the notebook.
    const inUse = ":has(textarea), :has(input:focus), :has(.dage-once:hover)";
    if (this.#apps.some(({ element }) => element.matches(inUse))) {
      this.#timer = setTimeout(() => this.#prepareForLongRun(), LONG_RUN_MS);
      return;
    }
    this.send({ kind: "runs" });
    // Where the saved form can be overlaid, it may as well be what an autosave keeps.
    const canOverlay = [...this.#views].some((view) => view.closest(".jp-OutputArea"));
    if (canOverlay) this.send({ kind: "overlay" });
  }

  #receive(message) {
    if (message.kind === "update") {
      const isNewPick = message.picked && message.serial === 1;
      if (isNewPick) this.#picked = new Store();
      const store = message.picked ? this.#picked : this.store;
      // After a gap, wait for the whole state, which the kernel repeats until it is greeted.
      if (!store || (!message.whole && message.serial - 1 !== this.#serials.get(store))) {
        if (store?.connected) this.send({ kind: "hello" });
        if (store) store.connected = false;
        return;
      }
      this.#serials.set(store, message.serial);
      const justEnded = message.run.status !== "running" && (message.whole || store.going);
      store.connected = true;
      store.apply(message);
      if (isNewPick) for (const app of this.#apps) app.showRun(store);
      if (justEnded && !isNewPick) this.send({ kind: "runs" });
      const notebook = this.#model.widget_manager?.context?.model;
      if (this.store.mends && notebook) removeMendedError(notebook, this.#model.get("marker"));
      this.#mount();
    } else if (message.kind === "reply") {
      const asked = this.#asked.get(message.id);
      this.#asked.delete(message.id);
      if (message.problem) asked?.reject(new Error(message.problem));
      else asked?.resolve(message.reply);
    } else if (message.kind === "runs") {
      this.runs = message.runs;
      this.store.announce();
    } else {
      for (const app of this.#apps) app.report(message.problem);
    }
  }

  #mount() {
    if (!this.store.run) return;
    const saved = document.getElementsByClassName(this.#model.get("marker"));
    const hosts = [...this.#views, ...saved].filter((host) => host.isConnected);
    const fresh = hosts.filter((host) => !this.#mounted.has(host) && !host.dataset.dageLive);
    if (!fresh.length) return;
    this.#timer ??= setTimeout(() => this.#prepareForLongRun(), LONG_RUN_MS);
    for (const [host, { app, displaced }] of this.#mounted) {
      if (hosts.includes(host)) continue;
      host.replaceChildren(...displaced);
      delete host.dataset.dageLive;
      this.#mounted.delete(host);
      this.#spare?.dispose();
      this.#spare = app;
    }
    for (const host of fresh) {
      const app = this.#spare ?? this.#newApp();
      this.#spare = null;
      this.#mounted.set(host, { app, displaced: [...host.childNodes] });
      host.dataset.dageLive = true; // another link to the same run may find this host too
      host.replaceChildren(app.element);
      for (const element of app.element.querySelectorAll(SCROLLERS)) {
        element.scrollTop = this.#scrolled.get(element) ?? 0;
      }
      app.redraw();
      if (app.element.contains(this.#focused)) this.#focused.focus({ preventScroll: true });
    }
  }

  #newApp() {
    const app = new App(this);
    // An element forgets how far it was scrolled when it moves to another host.
    const remember = ({ target }) => this.#scrolled.set(target, target.scrollTop);
    app.element.addEventListener("scroll", remember, true);
    app.element.addEventListener("focusin", ({ target }) => (this.#focused = target));
    app.element.addEventListener("focusout", ({ target }) =>
      queueMicrotask(() => {
        if (target.isConnected && this.#focused === target) this.#focused = null;
      }),
    );
    return app;
  }
}

export default () => {
  let link;
  return {
    initialize({ model }) {
      link = new Link(model);
      return () => link.close();
    },
    render: ({ el }) => link.addView(el.appendChild(h(""))),
  };
};

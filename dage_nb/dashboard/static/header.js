// The run at a glance: status, progress, time and spend, with Cancel and the picker of runs.

class Header {
  #app;
  #title = h(".title", { role: "status" });
  #subtitle = h("span.clip.subtitle");
  #figures = h("span.soft");
  #spend = h("span.soft.spend");
  #picker = h("select", {
    "aria-label": "Run",
    "data-lm-suppress-shortcuts": true,
    onchange: (e) => this.#app.open(e.target.value),
  });
  #cancel = h(".actions");
  #progress = h(".progress", { "aria-hidden": true });
  element = h(
    "header",
    {},
    h(
      ".bar-row",
      {},
      this.#title,
      this.#subtitle,
      this.#figures,
      this.#spend,
      this.#picker,
      this.#cancel,
    ),
    this.#progress,
  );

  constructor(app) {
    this.#app = app;
  }

  render() {
    const app = this.#app;
    const { run, going, now } = app.store;
    const lost = run.status === "running" && !going;
    const [look, title] = lost ? ["cancelled", "Unfinished"] : [run.look, run.title];
    refill(this.#title, [look, title], () => [icon(look), h("b", {}, title)]);
    const lastSeen = `as last seen; %dage show ${run.id} tells how it ended`;
    setText(this.#subtitle, lost ? lastSeen : run.subtitle || run.description);
    this.#subtitle.title = dotted(run.subtitle, run.description, run.id);
    const elapsed = run.started && (going ? stopwatch : duration)(now - run.started);
    setText(this.#figures, dotted(run.progress, elapsed));
    refill(this.#spend, [run.spend, run.budget_used], () => [
      run.spend,
      budgetMeter(run.budget_used),
    ]);
    refill(this.#progress, [run.counts, run.started], () =>
      Object.entries(run.started ? run.counts : {}).map(([status, count]) =>
        h("i", { "data-tone": status, style: `flex:${count}` }),
      ),
    );

    const canCancel = going && app.canControl;
    const cancel = () => app.send({ kind: "cancel" });
    refill(
      this.#cancel,
      [canCancel, run.id, app.problem],
      () => canCancel && onceButton(".button", "Cancel", cancel),
    );
    this.#renderPicker();
  }

  #renderPicker() {
    const { link, store } = this.#app;
    const own = link.store.run;
    const others = link.store.connected ? link.runs.filter(([id]) => id !== own.id) : [];
    const choices = [["", own.id ? "This run" : "Plan"], ...others];
    refill(this.#picker, choices, () =>
      choices.map(([value, label]) => h("option", { value }, label)),
    );
    const value = store === link.store ? "" : store.run.id;
    if (this.#picker.value !== value) this.#picker.value = value;
    this.#picker.hidden = !others.length && !value;
  }
}

function budgetMeter(used) {
  if (used == null) return null;
  const tone = used >= 1 ? "failed" : used >= 0.8 ? "waiting" : "running";
  const fill = h("i", { "data-tone": tone, style: `width:${Math.min(100, used * 100)}%` });
  return h("span.meter", { title: `${Math.round(used * 100)}% of the budget` }, fill);
}

// What asks for attention without a click: questions, failures, notices and the next step.

function failureCard(app, failure) {
  const { node, title, reason, facts, command, output, repairs, blocked } = failure;
  const { item } = app.store.node(node) ?? {};
  const written = output && h(".text.well", { tabindex: 0 }, terminalText(output));
  if (written) requestAnimationFrame(() => (written.scrollTop = written.scrollHeight));
  const source = SOURCE_NAMES[app.store.nodes.get(node)?.type] ?? "Source";
  return h(
    "section.card",
    { "data-tone": "failed", "aria-label": `${title}: ${node}` },
    h(
      ".bar-row",
      {},
      h(".title", {}, h("b.toned", {}, title), nameLink(app, node)),
      h("span.soft", {}, facts),
      app.canRerun && h(".actions", {}, rerunButton(app, node)),
    ),
    item && labelled("Value", h(".text.command", {}, item)),
    reason && labelled("Reason", reason),
    command && labelled(source, h(".text.command", {}, command)),
    written && app.selected !== node && labelled("Output", written), // else the panel has it
    repairs.map((repair) => labelled("Repair", repairLines(app, repair))),
    blocked.length && chipRow(app, "Blocked", blocked, failure.blocked_count),
  );
}

function rerunButton(app, name) {
  const holder = app.store.nodes.get(app.store.node(name)?.group);
  const label = holder?.expands === "map" ? "Re-run this item" : "Re-run from here";
  return button(".button", label, ({ target }) => app.rerun([name], target));
}

function nameLink(app, name) {
  return button(".link.clip", app.store.label(name), () => app.select(name), { title: name });
}

function repairLines(app, { node, said, files }) {
  const changes = files && button(".link.soft", files, () => app.select(node, "diff"));
  return [h(".chips", {}, chip(app, node), changes), said && h(".said", {}, terminalText(said))];
}

function notice([tone, text]) {
  return h(".notice", { "data-tone": tone, role: tone === "failed" ? "alert" : null }, text);
}

function nextSteps(app, { other_failures, stale, resume }) {
  const command = [h("span.text.code", {}, resume), copyButton(app, () => resume)];
  const cause = ([name, why]) => h(".chips", {}, chip(app, name), why);
  return [
    other_failures && labelled("Also failed", other_failures),
    stale.length && labelled("Will run", stale.map(cause)),
    resume && h(".labelled.resume", {}, h("span.soft", {}, "To go on"), h(".chips", {}, command)),
  ];
}

/** A line for each of the first few running nodes. */
function renderActivity(element, app) {
  const { store } = app;
  const working = (node) => node.status === "running" && !node.counts;
  const shown = store.going && !app.selected ? store.where(working).slice(0, 3) : [];
  const row = ({ name }) => h(".doing", {}, chip(app, name), h("span.text.soft.clip"));
  refillEach(element, shown, (node) => node.name, row);
  shown.forEach(({ name }, i) => setText(element.children[i].lastChild, latestLine(store, name)));
  // It only grows while the run goes, so that the cells below don't jump about.
  const rows = Math.max(shown.length, Number(element.style.getPropertyValue("--rows")));
  const onlyWaiting = !shown.length && store.run.questions.length > 0;
  element.hidden = !store.going || Boolean(app.selected) || !rows || onlyWaiting;
  element.style.setProperty("--rows", element.hidden ? 0 : rows);
}

// What asks for attention without a click: questions, failures, notices and the next step.

function failureCard(app, failure) {
  const { node, title, reason, facts, command, output, repairs, blocked } = failure;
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
      app.canRerun &&
        h(
          ".actions",
          {},
          button(".button", "Re-run from here", () => app.rerun(node)),
        ),
    ),
    reason && labelled("Reason", reason),
    command && labelled(source, h(".text.command", {}, command)),
    written && app.selected !== node && labelled("Output", written), // else the panel has it
    repairs.map((repair) => labelled("Repair", repairLines(app, repair))),
    blocked.length && chipRow(app, "Blocked", blocked, failure.blocked_count),
  );
}

function nameLink(app, name) {
  return button(".link.clip", name, () => app.select(name), { title: name });
}

function repairLines(app, { node, said, files }) {
  const changes = files && button(".link.soft", files, () => app.select(node, "diff"));
  return [h(".chips", {}, chip(app, node), changes), said && h(".said", {}, terminalText(said))];
}

/** An approval, or a replan to confirm. Editing changes the replan's YAML, or adds a note. */
function questionCard(app, { node, text, proposal, asked }) {
  const label = proposal ? "Proposed change" : "Note";
  const editor = h("textarea.text", { "aria-label": label, spellcheck: false }, proposal);
  editor.rows = Math.min(14, Math.max(3, proposal.split("\n").length + 1));
  editor.placeholder = proposal ? "" : "Your note becomes this node's output";
  const body = h("div");
  const buttons = h(".buttons");
  const answer = (decision, note = "") => {
    buttons.querySelectorAll("button").forEach((each) => (each.disabled = true));
    app.send({ kind: "answer", node, decision, note, asked });
  };
  const show = (editing) => {
    body.replaceChildren(
      ...present([editing ? editor : proposal && h(".text.well", {}, proposal)]),
    );
    const choices = editing
      ? [
          button(".button.primary", "Send", () => answer("edit", editor.value)),
          button(".button", "Back", () => show(false)),
        ]
      : [
          button(".button.primary", "Approve", () => answer("approve")),
          button(".button", "Reject", () => answer("reject")),
          button(".button", "Edit", () => show(true)),
        ];
    buttons.replaceChildren(...choices);
    if (editing) editor.focus();
  };
  show(false);
  const title = proposal ? "Change of plan" : "Approval";
  return h(
    "section.card",
    { "data-tone": "waiting", "aria-label": `${title}: ${node}` },
    h(".bar-row", {}, h(".title", {}, h("b.toned", {}, title), nameLink(app, node))),
    h(".question", {}, text),
    body,
    app.canControl && buttons,
  );
}

function notice([tone, text]) {
  return h(".notice", { "data-tone": tone, role: tone === "failed" ? "alert" : null }, text);
}

function nextSteps(app, { other_failures, stale, resume }) {
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(resume);
    target.textContent = "Copied";
  };
  const command = [
    h("span.text.code", {}, resume),
    navigator.clipboard && button(".quiet", "Copy", copy),
  ];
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

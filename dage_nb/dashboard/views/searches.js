// @ts-check
// Each search's chart beside its attempts, and each map's scores. searches.py draws the pictures.

import { onceButton } from "./once.js";
import { copyButton, problemNote } from "./reader.js";

const MOST_SEARCHES = 8;
const ATTEMPT_COLUMNS = ["#", "Score", "Parent", "Idea", "Cost", ""];
/** @type {Record<string, string>} */
const ATTEMPT_ICONS = {
  measuring: "running",
  kept: "success",
  discarded: "skipped",
  failed: "failed",
};

export class Searches {
  element = h(".searches");
  #app;
  /** @type {Map<string, SearchView>} */
  #views = new Map();

  /** @param {Dashboard} app */
  constructor(app) {
    this.#app = app;
  }

  render() {
    const { store, selected } = this.#app;
    const all = [...store.nodes.values()].filter((node) => node.search || node.scores);
    const nodes = all.filter((node, place) => place < MOST_SEARCHES || node.name === selected);
    refillEach(
      this.element,
      nodes,
      ({ name }) => [store.run.id, name],
      ({ name }) => {
        const view = new SearchView(this.#app, name);
        this.#views.set(name, view);
        return view.element;
      },
    );
    for (const node of nodes) this.#views.get(node.name)?.render(node);
  }
}

class SearchView {
  #app;
  #name;
  #heading = h(".search-heading");
  #chart = h("img.chart");
  #scores = h("img.chart");
  #rows = h("tbody");
  #attempts = h(
    ".attempts",
    { tabindex: 0, role: "group", "aria-label": "Attempts" },
    h("table", {}, h("thead", {}, h("tr", {}, ATTEMPT_COLUMNS.map(columnHeading))), this.#rows),
  );
  #both = h(".search-body", {}, this.#chart, this.#attempts);
  #diff = h(".attempt-diff");
  #prompt = h(".new-prompt");
  /** @type {number | null} */
  #opened = null;
  /** @type {AttemptRow[] | undefined} */
  #listed;
  element = h(
    "section.search",
    {},
    this.#heading,
    this.#both,
    this.#diff,
    this.#prompt,
    this.#scores,
  );

  /**
   * @param {Dashboard} app
   * @param {string} name
   */
  constructor(app, name) {
    this.#app = app;
    this.#name = name;
  }

  /** @param {NodeRecord} node */
  render({ search, chart, attempts, scores }) {
    const app = this.#app;
    const canStop = search?.canStop && app.store.going && app.canControl;
    const said = search?.said ?? "Scores, with 95% intervals";
    refill(this.#heading, [this.#name, canStop], () => [
      h("b", {}, this.#name),
      h("span.verdict"),
      canStop &&
        onceButton(".button", "Stop and keep the best", () => app.send({ kind: "keep-best" })),
    ]);
    const words = /** @type {HTMLElement} */ (this.#heading.children[1]);
    setText(words, said);
    words.dataset.tone = search?.tone ?? "pending";
    this.#both.hidden = !search;
    showPicture(this.#chart, chart);
    showPicture(this.#scores, scores);
    if (attempts !== this.#listed) {
      this.#listed = attempts;
      const latestFirst = [...(attempts ?? [])].reverse();
      refillEach(
        this.#rows,
        latestFirst,
        (row) => row,
        (row) => this.#row(row),
      );
    }
    refill(this.#prompt, search?.prompt, () => search?.prompt && this.#offer(search.prompt));
  }

  /** @param {AttemptRow} row */
  #row([number, status, score, parent, idea, note, cost, hasDiff]) {
    const label = { "aria-label": `Diff of attempt ${number}` };
    const cells = [
      h("span.numbered", { title: status }, icon(ATTEMPT_ICONS[status]), String(number)),
      score || h("span.soft", {}, status),
      parent,
      [idea, note && h(".soft", {}, note)],
      cost,
      hasDiff && button(".quiet", "Diff", () => this.#toggleDiff(number), label),
    ];
    return h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    );
  }

  /** @param {number} number */
  async #toggleDiff(number) {
    this.#opened = this.#opened === number ? null : number;
    this.#diff.replaceChildren();
    if (this.#opened === null) return;
    try {
      /** @type {{diff: string}} */
      const { diff } = await this.#app.ask("attempt", this.#name, number);
      if (this.#opened !== number) return;
      const title = h(".note", {}, `Attempt ${number}, from its parent`);
      this.#diff.replaceChildren(title, h(".text", {}, diff.split("\n").map(patchLine)));
    } catch (problem) {
      this.#diff.replaceChildren(problemNote(/** @type {Error} */ (problem)));
    }
  }

  /** @param {string} prompt */
  #offer(prompt) {
    const app = this.#app;
    const detail = { node: this.#name, notebook: app.link.notebookPath, prompt };
    const put = () =>
      this.element.dispatchEvent(new CustomEvent("dage:set-prompt", { bubbles: true, detail }));
    const hasCells = "dageCells" in document.body.dataset && app.link.inNotebook;
    const buttons = [
      hasCells && button(".button", "Put this prompt into the cell", put),
      copyButton(app, async () => prompt),
    ];
    return [h(".text", {}, prompt), h(".actions", {}, buttons)];
  }
}

/** @param {string} text */
function columnHeading(text) {
  return h("th", { scope: "col" }, text);
}

/**
 * @param {HTMLElement} image
 * @param {Picture | undefined} picture
 */
function showPicture(image, picture) {
  image.hidden = !picture;
  if (!picture || image.getAttribute("src") === picture.src) return;
  image.setAttribute("src", picture.src);
  image.setAttribute("alt", picture.alt);
}

/** @param {string} line */
function patchLine(line) {
  const isHeader = /^(diff --git|index |--- |\+\+\+ |@@)/.test(line);
  const kind = isHeader ? ".soft" : { "+": ".put-in", "-": ".taken-out" }[line[0]];
  return h(kind ?? "", {}, line || " ");
}

// @ts-check
// Shows each %%dage cell's body in its own language, with the magic's line and references marked.

import { shared } from "../shared.js";
import { PROSE, readHeader } from "./header.js";

const { Compartment, Prec } = await shared("@codemirror/state");
const { Decoration, EditorView, ViewPlugin } = await shared("@codemirror/view");

/** @typedef {import("@codemirror/view").EditorView} View */

/**
 * A CodeMirror extension for one code cell. It does nothing while that is an ordinary cell.
 *
 * It puts a language before the editor's own. The cell's MIME type is left alone, since the
 * notebook resets that whenever it hears from a kernel.
 * @param {import("@jupyterlab/codemirror").IEditorLanguageRegistry} languages
 */
export function highlighting(languages) {
  const compartment = new Compartment();
  const chooser = ViewPlugin.define((view) => {
    let wanted = "";
    async function choose() {
      const language = readHeader(view.state.doc.toString())?.language ?? "";
      if (language === wanted) return;
      wanted = language;
      const support = (await (language ? languages.getLanguage(language) : null))?.support;
      if (language !== wanted) return;
      const wrapping = language === PROSE ? EditorView.lineWrapping : [];
      view.dispatch({ effects: compartment.reconfigure([Prec.highest(support ?? []), wrapping]) });
    }
    void choose();
    return { update: (update) => update.docChanged && void choose() };
  });
  const marks = EditorView.decorations.compute(["doc"], (state) => decorationsOf(state.doc));
  return [compartment.of([]), chooser, marks];
}

/** @param {import("@codemirror/state").Text} text */
function decorationsOf(text) {
  const source = text.toString();
  const header = readHeader(source);
  if (!header) return Decoration.none;
  const ranges = [];
  const own = text.lineAt(header.from).number;
  for (let number = 1; number <= own; number++) {
    const kind = number === own ? "dage-cm-header" : "dage-cm-above";
    ranges.push(Decoration.line({ class: kind }).range(text.line(number).from));
  }
  for (const [index, word] of header.words.entries()) {
    const kind = kindOfWord(word.text, index);
    if (kind) ranges.push(Decoration.mark({ class: `dage-cm-${kind}` }).range(word.from, word.to));
  }
  const hasReferences = header.language ? source : source.slice(0, header.to); // not Python code
  for (const match of hasReferences.matchAll(referencesIn(source))) {
    if (match.index < header.from) continue;
    const mark = Decoration.mark({ class: "dage-cm-reference" });
    ranges.push(mark.range(match.index, match.index + match[0].length));
  }
  return Decoration.set(ranges, true);
}

/**
 * @param {string} word
 * @param {number} index
 */
function kindOfWord(word, index) {
  if (word.startsWith("#")) return "comment";
  if (word.startsWith("--")) return "flag";
  return ["magic", "name"][index];
}

/**
 * Matches what will be replaced, and so neither the shell's `${HOME}` nor an escaped `$${…}`.
 * @param {string} source
 */
function referencesIn(source) {
  const items = [...source.matchAll(/(?:--as[ =]+|\bas: *)(\w+)/g)].map((match) => match[1]);
  const starts = `(?:vars|nodes|run|py|loop)\\.|(?:${["item", ...items].join("|")})\\b`;
  return new RegExp(`(?<!\\$)\\$\\{ *(?:${starts})[^{}$\\n]*\\}`, "g");
}

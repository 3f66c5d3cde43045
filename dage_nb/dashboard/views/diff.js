// @ts-check
// What some nodes changed, a file at a time.

import { fillByPages, problemNote, trusted } from "./reader.js";

/** @type {Record<string, string>} */
const SIGNS = { added: "+", removed: "-", same: " ", hunk: "" };

/**
 * Lists the files that were changed, and shows the first that has lines to read.
 * @param {Dashboard} app
 * @param {DiffSubject} subject
 */
export function diffView(app, subject) {
  const element = h(".changes", {}, h(".note", {}, "Asking the kernel for the changes…"));
  app.ask("files", subject).then(
    (/** @type {{files: [string, string, number, number][]}} */ { files }) => {
      const list = h(".files", { role: "group", "aria-label": "Changed files" });
      const lines = h(".lines");
      /** @param {number} place */
      const show = (place) => {
        [...list.children].forEach((one, i) => {
          one.setAttribute("aria-pressed", String(i === place));
        });
        lines.replaceChildren(fileView(app, subject, files[place]));
      };
      for (const [place, [name, note, added, removed]] of files.entries()) {
        const figures = [
          note && h("span.soft", {}, note),
          added && h("span.plus", {}, `+${number(added)}`),
          removed && h("span.minus", {}, `−${number(removed)}`),
        ];
        const label = [h("span.path", {}, name), figures];
        list.append(button(".file", label, () => show(place), { title: name }));
      }
      if (!files.length) return element.replaceChildren(h(".note", {}, "No file was changed"));
      element.replaceChildren(list, lines);
      const readable = files.findIndex(([, , added, removed]) => added + removed > 0);
      show(Math.max(readable, 0));
    },
    (problem) => element.replaceChildren(problemNote(problem)),
  );
  return element;
}

/**
 * @param {Dashboard} app
 * @param {DiffSubject} subject
 * @param {[string, string, number, number]} file its name, a note, and its added and removed lines
 */
function fileView(app, subject, [file, note, added, removed]) {
  if (!added && !removed) return h(".note", {}, `${file}: ${note || "no line changed"}`);
  const element = h(".text.diff", { role: "group", "aria-label": file });
  fillByPages(element, async (start) => {
    const { lines, next } = await app.ask("diff", subject, file, start);
    return { page: lines.map(diffLine), next };
  });
  return element;
}

/** @param {[string, number | null, number | null, string]} line */
function diffLine([kind, before, after, html]) {
  // The numbers are drawn from attributes, so that a selection copies only the code.
  const numbers = { "data-before": before, "data-after": after };
  return h(`.line.${kind}`, numbers, h("span.code-line", {}, SIGNS[kind], trusted("span", html)));
}

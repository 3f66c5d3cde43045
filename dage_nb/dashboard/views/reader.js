// @ts-check
// A node's result and source, to read: Markdown rendered, JSON as a tree, code highlighted. What
// the page holds shows at once, as plain text, until the kernel has answered.

const BRANCHES_AT_ONCE = 100;
const LARGEST_COPY = 20_000_000;

/**
 * An element for HTML from rendering.py, which lets no markup of the text's author through.
 * @param {string} spec
 * @param {string} html
 */
export function trusted(spec, html) {
  const element = h(spec);
  element.innerHTML = html;
  return element;
}

/**
 * Fills `element` a page at a time, as its end is scrolled into sight.
 * @param {Element} element
 * @param {(start: number) => Promise<{page: Child, next: number | null}>} load
 */
export async function fillByPages(element, load, start = 0) {
  try {
    const { page, next } = await load(start);
    if (start === 0) element.replaceChildren();
    element.append(...present([page]));
    if (next === null) return;
    const more = whenSeen(h(".note", {}, "Loading more…"), async () => {
      await fillByPages(element, load, next);
      more.remove();
    });
    element.append(more);
  } catch (problem) {
    element.append(problemNote(problem));
  }
}

/**
 * Calls back once, when the element first comes into sight.
 * @param {HTMLElement} element
 * @param {() => unknown} callback
 */
export function whenSeen(element, callback) {
  const observer = new IntersectionObserver((sightings) => {
    if (!sightings.some((sighting) => sighting.isIntersecting)) return;
    observer.disconnect();
    callback();
  });
  observer.observe(element);
  return element;
}

/** @param {unknown} problem */
export function problemNote(problem) {
  return h(".note", { "data-tone": "waiting" }, /** @type {Error} */ (problem).message);
}

/**
 * @param {Dashboard} app
 * @param {NodeRecord} node one that has ended
 */
export function resultView(app, { name, output = "", outputIsCut, answer, resultTab }) {
  if (answer) return trusted(".markdown", answer);
  const rest = outputIsCut && h(".note", {}, "Asking the kernel for the rest…");
  const element = h(".result", {}, h(".text", {}, terminalText(output)), rest);
  if (!resultTab && !outputIsCut) return element;
  fillByPages(element, async (start) => {
    const { tree, html, text, next } = await app.ask("result", name, start).finally(() => {
      if (rest) rest.remove();
    });
    if (tree) return { page: h(".text.tree", {}, jsonBranch(null, tree, true)), next };
    return { page: html ? trusted(".markdown", html) : h(".text", {}, terminalText(text)), next };
  });
  return element;
}

/**
 * The whole of a node's result, as it was written.
 * @param {Dashboard} app
 * @param {NodeRecord} node
 */
export async function resultText(app, { name, output, outputIsCut }) {
  if (output && !outputIsCut) return output;
  let whole = "";
  for (let start = 0; start !== null; ) {
    if (whole.length > LARGEST_COPY) throw new Error(`It is too long to copy: dage logs ${name}`);
    const { text, next } = await app.ask("result", name, start);
    [whole, start] = [whole + text, next];
  }
  return whole;
}

/**
 * A node's prompt, command or code, with its values put in.
 * @param {Dashboard} app
 * @param {NodeRecord} node
 */
export function sourceView(app, node) {
  const shown = h(".text", {}, node.resolved ?? node.source);
  const written = h(".text", {}, node.source);
  const details = node.resolved && h("details", {}, h("summary", {}, "As written"), written);
  const element = h("", {}, shown, details);
  app.ask("source", node.name).then(
    ({ source, resolved }) => {
      shown.innerHTML = resolved || source;
      written.innerHTML = source;
    },
    (problem) => shown.textContent?.endsWith("…") && shown.after(problemNote(problem)),
  );
  return element;
}

/**
 * A button that copies a text, and says that it has.
 * @param {Dashboard} app
 * @param {() => string | Promise<string>} text
 */
export function copyButton(app, text) {
  const element = button(".quiet", "Copy", async () => {
    try {
      await copyText(await text());
      element.textContent = "Copied";
      setTimeout(() => element.replaceChildren("Copy"), 2000);
    } catch (problem) {
      app.report(/** @type {Error} */ (problem).message);
    }
  });
  return element;
}

/** @param {string} text */
async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A server that is reached over plain HTTP has no clipboard API.
  const put = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put, { once: true, capture: true });
  document.execCommand("copy");
}

/**
 * One value of a JSON tree, in the form that reading.py gives. Its children are made on opening.
 * @param {string | number | null} key
 * @param {any} value
 * @param {boolean} open
 * @returns {HTMLElement}
 */
function jsonBranch(key, value, open) {
  const label = key !== null && [h("span.t-nt", {}, String(key)), ": "];
  const children = jsonChildren(value);
  if (!children?.length) return h(".leaf", {}, label, jsonLeaf(value));
  const glimpse = children
    .slice(0, 8)
    .map(([name, child]) => (value.pairs ? `${name}: ` : "") + jsonLeaf(child).textContent);
  const element = h(
    "details",
    { open: open ? "" : null },
    h(
      "summary",
      {},
      label,
      jsonLeaf(value),
      h("span.glimpse", {}, glimpse.join(", ").slice(0, 200)),
    ),
  );
  const list = element.appendChild(h(".branches"));
  const fill = () =>
    fillByPages(list, async (start) => {
      const stop = start + BRANCHES_AT_ONCE;
      const unfolded = key === null && children.length <= 10;
      const page = children
        .slice(start, stop)
        .map(([name, one]) => jsonBranch(name, one, unfolded));
      return { page, next: stop < children.length ? stop : null };
    });
  element.addEventListener("toggle", fill, { once: true });
  return element;
}

/**
 * @param {any} value
 * @returns {[string | number, unknown][] | undefined}
 */
function jsonChildren(value) {
  return Array.isArray(value) ? [...value.entries()] : value?.pairs;
}

/**
 * A plain value, or the size of a list or an object.
 * @param {any} value
 */
function jsonLeaf(value) {
  if (typeof value === "string") return h("span.t-s", {}, `"${value}"`);
  if (value?.number) return h("span.t-m", {}, value.number);
  if (Array.isArray(value))
    return h("span.soft", {}, `[${value.length ? number(value.length) : ""}]`);
  if (value?.pairs) return h("span.soft", {}, `{${value.pairs.length || ""}}`);
  return h("span.t-k", {}, String(value));
}

// Building elements. Strings only ever become text nodes, so no name or output is read as markup.

const SVG = "http://www.w3.org/2000/svg";

/** h("button.primary", {onclick}, "Approve"). Classes get the prefix "dage-". */
function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag || "div");
  element.classList.add(...classes.map((name) => `dage-${name}`));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter(Boolean);
}

const drawnFrom = new WeakMap();

/** Rebuilds only when `basis` differs, so that focus, scrolling and selected text survive. */
function refill(element, basis, build) {
  const key = JSON.stringify(basis);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  element.replaceChildren(...present([build()]));
}

/** Keeps one child for each item, and leaves those of unchanged items alone. */
function refillEach(element, items, keyOf, build) {
  const old = new Map([...element.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const key = JSON.stringify(keyOf(item));
    const child = old.get(key) ?? build(item);
    drawnFrom.set(child, key);
    old.delete(key);
    return child;
  });
  for (const child of old.values()) child.remove();
  wanted.forEach((child, place) => {
    if (element.children[place] !== child) element.insertBefore(child, element.children[place]);
  });
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function button(spec, label, onclick, attributes = {}) {
  return h(`button${spec}`, { type: "button", onclick, ...attributes }, label);
}

function icon(status) {
  const attributes = { viewBox: "-7 -7 14 14", "data-tone": status, "aria-hidden": true };
  return h("svg.status", attributes, h("path", { d: LOOK.icons[status] }));
}

/** A node's name, which selects it. */
function chip(app, name) {
  const node = app.store.node(name);
  const label = [node && icon(node.status), h("span.clip", {}, app.store.label(name))];
  return button(".chip", label, () => app.select(name), { title: name });
}

function isChord({ ctrlKey, metaKey, altKey, shiftKey, key }) {
  return ctrlKey || metaKey || altKey || (shiftKey && key === "Enter");
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)}ms`;
  return seconds < 59.95 ? `${seconds.toFixed(1)}s` : stopwatch(Math.round(seconds));
}

/** Whole seconds, for a time that is still counting. */
function stopwatch(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return `${Math.floor(Math.max(seconds, 0))}s`;
  if (minutes < 60) return `${minutes}m ${Math.floor(seconds % 60)}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

function number(count) {
  return count.toLocaleString("en");
}

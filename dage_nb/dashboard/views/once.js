// @ts-check
// Buttons whose click can't be taken back. Each acts once, and only on a click that was meant for
// it: not the second of a double click, nor one that it has just appeared or moved under.

const SETTLE_MS = 500;

/** @type {WeakMap<Element, {timer?: number, place?: {x: number, y: number}, spent?: boolean}>} */
const onceStates = new WeakMap();
/** @type {{place: string, over: EventTarget | null}} */
let lastPointer = { place: "", over: null };

/**
 * Makes a button that acts on its first deliberate click, and on no later one.
 * @param {string} spec its classes, as in ".button.primary"
 * @param {string} label
 * @param {() => void} act
 */
export function onceButton(spec, label, act) {
  const element = button(`${spec}.once`, label, (event) => {
    const state = onceStates.get(element);
    if (!state || event.detail > 1 || element.getAttribute("aria-disabled") === "true") return;
    state.spent = true;
    element.setAttribute("aria-disabled", "true"); // `disabled` would drop the focus
    act();
  });
  onceStates.set(element, {});
  element.addEventListener("pointerenter", (event) => {
    const stoodStill = event.pointerType === "mouse" && placeOfPointer(event) === lastPointer.place;
    if (stoodStill && lastPointer.over !== element) holdBack(element);
  });
  holdBack(element);
  return element;
}

/**
 * Holds back each such button that has moved within `root`. Call it after drawing.
 * @param {HTMLElement} root
 */
export function guardMovedButtons(root) {
  for (const element of root.getElementsByClassName("dage-once")) {
    const state = onceStates.get(element);
    const { left, top, width, height } = element.getBoundingClientRect();
    if (!state || !width) continue;
    const origin = root.getBoundingClientRect();
    const place = { x: left - origin.left, y: top - origin.top };
    const before = state.place ?? place;
    state.place = place;
    if (Math.abs(place.x - before.x) > width / 2 || Math.abs(place.y - before.y) > height / 2) {
      holdBack(element);
    }
  }
}

/**
 * Notes where the pointer is, so that a button can tell when it came to a pointer that stood still.
 * @param {PointerEvent} event
 */
export function notePointer(event) {
  lastPointer = { place: placeOfPointer(event), over: event.target };
}

/**
 * Keeps keys from Jupyter, where "dd" deletes the cell and Shift+Enter runs it again. Outside our
 * fields, chords such as Ctrl+S still pass, but for those that would run the cell of a live run.
 * @param {KeyboardEvent} event
 * @param {boolean} going
 */
export function keepKeys(event, going) {
  const inField = /** @type {Element} */ (event.target).matches("input, textarea, select");
  if (inField || !isChord(event) || (going && event.key === "Enter")) event.stopPropagation();
}

/** @param {PointerEvent} event */
function placeOfPointer(event) {
  return `${event.clientX},${event.clientY}`;
}

/** @param {Element} element */
function holdBack(element) {
  const state = onceStates.get(element);
  if (!state) return;
  element.setAttribute("aria-disabled", "true");
  clearTimeout(state.timer);
  state.timer = setTimeout(
    () => state.spent || element.removeAttribute("aria-disabled"),
    SETTLE_MS,
  );
}

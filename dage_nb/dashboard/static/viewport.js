// Pans and zooms one SVG. A plain wheel still scrolls the notebook.

const SMALLEST_LEGIBLE = 0.8;
const SMALLEST_WITH_TEXT = 0.35;
const PADDING = 8;
const MARGIN = 12; // of the drawing

class Viewport {
  #svg = null;
  #view = { x: 0, y: 0, scale: 0.1 }; // far until fitted, which spares laying out all the text
  #drag = null;
  #width = 0;
  moved = false; // by the user, whose view is then left alone

  constructor(attributes, onresize) {
    this.element = h(".viewport", {
      ...attributes,
      onpointerdown: (event) => (this.#drag = { x: event.clientX, y: event.clientY }),
      onpointermove: (event) => this.#pan(event),
      onwheel: (event) => this.#wheel(event),
    });
    let width = 0;
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width && contentRect.width !== width) requestAnimationFrame(onresize);
      this.#width = width = contentRect.width || width;
    }).observe(this.element);
  }

  get dragged() {
    return Boolean(this.#drag?.far);
  }

  get #content() {
    return { width: this.#svg.width.baseVal.value, height: this.#svg.height.baseVal.value };
  }

  show(svg) {
    this.#svg = svg;
    this.element.replaceChildren(svg);
    this.#place(this.#view);
  }

  /** Shows all of the graph, or as much from its start as can be read at the scale `floor`. */
  fit(floor = 0) {
    if (!this.#svg || !this.element.clientWidth) return;
    const { width, height } = this.#content;
    this.#width = this.element.clientWidth;
    const across = this.#width - 2 * PADDING;
    const tallest = Math.max(360, window.innerHeight * 0.5);
    const scale = Math.max(floor, Math.min(1, across / width, tallest / height));
    const down = Math.min(tallest, Math.max(64, height * scale));
    this.element.style.height = `${Math.round(down) + 2 * PADDING}px`;
    this.#place({
      x: PADDING + Math.max(0, (across - width * scale) / 2),
      y: PADDING + Math.max(0, (down - height * scale) / 2),
      scale,
    });
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const view = this.#view;
    const scale = Math.min(2.5, Math.max(0.03, view.scale * factor));
    const grown = scale / view.scale;
    this.moved = true;
    this.#place({ x: x - (x - view.x) * grown, y: y - (y - view.y) * grown, scale });
  }

  /** Pans just far enough to bring a node into sight, with a little of what lies around it. */
  reveal(shape) {
    const frame = this.element.getBoundingClientRect();
    const box = shape.getBoundingClientRect();
    const shift = (start, end, room) => {
      if (box[start] < frame[start]) return frame[start] - box[start] + room;
      return box[end] > frame[end] ? frame[end] - box[end] - room : 0;
    };
    const { x, y, scale } = this.#view;
    const across = shift("left", "right", Math.min(110, frame.width / 4));
    this.#place({ x: x + across, y: y + shift("top", "bottom", 16), scale });
  }

  #pan(event) {
    const drag = this.#drag;
    if (!drag || event.buttons !== 1) return;
    const [across, down] = [event.clientX - drag.x, event.clientY - drag.y];
    if (!drag.far && Math.hypot(across, down) < 4) return;
    this.element.setPointerCapture(event.pointerId);
    this.#drag = { x: event.clientX, y: event.clientY, far: true };
    this.moved = true;
    this.#place({ ...this.#view, x: this.#view.x + across, y: this.#view.y + down });
  }

  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return this.#slide(event);
    event.preventDefault();
    const frame = this.element.getBoundingClientRect();
    const factor = Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 150);
    this.zoom(factor, event.clientX - frame.left, event.clientY - frame.top);
  }

  /** A sideways swipe, or Shift with the wheel, moves a wide graph as far as its ends. */
  #slide(event) {
    const { deltaX, deltaY, shiftKey } = event;
    const across = shiftKey ? deltaX || deltaY : Math.abs(deltaX) > Math.abs(deltaY) && deltaX;
    const least = this.#svg && this.#width - PADDING - this.#content.width * this.#view.scale;
    if (!across || !(least < PADDING)) return;
    event.preventDefault();
    this.moved = true;
    this.#place({ ...this.#view, x: Math.min(PADDING, Math.max(least, this.#view.x - across)) });
  }

  #place(view) {
    this.#view = view;
    this.element.classList.toggle("dage-far", view.scale < SMALLEST_WITH_TEXT);
    const [x, y] = [Math.round(view.x), Math.round(view.y)];
    if (!this.#svg) return;
    this.#svg.style.transform = `translate(${x}px, ${y}px) scale(${view.scale})`;
    const beyond = x + (this.#content.width - MARGIN) * view.scale - this.#width;
    this.element.classList.toggle("dage-more-left", x + MARGIN * view.scale < 0);
    this.element.classList.toggle("dage-more-right", beyond > 0);
  }
}

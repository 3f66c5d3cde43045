// What a node wrote, said, called and displayed.

const STREAMS = ["stdout", "stderr", "message"];

function logBlock({ kind, text, label }) {
  if (STREAMS.includes(kind)) return h(`.text.${kind}`, {}, terminalText(text));
  if (kind === "tool") return h(".tool", {}, h("b", {}, label), h("span", { title: text }, text));
  if (kind === "attempt") return h(".rule", {}, text);
  if (kind === "note") return h(".note", { "data-tone": label || null }, text);
  if (kind === "text/html") return richFrame(text);
  const data = kind === "image/svg+xml" ? `,${encodeURIComponent(text)}` : `;base64,${text}`;
  return h("img.figure", { alt: "Figure", src: `data:${kind}${data}` });
}

/** HTML from a node, such as a table, where it can run no script and fetch nothing. */
function richFrame(html) {
  const policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";
  const frame = h("iframe.rich", {
    title: "Rich output",
    sandbox: "allow-same-origin",
    srcdoc: `<!doctype html><meta http-equiv="Content-Security-Policy" content="${policy}"><style>
      body { margin: 0; display: flow-root; font: 12px system-ui, sans-serif }
      table { border: 0; border-collapse: collapse; font-variant-numeric: tabular-nums }
      th, td { border: 0; border-bottom: 1px solid #8884; padding: 3px 10px; text-align: right }
      </style>${html}`,
    onload: () => adapt(),
    ontransitionend: () => adapt(), // its colour has a transition, to tell of a change of theme
  });
  const adapt = () => {
    if (!frame.contentDocument?.body) return;
    const { documentElement, body } = frame.contentDocument;
    const { color, colorScheme } = getComputedStyle(frame);
    Object.assign(documentElement.style, { color, colorScheme });
    const scrollbar = body.scrollWidth > body.clientWidth ? 18 : 0;
    frame.style.height = `${body.offsetHeight + scrollbar + 2}px`;
  };
  new ResizeObserver(() => requestAnimationFrame(adapt)).observe(frame);
  return frame;
}

/** The last thing that a running node did, as one line. */
function latestLine(store, name) {
  const isWords = ({ kind }) => !kind.includes("/") && kind !== "interactive";
  const { kind, text, label } = store.entries(name).findLast(isWords) ?? {};
  if (!kind) return "";
  const plain = overwritten(text.slice(-1000).replace(TERMINAL_CODE, "")).trim();
  return kind === "tool" ? `${label} ${plain}` : plain.split("\n").at(-1);
}

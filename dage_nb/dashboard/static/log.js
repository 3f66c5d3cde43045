// What a node wrote, said, called and displayed; and the diff of what it changed.

const STREAMS = ["stdout", "stderr", "message"];

/** A node's transcript, with neighbours from one stream joined, and then its result. */
function logBlocks(store, node) {
  const blocks = [];
  if (store.logs.get(node.name)?.cut) {
    blocks.push({ id: "cut", kind: "note", text: "Earlier output is not shown" });
  }
  for (const entry of store.entries(node.name)) {
    const last = blocks.at(-1);
    if (last?.kind === entry.kind && STREAMS.includes(entry.kind)) last.text += entry.text;
    else blocks.push({ ...entry });
  }
  const displayed = blocks.some((block) => block.kind === "text/html");
  if (node.error) blocks.push({ id: "error", kind: "stderr", text: node.error });
  if (node.output) {
    const label = blocks.length ? "Result" : "";
    blocks.push({ id: "result", kind: "result", text: node.output, label, folded: displayed });
  }
  return blocks;
}

function logBlock({ kind, text, label, folded }) {
  if (STREAMS.includes(kind)) return h(`.text.${kind}`, {}, terminalText(text));
  if (kind === "tool") return h(".tool", {}, h("b", {}, label), h("span", { title: text }, text));
  if (kind === "attempt") return h(".rule", {}, text);
  if (kind === "note") return h(".note", { "data-tone": label || null }, text);
  if (kind === "text/html") return richFrame(text);
  if (kind === "result") {
    const result = h(".text", {}, terminalText(text));
    if (!label) return result;
    return h("details", { open: folded ? null : "" }, h("summary", {}, label), result);
  }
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
    onload: () => {
      const { documentElement, body } = frame.contentDocument;
      const { color, colorScheme } = getComputedStyle(frame);
      Object.assign(documentElement.style, { color, colorScheme });
      const scrollbar = body.scrollWidth > body.clientWidth ? 18 : 0;
      frame.style.height = `${body.offsetHeight + scrollbar + 2}px`;
    },
  });
  return frame;
}

/** The last thing that a running node did, as one line. */
function latestLine(store, name) {
  const { kind, text, label } = store.entries(name).findLast((e) => !e.kind.includes("/")) ?? {};
  if (!kind) return "";
  const plain = overwritten(text.slice(-1000).replace(TERMINAL_CODE, "")).trim();
  return kind === "tool" ? `${label} ${plain}` : plain.split("\n").at(-1);
}

function diffView({ files, fileCount, diff, branch }) {
  const lines = [];
  let inHunk = false;
  for (const line of (diff ?? "").replace(/\n$/, "").split("\n")) {
    if (line.startsWith("diff --git ")) {
      inHunk = false;
      lines.push(h(".file", {}, line.slice(line.lastIndexOf(" b/") + 1).replace(/^b\//, "")));
    } else if (line.startsWith("@@")) {
      inHunk = true;
      lines.push(h(".hunk", {}, line));
    } else if (inHunk) {
      lines.push(h({ "+": ".added", "-": ".removed" }[line[0]] ?? "", {}, line || " "));
    } else if (!/^(index|---|\+\+\+) /.test(line)) {
      lines.push(h(".hunk", {}, line));
    }
  }
  const inDiff = lines.filter((line) => line.className === "dage-file").length;
  const more = fileCount > files.length ? ` and ${number(fileCount - files.length)} more` : "";
  return [
    branch && h(".note", {}, `Not merged. The work is on the branch ${branch}`),
    inDiff < fileCount && h(".note", {}, files.join(", ") + more),
    h(".text.diff", {}, lines),
  ];
}

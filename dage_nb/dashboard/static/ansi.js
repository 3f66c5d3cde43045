// Terminal output: colours become spans, and other control codes are dropped.

const TERMINAL_CODE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])/g;
// Black and white are greys, so that neither vanishes in one of the themes.
const TERMINAL_COLOURS = [
  "#7d858f",
  "#e5484d",
  "#2e9e5b",
  "#c98a06",
  "#2f81f7",
  "#b65fd6",
  "#1a9fad",
  "#8b929c",
];
const STYLE_CODES = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.7" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

function terminalText(text) {
  const source = overwritten(text);
  const fragment = document.createDocumentFragment();
  let style = {};
  let position = 0;
  const write = (end) => {
    const piece = source.slice(position, end);
    if (!piece) return;
    if (!Object.values(style).some(Boolean)) return fragment.append(piece);
    Object.assign(fragment.appendChild(h("span", {}, piece)).style, style);
  };
  for (const code of source.matchAll(TERMINAL_CODE)) {
    write(code.index);
    position = code.index + code[0].length;
    if (code[2] === "m") style = restyled(style, code[1].split(";").map(Number));
  }
  write(source.length);
  return fragment;
}

/** A progress bar redraws its line after a carriage return. */
function overwritten(text) {
  if (!text.includes("\r")) return text;
  return text
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
}

function restyled(before, codes) {
  let style = { ...before };
  while (codes.length) {
    const code = codes.shift();
    const [ground, shade] = [Math.floor(code / 10), code % 10];
    if (code === 0) style = {};
    else if (code in STYLE_CODES) Object.assign(style, STYLE_CODES[code]);
    else if ([3, 4, 9, 10].includes(ground)) {
      const colour = shade === 8 ? extendedColour(codes) : TERMINAL_COLOURS[shade];
      if (ground % 3 === 0) style.color = colour;
      else style.backgroundColor = `color-mix(in srgb, ${colour} 30%, transparent)`;
    }
  }
  return style;
}

/** Takes "2;r;g;b" or "5;n" off the front of `codes`. */
function extendedColour(codes) {
  if (codes.shift() === 2) return `rgb(${codes.splice(0, 3)})`;
  const index = codes.shift();
  if (index < 16) return TERMINAL_COLOURS[index % 8];
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6);
  return `rgb(${levels.map((level) => (level ? 55 + 40 * level : 0))})`;
}

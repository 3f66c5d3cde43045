// @ts-check
// Reads the magic's line of a %%dage cell, as far as the page needs it. formats/cell.py is the
// authority, and reports every mistake.

const HEADER = /^\ufeff?(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*(?=%%dage(?!\S))/;
const WORD = /#.*|(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"'])+/g;

/** By node type. Python keeps the notebook's own language, and any other type is prose. */
const LANGUAGES = new Map([
  ["shell", "text/x-sh"],
  ["python", ""],
  ["flow", "text/x-yaml"],
]);
export const PROSE = "text/x-markdown";

/**
 * @typedef {{text: string, from: number, to: number}} Word
 * @typedef {object} Header
 * @property {number} from where the magic's line starts, after any comments
 * @property {number} to where that line ends
 * @property {Word[]} words the magic, the name, the flags with their values, and a comment
 * @property {string} name empty for a bare cell
 * @property {boolean} isFollowUp its body is one more message to that node
 * @property {string} language the MIME type of the body, or empty for Python
 */

/**
 * @param {string} source
 * @returns {Header | null} null for any other kind of cell
 */
export function readHeader(source) {
  const start = HEADER.exec(source);
  if (!start) return null;
  const from = start[0].length;
  const [line] = source.slice(from).split("\n", 1);
  const words = [...line.matchAll(WORD)].map((match) => ({
    text: match[0],
    from: from + match.index,
    to: from + match.index + match[0].length,
  }));
  const [, name = "", ...flags] = words.map(({ text }) => text).filter((text) => text[0] !== "#");
  const language = LANGUAGES.get(name ? typeIn(flags) : "flow") ?? PROSE;
  const isFollowUp = flags.some((flag) => /^--follow[-_]up$/.test(flag));
  return { from, to: from + line.length, words, name: unquoted(name), isFollowUp, language };
}

/**
 * The nodes that a cell's text seems to define. The kernel knows better, once it is asked.
 * @param {string} source
 */
export function namesIn(source) {
  const header = readHeader(source);
  if (!header || header.name) return header ? [header.name] : [];
  const block = /^nodes:[ \t]*\n((?:[ \t#].*\n?|\n)*)/m.exec(source)?.[1] ?? "";
  const keys = [...block.matchAll(/^( +)([^\s#:][^:\n]*):/gm)];
  return keys.filter((key) => key[1] === keys[0][1]).map((key) => unquoted(key[2]));
}

/** @param {string[]} flags */
function typeIn(flags) {
  const words = flags.flatMap((word) => (word.startsWith("--") ? word.split("=", 2) : [word]));
  /** @param {string} flag */
  const has = (flag) => words.includes(`--${flag}`);
  /** @param {string} flag */
  const given = (flag) =>
    has(flag) ? unquoted(words[words.indexOf(`--${flag}`) + 1] ?? "").toLowerCase() : "";
  const isCommand = (has("gate") || given("role") === "gate") && !has("agent");
  return given("type") || ["shell", "python", "llm"].find(has) || (isCommand ? "shell" : "agent");
}

/** @param {string} word */
function unquoted(word) {
  return word.replace(/^(["'])(.*)\1$/, "$2");
}

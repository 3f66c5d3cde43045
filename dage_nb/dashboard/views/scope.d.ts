// What the scripts in ../static/ give these modules, once assets.py has joined them all.

type Child = Node | string | number | false | null | undefined | Child[];

declare function h(spec: string, attributes?: object, ...children: Child[]): HTMLElement;
declare function button(
  spec: string,
  label: Child,
  onclick: (event: MouseEvent) => void,
  attributes?: object,
): HTMLButtonElement;
declare function present(children: Child[]): (Node | string)[];
declare function refill(element: Element, basis: unknown, build: () => Child): void;
declare function refillEach<Item>(
  element: Element,
  items: Item[],
  keyOf: (item: Item) => unknown,
  build: (item: Item) => Element,
): void;
declare function setText(element: Node, text: string): void;
declare function icon(status: string): SVGElement;
declare function chip(app: Dashboard, name: string): HTMLElement;
declare function nameLink(app: Dashboard, name: string): HTMLElement;
declare function labelled(label: string, ...content: Child[]): HTMLElement;
declare function isChord(event: KeyboardEvent): boolean;
declare function duration(seconds: number): string;
declare function stopwatch(seconds: number): string;
declare function number(count: number): string;
declare function terminalText(text: string): DocumentFragment;
declare function logBlock(block: Block): HTMLElement;
declare function richFrame(html: string): HTMLElement;

/** A node, as feed.py describes it. A field that would be empty is absent. */
interface NodeRecord {
  name: string;
  status: string;
  type?: string;
  group?: string;
  expands?: string;
  deps?: string[];
  prose?: boolean;
  started?: number;
  ended?: number;
  source?: string;
  resolved?: string;
  output?: string;
  outputIsCut?: boolean;
  answer?: string;
  resultTab?: string;
  error?: string;
  branch?: string;
  aside?: boolean;
  changed?: unknown;
  search?: SearchRecord;
  chart?: Picture;
  attempts?: AttemptRow[];
  scores?: Picture;
}

/** These three are from searches.py. */
interface SearchRecord {
  said: string;
  tone: string;
  canStop: boolean;
  prompt: string | null;
}

interface Picture {
  src: string;
  alt: string;
}

/** Its number, status, score, parent, idea, note and cost, and whether it has a diff. */
type AttemptRow = [number, string, string, string, string, string, string, boolean];

/** A line of a group's table. Every node in a group has one, drawn or not. */
interface Row {
  name: string;
  group: string;
  status: string;
  item: string;
  said: string;
  started: number | null;
  ended: number | null;
  tokens: number | null;
  cost: number | null;
  mark: string;
}

/** A part of a transcript, from the position `id` up to `end`. */
interface Entry {
  id: number;
  end: number;
  kind: string;
  text: string;
  label: string;
}

interface Block extends Partial<Omit<Entry, "id">> {
  id: number | string;
  kind: string;
  text: string;
}

interface Question {
  node: string;
  text: string;
  html: string;
  proposal: string;
  proposal_html: string;
  edit: string;
  asked: number;
  review: { gates: { node: string; status: string; reason: string }[]; agents: string[] } | null;
  credits: string[];
}

/** Some nodes in the order of their changes, an open review, or the sum of a run's nodes. */
type DiffSubject = string[] | { review: string } | { combined: string[] };

interface RunStore {
  run: { id: string | null; questions: Question[]; ended: number | null; has_changes: boolean };
  connected: boolean;
  nodes: Map<string, NodeRecord>;
  rows: Map<string, Map<string, Row>>;
  rowChanges: number;
  logs: Map<string, { entries: Entry[]; end: number }>;
  going: boolean;
  isOurs: boolean;
  obstacle: string;
  now: number;
  label(name: string): string;
  lineage(name: string): string[];
}

/** The class App. */
interface Dashboard {
  element: HTMLElement;
  store: RunStore;
  link: { inNotebook?: boolean; notebookPath?: string; rendermime?: import("@jupyterlab/rendermime").IRenderMimeRegistry };
  selected: string | null;
  problem: string;
  canControl: boolean;
  canRerun: boolean;
  /** Asks the kernel about the run that is shown. reading.py and live.py have the requests. */
  ask(...request: unknown[]): Promise<any>;
  send(message: object): void;
  select(name: string | null): void;
  selectRow(name: string): void;
  rerun(names: string[], pressed: Element): void;
  report(problem: string): void;
  redraw(): void;
}

declare function asEntry(sent: unknown[]): Entry;

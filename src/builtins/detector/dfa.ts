import { isHighSurrogate, isLowSurrogate } from "../common.ts";
import {
  accepts,
  type CharacterSet,
  CONTEXT,
  has,
  holds,
  type Lead,
  MAYBE,
  NO,
  type Rule,
  type State,
  take,
  UNSEEN,
  type View,
  YES,
} from "./automaton.ts";
import { type Hit, type Oracle, type Question, Step, type Thread, UNSET } from "./step.ts";

interface Edge {
  readonly next: Node;
  /** For each register of `next`, the one that it is copied from. */
  readonly moves: readonly number[];
  readonly hits: readonly Hit[];
}

/** Stands in for an edge that depends on more of the text than this character and the one before. */
interface Branch {
  readonly question: Question;
  readonly answers: (Edge | Branch | undefined)[];
}

/** Stands for the end of the text, where a code unit is expected. */
export const END = -1;
/** How soon after its start a candidate must come to the landmark. */
export const LANDMARK_WITHIN = 128;

/** Past either of these the cache is emptied, and fills again with what the text needs now. */
const MAX_CELLS = 1 << 22;
const MAX_OBJECTS = 400_000;

/**
 * A DFA that is built as it is used, by remembering the steps of a Pike machine. Most edges only store the position
 * in a register, and fit in one cell of `table`. A negative cell refers to a fuller one, and zero is not yet known.
 */
export class Dfa {
  readonly rules: readonly Rule[];
  /** How many code units a reader must keep behind what it holds. */
  readonly memory: number;
  /** If given, every match has this in it, and a space ends every candidate. So the words without it can be skipped. */
  readonly landmark: string | undefined;
  readonly start: Node = createNode([], [], "", 0);
  /** The column of each code unit. Column 0 is for those not yet met, and stays empty. */
  readonly columns: Uint16Array = new Uint16Array(0x10000);
  table: Int32Array = new Int32Array(0);
  readonly #starts: Starts;
  readonly #alphabets: { current: Alphabet; previous: Alphabet };
  /** By column, what the unit is to the step after it. Column 1 is the end of the text. */
  readonly #asPrevious = ["", ""];
  readonly #startsByColumn: Starts[] = [];
  readonly #known = new Map<string, Node>();
  #nodes: Node[] = [];
  #edges: (Edge | Branch)[] = [];
  #widthBits = 5;
  #objects = 0;
  #generation = 1;

  constructor(rules: readonly Rule[], landmark?: string) {
    this.rules = rules;
    this.landmark = landmark;
    const leads = [...new Set(rules.flatMap((rule) => rule.lead ?? []))];
    const parts = [...rules, ...leads];
    this.#starts = startsOf(rules, leads);
    this.#alphabets = alphabetsOf(parts.map(({ entry }) => entry));
    // One more than any rule asks for, to tell a lone low surrogate from half of a pair.
    this.memory = parts.reduce((most, part) => Math.max(most, part.memory), CONTEXT) + 1;
  }

  /** Where a node's row begins. Adding a row may replace `table`, but leaves every other row where it is. */
  rowOf(node: Node): number {
    if (node.generation === this.#generation) return node.row;
    const known = this.#known.get(node.key);
    node.generation = this.#generation;
    node.row = known?.row ?? this.#nodes.push(node) << this.#widthBits;
    if (known) return node.row;
    this.#known.set(node.key, node);
    this.#objects += 4 + node.threads.length;
    if (node.row >= this.table.length) {
      const table = new Int32Array(Math.max(2 * node.row, 4096));
      table.set(this.table);
      this.table = table;
    }
    return node.row;
  }

  nodeAt(row: number): Node {
    return this.#nodes[(row >> this.#widthBits) - 1] as Node;
  }

  /** The edge for a cell that is not positive. `ask` knows the real text; where it says `UNSEEN`, there is none yet. */
  edge(node: Node, unit: number, ask: Oracle): Edge | undefined {
    const column = unit === END ? 1 : this.columns[unit] || this.#addColumn(unit);
    const row = this.rowOf(node);
    const cell = this.table[row + column] ?? 0;
    let found = cell < 0 ? this.#edges[~cell] : undefined;
    while (found && "question" in found) {
      const answer = ask(found.question);
      if (answer === UNSEEN) return undefined;
      found = found.answers[answer];
    }
    return found ?? this.#learn(node, unit, column, ask);
  }

  #learn(node: Node, unit: number, column: number, ask: Oracle): Edge | undefined {
    if (this.#objects > MAX_OBJECTS || (this.#nodes.length + 3) << this.#widthBits > MAX_CELLS) this.#forget();
    const text = unit === END ? node.previous : node.previous + String.fromCharCode(unit);
    const view = { text, openStart: node.previous !== "", openEnd: unit !== END };
    const at = node.previous.length;
    const asked = new Map<Question, number>();
    let waits = false;
    const step = new Step((question) => {
      let answer = "rule" in question ? UNSEEN : answerIn(view, at, question);
      if (answer !== UNSEEN) return answer;
      answer = asked.get(question) ?? ask(question);
      asked.set(question, answer);
      waits ||= answer === UNSEEN;
      return Math.max(answer, 0);
    }, node.registers);
    this.#startsByColumn[column] ??= startsWith(this.#starts, text.slice(at));
    const starts = this.#startsByColumn[column];
    for (const state of node.leads) step.moveLead(state);
    for (const state of starts.leads) step.moveLead(state);
    for (const thread of node.threads) step.move(thread);
    for (const { rule, state } of starts.rules) step.start(rule, state);
    if (waits) return undefined;

    const { threads, moves } = renumber(step.threads, node.registers);
    const next = createNode(threads, step.leads, this.#asPrevious[column] ?? "", moves.length);
    const edge = { next: this.nodeAt(this.rowOf(next)), moves, hits: step.hits };
    this.#store(node, column, edge, asked);
    return edge;
  }

  #store(node: Node, column: number, edge: Edge, asked: Map<Question, number>): void {
    const index = this.rowOf(node) + column;
    const { next, moves, hits } = edge;
    const kept = moves.at(-1) === node.registers ? moves.length - 1 : moves.length;
    const staysInPlace = kept <= REGISTER_MASK && (kept === 0 || moves[kept - 1] === kept - 1);
    if (staysInPlace && hits.length === 0 && asked.size === 0 && column > 1) {
      this.table[index] = (next.row << ROW_SHIFT) | kept;
      return;
    }
    this.#objects += 2 + asked.size;
    let slots: Branch["answers"] = this.#edges;
    let slot = ~(this.table[index] || ~slots.length);
    this.table[index] = ~slot;
    for (const [question, answer] of asked) {
      slots[slot] ??= { question, answers: [] };
      slots = (slots[slot] as Branch).answers;
      slot = answer;
    }
    slots[slot] = edge;
  }

  #addColumn(unit: number): number {
    const like = this.#alphabets.current.representative(unit);
    if (like === unit) {
      this.columns[unit] = this.#asPrevious.length;
      this.#asPrevious.push(String.fromCharCode(this.#alphabets.previous.representative(unit)));
      if (this.#asPrevious.length > 1 << this.#widthBits) {
        this.#widthBits++;
        this.#forget();
      }
    }
    this.columns[unit] = this.columns[like] as number;
    return this.columns[unit];
  }

  #forget(): void {
    this.#generation++;
    this.#known.clear();
    this.#nodes = [];
    this.#edges = [];
    this.#objects = 0;
    this.table = new Int32Array(0);
  }
}

/** 1 or 0 for a lookaround, the length taken for a set, and `UNSEEN` if the answer is out of view. */
export function answerIn(view: View, at: number, question: Exclude<Question, Thread>): number {
  if (!("entry" in question)) return take(question, view, at, false);
  const answer = holds(question, view, at);
  return answer === MAYBE ? UNSEEN : Number(answer === YES);
}

/** A state of the DFA: all that a Pike machine would know here, but for the positions in its registers. */
export interface Node {
  readonly key: string;
  readonly threads: readonly Thread[];
  readonly leads: readonly State[];
  /** Stands for the character before. It is empty at the start of a text. */
  readonly previous: string;
  /** How many registers are in use. Their positions ascend. */
  readonly registers: number;
  /** The thread whose replacement would begin first. */
  readonly oldest: Thread | undefined;
  /** Where its row of the table begins, as long as `generation` is the DFA's. */
  row: number;
  generation: number;
}

/** Drops the registers that no thread uses, so that states which differ only in their positions are one. */
function renumber(threads: Thread[], now: number): { threads: Thread[]; moves: number[] } {
  const numbers: number[] = new Array(now + 1).fill(UNSET);
  for (const { start, open, close } of threads) {
    numbers[start] = 0;
    if (open !== UNSET) numbers[open] = 0;
    if (close !== UNSET) numbers[close] = 0;
  }
  const moves: number[] = [];
  for (let i = 0; i <= now; i++) if (numbers[i] === 0) numbers[i] = moves.push(i) - 1;
  const to = (register: number) => (register === UNSET ? UNSET : (numbers[register] as number));
  return {
    moves,
    threads: threads.map(({ rule, state, start, open, close }) => ({
      rule,
      state,
      start: to(start),
      open: to(open),
      close: to(close),
    })),
  };
}

function createNode(threads: Thread[], leads: State[], previous: string, registers: number): Node {
  let key = `${previous}:`;
  for (const { id } of leads.sort((a, b) => a.id - b.id)) key += `${id},`;
  let oldest: Thread | undefined;
  for (const thread of threads) {
    const { rule, state, start, open, close } = thread;
    key += `;${rule.entry.id},${state.id},${start},${open},${close}`;
    if (open !== UNSET && (!oldest || open < oldest.open)) oldest = thread;
  }
  return { key, threads, leads, previous, registers, oldest, row: 0, generation: 0 };
}

/** Every way in which a lead or a rule can begin, in order of priority. */
interface Starts {
  readonly leads: readonly State[];
  readonly rules: readonly { readonly rule: Rule; readonly state: State }[];
}

function startsOf(rules: readonly Rule[], leads: readonly Lead[]): Starts {
  return {
    leads: leads.flatMap(({ entry }) => pastForks(entry)),
    rules: rules.flatMap((rule) => pastForks(rule.entry).map((state) => ({ rule, state }))),
  };
}

/** Of hundreds of alternatives only a few can begin with a given character, and a step need try no others. */
function startsWith({ leads, rules }: Starts, character: string): Starts {
  const view = { text: character, openStart: true, openEnd: character !== "" };
  const fits = (state: State) => accepts(state, view, 0, false) !== NO;
  return { leads: leads.filter(fits), rules: rules.filter(({ state }) => fits(state)) };
}

function pastForks(entry: State): State[] {
  const seen = new Set<State>();
  const todo = [entry];
  for (let state = todo.pop(); state; state = todo.pop()) {
    if (seen.has(state)) continue;
    seen.add(state);
    if (state.kind === "fork") todo.push(state.second, state.first);
  }
  return [...seen].filter(({ kind }) => kind !== "fork");
}

/** Sorts code units into classes that no rule tells apart, each as it is first met. */
class Alphabet {
  readonly #literals = new Set<number>();
  readonly #sets = new Set<CharacterSet>();
  readonly #firsts = new Map<string | number, number>();

  add(set: CharacterSet): void {
    if (set.pattern) this.#sets.add(set);
    else this.#literals.add(set.code);
  }

  /** The unit that stands for the class of `unit`. */
  representative(unit: number): number {
    if (this.#literals.has(unit)) return unit;
    let signature = isHighSurrogate(unit) ? "h" : isLowSurrogate(unit) ? "l" : "";
    for (const set of this.#sets) signature += has(set, unit) ? "1" : "0";
    if (!this.#firsts.has(signature)) this.#firsts.set(signature, unit);
    return this.#firsts.get(signature) ?? unit;
  }
}

/** The classes of the character being read, and the far fewer that lookbehinds need of the one before. */
function alphabetsOf(entries: readonly State[]): { current: Alphabet; previous: Alphabet } {
  const [current, previous] = [new Alphabet(), new Alphabet()];
  const seen = new Set<State>();
  function walk(from: State, behind: boolean): void {
    const todo = [from];
    for (let state = todo.pop(); state; state = todo.pop()) {
      if (seen.has(state)) continue;
      seen.add(state);
      if (state.kind === "fork") todo.push(state.first, state.second);
      else if ("next" in state) todo.push(state.next);
      if (state.kind === "look") walk(state.look.entry, behind || state.look.behind);
      if (state.kind !== "read") continue;
      current.add(state.set);
      if (behind) previous.add(state.set);
    }
  }
  for (const entry of entries) walk(entry, false);
  return { current, previous };
}

// The hot loop is a small function over typed arrays alone, so that the engine compiles it to a few instructions.

/** A cell of the table that is positive is a row, shifted left by this, plus the register that takes the position. */
const ROW_SHIFT = 8;
const REGISTER_MASK = 255;

/**
 * The register that each step of a walk wrote. Noting it here is faster than writing it, since the processor knows the
 * address in advance. Streams can share it, because a walk never yields.
 */
const trail = new Uint8Array(8192);

/** Where the last walk stopped. */
export const walked: { row: number } = { row: 0 };

/** Follows `table` from the row `from`, at most to `stop` or a cell that is not positive. Gives the number of steps. */
export function walk(
  table: Int32Array,
  columns: Uint16Array,
  from: number,
  text: string,
  start: number,
  stop: number,
): number {
  const notes = trail;
  const most = Math.min(stop - start, notes.length);
  let row = from;
  let steps = 0;
  for (; steps < most; steps++) {
    const cell = table[row + (columns[text.charCodeAt(start + steps)] as number)] as number;
    if (cell <= 0) break;
    notes[steps] = cell;
    row = cell >> ROW_SHIFT;
  }
  walked.row = row;
  return steps;
}

/** Brings the first `count` registers up to date after a walk from `position`. Each was last written before the next. */
export function replay(registers: number[], count: number, position: number, steps: number): void {
  while (registers.length < count) registers.push(0);
  for (let step = steps - 1, register = count - 1; step >= 0 && register >= 0; step--) {
    if (trail[step] === register) registers[register--] = position + step;
  }
}

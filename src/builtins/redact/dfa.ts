import { type Alphabet, alphabetsOf } from "./alphabet.ts";
import { CONTEXT, type Rule } from "./automaton.ts";
import { createNode, type Node, renumber } from "./node.ts";
import { type Starts, startsOf, startsWith } from "./starts.ts";
import { type Hit, type Oracle, type Question, Step, type Thread } from "./step.ts";
import { holds, MAYBE, take, UNSEEN, type View, YES } from "./view.ts";
import { REGISTER_MASK, ROW_SHIFT } from "./walk.ts";

export interface Edge {
  readonly next: Node;
  /** For each register of `next`, the one that it is copied from. */
  readonly moves: readonly number[];
  readonly hits: readonly Hit[];
}

/** Where the edge depends on more of the text than this character and the one before. */
interface Branch {
  readonly question: Question;
  readonly answers: (Edge | Branch | undefined)[];
}

/** In place of a code unit, the end of the text. */
export const END = -1;
/** How soon after its start a candidate must come to the landmark. */
export const LANDMARK_WITHIN = 128;

/** Past either of these the cache is emptied, and fills again with what the text needs now. */
const MOST_CELLS = 1 << 22;
const MOST_OBJECTS = 400_000;

/**
 * A DFA that is built as it is used, by remembering the steps of a Pike machine. Most edges only store the position
 * in a register, and fit in one cell of `table`. A negative cell refers to a fuller one, and zero is not yet known.
 */
export class Dfa {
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
  #era = 1;

  constructor(rules: readonly Rule[], landmark?: string) {
    this.landmark = landmark;
    const leads = [...new Set(rules.flatMap((rule) => rule.lead ?? []))];
    const parts = [...rules, ...leads];
    this.#starts = startsOf(rules, leads);
    this.#alphabets = alphabetsOf(parts.map(({ entry }) => entry));
    // One more than any rule asks for, to tell a lone low surrogate from half of a pair.
    this.memory = parts.reduce((most, part) => Math.max(most, part.memory), CONTEXT) + 1;
  }

  /** It may replace `table`, but leaves every other row where it is. */
  rowOf(node: Node): number {
    if (node.era === this.#era) return node.row;
    const known = this.#known.get(node.key);
    node.era = this.#era;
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
    if (this.#objects > MOST_OBJECTS || (this.#nodes.length + 3) << this.#widthBits > MOST_CELLS) this.#forget();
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
    this.#era++;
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

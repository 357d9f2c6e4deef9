import { CONTEXT, type Lane, laneOf, type Rule, type View } from "./automaton.ts";
import { answerIn, type Dfa, END, LANDMARK_WITHIN, type Node, replay, walk, walked } from "./dfa.ts";
import { type Hit, type Oracle, UNSET } from "./step.ts";

export interface Match {
  readonly rule: string;
  /** The ids of its own rule, and of those whose matches it overlaps and has taken in. */
  readonly ids: string[];
  readonly start: number;
  end: number;
  /** It is a number in JSON text, so its replacement needs quotes. */
  readonly quoted?: boolean;
}

/** Some rules that are run together. Unrelated ones are kept apart, as the states of one DFA would multiply. */
export interface Search {
  readonly dfa: Dfa;
  /** Of two matches that begin together, the one with the lower rank gives its name. */
  rank(rule: Rule): number;
  /** Text that these rules are to see around the real one, which is how they learn its label. */
  readonly frame?: readonly [before: string, after: string];
}

interface Found {
  readonly rule: Pick<Rule, "name" | "id" | "quoted">;
  readonly start: number;
  readonly end: number;
  readonly rank: number;
}

const NONE: readonly Match[] = [];

/** Runs several searches over one text, and joins what they find. */
export class Scan {
  /** How much text has come. */
  length = 0;
  /** No new match can begin before this. */
  holdFrom = 0;
  /** The latest match. One that overlaps it only extends it. */
  last: Match | undefined;
  readonly #cursors: Cursor[] = [];
  #found: Found[] = [];

  constructor(searches: readonly Search[], maxHold: number) {
    for (const search of searches) {
      const cursor = new Cursor(this, search, this.#cursors.length, maxHold);
      if (search.frame) cursor.push(search.frame[0]);
      this.#cursors.push(cursor);
    }
  }

  /** Takes what one of its cursors has found. */
  report(rule: Rule, from: number, to: number, rank: number): void {
    const start = Math.max(from, 0);
    const end = Math.min(to, this.length);
    if (start < end) this.#found.push({ rule, start, end, rank });
  }

  /** Adds a match that was found in some other way, to be joined with the rest. It loses any tie. */
  add(name: string, start: number, end: number): void {
    this.#found.push({ rule: { name }, start, end, rank: 2 ** 24 });
  }

  /** Gives the matches that are now certain. `nextAdded` is the earliest that a match may begin which is added later. */
  push(text: string, nextAdded = Infinity): readonly Match[] {
    this.length += text.length;
    let holdFrom = Math.min(nextAdded, this.length);
    for (const cursor of this.#cursors) {
      cursor.push(text);
      if (cursor.holdFrom < holdFrom) holdFrom = cursor.holdFrom;
    }
    return this.#confirm(holdFrom);
  }

  end(): readonly Match[] {
    for (const cursor of this.#cursors) cursor.end();
    return this.#confirm(this.length);
  }

  #confirm(holdFrom: number): readonly Match[] {
    this.holdFrom = holdFrom;
    if (this.#found.length === 0) return NONE;
    const matches: Match[] = [];
    let count = 0;
    for (const { rule, start, end } of this.#found.sort((a, b) => a.start - b.start || a.rank - b.rank)) {
      if (start >= holdFrom) break;
      count++;
      const { name, id = name, quoted } = rule;
      if (this.last && start < this.last.end) {
        this.last.end = Math.max(this.last.end, end);
        if (!this.last.ids.includes(id)) this.last.ids.push(id);
      } else {
        this.last = { rule: name, ids: [id], start, end, quoted };
        matches.push(this.last);
      }
    }
    if (count > 0) this.#found = this.#found.slice(count);
    return matches;
  }
}

/** A match that a thread which began no later could still overrule. */
interface Pending {
  readonly rule: Rule;
  readonly start: number;
  readonly open: number;
  readonly close: number;
}

/** How much spent text may pile up before it is dropped. */
const SLACK = 1024;
const WORTH_SKIPPING = 64;

/**
 * One DFA's place in one text. It never goes back: the search for the next match begins while the last one is still
 * pending. Positions count code units from the start of the whole text.
 */
class Cursor {
  /** Whatever it has yet to report begins here or later, or inside something that it has reported. */
  holdFrom: number;
  readonly #dfa: Dfa;
  readonly #maxHold: number;
  readonly #scan: Scan;
  readonly #search: Search;
  /** Its place among the scan's cursors. */
  readonly #order: number;
  readonly #landmark: string | undefined;
  /** The text from `#offset`. Only lookarounds and checks read it, so as a rule its pieces are never joined. */
  readonly #view: View = { text: "", openStart: false, openEnd: true };
  readonly #registers: number[] = [0];
  /** Only the lanes that have a match. There are seldom more than two, so a Map would be slower. */
  readonly #pending: { lane: Lane; matches: Pending[] }[] = [];
  #node: Node;
  #offset: number;
  /** The next character to read. */
  #position: number;

  constructor(scan: Scan, search: Search, order: number, maxHold: number) {
    const { dfa, frame } = search;
    this.#scan = scan;
    this.#search = search;
    this.#order = order;
    this.#dfa = dfa;
    this.#maxHold = maxHold;
    // Under a small `maxHold`, a word with no landmark could still be forced.
    this.#landmark = maxHold > LANDMARK_WITHIN ? dfa.landmark : undefined;
    this.#node = dfa.start;
    this.holdFrom = this.#offset = this.#position = frame ? -frame[0].length : 0;
  }

  push(text: string): void {
    const view = this.#view;
    const base = this.#offset + view.text.length;
    view.text += text;
    if (this.#position < base) this.#read(view.text, this.#offset);
    else if (this.#landmark && text.length > WORTH_SKIPPING) this.#skim(text, base, this.#landmark);
    else this.#read(text, base);
    const spent = this.holdFrom - this.#dfa.memory - this.#offset;
    if (spent > SLACK) {
      view.text = view.text.slice(spent);
      this.#offset += spent;
    }
  }

  end(): void {
    const after = this.#search.frame?.[1];
    if (after) this.push(after);
    this.#view.openEnd = false;
    this.#read(this.#view.text, this.#offset);
    if (this.#node.threads.length > 0) this.#cross(END);
    this.#settle();
  }

  /** Reports something to replace. One that is `forced` outgrew `maxHold`, and may never have become a match. */
  #report(rule: Rule, start: number, end: number, forced: boolean): void {
    this.#scan.report(rule, start, end, forced ? this.#order - 2 ** 24 : this.#search.rank(rule));
  }

  /** Reads only the words at the edges of `text`, and those near a landmark. After any space the state is the same. */
  #skim(text: string, base: number, landmark: string): void {
    for (let found = -1; found < text.length; ) {
      const space = text.indexOf(" ", found + 1);
      if (space < 0) break;
      found = text.indexOf(landmark, space);
      if (found < 0) found = text.length;
      if (found - space < WORTH_SKIPPING) continue;
      this.#read(text, base, base + space + 1);
      this.holdFrom = this.#position = base + text.lastIndexOf(" ", found) + 1;
    }
    this.#read(text, base);
  }

  /** Reads `text`, which begins at `base`, to `end` or to a lookahead that needs more. */
  #read(text: string, base: number, end: number = base + text.length): void {
    for (let going = true; going && this.#position < end; this.#settle()) {
      const { oldest } = this.#node;
      const from = oldest ? this.#at(oldest.open) : this.#position;
      if (!oldest || this.#position - from <= this.#maxHold) {
        // Nothing can outgrow `maxHold` before this.
        going = this.#run(text, base, Math.min(end, this.holdFrom + this.#maxHold + 1));
        continue;
      }
      // A forced candidate is followed a character at a time, to see where it ends.
      let reached = this.#position;
      while (going && this.#position < end) {
        going = this.#run(text, base, this.#position + 1);
        const next = this.#node.oldest;
        if (oldest.close !== UNSET || next?.close !== UNSET || this.#at(next.open) !== from) break;
        reached = this.#position;
      }
      if (oldest.close === UNSET) this.#report(oldest.rule, from, reached, true);
    }
  }

  /** Gives false if it has to wait for more text. */
  #run(text: string, base: number, stop: number): boolean {
    const dfa = this.#dfa;
    while (this.#position < stop) {
      const row = dfa.rowOf(this.#node);
      const steps = walk(dfa.table, dfa.columns, row, text, this.#position - base, stop - base);
      if (steps > 0) {
        this.#node = dfa.nodeAt(walked.row);
        replay(this.#registers, this.#node.registers, this.#position, steps);
        this.#position += steps;
      } else if (this.#cross(text.charCodeAt(this.#position - base))) this.#position++;
      else return false;
    }
    return true;
  }

  /** Takes an edge that does not fit in the table. */
  #cross(unit: number): boolean {
    const registers = this.#registers;
    registers[this.#node.registers] = this.#position;
    const edge = this.#dfa.edge(this.#node, unit, this.#ask);
    if (!edge) return false;
    const { next, moves, hits } = edge;
    for (const hit of hits) this.#propose(hit);
    for (let i = 0; i < moves.length; i++) registers[i] = this.#at(moves[i] as number);
    this.#node = next;
    return true;
  }

  readonly #ask: Oracle = (question) => {
    if (!("rule" in question)) return answerIn(this.#view, this.#position - this.#offset, question);
    return Number(question.rule.verify?.(this.#slice(this.#at(question.start), this.#position)));
  };

  #propose({ thread, length }: Hit): void {
    const { rule } = thread;
    const start = this.#at(thread.start);
    const close = thread.close === UNSET ? this.#position + length : this.#at(thread.close);
    const open = thread.open === UNSET ? close : this.#at(thread.open);
    const match = { rule, start, open, close };
    const lane = laneOf(rule);
    const matches = this.#pending.find((entry) => entry.lane === lane)?.matches;
    if (!matches) this.#pending.push({ lane, matches: [match] });
    else {
      while (matches.length > 0 && (matches[matches.length - 1] as Pending).start >= start) matches.pop();
      matches.push(match);
    }
  }

  /** Reports what can no longer change, and what is too long to hold, and moves `holdFrom`. */
  #settle(): void {
    const { oldest } = this.#node;
    const tooOld = this.#position - this.#maxHold;
    this.holdFrom = oldest ? this.#at(oldest.open) : this.#position;
    if (oldest && this.holdFrom < tooOld) this.#force(tooOld);
    const pending = this.#pending;
    let kept = 0;
    for (const entry of pending) {
      const { lane, matches } = entry;
      const rival = this.#node.threads.find(({ rule }) => laneOf(rule) === lane);
      const contested = rival ? this.#at(rival.start) : Infinity;
      let count = 0;
      for (const match of matches) {
        if (match.start >= contested && match.open >= tooOld) {
          this.holdFrom = Math.min(this.holdFrom, match.open);
          break;
        }
        if (this.#keeps(match)) this.#report(match.rule, match.open, match.close, false);
        count++;
      }
      if (count === matches.length) continue;
      if (count > 0) matches.splice(0, count);
      pending[kept++] = entry;
    }
    while (pending.length > kept) pending.pop();
  }

  /** A candidate counts as a match for as long as it lasts. The others go on: one may begin inside it and end after. */
  #force(tooOld: number): void {
    this.holdFrom = this.#position;
    for (const { rule, open, close } of this.#node.threads) {
      if (open === UNSET) continue;
      if (this.#at(open) >= tooOld) this.holdFrom = Math.min(this.holdFrom, this.#at(open));
      else this.#report(rule, this.#at(open), close === UNSET ? this.#position : this.#at(close), true);
    }
  }

  #keeps({ rule, start, open, close }: Pending): boolean {
    if (!rule.keep || close - open > this.#maxHold) return true;
    return rule.keep({
      text: this.#slice(open, close),
      before: this.#slice(open - CONTEXT, open),
      after: this.#slice(close, close + 1),
      offset: open - start,
    });
  }

  #at(register: number): number {
    return this.#registers[register] as number;
  }

  #slice(from: number, to: number): string {
    return this.#view.text.slice(Math.max(from - this.#offset, 0), Math.max(to - this.#offset, 0));
  }
}

import type { Rule } from "./automaton.ts";
import { Cursor } from "./cursor.ts";
import type { Dfa } from "./dfa.ts";

export interface Match {
  readonly rule: string;
  readonly start: number;
  end: number;
  /** It is a number in JSON text, so its replacement needs quotes. */
  readonly quoted?: true;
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
  readonly rule: Rule;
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
  doubt = 0;
  /** The latest match. One that overlaps it only extends it. */
  last: Match | undefined;
  readonly #searches: readonly Search[];
  readonly #cursors: Cursor[];
  #found: Found[] = [];

  constructor(searches: readonly Search[], maxHold: number) {
    this.#searches = searches;
    this.#cursors = searches.map(({ dfa, rank, frame }, i) => {
      const report = (rule: Rule, from: number, to: number, forced: boolean) => {
        const start = Math.max(from, 0);
        const end = Math.min(to, this.length);
        if (start < end) this.#found.push({ rule, start, end, rank: forced ? i - 2 ** 24 : rank(rule) });
      };
      const cursor = new Cursor(dfa, maxHold, report, frame ? -frame[0].length : 0);
      if (frame) cursor.push(frame[0]);
      return cursor;
    });
  }

  /** Gives the matches that are now certain. */
  push(text: string): readonly Match[] {
    this.length += text.length;
    let doubt = this.length;
    for (const cursor of this.#cursors) {
      cursor.push(text);
      if (cursor.doubt < doubt) doubt = cursor.doubt;
    }
    return this.#confirm(doubt);
  }

  end(): readonly Match[] {
    for (const [i, cursor] of this.#cursors.entries()) {
      const after = this.#searches[i]?.frame?.[1];
      if (after) cursor.push(after);
      cursor.end();
    }
    return this.#confirm(this.length);
  }

  #confirm(doubt: number): readonly Match[] {
    this.doubt = doubt;
    if (this.#found.length === 0) return NONE;
    const matches: Match[] = [];
    let count = 0;
    for (const { rule, start, end } of this.#found.sort((a, b) => a.start - b.start || a.rank - b.rank)) {
      if (start >= doubt) break;
      count++;
      if (this.last && start < this.last.end) this.last.end = Math.max(this.last.end, end);
      else {
        this.last = rule.quoted ? { rule: rule.name, start, end, quoted: true } : { rule: rule.name, start, end };
        matches.push(this.last);
      }
    }
    if (count > 0) this.#found = this.#found.slice(count);
    return matches;
  }
}

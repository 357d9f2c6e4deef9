import { isHighSurrogate } from "../../util/surrogates.ts";
import type { TextFilter } from "../types.ts";
import type { Rule } from "./automaton.ts";
import { type RuleSet, UNKNOWN } from "./rule-set.ts";
import { step, type Thread, type Window } from "./step.ts";

export interface Match {
  readonly rule: string;
  readonly start: number;
  end: number;
}

/** Finds the matches in a text that comes in pieces. */
export interface Scanner {
  push(text: string): void;
  /** Ends the text, and gives all of its matches. */
  end(): Match[];
}

interface Candidate {
  readonly rule: Rule;
  readonly start: number;
  readonly end: number;
}

/** One text on its way through. Positions count code units from the start of the whole text. */
interface Scan {
  readonly rules: RuleSet;
  readonly maxHold: number;
  readonly replace: (rule: string) => string;
  /** What has not been read yet, after enough of what has for any lookbehind. */
  readonly window: Window;
  /** The next character to read. */
  position: number;
  /** By priority, so by start too. */
  threads: Thread[];
  /** Matches that a thread which began no later could still overrule. */
  pending: Candidate[];
  /** The text from `heldFrom`. It is apart from the window so that a long candidate is not copied at every delta. */
  held: string;
  heldFrom: number;
  /** Everything before this has been released or replaced. */
  settled: number;
  output: string;
  readonly found: Match[] | undefined;
}

/**
 * Runs every rule over the text at once, as a Pike machine that never goes back: the search for the next match begins
 * while the last one is still pending. What goes out is the text before the earliest thread.
 */
export function createFilter(
  rules: RuleSet,
  maxHold: number,
  replace: (rule: string) => string,
  found?: Match[],
): TextFilter {
  const scan: Scan = {
    rules,
    maxHold,
    replace,
    window: { text: "", offset: 0, openStart: false, openEnd: true },
    position: 0,
    threads: [],
    pending: [],
    held: "",
    heldFrom: 0,
    settled: 0,
    output: "",
    found,
  };
  return {
    push(text) {
      scan.window.text += text;
      scan.held += text;
      return release(scan, advance(scan));
    },
    flush() {
      scan.window.openEnd = false;
      return release(scan, advance(scan));
    },
  };
}

/** Reads as far as the text allows, and gives the position from which it is still in doubt. */
function advance(scan: Scan): number {
  const { rules, window } = scan;
  const { text, offset } = window;
  let at = scan.position - offset;
  let previous = at > 0 ? text.charCodeAt(at - 1) : UNKNOWN;
  for (; at < text.length; at++) {
    const unit = text.charCodeAt(at);
    const starting = rules.starting(previous, unit);
    previous = unit;
    if (starting.length === 0 && scan.threads.length === 0) continue;
    const doubt = visit(scan, starting, offset + at);
    if (doubt !== undefined) return doubt;
  }
  const end = offset + at;
  scan.position = end;
  const doubt = scan.threads.length > 0 ? visit(scan, [], end) : undefined;
  // Half of a surrogate pair waits for the other half.
  return doubt ?? (window.openEnd && isHighSurrogate(previous) ? end - 1 : end);
}

/** Takes one step. If that needs more text, it gives the position from which the text is in doubt. */
function visit(scan: Scan, starting: readonly Rule[], position: number): number | undefined {
  const { survivors, matched, waiting } = step(scan.threads, starting, scan.window, position);
  const earliest = survivors[0];
  if (matched) propose(scan, matched, position);
  if (waiting !== undefined) {
    scan.position = position;
    return earliest?.start ?? waiting;
  }
  scan.threads = survivors;
  if (earliest && position - earliest.start >= scan.maxHold) {
    // Too long to hold, so it counts as a match for as long as it lasts. The other threads go on, because a secret
    // may begin inside it and end after it.
    propose(scan, earliest, position + 1);
    confirm(scan, Infinity);
  }
  return undefined;
}

function propose({ pending }: Scan, { rule, start }: Thread, end: number): void {
  while ((pending.at(-1)?.start ?? -1) >= start) pending.pop();
  pending.push({ rule, start, end });
}

/** Replaces the pending matches that begin before `limit`. One that overlaps the last replacement only extends it. */
function confirm(scan: Scan, limit: number): void {
  let count = 0;
  for (const { rule, start, end } of scan.pending) {
    if (start >= limit) break;
    if (start >= scan.settled) {
      pass(scan, start);
      scan.output += scan.replace(rule.name);
      scan.found?.push({ rule: rule.name, start, end });
    }
    scan.settled = Math.max(scan.settled, end);
    const last = scan.found?.at(-1);
    if (last) last.end = scan.settled;
    count++;
  }
  if (count > 0) scan.pending = scan.pending.slice(count);
}

function pass(scan: Scan, limit: number): void {
  if (limit <= scan.settled) return;
  scan.output += scan.held.slice(scan.settled - scan.heldFrom, limit - scan.heldFrom);
  scan.settled = limit;
}

/** Gives out all that comes before `limit`, and forgets what is no longer needed. */
function release(scan: Scan, limit: number): string {
  if (scan.pending.length > 0) confirm(scan, limit);
  pass(scan, limit);
  const { output, window } = scan;
  scan.output = "";
  if (scan.settled > scan.heldFrom) {
    scan.held = scan.held.slice(scan.settled - scan.heldFrom);
    scan.heldFrom = scan.settled;
  }
  const spent = scan.position - scan.rules.memory - window.offset;
  if (spent > 0) {
    window.text = window.text.slice(spent);
    window.offset += spent;
  }
  return output;
}

export function createScanner(rules: RuleSet, maxHold: number): Scanner {
  const found: Match[] = [];
  const filter = createFilter(rules, maxHold, () => "", found);
  return {
    push: (text) => void filter.push(text),
    end() {
      void filter.flush();
      return found;
    },
  };
}

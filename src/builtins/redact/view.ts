import { isHighSurrogate, isLowSurrogate } from "../../util/encoding.ts";
import type { Lookaround, State } from "./automaton.ts";
import { type CharacterSet, has } from "./characters.ts";

/** A part of a text. Beyond an open edge there may be more. */
export interface View {
  text: string;
  openStart: boolean;
  openEnd: boolean;
}

/** Three-valued logic, in which "and" is the least, "or" the greatest and "not" the negative. */
export type Answer = number;
export const NO = -1;
export const MAYBE = 0;
export const YES = 1;

/** What `take` gives when the character is not in the set, and when it is out of view. */
const MISMATCH = 0;
export const UNSEEN = -1;

/** The length of the character after `at`, or before it, if it is in `set`. */
export function take(set: CharacterSet, view: View, at: number, behind: boolean): number {
  const { text } = view;
  const index = behind ? at - 1 : at;
  if (index < 0) return view.openStart ? UNSEEN : MISMATCH;
  if (index >= text.length) return view.openEnd ? UNSEEN : MISMATCH;
  const unit = text.charCodeAt(index);
  if (set.unicode && isHighSurrogate(unit)) {
    if (index + 1 === text.length && view.openEnd) return UNSEEN;
    if (isLowSurrogate(text.charCodeAt(index + 1))) return behind ? MISMATCH : takePair(set, text, index);
  } else if (set.unicode && isLowSurrogate(unit)) {
    if (index === 0 && view.openStart) return UNSEEN;
    if (isHighSurrogate(text.charCodeAt(index - 1))) return behind ? takePair(set, text, index - 1) : MISMATCH;
  }
  return has(set, unit) ? 1 : MISMATCH;
}

function takePair(set: CharacterSet, text: string, index: number): number {
  return has(set, text.codePointAt(index) ?? 0) ? 2 : MISMATCH;
}

export function holds({ entry, behind, negate }: Lookaround, view: View, at: number): Answer {
  const answer = accepts(entry, view, at, behind);
  return negate ? 0 - answer : answer;
}

/** Whether any path from `state` accepts. It backtracks, so it is only for walks of a bounded length. */
export function accepts(state: State, view: View, at: number, behind: boolean): Answer {
  let found: Answer = NO;
  let atBest: Answer = YES;
  while (found < atBest) {
    switch (state.kind) {
      case "read": {
        const length = take(state.set, view, at, behind);
        if (length <= 0) return length === UNSEEN ? MAYBE : found;
        at += behind ? -length : length;
        state = state.next;
        break;
      }
      case "fork":
        found = Math.max(found, Math.min(atBest, accepts(state.first, view, at, behind)));
        state = state.second;
        break;
      case "look":
        atBest = Math.min(atBest, holds(state.look, view, at));
        state = state.next;
        break;
      case "open":
      case "close":
        state = state.next;
        break;
      case "accept":
        return atBest;
      case "fail":
        return found;
    }
  }
  return found;
}

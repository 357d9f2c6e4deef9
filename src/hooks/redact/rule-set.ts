import { accepts, NO, type Rule } from "./automaton.ts";

export interface RuleSet {
  /** How many code units a scanner must keep behind it. */
  readonly memory: number;
  /** The rules, in order, whose match might begin with the code unit `unit` when it follows `previous`. */
  starting(previous: number, unit: number): readonly Rule[];
}

/** Stands for the start of the text, and for any previous character outside ASCII. */
export const UNKNOWN = 128;

const NONE: readonly Rule[] = [];

/** Learns which pairs of characters can begin a match as it meets them, so most text costs one lookup a character. */
export function createRuleSet(rules: readonly Rule[]): RuleSet {
  const ascii: (readonly Rule[] | undefined)[] = new Array((UNKNOWN + 1) * 128).fill(undefined);
  const others = new Map<number, readonly Rule[]>();

  function learn(previous: number, unit: number): readonly Rule[] {
    const text = previous === UNKNOWN ? String.fromCharCode(unit) : String.fromCharCode(previous, unit);
    const view = { text, openStart: true, openEnd: true };
    const found = rules.filter((rule) => accepts(rule.entry, view, text.length - 1, false) !== NO);
    return found.length > 0 ? found : NONE;
  }

  return {
    // One more than any rule asks for, to tell a lone low surrogate from half of a pair.
    memory: rules.reduce((most, rule) => Math.max(most, rule.memory), 0) + 1,
    starting(previous, unit) {
      if (unit < 128) {
        const known = Math.min(previous, UNKNOWN);
        const pair = known * 128 + unit;
        ascii[pair] ??= learn(known, unit);
        return ascii[pair];
      }
      let found = others.get(unit);
      if (!found) {
        found = learn(UNKNOWN, unit);
        others.set(unit, found);
      }
      return found;
    },
  };
}

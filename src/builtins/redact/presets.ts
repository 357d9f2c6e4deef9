import { KEY_LINE } from "../../hooks/map-text.ts";
import type { Rule } from "./automaton.ts";
import { Dfa } from "./dfa.ts";
import { labelledRules, WHOLE_STRING } from "./presets/labelled.ts";
import { emailRules, numberRules } from "./presets/pii.ts";
import { tokenRules } from "./presets/tokens.ts";
import type { Search } from "./scan.ts";

export type Preset = "secrets" | "pii";

/** Compiled on first use, and then shared by every hook in the process, with all that its DFA has learnt. */
function part(order: number, compile: () => Rule[], landmark?: string): () => Search {
  let search: Search | undefined;
  return () => {
    if (search) return search;
    const rules = compile();
    // A user's own rules are ranked from zero up, so a preset wins a tie.
    const ranks = new Map(rules.map((rule, i) => [rule, (order - 10) * 1000 + i]));
    search = { dfa: new Dfa(rules, landmark), rank: (rule) => ranks.get(rule) ?? 0 };
    return search;
  };
}

const tokens = part(0, tokenRules);
const labelled = part(1, labelledRules);
const emails = part(2, emailRules, "@");
const numbers = part(3, numberRules);

/** With a `label`, the rules that read labels see the text as the string that follows that key in JSON. */
export function presetSearches(presets: readonly Preset[], label?: string): Search[] {
  const framed = (search: Search): Search =>
    label === undefined
      ? search
      : { dfa: search.dfa, rank: search.rank, frame: [label === KEY_LINE ? label : `"${label}":${WHOLE_STRING}`, ""] };
  const searches: Search[] = [];
  if (presets.includes("secrets")) searches.push(tokens(), framed(labelled()));
  if (presets.includes("pii")) searches.push(emails(), framed(numbers()));
  return searches;
}

import type { Lead, Rule, State } from "./automaton.ts";
import { accepts, NO } from "./view.ts";

/** Every way in which a lead or a rule can begin, in order of priority. */
export interface Starts {
  readonly leads: readonly State[];
  readonly rules: readonly { readonly rule: Rule; readonly state: State }[];
}

export function startsOf(rules: readonly Rule[], leads: readonly Lead[]): Starts {
  return {
    leads: leads.flatMap(({ entry }) => pastForks(entry)),
    rules: rules.flatMap((rule) => pastForks(rule.entry).map((state) => ({ rule, state }))),
  };
}

/** Of hundreds of alternatives only a few can begin with a given character, and a step need try no others. */
export function startsWith({ leads, rules }: Starts, character: string): Starts {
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

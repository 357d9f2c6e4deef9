import type { Json } from "../../schema/json.ts";
import { fingerprint } from "./json.ts";
import { type Slot, slotsOf, textIn } from "./parts.ts";
import type { FitRequest } from "./request.ts";
import type { Turn } from "./turns.ts";

type Kept = Extract<Slot, { kind: "kept" }>;

export interface SignedHistory {
  /** The request's turns, without the thinking that the provider would refuse. */
  turns: Turn[];
  /** Marks the thinking in the answer to this request with what it was made under. */
  bind(slots: readonly Slot[]): void;
}

/**
 * A signature covers the instructions, the tools and all that was said before the thinking, so thinking must go once
 * any of that has changed. The oldest or newest blocks may be left out but none from the middle, so what stays is the
 * latest unbroken series of valid ones.
 */
export function signedHistory(
  { instructions, tools, turns }: FitRequest,
  isSigned: (part: object) => boolean,
  keepAny = true,
): SignedHistory {
  const signed = (slot: Slot): slot is Kept => slot.kind === "kept" && isSigned(slot.part);
  const prefixes: string[] = [];

  /** The fingerprint of everything before turn `end`. Nothing is hashed for a model that does not think. */
  function prefixAt(end: number): string {
    if (prefixes.length === 0) prefixes.push(fingerprint(JSON.stringify([instructions, tools])));
    for (let i = prefixes.length - 1; i < end; i++) {
      const { state: _, ...said } = turns[i] as Turn;
      prefixes.push(fingerprint(prefixes[i] + JSON.stringify(said)));
    }
    return prefixes[end] as string;
  }

  let series = new Set<Slot>();
  let broken = false;
  for (const [index, turn] of turns.entries()) {
    if (turn.role !== "assistant") continue;
    const slots = slotsOf(turn);
    // Within its turn, thinking also depends on the parts before it. A call goes back under another id.
    let intact = keepAny;
    const rewritten = textIn(slots) !== turn.content;
    for (const slot of slots) {
      if (slot.kind === "call" || (slot.kind === "text" && (rewritten || /^\s+$/.test(slot.text)))) intact = false;
      if (!signed(slot)) continue;
      // A run that release 0.1.0 paused has no fingerprints.
      const valid = intact && (slot.prefix === undefined || slot.prefix === prefixAt(index));
      if (valid) series = (broken ? new Set<Slot>() : series).add(slot);
      broken = !valid;
    }
  }

  return {
    turns: turns.map((turn) =>
      turn.role === "assistant" && turn.state
        ? { ...turn, state: slotsOf(turn).filter((slot) => !signed(slot) || series.has(slot)) as Json }
        : turn,
    ),
    bind(slots) {
      for (const slot of slots) if (signed(slot)) slot.prefix = prefixAt(turns.length);
    },
  };
}

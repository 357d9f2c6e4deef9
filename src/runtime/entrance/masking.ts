import { methodOf } from "../../hooks/chain.ts";
import type { Handler } from "../../hooks/handler.ts";
import type { Masked, Prompt, Restorer } from "../../hooks/masker.ts";
import { TRACE } from "../../hooks/tally.ts";
import type { Block } from "../../hooks/types.ts";
import type { ModelEvent } from "../../models/model.ts";

/** A `mask` hook will not let this call be made. The message is its reason. */
export class CallBlocked extends Error {}

/** Puts the real values back into a batch of one reply. */
export type Restore = (batch: readonly ModelEvent[]) => readonly ModelEvent[];

/** Keyed fingerprints of the values that masks have found, by which they know them again without their labels. */
export interface MaskMemory {
  entries: string[];
}

export interface MaskingOptions {
  secret(): Promise<string>;
  memory: MaskMemory;
  /** Whether the reply's text will be JSON. */
  typed: boolean;
}

/** Passes a prompt through each `mask` hook in turn. The reply is restored in the opposite order. */
export async function maskPrompt(
  handlers: readonly Handler[],
  unmasked: Prompt,
  { secret, memory, typed }: MaskingOptions,
): Promise<{ prompt: Prompt; restore: Restore }> {
  let prompt = unmasked;
  const restores: Restore[] = [];
  for (const handler of handlers) {
    const { hook, trace } = handler;
    const given = memory.entries;
    const ctx = handler.contextWith({ secret, memory: given, [TRACE]: trace });
    const masked = (await handler.call(hook, methodOf(hook, "mask"), prompt, ctx)) as Masked | Block;
    if ("block" in masked) {
      trace.decisions++;
      throw new CallBlocked(masked.block);
    }
    remember(memory, given, (masked.memory ?? []) as string[]);
    prompt = masked.prompt;
    restores.unshift(restoring(masked, typed));
  }
  return { prompt, restore: (batch) => restores.reduce((events, restore) => restore(events), batch) };
}

/** A mask gives back what it was given and still wants, and what it has found. A sub-agent may have added more meanwhile. */
function remember(memory: MaskMemory, given: readonly string[], kept: string[]): void {
  const known = new Set([...given, ...kept]);
  memory.entries = [...kept, ...memory.entries.filter((entry) => !known.has(entry))];
}

function restoring(masked: Masked, typed: boolean): Restore {
  const prose = { text: masked.restorer(typed ? "json" : "text"), reasoning: masked.restorer("text") };
  const calls: (Restorer | undefined)[] = [];
  let last: keyof typeof prose | undefined;

  return (batch) => {
    const events: ModelEvent[] = [];
    const say = (type: keyof typeof prose, text = "") => text !== "" && events.push({ type, text });
    for (const event of batch) {
      if (event.type === "text" || event.type === "reasoning") {
        // Text is not flushed for reasoning, which may fall in the middle of a placeholder.
        if (event.type === "text" && last === "reasoning") say(last, prose.reasoning?.flush());
        last = event.type;
        say(last, prose[last]?.push(event.text) ?? event.text);
      } else if (event.type === "arguments") {
        events.push({ ...event, text: calls[event.index]?.push(event.text) ?? event.text });
      } else {
        for (const type of ["reasoning", "text"] as const) say(type, prose[type]?.flush());
        if (event.type === "call") calls.push(masked.restorer("json", event.name));
        else
          for (const [index, call] of calls.entries())
            events.push({ type: "arguments", index, text: call?.flush() ?? "" });
        events.push(event);
      }
    }
    return events;
  };
}

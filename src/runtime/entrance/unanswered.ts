import type { ModelMessage } from "../../models/model.ts";
import type { Turn } from "../run/state.ts";

const LEFT_OUT = "[Left out, since the model's provider refused it.]";

/**
 * For a request that a provider's content policy has flagged: the same with a note in place of each message or result
 * that an earlier run ended on, or nothing if there is none. The provider has taken all the rest of those runs before.
 */
export function withoutUnanswered(turns: readonly Turn[]): ModelMessage[] | undefined {
  const answeredRuns = new Set<string>();
  const messages: ModelMessage[] = [];
  let found = false;
  for (const { messages: own, through, summary } of turns.toReversed()) {
    for (const message of own.toReversed()) {
      if (through && message.role === "assistant") answeredRuns.add(through.runId);
      const isSuspect = through !== undefined && !summary && !answeredRuns.has(through.runId);
      found ||= isSuspect;
      if (!isSuspect) messages.push(message);
      else
        messages.push(message.role === "tool" ? { ...message, output: LEFT_OUT } : { role: "user", content: LEFT_OUT });
    }
  }
  return found ? messages.reverse() : undefined;
}

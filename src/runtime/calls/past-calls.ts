import type { RunHooks } from "../../hooks/run-hooks.ts";
import { copy } from "../../schema/json.ts";
import type { Message } from "../../schema/messages.ts";
import type { InputMessage, PastCall } from "../../schema/requests.ts";
import { fingerprint } from "../../util/digest.ts";
import { pastCallId } from "../run/ids.ts";
import type { CallResult } from "../run/state.ts";
import { returnedBy, review, withoutMetadata } from "./review.ts";

const MOST_REMEMBERED_CHARS = 8 * 2 ** 20;
const ENTRY_CHARS = 200;

/**
 * What `afterTool` made of the results that clients sent. A client that keeps its own history sends each result again
 * with every later request, as it first was, and the model must again get what the hooks left of it.
 * This is only a cache, in this process: a result that is not found is shown to the hooks again.
 */
export class Reviews {
  /** Null where the hooks changed nothing. The least recently used comes first. */
  readonly #entries = new Map<string, { result: CallResult | null; chars: number }>();
  #chars = 0;

  /** `isNew` says that the hooks must see this result even if they have seen its like. */
  async review(hooks: RunHooks, past: PastCall, isNew: boolean): Promise<CallResult> {
    const { callId, name, input } = past;
    const execution = returnedBy(past);
    const asSent = withoutMetadata(execution.result);
    if (!isNew && !hooks.has("afterTool", name)) return asSent;
    const known = isNew ? undefined : this.#take(await keyOf(hooks, past));
    const call = copy({ callId, name, input, originalInput: input }, Object.freeze);
    const result = known === undefined ? await review(hooks, call, execution) : (known ?? asSent);
    await this.remember(hooks, past, result);
    return result;
  }

  async remember(hooks: RunHooks, past: PastCall, result: CallResult): Promise<void> {
    if (!hooks.has("afterTool", past.name)) return;
    const { status, output, files } = returnedBy(past).result;
    const changed = result.status !== status || result.output !== output || result.files !== files;
    const chars = ENTRY_CHARS + (changed ? JSON.stringify(result).length : 0);
    const key = await keyOf(hooks, past);
    this.#take(key);
    this.#entries.set(key, { result: changed ? result : null, chars });
    this.#chars += chars;
    for (const oldest of this.#entries.keys()) {
      if (this.#chars <= MOST_REMEMBERED_CHARS) return;
      this.#take(oldest);
    }
  }

  #take(key: string): CallResult | null | undefined {
    const entry = this.#entries.get(key);
    this.#entries.delete(key);
    this.#chars -= entry?.chars ?? 0;
    return entry?.result;
  }
}

/** All that a hook's verdict could rest on. A call's id is left out, since a fresh run gives it another. */
function keyOf({ context }: RunHooks, { name, input, output, error, files }: PastCall): Promise<string> {
  const { agent, auth, metadata } = context;
  return fingerprint([agent, auth.tenant, auth.user, auth.role, metadata, name, input, output, error, files]);
}

/** A caller's input as the model will have it: for each message, itself and the results of its calls, after `afterTool`. */
export async function reviewInput(
  hooks: RunHooks,
  reviews: Reviews,
  input: readonly InputMessage[],
): Promise<Message[][]> {
  if (!input.some(({ toolCalls }) => toolCalls)) return input.map((message) => [message as Message]);
  const turns: Message[][] = [];
  let count = 0;
  // No reply follows these results, so the client has not sent them before. A user's message may follow them.
  const newest = input.findLastIndex(({ role }) => role === "assistant");
  for (const [i, { toolCalls: sent = [], ...message }] of input.entries()) {
    // A caller's ids are text that no filter sees, and that another provider might refuse.
    const calls = sent.map((call) => ({ ...call, callId: pastCallId(count++) }));
    const toolCalls = calls.map(({ callId, name, input }) => ({ callId, name, input }));
    const messages: Message[] = [calls.length > 0 ? { ...message, toolCalls } : message];
    for (const call of calls) {
      const result = await reviews.review(hooks, call, i === newest);
      messages.push({ role: "tool", callId: call.callId, name: call.name, ...result });
    }
    turns.push(messages);
  }
  return turns;
}

import { decide, type Effect, observe } from "../../hooks/dispatch.ts";
import { withPartsOf } from "../../hooks/messages.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { Block, FinalToolCall, RunErrorInfo, ToolResult } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { ownCallId, pastCallId } from "../../schema/ids.ts";
import type { Json } from "../../schema/json.ts";
import type { Message, MessageToolCall } from "../../schema/messages.ts";
import type { InputMessage, PastCall, Returned } from "../../schema/requests.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import { fingerprint } from "../../util/digest.ts";
import { copyInSteps, frozenCopy, isHeavy, slicedIfHeavy } from "../../util/large-json.ts";
import { createPacer, inSlices, isStepDue, type Pacer, type Steps } from "../../util/pace.ts";
import type { ActiveRun } from "../run/run.ts";
import type { CallResult } from "../run/state.ts";

type Reviewer = Pick<ActiveRun, "core" | "hooks" | "abort" | "services">;

/** How a call ended, before the hooks have seen it. */
export interface Execution {
  result: ToolResult;
  /** What went wrong, if the status is `error`. */
  message?: string;
}

export function failedWith(message: string): Execution {
  return { result: { status: "error", output: message, metadata: {} }, message };
}

/** A call that the client ran. */
function returnedBy({ output = null, error, files }: Returned): Execution {
  const execution: Execution =
    error === undefined ? { result: { status: "ok", output, metadata: {} } } : failedWith(error);
  return files ? { ...execution, result: { ...execution.result, files } } : execution;
}

/** A result as the model gets it if no hook changes it. */
function withoutMetadata({ status, output, files }: ToolResult): CallResult {
  return { status, output, ...(files && { files }) };
}

export type ToolDecision = Block | { respond: Json };

/** The result that a hook gives in a tool's place. */
export function resultOf(decision: ToolDecision, status: CallResult["status"]): CallResult {
  return "block" in decision ? { status: "blocked", output: decision.block } : { status, output: decision.respond };
}

/** Shows a result to `afterTool` and `onError`. Its metadata goes no further than this. */
export async function review(
  hooks: RunHooks,
  call: FinalToolCall,
  { result, message }: Execution,
  isResent = false,
): Promise<CallResult> {
  const { status } = result;
  try {
    const { value, decision } = await decide(hooks.at("afterTool", call.name), withoutMetadata(result), {
      verdict: verdicts.afterTool,
      // A client may send any number of old results with each request, so they are logged as one call for each tool.
      call: isResent ? { callId: "resent", name: call.name } : call,
      args(value, { ctx }) {
        const shown = { ...value, metadata: result.metadata };
        return andThen(slicedIfHeavy(shown, copyInSteps(shown)), (copied) => [call, copied, ctx]);
      },
      apply(verdict, value): Effect<CallResult, ToolDecision> {
        if (!("output" in verdict)) return { decision: verdict };
        return { value: verdict.output === value.output ? value : { status, output: verdict.output } };
      },
    });
    return decision ? resultOf(decision, status) : value;
  } finally {
    if (message !== undefined) {
      await observe(hooks.at("onError", call.name), { source: "tool", message, call, result } satisfies RunErrorInfo);
    }
  }
}

const MAX_REMEMBERED_CHARS = 8 * 2 ** 20;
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

  /** `callOf` gives `past` as hooks see it. If it `isNew`, they are shown it even if the cache has a verdict. */
  async review(
    { hooks, core }: Reviewer,
    callOf: () => Awaitable<FinalToolCall>,
    past: PastCall,
    isNew: boolean,
  ): Promise<CallResult> {
    const execution = returnedBy(past);
    const asSent = withoutMetadata(execution.result);
    const show = async () => review(hooks, await callOf(), execution, !isNew);
    if (!hooks.has("afterTool", past.name)) return isNew && hooks.has("onError", past.name) ? show() : asSent;

    const key = await keyOf(hooks, past);
    const known = key === undefined ? undefined : this.#take(key);
    const { uses } = core.threadState;
    const result = isNew || known === undefined ? await show() : (known ?? asSent);
    // A verdict that used `threadState` may differ in another thread, whose state the hook must also get to update.
    if (key !== undefined && core.threadState.uses === uses) this.#remember(key, result, asSent);
    return result;
  }

  #remember(key: string, result: CallResult, { status, output, files }: CallResult): void {
    const changed = result.status !== status || result.output !== output || result.files !== files;
    const chars = ENTRY_CHARS + (changed ? JSON.stringify(result).length : 0);
    this.#take(key);
    this.#entries.set(key, { result: changed ? result : null, chars });
    this.#chars += chars;
    for (const oldest of this.#entries.keys()) {
      if (this.#chars <= MAX_REMEMBERED_CHARS) return;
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

/**
 * The key of a cached verdict has all that the verdict could depend on, except ids, which change when a history is resent.
 * There is none if a hook's `ctx.state` is not JSON.
 */
async function keyOf(hooks: RunHooks, { name, input, output, error, files }: PastCall): Promise<string | undefined> {
  const { agent, model, provider, mode, auth, metadata } = hooks.context;
  const states = hooks.at("afterTool", name).map(({ ctx }) => ctx.state);
  try {
    const facts = [agent, model, provider, mode, auth, await digestIfLong(metadata), states];
    return await fingerprint([...facts, name, input, output, error, files]);
  } catch {
    return undefined;
  }
}

const MAX_METADATA_CHARS = 4096;
const digests = new WeakMap<object, string>();

/** Metadata is part of every result's key. Long metadata is hashed once, or a caller could make the work quadratic. */
async function digestIfLong(metadata: object): Promise<unknown> {
  if (!digests.has(metadata) && (isHeavy(metadata) || JSON.stringify(metadata).length > MAX_METADATA_CHARS)) {
    digests.set(metadata, await fingerprint(metadata));
  }
  return digests.get(metadata) ?? metadata;
}

function* asShown(call: MessageToolCall): Steps<FinalToolCall> {
  const input = yield* frozenCopy(call.input);
  return Object.freeze({ ...call, input, originalInput: input });
}

/**
 * Gives a function that names each call of a caller's input in turn. A call keeps the id that the model knew it by, or
 * the provider's cache would miss from there on. An id of the caller's own making is text that no filter sees, and that
 * another provider might refuse, so that call is numbered. No id depends on what follows it.
 */
function callNamer(taken: Set<string>): (sent: string) => string {
  let count = taken.size;
  return (sent) => {
    let id = ownCallId(sent) ?? pastCallId(count);
    while (taken.has(id)) id = pastCallId(++count);
    count++;
    taken.add(id);
    return id;
  };
}

/**
 * A caller's input as the model will have it: for each message, itself and the results of its calls, after `afterTool`.
 * `takenIds` are those of the thread's answered calls, and it adds to them. `reviewed` gives a result that the hooks have had already.
 */
export async function reviewInput(
  run: Reviewer,
  input: readonly InputMessage[],
  takenIds: Set<string>,
  reviewed?: (call: PastCall, index: number) => CallResult | undefined,
): Promise<Message[][]> {
  const turns: Message[][] = [];
  const nameCall = callNamer(takenIds);
  let pace: Pacer | undefined;
  // No reply follows these results, so the client has not sent them before. A user's message may follow them.
  const newest = input.findLastIndex(({ role }) => role === "assistant");
  for (const [i, sent] of input.entries()) {
    if (!sent.toolCalls) {
      turns.push([sent as Message]);
      continue;
    }
    const toolCalls: MessageToolCall[] = [];
    const results: Message[] = [];
    for (const past of sent.toolCalls) {
      const call = { callId: nameCall(past.callId), name: past.name, input: past.input };
      pace ??= createPacer(run.abort.signal);
      if (isStepDue()) await pace();
      const result =
        reviewed?.(past, i) ??
        (await run.services.reviews.review(run, () => inSlices(asShown(call)), past, i === newest));
      toolCalls.push(call);
      results.push(withPartsOf(past, { role: "tool", callId: call.callId, name: call.name, ...result }));
    }
    const { toolCalls: _, ...said } = sent;
    turns.push([withPartsOf(sent, toolCalls.length > 0 ? { ...said, toolCalls } : said), ...results]);
  }
  return turns;
}

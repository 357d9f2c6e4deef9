// The outcome of a call that did not wait, as input that joins its conversation.

import { newCallId } from "../../schema/ids.ts";
import type { Message } from "../../schema/messages.ts";
import type { Item } from "../../schema/runs.ts";
import { type History, type RunRecord, SKIP_SEAL } from "../../store/store.ts";
import { inSlices } from "../../util/pace.ts";
import { storedResult } from "../entrance/history.ts";
import type { ActiveRun } from "../run/run.ts";
import type { CallResult, Joined, JoinedBody, StepCall, Turn } from "../run/state.ts";
import { runItems } from "../threads/items.ts";
import { receive } from "./inbox.ts";
import { joinId, packInput } from "./offer.ts";

/**
 * A provider takes only one result for a call, so the outcome is the call again, under a new id, with its result.
 * Only a run of the same agent and user gets it raw. Any other has hooks of its own, and gets it as it was published.
 */
export async function packOutcome(run: ActiveRun, id: string, call: StepCall, isRaw: boolean): Promise<Joined> {
  const { state, hooks, exit, record } = run;
  const { published = [] } = state.turns[0] as Turn;
  const turn = outcomeTurn(call.name, published, exit.items(), isRaw ? call : undefined);
  const learnt = { emitted: [], secrets: hooks.secrets.list, changes: state.deferred?.changes ?? {} };
  return inSlices(packInput({ id, outcome: outcomeOf(record), turns: [turn], files: [], ...learnt }));
}

const outcomeOf = ({ expired }: RunRecord): Joined["outcome"] => (expired ? "expired" : "decided");

/** `published` are the call and its result as the hooks left them, of which clients get those that are `shown`. */
function outcomeTurn(name: string, published: readonly Item[], shown: readonly Item[], raw?: StepCall) {
  const callId = newCallId();
  const bodies: JoinedBody[] = published.map(({ id, runId, createdAt, ...body }) => ({
    ...body,
    callId,
    ...(body.type === "tool_result" && { outcomeOf: runId }),
    ...(!shown.some((item) => item.id === id) && { hidden: true }),
  }));
  const { originalInput: input, result } = raw ?? asStored(bodies);
  const messages: Message[] = [
    { role: "assistant", content: "", toolCalls: [{ callId, name, input }] },
    { role: "tool", callId, name, ...(result as CallResult) },
  ];
  return { messages, bodies };
}

/**
 * An edit rewinds every later run, and so may take away the outcome of a call that was asked for before it. The model
 * would be told for ever that the call has not run, so that outcome joins the edit's run.
 */
export async function rejoinOutcomes(run: ActiveRun, { items }: History): Promise<void> {
  const { store } = run.services;
  const { tenant } = run.record;
  const results = items.filter((item) => item.type === "tool_result");
  const told = new Set(results.map((result) => result.outcomeOf));
  for (const { name, pendingRunId } of results) {
    if (!pendingRunId || told.has(pendingRunId)) continue;
    const record = await store.run({ tenant }, pendingRunId, SKIP_SEAL);
    if (record?.run.status !== "completed") continue;
    const published = await runItems(store, record.run.id);
    if (!published.some(({ type }) => type === "tool_result")) continue;
    // With its first id, it is not taken twice if this run is the one that it has just been delivered to.
    const id = await joinId(pendingRunId, "outcome");
    const turns = [outcomeTurn(name, published, published)];
    const parts = { id, outcome: outcomeOf(record), turns, files: [], emitted: [], secrets: [], changes: {} };
    receive(run, { id, input: await inSlices(packInput(parts)) });
  }
}

function asStored(bodies: readonly JoinedBody[]): Pick<StepCall, "originalInput" | "result"> {
  const call = bodies.find((body) => body.type === "tool_call");
  return { originalInput: call?.input ?? {}, result: storedResult(bodies.find((body) => body.type === "tool_result")) };
}

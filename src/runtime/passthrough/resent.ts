import { withPartsOf } from "../../hooks/messages.ts";
import type { ModelMessage } from "../../models/model.ts";
import type { InputMessage } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { fingerprint } from "../../util/digest.ts";
import { reviewInput } from "../calls/review.ts";
import type { ActiveRun } from "../run/run.ts";
import type { RunState, StepCall, Turn } from "../run/state.ts";

// Under passthrough the provider gets the caller's latest request, in which cache marks have moved and calls may have gained
// defaults. So a run that goes on takes its history from that request again, and keeps only the steps that the caller never saw.

/**
 * What a paused run is found by, since the provider's ids for its calls do not name it. Some providers use the same ids in
 * every reply, so how the conversation began is a part of it.
 */
export function keyOfWait(
  { agent, user }: Pick<RunSummary, "agent" | "user">,
  { opening }: NonNullable<RunState["sent"]>,
  callId: string,
): Promise<string> {
  return fingerprint([agent, user, opening, callId]);
}

interface Resent {
  /** The whole history, as the hooks have left it. */
  input: readonly InputMessage[];
  /** How many messages at its end are the last response. */
  added: number;
  /** The id that the caller knows each of that response's calls by. */
  shownIds: ReadonlyMap<string, string>;
}

/** Call it once `calls`, which were that response's, have their results. */
export async function takeHistory(run: ActiveRun, resent: Resent, calls: readonly StepCall[]): Promise<void> {
  const { input, added, shownIds } = resent;
  const { turns } = run.state;
  run.takeHistory = undefined;
  const from = Math.max(0, input.length - added);
  const results = new Map(calls.map(({ callId, result }) => [shownIds.get(callId), result]));
  const sent = await reviewInput(run, input, new Set(), (call, i) =>
    i >= from ? results.get(call.callId) : undefined,
  );
  const own = turns.slice(turns.findLastIndex(({ sent, sentResults }) => sent !== undefined || sentResults) + 1);
  const isAllSeen = own.length === 1 && calls.every(({ request }) => request);
  const earlier = isAllSeen ? turns.slice(0, -1) : turns;
  const published = (i: number) => (i < from ? turns[i]?.published : i === from ? own[0]?.published : []);
  const whole = sent.map((messages, i): Turn => ({ messages, sent: i, published: published(i) }));
  run.state.turns = whole;
  if (earlier.every(({ sent }) => sent !== undefined)) return;

  const sentCalls = input.flatMap(({ toolCalls = [] }) => toolCalls);
  const sentResults = sent.flat().filter(({ role }) => role === "tool");
  const places = new Map(sentCalls.map(({ callId }, i) => [callId, i]));
  for (const turn of own) turn.sentResults = {};
  const shown = Array.from(shownIds, ([callId, shownId]) => [callId, places.get(shownId) ?? -1]);
  (turns.at(-1) as Turn).sentResults = Object.fromEntries(shown);

  const renew = (turn: Turn) => (message: ModelMessage) => {
    const result = message.role === "tool" && sentResults[turn.sentResults?.[message.callId] ?? -1];
    return result ? withPartsOf(result, { ...result, callId: message.callId }) : message;
  };
  run.state.turns = earlier
    .map((turn) => ({
      ...turn,
      messages: turn.sent === undefined ? turn.messages.map(renew(turn)) : (sent[turn.sent] ?? []),
    }))
    .concat(isAllSeen ? whole.slice(from) : []);
}

/** The state without all that the caller's next request will bring again. */
export function withoutHistory(state: RunState): RunState {
  return {
    ...state,
    needsHistory: true,
    metadata: {},
    plan: { ...state.plan, instructions: "", callerTools: [], output: null, native: undefined },
    turns: state.turns.map((turn) => (turn.sent === undefined ? turn : { messages: [], sent: turn.sent })),
  };
}

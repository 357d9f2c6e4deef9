import { isDecision, type WaitAnswer } from "../../../runtime/pause/answers.ts";
import type { RunHandle } from "../../../runtime/readers/handle.ts";
import { readWireCallId, runOfApproval, wireCallId } from "../../../runtime/run/ids.ts";
import { Refusal } from "../../../schema/errors.ts";
import type { AgentInfo, Run } from "../../../schema/runs.ts";
import { allowSilence } from "../../respond.ts";
import { isClientTool } from "../conversation.ts";
import type { Call } from "../narrator.ts";
import type { Chat } from "./request.ts";

// A client's history can say anything, so an answer is only an id with a verdict or a result. The rest is what the run
// saved. Each id names its run, since a chat client sends back nothing else that does.

/** The id by which a chat client knows a call. */
export function shownCallId(agent: AgentInfo | undefined, runId: string, { callId, name }: Call): string {
  return isClientTool(agent, name) ? wireCallId(runId, callId) : callId;
}

/** Answers as a client sent them: a result has its call's shown id. */
export type SentAnswers = readonly WaitAnswer[];

const idOf = (answer: WaitAnswer) => (isDecision(answer) ? answer.approvalId : answer.callId);

/** The run that these answers are for, if it is the caller's, this agent's and on the thread that the request names. */
export async function answeredRun({ c, runtime, intake, threadId }: Chat, answers: SentAnswers): Promise<Run> {
  if (new Set(answers.map(idOf)).size < answers.length)
    throw new Refusal("invalid_request", "a call is answered twice");
  // An approver may read another user's run, but has no part in their chat.
  if (threadId !== undefined) await runtime.thread(c.var.auth, threadId);
  const named = answers.find(isDecision)?.approvalId;
  const runId = named === undefined ? readWireCallId(answers.map(idOf).at(-1) ?? "")?.runId : runOfApproval(named);
  const run = await runtime.run(c.var.auth, runId ?? "");
  if (run.agent === intake.agent.name && run.threadId === (threadId ?? run.threadId)) return run;
  throw new Refusal("not_found", "no such run");
}

/**
 * A client goes on sending its answers, so those that the run has already had are passed over, as long as one is new.
 * One that the run never asked for refuses them all.
 */
export async function takeAnswers({ c, runtime }: Chat, run: Run, sent: SentAnswers): Promise<RunHandle> {
  const give = (answers: readonly WaitAnswer[]) =>
    runtime.answer(run.id, answers, { auth: c.var.auth, streamed: true });
  const answers = sent.map((answer) => {
    const named = isDecision(answer) ? undefined : readWireCallId(answer.callId);
    return named?.runId === run.id ? { ...answer, callId: named.callId } : answer;
  });
  const waiting = new Set([
    ...run.approvals.map((one) => one.approvalId),
    ...run.toolRequests.map((one) => one.callId),
  ]);
  const ended = endedCalls(run);
  const fresh = answers.filter((answer) => waiting.has(idOf(answer)));
  const isDoubtful = (id: string) => !waiting.has(id) && !(fresh.length > 0 && ended.has(id));
  // Answering what does not wait changes nothing, and its refusal says whether it ever did.
  for (const stale of answers.filter((answer) => isDoubtful(idOf(answer)))) {
    await give([stale]).catch((error) => {
      if (fresh.length === 0 || !(error instanceof Refusal) || error.code !== "already_decided") throw error;
    });
  }
  allowSilence(c);
  return give(fresh);
}

/** A new message cancels a stored thread's paused run, so any results that come with it are too late. */
export async function nameLateResults(
  { c, runtime, intake, threadId }: Chat,
  callIds: readonly string[],
): Promise<void> {
  const sent = new Set(callIds.filter(readWireCallId));
  if (threadId === undefined || sent.size === 0) return;
  const [latest] = (await runtime.runs(c.var.auth, { threadId, limit: 1 })).data;
  if (latest?.toolRequests.some(({ callId }) => sent.has(wireCallId(latest.id, callId)))) intake.ignore("tool_calls");
}

function endedCalls({ items }: Run): Set<string> {
  return new Set(items.flatMap((item) => (item.type === "tool_result" ? [item.callId] : [])));
}

/** A paused run's calls whose results are still to come, whether or not they have been answered. */
export function openCalls(run: Run): Call[] {
  const ended = endedCalls(run);
  const calls = [...run.items.filter((item) => item.type === "tool_call"), ...run.approvals, ...run.toolRequests];
  const names = new Map(calls.map(({ callId, name }) => [callId, name]));
  return [...names].flatMap(([callId, name]) => (ended.has(callId) ? [] : [{ callId, name }]));
}

import { decide } from "../../hooks/dispatch.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { Approval, FinishReason, StopReason } from "../../schema/events.ts";
import { settleCalls } from "../calls/calls.ts";
import { compact } from "../entrance/compaction.ts";
import { contextForCall, estimateTokens, messagesOf, withoutState } from "../entrance/context.ts";
import { callModel } from "../entrance/model-call.ts";
import type { LiveRun } from "../run/live-run.ts";
import type { Step, Turn } from "../run/state.ts";
import { newBlockId, Reply } from "./reply.ts";

const MAX_RETRIES = 3;

const STOP_REASONS: Record<FinishReason, StopReason> = {
  stop: "end",
  tool_calls: "end",
  other: "end",
  length: "max_tokens",
  content_filter: "content_filter",
};

/** How a run stops when nothing has gone wrong. */
export type Outcome =
  | { status: "completed"; stopReason: StopReason }
  | { status: "blocked"; stopReason: "blocked"; reason: string }
  | { status: "paused"; stopReason: null; approvals: Approval[] };

export const completed = (stopReason: StopReason): Outcome => ({ status: "completed", stopReason });
export const blocked = (reason: string): Outcome => ({ status: "blocked", stopReason: "blocked", reason });

/** Calls the model and its tools until there is an answer. After a pause it picks up at the open step. */
export async function loop(run: LiveRun): Promise<Outcome> {
  const { state, transcript } = run;
  for (;;) {
    const firstItem = transcript.entries.length;
    const step = state.openStep ?? (await askModel(run));
    const turn = state.turns.at(-1) as Turn;
    state.openStep = step;
    const approvals = step.calls.length > 0 ? await settleCalls(run, step.calls) : [];
    turn.published = [...(turn.published ?? []), ...transcript.entries.slice(firstItem).map(({ item }) => item)];
    if (approvals.length > 0) return { status: "paused", stopReason: null, approvals };

    state.openStep = null;
    for (const { callId, name, result } of step.calls) {
      if (result) turn.messages.push({ role: "tool", callId, name, ...result });
    }
    const { finishReason, usage } = step;
    await run.exit.publish([{ type: "step.end", step: state.steps, finishReason, usage }]);

    const stopReason = step.calls.length > 0 ? await reasonToStop(run) : STOP_REASONS[finishReason];
    const outcome = stopReason && (await afterAnswer(run, turn, stopReason));
    if (outcome) return outcome;
  }
}

async function askModel(run: LiveRun): Promise<Step> {
  const { agent, state, exit, transcript } = run;
  const step = ++state.steps;
  transcript.beginAnswer();
  transcript.accept();
  await exit.publish([{ type: "step.start", step }]);

  if (agent.compaction) await compact(run, agent.compaction);
  const { instructions, settings } = state;
  const messages = await contextForCall(run);
  const estimatedTokens = estimateTokens(instructions, messages);
  await exit.publish([{ type: "context.info", step, messages: messages.length, estimatedTokens }]);

  const reply = new Reply(run);
  const request = { instructions, messages, tools: agent.toolSpecs, settings };
  const finish = await callModel(run, agent.model, request, async (batch, last) => {
    await exit.publish(reply.take(batch));
    // The last batch shares its commit with the events that follow it.
    if (!last) await run.flush();
  });
  await endText(run);

  const made = reply.finish(finish);
  state.turns.push({ messages: [made.message] });
  const { calls } = made.step;
  await exit.publish(
    calls.map(({ callId, name, originalInput: input }) => ({ type: "tool.call", callId, name, input })),
  );
  return made.step;
}

/** Why the model should not be shown the results of its calls, if there is a reason. */
async function reasonToStop(run: LiveRun): Promise<StopReason | undefined> {
  if (run.hooks.has("shouldStopAfterTurn")) {
    const { decision } = await decide(run.hooks.at("shouldStopAfterTurn"), withoutState(messagesOf(run.state.turns)), {
      verdict: verdicts.shouldStopAfterTurn,
      apply: (stop, value) => (stop ? { decision: true } : { value }),
    });
    if (decision) return "hook";
  }
  return run.state.steps < run.agent.maxSteps ? undefined : "max_steps";
}

/** Judges the text that is about to become the output. Gives no outcome if a hook sends the model back to try again. */
async function afterAnswer(run: LiveRun, turn: Turn, stopReason: StopReason): Promise<Outcome | undefined> {
  const { state } = run;
  const stoppedShort = stopReason === "hook" || stopReason === "max_steps";
  if (!run.hooks.has("afterAnswer") || (stoppedShort && run.transcript.answer === "")) return completed(stopReason);
  const attempt = ++state.attempts;
  const { value, decision } = await decide(run.hooks.at("afterAnswer"), run.transcript.answer, {
    verdict: verdicts.afterAnswer,
    args: (output, { ctx }) => [{ output, attempt }, ctx],
    apply: (verdict) => ("output" in verdict ? { value: verdict.output } : { decision: verdict }),
  });
  if (decision && "block" in decision) return blocked(decision.block);
  if (decision && "retry" in decision) {
    if (stoppedShort || attempt > MAX_RETRIES || state.steps >= run.agent.maxSteps) return blocked(decision.retry);
    if (run.transcript.reject()) turn.published = [];
    state.turns.push({ messages: [{ role: "user", content: decision.retry }], published: [] });
    return undefined;
  }
  await answerWith(run, decision?.respond ?? value);
  return completed(stopReason);
}

/** Makes a hook's text the answer, unless it is that already. It goes out as the model's would. */
export async function answerWith(run: LiveRun, text: string): Promise<void> {
  if (text === run.transcript.answer) return;
  run.transcript.reject();
  if (text !== "") await run.exit.publish([{ type: "text.delta", id: newBlockId(run.state), text }]);
  await endText(run);
}

async function endText(run: LiveRun): Promise<void> {
  await run.exit.endBlock();
  run.transcript.endBlock();
  run.journal.commitSoon();
}

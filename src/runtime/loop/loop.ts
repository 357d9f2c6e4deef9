import { decide } from "../../hooks/dispatch.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { FinishReason, StopReason } from "../../schema/events.ts";
import type { Waits } from "../calls/calls.ts";
import type { Finish } from "../entrance/entrance.ts";
import { messagesOf, withoutState } from "../entrance/history.ts";
import type { StepCall } from "../entrance/window.ts";
import type { Exit } from "../exit/exit.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import type { Call, Step, Turn } from "../run/state.ts";
import { type AnswerParts, judgeAnswer, newBlockId, publishTyped, refuseMisfit } from "./answer.ts";
import type { Outcome } from "./outcome.ts";
import { Reply } from "./reply.ts";

const STOP_REASONS: Record<FinishReason, StopReason> = {
  stop: "end",
  tool_calls: "end",
  other: "end",
  length: "max_tokens",
  content_filter: "content_filter",
};

export interface LoopParts extends AnswerParts {
  plan: ResolvedPlan;
  exit: AnswerParts["exit"] & Pick<Exit, "acceptDraft" | "flush" | "published">;
  callModel(call: StepCall): Promise<Finish>;
  runCalls(calls: readonly Call[]): Promise<Waits | undefined>;
  /** Stores what the steps so far have done, so that a crash loses no more than the next one's trace and tokens. */
  checkpoint(): unknown;
}

/** Calls the model and its tools until there is an answer. After a pause it picks up at the open step. */
export async function loop(parts: LoopParts): Promise<Outcome> {
  const { state, plan, exit } = parts;
  for (;;) {
    const firstItem = exit.published.length;
    const step = state.openStep ?? (await askModel(parts));
    const turn = state.turns.at(-1) as Turn;
    const isAnswer = step.calls.length === 0;
    state.openStep = step;
    const waits = isAnswer ? undefined : await parts.runCalls(step.calls);
    const misfit = isAnswer && plan.output ? await publishTyped(parts, textOf(turn)) : undefined;
    turn.published = [...(turn.published ?? []), ...exit.published.slice(firstItem).map(({ item }) => item)];
    if (waits) return { status: "paused", stopReason: null, waits };

    state.openStep = null;
    for (const { callId, name, result } of step.calls) {
      if (result) turn.messages.push({ role: "tool", callId, name, ...result });
    }
    const { finishReason, usage } = step;
    await exit.publish([{ type: "step.end", step: state.steps, finishReason, usage }]);

    const stopReason = isAnswer ? STOP_REASONS[finishReason] : await reasonToStop(parts);
    if (misfit) refuseMisfit(parts, misfit, STOP_REASONS[finishReason]);
    const outcome = stopReason && !misfit && (await judgeAnswer(parts, turn, stopReason));
    if (outcome) return outcome;
  }
}

async function askModel(parts: LoopParts): Promise<Step> {
  const { state, plan, exit, hooks, limits } = parts;
  const step = ++state.steps;
  exit.acceptDraft();
  await exit.publish([{ type: "step.start", step }]);
  if (step > 1) await parts.checkpoint();

  const reply = new Reply({
    tools: plan.tools,
    toolDeltas: plan.toolDeltas === true && !hooks.has("onText"),
    typed: plan.output !== undefined,
    jsonDepth: limits.jsonDepth,
    newBlockId: () => newBlockId(state),
  });
  // A model that had to call a tool at every step could never answer.
  const toolChoice = step === plan.firstStep || plan.toolChoice === "none" ? plan.toolChoice : "auto";
  const finish = await parts.callModel({
    model: plan.model,
    instructions: plan.instructions,
    settings: plan.settings,
    tools: plan.toolSpecs,
    ...(toolChoice !== "auto" && { toolChoice }),
    ...(plan.output && { output: { schema: plan.output.schema } }),
    onReady: (messages, estimatedTokens) => exit.publish([{ type: "context.info", step, messages, estimatedTokens }]),
    async onBatch(batch, last) {
      await exit.publish(reply.take(batch));
      // The last batch shares its commit with the events that follow it.
      if (!last) await exit.flush();
    },
  });
  await exit.endReply();

  const made = reply.finish(finish);
  state.turns.push({ messages: [made.message] });
  const { calls } = made.step;
  await exit.publish(
    calls.map(({ callId, name, originalInput: input }) => ({ type: "tool.call", callId, name, input })),
  );
  return made.step;
}

function textOf({ messages: [message] }: Turn): string {
  return message?.role === "assistant" ? message.content : "";
}

/** Why the model should not be shown the results of its calls, if there is a reason. */
async function reasonToStop({ state, plan, hooks }: LoopParts): Promise<StopReason | undefined> {
  if (hooks.has("shouldStopAfterTurn")) {
    const { decision } = await decide(hooks.at("shouldStopAfterTurn"), withoutState(messagesOf(state.turns)), {
      verdict: verdicts.shouldStopAfterTurn,
      apply: (stop, value) => (stop ? { decision: true } : { value }),
    });
    if (decision) return "hook";
  }
  return state.steps < plan.lastStep ? undefined : "max_steps";
}

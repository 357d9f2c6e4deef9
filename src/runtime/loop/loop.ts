import { decide, type Effect, wrap } from "../../hooks/dispatch.ts";
import { CallBlocked } from "../../hooks/errors.ts";
import { copiesForHook } from "../../hooks/messages.ts";
import type { Block, RunResult } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { ModelMessage } from "../../models/model.ts";
import type { FinishReason, StopReason } from "../../schema/events.ts";
import type { Message } from "../../schema/messages.ts";
import { writtenBy } from "../../schema/parts.ts";
import { type Awaitable, andThen, isPromise, lazy } from "../../util/async.ts";
import { inSlices } from "../../util/pace.ts";
import type { Waits } from "../calls/calls.ts";
import type { Finish, ModelCall } from "../entrance/entrance.ts";
import { messagesOf } from "../entrance/history.ts";
import { callWithinWindow } from "../entrance/window.ts";
import { InvalidOutput, REFUSED_OUTPUT } from "../run/abort.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import { resolvePlan } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { EndedStep, RunState, Step, Turn } from "../run/state.ts";
import { newBlockId, publishTyped, ReplyBuilder } from "./reply.ts";

const calling = lazy(() => import("../calls/calls.ts"));
const inbox = lazy(() => import("../join/inbox.ts"));

/** How often `afterAnswer` may send the model back, and how often a typed answer may fail validation. */
const MAX_RETRIES = 3;
const MAX_INVALID_ANSWERS = 2;

const STOP_REASONS: Record<FinishReason, StopReason> = {
  stop: "end",
  tool_calls: "end",
  other: "end",
  length: "max_tokens",
  content_filter: "content_filter",
};

/** How a run stops when nothing has gone wrong. */
export type Outcome =
  | { status: "completed"; stopReason: StopReason; stopSequence?: string }
  | { status: "blocked"; stopReason: "blocked"; reason: string }
  | { status: "paused"; stopReason: null; waits: Waits };

const completed = (stopReason: StopReason): Outcome => ({ status: "completed", stopReason });
export const blocked = (reason: string): Outcome => ({ status: "blocked", stopReason: "blocked", reason });

/** A run from its first step, or from where it was: the loop, inside `aroundRun`. `respond` is `beforeRun`'s answer. */
export function runAgent(run: ActiveRun, respond?: string): Awaitable<Outcome> {
  const plan = resolvePlan(run.agent, run.state.plan);
  if (respond !== undefined) return respondWith(run, plan, respond);
  return run.hooks.has("aroundRun") ? aroundRun(run, plan) : loop(run, plan);
}

/** `beforeRun` has answered the run's own input, which may be an outcome. What has joined since is still for the model. */
async function respondWith(run: ActiveRun, plan: ResolvedPlan, text: string): Promise<Outcome> {
  const { state } = run;
  await answerWith(run, plan, text);
  if ((state.inbox?.length ?? 0) > (state.isForOutcome ? 1 : 0)) {
    state.respond = undefined;
    addHooksAnswer(run);
    return runAgent(run);
  }
  run.takesInput = false;
  return completed("hook");
}

async function aroundRun(run: ActiveRun, plan: ResolvedPlan): Promise<Outcome> {
  const { hooks, abort, exit, meter } = run;
  let outcome = completed("hook");
  const result = (): RunResult => ({
    output: outcome.status === "blocked" ? "" : exit.answer,
    stopReason: outcome.stopReason,
    usage: meter.usage,
  });
  const inner = async () => {
    try {
      outcome = await loop(run, plan);
      return result();
    } catch (error) {
      // The run is aborted here, so that a hook cannot turn a failure into an answer by catching it.
      abort.fail(error);
      throw error;
    }
  };
  const { output } = await wrap(hooks.at("aroundRun"), inner, result);
  abort.signal.throwIfAborted();
  if (outcome.status === "completed") await answerWith(run, plan, output);
  return outcome;
}

/** Calls the model and its tools until there is an answer. A resumed run picks up wherever its state says that it was. */
async function loop(run: ActiveRun, plan: ResolvedPlan): Promise<Outcome> {
  const { state } = run;
  for (;;) {
    if (!state.endedStep) {
      const step = state.openStep ?? (await askModel(run, plan));
      if (step instanceof CallBlocked) return blocked(step.message);
      const isAnswer = step.calls.length === 0;
      const waits = isAnswer ? undefined : await (await calling()).runCalls(run, plan, step.calls);
      if (waits) return { status: "paused", stopReason: null, waits };
      const invalid = isAnswer && plan.output ? await publishTyped(run, plan, textOf(state.turns)) : undefined;
      // Even an await of a plain value suspends the function, so those that every step has are made only if need be.
      const ending = run.atomically(() => endStep(run, step, invalid));
      if (isPromise(ending)) await ending;
    }

    const { isAnswer, invalid, finishReason, stopSequence } = state.endedStep as EndedStep;
    state.endedStep = undefined;
    state.isRetry = invalid !== undefined;
    const stopReason = isAnswer ? STOP_REASONS[finishReason] : await reasonToStop(run, plan);
    if (invalid) askForValidAnswer(state, plan, invalid, STOP_REASONS[finishReason]);
    const said = run.exit.answer;
    const outcome = stopReason && !invalid && (await judgeAnswer(run, plan, stopReason));
    if (!outcome) continue;
    if (outcome.status === "completed" && state.inbox) {
      leaveAnswer(run, run.exit.answer !== said);
      continue;
    }
    run.takesInput = false;
    return stopSequence && outcome.status === "completed" ? { ...outcome, stopSequence } : outcome;
  }
}

/** Begins a step, or begins it again if its reply was cut: calls the model, publishes its reply, and adds that to the context. */
async function askModel(run: ActiveRun, plan: ResolvedPlan): Promise<Step | CallBlocked> {
  const { state, exit } = run;
  const { model, instructions, settings, toolSpecs: tools, output, native } = plan;
  if (state.inbox) await (await inbox()).readInbox(run);
  const step = state.isAsking ? state.steps : ++state.steps;
  state.isAsking = true;
  exit.acceptDraft();
  // What was published between two steps is part of neither's turn.
  exit.newItems();
  const starting = exit.publish([{ type: "step.start", step }]);
  if (isPromise(starting)) await starting;
  // A crash then loses no more than this step's trace and tokens. A run with no transcript may have nothing to commit.
  if (step > 1 && (run.record.run.transcript !== false || run.meter.hasSpends)) await run.commitProgress();

  // A model that had to call a tool at every step could never answer.
  const toolChoice = step === plan.firstStep || plan.toolChoice === "none" ? plan.toolChoice : "auto";
  const request: ModelCall["request"] = { instructions, settings, tools };
  if (toolChoice !== "auto") request.toolChoice = toolChoice;
  if (output) request.output = { schema: output.schema, ...(state.isRetry && { isRetry: true }) };
  else if (native?.asked.output) request.output = native.asked.output;

  const reply = new ReplyBuilder(run, plan);
  // The last batch shares its commit with the events that follow it.
  const onBatch: ModelCall["onBatch"] = (batch, last) =>
    andThen(exit.publish(reply.take(batch)), () => (last ? undefined : exit.flush()));
  let finish: Finish;
  try {
    finish = await callWithinWindow(run, { model, request, native, onBatch });
  } catch (error) {
    if (!(error instanceof CallBlocked)) throw error;
    await exit.dropReply();
    return error;
  }
  const flushing = exit.endReply();
  if (flushing) await flushing;

  const making = reply.finish(finish);
  const made = isPromise(making) ? await making : making;
  const opening = run.atomically(() => openStep(run, made.message, made.step));
  if (isPromise(opening)) await opening;
  // Nothing is committed while a hook has one of the events that follow an answer, however long it takes over that.
  if (run.checkpointer && made.step.calls.length === 0 && run.hooks.has("onEvent")) await exit.commit();
  return made.step;
}

/** Adds a whole reply to the context, and publishes its calls. */
function openStep(run: ActiveRun, reply: ModelMessage, step: Step): Awaitable<void> {
  const { state, exit } = run;
  state.turns.push({ messages: [reply] });
  state.isAsking = false;
  state.openStep = step;
  if (step.calls.length === 0) return run.notePublished();
  const calls = step.calls.map(
    ({ callId, name, originalInput: input }) => ({ type: "tool.call", callId, name, input }) as const,
  );
  return andThen(exit.publish(calls), () => run.notePublished());
}

/** Adds the results of a step's calls to the context, and publishes its end. */
function endStep(run: ActiveRun, step: Step, invalid: string | undefined): Awaitable<unknown> {
  const { state, exit } = run;
  const { calls, finishReason, stopSequence, usage } = step;
  run.notePublished();
  state.openStep = null;
  state.endedStep = { isAnswer: calls.length === 0, invalid, finishReason, stopSequence };
  run.checkpointer?.stepFinished();
  const { messages } = state.turns.at(-1) as Turn;
  for (const { callId, name, result } of calls) if (result) messages.push({ role: "tool", callId, name, ...result });
  return andThen(run.takeHistory?.(calls), () =>
    exit.publish([{ type: "step.end", step: state.steps, finishReason, usage }]),
  );
}

function textOf(turns: readonly Turn[]): string {
  const message = turns.at(-1)?.messages[0];
  return message?.role === "assistant" ? message.content : "";
}

/** Why the model should not be shown the results of its calls, if there is a reason. */
async function reasonToStop({ state, hooks }: ActiveRun, plan: ResolvedPlan): Promise<StopReason | undefined> {
  if (hooks.has("shouldStopAfterTurn")) {
    const { decision } = await decide(hooks.at("shouldStopAfterTurn"), messagesOf(state.turns), {
      verdict: verdicts.shouldStopAfterTurn,
      args: (messages, { ctx }) => andThen(inSlices(copiesForHook(messages)), (copies) => [copies, ctx]),
      apply: (stop, value) => (stop ? { decision: { stop } } : { value }),
    });
    if (decision) return "hook";
  }
  return state.steps < plan.lastStep ? undefined : "max_steps";
}

/** Judges the text that is about to become the output. Gives no outcome if a hook sends the model back to try again. */
async function judgeAnswer(run: ActiveRun, plan: ResolvedPlan, stopReason: StopReason): Promise<Outcome | undefined> {
  const { state, exit, hooks } = run;
  const stoppedShort = stopReason === "hook" || stopReason === "max_steps";
  if (plan.output && exit.answer === "" && stopReason !== "hook") {
    throw new InvalidOutput(`the run ended with no answer (its stop reason was ${stopReason})`);
  }
  if (!hooks.has("afterAnswer") || (stoppedShort && exit.answer === "")) return completed(stopReason);
  const attempt = ++state.attempts;
  const mayRetry = !stoppedShort && attempt <= MAX_RETRIES && state.steps < plan.lastStep;
  const { value, decision } = await decide(hooks.at("afterAnswer"), exit.answer, {
    verdict: verdicts.afterAnswer,
    args: (output, { ctx }) => [{ output, attempt }, ctx],
    apply(verdict): Effect<string, Block | { respond: string } | { retry: string }> {
      if ("output" in verdict) return { value: verdict.output };
      return { decision: "retry" in verdict && !mayRetry ? { block: verdict.retry } : verdict };
    },
  });
  if (decision && "block" in decision) return blocked(decision.block);
  if (decision && "retry" in decision) {
    discardAnswer(run);
    sendBack(state, decision.retry);
    return undefined;
  }
  await answerWith(run, plan, decision?.respond ?? value);
  return completed(stopReason);
}

function discardAnswer({ exit, state }: ActiveRun): void {
  if (exit.discardDraft()) (state.turns.at(-1) as Turn).published = [];
}

/**
 * For a run that goes on past its answer, because input has joined it. An answer that was withheld and replaced leaves
 * the context, where the model would take it as given and a summary would store it.
 */
function leaveAnswer(run: ActiveRun, isReplaced: boolean): void {
  const { state, exit, hooks } = run;
  // `aroundRun` judges only the last answer, so this one must not be kept.
  const isUnjudged = hooks.enforces("aroundRun");
  if (isUnjudged) exit.discardDraft();
  if (exit.draft && (isReplaced || isUnjudged)) {
    const turn = state.turns.pop() as Turn;
    const published = turn.published?.filter((item) => "callId" in item);
    if (turn.messages.length > 1) state.turns.push({ ...turn, messages: [...turn.messages], published });
  }
  if (isReplaced) addHooksAnswer(run);
}

/** Adds the answer that a hook has just given to the context, as it was published. */
function addHooksAnswer({ state, exit }: ActiveRun): void {
  if (exit.answer === "") return;
  const messages = [writtenBy<Message>("hook", { role: "assistant", content: exit.answer })];
  state.turns.push({ messages, published: exit.published.slice(-1).map(({ item }) => item) });
}

/** Makes a hook's text the answer, unless it is that already. It goes out as the model's would. */
async function answerWith(run: ActiveRun, plan: ResolvedPlan, text: string): Promise<void> {
  const { state, exit } = run;
  if (text === exit.answer) return;
  exit.discardDraft();
  if (plan.output) {
    if (await publishTyped(run, plan, text)) throw new InvalidOutput("a hook's answer does not fit the schema");
  } else if (text !== "") await exit.publish([{ type: "text.delta", id: newBlockId(state), text }]);
  await exit.endReply();
}

/** Has the model try again after a typed answer that failed validation, or fails the run if it may not. */
function askForValidAnswer(state: RunState, plan: ResolvedPlan, problem: string, stopReason: StopReason): void {
  if (stopReason === "content_filter") throw new InvalidOutput(REFUSED_OUTPUT);
  if (++state.invalidAnswers > MAX_INVALID_ANSWERS || state.steps >= plan.lastStep) {
    const why = stopReason === "end" ? "" : ` (its stop reason was ${stopReason})`;
    throw new InvalidOutput(`the model's answer does not fit the schema${why}`);
  }
  sendBack(state, `Your answer does not fit the JSON Schema: ${problem}. Answer again, with only the JSON.`);
}

/** Feedback goes to the model as a user's message, which is not stored. */
function sendBack(state: RunState, feedback: string): void {
  state.turns.push({ messages: [writtenBy<Message>("hook", { role: "user", content: feedback })], published: [] });
}

import { decide } from "../../hooks/dispatch.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { StopReason } from "../../schema/events.ts";
import { toJson } from "../../schema/json.ts";
import type { Limits } from "../config/limits.ts";
import type { Exit } from "../exit/exit.ts";
import { InvalidOutput } from "../run/failures.ts";
import type { Halt } from "../run/halt.ts";
import { parseWith, readJson } from "../run/parse.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import type { RunState, Turn } from "../run/state.ts";
import { blocked, completed, type Outcome } from "./outcome.ts";

const MOST_RETRIES = 3;
const MOST_MISFITS = 2;

/** Models that are only asked for JSON, rather than held to it, like to fence it. */
const FENCED = /^```(?:json)?\s*\n([\s\S]*)\n```$/;

export interface AnswerParts {
  state: RunState;
  plan: Pick<ResolvedPlan, "output" | "lastStep">;
  exit: Pick<Exit, "answer" | "publish" | "publishJson" | "endReply" | "discardDraft">;
  hooks: RunHooks;
  halt: Halt;
  limits: Limits;
}

export const newBlockId = (state: RunState): string => `b${++state.blocks}`;

/** Judges the text that is about to become the output. Gives no outcome if a hook sends the model back to try again. */
export async function judgeAnswer(
  parts: AnswerParts,
  turn: Turn,
  stopReason: StopReason,
): Promise<Outcome | undefined> {
  const { state, plan, exit, hooks } = parts;
  const stoppedShort = stopReason === "hook" || stopReason === "max_steps";
  if (plan.output && exit.answer === "" && stopReason !== "hook") {
    throw new InvalidOutput(`the run ended with no answer (its stop reason was ${stopReason})`);
  }
  if (!hooks.has("afterAnswer") || (stoppedShort && exit.answer === "")) return completed(stopReason);
  const attempt = ++state.attempts;
  const { value, decision } = await decide(hooks.at("afterAnswer"), exit.answer, {
    verdict: verdicts.afterAnswer,
    args: (output, { ctx }) => [{ output, attempt }, ctx],
    apply: (verdict) => ("output" in verdict ? { value: verdict.output } : { decision: verdict }),
  });
  if (decision && "block" in decision) return blocked(decision.block);
  if (decision && "retry" in decision) {
    if (stoppedShort || attempt > MOST_RETRIES || state.steps >= plan.lastStep) return blocked(decision.retry);
    if (exit.discardDraft()) turn.published = [];
    sendBack(state, decision.retry);
    return undefined;
  }
  await answerWith(parts, decision?.respond ?? value);
  return completed(stopReason);
}

/** Makes a hook's text the answer, unless it is that already. It goes out as the model's would. */
export async function answerWith(parts: AnswerParts, text: string): Promise<void> {
  const { state, plan, exit } = parts;
  if (text === exit.answer) return;
  exit.discardDraft();
  if (plan.output) {
    if (await publishTyped(parts, text)) throw new InvalidOutput("a hook's answer does not fit the schema");
  } else if (text !== "") await exit.publish([{ type: "text.delta", id: newBlockId(state), text }]);
  await exit.endReply();
}

/** Publishes a typed answer if it fits. If not, publishes nothing and says what is wrong, which is for the model alone. */
export async function publishTyped(parts: AnswerParts, text: string): Promise<string | undefined> {
  const { state, plan, exit, halt, limits } = parts;
  const json = readJson(text.trim().replace(FENCED, "$1"), limits.jsonDepth);
  if ("problem" in json) return `it is ${json.problem}`;
  const checked = plan.output ? await parseWith(plan.output.check, json.value, halt, limits.toolMs) : json;
  if ("problem" in checked) return checked.problem;
  await exit.publishJson(newBlockId(state), toJson(checked.value));
  await exit.endReply();
  return undefined;
}

/** Has the model try again after a typed answer that did not fit, or fails the run if it may not. */
export function refuseMisfit({ state, plan }: AnswerParts, problem: string, stopReason: StopReason): void {
  if (++state.misfits > MOST_MISFITS || state.steps >= plan.lastStep) {
    const why = stopReason === "end" ? "" : ` (its stop reason was ${stopReason})`;
    throw new InvalidOutput(`the model's answer does not fit the schema${why}`);
  }
  sendBack(state, `Your answer does not fit the JSON Schema: ${problem}. Answer again, with only the JSON.`);
}

/** Feedback goes to the model as a user's message, which is not stored. */
function sendBack(state: RunState, feedback: string): void {
  state.turns.push({ messages: [{ role: "user", content: feedback }], published: [] });
}

import { isRefusal, ModelError, type ModelMessage } from "../../models/model.ts";
import { lazy } from "../../util/async.ts";
import type { Compaction } from "../config/config.ts";
import type { Carry } from "../run/carry.ts";
import type { Turn } from "../run/state.ts";
import type { CompactionParts } from "./compaction.ts";
import type { Finish, ModelCall } from "./entrance.ts";
import { withoutOldFiles, withoutSuspectFiles } from "./files.ts";
import { messagesOf } from "./history.ts";
import { CallBlocked } from "./masking.ts";
import { calibrate, calibrated, estimateTokens, SMALLEST_BUDGET, scaleOf, schemaTokens } from "./tokens.ts";
import { withoutUnanswered } from "./unanswered.ts";

const compacting = lazy(() => import("./compaction.ts"));
const clipping = lazy(() => import("./clip.ts"));

const TURN_ON_COMPACTION =
  "the thread is too long for the model; give the agent compaction: { maxTokens } to have its history summarised";

export interface WindowParts extends CompactionParts {
  compaction: Compaction | undefined;
  /** The run's context. Compaction changes it in place. */
  turns: Turn[];
  carry: Carry;
}

export type StepCall = Omit<ModelCall, "purpose" | "messages" | "shape">;

/** Makes a step's call with as much of the context as the model will take. If it will not, tries once more with less. */
export async function callWithin(parts: WindowParts, step: StepCall): Promise<Finish> {
  const { entrance, compaction, turns, carry } = parts;
  let sentTokens = 0;
  let answered = false;

  async function attempt(messages: ModelMessage[], budget: number | undefined): Promise<Finish> {
    const finish = await entrance.call({
      ...step,
      purpose: "step",
      messages,
      shape: budget === undefined ? undefined : await clipTo(budget),
      onReady(count, estimatedTokens) {
        sentTokens = estimatedTokens;
        return step.onReady?.(count, estimatedTokens);
      },
      onBatch(batch, last) {
        answered = true;
        return step.onBatch(batch, last);
      },
    });
    if (compaction) carry.calibration = calibrate(sentTokens + schemaTokens(step), finish.usage.inputTokens);
    return finish;
  }

  const budget = compaction && (await makeRoom(parts, compaction, step));
  try {
    return await attempt(messagesOf(turns), budget);
  } catch (error) {
    if (answered) throw error;
    if (isRefusal(error, "overflow")) {
      if (!compaction) throw withAdvice(error);
      const tighter = Math.max(sentTokens / 4, SMALLEST_BUDGET / 2);
      const { compact } = await compacting();
      await compact(parts, turns, { model: compaction.model ?? step.model, keepLast: 1, budget: tighter });
      return attempt(messagesOf(turns), tighter);
    }
    const fewer = withoutSuspects(turns, error);
    if (!fewer) throw error;
    const finish = await attempt([...fewer], budget);
    // The run's later steps should not be rejected in their turn.
    for (const turn of turns) turn.messages = fewer.splice(0, turn.messages.length);
    return finish;
  }
}

async function clipTo(budget: number): Promise<ModelCall["shape"]> {
  const { clipMessages } = await clipping();
  return (guarded) => clipMessages(guarded, budget);
}

/** The context without what earlier runs left in it that may have caused this error. Nothing if there is none. */
function withoutSuspects(turns: readonly Turn[], error: unknown): ModelMessage[] | undefined {
  if (error instanceof CallBlocked) return withoutOldFiles(messagesOf(turns));
  if (isRefusal(error, "flagged")) return withoutUnanswered(turns) ?? withoutSuspectFiles(messagesOf(turns));
  return isRefusal(error, "rejected") ? withoutSuspectFiles(messagesOf(turns)) : undefined;
}

/** Compacts if the context is over `maxTokens`. Gives what the messages may then hold, in estimated tokens. */
async function makeRoom(
  parts: WindowParts,
  { maxTokens, keepLast = 6, model }: Compaction,
  step: StepCall,
): Promise<number> {
  const { turns, carry } = parts;
  const schemas = schemaTokens(step);
  const estimate = estimateTokens(step.instructions, messagesOf(turns));
  const size = carry.calibration ? calibrated(estimate + schemas, carry.calibration) : estimate;
  const budget = Math.max(maxTokens / scaleOf(carry.calibration), SMALLEST_BUDGET);
  if (size > maxTokens) {
    const { compact } = await compacting();
    await compact(parts, turns, { model: model ?? step.model, keepLast, budget });
  }
  return Math.max(budget - schemas - estimateTokens(step.instructions, []), budget / 2, SMALLEST_BUDGET);
}

function withAdvice({ summary, message }: ModelError): ModelError {
  return new ModelError(`${summary} (${TURN_ON_COMPACTION})`, message.slice(`${summary}: `.length), "overflow");
}

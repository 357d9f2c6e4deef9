// Keeps a step's context within what the model will take. A context that is too long is compacted, and one that is
// refused for what an earlier run left in it is sent again without that, so that one bad message cannot end a thread.

import { CallBlocked } from "../../hooks/errors.ts";
import type { ModelMessage } from "../../models/model.ts";
import { isRefusal, ModelError } from "../../models/model.ts";
import type { EventOf } from "../../schema/events.ts";
import type { MessageFile } from "../../schema/files.ts";
import { fileKind } from "../../schema/files.ts";
import { lazy } from "../../util/async.ts";
import { inSlices, mapInSteps, type Steps } from "../../util/pace.ts";
import { withoutFiles } from "../run/input.ts";
import type { ActiveRun } from "../run/run.ts";
import type { Turn } from "../run/state.ts";
import type { Finish, ModelCall } from "./entrance.ts";
import { callModel } from "./entrance.ts";
import { messagesOf } from "./history.ts";

const compacting = lazy(() => import("./compaction.ts"));

const TURN_ON_COMPACTION =
  "the thread is too long for the model; give the agent compaction: { maxTokens } to have its history summarised";

const LEFT_OUT = "[Left out, since the model's provider refused it.]";

const warnedOfCut = new WeakSet<ActiveRun>();

type StepModelCall = Pick<ModelCall, "model" | "request" | "native" | "onBatch">;

/** Makes a step's call with as much of the context as the model will take. If it will not, tries once more with less. */
export async function callWithinWindow(run: ActiveRun, call: StepModelCall): Promise<Finish> {
  const { model, request, native, onBatch } = call;
  const { state, exit } = run;
  const { turns, steps: step } = state;
  const compactor = run.agent.compaction && new (await compacting()).Compactor(run, run.agent.compaction, model);
  let sentTokens: number | undefined;
  let hasOutput = false;
  /** A repair is announced only once it is used, since the hooks may block the repaired context too. */
  const unannounced: EventOf<"context.repaired">[] = [];

  function attempt(messages: readonly ModelMessage[], shape: ModelCall["shape"]): Promise<Finish> {
    return callModel(run, {
      purpose: "step",
      model,
      request,
      native,
      messages,
      shape,
      onSend(count, estimatedTokens) {
        sentTokens = estimatedTokens;
        const info: EventOf<"context.info"> = { type: "context.info", step, messages: count, estimatedTokens };
        if (compactor?.truncatedChars) {
          info.truncatedChars = compactor.truncatedChars;
          if (!warnedOfCut.has(run))
            run.log.write("warn", "messages were cut to fit the model", { truncatedChars: info.truncatedChars });
          warnedOfCut.add(run);
        }
        // A hook may call the model again in the middle of a reply. An event there would flush the text filters early.
        return hasOutput || exit.publish([...unannounced.splice(0), info]);
      },
      onUsage: compactor?.recalibrate,
      onBatch(batch, last) {
        hasOutput ||= batch.length > 0;
        if (unannounced.length === 0) return onBatch(batch, last);
        return Promise.resolve(exit.publish(unannounced.splice(0))).then(() => onBatch(batch, last));
      },
    });
  }

  const shape = compactor && (await compactor.fit(request));
  try {
    return await attempt(messagesOf(turns), shape);
  } catch (error) {
    // Under passthrough the history is the caller's, and so is the choice of what to leave out of it.
    const isCallers = state.plan.native && error instanceof ModelError && !(compactor && error.kind === "overflow");
    if (hasOutput || isCallers) throw error;
    if (isRefusal(error, "overflow")) {
      if (!compactor) throw withAdvice(error);
      const tighter = await compactor.shrink(sentTokens ?? 0);
      return attempt(messagesOf(turns), tighter);
    }
    // A hook that blocks after the model was asked has judged its reply, and not the context.
    if (error instanceof CallBlocked && sentTokens !== undefined) throw error;
    const repair = await inSlices(repairFor(turns, error));
    if (!repair) throw error;
    const { context, ...dropped } = repair;
    unannounced.push({ type: "context.repaired", ...dropped });
    const finish = await attempt(context, shape);
    // The run's later steps get the repaired context too.
    let next = 0;
    for (const turn of turns) turn.messages = turn.messages.map(() => context[next++] as ModelMessage);
    return finish;
  }
}

function withAdvice({ summary, message }: ModelError): ModelError {
  return new ModelError(`${summary} (${TURN_ON_COMPACTION})`, message.slice(`${summary}: `.length), "overflow");
}

/** A context with notes in place of some of it, and how much that is. It has as many messages as the original. */
type Repair = Omit<EventOf<"context.repaired">, "type"> & { context: readonly ModelMessage[] };

/** The context without what earlier runs left in it that may have caused this error. Nothing if there is none. */
function* repairFor(turns: readonly Turn[], error: unknown): Steps<Repair | undefined> {
  const reason = error instanceof CallBlocked ? "blocked" : error instanceof ModelError ? error.kind : undefined;
  if (reason === undefined || reason === "overflow") return undefined;
  const messages = messagesOf(turns);
  const unanswered = reason === "flagged" ? unansweredMessages(turns) : new Set<ModelMessage>();
  const withFiles = unanswered.size > 0 ? new Set<ModelMessage>() : withSuspectFiles(messages, reason === "blocked");
  if (unanswered.size + withFiles.size === 0) return undefined;

  const context = yield* mapInSteps(messages, (message): ModelMessage => {
    if (withFiles.has(message)) return withoutFiles(message, isBinary);
    if (!unanswered.has(message)) return message;
    return message.role === "tool" ? { ...message, output: LEFT_OUT } : { role: "user", content: LEFT_OUT };
  });
  const countFiles = (all: readonly ModelMessage[]) =>
    all.reduce((count, { files }) => count + (files?.length ?? 0), 0);
  return { reason, messages: unanswered.size, files: countFiles(messages) - countFiles(context), context };
}

/** The messages and results at the end of earlier runs that got no reply. The provider has accepted all the others. */
function unansweredMessages(turns: readonly Turn[]): Set<ModelMessage> {
  const answeredRuns = new Set<string>();
  const unanswered = new Set<ModelMessage>();
  for (const { messages, through, summary } of turns.toReversed()) {
    if (!through || summary) continue;
    for (const message of messages.toReversed()) {
      if (message.role === "assistant") answeredRuns.add(through.runId);
      if (!answeredRuns.has(through.runId)) unanswered.add(message);
    }
  }
  return unanswered;
}

const isBinary = ({ mediaType }: MessageFile) => fileKind(mediaType) !== "text";

/**
 * The messages whose images and PDFs may be why a request was refused. The last user message is never among them: a new
 * file should fail its own run, but not every later one. A hook may have blocked any file before that message. A provider
 * has taken those that got an answer, so they are suspected only if there are no others.
 */
function withSuspectFiles(messages: readonly ModelMessage[], wasBlocked: boolean): Set<ModelMessage> {
  const latest = messages.findLastIndex(({ role }) => role === "user");
  const where = (test: (i: number) => boolean) =>
    new Set(messages.filter(({ files }, i) => i !== latest && files?.some(isBinary) && test(i)));
  if (wasBlocked) return where((i) => i < latest);
  const unanswered = where((i) => messages[i + 1]?.role !== "assistant");
  return unanswered.size > 0 ? unanswered : where(() => true);
}

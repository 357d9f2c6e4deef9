import { decide, wrap } from "../../hooks/dispatch.ts";
import { filterString } from "../../hooks/text-filters.ts";
import type { RunResult, RunSetup } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { InputMessage } from "../../schema/requests.ts";
import type { Item, Run } from "../../schema/runs.ts";
import { toTurns } from "../entrance/history.ts";
import { answerWith, blocked, completed, loop, type Outcome } from "../loop/loop.ts";
import type { Driven } from "../services.ts";
import { conclude } from "./ending.ts";
import type { LiveRun } from "./live-run.ts";

/** Drives a run that this instance has created or claimed, until it ends or pauses. */
export function drive(run: LiveRun, body: () => Promise<Outcome>): Driven {
  const { live } = run.services;
  const stopped: Promise<Run> = conclude(run, body).finally(() => {
    // A decision may have taken the run up again between its pause and now.
    if (live.get(run.id)?.run === run) live.delete(run.id);
  });
  const driven = { run, stopped };
  live.set(run.id, driven);
  return driven;
}

export interface Opening {
  history: readonly Item[];
  input: InputMessage[];
  /** What may be stored of an input message, if not all of it. */
  showInput?(content: string): string | undefined;
}

/** A run from its first event. */
export async function begin(
  run: LiveRun,
  { history, input, showInput = (content) => content }: Opening,
): Promise<Outcome> {
  const { agent, state } = run;
  const { runId, threadId, model } = run.context;
  await run.exit.publish([{ type: "run.start", runId, threadId, agent: agent.name, model }, ...run.emitter.start()]);

  const initial: RunSetup = { input, instructions: agent.instructions ?? "", settings: agent.settings ?? {} };
  const { value: setup, decision } = await decide(run.hooks.at("beforeRun"), initial, {
    verdict: verdicts.beforeRun,
    apply(verdict, value) {
      if ("block" in verdict || "respond" in verdict) return { decision: verdict };
      const { input = value.input, instructions = value.instructions, settings = value.settings } = verdict;
      return { value: { input, instructions, settings } };
    },
  });
  if (decision && "block" in decision) return blocked(decision.block);

  state.instructions = setup.instructions;
  state.settings = setup.settings;
  state.turns = toTurns(history);
  for (const message of setup.input) {
    const shown = showInput(message.content);
    const content = shown && (await filterString(run.filters, "input", shown));
    const published = content === undefined ? [] : [run.transcript.addInput({ ...message, content })];
    state.turns.push({ messages: [message], published });
  }
  run.transcript.accept();

  if (!decision) return proceed(run);
  await answerWith(run, decision.respond);
  return completed("hook");
}

/** A run from its first step, or from where it paused: the loop, inside `aroundRun`. */
export async function proceed(run: LiveRun): Promise<Outcome> {
  if (!run.hooks.has("aroundRun")) return loop(run);
  let outcome = completed("hook");
  const result = (): RunResult => ({
    output: outcome.status === "blocked" ? "" : run.transcript.answer,
    stopReason: outcome.stopReason,
    usage: { ...run.usage },
  });
  const inner = async () => {
    try {
      outcome = await loop(run);
      return result();
    } catch (error) {
      // Halted here, so that a hook cannot turn a failure into an answer by catching it.
      run.halt(error);
      throw error;
    }
  };
  const { output } = await wrap(run.hooks.at("aroundRun"), inner, result);
  run.signal.throwIfAborted();
  if (outcome.status === "completed") await answerWith(run, output);
  return outcome;
}

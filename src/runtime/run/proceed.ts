import { wrap } from "../../hooks/dispatch.ts";
import type { RunResult } from "../../hooks/types.ts";
import { lazy } from "../../util/async.ts";
import type { CallParts } from "../calls/parts.ts";
import { Entrance } from "../entrance/entrance.ts";
import { CallBlocked } from "../entrance/masking.ts";
import { callWithin } from "../entrance/window.ts";
import { answerWith } from "../loop/answer.ts";
import { type LoopParts, loop } from "../loop/loop.ts";
import { blocked, completed, type Outcome } from "../loop/outcome.ts";
import type { Services } from "../services.ts";
import type { LiveRun } from "./live-run.ts";
import { resolvePlan } from "./plan.ts";

const calling = lazy(() => import("../calls/calls.ts"));

/** A run from its first step, or from where it paused: the loop, inside `aroundRun`. `respond` is `beforeRun`'s answer. */
export async function proceed(
  services: Services,
  run: LiveRun,
  delegate: CallParts["delegate"],
  respond?: string,
): Promise<Outcome> {
  const parts = await wire(services, run, delegate);
  const { hooks, halt, exit, meter } = run;
  if (respond !== undefined) {
    await answerWith(parts, respond);
    return completed("hook");
  }
  if (!hooks.has("aroundRun")) return loopOrBlock(parts);

  let outcome = completed("hook");
  const result = (): RunResult => ({
    output: outcome.status === "blocked" ? "" : exit.answer,
    stopReason: outcome.stopReason,
    usage: meter.usage,
  });
  const inner = async () => {
    try {
      outcome = await loopOrBlock(parts);
      return result();
    } catch (error) {
      // Halted here, so that a hook cannot turn a failure into an answer by catching it.
      halt.fail(error);
      throw error;
    }
  };
  const { output } = await wrap(hooks.at("aroundRun"), inner, result);
  halt.signal.throwIfAborted();
  if (outcome.status === "completed") await answerWith(parts, output);
  return outcome;
}

function loopOrBlock(parts: LoopParts): Promise<Outcome> {
  return loop(parts).catch((error) => (error instanceof CallBlocked ? blocked(error.message) : Promise.reject(error)));
}

/** Gives the loop, the entrance and the calls what each needs of the run. */
async function wire(services: Services, run: LiveRun, delegate: CallParts["delegate"]): Promise<LoopParts> {
  const { store, limits, metrics, reviews } = services;
  const { state, hooks, halt, log, emitter, exit, meter, carry } = run;
  const plan = await resolvePlan(run.agent, state.plan);
  const checkpoint = () => exit.checkpoint(run.progress());
  const secret = () => store.secret();

  const entrance = new Entrance({ hooks, halt, meter, limits, metrics, log, secret, maskMemory: carry.masks });
  const { compaction, tools } = plan;
  const window = { entrance, exit, store, filters: hooks.at("onText"), compaction, turns: state.turns, carry };
  const calls = { tools, hooks, halt, log, emitter, exit, limits, reviews, checkpoint, delegate };
  return {
    state,
    plan,
    exit,
    hooks,
    halt,
    limits,
    checkpoint,
    callModel: (call) => callWithin(window, call),
    runCalls: async (open) => (await calling()).runCalls(calls, open),
  };
}

import type { Chain } from "../../hooks/chain.ts";
import { observe } from "../../hooks/dispatch.ts";
import type { HookFailure } from "../../hooks/errors.ts";
import { isObserver } from "../../hooks/points.ts";
import { RunHooks } from "../../hooks/run-hooks.ts";
import type { Model } from "../../models/model.ts";
import type { RunRecord } from "../../store/store.ts";
import { Emitter } from "../exit/emitter.ts";
import type { Services } from "../services.ts";
import { followsFromAbort, Halt } from "./halt.ts";
import { RunLog } from "./run-log.ts";
import type { RunState } from "./state.ts";

/**
 * All that it takes to call a run's hooks. It stands apart from the rest of a run, because hooks are also called
 * before a run is stored, while it is paused, and after it has died with its process.
 */
export interface RunCore {
  readonly halt: Halt;
  readonly hooks: RunHooks;
  readonly log: RunLog;
  readonly emitter: Emitter;
}

export interface CoreOptions {
  chain: Chain;
  model: Model;
  record: RunRecord;
  state: Pick<RunState, "auth" | "metadata" | "hookStates">;
  resumed?: boolean;
}

export function createCore(services: Services, { chain, model, record, state, resumed = false }: CoreOptions): RunCore {
  const { id: runId, threadId, agent, mode, parentRunId } = record.run;
  const halt = new Halt();
  const emitter = new Emitter(halt, services.limits);
  const hooks = new RunHooks({
    chain,
    context: {
      agent,
      model: model.name,
      provider: model.provider,
      mode,
      runId,
      threadId,
      auth: Object.freeze(state.auth),
      metadata: state.metadata,
      signal: halt.signal,
      emit: (name, data) => emitter.emit(name, data, false),
      from: parentRunId,
      resumed,
    },
    states: state.hookStates,
    halt,
    trace: record.trace.hooks,
    onFailure,
  });
  const log = new RunLog(services.log, services.logMessages, hooks);

  function onFailure(failure: HookFailure): void {
    const { hook, point } = failure;
    const expected = halt.signal.aborted && followsFromAbort(failure);
    if (!isObserver(point)) halt.fail(failure);
    if (expected) return;
    services.metrics.hookFailed(hook, point);
    log.thrown("error", failure.message, failure.cause, { hook, point });
  }

  return { halt, hooks, log, emitter };
}

/** Tells the observers of a run that this process is not driving. Nothing waits for them but a shutdown. */
export function observeApart(
  { observed }: Services,
  { hooks, halt }: RunCore,
  point: "onPause" | "afterRun",
  subject: object,
): void {
  if (!hooks.has(point)) return;
  observed.add(halt);
  void observe(hooks.at(point), subject).then(() => observed.delete(halt));
}

import { HookFailure } from "../../hooks/errors.ts";
import type { Handler } from "../../hooks/handler.ts";
import { isExitPoint, isObserver } from "../../hooks/points.ts";
import { RunHooks } from "../../hooks/run-hooks.ts";
import { filterString } from "../../hooks/text-filters.ts";
import type { HookContext, RunContext } from "../../hooks/types.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { Item } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import type { Trace } from "../../schema/trace.ts";
import type { Usage } from "../../schema/usage.ts";
import type { RunRecord } from "../../store/store.ts";
import type { Agent } from "../config/agents.ts";
import { Emitter } from "../exit/emitter.ts";
import { Exit } from "../exit/exit.ts";
import { Journal } from "../exit/journal.ts";
import { Timeline } from "../exit/timeline.ts";
import { Transcript } from "../exit/transcript.ts";
import { describeThrown, type LogFields, messageOf } from "../process/log.ts";
import { Pipe } from "../readers/feed.ts";
import type { Services } from "../services.ts";
import { Cancelled } from "./failures.ts";
import type { RunState } from "./state.ts";

export interface LiveRunOptions {
  agent: Agent;
  record: RunRecord;
  state: RunState;
  /** What the run stored before it was paused. Given only when it is taken up again. */
  items?: readonly Item[];
  /** Whether the request that drives it will read its frames. */
  streamed?: boolean;
  /** The run whose tool this one is. */
  parent?: LiveRun;
}

/** A run while this process drives it: from its start or a decision, to its end or a pause. */
export class LiveRun {
  readonly services: Services;
  readonly agent: Agent;
  readonly record: RunRecord;
  readonly state: RunState;
  readonly id: string;
  readonly mode: Mode;
  /** How many sub-agents deep it is, and the thread of the run at the top. */
  readonly depth: number;
  readonly rootThreadId: string;
  readonly usage: Usage;
  readonly signal: AbortSignal;
  readonly context: RunContext;
  readonly hooks: RunHooks;
  /** The `onText` handlers. */
  readonly filters: readonly Handler[];
  readonly transcript: Transcript;
  readonly timeline: Timeline;
  readonly pipe: Pipe | undefined;
  readonly journal: Journal;
  readonly exit: Exit;
  readonly emitter: Emitter;
  /** The model, tools and hooks that the run is waiting for. Each is called if it stops. */
  readonly waiting = new Set<(reason: unknown) => void>();
  /** Log entries that are waiting on the text filters. */
  readonly logging: Promise<void>[] = [];
  readonly #controller = new AbortController();
  readonly #hookContext: Omit<HookContext, "state">;
  #cause: unknown;
  #ending = false;
  #filterFailed = false;

  constructor(services: Services, { agent, record, state, items, streamed, parent }: LiveRunOptions) {
    const { id, threadId, mode, parentRunId, usage, output, createdAt } = record.run;
    this.services = services;
    this.agent = agent;
    this.record = record;
    this.state = state;
    this.id = id;
    this.mode = mode;
    this.depth = parent ? parent.depth + 1 : 0;
    this.rootThreadId = parent?.rootThreadId ?? threadId;
    this.usage = { ...usage };
    this.signal = this.#controller.signal;
    this.context = {
      agent: agent.name,
      model: agent.model.name,
      mode,
      runId: id,
      threadId,
      auth: Object.freeze(state.auth),
      metadata: state.metadata,
      signal: this.signal,
      emit: (name, data) => this.emitter.emit(name, data, false),
    };
    this.#hookContext = { ...this.context, from: parentRunId, resumed: items !== undefined };
    this.hooks = new RunHooks({
      chain: agent.chain,
      context: this.#hookContext,
      states: state.hookStates,
      waiting: this.waiting,
      trace: record.trace.hooks,
      onFailure: (failure) => this.#hookFailed(failure),
    });
    this.filters = this.hooks.at("onText");
    const withhold = mode === "blocking" && (this.hooks.has("afterAnswer") || this.hooks.has("aroundRun"));
    this.transcript = new Transcript(id, { items, answer: output, withhold });
    this.timeline = new Timeline(Date.parse(createdAt), record.trace.spans);
    this.pipe = streamed ? new Pipe(() => this.leave()) : undefined;
    this.journal = new Journal({
      store: services.store,
      record,
      transcript: this.transcript,
      pipe: this.pipe,
      onBreak: (cause) => this.halt(cause),
    });
    this.exit = new Exit(this);
    this.emitter = new Emitter(this, items !== undefined);
  }

  /** Why the run stopped early, if it has. */
  get cause(): unknown {
    return this.#cause;
  }

  /** Stops the model, the tools and the hooks. The first failure names the run's end, even after a cancel. */
  halt(cause: unknown): void {
    if (this.#cause === undefined) this.#cause = cause;
    else if (this.#cause instanceof Cancelled && !followsFromAbort(cause)) this.#cause = cause;
    if (this.signal.aborted) return;
    this.#controller.abort();
    for (const abandon of this.waiting) abandon(this.signal.reason);
    this.pipe?.release();
  }

  /** Halts the run from outside, unless it has already announced how it ended. */
  stop(cause: Error): void {
    if (!this.#ending && this.#cause === undefined) this.halt(cause);
  }

  /** From here on, only a failure changes how the run ends. */
  ignoreStops(): void {
    this.#ending = true;
    this.pipe?.release();
  }

  /** The request that drives the run has gone. */
  leave(): void {
    if (this.state.onDisconnect === "cancel") this.stop(new Cancelled("the client disconnected"));
  }

  /** Commits what has been published, and waits until the reader has taken it. */
  async flush(): Promise<void> {
    await this.journal.commit();
    const drained = this.pipe?.drained();
    if (drained && !this.#ending && this.#cause === undefined) await drained;
  }

  setMetadata(metadata: JsonObject): void {
    for (const holder of [this.state, this.context, this.#hookContext]) Object.assign(holder, { metadata });
  }

  addUsage({ inputTokens, outputTokens }: Usage): void {
    this.usage.inputTokens += inputTokens;
    this.usage.outputTokens += outputTokens;
  }

  trace(): Trace {
    return { hooks: this.hooks.trace(), spans: this.timeline.spans() };
  }

  /** Logs the class and stack of something thrown, and its message only if that is asked for and the filters pass it. */
  logThrown(level: "warn" | "error", msg: string, thrown: unknown, fields?: LogFields): void {
    const write = (message?: string) => {
      const error = thrown === undefined ? undefined : { ...describeThrown(thrown), ...(message && { message }) };
      this.services.log(level, msg, { runId: this.id, ...fields, error });
    };
    if (thrown === undefined || !this.services.logMessages || this.#filterFailed) write();
    else this.logging.push(filterString(this.filters, "notice", messageOf(thrown)).then(write, () => write()));
  }

  #hookFailed(failure: HookFailure): void {
    const { hook, point } = failure;
    this.#filterFailed ||= point === "onText";
    if (isExitPoint(point)) this.exit.shut();
    const expected = this.signal.aborted && followsFromAbort(failure);
    if (!isObserver(point)) this.halt(failure);
    if (expected) return;
    this.services.metrics.hookFailed(hook, point);
    this.logThrown("error", failure.message, failure.cause, { hook, point });
  }
}

/** A hook that hands `ctx.signal` to `fetch` rejects once the run has stopped. That is no failure of its own. */
function followsFromAbort(cause: unknown): boolean {
  const thrown = cause instanceof HookFailure ? cause.cause : cause;
  return thrown instanceof Error && thrown.name === "AbortError";
}

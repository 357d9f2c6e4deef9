import { isObserver } from "../../hooks/chain.ts";
import { observe } from "../../hooks/dispatch.ts";
import type { HookFailure } from "../../hooks/errors.ts";
import type { Handler } from "../../hooks/handler.ts";
import { RunHooks, SecretList } from "../../hooks/run-hooks.ts";
import { filterForLog, nothingSent } from "../../hooks/text-filters.ts";
import type { HookContext, Secrets } from "../../hooks/types.ts";
import { isEmpty } from "../../schema/json.ts";
import type { Item, Run, RunSummary } from "../../schema/runs.ts";
import type { Trace } from "../../schema/trace.ts";
import { type Receipts, type RunRecord, StoreError } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import { describeThrown, isInstance, messageOf } from "../../util/thrown.ts";
import { RunAudit } from "../audit/run-audit.ts";
import type { Agent } from "../config/agents.ts";
import { Emitter } from "../exit/emitter.ts";
import { Exit } from "../exit/exit.ts";
import type { Progress } from "../exit/journal.ts";
import type { ParentSlot } from "../process/admission.ts";
import type { Allowance, BudgetName } from "../process/budgets.ts";
import type { Log, LogFields } from "../process/log.ts";
import { Pipe } from "../readers/feed.ts";
import type { Services } from "../services.ts";
import { AbortScope, Cancelled, followsFromAbort, Interrupted, OverBudget } from "./abort.ts";
import type { CheckpointLog } from "./checkpoint-log.ts";
import type { Checkpointer } from "./checkpointer.ts";
import { Meter } from "./meter.ts";
import { modelOf } from "./plan.ts";
import { SpanPages } from "./span-pages.ts";
import type { RunHints, RunState, StepCall, Turn } from "./state.ts";
import { saveHints } from "./state.ts";
import { ThreadState } from "./thread-state.ts";

/**
 * All that it takes to call a run's hooks. It stands apart from `ActiveRun`, because hooks are also called before a run
 * is stored, while it is paused, and after it has died with its process.
 */
export class RunCore {
  readonly services: Services;
  readonly agent: Agent;
  readonly state: RunState;
  readonly abort: AbortScope = new AbortScope();
  readonly hooks: RunHooks;
  readonly log: RunLog;
  readonly audit: RunAudit;
  readonly emitter: Emitter;
  readonly threadState: ThreadState;

  /** A sub-agent is given its parent's `threadState`, `secrets` and `sentTexts`. */
  constructor(services: Services, agent: Agent, record: RunRecord, state: RunState, options: CoreOptions = {}) {
    const { threadState = new ThreadState(services, record, state.deferred), secrets = new SecretList(state.secrets) } =
      options;
    const { id: runId, threadId, mode, parentRunId } = record.run;
    const { name: model, provider } = modelOf(agent, state.plan);
    this.services = services;
    this.agent = agent;
    this.state = state;
    this.threadState = threadState;
    this.emitter = new Emitter(this.abort, services.limits);
    this.hooks = new RunHooks({
      chain: agent.chain,
      context: {
        agent: agent.name,
        model,
        provider,
        mode,
        runId,
        // A deferred call's run has a thread of its own, but the call is still part of its conversation.
        threadId: state.deferred?.threadId ?? threadId,
        auth: Object.freeze(state.auth),
        metadata: state.metadata,
        signal: this.abort.signal,
        emit: (name, data) => this.emitter.emit(name, data, false),
        from: state.deferred ? null : parentRunId,
        resumed: options.resumed ?? false,
      },
      abort: this.abort,
      threadState,
      secrets,
      sentTexts: options.sentTexts ?? nothingSent,
      hasTranscript: record.run.transcript !== false,
      keys: services.sealer,
      states: state.hookStates,
      trace: record.trace.hooks,
      onFailure: (handler, failure) => this.#hookFailed(handler, failure),
      onRuling: (handler, ruling) => this.audit.ruled(handler, ruling),
    });
    this.audit = new RunAudit(this, record);
    this.log = new RunLog(services.log, services.logMessages, this.hooks);
  }

  /** Tells the observers of a run that this process is not driving. Only a shutdown waits for them. Never rejects. */
  async notifyDetached(point: "onPause" | "afterRun", subject: object): Promise<void> {
    const { detached } = this.services;
    detached.add(this.abort);
    await observe(this.hooks.at(point), subject);
    await this.saveDetachedState();
    await this.audit.commitBeside();
    detached.delete(this.abort);
  }

  /** Commits a change to `threadState` while no run is going. There is no run to fail, so a failure is only logged. */
  async saveDetachedState(): Promise<void> {
    try {
      await this.threadState.save();
    } catch (error) {
      this.log.write("warn", "a change to threadState was not stored", { reason: messageOf(error) });
    }
  }

  #hookFailed(handler: Handler, failure: HookFailure): void {
    const { hook, point, message, cause } = failure;
    const { abort, log } = this;
    // An `aroundRun` hook may only have let the run's own failure through.
    const isExpected = abort.signal.aborted && (followsFromAbort(failure) || cause === abort.cause);
    if (handler.isEnforced && !isObserver(point)) abort.fail(failure);
    if (isExpected) return;
    const isFirst = this.audit.failed(handler, failure);
    if (handler.isEnforced) {
      this.services.metrics.hookFailed(hook, point);
      log.thrown("error", message, cause, { hook, point });
    } else if (isFirst) log.thrown("warn", message, cause, { hook, point, enforced: false });
  }
}

export interface CoreOptions {
  resumed?: boolean;
  threadState?: ThreadState;
  secrets?: Secrets;
  sentTexts?: HookContext["sentTexts"];
}

export interface ActiveRunOptions {
  /** Whether the request that drives the run will read its frames. */
  streamed: boolean;
  hints: RunHints;
  /** For a sub-agent, the run that started it. */
  parent?: ActiveRun;
  /** What a resumed run has stored, and the answer that it had begun if its record does not have that. */
  items?: readonly Item[];
  answer?: string;
  /** Given if the run is resumable. */
  checkpoints?: CheckpointLog;
}

/** A run while this process drives it: from its start or a resume, to its end or a pause. */
export class ActiveRun {
  readonly core: RunCore;
  readonly services: Services;
  readonly agent: Agent;
  readonly state: RunState;
  readonly abort: AbortScope;
  readonly hooks: RunHooks;
  readonly log: RunLog;
  /** As it was when this process created or claimed the run. */
  readonly record: RunRecord;
  readonly hints: RunHints;
  readonly exit: Exit;
  readonly meter: Meter;
  /** Only a resumable run has one. */
  readonly checkpointer: Checkpointer | undefined;
  /** Its frames, if the request that drives it reads them. */
  readonly pipe: Pipe | undefined;
  /** How many sub-agents deep it is, and the thread of the run at the top. */
  readonly depth: number;
  readonly rootThreadId: string;
  /** Its own slot, which it lends to one of its sub-agents at a time. */
  slot: ParentSlot | undefined;
  /** Its caller's budgets. The token budget is dropped once a model has answered, since a run under way may finish. */
  allowance: Allowance | undefined;
  /** False once it is too late for input to join it. */
  takesInput: boolean;
  receipts: Receipts | undefined;
  /** Under passthrough, makes the history that the caller has sent again the run's own, once the open step has its results. */
  takeHistory: ((calls: readonly StepCall[]) => Promise<void>) | undefined;
  /** Resolves when the run ends or pauses, and never rejects. `drive` sets it. */
  stopped!: Promise<Run>;
  #spanPages: SpanPages | undefined;

  constructor(core: RunCore, record: RunRecord, options: ActiveRunOptions) {
    const { streamed, hints, parent, items, answer, checkpoints } = options;
    const { services, state } = core;
    this.core = core;
    this.services = services;
    this.agent = core.agent;
    this.state = state;
    this.abort = core.abort;
    this.hooks = core.hooks;
    this.log = core.log;
    this.record = record;
    this.hints = hints;
    this.takesInput = !state.ending;
    this.receipts = record.receipts;
    this.pipe = streamed ? new Pipe(() => this.leave()) : undefined;
    this.checkpointer = checkpoints?.checkpointerFor(this, parent);
    this.exit = new Exit(core, record, { pipe: this.pipe, items, answer, checkpoints: this.checkpointer });
    this.meter = new Meter(record);
    this.depth = parent ? parent.depth + 1 : 0;
    this.rootThreadId = parent?.rootThreadId ?? record.run.threadId;
  }

  /** The request that drives the run has gone. */
  leave(): void {
    this.services.worker?.leave(this);
    if (this.state.onDisconnect === "cancel") this.abort.stop(new Cancelled("the client disconnected"));
  }

  trace(): Trace {
    const trace: Trace = { hooks: this.hooks.trace(), spans: this.exit.spans() };
    // A hook may add some, and so may a request that goes on with the run.
    if (this.record.trace.noMetadata && isEmpty(this.state.metadata)) trace.noMetadata = true;
    return trace;
  }

  /** The record as it stands, and what the ledger has not been given. `ending` is for a run that ends or pauses. */
  progress(ending?: Partial<RunSummary>): Progress {
    const { record, meter, hints } = this;
    const spends = meter.takeSpends(Boolean(ending?.endedAt));
    const run = { ...record.run, usage: meter.usage, model: meter.model, ...ending };
    const next = { ...record, run, trace: this.trace(), counted: meter.counted, carry: saveHints(hints) };
    if (this.receipts) next.receipts = this.receipts;
    if (this.checkpointer) next.resume = this.checkpointer.count;
    // A run with no transcript stores no blobs.
    if (ending || run.transcript === false) return { spends, record: next };
    this.#spanPages ??= new SpanPages();
    return { spends, ...this.#spanPages.split(next) };
  }

  /** Commits the run's progress. That aborts the run if the store is not taking its writes, or it is no longer ours. */
  commitProgress(): Awaitable<void> {
    if (!this.checkpointer) return this.exit.commitProgress(this.progress());
    this.checkpointer.mark();
    return this.exit.commit();
  }

  /** Changes the run's state and publishes what tells of that. If the run is resumable, both are stored or neither. */
  atomically<T>(change: () => Awaitable<T>): Awaitable<T> {
    return this.checkpointer ? this.checkpointer.atomically(change) : change();
  }

  /** Adds the items that have been published since the last call to the last turn's. */
  notePublished(): void {
    const turn = this.state.turns.at(-1) as Turn;
    turn.published ??= [];
    for (const item of this.exit.newItems()) turn.published.push(item);
  }

  /** Whether the run has lost its process or its store, and so is to go on from its checkpoints rather than fail. */
  get mustHandOver(): boolean {
    if (!this.checkpointer) return false;
    const { cause } = this.abort;
    // The store may also have failed a hook, in `ctx.deriveKey`.
    const isStoreFailure = cause instanceof StoreError || isInstance(cause?.cause, StoreError);
    return cause instanceof Interrupted || isStoreFailure || this.exit.broken !== undefined;
  }

  /** For a run that no request has just been let in for: it must be within its caller's budget when its turn comes. */
  async restoreAllowance(): Promise<void> {
    if (this.services.limits.tokensPerDay) await this.#ask("tokensPerDay");
  }

  async #ask(name: BudgetName): Promise<void> {
    const { services, state, abort, log } = this;
    try {
      const asked = await services.admission.allowance(state.auth, abort.signal, name);
      this.allowance = { ...this.allowance, ...asked };
    } catch (error) {
      abort.signal.throwIfAborted();
      log.thrown("error", "the budget could not be checked, and counts as spent", error);
      throw new OverBudget("the budget could not be checked");
    }
  }

  /** Whether `checkBudget` has anything to check. */
  get hasBudget(): boolean {
    return this.allowance?.tokensPerDay !== undefined || this.services.limits.costPerDay !== undefined;
  }

  /** Aborts the run if a budget that it is held to has been spent. Never rejects. */
  async checkBudget(): Promise<void> {
    try {
      // A sub-agent, or a run that has been resumed, was given no allowance.
      if (this.services.limits.costPerDay && !this.allowance?.costPerDay) await this.#ask("costPerDay");
      const refusal = this.allowance && (await this.services.budgets.refusal(this.allowance));
      if (refusal) this.abort.stop(new OverBudget(refusal.message));
    } catch (error) {
      if (error instanceof OverBudget) this.abort.stop(error);
      else this.abort.fail(error);
    }
  }

  /** Commits any change that hooks have made to their `threadState`. A failure aborts the run, and is not thrown. */
  saveThreadState(): Awaitable<void> {
    return this.core.threadState.save()?.then(undefined, (error) => this.abort.fail(error));
  }
}

/** One run's lines in the log. Every word that it takes from something thrown passes the text filters. */
class RunLog {
  readonly #log: Log;
  readonly #messages: boolean;
  readonly #hooks: RunHooks;
  readonly #filtering: Promise<void>[] = [];

  constructor(log: Log, messages: boolean, hooks: RunHooks) {
    this.#log = log;
    this.#messages = messages;
    this.#hooks = hooks;
  }

  /** For hookline's own words, and names from the startup module. */
  write(level: Parameters<Log>[0], msg: string, fields?: LogFields): void {
    this.#log(level, msg, { runId: this.#hooks.context.runId, ...fields });
  }

  /** Adds the class and stack of what was thrown, and its message if `log.messages` asks for that. */
  thrown(level: "warn" | "error", msg: string, thrown: unknown, fields?: LogFields): void {
    // What a hook that is not enforced has thrown must not fail the run by way of a filter.
    const filters = fields?.enforced === false ? this.#hooks.filtersAside() : this.#hooks.at("onText");
    const write = (error?: LogFields[string]) => this.write(level, msg, { ...fields, error });
    const unfiltered = { class: isInstance(thrown, Error) ? "Error" : typeof thrown, stack: [] };
    if (thrown === undefined) write();
    else if (this.#hooks.hasFilterFailed) write(unfiltered);
    else this.#filtering.push(this.#describe(thrown, filters).then(write, () => write(unfiltered)));
  }

  get isFiltering(): boolean {
    return this.#filtering.length > 0;
  }

  /** Waits for the lines that are still passing the filters. */
  async drain(): Promise<void> {
    while (this.isFiltering) await this.#filtering.pop();
  }

  async #describe(thrown: unknown, filters: readonly Handler[]): Promise<LogFields[string]> {
    const filter = (text: string) => filterForLog(filters, text);
    const raw = describeThrown(thrown);
    const [name = "", ...stack] = (await filter([raw.class, ...raw.stack].join("\n"))).split("\n");
    const message = this.#messages && (await filter(messageOf(thrown)));
    return { class: name, stack, ...(message && { message }) };
  }
}

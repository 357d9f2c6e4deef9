import { type JsonObject, toJson } from "../../schema/json.ts";
import type { Usage } from "../../schema/usage.ts";
import type { Receipts, ResumeCount, RunRecord } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import { isHeavy } from "../../util/large-json.ts";
import type { Checkpointing, DueCheckpoint, Progress } from "../exit/journal.ts";
import type { CheckpointLog, Snapshot } from "./checkpoint-log.ts";
import type { ActiveRun, RunCore } from "./run.ts";
import type { RunState } from "./state.ts";

/**
 * Decides when a resumable run writes a checkpoint, so that it can be resumed from whatever the store has.
 *
 * The run changes its state, and publishes the events that tell of the change, inside `atomically`. Nothing is committed
 * meanwhile, and the next commit has a checkpoint of the result. So the frames that follow a run's last checkpoint are
 * only those of work that can be done again, such as a reply that was cut, and no item follows it at all.
 */
export class Checkpointer implements Checkpointing {
  readonly log: CheckpointLog;
  readonly #run: ActiveRun;
  readonly #parent: Checkpointer | undefined;
  #count: ResumeCount;
  /** How many changes are under way. */
  #changes = 0;
  /** A change has thrown, and left the state half made. */
  #isTorn = false;
  /** The run as the last change left it, and whether a commit has yet to take that. */
  #marked: Omit<Snapshot, "spans"> | undefined;
  #isDue = false;
  /** What the stored record says. It is large, so it is written only when one of these has changed. */
  #recorded: { count: ResumeCount; usage: Usage; receipts: Receipts | undefined };
  #mustRecord = true;

  constructor(run: ActiveRun, log: CheckpointLog, parent: Checkpointer | undefined) {
    this.log = log;
    this.#run = run;
    this.#parent = parent;
    this.#count = run.record.resume as ResumeCount;
    this.#recorded = { count: this.#count, usage: run.record.run.usage, receipts: run.record.receipts };
  }

  get count(): ResumeCount {
    return this.#count;
  }

  get isChanging(): boolean {
    // A run that has announced its end goes on with nothing else, so the rest of its state no longer matters.
    return this.#changes > 0 || (this.#isTorn && !this.#run.state.ending);
  }

  async atomically<T>(change: () => Awaitable<T>): Promise<T> {
    this.#changes++;
    try {
      return await change();
    } catch (error) {
      this.#isTorn = true;
      throw error;
    } finally {
      this.#changes--;
      this.mark();
    }
  }

  /** Has the next commit store the run as it stands. If a change is under way, its end does that. */
  mark(): void {
    if (this.isChanging) return;
    const { state, exit } = this.#run;
    const { draft, ...published } = exit.settle();
    this.#marked = { ...published, state: { ...state, turns: [...state.turns], draft, pausedAt: null } };
    this.#isDue = true;
  }

  /** Has the next commit store the run's inbox and receipts, which may change at any time, even in the middle of a reply. */
  inboxChanged(): void {
    this.#isDue = true;
    this.verify();
  }

  /** For a last commit that may leave out a checkpoint, and so must not say that the run has taken anything new. */
  lastProgress(): Progress {
    const { record, ...rest } = this.#run.progress();
    return { record: { ...record, receipts: this.#recorded.receipts }, ...rest };
  }

  take(): DueCheckpoint {
    // A resumed run has yet to say which of its stored frames are discarded, so no checkpoint may follow them.
    if (!this.#marked) return {};
    const [run, due, count] = [this.#run, this.#isDue ? this.#marked : undefined, this.#count];
    const usage = due ? run.meter.total : this.#recorded.usage;
    const { stalled, isQueued } = this.#recorded.count;
    const isStale =
      this.#mustRecord || count.stalled !== stalled || count.isQueued !== isQueued || usage !== this.#recorded.usage;
    this.#isDue = false;
    this.#mustRecord = false;
    this.#recorded = { count, usage, receipts: run.receipts };
    const state = due && copyState(run.core, { ...due.state, inbox: run.state.inbox });
    const snapshot = state && { ...due, state, spans: run.exit.spans() };
    return { progress: isStale ? run.progress() : undefined, seal: snapshot && (() => this.log.add(snapshot)) };
  }

  /** Writes the record, so that a run which another instance has taken over stops here even while it only waits. */
  verify(): void {
    this.#mustRecord = true;
    this.#run.exit.commitSoon();
  }

  /** A sub-agent's step is progress for the runs that wait for it too. */
  stepFinished(): void {
    this.#count = { ...this.#count, subAgents: undefined };
    this.#recount({ stalled: 0, isQueued: undefined });
  }

  /** Adds a sub-agent's tokens once. The record says that it has them, since it may be written with no checkpoint. */
  countSubAgent(runId: string, usage: Usage): void {
    const { subAgents = [] } = this.#count;
    if (subAgents.includes(runId)) return;
    this.#count = { ...this.#count, subAgents: [...subAgents, runId] };
    this.#run.meter.addSubAgent(usage);
  }

  /** Stores that the run is queued while it waits for `turn`. It goes on only once the store knows that it no longer is. */
  async whileQueued<T>(turn: Promise<T>): Promise<T> {
    this.#recount({ isQueued: true });
    const result = await turn;
    // A shutdown passes the turn down the whole queue.
    if (this.#run.abort.signal.aborted) return result;
    this.#recount({ isQueued: undefined });
    if (this.#recorded.count.isQueued) await this.#run.exit.commit();
    return result;
  }

  #recount(changes: Partial<ResumeCount>): void {
    if (this.#parent) this.#parent.#recount(changes);
    this.#count = { ...this.#count, ...changes };
    this.#run.exit.commitSoon();
  }
}

/** A run as it is created or claimed. */
export function firstSnapshot(core: RunCore, { run, lastFrame, trace }: RunRecord): Snapshot {
  return { answer: run.output, lastFrame, state: copyState(core, core.state), spans: trace.spans };
}

/**
 * A state with its own copies of all that the run and its hooks go on changing in place. If they have kept something
 * that is not JSON, the run fails.
 */
function copyState({ hooks, abort }: RunCore, state: RunState): RunState {
  const { openStep, turns, metadata } = state;
  const last = turns.at(-1);
  const lastCopy = last && { ...last, messages: [...last.messages], published: last.published && [...last.published] };
  const copy: RunState = {
    ...state,
    metadata: {},
    turns: lastCopy ? turns.with(-1, lastCopy) : [],
    openStep: openStep && { ...openStep, calls: openStep.calls.map((call) => ({ ...call })) },
    deferred: state.deferred && { ...state.deferred },
    hookStates: [],
    secrets: [...hooks.secrets.list],
  };
  try {
    // A caller sizes the metadata, so a large one is stored once, as it first was.
    copy.metadata = isHeavy(metadata) ? metadata : (toJson(metadata) as JsonObject);
    copy.hookStates = hooks.saveStates();
  } catch (error) {
    abort.fail(error);
  }
  return copy;
}

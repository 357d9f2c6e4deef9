import type { ModelMessage } from "../../models/model.ts";
import type { RunSummary } from "../../schema/runs.ts";
import type { Span } from "../../schema/trace.ts";
import type { Checkpoint, History, RunRecord } from "../../store/store.ts";
import { applyPatch, changedIndexes, diff } from "../../util/json-patch.ts";
import { parseInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { inSlices, mapEach, type Steps } from "../../util/pace.ts";
import { loadHistory } from "../entrance/history.ts";
import type { Services } from "../services.ts";
import { Checkpointer, firstSnapshot } from "./checkpointer.ts";
import type { ActiveRun, RunCore } from "./run.ts";
import { checkpointOwner, type RunState, readTurn, type Turn, withFrozenClaims, writeTurn } from "./state.ts";

/** A run as it stood at one moment. Nothing in it may change afterwards. */
export interface Snapshot {
  state: RunState;
  /** The text published since the step began. */
  answer: string;
  /** A block whose deltas come after this frame was not finished. */
  lastFrame: number;
  spans: readonly Span[];
}

/** A snapshot as JSON. A turn of the thread's history is given by its index there, since the store has it already. */
interface SavedSnapshot extends Omit<Snapshot, "state"> {
  state: Omit<RunState, "turns"> & { turns: (object | number)[] };
  history?: { turns: number; summarised: boolean };
}

/** Why a run's checkpoints cannot be used. The message is in hookline's own words. */
export class Unresumable extends Error {}

/** A server with the right secret could still use them. */
export class WrongSecret extends Unresumable {}

/** The log of a run that is about to be created or claimed as `record`, and the checkpoint to commit with that. */
export async function beginLog(core: RunCore, record: RunRecord): Promise<{ log: CheckpointLog; first: string }> {
  const log = new CheckpointLog(core.services, record.run);
  return { log, first: await log.begin(firstSnapshot(core, record)) };
}

/** One run's checkpoints. Each is the sealed patch from the snapshot before it, so it holds only what is new. */
export class CheckpointLog {
  readonly #services: Services;
  readonly #run: RunSummary;
  /** How each turn was saved, by its messages. Only a run's last turn ever changes without getting a new list of them. */
  readonly #turns = new WeakMap<readonly ModelMessage[], object | number>();
  #history: SavedSnapshot["history"];
  #last: SavedSnapshot | undefined;
  /** The messages of each turn of `#last`. */
  #lastMessages: readonly (readonly ModelMessage[])[] = [];
  #position = 0;

  constructor(services: Services, run: RunSummary) {
    this.#services = services;
    this.#run = run;
  }

  /** Makes what decides when `run` adds to this log. */
  checkpointerFor(run: ActiveRun, parent: ActiveRun | undefined): Checkpointer {
    return new Checkpointer(run, this, parent?.checkpointer);
  }

  /** `turns` are what `loadHistory` made of the thread's history. */
  noteHistory(turns: readonly Turn[], summarised: boolean): void {
    this.#history = { turns: turns.length, summarised };
    for (const [index, { messages }] of turns.entries()) this.#turns.set(messages, index);
  }

  /** The first checkpoint, for the commit that creates or claims the run. */
  async begin(snapshot: Snapshot): Promise<string> {
    return ((await this.add(snapshot)) as Checkpoint).sealed;
  }

  /** Gives the next checkpoint, or nothing if nothing has changed. Each must be stored before the next is made. */
  async add(snapshot: Snapshot): Promise<Checkpoint | undefined> {
    const json = await inSlices(this.#patchTo(snapshot));
    if (json === undefined) return undefined;
    const position = this.#position++;
    return { position, sealed: await this.#services.sealer.seal(checkpointOwner(this.#run.id, position), json) };
  }

  /** Reads the run's stored checkpoints, and gives the snapshot that they add up to. */
  async read(): Promise<Snapshot> {
    const { store, sealer } = this.#services;
    let patched: unknown;
    const nextPage = () => store.checkpoints(this.#run.id, this.#position);
    for (let page = await nextPage(); page.length > 0; page = await nextPage()) {
      for (const sealed of page) {
        const json = await sealer.unseal(checkpointOwner(this.#run.id, this.#position++), sealed);
        if (json === undefined) throw new WrongSecret("it was sealed under another HOOKLINE_SECRET or key file");
        patched = await inSlices(applyJson(patched, json));
      }
    }
    if (patched === undefined) throw new Unresumable("its checkpoints are gone");

    const { state, history, ...rest } = patched as SavedSnapshot;
    const earlier = history ? await this.#readHistory(await store.history(this.#run, history.summarised), history) : [];
    const turns = await inSlices(
      mapEach(state.turns, function* (turn) {
        return typeof turn === "number" ? (earlier[turn] as Turn) : yield* readTurn(turn as Turn);
      }),
    );
    return { ...rest, state: withFrozenClaims({ ...state, turns }) };
  }

  async #readHistory(stored: History, saved: NonNullable<SavedSnapshot["history"]>): Promise<Turn[]> {
    const turns = await loadHistory(this.#services.store, stored);
    if (turns.length !== saved.turns) throw new Unresumable("its thread's history is no longer what it was");
    this.noteHistory(turns, saved.summarised);
    return turns;
  }

  *#patchTo({ state, ...rest }: Snapshot): Steps<string | undefined> {
    const messages = state.turns.map((turn) => turn.messages);
    const turns = this.#last?.state.turns.slice(0, messages.length) ?? [];
    for (const i of changedIndexes(this.#lastMessages, messages)) {
      const turn = state.turns[i] as Turn;
      const saved = this.#turns.get(turn.messages) ?? (yield* writeTurn(turn));
      this.#turns.set(turn.messages, saved);
      turns[i] = saved;
    }
    this.#lastMessages = messages;
    const next: SavedSnapshot = { ...rest, state: { ...state, turns }, history: this.#history };
    const patch = yield* diff(this.#last, next);
    this.#last = next;
    return patch && (yield* stringifyInSteps(patch));
  }
}

function* applyJson(value: unknown, json: string): Steps<unknown> {
  return yield* applyPatch(value, (yield* parseInSteps(json)) as never);
}

import { Refusal } from "../schema/errors.ts";
import type { Frame } from "../schema/events.ts";
import { hasEnded } from "../schema/runs.ts";
import { type RunRecord, StoreError } from "../store/store.ts";
import { type Batch, type Feed, singleFrame } from "./feed.ts";
import { failureOf } from "./halts.ts";
import type { Services } from "./services.ts";

/** Waits for changes to a run, and misses none that happen while its owner is busy reading. */
export class Watch {
  readonly #undo: () => void;
  #changed = false;
  #wake: (() => void) | undefined;
  /** Set when the reader has left, or the server is closing. */
  stopped = false;

  constructor({ store, watches }: Services, runId: string) {
    const unwatch = store.watch(runId, () => this.#notify());
    watches.add(this);
    this.#undo = () => {
      if (watches.delete(this)) unwatch();
    };
  }

  async changed(): Promise<void> {
    if (!this.#changed && !this.stopped) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    this.#changed = false;
  }

  stop(): void {
    this.stopped = true;
    this.#notify();
  }

  close(): void {
    this.stop();
    this.#undo();
  }

  #notify(): void {
    this.#changed = true;
    this.#wake?.();
  }
}

export async function readRun({ store }: Services, tenant: string, runId: string): Promise<RunRecord> {
  const record = await store.run(tenant, runId);
  if (!record) throw new Refusal("not_found", "no such run");
  return record;
}

/** The record once the run has ended or paused, on whichever instance. If the watch is stopped first, as it is then. */
export async function whenStopped(services: Services, tenant: string, runId: string, watch: Watch): Promise<RunRecord> {
  try {
    for (;;) {
      const record = await readRun(services, tenant, runId);
      if (record.run.status !== "running" || watch.stopped) return record;
      await watch.changed();
    }
  } finally {
    watch.close();
  }
}

export function requireEventLog({ run }: RunRecord): void {
  if (run.mode === "stream") return;
  throw new Refusal("no_event_log", "this is a blocking run, which has no event log; read the run instead");
}

/** A run's stored frames after `after`, a page at a time, and then its new ones. It costs the run nothing. */
export function follow(services: Services, { tenant, run }: RunRecord, after: number): Feed {
  const watch = new Watch(services, run.id);
  const pages = readPages(services, tenant, run.id, after, watch);
  return {
    next: async () => (await pages.next()).value ?? null,
    close: () => watch.close(),
  };
}

async function* readPages(
  { store }: Services,
  tenant: string,
  runId: string,
  from: number,
  watch: Watch,
): AsyncGenerator<Batch, undefined> {
  let after = from;
  try {
    // Straight after a page, finding no more frames needs no explaining. At first, and after a wait, it does.
    let expecting = true;
    for (;;) {
      const { first, lines } = await store.frames(runId, after);
      if (lines.length === 0) {
        const record: RunRecord | null | undefined = expecting ? await store.run(tenant, runId) : undefined;
        if (record === null) return yield singleFrame(after + 1, { type: "done", runId, status: "cancelled" });
        if (record && hasEnded(record.run.status)) {
          // Either the end has just been written, or the reader asked from beyond it. It gets its terminal frame.
          after = Math.min(after, record.lastFrame - 1);
          expecting = false;
          continue;
        }
        if (watch.stopped) return;
        await watch.changed();
        expecting = true;
        continue;
      }

      // A page is given up to its first terminal frame, which is the end unless it is a pause that is over.
      const frames = lines.map((line): Frame => JSON.parse(line));
      const at = frames.findIndex(({ type }) => type === "done" || type === "error");
      const terminal = frames[at];
      let ends = terminal !== undefined;
      if (terminal?.type === "done" && terminal.status === "paused") {
        const record = await store.run(tenant, runId);
        ends = record?.run.status === "paused" && record.lastFrame === first + at;
      }
      const read = terminal ? at + 1 : frames.length;
      const given = terminal && !ends ? at : read;
      if (given > 0) yield { first, frames: frames.slice(0, given), lines: lines.slice(0, given) };
      if (ends) return;
      after = first + read - 1;
      expecting = false;
    }
  } catch {
    // It repeats the last id, so that a reader who comes back asks for the frame that it has yet to see.
    yield singleFrame(after, { type: "error", runId, ...failureOf(new StoreError()) });
  } finally {
    watch.close();
  }
}

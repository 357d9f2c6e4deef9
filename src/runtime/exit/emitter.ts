import type { EventOf } from "../../schema/events.ts";
import { nestsDeeper, toJson } from "../../schema/json.ts";
import { Cancelled } from "../run/failures.ts";
import type { LiveRun } from "../run/live-run.ts";

/** Roughly what a queued event costs besides its text. */
const EVENT_OVERHEAD = 256;

/** `ctx.emit`. It throws at once on a mistake, and its promise never rejects, since most callers will not await it. */
export class Emitter {
  readonly #run: LiveRun;
  /** What `beforeInbound` has emitted, while there is no run to publish it in. */
  #early: EventOf<"custom">[] | undefined;
  #unsentBytes = 0;

  constructor(run: LiveRun, started: boolean) {
    this.#run = run;
    if (!started) this.#early = [];
  }

  /** With `paced`, it resolves when the client has taken the event. A hook is not made to wait for that: it is timed. */
  emit(name: string, value: unknown, paced: boolean): Promise<void> {
    const run = this.#run;
    const { jsonDepth, stepOutputBytes } = run.services.limits;
    if (typeof name !== "string" || name === "") throw new TypeError("ctx.emit needs a name");
    const data = toJson(value);
    if (nestsDeeper(data, jsonDepth)) throw new RangeError(`ctx.emit: the data nests deeper than ${jsonDepth}`);
    const bytes = EVENT_OVERHEAD + name.length + JSON.stringify(data).length;
    if (this.#unsentBytes + bytes > stepOutputBytes) throw new RangeError("ctx.emit: too much is unsent; await it");
    this.#unsentBytes += bytes;

    const event = { type: "custom", name, data } as const;
    if (this.#early?.push(event)) return Promise.resolve();
    // A cancel does not wait for a backlog, but what an observer says of it still goes out.
    const backlog = !run.signal.aborted;
    const published = run.exit.publishLate(event, () => backlog && run.cause instanceof Cancelled);
    const sent = published.then(async () => {
      await run.flush();
      this.#unsentBytes -= bytes;
    });
    return paced ? sent : published.then(() => {});
  }

  /** The run has begun. Gives what was emitted before that. */
  start(): EventOf<"custom">[] {
    const early = this.#early ?? [];
    this.#early = undefined;
    this.#unsentBytes = 0;
    return early;
  }
}

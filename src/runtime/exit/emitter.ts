import type { EventOf } from "../../schema/events.ts";
import { nestsDeeper, toJson } from "../../schema/json.ts";
import type { Limits } from "../config/config.ts";
import type { AbortScope } from "../run/abort.ts";
import { Cancelled } from "../run/abort.ts";
import type { Exit } from "./exit.ts";

/** Roughly what a queued event costs besides its text. */
const EVENT_OVERHEAD = 256;

type Outlet = Pick<Exit, "publishLate" | "flush">;

/** `ctx.emit`. It throws at once on a mistake, and its promise never rejects, since most callers will not await it. */
export class Emitter {
  readonly #abort: AbortScope;
  readonly #limits: Limits;
  #exit: Outlet | undefined;
  /** What `beforeInbound` has emitted, while there is no run to publish it in. */
  readonly #early: EventOf<"custom">[] = [];
  #unsentBytes = 0;

  constructor(abort: AbortScope, limits: Limits) {
    this.#abort = abort;
    this.#limits = limits;
  }

  /** With `paced`, it resolves when the client has taken the event. A hook is not made to wait for that: it is timed. */
  emit(name: string, value: unknown, paced: boolean): Promise<void> {
    const { jsonDepth, stepOutputBytes } = this.#limits;
    if (typeof name !== "string" || name === "") throw new TypeError("ctx.emit needs a name");
    const data = toJson(value);
    if (nestsDeeper(data, jsonDepth)) throw new RangeError(`ctx.emit: the data nests deeper than ${jsonDepth}`);
    const bytes = EVENT_OVERHEAD + name.length + JSON.stringify(data).length;
    if (this.#unsentBytes + bytes > stepOutputBytes) throw new RangeError("ctx.emit: too much is unsent; await it");
    this.#unsentBytes += bytes;

    const event = { type: "custom", name, data } as const;
    const exit = this.#exit;
    if (!exit) return Promise.resolve(void this.#early.push(event));
    // A cancel does not wait for a backlog, but what an observer says of it still goes out.
    const backlog = !this.#abort.signal.aborted;
    const published = exit.publishLate(event, () => backlog && this.#abort.cause instanceof Cancelled);
    const sent = published.then(async () => {
      await exit.flush();
      this.#unsentBytes -= bytes;
    });
    return paced ? sent : published.then(() => {});
  }

  /** The run has an exit now. Gives what was emitted before it had. */
  connect(exit: Outlet): EventOf<"custom">[] {
    this.#exit = exit;
    this.#unsentBytes = 0;
    return this.#early.splice(0);
  }

  get early(): readonly EventOf<"custom">[] {
    return this.#early;
  }
}

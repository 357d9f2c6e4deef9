import { isExitPoint } from "../../hooks/chain.ts";
import { HookError, HookFailure } from "../../hooks/errors.ts";
import type { Handler } from "../../hooks/handler.ts";
import { filterString } from "../../hooks/text-filters.ts";
import { ModelError } from "../../models/model.ts";
import type { Failure } from "../../schema/events.ts";
import { StoreError } from "../../store/store.ts";
import { isAbortError, isInstance, messageOf } from "../../util/thrown.ts";

type GiveUp = (reason: unknown) => void;

/** Stops a run early. Whatever goes wrong, wherever, comes here, and everything that the run waits for hears of it. */
export class AbortScope {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  /** The model, tools, hooks and reader that the run is waiting for. Each is called when it aborts. */
  readonly waiting = new Set<GiveUp>();
  /** Hooks that record what has happened. An abort waits for them, and only `abandon` does not. */
  readonly draining = new Set<GiveUp>();
  #cause: Error | undefined;
  #ending = false;

  /** Why the run aborted, if it has. */
  get cause(): Error | undefined {
    return this.#cause;
  }

  /** The first failure names the run's end, even after a cancel. */
  fail(thrown: unknown): void {
    const cause = asCause(thrown);
    if (!this.#cause || (this.#cause instanceof Cancelled && !followsFromAbort(cause))) this.#cause = cause;
    if (this.signal.aborted) return;
    this.#controller.abort();
    for (const giveUp of this.waiting) giveUp(this.signal.reason);
  }

  /** Aborts the run from outside, unless it has already announced how it ended. */
  stop(cause: Error): void {
    if (!this.#ending && !this.#cause) this.fail(cause);
  }

  /** From here on, only a failure changes how the run ends. */
  ignoreStops(): void {
    this.#ending = true;
  }

  /** Stops waiting for every hook, because the server is closing. */
  abandon(cause: Error): void {
    for (const giveUp of [...this.waiting, ...this.draining]) giveUp(cause);
  }
}

/** Code that hands `ctx.signal` to `fetch` rejects once the run has aborted. That is no failure of its own. */
export function followsFromAbort({ cause }: Error): boolean {
  return isAbortError(cause);
}

// What can abort a run: these, a `HookFailure`, a `ModelError` or a `StoreError`.

export const CANCEL_REASON = "cancelled by request";
export const PARENT_STOPPED = "the parent run's call was stopped";

export class Cancelled extends Error {}

/** The run lost its process, or is about to. */
export class Interrupted extends Error {}

/** Another instance took this one for dead, and has ended the run. */
export class Superseded extends Interrupted {
  constructor() {
    super("the server lost its hold on the run");
  }
}

/** The platform is about to stop the run, and no other process could go on with it. */
export class OutOfTime extends Error {}

/** The answer is not JSON that fits the schema. The message is in hookline's own words. */
export class InvalidOutput extends Error {}

/** The message of an `InvalidOutput` for an answer that the model or its provider would not give. */
export const REFUSED_OUTPUT = "the model refused to answer (its stop reason was content_filter)";

export function isRefusedOutput({ code, message }: { code: string; message: string }): boolean {
  return code === "invalid_output" && message.endsWith(REFUSED_OUTPUT);
}

/** The caller's budget is spent. The message is in hookline's own words. */
export class OverBudget extends Error {}

/** Something was thrown that nothing here expects. It is the `cause`, and is private. */
export class Unexpected extends Error {}

const CAUSES = [
  Cancelled,
  Interrupted,
  OutOfTime,
  InvalidOutput,
  OverBudget,
  Unexpected,
  HookFailure,
  ModelError,
  StoreError,
];

/** What was thrown while writing to the store. */
export function asStoreFailure(thrown: unknown): Error {
  return thrown instanceof Superseded || thrown instanceof StoreError ? thrown : new StoreError(messageOf(thrown));
}

function asCause(thrown: unknown): Error {
  return CAUSES.some((type) => isInstance(thrown, type)) ? (thrown as Error) : new Unexpected("", { cause: thrown });
}

/** Names a failure in words that are all hookline's own. */
export function failureOf(cause: Error): Failure {
  if (cause instanceof HookFailure) return hookFailure(cause, `it ${cause.what}`);
  if (cause instanceof ModelError) return labelled("model_error", "model error", cause.summary);
  if (cause instanceof InvalidOutput) return labelled("invalid_output", "invalid output", cause.message);
  if (cause instanceof OverBudget) return labelled("over_budget", "over budget", cause.message);
  if (cause instanceof StoreError) return labelled("store_error", "store error", "the store failed");
  const isExpected = cause instanceof Interrupted || cause instanceof OutOfTime;
  return labelled("interrupted", "run interrupted", isExpected ? cause.message : "the server failed");
}

/** Only what looks like a field of a verdict is named, so that a map keyed by a tool's data gives nothing away. */
const FIELD = /^(?:\[\d+\]|\.?[A-Za-z_]{1,24}(?![A-Za-z_])){1,6}$/;

/** A hook's failure with the hook's own words in it: the message of its `HookError`, or the key that it got wrong. */
export async function describeHookFailure(filters: readonly Handler[], cause: HookFailure): Promise<Failure> {
  // A filter that has itself failed is skipped.
  const others = filters.filter(({ hook }) => cause.point !== "onText" || hook.name !== cause.hook);
  const filter = async (text: string) => {
    try {
      return await filterString(others, "notice", text);
    } catch {
      return "";
    }
  };
  const said = isInstance(cause.cause, HookError) && (await filter(messageOf(cause.cause)));
  if (said) return hookFailure(cause, said);
  const key = cause.key !== undefined && FIELD.test(cause.key) && (await filter(cause.key));
  return key ? hookFailure(cause, `it ${cause.what} at the key "${key}"`) : failureOf(cause);
}

export function hookFailure({ hook, point }: HookFailure, why: string): Failure {
  const code = isExitPoint(point) ? "run_event_hook_error" : "hook_error";
  const label = `${isExitPoint(point) ? "run event" : point.replace(/[A-Z]/g, " $&").toLowerCase()} hook error`;
  return { code, label, hook, message: `${label}: hook "${hook}" failed: ${why}` };
}

function labelled(code: Failure["code"], label: string, what: string): Failure {
  return { code, label, message: `${label}: ${what}` };
}

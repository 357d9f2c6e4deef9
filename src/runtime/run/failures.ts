import { HookError, HookFailure } from "../../hooks/errors.ts";
import type { Handler } from "../../hooks/handler.ts";
import { isExitPoint } from "../../hooks/points.ts";
import { filterString } from "../../hooks/text-filters.ts";
import { ModelError } from "../../models/model.ts";
import type { Failure } from "../../schema/events.ts";
import { StoreError } from "../../store/store.ts";
import { isInstance, messageOf } from "../../util/thrown.ts";

// What can halt a run: these, a `HookFailure`, a `ModelError` or a `StoreError`.

export class Cancelled extends Error {}

/** The run lost its process, or is about to. */
export class Interrupted extends Error {}

/** Another instance took this one for dead, and has ended the run. */
export class Superseded extends Interrupted {
  constructor() {
    super("the server lost its hold on the run");
  }
}

/** The answer is not JSON that fits the schema. The message is in hookline's own words. */
export class InvalidOutput extends Error {}

/** Something was thrown that nothing here expects. It is the `cause`, and is private. */
export class Unexpected extends Error {}

const CAUSES = [Cancelled, Interrupted, InvalidOutput, Unexpected, HookFailure, ModelError, StoreError];

export function asCause(thrown: unknown): Error {
  return CAUSES.some((type) => isInstance(thrown, type)) ? (thrown as Error) : new Unexpected("", { cause: thrown });
}

/** Names a failure in words that are all hookline's own. */
export function failureOf(cause: Error): Failure {
  if (cause instanceof HookFailure) return hookFailure(cause, `it ${cause.what}`);
  if (cause instanceof ModelError) return labelled("model_error", "model error", cause.summary);
  if (cause instanceof InvalidOutput) return labelled("invalid_output", "invalid output", cause.message);
  if (cause instanceof StoreError) return labelled("store_error", "store error", "the store failed");
  return labelled("interrupted", "run interrupted", cause instanceof Interrupted ? cause.message : "the server failed");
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

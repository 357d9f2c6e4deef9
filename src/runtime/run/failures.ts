import { HookError, HookFailure } from "../../hooks/errors.ts";
import type { Handler } from "../../hooks/handler.ts";
import { isExitPoint } from "../../hooks/points.ts";
import { filterString } from "../../hooks/text-filters.ts";
import { ModelError } from "../../models/model.ts";
import type { Failure } from "../../schema/events.ts";
import { StoreError } from "../../store/store.ts";

// A run stops early for one of five causes: these two, a `HookFailure`, a `ModelError` or a `StoreError`.

export class Cancelled extends Error {}

/** The run lost its process, or is about to. */
export class Interrupted extends Error {}

/** Another instance took this one for dead, and has ended the run. */
export class Superseded extends Interrupted {
  constructor() {
    super("the server lost its hold on the run");
  }
}

/** Names a failure in words that are all hookline's own. */
export function failureOf(cause: unknown): Failure {
  if (cause instanceof HookFailure) {
    const { hook, point } = cause;
    const code = isExitPoint(point) ? "run_event_hook_error" : "hook_error";
    const label = `${isExitPoint(point) ? "run event" : point.replace(/[A-Z]/g, " $&").toLowerCase()} hook error`;
    return { code, label, hook, message: `${label}: hook "${hook}" failed` };
  }
  if (cause instanceof ModelError) return labelled("model_error", "model error", cause.summary);
  if (cause instanceof StoreError) return labelled("store_error", "store error", "the store failed");
  return labelled("interrupted", "run interrupted", cause instanceof Interrupted ? cause.message : "the server failed");
}

/** A hook's failure, with the message of its `HookError` if the filters pass that. A filter that threw it is skipped. */
export async function describeHookFailure(filters: readonly Handler[], cause: HookFailure): Promise<Failure> {
  const failure = failureOf(cause);
  if (!(cause.cause instanceof HookError)) return failure;
  const others = filters.filter(({ hook }) => cause.point !== "onText" || hook.name !== cause.hook);
  const said = await filterString(others, "notice", cause.cause.message).catch(() => "");
  return said ? { ...failure, message: `${failure.message}: ${said}` } : failure;
}

function labelled(code: Failure["code"], label: string, what: string): Failure {
  return { code, label, message: `${label}: ${what}` };
}

import type * as z from "zod";
import { copy } from "../schema/json.ts";
import type { Awaitable } from "../util/async.ts";
import { andThen, isPromise } from "../util/async.ts";
import { copyInSteps, isHeavy } from "../util/large-json.ts";
import { atOnce, inSlices, type Steps } from "../util/pace.ts";
import { safeParseInSteps } from "../util/validate.ts";
import type { Handler } from "./handler.ts";
import type { RunResult } from "./types.ts";
import * as verdicts from "./verdicts.ts";

/** What a point makes of a hook's verdict: a value for the next hook, or the end of the chain. */
type Effect<Value, Decision> = { value: Value } | { decision: Decision };

interface Rules<Value, Verdict, Decision> {
  verdict: z.ZodType<Verdict>;
  /** The hook's arguments. The default is a copy of the value and `ctx`, so that only what a hook returns counts. */
  args?(value: Value, handler: Handler): Awaitable<unknown[]>;
  apply(verdict: Verdict, value: Value, handler: Handler): Awaitable<Effect<Value, Decision>>;
}

/** Passes a value down a chain. Each hook may rewrite it, or end the chain with a decision. */
export async function decide<Value, Verdict, Decision = never>(
  handlers: readonly Handler[],
  initial: Value,
  rules: Rules<Value, Verdict, Decision>,
): Promise<{ value: Value; decision?: Decision }> {
  let value = initial;
  for (const handler of handlers) {
    const args = rules.args?.(value, handler) ?? [copy(value), handler.ctx];
    const returned = await invoke(handler, isPromise(args) ? await args : args);
    if (returned === undefined) continue;
    const verdict = inSlices(parseLargeVerdict(handler, rules.verdict, returned));
    const applying = andThen(verdict, (parsed) => rules.apply(parsed, value, handler));
    const effect = isPromise(applying) ? await applying : applying;
    if ("decision" in effect) {
      handler.trace.decisions++;
      return { value, decision: effect.decision };
    }
    if (effect.value !== value) handler.trace.rewrites++;
    value = effect.value;
  }
  return { value };
}

/** Tells every observer, whatever the others do. */
export async function observe(handlers: readonly Handler[], subject: unknown): Promise<void> {
  for (const handler of handlers) {
    try {
      await invoke(handler, [isHeavy(subject) ? await inSlices(copyInSteps(subject)) : copy(subject), handler.ctx]);
    } catch {
      // The handler has reported it.
    }
  }
}

/** Nests `aroundRun` hooks about `inner`, the first outermost. `skipped` is the result if one does not call `next`. */
export async function wrap(
  [handler, ...rest]: readonly Handler[],
  inner: () => Promise<RunResult>,
  skipped: () => RunResult,
): Promise<RunResult> {
  if (!handler) return inner();
  let running: Promise<RunResult> | undefined;
  let allowed = true;
  const next = (): Promise<RunResult> => {
    if (!allowed) throw handler.fail("called next() twice, or too late");
    allowed = false;
    running = handler.suspendTimeout(() => wrap(rest, inner, skipped));
    const result = running.then((value) => copy(value));
    result.catch(() => {});
    return result;
  };
  try {
    const returned = await invoke(handler, [next, handler.ctx]);
    if (returned === undefined) return await (running ?? next());
    const { output } = parseVerdict(handler, verdicts.aroundRun, returned);
    allowed = false;
    const result = await running;
    if (!result) handler.trace.decisions++;
    else if (output !== result.output) handler.trace.rewrites++;
    return { ...(result ?? skipped()), output };
  } finally {
    allowed = false;
    await running?.catch(() => {});
  }
}

function invoke(handler: Handler, [a, b, c]: unknown[]): unknown {
  return handler.call(handler.hook, handler.hook[handler.point], a, b, c);
}

/** Checks what a hook returned against a schema. A wrong value fails the hook. */
export function parseVerdict<Verdict>(handler: Handler, schema: z.ZodType<Verdict>, returned: unknown): Verdict {
  return atOnce(parseLargeVerdict(handler, schema, returned));
}

/** `parseVerdict`, in steps. */
function* parseLargeVerdict<Verdict>(handler: Handler, schema: z.ZodType<Verdict>, returned: unknown): Steps<Verdict> {
  let issues: readonly z.core.$ZodIssue[] = [];
  try {
    const parsed = yield* safeParseInSteps(schema, returned);
    if (parsed.success) return parsed.data;
    issues = parsed.error.issues;
  } catch {
    // A getter of the hook's own has thrown.
  }
  throw handler.invalid(verdicts.wrongKey(issues));
}

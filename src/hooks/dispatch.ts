import type * as z from "zod";
import { copy, type Json } from "../schema/json.ts";
import type { Awaitable } from "../util/async.ts";
import { andThen, isPromise } from "../util/async.ts";
import { copyInSteps, isHeavy, sameInSteps } from "../util/large-json.ts";
import { atOnce, inSlices, type Steps } from "../util/pace.ts";
import { safeParseInSteps } from "../util/validate.ts";
import { HookFailure } from "./errors.ts";
import type { Handler, Ruling } from "./handler.ts";
import type { Ask, Block, RunResult } from "./types.ts";
import * as verdicts from "./verdicts.ts";

/** What ends a chain. `stop` ends the run in the model's place, and is logged as `respond` is. */
type Decision = Block | { respond: Json } | { retry: string } | { stop: true };

/** What a point makes of a hook's verdict: a value for the next hook, the end of the chain, or a question for a person. */
export type Effect<Value, D> = { value: Value } | { decision: D } | { ask: Ask };

interface Rules<Value, Verdict, D> {
  verdict: z.ZodType<Verdict>;
  /** The call that is being judged, if it is one. */
  call?: Ruling["call"];
  /** The hook's arguments. The default is a copy of the value and `ctx`, so that only what a hook returns counts. */
  args?(value: Value, handler: Handler): Awaitable<unknown[]>;
  /** It must change nothing, since the hook may not be enforced. */
  apply(verdict: Verdict, value: Value, handler: Handler): Awaitable<Effect<Value, D>>;
  /** Hears of each new value before the next hook is called. */
  onValue?(value: Value): void;
  onAsk?(ask: Ask, handler: Handler): void;
}

/** Passes a value down a chain. Each hook may rewrite it, or end the chain with a decision. */
export async function decide<Value, Verdict, D extends Decision = never>(
  handlers: readonly Handler[],
  initial: Value,
  rules: Rules<Value, Verdict, D>,
): Promise<{ value: Value; decision?: D }> {
  let value = initial;
  for (const handler of handlers) {
    const consult = () => effectOf(handler, value, rules);
    const effect = await (handler.isEnforced ? consult() : onTrial(handler, consult));
    if (!effect) continue;
    if ("decision" in effect) return { value, decision: effect.decision };
    if ("ask" in effect) rules.onAsk?.(effect.ask, handler);
    else {
      value = effect.value;
      rules.onValue?.(value);
    }
  }
  return { value };
}

/** Calls one hook, and reports what it does. An enforced `ask` is left to the caller, since a later hook may overrule it. */
async function effectOf<Value, Verdict, D extends Decision>(
  handler: Handler,
  value: Value,
  { verdict: schema, call, args: argsOf, apply }: Rules<Value, Verdict, D>,
): Promise<Effect<Value, D> | undefined> {
  const args = argsOf?.(value, handler) ?? [copy(value), handler.ctx];
  const returned = await invoke(handler, isPromise(args) ? await args : args);
  if (returned === undefined) return undefined;
  const verdict = inSlices(parseLargeVerdict(handler, schema, returned));
  const effect = await andThen(verdict, (parsed) => apply(parsed, value, handler));
  if ("decision" in effect) handler.decided({ ...rulingOf(effect.decision), call });
  else if ("ask" in effect) {
    if (!handler.isEnforced) handler.decided({ action: "ask", reason: effect.ask.ask, call });
  } else if (!(await inSlices(sameInSteps(value, effect.value)))) handler.rewrote();
  return effect;
}

function rulingOf(decision: Decision): Ruling {
  if ("block" in decision) return { action: "block", reason: decision.block };
  return "retry" in decision ? { action: "retry", reason: decision.retry } : { action: "respond" };
}

/** Does `work` with a hook that is not enforced, once that has seen all that came before. Nothing comes of it. */
async function onTrial(handler: Handler, work: () => Promise<unknown>): Promise<undefined> {
  await handler.backlog.catchUp();
  try {
    await work();
  } catch (error) {
    if (!(error instanceof HookFailure && error.hook === handler.hook.name)) throw error;
  }
}

/** Tells every observer, whatever the others do. */
export async function observe(handlers: readonly Handler[], subject: unknown): Promise<void> {
  for (const handler of handlers) {
    if (!handler.isEnforced) await handler.backlog.catchUp();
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
  const once = () => (running ??= wrap(rest, inner, skipped));
  if (handler.isEnforced) return wrapIn(handler, once, skipped);
  await onTrial(handler, () => wrapIn(handler, once, skipped));
  return once();
}

async function wrapIn(handler: Handler, inner: () => Promise<RunResult>, skipped: () => RunResult): Promise<RunResult> {
  let running: Promise<RunResult> | undefined;
  let allowed = true;
  const next = (): Promise<RunResult> => {
    if (!allowed) throw handler.fail("called next() twice, or too late");
    allowed = false;
    running = handler.suspendTimeout(inner);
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
    if (!result) handler.decided({ action: "respond" });
    else if (output !== result.output) handler.rewrote();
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

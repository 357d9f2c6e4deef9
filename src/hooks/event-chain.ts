import { type DeltaEvent, isDelta, RunEvent } from "../schema/events.ts";
import { copy, isPlain, isRecord, needsNoEscapes, sameJson } from "../schema/json.ts";
import { type Awaitable, andThen, isPromise } from "../util/async.ts";
import { copyInSteps, isHeavy, sameInSteps, slicedIfHeavy, stringifyInSteps } from "../util/large-json.ts";
import { inSlices } from "../util/pace.ts";
import type { Link } from "./chain.ts";
import type { HookFailure } from "./errors.ts";
import type { Handler } from "./handler.ts";
import type { RunHooks } from "./run-hooks.ts";
import type { HookEvent } from "./types.ts";
import { wrongKey } from "./verdicts.ts";

/** Fields that tie an event to its run, step, block, call or approval. No hook may change them. */
const IDS = ["type", "runId", "threadId", "step", "id", "callId", "approvalId"] as const;

/**
 * Passes an event through the `onEvent` hooks, and gives what is left of it, or null if it was suppressed.
 * It stays synchronous until a hook returns a promise.
 */
export function passEvent(hooks: RunHooks, event: RunEvent): Awaitable<HookEvent | null> {
  const links = hooks.eventLinks(event.type);
  if (links.length === 0) return event;
  if (isDelta(event)) return passDelta(hooks, links, 0, event);
  return isHeavyEvent(event) ? passHeavy(hooks, links, event) : passOther(hooks, links, 0, event);
}

/** Text of this length is light, and so is any value that is parsed from it. */
const LIGHT_OUTPUT = 4000;

/** The events that every run has are told by their type, which spares them the weighing. */
function isHeavyEvent(event: RunEvent): boolean {
  switch (event.type) {
    case "run.start":
    case "step.start":
    case "step.end":
    case "context.info":
      return false;
    case "output.ready":
    case "run.complete":
      return event.output.length > LIGHT_OUTPUT && isHeavy(event);
    default:
      return isHeavy(event);
  }
}

/** The hot path: a delta is three strings, so it is checked by hand and never copied. */
function passDelta(
  hooks: RunHooks,
  links: readonly Link[],
  from: number,
  first: DeltaEvent,
): Awaitable<DeltaEvent | null> {
  let event: DeltaEvent | null = first;
  const { type, id } = first;
  for (let i = from; event && i < links.length; i++) {
    const handler = hooks.handler(links[i] as Link);
    if (!handler.isEnforced) {
      showOnTrial(handler, { ...event });
      continue;
    }
    const given: DeltaEvent = event;
    const { text } = given;
    const returned = handler.call(handler.hook, handler.hook.onEvent, given, handler.ctx);
    if (isPromise(returned)) return resumeDelta(hooks, links, i, returned, given, { type, id, text });
    event = acceptDelta(handler, returned === undefined ? given : returned, type, id, text);
  }
  return event;
}

async function resumeDelta(
  hooks: RunHooks,
  links: readonly Link[],
  i: number,
  pending: PromiseLike<unknown>,
  given: DeltaEvent,
  { type, id, text }: DeltaEvent,
): Promise<DeltaEvent | null> {
  const returned = await pending;
  const event = acceptDelta(hooks.handler(links[i] as Link), returned === undefined ? given : returned, type, id, text);
  return event && passDelta(hooks, links, i + 1, event);
}

function acceptDelta(handler: Handler, returned: unknown, type: string, id: string, text: string): DeltaEvent | null {
  if (returned === null) return suppress(handler);
  const event = returned as HookEvent<DeltaEvent["type"]>;
  if (event.type !== type || event.id !== id || typeof event.text !== "string" || event.hidden) {
    throw handler.invalid(wrongKeyOf({ type, id }, event));
  }
  if (event.text !== text) handler.rewrote();
  return event;
}

/** Hooks work on a copy, so that an edit in place reaches neither the raw context nor a stored item. */
function passOther(
  hooks: RunHooks,
  links: readonly Link[],
  from: number,
  first: HookEvent,
): Awaitable<HookEvent | null> {
  let event: HookEvent | null = first;
  let given: HookEvent | undefined;
  for (let i = from; event && i < links.length; i++) {
    const handler = hooks.handler(links[i] as Link);
    if (!handler.isEnforced) {
      showOnTrial(handler, event);
      continue;
    }
    const previous: HookEvent = event;
    given ??= copy(previous);
    const returned = handler.call(handler.hook, handler.hook.onEvent, given, handler.ctx);
    if (isPromise(returned)) return resumeOther(hooks, links, i, returned, given, previous);
    event = acceptOther(handler, returned === undefined ? given : returned, previous);
    if (event !== previous || (returned ?? given) !== given) given = undefined;
  }
  return event;
}

async function resumeOther(
  hooks: RunHooks,
  links: readonly Link[],
  i: number,
  pending: PromiseLike<unknown>,
  given: HookEvent,
  previous: HookEvent,
): Promise<HookEvent | null> {
  const returned = await pending;
  const event = acceptOther(hooks.handler(links[i] as Link), returned === undefined ? given : returned, previous);
  return event && passOther(hooks, links, i + 1, event);
}

/** `passOther` for an event that is too large to copy or compare in one piece. */
async function passHeavy(hooks: RunHooks, links: readonly Link[], first: HookEvent): Promise<HookEvent | null> {
  let event: HookEvent | null = first;
  for (let i = 0; event && i < links.length; i++) {
    const handler = hooks.handler(links[i] as Link);
    if (!handler.isEnforced) {
      showOnTrial(handler, event);
      continue;
    }
    const given: HookEvent = await inSlices(copyInSteps(event));
    const returned = await handler.call(handler.hook, handler.hook.onEvent, given, handler.ctx);
    const left = returned === undefined ? given : returned;
    if (!(await inSlices(sameInSteps(event, left)))) event = acceptOther(handler, left, event);
  }
  return event;
}

/** Has a hook that is not enforced judge a copy of an event, in its own time. The event must not change meanwhile. */
function showOnTrial(handler: Handler, event: HookEvent): void {
  const judge = (given: HookEvent) =>
    andThen(handler.call(handler.hook, handler.hook.onEvent, given, handler.ctx), (returned = given) =>
      isDelta(event)
        ? acceptDelta(handler, returned, event.type, event.id, event.text)
        : acceptOther(handler, returned, event),
    );
  handler.backlog.add(handler, () => andThen(slicedIfHeavy(event, copyInSteps(event)), judge));
}

function acceptOther(handler: Handler, returned: unknown, previous: HookEvent): HookEvent | null {
  if (returned === null) return suppress(handler);
  if (sameJson(previous, returned)) return previous;
  const event: HookEvent = JSON.parse(serialise(returned) ?? "null");
  const key = wrongKeyOf(previous, event);
  if (key !== undefined || !isRecord(event)) throw handler.invalid(key);
  handler.rewrote();
  return previous.hidden ? { ...event, hidden: true } : event;
}

/** The key that keeps an object from being a rewrite of `previous`, if there is one. */
function wrongKeyOf(previous: Record<string, unknown>, event: unknown): string | undefined {
  if (!isRecord(event)) return undefined;
  const changedId = IDS.find((key) => key in previous && event[key] !== previous[key]);
  const mayHide = event.hidden === true && String(event.type).startsWith("tool.");
  return changedId ?? (event.hidden && !mayHide ? "hidden" : wrongKey(RunEvent.safeParse(event).error?.issues ?? []));
}

function suppress(handler: Handler): null {
  handler.suppressed();
  return null;
}

/** The event's one line of JSON. A hook may have added to a delta something that JSON cannot hold. */
export function eventLine(hooks: RunHooks, event: RunEvent): string | Promise<string> {
  if (!isDelta(event) && isHeavyEvent(event)) return inSlices(stringifyInSteps(event));
  const line = (isDelta(event) && plainDeltaLine(event)) || serialise(event);
  if (line) return line;
  throw invalidEvent(hooks, event);
}

/** The last delta's JSON up to its text. The next is likely to have the same, since every run's blocks are numbered from 1. */
let head = { type: "", id: "", json: "" };

/** The JSON of a delta that has only its own fields and needs no escapes, as most do, at half the cost. */
function plainDeltaLine(event: DeltaEvent): string | undefined {
  let keys = 0;
  for (const _ in event) keys++;
  const { type, id, text } = event;
  if (keys !== 3 || !isPlain(event) || !needsNoEscapes(text)) return undefined;
  if (head.id !== id || head.type !== type)
    head = { type, id, json: JSON.stringify({ type, id, text: "" }).slice(0, -2) };
  return `${head.json}${text}"}`;
}

/** The failure for an event that the hooks have left unfit to publish. It names the last hook that rewrote any event. */
export function invalidEvent(hooks: RunHooks, event: RunEvent, key?: string): HookFailure {
  const handlers = hooks
    .eventLinks(event.type)
    .map((link) => hooks.handler(link))
    .filter(({ isEnforced }) => isEnforced);
  return (handlers.findLast(({ trace }) => trace.rewrites > 0) ?? (handlers.at(-1) as Handler)).invalid(key);
}

function serialise(value: unknown): string | undefined {
  try {
    return JSON.stringify(value);
  } catch {
    return undefined;
  }
}

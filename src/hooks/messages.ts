// Hooks get messages as plain copies, and may return anything in their place. A copy has neither the parts of its
// original nor the provider's state, so both are put back here, on whichever messages can be recognised.

import type { Json } from "../schema/json.ts";
import { sameJson } from "../schema/json.ts";
import type { PlainFields } from "../schema/parts.ts";
import { givenParts, updateParts, withParts, writtenBy } from "../schema/parts.ts";
import { copyInSteps, isHeavy, sameInSteps } from "../util/large-json.ts";
import { isStepDue, mapInSteps, type Steps } from "../util/pace.ts";

type KnownMessage = PlainFields & { callId?: string; state?: Json };

/** Messages as a hook gets them: its own copies, without the provider's state. `partsOf` still works on them. */
export function* copiesForHook<T extends KnownMessage>(messages: readonly T[]): Steps<T[]> {
  const copies = yield* copyInSteps(messages.map(withoutState));
  return yield* mapInSteps(messages, (message, i) => withParts(copies[i] as T, givenParts(message)));
}

function withoutState<T extends KnownMessage>(message: T): T {
  if (!("state" in message)) return message;
  const { state: _, ...plain } = message;
  return plain as T;
}

/** The message with other plain fields, and its parts changed to match. */
export function rewriteMessage<T extends PlainFields>(message: T, fields: Partial<T>): T {
  return withPartsOf(message, { ...message, ...fields });
}

/** Gives a message the parts of the one that it was made from, changed to match it. */
export function withPartsOf<T extends PlainFields>(original: object, message: T): T {
  const parts = givenParts(original);
  return withParts(message, parts && updateParts(parts, message));
}

interface RestoreOptions<T> {
  /** Validates a message that the hook has changed or added. */
  check?(message: T, index: number): T;
  /** A reply that is known only by its place keeps its state too, as it must when a mask puts its placeholders back. */
  keepsState?: boolean;
}

/**
 * What a hook returned, with the parts and state of the messages that it was `given`. One that it left alone is the
 * original again, and one that it wrote itself has the author `hook`.
 */
export function* restoreParts<T extends KnownMessage>(
  given: readonly T[],
  returned: readonly T[],
  { check = (message) => message, keepsState = false }: RestoreOptions<T> = {},
): Steps<T[]> {
  const originals = yield* originalsOf(given, returned);

  function restore(unchecked: T, i: number, original: T | undefined): T {
    const message = check(unchecked, i);
    if (!original) return message.role === "tool" ? message : writtenBy("hook", message);
    const state = keepsState || identityOf(original) === identityOf(message) ? original.state : undefined;
    return withPartsOf(original, { ...message, ...(state !== undefined && { state }) });
  }

  const restored: T[] = [];
  for (const [i, unchecked] of returned.entries()) {
    const original = originals[i];
    const plain = original && withoutState(original);
    const isSame = plain && (isHeavy(plain) ? yield* sameInSteps(plain, unchecked) : sameJson(plain, unchecked));
    restored.push(isSame ? (original as T) : restore(unchecked, i, original));
    if (isStepDue()) yield;
  }
  return restored;
}

/** For each message that a hook returned, the one that it was made from. Those that read alike are told apart by their order. */
function* originalsOf<T extends KnownMessage>(
  given: readonly T[],
  returned: readonly T[],
): Steps<readonly (T | undefined)[]> {
  const shift = given.length - returned.length;
  const isInPlace = shift === 0 && given.every(({ role }, i) => role === returned[i]?.role);
  // With no parts or state to put back, it does not matter whether messages have changed places.
  if (isInPlace && given.every((message) => message.state === undefined && !givenParts(message))) return given;

  // Hooks mostly cut or add at the start, so what both lists end in is paired first.
  let tail = returned.length;
  while (tail > 0 && isAlike(given[tail - 1 + shift], returned[tail - 1] as T)) tail--;
  if (tail === 0) return given.slice(shift);

  const find = finderIn(given);
  let next = 0;
  const places = yield* mapInSteps(returned, (message, i) => {
    const isFacing = i >= tail || (isInPlace && isAlike(given[i], message));
    const place = isFacing ? i + shift : (find(message, next) ?? (isInPlace ? i : undefined));
    if (place !== undefined) next = place + 1;
    return place;
  });
  if (given.some((message) => givenParts(message)?.[0]?.native?.at !== undefined))
    pairRewritten(given, returned, places);
  return places.map((place) => given[place ?? -1]);
}

/** Gives a function that finds the place of a message's like: the first from a given place on, or else the last. */
function finderIn(messages: readonly KnownMessage[]): (message: KnownMessage, from: number) => number | undefined {
  const known = new Map<string, Map<unknown, number[]>>();
  for (let i = messages.length - 1; i >= 0; i--) {
    const message = messages[i] as KnownMessage;
    const ofRole = known.get(message.role) ?? new Map<unknown, number[]>();
    const places = ofRole.get(identityOf(message)) ?? [];
    places.push(i);
    known.set(message.role, ofRole.set(identityOf(message), places));
  }
  return (message, from) => {
    const places = known.get(message.role)?.get(identityOf(message)) ?? [];
    while (places.length > 1 && (places.at(-1) as number) < from) places.pop();
    return places.at(-1);
  };
}

/** A caller's own request is changed in place: unknown messages that just fill a gap between known ones were rewritten. */
function pairRewritten(
  given: readonly KnownMessage[],
  returned: readonly KnownMessage[],
  places: (number | undefined)[],
): void {
  let start = 0;
  for (let end = 0; end <= places.length; end++) {
    const after = end === places.length ? given.length : places[end];
    if (after === undefined) continue;
    const first = (places[start - 1] ?? -1) + 1;
    const gap = returned.slice(start, end);
    if (after - first === gap.length && gap.every(({ role }, i) => role === given[first + i]?.role))
      for (const i of gap.keys()) places[start + i] = first + i;
    start = end + 1;
  }
}

const isAlike = (a: KnownMessage | undefined, b: KnownMessage): boolean =>
  a?.role === b.role && identityOf(a) === identityOf(b);

/** What a message is known by after a hook has had it: its call, or else its text. */
function identityOf({ callId, toolCalls, content }: KnownMessage): unknown {
  return callId ?? toolCalls?.[0]?.callId ?? content;
}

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
  const isInPlace = given.length === returned.length && given.every(({ role }, i) => role === returned[i]?.role);
  // With no parts or state to put back, it does not matter whether messages have changed places.
  const isBare = given.every((message) => message.state === undefined && !givenParts(message));
  /** The first message with each role and identity. */
  let known: Map<string, Map<unknown, T>> | undefined;

  function originalOf(message: T, i: number): T | undefined {
    const facing = given[i];
    if (isInPlace && isBare) return facing;
    const identity = identityOf(message);
    if (facing?.role === message.role && identityOf(facing) === identity) return facing;
    known ??= byRoleAndIdentity(given);
    return known.get(message.role)?.get(identity) ?? (isInPlace ? facing : undefined);
  }

  function restore(unchecked: T, i: number, original: T | undefined): T {
    const message = check(unchecked, i);
    if (!original) return message.role === "tool" ? message : writtenBy("hook", message);
    const state = keepsState || identityOf(original) === identityOf(message) ? original.state : undefined;
    return withPartsOf(original, { ...message, ...(state !== undefined && { state }) });
  }

  const restored: T[] = [];
  for (const [i, unchecked] of returned.entries()) {
    const original = originalOf(unchecked, i);
    const plain = original && withoutState(original);
    const isSame = plain && (isHeavy(plain) ? yield* sameInSteps(plain, unchecked) : sameJson(plain, unchecked));
    restored.push(isSame ? (original as T) : restore(unchecked, i, original));
    if (isStepDue()) yield;
  }
  return restored;
}

function byRoleAndIdentity<T extends KnownMessage>(messages: readonly T[]): Map<string, Map<unknown, T>> {
  const known = new Map<string, Map<unknown, T>>();
  for (const message of messages.toReversed()) {
    known.set(message.role, (known.get(message.role) ?? new Map()).set(identityOf(message), message));
  }
  return known;
}

/** What a message is known by after a hook has had it: its call, or else its text. */
function identityOf({ callId, toolCalls, content }: KnownMessage): unknown {
  return callId ?? toolCalls?.[0]?.callId ?? content;
}

import { isPlain, setKey } from "../schema/json.ts";
import { isStepDue, type Steps } from "./pace.ts";

/** `[value]` replaces a value, and `[]` removes it. An object has the patches of those keys or indexes that changed. */
export type Patch = [unknown?] | { [key: string]: Patch };

/**
 * What turns `before` into `after`, or undefined if they are the same. A value that both hold is not looked into, so
 * neither may ever change. Keys keep their order: an object or array that has lost or moved one is replaced whole.
 */
export function* diff(before: unknown, after: unknown): Steps<Patch | undefined> {
  if (before === after) return undefined;
  if (!isPlain(before) || !isPlain(after) || !onlyGrew(before, after)) return after === undefined ? [] : [after];
  let changes: Record<string, Patch> | undefined;
  for (const key of Array.isArray(before) && Array.isArray(after)
    ? changedIndexes(before, after)
    : Object.keys(after)) {
    const old = Object.hasOwn(before, key) ? before[key] : undefined;
    if (old === after[key]) continue;
    const change = yield* diff(old, after[key]);
    if (isStepDue()) yield;
    if (!change) continue;
    changes ??= {};
    setKey(changes, key, change);
  }
  return changes;
}

/** A long list seldom changes but at its end, and a plain loop passes over the rest far faster than a generator. */
export function changedIndexes(before: readonly unknown[], after: readonly unknown[]): number[] {
  const indexes: number[] = [];
  for (let i = 0; i < after.length; i++) if (before[i] !== after[i]) indexes.push(i);
  return indexes;
}

function onlyGrew(before: object, after: object): boolean {
  if (Array.isArray(before)) return Array.isArray(after) && after.length >= before.length;
  const keys = Object.keys(after);
  return !Array.isArray(after) && Object.keys(before).every((key, i) => key === keys[i]);
}

/** Changes `value` in place where it can, and gives the result. */
export function* applyPatch(value: unknown, patch: Patch): Steps<unknown> {
  if (Array.isArray(patch)) return patch[0];
  const changed = value as Record<string, unknown>;
  for (const [key, change] of Object.entries(patch)) {
    setKey(changed, key, yield* applyPatch(changed[key], change));
    if (isStepDue()) yield;
  }
  return changed;
}

// JSON of any size, in steps. A light value is left to the engine, which is far faster, and a heavy one is taken apart
// into light ones. The result is always what the engine would have given for the whole.

import { copy, isPlain, type Json, nestsDeeper, sameJson, setKey, toJson } from "../schema/json.ts";
import { slicesOf } from "./large-text.ts";
import { atOnce, inSlices, type Steps } from "./pace.ts";

/** How many values one step may work on. */
const STEP_WEIGHT = 4096;
/** So many characters of a string weigh as much as one value. */
const CHARS_PER_VALUE = 512;

type Container = Record<string, unknown>;

/** Objects that were found to have many keys. The engine lists all of them before it gives the first. */
const wide = new WeakSet<object>();

/** What is left of `budget` after a value's weight. It is negative if the value is heavier, and reading stops there. */
export function spend(budget: number, value: unknown, charsPerValue: number = CHARS_PER_VALUE): number {
  if (typeof value === "string") return budget - 1 - value.length / charsPerValue;
  let left = budget - 1;
  if (typeof value !== "object" || value === null) return left;
  if (Array.isArray(value)) {
    for (let i = 0; i < value.length && left >= 0; i++) left = spend(left, value[i], charsPerValue);
    return left;
  }
  if (wide.has(value)) return -1;
  let keys = 0;
  for (const key in value) {
    if (left >= 0) left = spend(left, (value as Container)[key], charsPerValue);
    if (++keys < STEP_WEIGHT) continue;
    wide.add(value);
    return -1;
  }
  return left;
}

/** Whether a value is too much for one step. */
export const isHeavy = (value: unknown): boolean => spend(STEP_WEIGHT, value) < 0;

/** Does work on `value`. On a light one it never waits for a turn, so that jobs which run side by side keep their order. */
export function slicedIfHeavy<T>(value: unknown, steps: Steps<T>): T | Promise<T> {
  return isHeavy(value) ? inSlices(steps) : atOnce(steps);
}

/** Whether an object that `isHeavy` has weighed has too many keys for one step. */
export const isWide = (object: object): boolean => wide.has(object);

/** Items from `start` to before `end` that are light together, or one that is heavy by itself. */
interface Batch {
  start: number;
  end: number;
  isHeavy: boolean;
}

/** Divides the values of an array, or those under an object's `keys`, into what one step can do. */
function* batchesOf(value: Container, keys?: readonly string[]): Generator<Batch, void> {
  const { length } = keys ?? (value as unknown as unknown[]);
  for (let start = 0; start < length; ) {
    let end = start;
    for (let left = STEP_WEIGHT; end < length; end++) {
      left = spend(left, value[keys?.[end] ?? end]);
      if (left < 0) break;
    }
    yield { start, end: Math.max(end, start + 1), isHeavy: end === start };
    start = Math.max(end, start + 1);
  }
}

/** An object's keys, or undefined for an array. Listing those of a wide object is slow, so it is a step by itself. */
function* keysOf(value: Container): Steps<string[] | undefined> {
  if (Array.isArray(value)) return undefined;
  yield;
  const keys = Object.keys(value);
  yield;
  return keys;
}

/** `copy`, in steps. */
export function* copyInSteps<T>(value: T, finish?: (copied: object) => unknown): Steps<T> {
  if (!isPlain(value) || !isHeavy(value)) return copy(value, finish);
  const keys = yield* keysOf(value);
  const copied = (keys ? {} : []) as Container;
  for (const { start, end, isHeavy } of batchesOf(value, keys)) {
    for (let i = start; i < end; i++) {
      const child = value[keys?.[i] ?? i];
      setKey(copied, keys?.[i] ?? i, isHeavy ? yield* copyInSteps(child, finish) : copy(child, finish));
    }
    yield;
  }
  finish?.(copied);
  return copied as T;
}

/** Bun freezes an array in one piece, and takes a quarter of a second over a million items. */
const MAX_FROZEN_ITEMS = 100_000;

/** A copy that is frozen all the way down. Of an array that is too long to freeze, only the items are. */
export function frozenCopy<T>(value: T): Steps<T> {
  return copyInSteps(value, (part) => (Array.isArray(part) && part.length > MAX_FROZEN_ITEMS) || Object.freeze(part));
}

/** `sameJson`, in steps. */
export function* sameInSteps(json: unknown, value: unknown): Steps<boolean> {
  if (json === value) return true;
  if (!isPlain(json) || !isPlain(value) || !isHeavy(json)) return sameJson(json, value);
  const keys = yield* keysOf(json);
  const others = yield* keysOf(value);
  if (!keys !== !others || (keys ?? json).length !== (others ?? value).length) return false;
  for (const { start, end, isHeavy } of batchesOf(json, keys)) {
    for (let i = start; i < end; i++) {
      const key = keys?.[i] ?? i;
      if (!(isHeavy ? yield* sameInSteps(json[key], value[key]) : sameJson(json[key], value[key]))) return false;
    }
    yield;
  }
  return true;
}

/** `toJson`, in steps. A long string is shared rather than copied. `open` has the values that this one is in. */
export function* toJsonInSteps(value: unknown, open: readonly unknown[] = []): Steps<Json> {
  // A cycle, or what is too deep for any limit, is left to the engine.
  if (!isPlain(value) || !isHeavy(value) || "toJSON" in value || open.includes(value) || open.length > 1000) {
    return toJson(value);
  }
  const keys = yield* keysOf(value);
  const json = (keys ? {} : []) as Container;
  for (const { start, end, isHeavy } of batchesOf(value, keys)) {
    const key = keys?.[start] ?? start;
    const child = isHeavy ? value[key] : undefined;
    if (typeof child === "string" || (isPlain(child) && !("toJSON" in child))) {
      setKey(json, key, yield* toJsonInSteps(child, [...open, value]));
    } else if (keys) {
      const members = Object.fromEntries(keys.slice(start, end).map((key) => [key, value[key]]));
      for (const [key, member] of Object.entries(toJson(members) as Container)) setKey(json, key, member);
    } else (json as unknown as Json[]).push(...(toJson((value as unknown as unknown[]).slice(start, end)) as Json[]));
    yield;
  }
  return json as Json;
}

/** `nestsDeeper`, in steps. */
export function* nestsDeeperInSteps(value: unknown, limit: number): Steps<boolean> {
  if (limit === 0 || !isPlain(value) || !isHeavy(value)) return nestsDeeper(value, limit);
  const keys = yield* keysOf(value);
  for (const { start, end, isHeavy } of batchesOf(value, keys)) {
    for (let i = start; i < end; i++) {
      const child = value[keys?.[i] ?? i];
      if (isHeavy ? yield* nestsDeeperInSteps(child, limit - 1) : nestsDeeper(child, limit - 1)) return true;
    }
    yield;
  }
  return false;
}

/** A way to write JSON. */
export interface JsonStyle {
  /** Writes a light value. */
  write(value: unknown): string;
  /** Puts an object's keys in the order in which `write` would give them. */
  order?(keys: string[]): Steps<string[]>;
}

const PLAIN: JsonStyle = { write: (value) => JSON.stringify(value) };

/** `JSON.stringify`, in steps. It stops once it has more than `enough` characters, and only those are right. */
export function* stringifyInSteps(root: unknown, style: JsonStyle = PLAIN, enough = Infinity): Steps<string> {
  return isHeavy(root) ? yield* writeHeavy(root, enough, style, new Set()) : style.write(root);
}

/** `open` has the containers that `value` is in. */
function* writeHeavy(value: unknown, left: number, style: JsonStyle, open: Set<unknown>): Steps<string> {
  const { write, order } = style;
  if (typeof value === "string") {
    let text = "";
    for (const slice of slicesOf(value)) {
      if (text.length > left) break;
      text += write(slice).slice(1, -1);
      yield;
    }
    return `"${text}"`;
  }
  // A cycle is left to `write`, which throws.
  if (!isPlain(value) || typeof value.toJSON === "function" || open.has(value)) return write(value);
  open.add(value);
  let keys = yield* keysOf(value);
  if (keys && order) keys = yield* order(keys);
  let text = "";
  for (const { start, end, isHeavy } of batchesOf(value, keys)) {
    if (text.length > left) break;
    const members: string[] = [];
    if (!keys && !isHeavy) members.push(write((value as unknown as unknown[]).slice(start, end)).slice(1, -1));
    else {
      for (let i = start; i < end; i++) {
        const key = keys?.[i];
        const child: string | undefined = isHeavy
          ? yield* writeHeavy(value[key ?? i], left - text.length, style, open)
          : write(value[key ?? i]);
        if (key === undefined) members.push(child ?? "null");
        else if (child !== undefined) members.push(`${write(key)}:${child}`);
      }
    }
    // `join` would copy a heavy member once for each level that it is in.
    if (members.length > 0) text += (text && ",") + (isHeavy ? members[0] : members.join());
    yield;
  }
  open.delete(value);
  return keys ? `{${text}}` : `[${text}]`;
}

/** `jsonText`, in steps. */
export function* jsonTextInSteps(value: Json, enough?: number): Steps<string> {
  return typeof value === "string" ? value : yield* stringifyInSteps(value, PLAIN, enough);
}

/** How much JSON one step parses. */
const STEP_CHARS = 32_768;
/** The engine reads a string far faster than it makes values, so this many characters of one count as one. */
const STRING_DISCOUNT = 64;

export interface JsonRules {
  /** Parses a piece of the text. */
  parse?(text: string): Json;
  /**
   * Is told, as the text is read, how many more values there were, how deep the deepest lies, and how many keys the
   * widest of the long objects has. It may throw.
   */
  measure?(values: number, depth: number, width: number): void;
}

/** An array or object whose end has not been read. */
interface Opening {
  at: number;
  /** Where its members begin that are not yet in `value`, and where the last of them does. */
  from: number;
  last: number;
  /** Only one that is parsed in pieces has these. `from` is then at a comma, unless it has no members yet. */
  value?: Container;
  hasMembers?: boolean;
  width?: number;
}

/** `JSON.parse`, in steps. It only finds where the text can be cut, and the engine parses and judges each piece. */
export function* parseInSteps(text: string, { parse = JSON.parse, measure }: JsonRules = {}): Steps<Json> {
  if (text.length <= STEP_CHARS && !measure) return parse(text);
  const stack: Opening[] = [];
  /** How many openings, from the outermost, have a `value`. */
  let built = 0;
  let width = 0;
  let root: { value: unknown; end: number } | undefined;

  /** Parses members of an opening. `tail` completes the last of them. */
  function membersOf(opening: Opening, from: number, to: number, tail = ""): Container {
    let piece = text.slice(from, to) + tail;
    if (opening.hasMembers && !BLANK.test(piece)) {
      const comma = AFTER_MEMBER.exec(piece);
      if (!comma) throw malformed(from);
      piece = piece.slice(comma[0].length);
    }
    opening.hasMembers ||= !BLANK.test(piece);
    return parse(text[opening.at] === "[" ? `[${piece}]` : `{${piece}}`) as Container;
  }

  function flush(opening: Opening, to: number): void {
    const members = membersOf(opening, opening.from, to);
    opening.value ??= (Array.isArray(members) ? [] : {}) as Container;
    const { value } = opening;
    if (Array.isArray(value)) for (const member of members as unknown as unknown[]) value.push(member);
    else {
      const keys = Object.keys(members);
      for (const key of keys) setKey(value, key, members[key]);
      opening.width = (opening.width ?? 0) + keys.length;
      width = Math.max(width, opening.width);
    }
    opening.from = opening.last = to;
  }

  /** Parses all that has been read, up to the last comma of each opening. */
  function build(): void {
    for (let i = Math.max(built - 1, 0); i < stack.length; i++) {
      const opening = stack[i] as Opening;
      flush(opening, opening.last);
    }
    built = stack.length;
  }

  function close(opening: Opening, at: number): void {
    if (text[at] !== (text[opening.at] === "[" ? "]" : "}")) throw malformed(at);
    flush(opening, at);
    built = stack.length;
    place(opening.value, opening.at, at + 1);
  }

  /** Puts a value that was parsed in pieces where its text stood. */
  function place(value: unknown, start: number, end: number): void {
    const parent = stack.at(-1);
    if (!parent) {
      if (root || !BLANK.test(text.slice(0, start))) throw malformed(start);
      root = { value, end };
      return;
    }
    const [key = ""] = Object.keys(membersOf(parent, parent.from, start, "null"));
    if (Array.isArray(parent.value)) parent.value.push(value);
    else setKey(parent.value as Container, key, value);
    parent.from = parent.last = end;
  }

  for (let at = 0; at < text.length; ) {
    let values = 0;
    let depth = 0;
    let isAtLongString = false;
    for (let left = STEP_CHARS; left > 0 && at < text.length; at++, left--) {
      const unit = text.charCodeAt(at);
      if (unit === QUOTE) {
        const end = endOfString(text, at);
        isAtLongString = end < 0;
        if (isAtLongString) break;
        left -= 1 + Math.floor((end - at) / STRING_DISCOUNT);
        at = end;
      } else if (unit === COMMA) {
        values++;
        const opening = stack.at(-1);
        if (opening) opening.last = at;
      } else if ((unit | 0x20) === OPEN) {
        // A comma counts each member but the first.
        if ((text.charCodeAt(at + 1) | 0x20) !== CLOSE) values++;
        depth = Math.max(depth, stack.push({ at, from: at + 1, last: at + 1 }));
      } else if ((unit | 0x20) === CLOSE) {
        const opening = stack.pop();
        if (opening?.value) close(opening, at);
      }
    }
    measure?.(values, depth, width);
    if (at < text.length) build();
    if (isAtLongString) {
      const { value, end } = yield* readString(text, at);
      IS_KEY.lastIndex = end;
      if (!IS_KEY.test(text)) place(value, at, end);
      at = end;
    }
    yield;
  }
  if (stack.length > 0 || (root && !BLANK.test(text.slice(root.end)))) throw malformed(text.length);
  return (root?.value as Json) ?? parse(text);
}

/** Reads the string that opens at `start` in pieces. `end` is the place after it. */
function* readString(text: string, start: number): Steps<{ value: string; end: number }> {
  let value = "";
  let at = start + 1;
  while (text[at] !== '"') {
    STRING_PIECE.lastIndex = at;
    const piece = STRING_PIECE.exec(text)?.[0];
    if (!piece) throw malformed(at);
    value += JSON.parse(`"${piece}"`);
    at += piece.length;
    yield;
  }
  return { value, end: at + 1 };
}

/** The place of the quote that closes the string at `start`. It is -1 if there is none within what one step can read. */
function endOfString(text: string, start: number): number {
  const limit = start + (STEP_CHARS * STRING_DISCOUNT) / 4;
  for (let end = text.indexOf('"', start + 1); end > 0 && end < limit; end = text.indexOf('"', end + 1)) {
    let before = end - 1;
    while (text.charCodeAt(before) === BACKSLASH) before--;
    if ((end - before) % 2 === 1) return end;
  }
  return -1;
}

const [QUOTE, BACKSLASH, COMMA] = [0x22, 0x5c, 0x2c];
/** A square bracket differs from its curly one only by the bit 0x20. */
const [OPEN, CLOSE] = [0x7b, 0x7d];
/** A piece of a string's text that does not end in the middle of an escape. */
const STRING_PIECE = /(?:[^"\\]{1,512}|\\u.{4}|\\[^u]){1,256}/y;
const IS_KEY = /[ \t\n\r]*:/y;
const BLANK = /^[ \t\n\r]*$/;
const AFTER_MEMBER = /^[ \t\n\r]*,(?=[ \t\n\r]*[^ \t\n\r])/;

const malformed = (at: number) => new SyntaxError(`Unexpected text near position ${at}`);

import { isPlain, isRecord, type Json, type JsonObject, jsonText, setKey } from "../../schema/json.ts";
import { isStepDue, mapEach, mapInSteps, type Steps } from "../../util/pace.ts";
import { StandIns } from "./stand-ins.ts";

// A decider edits what they were shown, which is two steps away from what a tool's schema takes: the schema parsed the
// arguments, and then hooks may have hidden parts of them. So only the differences are taken from an edit.

/** One value of a call that waits, at each of its stages. */
interface Versions {
  /** What the schema was given. Undefined for a default. */
  given?: unknown;
  /** What the schema made of that. */
  saved?: unknown;
  /** What the hooks let out of that. */
  shown?: unknown;
  /** What the schema makes of `given` now. */
  again?: unknown;
  /** It is not known which part of what was given became this value, so `given` is only `saved`. */
  isGuess?: boolean;
}

export type Path = readonly (string | number)[];

/** An edit that cannot be taken. */
export class BadEdit extends Error {
  readonly path: Path;

  constructor(path: Path, message: string) {
    super(message);
    this.path = path;
  }
}

const HOLDS_STAND_IN =
  "Holds text that was shown in place of a hidden value. Send the field back as it was shown, or write all of it out";
const UNCLEAR = "It is not clear which hidden value this stands for. Leave the list as it was shown, or write it out";
const NOT_AN_ARGUMENT = "A hook showed this in place of the real arguments. Send it back as it was shown";

/** Lays an edit over what a tool's schema was given. It throws `BadEdit`. Its time is linear in all of the versions. */
export class Merge {
  readonly standIns: StandIns = new StandIns();
  /** Kept values that the schema would not make again, such as a random default. They are to be put back. */
  readonly unrepeatable: { path: Path; saved: unknown }[] = [];
  /** Kept values that the schema has changed. It must be seen to make the same of them again. */
  readonly transformed: { path: Path; saved: unknown }[] = [];
  /** The fields that the decider changed or added, and the object of the result that has each. */
  readonly changed: { path: Path; saved: unknown; parent: JsonObject }[] = [];
  readonly #ids = new ValueIds();

  /** Gives what the schema is to parse. */
  *run(sent: Json, was: Versions): Steps<Json> {
    for (const value of [sent, was.given, was.saved, was.shown, was.again]) yield* this.#ids.add(value);
    yield* this.#learn(was.shown, was.saved);
    return (yield* this.#merge(sent, was, [])) as Json;
  }

  #isSame(a: unknown, b: unknown): boolean {
    return this.#ids.of(a) === this.#ids.of(b);
  }

  /** Finds what hooks showed in place of each value that they changed. */
  *#learn(shown: unknown, saved: unknown): Steps<void> {
    if (isStepDue()) yield;
    if (this.#isSame(shown, saved)) return;
    if (typeof shown === "string") {
      yield* this.standIns.learn(shown, isPlain(saved) ? "" : jsonText((saved as Json) ?? ""));
    } else if (Array.isArray(shown)) {
      const real: unknown[] = Array.isArray(saved) ? saved : [];
      const known = yield* setOf(real, this.#ids.of);
      for (const [i, element] of shown.entries()) {
        if (real.length === shown.length || !known.has(this.#ids.of(element))) yield* this.#learn(element, real[i]);
      }
    } else if (isRecord(shown)) {
      const { realKeys, unshown } = yield* pairKeys(shown, isRecord(saved) ? saved : {});
      for (const key of Object.keys(shown)) {
        const real = realKeys.get(key);
        // A field that a hook has only added, such as a preview, stands for nothing.
        if (real === undefined && unshown.length === 0 && isRecord(saved)) continue;
        yield* this.#learn(key, real);
        yield* this.#learn(shown[key], childOf(saved, real));
      }
    }
  }

  *#merge(sent: Json, was: Versions, path: Path): Steps<Json | undefined> {
    if (isStepDue()) yield;
    if (this.#isSame(sent, was.shown)) return this.#keep(was, path);
    const { shown, saved } = was;
    if (Array.isArray(sent)) {
      const isAligned = Array.isArray(shown) && Array.isArray(saved) && shown.length === saved.length;
      return yield* this.#mergeArray(sent, isAligned ? was : { shown: [], saved: [] }, path);
    }
    if (isRecord(sent)) {
      return yield* this.#mergeObject(sent, isRecord(shown) && isRecord(saved) ? was : { shown: {}, saved: {} }, path);
    }
    if (typeof sent === "string" && (yield* this.standIns.areIn(sent))) throw new BadEdit(path, HOLDS_STAND_IN);
    return sent;
  }

  /** For a value that was sent back as it was shown: the schema is given what it was given before. */
  #keep({ given, saved, again, isGuess }: Versions, path: Path): Json | undefined {
    if (!this.#isSame(again, saved)) this.unrepeatable.push({ path, saved });
    else if (isGuess || (given !== undefined && !this.#isSame(given, saved))) this.transformed.push({ path, saved });
    return given as Json | undefined;
  }

  *#mergeObject(sent: JsonObject, versions: Versions, path: Path): Steps<JsonObject> {
    const was = isRecord(versions.given) ? versions : { ...versions, given: versions.saved, isGuess: true };
    const { shown, saved, given } = was as Record<"shown" | "saved" | "given", JsonObject>;
    const { realKeys, unshown } = yield* pairKeys(shown, saved);
    const merged: JsonObject = {};
    const put = (key: string, value: Json | undefined) => value === undefined || setKey(merged, key, value);

    // The decider never saw what the schema renamed or a hook left out, and so did not remove it.
    yield* mapInSteps(Object.keys(given), (key) => Object.hasOwn(saved, key) || put(key, given[key]));
    yield* mapInSteps(unshown, (key) => Object.hasOwn(sent, key) || put(key, this.#keep(at(was, key), [...path, key])));
    yield* mapInSteps(Object.keys(shown), (key) => {
      if (realKeys.has(key)) return;
      const isUntouched = Object.hasOwn(sent, key) ? this.#isSame(sent[key], shown[key]) : unshown.length === 0;
      if (!isUntouched) throw new BadEdit([...path, key], NOT_AN_ARGUMENT);
    });

    for (const key of Object.keys(sent)) {
      const isNew = !Object.hasOwn(shown, key);
      const real = isNew ? key : realKeys.get(key);
      if (real === undefined) continue;
      const [value, place] = [sent[key] as Json, [...path, real]];
      if (isNew && (yield* this.standIns.areIn(key))) throw new BadEdit(place, HOLDS_STAND_IN);
      const child = isNew ? {} : at(was, real, key);
      put(real, yield* this.#merge(value, child, place));
      if (!this.#isSame(value, child.shown)) this.changed.push({ path: place, saved: child.saved, parent: merged });
    }
    return merged;
  }

  *#mergeArray(sent: Json[], versions: Versions, path: Path): Steps<Json[]> {
    const { shown, saved } = versions as Record<"shown" | "saved", Json[]>;
    const given: unknown[] = Array.isArray(versions.given) ? versions.given : [];
    // A schema that only sorts or filters has left each element as it was given, but not where it was.
    const givenIds = yield* setOf(given, this.#ids.of);
    const isAsGiven = (yield* mapInSteps(saved, (element) => givenIds.has(this.#ids.of(element)))).every(Boolean);
    let was = versions;
    if (isAsGiven) was = { ...versions, given: saved };
    else if (given.length !== saved.length) was = { ...versions, given: saved, isGuess: true };

    const origins = yield* this.#findUnchanged(sent, shown, saved, path);
    yield* this.#findChanged(sent, shown, origins);
    return yield* mapEach(sent, (element, i) => {
      const origin = origins[i];
      return this.#merge(element, origin === undefined ? {} : at(was, origin), [...path, i]) as Steps<Json>;
    });
  }

  /** For each element that is sent back as it was shown, where it stood. */
  *#findUnchanged(sent: Json[], shown: Json[], saved: Json[], path: Path): Steps<(number | undefined)[]> {
    const origins = new Array<number | undefined>(sent.length);
    const before = yield* this.#placesOf(shown);
    for (const [id, places] of yield* this.#placesOf(sent)) {
      const from = before.get(id);
      if (!from) continue;
      const [first] = from as [number];
      // Elements that were shown alike may hide different values, and then only their order or place tells them apart.
      const areAlike = from.every((i) => this.#isSame(saved[i], saved[first]));
      const mayRepeat = areAlike && this.#ids.of(saved[first]) === id;
      const isInOrder = mayRepeat || places.length === from.length || (areAlike && places.length < from.length);
      yield* mapInSteps(places, (place, n) => {
        const hasStayed = sent.length === shown.length && this.#ids.of(shown[place]) === id;
        if (!isInOrder && !hasStayed) throw new BadEdit([...path, place], UNCLEAR);
        origins[place] = isInOrder ? (from[n] ?? first) : place;
      });
    }
    return origins;
  }

  *#placesOf(elements: readonly Json[]): Steps<Map<number, number[]>> {
    const places = new Map<number, number[]>();
    yield* mapInSteps(
      elements,
      (element, i) => places.get(this.#ids.of(element))?.push(i) ?? places.set(this.#ids.of(element), [i]),
    );
    return places;
  }

  /**
   * Adds where each changed element stood. It is known by the texts that only one element had, such as a name, or else by
   * its place in a list of the same length. One that has the texts of two is taken as new, and so gets no hidden value.
   */
  *#findChanged(sent: Json[], shown: Json[], origins: (number | undefined)[]): Steps<void> {
    const textsOf = (element: Json) =>
      Object.entries(isPlain(element) ? element : {}).flatMap(([key, value]) =>
        typeof value === "string" ? `${this.#ids.of(value)} ${key}` : [],
      );
    const owners = new Map<string, number | undefined>();
    yield* mapInSteps(shown, (element, i) => {
      for (const text of textsOf(element)) owners.set(text, owners.has(text) ? undefined : i);
    });
    const unchanged = yield* setOf(origins, (origin) => origin);
    const taken = new Set<number | undefined>();
    const take = (place: number, origin: number | undefined) => {
      if (!unchanged.has(origin) && !taken.has(origin)) origins[place] = origin;
      taken.add(origin);
    };
    const nameless: number[] = [];
    yield* mapInSteps(sent, (element, place) => {
      if (origins[place] !== undefined) return;
      const named = new Set(textsOf(element).flatMap((text) => owners.get(text) ?? []));
      const free = [...named].filter((origin) => !unchanged.has(origin));
      if (free.length === 0) nameless.push(place);
      else if (free.length === 1) take(place, free[0]);
    });
    if (sent.length === shown.length) yield* mapInSteps(nameless, (place) => take(place, place));
  }
}

function* setOf<T, U>(items: readonly T[], map: (item: T) => U): Steps<Set<U>> {
  const set = new Set<U>();
  yield* mapInSteps(items, (item) => set.add(map(item)));
  return set;
}

export function childOf(parent: unknown, key: string | number | undefined): unknown {
  return key !== undefined && isPlain(parent) && Object.hasOwn(parent, key) ? parent[key] : undefined;
}

/** The versions of one field or element. */
function at({ given, saved, shown, again, isGuess }: Versions, key: string | number, shownKey = key): Versions {
  return {
    given: childOf(given, key),
    saved: childOf(saved, key),
    shown: childOf(shown, shownKey),
    again: childOf(again, key),
    isGuess,
  };
}

/** The real key of each that was shown, and the real keys that were not shown. Filters keep keys in order. */
function* pairKeys(shown: object, saved: object): Steps<{ realKeys: Map<string, string>; unshown: string[] }> {
  const realKeys = new Map<string, string>();
  const [made, unshown]: [string[], string[]] = [[], []];
  yield* mapInSteps(Object.keys(shown), (key) => (Object.hasOwn(saved, key) ? realKeys.set(key, key) : made.push(key)));
  yield* mapInSteps(Object.keys(saved), (key) => Object.hasOwn(shown, key) || unshown.push(key));
  if (made.length !== unshown.length) return { realKeys, unshown };
  yield* mapInSteps(made, (key, i) => realKeys.set(key, unshown[i] as string));
  return { realKeys, unshown: [] };
}

/** Numbers values so that equal ones have the same number, and a comparison at any depth costs nothing more. */
class ValueIds {
  /** Scalars by value, and arrays and objects by identity. */
  readonly #ids = new Map<unknown, number>();
  readonly #shapes = new Map<string, number>();
  #count = 0;

  /** An array or an object must have been added. */
  readonly of = (value: unknown): number => {
    if (!this.#ids.has(value)) this.#ids.set(value, this.#count++);
    return this.#ids.get(value) as number;
  };

  *add(value: unknown): Steps<number> {
    if (isStepDue()) yield;
    if (!isPlain(value) || this.#ids.has(value)) return this.of(value);
    const parts: (string | number)[] = [];
    if (Array.isArray(value)) for (const element of value) parts.push(yield* this.add(element));
    else for (const key of Object.keys(value)) parts.push(`${this.of(key)}:${yield* this.add(value[key])}`);
    const shape = Array.isArray(value) ? `[${parts}` : `{${parts.sort()}`;
    const id = this.#shapes.get(shape) ?? this.#count++;
    this.#shapes.set(shape, id);
    this.#ids.set(value, id);
    return id;
  }
}

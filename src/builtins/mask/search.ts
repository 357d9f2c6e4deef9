import type { Pacer, TextSpan } from "../../kit.ts";
import { MAX_NOTED_LENGTH, type Notebook, NoteKind, type Notes } from "../detector/notes.ts";
import type { KnownValues, Occurrence } from "./known-values.ts";

/** The number that stands for a set of known values, noted on its entries; and its entries, noted on that number. */
const numbers = new NoteKind<number>();
const entriesOfSet = new NoteKind<ReadonlySet<string>>();
let sets = 0;
const ENTRY_BYTES = 64;

/** Where the values of the last set that a text was searched for stand in it. */
const results = new NoteKind<{ set: number; spans: readonly TextSpan[] }>();
const SPAN_BYTES = 48;
/** A longer list could not be read back in one piece. */
export const MAX_NOTED_SPANS = 1024;

/** The engine finds a short string some 25 times as fast as `KnownValues` finds all, so with more it would gain nothing. */
const MAX_PROBES = 24;
const PROBE_LENGTH = 16;

/**
 * Searches texts for the values that are known now. What an earlier run found in a text still holds unless a value which
 * that run did not know stands in it, so one new value does not have the whole history searched again.
 */
export class CachedSearch {
  readonly #known: KnownValues;
  readonly #notebook: Notebook;
  /** Undefined if there are too many values to note. */
  readonly #set: { number: number; entries: Map<string, string | undefined> } | undefined;
  readonly #probes = new Map<number, string[] | undefined>();

  constructor(known: KnownValues, notebook: Notebook) {
    this.#known = known;
    this.#notebook = notebook;
    const entries = known.entries(MAX_NOTED_LENGTH / 8);
    if (!entries) return;
    const notes = notebook([...entries.keys()].join(" "));
    const number = numbers.get(notes) ?? numbers.set(notes, ++sets, 0);
    const own = notebook(String(number));
    if (!entriesOfSet.get(own))
      entriesOfSet.set(own, new Set(entries.keys()), 2 * notes.text.length + ENTRY_BYTES * entries.size);
    this.#set = { number, entries };
  }

  /** Where the values stand in a text, if its notes can tell. */
  recall(notes: Notes): Occurrence[] | undefined {
    const last = results.get(notes);
    if (!last || !this.#set) return undefined;
    const { text } = notes;
    if (last.set !== this.#set.number) {
      if (!this.#probes.has(last.set)) this.#probes.set(last.set, this.#probesSince(last.set));
      if (this.#probes.get(last.set)?.some((probe) => text.includes(probe)) ?? true) return undefined;
    }
    const occurrences: Occurrence[] = [];
    for (const { start, end } of last.spans) {
      const known = this.#known.get(text.slice(start, end));
      if (!known) return undefined;
      occurrences.push({ known, start, end });
    }
    last.set = this.#set.number;
    return occurrences;
  }

  async find(notes: Notes, pace: Pacer): Promise<Occurrence[]> {
    const occurrences = await this.#known.find(notes.text, pace);
    if (this.#set && occurrences.length <= MAX_NOTED_SPANS) {
      const spans = occurrences.map(({ start, end }) => ({ start, end }));
      results.set(notes, { set: this.#set.number, spans }, SPAN_BYTES * spans.length);
    }
    return occurrences;
  }

  /** How each value begins that an earlier set lacks. Undefined if that cannot be told, or there are too many. */
  #probesSince(earlier: number): string[] | undefined {
    const had = entriesOfSet.get(this.#notebook(String(earlier)));
    if (!had) return undefined;
    const probes = new Set<string>();
    for (const [entry, value] of this.#set?.entries ?? []) {
      if (had.has(entry)) continue;
      if (value === undefined || probes.add(value.slice(0, PROBE_LENGTH)).size > MAX_PROBES) return undefined;
    }
    return [...probes];
  }
}

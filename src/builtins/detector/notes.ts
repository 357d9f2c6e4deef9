import type { HookContext } from "../../kit.ts";

// A client that keeps its own history sends all of it with every turn. What was worked out about a text is kept here by
// the text's content, so that a turn costs only its new text. The texts are raw, so they stay in this process's memory,
// apart for each tenant and user, and not for long.

/** There are two generations of notes. When the younger is this large or this old, the older is dropped. */
const GENERATION_BYTES = 32 * 2 ** 20;
const GENERATION_MS = 5 * 60_000;
/** A longer text would push out too many others. */
export const MAX_NOTED_LENGTH: number = 2 ** 20;
/** About what the engine spends on a text's entry, and on each note besides its value. */
const ENTRY_BYTES = 256;
const NOTE_BYTES = 96;
/** A text such as `1` may stand under any number of labels. Past this many notes, the oldest is dropped. */
const MAX_NOTES = 16;
const isWorkerd = globalThis.navigator?.userAgent === "Cloudflare-Workers";

/** All that is noted of one text. */
export interface Notes {
  readonly text: string;
  readonly list: { readonly kind: object; readonly label: string | undefined; value: unknown }[];
  bytes: number;
}

/** By owner, and then by text. */
type Generation = Map<string, Map<string, Notes>>;

let younger: Generation = new Map();
let older: Generation = new Map();
let youngerBytes = 0;
let timer: ReturnType<typeof setTimeout> | undefined;
let dueAt = 0;

function age(): void {
  [older, younger, youngerBytes] = [younger, new Map(), 0];
  clearTimeout(timer);
  timer = undefined;
  if (older.size > 0) ageLater();
}

/** In a Worker the timer dies with the request that set it. */
function ageIfOverdue(): void {
  const lateMs = timer === undefined ? 0 : Date.now() - dueAt;
  if (lateMs > 0) age();
  if (lateMs > GENERATION_MS) age();
}

function ageLater(): void {
  dueAt = Date.now() + GENERATION_MS;
  timer = setTimeout(age, GENERATION_MS);
  (timer as { unref?(): void }).unref?.();
}

/** Gives the notes on a text. They are empty if it has not been met lately. */
export type Notebook = (text: string) => Notes;

/** The notes of one user. If they were shared, how long an answer took could show what another has sent. */
export function notebookOf(auth: HookContext["auth"]): Notebook {
  const notebook = notebooks.get(auth) ?? openNotebook(JSON.stringify([auth.tenant, auth.user]));
  notebooks.set(auth, notebook);
  return notebook;
}

/** A filter is opened for each string of a history, so the notebook is made once for a run. */
const notebooks = new WeakMap<HookContext["auth"], Notebook>();

function openNotebook(owner: string): Notebook {
  if (isWorkerd) ageIfOverdue();
  return (text) => {
    if (text.length > MAX_NOTED_LENGTH) return { text, list: [], bytes: 0 };
    let texts = younger.get(owner);
    let notes = texts?.get(text);
    if (notes) return notes;
    notes = older.get(owner)?.get(text) ?? { text: copyOf(text), list: [], bytes: ENTRY_BYTES + 2 * text.length };
    if (!texts) {
      texts = new Map();
      younger.set(owner, texts);
      youngerBytes += ENTRY_BYTES + 2 * owner.length;
    }
    texts.set(notes.text, notes);
    if (timer === undefined) ageLater();
    spend(notes.bytes);
    return notes;
  };
}

function spend(bytes: number): void {
  youngerBytes += bytes;
  if (youngerBytes > GENERATION_BYTES) age();
}

/** One kind of note. A text may have one of a kind for each label that it stands under. */
export class NoteKind<T> {
  get(notes: Notes, label?: string): T | undefined {
    return this.#find(notes, label)?.value as T | undefined;
  }

  /** `bytes` is about the size of `value`. */
  set(notes: Notes, value: T, bytes: number, label?: string): T {
    const note = this.#find(notes, label);
    if (note) note.value = value;
    else if (notes.list.push({ kind: this, label: label && copyOf(label), value }) > MAX_NOTES) notes.list.shift();
    const size = NOTE_BYTES + 2 * (label?.length ?? 0) + bytes;
    notes.bytes += size;
    spend(size);
    return value;
  }

  #find({ list }: Notes, label: string | undefined): Notes["list"][number] | undefined {
    for (const note of list) if (note.kind === this && note.label === label) return note;
    return undefined;
  }
}

/** A text may be a slice of a far longer one, which must not be kept alive with it. */
function copyOf(text: string): string {
  return ` ${text}`.slice(1);
}

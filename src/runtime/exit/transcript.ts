import { type DeltaEvent, isDelta, type RunEvent } from "../../schema/events.ts";
import { itemId } from "../../schema/ids.ts";
import type { Item } from "../../schema/runs.ts";
import { TextBuilder } from "../../util/large-text.ts";
import type { Draft, TranscriptEntry } from "../run/state.ts";
import type { ItemBody } from "../threads/chunks.ts";

export interface TranscriptOptions {
  /** What a resumed run had stored, and what it was withholding. */
  items?: readonly Item[];
  draft?: Draft | null;
  answer?: string;
  /** Nothing is stored until it is accepted. For a blocking run whose answer a hook may yet turn down. */
  withhold?: boolean;
}

/** Folds a run's published events into its items and its answer. Nothing else makes either. */
export class Transcript {
  readonly #runId: string;
  readonly #withhold: boolean;
  #entries: TranscriptEntry[] = [];
  #block: (Pick<DeltaEvent, "type" | "id"> & { deltas: TextBuilder }) | undefined;
  #answer: string;
  /** How many entries may be stored, and how many of those `take` has already given out. */
  #accepted = 0;
  #taken = 0;
  /** A resumable run stores an entry only with a checkpoint that knows of it. */
  #settled = Number.POSITIVE_INFINITY;
  /** How many entries `newItems` has given out. */
  #noted: number;

  constructor(runId: string, { items = [], draft, answer = "", withhold = false }: TranscriptOptions) {
    this.#runId = runId;
    this.#withhold = withhold;
    this.#answer = draft?.answer ?? answer;
    this.addStored(items);
    for (const entry of draft?.items ?? []) this.#entries.push(entry);
    this.#noted = this.#entries.length;
  }

  /** The finished items. A block that is still growing is not among them. */
  get entries(): readonly TranscriptEntry[] {
    return this.#entries;
  }

  get answer(): string {
    return this.#block?.type === "text.delta" ? this.#answer + this.#block.deltas.text : this.#answer;
  }

  get draft(): Draft | null {
    return this.#withhold ? { items: this.#entries.slice(this.#accepted), answer: this.answer } : null;
  }

  visibleItems(): Item[] {
    const items: Item[] = [];
    for (const { item, hidden } of this.#entries.slice(0, this.#storable)) if (!hidden) items.push(item);
    return items;
  }

  /** Items that reach the store some other way. They come before any event. */
  addStored(items: readonly Item[]): void {
    for (const item of items) this.#entries.push({ item, hidden: false });
    this.#accepted = this.#taken = this.#entries.length;
  }

  /** Items of input that has joined the run. They are stored whatever becomes of its answer. */
  addInput(entries: readonly TranscriptEntry[]): void {
    this.endBlock();
    for (const entry of entries) this.#entries.push(entry);
    this.#accepted = this.#entries.length;
  }

  add(event: RunEvent, hidden: boolean): void {
    if (isDelta(event)) {
      if (this.#block?.id !== event.id) this.endBlock();
      this.#block ??= { type: event.type, id: event.id, deltas: new TextBuilder() };
      this.#block.deltas.add(event.text);
      return;
    }
    if (endsBlock(event)) this.endBlock();
    if (event.type === "tool.call") {
      const { callId, name, input } = event;
      this.#push(`c${callId}`, { type: "tool_call", callId, name, input }, hidden);
    } else if (event.type === "tool.result") {
      const { callId, name, status, output, editedInput, pendingRunId } = event;
      const more = { ...(editedInput !== undefined && { editedInput }), ...(pendingRunId && { pendingRunId }) };
      this.#push(`r${callId}`, { type: "tool_result", callId, name, status, output, ...more }, hidden);
    }
  }

  endBlock(): void {
    if (!this.#block) return;
    const { type, id, deltas } = this.#block;
    const { text } = deltas;
    this.#answer = this.answer;
    this.#block = undefined;
    this.#push(id, type === "text.delta" ? { type: "message", role: "assistant", text } : { type: "reasoning", text });
  }

  /** Lets the items so far be stored, and begins a new answer. */
  accept(): void {
    this.endBlock();
    this.#answer = "";
    this.#accepted = this.#entries.length;
  }

  /** Begins the answer afresh. If it was being withheld, says so and forgets what the model said and thought. */
  discard(): boolean {
    this.endBlock();
    this.#answer = "";
    if (this.#withhold) this.#entries = this.#entries.filter(({ item }, i) => i < this.#accepted || "callId" in item);
    return this.#withhold;
  }

  /** For a run that has aborted: accepts as much as may be shown, and gives the answer that is in it. */
  abandon(): string {
    if (this.#withhold) this.discard();
    this.endBlock();
    this.#accepted = this.#entries.length;
    return this.#answer;
  }

  /** The items that were finished since this was last asked, those that are hidden or withheld too. */
  newItems(): Item[] {
    const entries = this.#entries.slice(this.#noted);
    this.#noted = this.#entries.length;
    return entries.map(({ item }) => item);
  }

  /** From now on, `take` goes no further than this was last called. */
  settle(): void {
    this.#settled = this.#storable;
  }

  /** The items that may be stored and have not been taken yet, if there are any. */
  take(): TranscriptEntry[] | undefined {
    const end = Math.min(this.#storable, this.#settled);
    if (end <= this.#taken) return undefined;
    const items = this.#entries.slice(this.#taken, end);
    this.#taken += items.length;
    return items;
  }

  get #storable(): number {
    return this.#withhold ? this.#accepted : this.#entries.length;
  }

  #push(part: string, body: ItemBody, hidden = false): void {
    const item = { id: itemId(this.#runId, part), runId: this.#runId, createdAt: new Date().toISOString(), ...body };
    this.#entries.push({ item, hidden });
  }
}

/** Whether an event other than a delta ends the block before it. These two can arrive in the middle of one. */
export function endsBlock(event: RunEvent): boolean {
  return event.type !== "custom" && event.type !== "tool.delta";
}

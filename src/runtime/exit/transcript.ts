import { type DeltaEvent, isDelta, type RunEvent } from "../../schema/events.ts";
import type { InputMessage } from "../../schema/requests.ts";
import type { Item } from "../../schema/runs.ts";
import type { StoredItem } from "../../store/store.ts";
import { itemId } from "../run/ids.ts";

type ItemBody = Item extends infer Each
  ? Each extends Item
    ? Omit<Each, "id" | "runId" | "createdAt">
    : never
  : never;

export interface TranscriptOptions {
  /** What a run had when it paused. */
  items?: readonly Item[];
  answer?: string;
  /** Nothing is stored until it is accepted. For a blocking run whose answer a hook may yet turn down. */
  withhold?: boolean;
}

/** Folds a run's published events into its items and its answer. Nothing else makes either. */
export class Transcript {
  readonly #runId: string;
  #entries: StoredItem[];
  #block: Pick<DeltaEvent, "type" | "id" | "text"> | undefined;
  #answer: string;
  readonly #withhold: boolean;
  #accepted: number;
  #taken: number;

  constructor(runId: string, { items = [], answer = "", withhold = false }: TranscriptOptions) {
    this.#runId = runId;
    this.#entries = items.map((item) => ({ item, hidden: false }));
    this.#answer = answer;
    this.#withhold = withhold;
    this.#accepted = this.#taken = items.length;
  }

  /** The finished items. A block that is still growing is not among them. */
  get entries(): readonly StoredItem[] {
    return this.#entries;
  }

  /** The text published since `beginAnswer`. */
  get answer(): string {
    return this.#block?.type === "text.delta" ? this.#answer + this.#block.text : this.#answer;
  }

  visibleItems(): Item[] {
    return this.#entries.filter(({ hidden }) => !hidden).map(({ item }) => item);
  }

  addInput({ role, content }: InputMessage): Item {
    return this.#push(`in${this.#entries.length + 1}`, { type: "message", role, text: content });
  }

  add(event: RunEvent, hidden: boolean): void {
    if (isDelta(event)) {
      if (this.#block?.id !== event.id) this.endBlock();
      this.#block ??= { type: event.type, id: event.id, text: "" };
      this.#block.text += event.text;
      return;
    }
    if (endsBlock(event)) this.endBlock();
    if (event.type === "tool.call") {
      const { callId, name, input } = event;
      this.#push(`c${callId}`, { type: "tool_call", callId, name, input }, hidden);
    } else if (event.type === "tool.result") {
      const { callId, name, status, output } = event;
      this.#push(`r${callId}`, { type: "tool_result", callId, name, status, output }, hidden);
    }
  }

  endBlock(): void {
    if (!this.#block) return;
    const { type, id, text } = this.#block;
    this.#answer = this.answer;
    this.#block = undefined;
    this.#push(id, type === "text.delta" ? { type: "message", role: "assistant", text } : { type: "reasoning", text });
  }

  beginAnswer(): void {
    this.endBlock();
    this.#answer = "";
  }

  /** Lets the items so far be stored. */
  accept(): void {
    this.#accepted = this.#entries.length;
  }

  /** Starts the answer afresh. If it was being withheld, says so and forgets what the model said and thought. */
  reject(): boolean {
    this.beginAnswer();
    if (this.#withhold) this.#entries = this.#entries.filter(({ item }, i) => i < this.#accepted || "callId" in item);
    return this.#withhold;
  }

  /** For a run that has stopped early: gives as much of its answer as may be shown. */
  abandon(): string {
    if (this.#withhold) this.reject();
    this.endBlock();
    return this.#answer;
  }

  /** The items that may be stored and have not been taken yet, if there are any. */
  take(): StoredItem[] | undefined {
    if (!this.#withhold) this.accept();
    if (this.#taken === this.#accepted) return undefined;
    const items = this.#entries.slice(this.#taken, this.#accepted);
    this.#taken = this.#accepted;
    return items;
  }

  #push(part: string, body: ItemBody, hidden = false): Item {
    const item = { id: itemId(this.#runId, part), runId: this.#runId, createdAt: new Date().toISOString(), ...body };
    this.#entries.push({ item, hidden });
    return item;
  }
}

/** Whether an event other than a delta ends the block before it. These two can arrive in the middle of one. */
export function endsBlock(event: RunEvent): boolean {
  return event.type !== "custom" && event.type !== "tool.delta";
}

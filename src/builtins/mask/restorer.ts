import type { Json, JsonObject, ModelEvent, Pacer } from "../../kit.ts";
import { SLICE_LENGTH } from "../detector/detector.ts";
import { beginsWord, escapeJson, LOOK_BEHIND, unescapeJson } from "../spellings.ts";
import type { KnownValue } from "./known-values.ts";
import { ArgumentReader, JsonDepth } from "./layout.ts";
import type { RestoredArguments } from "./mask.ts";
import { ESCAPE, type Escaping, type Placeholders, type Spelled, UNDECIDED } from "./placeholders.ts";

/** What a placeholder stands for. */
export interface Original {
  /** The value as the request spelled it. */
  readonly value: string;
  /** The known values that it is made of, or is a part of. The first gave it its name. */
  readonly sources: readonly KnownValue[];
  /** Where it stood, if it has backslashes, with the shallowest place first. */
  readonly places: readonly JsonPlace[];
}

export interface JsonPlace {
  /** How many strings of JSON it stood in. */
  readonly depth: number;
  /** Whether it began the innermost of them. */
  readonly beginsString: boolean;
  /** What came just before it, as `JsonDepth` gives that. */
  readonly context: string;
}

/** What the restorers of one reply share. */
interface Restoration {
  readonly originals: Placeholders<Original>;
  /** Whether any of them stood escaped in JSON text. If none did, the reply's own nesting need not be followed. */
  readonly hasEscapes: boolean;
  /** Is told of each value as it goes into the reply, and of the escaping that has changed it, if any has. */
  onRestore(original: Original, spelling: string, escaping: Escaping | undefined): void;
  /** Is told of each value that goes into a call of this tool. */
  onRestoreFor(tool: string): void;
}

/** The native fields that quote the request. A hosted tool's call keeps its placeholders, since those are what the tool got. */
const QUOTES_REQUEST = /^(?:cited_text|document_title|stop_sequence|stop_reason|matched_stop)$/;

/** Gives a function that puts the values back into each batch of one reply. `isTyped` says that its text is JSON. */
export function restoreBatches(
  restoration: Restoration,
  isTyped: boolean,
  argumentsOf: (tool: string) => RestoredArguments,
): (batch: readonly ModelEvent[]) => ModelEvent[] {
  const starts = restoration.originals.starts();
  const open = (format: Format, call?: RestoredCall) => new Restorer(restoration, starts, format, call);
  const prose = { text: open(isTyped ? "json" : "prose"), reasoning: open("prose") };
  const calls: (Restorer | undefined)[] = [];
  let last: keyof typeof prose | undefined;
  /** The ends and starts of blocks that wait `at` places in the held text, since a placeholder may span them. */
  const edges: { edge: ModelEvent; at: number }[] = [];

  function say(events: ModelEvent[], type: keyof typeof prose, text: string): void {
    if (text !== "") events.push({ type, text });
  }

  /** What was held stays in its block, unless it proves to be the start of a placeholder. */
  function sayAcross(events: ModelEvent[], held: string, text: string): void {
    let from = 0;
    for (const { edge, at } of edges.splice(0)) {
      const to = text.startsWith(held.slice(0, at)) ? at : from;
      say(events, "text", text.slice(from, to));
      events.push(edge);
      from = to;
    }
    say(events, "text", text.slice(from));
  }

  function restoreWhole(text: string): string {
    const restorer = open("prose");
    return restorer.push(text) + restorer.flush();
  }

  function restoreQuotes(value: Json, key = ""): Json {
    if (typeof value === "string") return QUOTES_REQUEST.test(key) ? restoreWhole(value) : value;
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => restoreQuotes(item));
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, restoreQuotes(item, name)]));
  }

  return (batch) => {
    // Nearly every batch is one more delta of the answer, with no placeholder in it.
    const only = batch.length === 1 ? batch[0] : undefined;
    if (only?.type === "text" && last === "text" && edges.length === 0) {
      const text = prose.text.push(only.text);
      return text === "" ? [] : [text === only.text ? only : { type: "text", text }];
    }
    const events: ModelEvent[] = [];
    for (const event of batch) {
      const { held } = prose.text;
      if (event.type === "native" && event.of === "text" && held !== "") {
        edges.push({ edge: { ...event, fields: restoreQuotes(event.fields) as JsonObject }, at: held.length });
      } else if (event.type === "text" && edges.length > 0) {
        const text = prose.text.push(event.text);
        if (text !== "") sayAcross(events, held, text);
      } else if (event.type === "text" || event.type === "reasoning") {
        // Text is not flushed for reasoning, which may fall in the middle of a placeholder.
        if (event.type === "text" && last === "reasoning") say(events, last, prose.reasoning.flush());
        last = event.type;
        say(events, last, prose[last].push(event.text));
      } else if (event.type === "arguments") {
        events.push({ ...event, text: calls[event.index]?.push(event.text) ?? event.text });
      } else {
        say(events, "reasoning", prose.reasoning.flush());
        sayAcross(events, held, prose.text.flush());
        if (event.type === "call") {
          const call = { tool: event.name, only: argumentsOf(event.name) };
          const getsAny = call.only === "all" || call.only.length > 0;
          calls.push(getsAny ? open(event.freeform ? "freeform" : "json", call) : undefined);
        } else if (event.type === "finish") {
          for (const [index, call] of calls.entries()) {
            const text = call?.flush();
            if (text) events.push({ type: "arguments", index, text });
          }
        }
        // The provider names a stop sequence as it was sent, which is masked.
        if (event.type === "finish" && event.stopSequence) {
          events.push({ ...event, stopSequence: restoreWhole(event.stopSequence) });
        } else if (event.type === "native" && (event.of === "text" || event.of === "reply")) {
          events.push({ ...event, fields: restoreQuotes(event.fields) as JsonObject });
        } else events.push(event);
      }
    }
    return events;
  };
}

/** Whether a batch is too much to restore in one piece. */
export function isLong(batch: readonly ModelEvent[]): boolean {
  let length = 0;
  for (const event of batch) length += "text" in event ? event.text.length + 1 : 1;
  return length > 4 * SLICE_LENGTH;
}

/** Gives what `restore` would make of a batch, with turns for other requests. A long delta stays one delta. */
export async function restoreInSlices(
  restore: (batch: readonly ModelEvent[]) => ModelEvent[],
  batch: readonly ModelEvent[],
  pace: Pacer,
): Promise<ModelEvent[]> {
  const events: ModelEvent[] = [];
  for (const event of batch) {
    if ("text" in event && event.text.length > SLICE_LENGTH) {
      let text = "";
      for (let at = 0; at < event.text.length; at += SLICE_LENGTH) {
        for (const piece of restore([{ ...event, text: event.text.slice(at, at + SLICE_LENGTH) }])) {
          if (piece.type === event.type) text += piece.text;
          else {
            // What came before it was held from an earlier block.
            if (text !== "") events.push({ ...event, text });
            events.push(piece);
            text = "";
          }
        }
        await pace();
      }
      if (text !== "") events.push({ ...event, text });
    } else for (const piece of restore([event])) events.push(piece);
    const turn = pace();
    if (turn) await turn;
  }
  return events;
}

/** The characters that a placeholder may be spelled with, as far as the longest one reaches. */
const SPELLING = /[\w<>&#;%\\]{0,160}/y;
/** The same in JSON, where any of them may be escaped: servers written in Go send `<` as `\u003c`. */
const SPELLING_IN_JSON = /(?:[\w<>&#;%]|\\\\|\\u00[2-7][\dA-Fa-f]){0,160}/y;
const UNFINISHED_ESCAPE = /(?:\\(?:u[\dA-Fa-f]{0,3})?)?$/y;

/** Free-form input is one string of JSON. Its language is unknown, so a value goes into it exactly as it was found. */
type Format = "prose" | "json" | "freeform";

interface RestoredCall {
  readonly tool: string;
  readonly only: RestoredArguments;
}

/** Replaces the placeholders in one stream of prose or of JSON. It holds back only what could still become one. */
class Restorer {
  readonly #restoration: Restoration;
  readonly #starts: RegExp;
  readonly #isJson: boolean;
  readonly #isFreeform: boolean;
  readonly #nesting: JsonDepth | undefined;
  readonly #call: RestoredCall | undefined;
  /** It reads the restored text, so that it agrees with whoever parses that. */
  readonly #arguments: ArgumentReader | undefined;
  #held = "";
  /** The end of the text before `#held`: all of it, or `LOOK_BEHIND` characters at least. */
  #behind = "";

  constructor(restoration: Restoration, starts: RegExp, format: Format, call: RestoredCall | undefined) {
    this.#call = call;
    this.#arguments = call && call.only !== "all" ? new ArgumentReader() : undefined;
    this.#restoration = restoration;
    this.#starts = starts;
    this.#isJson = format !== "prose";
    this.#isFreeform = format === "freeform";
    this.#nesting = restoration.hasEscapes && !this.#isFreeform ? new JsonDepth() : undefined;
  }

  get held(): string {
    return this.#held;
  }

  push(delta: string): string {
    if (this.#held !== "") return this.#restore(this.#held + delta, true);
    this.#starts.lastIndex = 0;
    if (this.#starts.test(delta)) return this.#restore(delta, true);
    this.#nesting?.read(delta);
    this.#arguments?.read(delta);
    this.#pass(delta);
    return delta;
  }

  flush(): string {
    const rest = this.#held && this.#restore(this.#held, false);
    this.#behind = "";
    return rest;
  }

  #pass(text: string): void {
    this.#behind = text.length >= LOOK_BEHIND ? text : this.#behind.slice(-LOOK_BEHIND) + text;
  }

  #restore(text: string, isOpen: boolean): string {
    const starts = this.#starts;
    let output = "";
    let from = 0;
    let to = text.length;
    for (starts.lastIndex = 0; starts.test(text); ) {
      const start = starts.lastIndex - 1;
      const found = this.#read(text, start, isOpen);
      if (found === UNDECIDED) {
        to = start;
        break;
      }
      if (found) {
        const before = text.slice(from, start);
        from = start + found.length;
        const placeholder = text.slice(start, from);
        this.#nesting?.read(before);
        this.#arguments?.read(before);
        const written = this.#mayRestore() ? this.#spell(found) : placeholder;
        this.#nesting?.read(placeholder);
        this.#arguments?.read(written);
        output += before + written;
      }
      starts.lastIndex = found ? from : this.#skip(text, start, 1);
    }
    const rest = text.slice(from, to);
    this.#nesting?.read(rest);
    this.#arguments?.read(rest);
    this.#pass(text.slice(0, to));
    this.#held = text.slice(to);
    return output + rest;
  }

  #mayRestore(): boolean {
    const only = this.#call?.only ?? "all";
    const current = this.#arguments?.current;
    return only === "all" || (current !== undefined && only.includes(current));
  }

  #read(text: string, start: number, isOpen: boolean): Spelled<Original> | typeof UNDECIDED | undefined {
    // Without this rule, the last letter of every word such as "the" would be held back.
    const first = text.charAt(start);
    if (first >= "a" && first <= "z" && !this.#beginsWord(text, start)) return undefined;
    const spelling = this.#isJson ? SPELLING_IN_JSON : SPELLING;
    spelling.lastIndex = start;
    spelling.test(text);
    const written = text.slice(start, spelling.lastIndex);
    UNFINISHED_ESCAPE.lastIndex = spelling.lastIndex;
    const mayGoOn = isOpen && UNFINISHED_ESCAPE.test(text);
    const found = this.#restoration.originals.read(this.#isJson ? unescapeJson(written) : written, mayGoOn);
    return typeof found === "object" ? { ...found, length: this.#skip(text, start, found.length) - start } : found;
  }

  #beginsWord(text: string, at: number): boolean {
    if (at >= LOOK_BEHIND || text.startsWith(" ")) return beginsWord(text, at);
    const behind = this.#behind.slice(-LOOK_BEHIND);
    return beginsWord(behind + text, behind.length + at);
  }

  /** The position `count` characters on from `start`. In JSON an escape is one character. */
  #skip(text: string, start: number, count: number): number {
    if (!this.#isJson) return start + count;
    let at = start;
    for (let i = 0; i < count; i++) at += text[at] !== "\\" ? 1 : text[at + 1] === "u" ? 6 : 2;
    return at;
  }

  /** Writes a value as its placeholder was written, and with the escapes that suit the place where it now stands. */
  #spell({ meaning: original, escaping }: Spelled<Original>): string {
    const { value, sources, places } = original;
    if (this.#call) this.#restoration.onRestoreFor(this.#call.tool);
    if (this.#isFreeform) {
      this.#restoration.onRestore(original, value, undefined);
      return escapeJson(value);
    }
    const place = copiedFrom(places, this.#nesting?.context ?? "");
    const depth = place?.depth ?? 0;
    // Brackets that are escaped as in JSON show that the model is writing a string of JSON.
    const kept = Math.min(depth, Math.max(this.#depthFor(place), Number(escaping === "json")));
    let spelling = unescapeJson(value, depth - kept);
    let applied: Escaping | undefined;
    if (escaping && escaping !== sources[0]?.traits.escaping && !(escaping === "json" && kept > 0)) {
      const plain = unescapeJson(value, depth);
      const escaped = ESCAPE[escaping](plain);
      if (escaped !== plain) [spelling, applied] = [escapeJson(escaped, kept), escaping];
    }
    this.#restoration.onRestore(original, spelling, applied);
    return this.#isJson ? escapeJson(spelling) : spelling;
  }

  /** How many strings of JSON the model has open. A value that began one is in another directly after any quote. */
  #depthFor(place: JsonPlace | undefined): number {
    if (!this.#nesting || !place) return 0;
    const { depth, quoteDepth } = this.#nesting;
    const written = quoteDepth === undefined ? depth : quoteDepth + Number(place.beginsString);
    return Math.max(written - Number(this.#isJson), 0);
  }
}

/** Two contexts may have this many last characters in common by chance. */
const CHANCE_MATCH = 1;

/**
 * One spelling may stand at several depths. The model is copying the place that follows the same text as it has just
 * written. If there is none, the shallowest is taken, so that the value keeps any escape that may be its own.
 */
function copiedFrom(places: readonly JsonPlace[], written: string): JsonPlace | undefined {
  let [best, longest] = [places[0], CHANCE_MATCH];
  for (const place of places) {
    let common = 0;
    while (common < written.length && place.context.at(-1 - common) === written.at(-1 - common)) common++;
    if (common > longest) [best, longest] = [place, common];
  }
  return best;
}

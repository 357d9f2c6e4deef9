import {
  type Block,
  createPacer,
  type HookContext,
  isTextFile,
  type Json,
  type ModelEvent,
  type ModelReply,
  type ModelRequest,
  mapRequestText,
  type NextModelCall,
  type Pacer,
  type TextSpan,
} from "../../kit.ts";
import { isHighSurrogate, isLowSurrogate } from "../common.ts";
import { listedForms, type Match, SLICE_LENGTH, valueId } from "../detector/detector.ts";
import { type Notebook, NoteKind, type Notes, notebookOf } from "../detector/notes.ts";
import { MIN_LENGTH_INSIDE_A_WORD, spellings, unescapedForms, unescapeJson } from "../spellings.ts";
import { type KnownValue, KnownValues, mergeTraits, type Occurrence, type Traits } from "./known-values.ts";
import { beginsLikeJson, firstJsonLine, JsonDepth, splitLines } from "./layout.ts";
import type { MaskSettings } from "./mask.ts";
import { createSigner, Memory } from "./memory.ts";
import {
  createSubstitutes,
  ESCAPE,
  type Escaping,
  looksLikePlaceholder,
  Placeholders,
  type Substitute,
} from "./placeholders.ts";
import { isLong, type JsonPlace, type Original, restoreBatches, restoreInSlices } from "./restorer.ts";
import { CachedSearch, MAX_NOTED_SPANS } from "./search.ts";
import { looksLikeWord } from "./words.ts";

const UNMASKABLE = 'an image or a PDF cannot be masked; mask({ files: "pass" }) sends it to the model as it is';

/** One text under one label, with all that the run has worked out about it. */
interface Passage {
  readonly text: string;
  readonly label: string | undefined;
  /** What earlier runs have worked out. */
  readonly notes: Notes;
  /** What the rules and `detect` found in it. It is unset until the text has been scanned. */
  matches?: Stretch[];
  /** The version of the known values that `masked` and `masks` were made with. */
  version: number;
  masked: string;
  masks: Mask[];
}

/** A part of a text to be masked. A weak word or a line of mere punctuation is masked there, but is no known value. */
interface Stretch extends TextSpan {
  readonly rule: string;
  readonly known: KnownValue | undefined;
}

interface Mask extends Original {
  readonly substitute: Substitute;
  readonly sources: KnownValue[];
  /** Where the placeholder begins in the masked text. */
  readonly at: number;
  readonly places: JsonPlace[];
}

/**
 * Masks the requests of one run, and restores the replies. A request is read twice: first to find values in the texts
 * that are new, and then to replace every known value in all of them, since the last message may give away a value
 * that stands in the first. Both searches leave notes, so a later run repeats neither.
 */
export class Masker {
  readonly #settings: MaskSettings;
  readonly #notebook: Notebook;
  readonly #memory: Memory;
  readonly #known: KnownValues;
  readonly #substitute: (rule: string, value: string) => Substitute;
  readonly #passages = new Map<string | undefined, Map<string, Passage>>();
  readonly #detected = new Map<string, Match[]>();
  /** The values whose other spellings this run has made known. */
  readonly #learnt = new Map<string, KnownValue>();

  static async open(settings: MaskSettings, ctx: HookContext): Promise<Masker> {
    const { tenant, user } = ctx.auth;
    // The memory's key has no user in it, because an admin may carry on another's thread.
    const memoryKey = await ctx.deriveKey("mask", "memory", tenant);
    const placeholderKey = await ctx.deriveKey("mask", "placeholder", tenant, user ?? null);
    return new Masker(settings, notebookOf(ctx.auth), memoryKey, placeholderKey);
  }

  constructor(settings: MaskSettings, notebook: Notebook, memoryKey: Uint8Array, placeholderKey: Uint8Array) {
    this.#settings = settings;
    this.#notebook = notebook;
    this.#memory = new Memory(memoryKey);
    this.#known = this.#memory.known;
    this.#substitute = createSubstitutes(createSigner(placeholderKey));
  }

  /** Gives undefined if the request has nothing to mask, so that the reply does not pass through this hook. */
  async aroundModel(
    request: ModelRequest,
    next: NextModelCall,
    ctx: HookContext,
  ): Promise<AsyncIterable<ModelEvent[]> | Block | undefined> {
    if (this.#settings.files === "block" && hasUnmaskable(request)) return { block: UNMASKABLE };
    const pace = createPacer(ctx.signal);
    await this.#recall(ctx, pace);

    const passages: Passage[] = [];
    const collect = (text: string, _key?: string, label?: string) => {
      passages.push(this.#passage(text, label));
      return text;
    };
    await mapRequestText(request, collect, pace);
    const unscanned = new Set(passages.filter(({ matches }) => !matches));
    if (this.#memory.hasEarlier) await this.#recover(unscanned, pace);
    await this.#detect(unscanned, ctx, pace);
    await this.#scanAll(unscanned, pace);
    await this.#renderAll(passages, pace);
    await this.#maskCutValues(request, pace);

    const originals = await this.#record(passages, ctx, pace);
    await this.#memory.write(ctx, pace);
    if (originals.size === 0) return undefined;
    const masked = await mapRequestText(request, (text, _key, label) => this.#passage(text, label).masked, pace);
    const hasEscapes = passages.some(({ masks }) => masks.some(({ places }) => places[0]?.depth));
    return this.#restore(next(masked), { originals, hasEscapes }, request, ctx);
  }

  /** Where a text has anything that would be masked. Nothing is learnt from it, since it may be a fragment. */
  async findSecrets(text: string, ctx: HookContext): Promise<TextSpan[]> {
    const pace = createPacer(ctx.signal);
    await this.#recall(ctx, pace);
    await this.#detect([{ text }], ctx, pace);
    const matches = await this.#match(
      text,
      await this.#settings.detector.findIn(text, undefined, this.#notebook(text), pace),
      pace,
    );
    const here = new KnownValues(crypto.getRandomValues(new Int32Array(1))[0] as number, () => false);
    for (const match of matches) {
      const value = text.slice(match.start, match.end);
      for (const form of [value, ...otherForms(value)]) {
        if (!here.get(form)) here.add({ ...here.outline(form), value: form, traits: match });
      }
      await pace();
    }
    const spans = [...matches, ...(await here.find(text, pace)), ...(await this.#known.find(text, pace))];
    const earlier = this.#memory.hasEarlier ? await this.#memory.findEarlier(text, pace) : [];
    return [...spans, ...earlier].map(({ start, end }) => ({ start, end })).sort((a, b) => a.start - b.start);
  }

  /** Makes known the values in a result that a label gives away, since the result is about to become text. */
  async learnFrom(output: Json, ctx: HookContext): Promise<void> {
    const pace = createPacer(ctx.signal);
    await this.#recall(ctx, pace);
    const learn = async (text: string, _key?: string, label?: string) => {
      if (label === undefined) return text;
      const found = await this.#settings.detector.findIn(text, label, this.#notebook(text), pace);
      for (const { start, end, rule, ids } of await this.#match(text, found, pace)) {
        const value = text.slice(start, end);
        // A word is spread after all if only its place marks it, or it would be masked nowhere.
        if (value === text || !this.#isWeak(value))
          this.#learn(value, { rule, ids: ids.map((id) => this.#memory.alias(id)) });
        await pace();
      }
      return text;
    };
    const messages = [{ role: "tool", callId: "", name: "", status: "ok", output } as const];
    const request = { messages, instructions: "", tools: [], settings: {}, signal: ctx.signal, maxFrameBytes: 0 };
    await mapRequestText(request, learn, pace);
    await this.#memory.write(ctx, pace);
  }

  /** Brings the known values up to date with the thread's memory and with the `values` option. */
  async #recall(ctx: HookContext, pace: Pacer): Promise<void> {
    const { detector, valuesOf, values } = this.#settings;
    const listed = valuesOf ? checkValues(await valuesOf(ctx)) : values;
    if (this.#memory.mustConvert(ctx)) {
      const idOf = (rule: string) => [...detector.rules()].find(([, name]) => name === rule)?.[0] ?? rule;
      this.#memory.convert(ctx, idOf);
    }
    this.#memory.read(ctx);
    for (const [i, value] of listed.entries()) {
      // The detector finds a value of a fixed list, but not behind a gutter, so its lines are still learnt here.
      if (valuesOf ? value.trim() === "" : !value.includes("\n")) continue;
      const traits = { rule: `values[${i}]`, ids: [this.#memory.alias(valueId(value))] };
      if (valuesOf) for (const form of listedForms(value)) this.#learn(form, traits, true);
      for (const { start, end } of splitLines(value, { start: 0, end: value.length }) ?? []) {
        this.#learnLine(value.slice(start, end), traits);
      }
      await pace();
    }
  }

  /** Makes known the values in these passages that the thread came to remember under another secret. */
  async #recover(passages: Iterable<Passage>, pace: Pacer): Promise<void> {
    const rules = () => this.#settings.detector.rules().keys();
    const learn = (value: string, traits: Traits) => this.#learnForm(value, traits, false);
    for (const { text } of passages) await this.#memory.recover(text, rules, learn, pace);
  }

  #passage(text: string, label: string | undefined): Passage {
    const texts = this.#passages.get(label) ?? new Map<string, Passage>();
    if (texts.size === 0) this.#passages.set(label, texts);
    let passage = texts.get(text);
    if (!passage) {
      // At version 0 no value is known, so the text is its own masked form.
      passage = { text, label, notes: this.#notebook(text), version: 0, masked: text, masks: [] };
      texts.set(text, passage);
    }
    return passage;
  }

  /** Asks `detect` about each text that it has not yet seen. After one failure it asks no more. */
  async #detect(passages: Iterable<{ text: string }>, ctx: HookContext, pace: Pacer): Promise<void> {
    const { detect } = this.#settings;
    if (!detect) return;
    const all = new Set(Array.from(passages, ({ text }) => text));
    const texts = [...all].filter((text) => !this.#detected.has(text) && text.trim() !== "");
    let next = 0;
    const work = async () => {
      try {
        for (let text = texts[next++]; text !== undefined; text = texts[next++]) {
          ctx.signal.throwIfAborted();
          this.#detected.set(text, checkMatches(await detect(text, ctx), text));
          await pace();
        }
      } finally {
        next = texts.length;
      }
    };
    await Promise.all(texts.slice(0, DETECTS_AT_ONCE).map(work));
  }

  /** What the rules have `found` in a text and what `detect` has, less what is not to be masked. */
  async #match(text: string, found: readonly Match[], pace: Pacer): Promise<Match[]> {
    const kept: Match[] = [];
    for (const match of found.concat(this.#detected.get(text) ?? [])) {
      const value = text.slice(match.start, match.end);
      // White space hides nothing, and as a known value it would be masked between all the words of the request.
      if (value.trim() !== "" && !looksLikePlaceholder(value)) kept.push(match);
      const turn = pace();
      if (turn) await turn;
    }
    return kept;
  }

  async #scanAll(unscanned: Iterable<Passage>, pace: Pacer): Promise<void> {
    for (const passage of unscanned) {
      const finding = this.#settings.detector.findIn(passage.text, passage.label, passage.notes, pace);
      const found = finding instanceof Promise ? await finding : finding;
      if (found.length > 0 || this.#detected.get(passage.text)?.length) await this.#scan(passage, found, pace);
      else passage.matches = [];
      const turn = pace();
      if (turn) await turn;
    }
  }

  async #scan(passage: Passage, found: readonly Match[], pace: Pacer): Promise<void> {
    const { text } = passage;
    const matches: Stretch[] = [];
    const detected = new Set(this.#detected.get(text));
    for (const match of await this.#match(text, found, pace)) {
      const traits = { rule: match.rule, ids: match.ids.map((id) => this.#memory.alias(id)) };
      const lines = splitLines(text, match, matches);
      for (const { start, end } of lines ?? [match]) {
        const value = text.slice(start, end);
        let known: KnownValue | undefined;
        if (detected.has(match) || !this.#isWeak(value)) {
          known = lines ? this.#learnLine(value, traits) : this.#learn(value, traits);
        }
        matches.push({ start, end, known, rule: known?.traits.rule ?? match.rule });
        // A value with escaped line breaks stays whole here, but one of its lines may stand alone elsewhere.
        if (value.includes("\\n")) for (const line of longLines(unescapeJson(value))) this.#learnLine(line, traits);
        const turn = pace();
        if (turn) await turn;
      }
    }
    passage.matches = matches;
    if (matches.length > 0) passage.version = -1;
  }

  /** Whether a value that a rule has found is to be masked only there. A rule that needs no label has named it. */
  #isWeak(value: string): boolean {
    return this.#settings.spread === "strong" && looksLikeWord(value) && !this.#matchAlone(value);
  }

  /** The match that is the whole of a value with no context, if there is one. */
  #matchAlone(value: string): Match | undefined {
    if (value.length > SLICE_LENGTH) return undefined;
    const [match] = this.#settings.detector.findShort(value, undefined, this.#notebook(value));
    return match?.start === 0 && match.end === value.length ? match : undefined;
  }

  #learnLine(line: string, traits: Traits): KnownValue | undefined {
    return HAS_CONTENT.test(line) ? this.#learn(line, traits) : undefined;
  }

  /** Makes a value known, along with the spellings that it has inside and outside of JSON text. */
  #learn(value: string, traits: Traits, anywhere = false): KnownValue {
    let known = this.#learnt.get(value);
    if (known && mergeTraits(known.traits, traits) === known.traits && (known.anywhere || !anywhere)) return known;
    known = this.#learnForm(value, traits, anywhere);
    // In a spelling that the model asked for, such as Markdown's, a backslash is no escape of JSON and must stay.
    for (const form of traits.escaping ? spellings(value) : otherForms(value)) this.#learnForm(form, traits, anywhere);
    if (!traits.escaping) this.#anticipate(value, known.traits);
    this.#learnt.set(value, known);
    return known;
  }

  /**
   * Makes known the spellings in which a value may have been restored. A client that sends the history itself has no
   * thread to remember them, and would send them on. They follow from the value, so they are not stored.
   */
  #anticipate(value: string, { rule, ids }: Traits): void {
    for (const [form, escaping] of restoredForms(value)) {
      const traits = { rule, ids, escaping };
      const known = this.#known.get(form);
      if (!known) this.#known.add({ ...this.#known.outline(form), value: form, traits, isAnticipated: true });
      else if (known.isAnticipated) known.traits = mergeTraits(known.traits, traits);
    }
  }

  #learnForm(value: string, traits: Traits, anywhere: boolean): KnownValue {
    let known = this.#known.get(value);
    if (!known || known.isAnticipated) {
      // A rule that finds the value with no context names it in every call, and then it need not be remembered.
      const alone = this.#matchAlone(value);
      const own = alone ? { rule: alone.rule, ids: alone.ids.map((id) => this.#memory.alias(id)) } : traits;
      if (known) Object.assign(known, { traits: own, isAnticipated: false });
      else {
        known = { ...this.#known.outline(value), value, traits: own };
        this.#known.add(known);
      }
      if (!alone) this.#memory.add(known);
    }
    const merged = mergeTraits(known.traits, traits);
    if (merged === known.traits) this.#memory.use(known);
    else {
      known.traits = merged;
      this.#memory.add(known);
    }
    if (anywhere && !known.anywhere) {
      known.anywhere = true;
      this.#known.version++;
    }
    return known;
  }

  /** Brings the masked form of each passage up to date with the known values. */
  async #renderAll(passages: readonly Passage[], pace: Pacer): Promise<void> {
    const { version } = this.#known;
    const stale = passages.filter((passage) => passage.version !== version);
    if (stale.length === 0) return;
    const search = new CachedSearch(this.#known, this.#notebook);
    for (const passage of stale) {
      if (passage.version === version) continue;
      const occurrences = search.recall(passage.notes) ?? (await search.find(passage.notes, pace));
      if (occurrences.length > 0 || passage.matches?.length) await this.#render(passage, occurrences, pace);
      passage.version = version;
      const turn = pace();
      if (turn) await turn;
    }
  }

  /**
   * A reply that was cut off may end in the start of a value that was restored, which no rule would find. This comes after
   * the search for whole values, since only that tells what a remembered value is.
   */
  async #maskCutValues({ messages }: ModelRequest, pace: Pacer): Promise<void> {
    if (this.#known.version === 0) return;
    const findCut = this.#known.cutFinder();
    const changed: Passage[] = [];
    for (const message of messages) {
      // A reply that made calls was finished.
      if (message.role !== "assistant" || message.toolCalls?.length) continue;
      const passage = this.#passage(message.content || message.reasoning || "", undefined);
      const cut = findCut(passage.text);
      const isNew = cut && !passage.matches?.some(({ start, end }) => start <= cut.start && end === cut.end);
      if (isNew && !this.#isWeak(passage.text.slice(cut.start))) {
        passage.matches?.push({ ...cut, rule: cut.known.traits.rule });
        passage.version = -1;
        changed.push(passage);
      }
      const turn = pace();
      if (turn) await turn;
    }
    await this.#renderAll(changed, pace);
  }

  async #render(passage: Passage, occurrences: readonly Occurrence[], pace: Pacer): Promise<void> {
    const { text, matches = [] } = passage;
    const stretches = [...matches];
    for (const whole of occurrences) {
      const { known } = whole;
      const lines = splitLines(text, whole, stretches);
      for (const { start, end } of lines ?? [whole]) {
        const isBare = lines && !HAS_CONTENT.test(text.slice(start, end));
        stretches.push({ start, end, rule: known.traits.rule, known: isBare ? undefined : known });
      }
      const turn = pace();
      if (turn) await turn;
    }
    const masks: Mask[] = [];
    let masked = "";
    let at = 0;
    for (const { start, end, rule, known } of stretches.sort((a, b) => a.start - b.start || b.end - a.end)) {
      const covering = start < at ? masks.at(-1)?.sources : undefined;
      if (known && covering && !covering.includes(known)) covering.push(known);
      if (end <= at) continue;
      // Where two values overlap, what is left of the second gets a placeholder of its own.
      const value = text.slice(Math.max(at, start), end);
      const substitute = this.#substitute(rule, value);
      masked += text.slice(at, start);
      masks.push({ value, substitute, sources: known ? [known] : [], places: [], at: masked.length });
      masked += substitute.placeholder;
      at = end;
      const turn = pace();
      if (turn) await turn;
    }
    masked += text.slice(at);
    Object.assign(passage, { masked, masks });
    if (masks.some(isEscaped)) await recallPlaces(passage, pace);
  }

  /** Notes each mask of a request: for the reply, the trace and the memory. */
  async #record(passages: readonly Passage[], ctx: HookContext, pace: Pacer): Promise<Placeholders<Original>> {
    const originals = new Placeholders<Original>();
    const { countMatch } = ctx;
    for (const { masks } of passages) {
      for (const mask of masks) {
        const { placeholder, rule } = mask.substitute;
        const earlier = originals.get(placeholder);
        const joined = earlier ? joinOriginals(earlier, mask) : mask;
        if (joined !== earlier) originals.set(placeholder, joined);
        countMatch(rule);
        for (const known of mask.sources) this.#memory.use(known);
        const turn = pace();
        if (turn) await turn;
      }
    }
    return originals;
  }

  /** Puts the values back into a reply. */
  #restore(
    reply: ModelReply,
    masks: { originals: Placeholders<Original>; hasEscapes: boolean },
    { output, tools }: ModelRequest,
    ctx: HookContext,
  ): AsyncIterable<ModelEvent[]> {
    const onRestore = (original: Original, spelling: string, escaping: Escaping | undefined) =>
      this.#noteRestored(original, spelling, escaping, ctx);
    // A name that the model has made up is text that no filter has seen, so it stays out of the trace.
    const onRestoreFor = (tool: string) => {
      if (tools.some(({ name }) => name === tool)) ctx.countRestoration(tool);
    };
    const restoration = { ...masks, onRestore, onRestoreFor };
    const restore = restoreBatches(restoration, output !== undefined, this.#settings.argumentsOf);
    let held: ModelEvent[][] = [];
    let saves = 0;
    // A new spelling is about to be stored in the thread's history, so it must be remembered first. The more saves a
    // reply has needed, the more of its batches wait to share the next.
    const release = (restored: ModelEvent[]) =>
      held.length === 0 && !this.#memory.hasNews ? restored : releaseAfterSave(restored);
    const releaseAfterSave = (restored: ModelEvent[]) => {
      if (held.push(restored) <= saves / SAVES_PER_HELD_BATCH && restored.at(-1)?.type !== "finish") return [];
      const events = held.flat();
      held = [];
      saves++;
      return this.#save(ctx).then(() => events);
    };
    return reply.map((batch) =>
      isLong(batch) ? restoreInSlices(restore, batch, createPacer(ctx.signal)).then(release) : release(restore(batch)),
    );
  }

  async #save(ctx: HookContext): Promise<void> {
    if (await this.#memory.write(ctx, createPacer(ctx.signal))) await ctx.saveThreadState();
  }

  /** Makes a restored spelling known, and tells the other hooks which rules found its value. */
  #noteRestored({ sources }: Original, spelling: string, escaping: Escaping | undefined, ctx: HookContext): void {
    if (!sources[0] || spelling.trim() === "") return;
    const ids = [...new Set(sources.flatMap(({ traits }) => traits.ids))];
    this.#learn(spelling, { rule: sources[0].traits.rule, ids, escaping });
    for (const alias of ids) {
      const id = this.#memory.idOf(alias, () => this.#settings.detector.rules().keys());
      for (const text of [spelling, ...longLines(spelling)]) ctx.secrets.add(text, id);
    }
  }
}

function hasUnmaskable({ messages, extras }: ModelRequest): boolean {
  return Boolean(extras?.files) || messages.some(({ files }) => files && !files.every(isTextFile));
}

const SAVES_PER_HELD_BATCH = 8;

const HAS_CONTENT = /[\p{L}\p{N}]/u;

/** A value as JSON encoders write it; and in case it was found in JSON text, as it is once that is parsed. */
function otherForms(value: string): string[] {
  const parsed = unescapeJson(value);
  const forms = [...spellings(value), ...(parsed !== value && parsed.trim() ? spellings(parsed) : [])];
  return forms.filter((form) => form !== value);
}

/** What HTML, Markdown or JSON may escape. An address seldom has any of it, and then only a URL changes it. */
const MAY_BE_ESCAPED = /[^\w.@+-]|(?<![A-Za-z\d])_|_(?![A-Za-z\d])/;

/** The other spellings that a reply may give a value, each with the escaping that makes it. */
function restoredForms(value: string): Iterable<[string, Escaping | undefined]> {
  if (!MAY_BE_ESCAPED.test(value)) return /[@+]/.test(value) ? [[ESCAPE.url(value), "url"]] : [];
  const forms = new Map<string, Escaping | undefined>();
  const plains = unescapedForms(value);
  for (const escaping of [undefined, "html", "url", "markdown", "json"] as const) {
    for (const plain of plains) {
      const escaped = escaping ? ESCAPE[escaping](plain) : plain;
      if (forms.has(escaped) || !HAS_CONTENT.test(plain)) continue;
      for (const form of spellings(escaped)) if (!forms.has(form)) forms.set(form, escaping);
    }
  }
  return forms;
}

/** The lines of a value of several that are long enough to be known by themselves. */
function longLines(value: string): string[] {
  const lines = value.includes("\n") ? value.split("\n").map((line) => line.trim()) : [];
  return lines.filter((line) => line.length >= MIN_LENGTH_INSIDE_A_WORD);
}

const isEscaped = ({ value }: Mask): boolean => value.includes("\\");

/** The places of a text's masks, for as long as it has the same ones. */
const placings = new NoteKind<{ layout: string; places: readonly (readonly JsonPlace[])[] }>();
/** A place's context keeps alive the slice that it was cut from. */
const PLACE_BYTES = 2 * SLICE_LENGTH;

/** Gives the masks of a passage their places in JSON. Finding them reads all of the text, so they are noted. */
async function recallPlaces({ notes, masked, masks }: Passage, pace: Pacer): Promise<void> {
  const escaped = masks.filter(isEscaped);
  if (masks.length > MAX_NOTED_SPANS) return placeInJson(masked, escaped, pace);
  const layout = masks.map(({ at, value, substitute }) => `${at} ${value.length}${substitute.placeholder}`).join();
  const noted = placings.get(notes);
  if (noted?.layout === layout) for (const [i, mask] of escaped.entries()) mask.places.push(...(noted.places[i] ?? []));
  else {
    await placeInJson(masked, escaped, pace);
    const places = escaped.map((mask) => mask.places);
    placings.set(notes, { layout, places }, 2 * layout.length + PLACE_BYTES * places.length);
  }
}

/** Notes how deep in JSON text each value with a backslash stands. It reads the masked text, as the model does. */
async function placeInJson(masked: string, escaped: readonly Mask[], pace: Pacer): Promise<void> {
  const isJson = beginsLikeJson(masked);
  const jsonFrom = firstJsonLine(masked);
  const nesting = new JsonDepth();
  let at = 0;
  for (const mask of escaped) {
    for (; at < mask.at; at = Math.min(at + SLICE_LENGTH, mask.at)) {
      nesting.read(masked.slice(at, Math.min(at + SLICE_LENGTH, mask.at)));
      const turn = pace();
      if (turn) await turn;
    }
    const { depth, hasJustOpened, quoteDepth, context } = nesting;
    // In prose or code, quotes do not show whether a value is escaped, so such a place is not noted.
    if (isJson || (depth > 0 ? at > jsonFrom : quoteDepth === undefined)) {
      mask.places.push({ depth: quoteDepth ?? depth, beginsString: hasJustOpened, context });
    }
  }
}

/** The most places that are kept for one value, counting only those that differ. */
const MAX_PLACES = 32;

/** One entry for a value that stands in several places. */
function joinOriginals(first: Original, second: Original): Original {
  const sources = second.sources.filter((known) => !first.sources.includes(known));
  const places = second.places.filter(
    ({ depth, context }) => !first.places.some((one) => one.depth === depth && one.context === context),
  );
  if (sources.length + places.length === 0) return first;
  const shallowestFirst = [...first.places, ...places].sort((a, b) => a.depth - b.depth);
  return { value: first.value, sources: [...first.sources, ...sources], places: shallowestFirst.slice(0, MAX_PLACES) };
}

// What the user's own functions return is checked. No error quotes it, since it may hold a value.

/** A wide result has many texts. One at a time would be slow, and all at once would swamp the user's service. */
const DETECTS_AT_ONCE = 8;
const MAX_RULE_LENGTH = 64;

function checkValues(values: unknown): string[] {
  if (!Array.isArray(values) || values.some((value) => typeof (value ?? "") !== "string")) {
    throw new TypeError("mask(): values must return an array of strings");
  }
  return values.map((value) => value ?? "");
}

function checkMatches(returned: unknown, text: string): Match[] {
  if (!Array.isArray(returned)) throw new TypeError("mask(): detect must return an array of { start, end, rule }");
  return returned.flatMap((one): Match[] => {
    const { start, end, rule } = one ?? {};
    if (typeof rule !== "string" || rule === "" || rule.length > MAX_RULE_LENGTH) {
      throw new TypeError(`mask(): detect must give each match a rule of 1 to ${MAX_RULE_LENGTH} characters`);
    }
    if (!Number.isInteger(start) || !Number.isInteger(end) || start < 0 || end < start || end > text.length) {
      throw new RangeError("mask(): detect must give whole numbers with 0 <= start <= end <= text.length");
    }
    // Half of a surrogate pair is not text, and providers refuse it.
    const splits = (at: number) =>
      Number(isHighSurrogate(text.charCodeAt(at - 1)) && isLowSurrogate(text.charCodeAt(at)));
    return start === end ? [] : [{ rule, ids: [rule], start: start - splits(start), end: end + splits(end) }];
  });
}

import { mapRequestText } from "../../hooks/map-text.ts";
import { createPacer, type Pacer, SLICE_LENGTH } from "../../hooks/pace.ts";
import type { HookContext } from "../../hooks/types.ts";
import type { ModelRequest } from "../../models/model.ts";
import type { Json } from "../../schema/json.ts";
import type { Match } from "../redact/detector.ts";
import { askDetect, askValues } from "./ask.ts";
import { createDecoder, otherForms } from "./escapes.ts";
import type { Sign } from "./keys.ts";
import { type Known, KnownValues, type Occurrence } from "./known-values.ts";
import { Memory } from "./memory.ts";
import { Originals } from "./originals.ts";
import { createSubstitutes, looksLikePlaceholder, type Substitute } from "./placeholders.ts";
import type { MaskSettings } from "./settings.ts";

/** One text under one label, with all that the run has worked out about it. */
interface Passage {
  readonly text: string;
  readonly label: string | undefined;
  /** What the rules and `detect` found in it. Unset until it has been scanned. */
  matches?: Occurrence[];
  /** The version of the known values that `masked` and `masks` were made with. */
  version: number;
  masked: string;
  masks: { substitute: Substitute; known: Known; decoded: string | undefined }[];
}

/**
 * Masks the prompts of one run. A prompt is read twice: first to find values in the texts that are new, and then to
 * replace every known value in all of them, since the last message may give away a value that stands in the first.
 */
export class RunMask {
  readonly #settings: MaskSettings;
  readonly #known: KnownValues;
  readonly #memory: Memory;
  readonly #substitute: (rule: string, value: string) => Substitute;
  readonly #passages = new Map<string | undefined, Map<string, Passage>>();
  readonly #detected = new Map<string, Match[]>();

  constructor(settings: MaskSettings, sign: Sign, signPlaceholder: Sign) {
    this.#settings = settings;
    this.#known = new KnownValues(new DataView(sign("seed").buffer).getInt32(0));
    this.#memory = new Memory(sign, this.#known);
    this.#substitute = createSubstitutes(signPlaceholder);
  }

  async mask(request: ModelRequest, ctx: HookContext): Promise<{ masked: ModelRequest; originals: Originals }> {
    const listed = this.#settings.valuesOf ? await askValues(this.#settings.valuesOf, ctx) : [];
    const pace = createPacer(ctx.signal);
    await this.#memory.read(ctx.threadState.masks as Json, pace);
    for (const [i, value] of listed.entries()) {
      if (value.trim() !== "") this.#learn(`values[${i}]`, value, true);
      await pace();
    }

    const unscanned = new Set<Passage>();
    const collect = (text: string, _key?: string, label?: string) => {
      const passage = this.#passage(text, label);
      if (!passage.matches) unscanned.add(passage);
      return text;
    };
    await mapRequestText(request, collect, pace);
    await this.#detect(unscanned, ctx, pace);
    for (const passage of unscanned) await this.#scan(passage, pace);

    const sent: Passage[] = [];
    const replace = (text: string, _key?: string, label?: string) => {
      const passage = this.#passage(text, label);
      sent.push(passage);
      return passage.version === this.#known.version ? passage.masked : this.#render(passage, pace);
    };
    const masked = await mapRequestText(request, replace, pace);
    const originals = await this.#record(sent, ctx, pace);
    const given = new Set(ctx.threadState.masks as string[]);
    const kept = await this.#memory.write(pace);
    if (kept?.some((entry) => !given.has(entry))) ctx.threadState.masks = kept;
    return { masked, originals };
  }

  /** Notes each mask of a request: for the reply, the trace and the memory. */
  async #record(sent: readonly Passage[], ctx: HookContext, pace: Pacer): Promise<Originals> {
    const originals = new Originals();
    for (const { masks } of sent) {
      for (const { substitute, known, decoded } of masks) {
        originals.set(substitute.placeholder, { value: substitute.value, decoded });
        ctx.countMatch(substitute.rule);
        this.#memory.use(known);
        const turn = pace();
        if (turn) await turn;
      }
    }
    return originals;
  }

  #passage(text: string, label: string | undefined): Passage {
    const texts = this.#passages.get(label) ?? new Map<string, Passage>();
    if (texts.size === 0) this.#passages.set(label, texts);
    let passage = texts.get(text);
    if (!passage) {
      // At version 0 nothing has been found anywhere, so the text as it is is right.
      passage = { text, label, version: 0, masked: text, masks: [] };
      texts.set(text, passage);
    }
    return passage;
  }

  async #detect(passages: Set<Passage>, ctx: HookContext, pace: Pacer): Promise<void> {
    const { detect } = this.#settings;
    if (!detect) return;
    const texts = new Set<string>();
    for (const { text } of passages) if (!this.#detected.has(text) && text.trim() !== "") texts.add(text);
    for (const [text, matches] of await askDetect(detect, [...texts], ctx, pace)) this.#detected.set(text, matches);
  }

  async #scan(passage: Passage, pace: Pacer): Promise<void> {
    const { text, label } = passage;
    const scan = this.#settings.detector.scan(label);
    const found: Match[] = [];
    for (let at = 0; at < text.length; at += SLICE_LENGTH) {
      found.push(...scan.push(text.slice(at, at + SLICE_LENGTH)));
      await pace();
    }
    const matches: Occurrence[] = [];
    for (const { rule, start, end } of [...found, ...scan.end(), ...(this.#detected.get(text) ?? [])]) {
      const value = text.slice(start, end);
      // White space hides nothing, and as a known value it would be masked between all the words of the prompt.
      if (value.trim() === "" || looksLikePlaceholder(value)) continue;
      matches.push({ start, end, known: this.#learn(rule, value) });
      await pace();
    }
    passage.matches = matches;
  }

  /** Makes a value known, along with the forms that it has inside and outside of JSON text. */
  #learn(rule: string, value: string, anywhere = false): Known {
    const { version } = this.#known;
    const known = this.#learnForm(rule, value, anywhere);
    if (this.#known.version === version) return known;
    for (const form of otherForms(value)) this.#learnForm(rule, form, anywhere);
    return known;
  }

  #learnForm(rule: string, value: string, anywhere: boolean): Known {
    const outline = this.#known.outline(value);
    let known = this.#known.like(outline).find((one) => one.is(value));
    if (!known) {
      // A rule that finds the value with no context names it in every call, and then it need not be remembered.
      const [alone] = value.length <= SLICE_LENGTH ? this.#settings.detector.find(value) : [];
      const evident = alone?.start === 0 && alone.end === value.length;
      known = { ...outline, rule: evident ? alone.rule : rule, is: (text) => text === value };
      this.#known.add(known);
      if (!evident) this.#memory.add(known, value);
    }
    if (anywhere && !known.anywhere) {
      known.anywhere = true;
      this.#known.version++;
    }
    return known;
  }

  async #render(passage: Passage, pace: Pacer): Promise<string> {
    const { text, matches = [] } = passage;
    const found = [...matches, ...(await this.#known.find(text, pace))];
    const masks: Passage["masks"] = [];
    const decode = createDecoder(text);
    let masked = "";
    let at = 0;
    for (const { start, end, known } of found.sort((a, b) => a.start - b.start || b.end - a.end)) {
      if (end <= at) continue;
      // Where two values overlap, what is left of the second gets a placeholder of its own.
      const from = Math.max(at, start);
      const substitute = this.#substitute(known.rule, text.slice(from, end));
      masks.push({ substitute, known, decoded: decode(from, end) });
      masked += text.slice(at, start) + substitute.placeholder;
      at = end;
      await pace();
    }
    Object.assign(passage, { version: this.#known.version, masked: masked + text.slice(at), masks });
    return passage.masked;
  }
}

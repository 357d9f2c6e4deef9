import type { Decoder, Emit } from "../dialects/decoder.ts";
import type { Adapter, AdapterCall } from "../dialects/writer.ts";
import type { ModelSettings } from "../schema/messages.ts";
import type { Steps } from "../util/pace.ts";
import type { ModelError, ModelRequest } from "./model.ts";

/** Finds out, within one call, which quirks the provider has, and which settings it refuses. */
export class QuirkFinder {
  readonly #adapter: Adapter;
  readonly #refused: RefusedSettings;
  readonly #request: ModelRequest;
  /** Those that this call's refusals have pointed to. */
  readonly #suspected: string[] = [];
  #leftOut: readonly Sampling[];
  /** Begun for the first body, and again when a setting is left out. */
  #call: AdapterCall | undefined;

  constructor(adapter: Adapter, refused: RefusedSettings, request: ModelRequest) {
    this.#adapter = adapter;
    this.#refused = refused;
    this.#request = request;
    const learnt = request.native ? [] : refused.among(request.settings);
    const foreseen = adapter.refuses?.(request.settings) ?? [];
    this.#leftOut = NAMES.filter((name) => learnt.includes(name) || foreseen.includes(name));
  }

  *body(): Steps<string> {
    this.#call ??= yield* this.#adapter.begin({
      ...this.#request,
      settings: without(this.#request.settings, this.#leftOut),
    });
    const quirks = new Set(this.#adapter.known);
    // The suspected ones come last, even if they were known before.
    for (const name of this.#suspected) {
      quirks.delete(name);
      quirks.add(name);
    }
    return yield* this.#call.body(quirks);
  }

  /** Makes the decoder for the answer to the last body. */
  decoder(emit: Emit): Decoder {
    return (this.#call as AdapterCall).decoder(emit);
  }

  /** Another body to send, if the refusal of `sent` shows a quirk that makes a difference to it. */
  *rewrite(sent: string, failure: ModelError): Steps<string | undefined> {
    if (failure.kind === "overflow") return undefined;
    const words = failure.message.slice(0, 8192);
    // A caller's own request is sent as it is, and the caller is told of a setting that is refused.
    const setting = !this.#request.native && blamedSetting(words, without(this.#request.settings, this.#leftOut));
    if (setting) {
      this.#leftOut = [...this.#leftOut, setting];
      this.#call = undefined;
      return yield* this.body();
    }
    for (const [name, { refusal }] of Object.entries(this.#adapter.quirks)) {
      if (this.#suspected.includes(name) || !refusal.test(words)) continue;
      this.#suspected.push(name);
      const body = yield* this.body();
      if (body !== sent) return body;
      this.#suspected.pop();
    }
    return undefined;
  }

  /** The provider has taken the request, so later calls are written in the same way from the start. */
  confirm(): void {
    const { quirks, known } = this.#adapter;
    for (const name of this.#suspected) {
      known.delete(name);
      if (!quirks[name]?.perRequest) known.add(name);
    }
    if (this.#leftOut.length === 0) return;
    const { settings, monitor } = this.#request;
    for (const name of this.#refused.remember(settings, this.#leftOut))
      monitor?.warn(`the model's provider refuses the setting ${name}, so it is left out`);
  }
}

/** In the order in which they are given up, when a refusal names several. */
const SAMPLING = {
  topK: /\btop_?k\b/i,
  topP: /\btop_?p\b/i,
  temperature: /\btemperature\b/i,
  presencePenalty: /\bpresence_?penalty\b/i,
  frequencyPenalty: /\bfrequency_?penalty\b/i,
  seed: /\b(random_)?seed\b/i,
} satisfies Partial<Record<keyof ModelSettings, RegExp>>;

type Sampling = keyof typeof SAMPLING;

const NAMES = Object.keys(SAMPLING) as Sampling[];

/**
 * Matches a refusal which says that the model takes no such setting. A value that is out of range is the sender's
 * mistake, and fails the run.
 */
const UNSUPPORTED =
  /unsupported (param|value)|(not|n't) support|deprecated|cannot both|(may|can) only be|only \S+ is allowed|must be unset|unknown (param|name|field)|unrecognized|extra inputs/i;

/** Callers may choose the reasoning effort, so without a bound they could make this memory grow for ever. */
const MAX_CASES = 256;

/** The sampling setting that a refusal says the model does not take, if it is among these. */
function blamedSetting(words: string, settings: ModelSettings): Sampling | undefined {
  if (!UNSUPPORTED.test(words)) return undefined;
  return NAMES.find((name) => settings[name] !== undefined && SAMPLING[name].test(words));
}

function without(settings: ModelSettings, names: readonly Sampling[]): ModelSettings {
  return names.length === 0 ? settings : { ...settings, ...Object.fromEntries(names.map((name) => [name, undefined])) };
}

/**
 * The sampling settings that one model has refused. OpenAI takes them with reasoning off, and some Claude models take
 * either of two but not both, so a refusal holds only for the same settings under the same reasoning.
 */
export class RefusedSettings {
  readonly #byCase = new Map<string, readonly Sampling[]>();

  among(settings: ModelSettings): readonly Sampling[] {
    return (this.#byCase.size > 0 && this.#byCase.get(caseOf(settings))) || [];
  }

  /** Returns those of `names` that were not known before. */
  remember(settings: ModelSettings, names: readonly Sampling[]): Sampling[] {
    const known = this.among(settings);
    if (this.#byCase.size >= MAX_CASES) this.#byCase.clear();
    this.#byCase.set(caseOf(settings), names);
    return names.filter((name) => !known.includes(name));
  }
}

function caseOf(settings: ModelSettings): string {
  return `${NAMES.filter((name) => settings[name] !== undefined)} ${settings.reasoningEffort ?? ""} ${Math.sign(settings.reasoningBudget ?? -1)}`;
}

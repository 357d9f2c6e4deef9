import type { ModelSettings } from "../schema/messages.ts";

/** In the order in which they are given up, when a refusal names several. */
const SAMPLING = {
  topK: /\btop_?k\b/i,
  topP: /\btop_?p\b/i,
  temperature: /\btemperature\b/i,
  presencePenalty: /\bpresence_?penalty\b/i,
  frequencyPenalty: /\bfrequency_?penalty\b/i,
  seed: /\b(random_)?seed\b/i,
} satisfies Partial<Record<keyof ModelSettings, RegExp>>;

export type Sampling = keyof typeof SAMPLING;

const NAMES = Object.keys(SAMPLING) as Sampling[];

/** That the model takes no such setting. A value that is out of range is the sender's mistake, and fails the run. */
const UNSUPPORTED =
  /unsupported (param|value)|(not|n't) support|deprecated|cannot both|(may|can) only be|only \S+ is allowed|must be unset|unknown (param|name|field)|unrecognized|extra inputs/i;

/** Callers may choose the reasoning effort, and so how many cases there are to remember. */
const MOST_CASES = 256;

/** The sampling setting that a refusal says the model does not take, if it is among these. */
export function blamedSetting(words: string, settings: ModelSettings): Sampling | undefined {
  if (!UNSUPPORTED.test(words)) return undefined;
  return NAMES.find((name) => settings[name] !== undefined && SAMPLING[name].test(words));
}

export function without(settings: ModelSettings, names: readonly Sampling[]): ModelSettings {
  return names.length === 0 ? settings : { ...settings, ...Object.fromEntries(names.map((name) => [name, undefined])) };
}

/**
 * The sampling settings that one model has refused. OpenAI takes them with reasoning off, and some Claude models take
 * either of two but not both, so a refusal holds only for the same settings under the same effort.
 */
export class RefusedSettings {
  readonly #byCase = new Map<string, readonly Sampling[]>();

  among(settings: ModelSettings): readonly Sampling[] {
    return (this.#byCase.size > 0 && this.#byCase.get(caseOf(settings))) || [];
  }

  /** Gives those of `names` that are news. */
  remember(settings: ModelSettings, names: readonly Sampling[]): Sampling[] {
    const known = this.among(settings);
    if (this.#byCase.size >= MOST_CASES) this.#byCase.clear();
    this.#byCase.set(caseOf(settings), names);
    return names.filter((name) => !known.includes(name));
  }
}

function caseOf(settings: ModelSettings): string {
  return `${NAMES.filter((name) => settings[name] !== undefined)} ${settings.reasoningEffort ?? ""}`;
}

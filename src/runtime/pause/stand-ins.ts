import { isStepDue, type Steps } from "../../util/pace.ts";

// A hook does not say what it showed in place of a value, so that is learnt by comparing the two texts. Where the
// comparison is in doubt it learns too much, which refuses an edit rather than running a wrong call.

/** A word, a row of one symbol such as `***`, or a lone symbol. */
const TOKEN = /[\p{L}\p{N}_]{1,256}|(\S)\1{2,255}|\S/gu;
const SYMBOL = /^[^\p{L}\p{N}_]$/u;

/** Each literal is searched for by itself, so they are few and short. */
const MAX_LITERALS = 32;
const LITERAL_LENGTH = { min: 4, max: 64 };
/** A shorter value would be found in any message. */
const MIN_CONCEALED = 3;

/** What hooks showed in place of values, such as `[REDACTED]`. */
export class StandIns {
  /** What was shown for each text that a hook changed. */
  readonly #shownFor = new Map<string, string>();
  readonly #texts = new Set<string>();
  /** These are found inside a word too. A decider may have copied the default from anywhere in a transcript. */
  readonly #literals = new Set(["[REDACTED]"]);
  /** Tokens, and pairs of them with a space between. */
  readonly #marks = new Set<string>();

  *learn(shown: string, real: string): Steps<void> {
    if (real.length >= MIN_CONCEALED) this.#shownFor.set(real, shown);
    if (shown !== "") this.#texts.add(shown);
    const literal = yield* changedPart(shown, real);
    const fits = literal.length >= LITERAL_LENGTH.min && literal.length <= LITERAL_LENGTH.max;
    if (fits && this.#literals.size < MAX_LITERALS) this.#literals.add(literal);

    const runs = yield* addedRuns(shown, real);
    // The brackets of a stand-in may stand elsewhere in the text too, so a lone symbol counts only if that is all there is.
    const hasWords = runs.some((run) => run.some((token) => !SYMBOL.test(token)));
    for (const run of runs) {
      if (hasWords) yield* this.#mark(run);
      else for (const symbol of run) this.#marks.add(symbol);
      if (isStepDue()) yield;
    }
  }

  /** A word between symbols counts only beside them, so that `[email]` does not forbid the word "email". */
  *#mark(run: readonly string[]): Steps<void> {
    const isSymbol = (token = "") => SYMBOL.test(token);
    const [first, last] = [run.findIndex(isSymbol), run.findLastIndex(isSymbol)];
    for (const [i, token] of run.entries()) {
      if (i < first || i > last) this.#marks.add(token);
      else if (i < last && isSymbol(token) !== isSymbol(run[i + 1])) this.#marks.add(`${token} ${run[i + 1]}`);
      if (isStepDue()) yield;
    }
  }

  *areIn(text: string): Steps<boolean> {
    if (this.#texts.has(text)) return true;
    for (const literal of this.#literals) if (text.includes(literal)) return true;
    const tokens = this.#marks.size > 0 ? yield* tokensOf(text) : [];
    for (const [i, token] of tokens.entries()) {
      if (this.#marks.has(token) || this.#marks.has(`${token} ${tokens[i + 1] ?? ""}`)) return true;
      if (isStepDue()) yield;
    }
    return false;
  }

  /** Hides the values again in a short message. The text filters might know them only by their keys, or not at all. */
  *conceal(message: string): Steps<string> {
    const quoted: [real: string, shown: string][] = [];
    for (const entry of this.#shownFor) {
      if (message.includes(entry[0])) quoted.push(entry);
      if (isStepDue()) yield;
    }
    quoted.sort(([a], [b]) => b.length - a.length);
    let concealed = "";
    for (let at = 0; at < message.length; ) {
      const character = message.charAt(at);
      const [real, shown] = quoted.find(([text]) => message.startsWith(text, at)) ?? [character, character];
      concealed += shown;
      at += real.length;
      if (isStepDue()) yield;
    }
    return concealed;
  }
}

/** Rows of one symbol are the same token, however long. */
function* tokensOf(text: string): Steps<string[]> {
  const tokens: string[] = [];
  for (const [token, repeated] of text.matchAll(TOKEN)) {
    tokens.push(repeated?.repeat(3) ?? token);
    if (isStepDue()) yield;
  }
  return tokens;
}

/** The stretches of `shown` that are made of tokens which it has more often than `real` does. */
function* addedRuns(shown: string, real: string): Steps<string[][]> {
  const tokens = yield* tokensOf(shown);
  const surplus = new Map<string, number>();
  function* count(list: readonly string[], change: number): Steps<void> {
    for (const token of list) {
      surplus.set(token, (surplus.get(token) ?? 0) + change);
      if (isStepDue()) yield;
    }
  }
  yield* count(tokens, 1);
  yield* count(yield* tokensOf(real), -1);

  const runs: string[][] = [];
  let run: string[] = [];
  for (const token of tokens) {
    if ((surplus.get(token) as number) <= 0) run = [];
    else if (run.push(token) === 1) runs.push(run);
    if (isStepDue()) yield;
  }
  return runs;
}

/** `shown` without the start and the end that it shares with `real`. */
function* changedPart(shown: string, real: string): Steps<string> {
  const most = Math.min(shown.length, real.length);
  let [start, end] = [0, 0];
  while (start < most && shown[start] === real[start]) if (++start % 65_536 === 0) yield;
  while (start + end < most && shown.at(-1 - end) === real.at(-1 - end)) if (++end % 65_536 === 0) yield;
  return shown.slice(start, shown.length - end);
}

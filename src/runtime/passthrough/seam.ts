import type { RunHooks } from "../../hooks/run-hooks.ts";
import type { Pipeline } from "../../hooks/text-filters.ts";
import type { TextSpan } from "../../hooks/types.ts";
import { type DeltaEvent, isDelta, type RunEvent } from "../../schema/events.ts";

// The filters read the blocks of a reply as one text. Where one ends in a word and the next begins with one, those two run
// together, and a secret that is plain to see in its own block no longer looks like one.

/** The most that is read on each side of a seam. */
export const MAX_SIDE = 4096;
/** A secret may have spaces in it, so the text after a seam is read to the end of its line, or of a word this far on. */
const ENOUGH = /\n|^.{64,}?[^!-~]/s;
const MAX_BLOCKS = 8;

export const runTogether = (before: string, after: string): boolean =>
  /^[!-~]{2}$/.test(before.slice(-1) + after.charAt(0));

/** A place where two blocks run together. What follows it waits here until there is enough to judge it by. */
export class Seam {
  readonly events: [DeltaEvent, ...RunEvent[]];
  readonly #before: string;
  /** The text of each block after the seam, by its id. */
  readonly #after = new Map<string, string>();
  #isReady = false;

  constructor(before: string, first: DeltaEvent) {
    this.#before = before;
    this.events = [first];
    this.#read(first);
  }

  get isReady(): boolean {
    return this.#isReady;
  }

  add(event: RunEvent): void {
    this.events.push(event);
    if (isDelta(event) && event.type === this.events[0].type) this.#read(event);
    else this.#isReady = !("of" in event && (event.of === "text" || event.of === "reasoning"));
  }

  /** Whether the filters find more with the two sides apart. A secret after the seam may end where any of those blocks does. */
  async hidesSecret(hooks: RunHooks, filters: Pipeline): Promise<boolean> {
    // A mask, or a filter of another channel, would replace nothing that it found here.
    const filtering = filters.map(({ handler }) => handler.hook);
    const before = this.#before;
    let after = "";
    for (const text of this.#after.values()) {
      after = (after + text).slice(0, MAX_SIDE);
      const apart = await hooks.findSecrets(`${before}\n${after}`, filtering);
      if (apart.length === 0) continue;
      const joined = await hooks.findSecrets(before + after, filtering);
      if (countFound(apart, before.length) > countFound(joined)) return true;
    }
    return false;
  }

  #read({ id, text }: DeltaEvent): void {
    this.#after.set(id, (this.#after.get(id) ?? "") + text);
    const all = [...this.#after.values()].join("");
    this.#isReady = all.length >= MAX_SIDE || this.#after.size === MAX_BLOCKS || ENOUGH.test(all);
  }
}

/** How many characters around a seam are in a secret, not counting the one at `gap`. */
function countFound(secrets: readonly TextSpan[], gap = -1): number {
  const found = new Uint8Array(2 * MAX_SIDE + 1);
  for (const { start, end } of secrets) found.fill(1, start, end);
  return found.reduce((sum, isFound, at) => (at === gap ? sum : sum + isFound), 0);
}

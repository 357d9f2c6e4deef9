import type { RunHooks } from "../../hooks/run-hooks.ts";

// The filters read the blocks of a reply as one text. Where one ends in a word and the next begins with one, those two run
// together, and a secret that is plain to see in its own block no longer looks like one.

/** Longer than any secret that has no space in it. */
const MAX_WORD = 4096;
const GAP = /[^!-~]/;

const lastWord = (text: string): string => text.slice(-MAX_WORD).split(GAP).at(-1) ?? "";
const firstWord = (text: string): string => text.slice(0, MAX_WORD).split(GAP, 1)[0] ?? "";

export const runTogether = (before: string, after: string): boolean =>
  lastWord(before.slice(-1)) !== "" && firstWord(after.slice(0, 1)) !== "";

export const hasWholeWord = (text: string): boolean => firstWord(text).length < text.length;

/** Whether the words on either side of a seam show a secret only when they are kept apart. */
export async function hidesSecret(hooks: RunHooks, before: string, after: string): Promise<boolean> {
  const words = [lastWord(before), firstWord(after)];
  const count = async (gap: string) => (await hooks.findSecrets(words.join(gap))).length;
  return (await count("\n")) > 0 && (await count("")) === 0;
}

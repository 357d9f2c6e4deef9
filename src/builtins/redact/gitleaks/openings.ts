// How a rule opens decides its cost, since that part is tried at every character.

/**
 * What many rules begin with, to take in the whole name of a variable. It never changes which secret is found, and
 * would start a candidate at every letter.
 */
const NAME_START = /^((?:\(\?[i-]*:)*)\[\\w\.-\]\{0,\d+\}\?/;

export function dropNameStart(pattern: RegExp): RegExp {
  let { source } = pattern;
  while (NAME_START.test(source)) source = source.replace(NAME_START, "$1");
  return new RegExp(source, pattern.flags);
}

/** A fixed count of one class, a dot as `translate` writes it, and no alternative or named group after that. */
const LEADING_RUN = /^(\[[\w-]+\])\{(\d\d)\}(\\x2e(?:(?!\(\?<\w)[^|])*)$/;
/** Room for an escape such as `\n` or `\u003d` that is joined to the run. */
const LONGEST_ESCAPE = 5;

/**
 * In a hash or in base64, the run in `[a-z0-9]{14}\.atlasv1` would be counted from every character. So it is counted
 * only from the start of a word. After a longer word the secret begins at the dot.
 */
export function anchorLeadingRun(pattern: RegExp): { pattern: RegExp; group?: string } {
  const [, set, count, rest] = LEADING_RUN.exec(pattern.source) ?? [];
  if (!rest) return { pattern };
  const most = Number(count) + LONGEST_ESCAPE;
  const source = `(?<!${set})(?:(?<secret>${set}{${count},${most}}${rest})|${set}{${most + 1},}(?<secret>${rest}))`;
  return { pattern: new RegExp(source, pattern.flags), group: "secret" };
}

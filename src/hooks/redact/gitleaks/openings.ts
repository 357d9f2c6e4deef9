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

/** A fixed count of one class, and then a dot, as `translate` writes `[a-z0-9]{14}\.atlasv1`. */
const LEADING_RUN = /^(\[[\w-]+\])\{(\d\d)\}(?=\\x2e)/;
/** Room for an escape such as `\n` or `\u003d` that is joined to the run. */
const LONGEST_ESCAPE = 5;

/**
 * In a hash or in base64, a leading run would be counted from every character. So it is counted only from the start
 * of a word. After a longer word the match begins at the dot.
 */
export function anchorLeadingRun({ source, flags }: RegExp): RegExp {
  const anchored = source.replace(LEADING_RUN, (_, set: string, count: string) => {
    const most = Number(count) + LONGEST_ESCAPE;
    return `(?:(?<!${set})${set}{${count},${most}}|(?<=${set}{${count}}))`;
  });
  return new RegExp(anchored, flags);
}

/** The parts in a row. */
export function join(...parts: RegExp[]): RegExp {
  return new RegExp(parts.map(({ source }) => (source.includes("|") ? `(?:${source})` : source)).join(""));
}

/** Any one of the parts. */
export function either(...parts: RegExp[]): RegExp {
  return new RegExp(parts.map(({ source }) => source).join("|"));
}

export function optional({ source }: RegExp): RegExp {
  return new RegExp(`(?:${source})?`);
}

/** The parts in a row, any number of times. */
export function repeated(...parts: RegExp[]): RegExp {
  return new RegExp(`(?:${join(...parts).source})*`);
}

export function anyCase({ source }: RegExp): RegExp {
  return new RegExp(source, "i");
}

/** Any one of the patterns in `list`, which are separated by white space. */
export function oneOf(list: string): RegExp {
  return new RegExp(list.trim().split(/\s+/).join("|"));
}

/** Not inside a word, though it may follow an escape that ends like one: `\n`, `\u003d`, `%3D` or a terminal colour. */
export const WORD_START: RegExp = /(?<![A-Za-z\d])|\\[nrt]|(?:%|\\u00)[\dA-Fa-f]{2}|\[[\d;]*m/;
export const WORD_END: RegExp = /(?![A-Za-z\d])/;

/** As `cat -n`, `grep -n` and coding agents write one before a line. */
export const LINE_NUMBER: RegExp = /L?\d+(?:[→\t:]|\\t| ?\|)/;

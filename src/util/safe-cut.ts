// Shortens text that the filters have not seen yet. They recognise a secret only when it is whole, so a cut must leave
// no part of one. A passphrase has spaces and punctuation in it, so the cut moves to a seam: a place that no secret is
// likely to span. If there is no seam, nothing is kept.

/** Each match of this ends at a seam. */
const SEAM = new RegExp(
  [
    /[\n\0]/,
    // Between JSON values, or tags.
    /["}\]],(?= ?["{[])|>(?=<[/a-z])/,
    // After something too long to be a word of a passphrase.
    /(?= )(?<=\S{40})/,
    // In padding.
    /(.)\1{127}/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "gu",
);
/** A line's end is the surest seam, and is preferred if it is this near. */
const LINE_REACH = 8192;

/** What may be kept of the text before a cut. */
export function beforeCut(head: string): string {
  const kept = toLastSeam(head);
  const pem = openPem(kept);
  if (pem < 0) return kept;
  const shorter = toLastSeam(kept.slice(0, pem));
  return openPem(shorter) < 0 ? shorter : "";
}

/** What may be kept of the text after a cut. */
export function afterCut(tail: string): string {
  const kept = fromFirstSeam(tail);
  const pem = unopenedPem(kept);
  if (pem < 0) return kept;
  const shorter = fromFirstSeam(kept.slice(pem));
  return unopenedPem(shorter) < 0 ? shorter : "";
}

/** Moves a cut out of any of `secrets` that it would split, towards the side that is kept. */
export function clearOf(
  secrets: readonly { start: number; end: number }[],
  at: number,
  kept: "before" | "after",
): number {
  let cut = at;
  const outward = secrets.toSorted((a, b) => (kept === "before" ? b.start - a.start : a.end - b.end));
  for (const { start, end } of outward) if (start < cut && cut < end) cut = kept === "before" ? start : end;
  return cut;
}

function toLastSeam(text: string): string {
  const line = text.lastIndexOf("\n");
  if (line >= 0 && text.length - line <= LINE_REACH) return text.slice(0, line);
  let last = 0;
  for (const match of text.matchAll(SEAM)) last = match.index + match[0].length;
  return text.slice(0, last).replace(/\n$/, "");
}

function fromFirstSeam(text: string): string {
  const line = text.indexOf("\n");
  if (line >= 0 && line < LINE_REACH) return text.slice(line + 1);
  const [first] = text.matchAll(SEAM);
  return first ? text.slice(first.index + first[0].length).replace(/^ /, "") : "";
}

/** Where a PEM block begins that does not end, or -1. */
function openPem(text: string): number {
  const at = text.lastIndexOf("-----BEGIN ");
  return at >= 0 && !/-----END [^\n]{0,64}-----/.test(text.slice(at)) ? at : -1;
}

/** Where a PEM block ends that did not begin, or -1. */
function unopenedPem(text: string): number {
  const at = text.indexOf("-----END ");
  return at >= 0 && text.lastIndexOf("-----BEGIN ", at) < 0 ? at : -1;
}

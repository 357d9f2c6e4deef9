/** Up to 15 letters, in one case or with a capital first. */
const WORD = /^\p{L}(?:\p{Ll}{0,14}|(?<=\p{Lu})\p{Lu}{1,14})$/u;

/** For each letter, those that often follow it in English and in the names of software. That is half of all pairs. */
const FOLLOWERS: Record<string, string> = {
  a: "bcdfgijklmnprstuvwxyz",
  b: "abceijlorstuy",
  c: "acehiklorstuy",
  d: "abcdegilmorsuvy",
  e: "abcdefghijlmnopqrstuvwxy",
  f: "aefilortuy",
  g: "aeghilmnorsu",
  h: "aeilmorstuy",
  i: "abcdefgklmnoprstvxz",
  j: "aeou",
  k: "aeilnostu",
  l: "abcdefiklopstuvy",
  m: "abeilmopsuy",
  n: "acdefghijklmnopstuvwy",
  o: "abcdefgijklmnoprstuvwxy",
  p: "adehiloprstuy",
  q: "lu",
  r: "abcdefgiklmnoprstuvwy",
  s: "acefhiklmopqstuwy",
  t: "acdefhilmoprstuwy",
  u: "abcdefgilmnoprstx",
  v: "aeiou",
  w: "aehilnors",
  x: "aceipt",
  y: "ceilmnopstw",
  z: "aeio",
};

/** A name made of two words, such as `couchdb`, may have a rare pair where they meet. Random letters soon have more. */
const MAX_RARE_PAIRS = 1;

/** Whether a value reads as an ordinary word, and not as a password that was generated. */
export function looksLikeWord(value: string): boolean {
  if (!WORD.test(value)) return false;
  const pairs = Array.from(value.toLowerCase().matchAll(/([a-z])(?=([a-z]))/g));
  return pairs.filter(([, first = "", next = ""]) => !FOLLOWERS[first]?.includes(next)).length <= MAX_RARE_PAIRS;
}

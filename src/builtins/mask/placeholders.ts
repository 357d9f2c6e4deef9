import { bytesToHex } from "@noble/hashes/utils.js";
import type { Sign } from "./keys.ts";

const TAG_BYTES = 3;
const LONGEST_NAME = 48;
const SHAPE = /^<[A-Z\d_]+_(?:[\da-f]{6}){1,2}>$/;

/** One value, and what stands in for it. */
export interface Substitute {
  readonly rule: string;
  readonly value: string;
  readonly placeholder: string;
}

/** Gives a value its placeholder, the same each time. Two values never share one. */
export function createSubstitutes(sign: Sign): (rule: string, value: string) => Substitute {
  const byValue = new Map<string, Substitute>();
  const taken = new Set<string>();
  return (rule, value) => {
    let substitute = byValue.get(value);
    if (substitute) return substitute;
    const digest = sign(value);
    const name = capitals(rule);
    // Among a few thousand values two short tags are likely to collide. The later value then gets a longer one.
    for (let bytes = TAG_BYTES; !substitute; bytes += TAG_BYTES) {
      const placeholder = `<${name}_${bytesToHex(digest.subarray(0, bytes))}>`;
      if (!taken.has(placeholder)) substitute = { rule, value, placeholder };
    }
    taken.add(substitute.placeholder);
    byValue.set(value, substitute);
    return substitute;
  };
}

/** A tool outside `restoreFor` leaves placeholders in the history, where a label could make one pass for a secret. */
export function looksLikePlaceholder(text: string): boolean {
  return SHAPE.test(text);
}

/** The index of `values[2]` is left out, so that a placeholder does not change with the order of a list. */
function capitals(rule: string): string {
  const words = rule
    .replace(/\[\d+\]$/, "")
    .toUpperCase()
    .match(/[A-Z\d]+/g);
  return words?.join("_").slice(0, LONGEST_NAME) ?? "VALUE";
}

import type { TextFilter } from "../../hooks/types.ts";
import { isHighSurrogate } from "../../util/encoding.ts";
import type { Match, Scan } from "./scan.ts";

/** Replaces what `scan` finds. What goes out is the text before anything that could still become a match. */
export function createFilter(scan: Scan, replace: (rule: string) => string): TextFilter {
  /** The end of the text so far, which has been neither released nor replaced. */
  let held = "";

  /** `open` is the match that was the latest before, which may have grown since. */
  function release(open: Match | undefined, matches: readonly Match[], limit: number): string {
    const from = scan.length - held.length;
    let settled = open && open.end > from ? open.end : from;
    let output = "";
    for (const { rule, start, end, quoted } of matches) {
      output += held.slice(settled - from, start - from) + (quoted ? JSON.stringify(replace(rule)) : replace(rule));
      settled = end;
    }
    if (limit > settled) {
      output += held.slice(settled - from, limit - from);
      settled = limit;
    }
    if (settled > from) held = held.slice(settled - from);
    return output;
  }

  return {
    sliceable: true,
    push(text) {
      if (text === "") return "";
      const { last, length } = scan;
      const matches = scan.push(text);
      // Half of a surrogate pair waits for the other half.
      const isHalf = scan.doubt === scan.length && isHighSurrogate(text.charCodeAt(text.length - 1));
      const limit = isHalf ? scan.doubt - 1 : scan.doubt;
      if (held === "" && limit === scan.length && (scan.last?.end ?? 0) <= length && matches.length === 0) return text;
      held += text;
      return release(last, matches, limit);
    },
    flush: () => release(scan.last, scan.end(), scan.length),
  };
}

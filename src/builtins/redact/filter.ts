import type { Awaitable, Pacer, Secret, TextFilter } from "../../kit.ts";
import { isHighSurrogate } from "../common.ts";
import { type Match, SLICE_LENGTH } from "../detector/detector.ts";
import type { Scan } from "../detector/scan.ts";
import { LOOK_BEHIND } from "../spellings.ts";
import type { SharedSecrets } from "./shared-secrets.ts";

/** A run's `ctx.secrets`, as one `redact` sees them. */
export interface SharedSource {
  readonly list: readonly Secret[];
  /** Gives those that it has a rule for, if there are any by now. */
  now(): SharedSecrets | undefined;
}

/** Gives what goes out in place of a match. */
export type Replace = (match: Pick<Match, "rule" | "quoted">) => string;

/** Replaces what `scan` finds. What goes out is the text before anything that could still become a match. */
export function createFilter(scan: Scan, source: SharedSource, replace: Replace): TextFilter {
  const searchShared = createSharedSearch(scan, source);
  /** The end of the text so far, which has been neither released nor replaced. */
  let held = "";

  /** `open` is the match that was the latest before, which may have grown since. */
  function release(open: Match | undefined, matches: readonly Match[], limit: number): string {
    const from = scan.length - held.length;
    let settled = open && open.end > from ? open.end : from;
    let output = "";
    for (const match of matches) {
      output += held.slice(settled - from, match.start - from) + replace(match);
      settled = match.end;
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
      const matches = scan.push(text, searchShared(text, held, true));
      const limit = limitAfter(text, scan);
      if (held === "" && limit === scan.length && (scan.last?.end ?? 0) <= length && matches.length === 0) return text;
      held += text;
      return release(last, matches, limit);
    },
    flush() {
      searchShared("", held, false);
      return release(scan.last, scan.end(), scan.length);
    },
  };
}

/**
 * Like `createFilter`, but leaves the matches that `keeps` accepts. A match may still grow after it is certain, and only
 * the whole of it can be judged, so it is held until the scan is past its end.
 */
export function createKeepingFilter(
  scan: Scan,
  source: SharedSource,
  replace: Replace,
  keeps: (match: string) => Promise<boolean>,
): TextFilter {
  const searchShared = createSharedSearch(scan, source);
  let held = "";
  let growing: Match | undefined;

  /** Takes the held text that comes before a position. */
  function take(position: number): string {
    const length = position - (scan.length - held.length);
    if (length <= 0) return "";
    const taken = held.slice(0, length);
    held = held.slice(length);
    return taken;
  }

  function release(found: readonly Match[], limit: number, isOpen: boolean): Awaitable<string> {
    const matches = growing ? [growing, ...found] : [...found];
    growing = isOpen && scan.last && scan.last.end >= scan.holdFrom ? matches.pop() : undefined;
    const end = growing?.start ?? limit;
    return matches.length === 0 ? take(end) : judge(matches, end);
  }

  async function judge(matches: readonly Match[], end: number): Promise<string> {
    let output = "";
    for (const match of matches) {
      output += take(match.start);
      const text = take(match.end);
      output += (await keeps(text)) ? text : replace(match);
    }
    return output + take(end);
  }

  return {
    sliceable: true,
    push(text) {
      if (text === "") return "";
      const matches = scan.push(text, searchShared(text, held, true));
      const limit = limitAfter(text, scan);
      if (held === "" && limit === scan.length && matches.length === 0) return text;
      held += text;
      return release(matches, limit, true);
    },
    flush() {
      searchShared("", held, false);
      return release(scan.end(), scan.length, false);
    },
  };
}

/** Gathers a text for `filterWhole`. It is not `sliceable`, since joining the slices again would copy all of it. */
export function createWholeFilter(filterWhole: (text: string) => Awaitable<string>): TextFilter {
  let whole = "";
  return {
    push(text) {
      // Joining a text to an empty one would copy it too.
      whole = whole === "" ? text : whole + text;
      return "";
    },
    flush: () => filterWhole(whole),
  };
}

/** What a streaming filter makes of a whole text. */
export async function pushInSlices(filter: TextFilter, text: string, pace: Pacer): Promise<string> {
  let output = "";
  for (let at = 0; at < text.length; at += SLICE_LENGTH) {
    output += await filter.push(text.slice(at, at + SLICE_LENGTH));
    await pace();
  }
  return output + (await filter.flush());
}

/** A whole text with its matches replaced, except for those that `keeps` accepts. */
export async function replaceMatches(
  text: string,
  matches: readonly Match[],
  replace: Replace,
  keeps: ((match: string) => Promise<boolean>) | undefined,
  pace: Pacer,
): Promise<string> {
  let output = "";
  let settled = 0;
  for (const match of matches) {
    if (!keeps || !(await keeps(text.slice(match.start, match.end)))) {
      output += text.slice(settled, match.start) + replace(match);
      settled = match.end;
    }
    const turn = pace();
    if (turn) await turn;
  }
  return output + text.slice(settled);
}

/** How much may go out once the scan has read `text`. Half of a surrogate pair waits for the other half. */
function limitAfter(text: string, { holdFrom, length }: Scan): number {
  return holdFrom === length && isHighSurrogate(text.charCodeAt(text.length - 1)) ? holdFrom - 1 : holdFrom;
}

/**
 * Gives a function that adds the shared secrets in the next piece of text to the scan's matches, and gives the position
 * from which one may yet begin. `held` is the text before that piece which has not gone out.
 */
function createSharedSearch(scan: Scan, source: SharedSource): (text: string, held: string, isOpen: boolean) => number {
  /** The end of the text so far, and how much of it is still to be searched. */
  let tail = "";
  let unsearched = 0;
  const { list } = source;
  let listed = 0;
  let shared: SharedSecrets | undefined;
  let sharedSize = 0;

  return (text, held, isOpen) => {
    if (list.length > listed) [listed, shared] = [list.length, source.now()];
    if (!shared) return Infinity;
    // A secret that has just been added may begin in text that is still held.
    if (shared.size !== sharedSize) unsearched = Math.max(unsearched, held.length);
    if (unsearched > tail.length) tail = held;
    sharedSize = shared.size;
    const all = tail + text;
    const base = scan.length - tail.length;
    const undecided = shared.search(all, tail.length - unsearched, isOpen, addTo(scan, base));
    tail = all.slice(Math.max(undecided - LOOK_BEHIND, 0));
    unsearched = all.length - undecided;
    return base + undecided;
  };
}

/** A closure in the function above would be paid for by every delta, though few runs have shared secrets. */
function addTo(scan: Scan, base: number): (rule: string, start: number, end: number) => void {
  return (rule, start, end) => scan.add(rule, base + start, base + end);
}

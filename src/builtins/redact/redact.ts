import * as z from "zod";
import {
  type Channel,
  ConfigError,
  type Hook,
  type HookContext,
  isHighSurrogate,
  parseOptions,
  type TextFilter,
  type TextSpan,
} from "../../kit.ts";
import { createDetector, type DetectorOptions, detectorShape, type Match, type Preset } from "../detector/detector.ts";
import type { Scan } from "../detector/scan.ts";
import { Channels } from "../text-options.ts";
import { SharedSecrets } from "./shared-secrets.ts";

export interface RedactOptions extends DetectorOptions {
  /** The default is `["secrets"]` if there are no `patterns` or `values`, and otherwise none. */
  presets?: readonly Preset[];
  /** The default is all of them. */
  channels?: readonly Channel[];
  /** Literal text, or a function of the rule's name, such as `jwt` or `patterns[0]`. The default is `[REDACTED]`. */
  replacement?: string | ((rule: string) => string);
  /** A candidate that outgrows this many characters is replaced, to its end. The default is 16,384. */
  maxHold?: number;
  /** The default is `redact`. */
  name?: string;
}

const Options = z.lazy(() =>
  z.strictObject({
    ...detectorShape(),
    channels: Channels.optional(),
    replacement: z
      .custom<NonNullable<RedactOptions["replacement"]>>(
        (value) => typeof value === "string" || typeof value === "function",
        "expected a string or a function",
      )
      .default("[REDACTED]"),
    maxHold: z.int().positive().default(16_384),
    name: z.string().min(1).default("redact"),
  }),
);

/**
 * A hook that replaces secrets in text as it streams. However the text is cut into deltas, the result is that of one
 * pass over the whole of it: the leftmost match first, and ties to the first listed of presets, patterns and values.
 * It also replaces each entry of `ctx.secrets` whose rule it has, which is how it knows what `mask` has restored.
 */
export function redact(options: RedactOptions = {}): Hook {
  const { presets, patterns, values, channels, replacement, maxHold, name } = parseOptions(
    Options,
    options,
    "redact()",
  );
  const own = patterns.length + values.length;
  const chosen = presets ?? (own > 0 ? [] : (["secrets"] as const));
  if (chosen.length + own === 0) throw new ConfigError("redact(): name at least one preset, pattern or value");
  const detector = createDetector({ presets: chosen, patterns, values }, "redact()", maxHold);

  const byRun = new WeakMap<HookContext["secrets"], SharedSecrets>();
  /** Gives a function for the run's secrets as they are at the time, if there are any that this hook has a rule for. */
  function sharedIn({ secrets }: HookContext): () => SharedSecrets | undefined {
    let shared: SharedSecrets | undefined;
    return () => {
      // A test may open a filter with a context that has only a channel.
      if (!secrets?.list.length) return undefined;
      if (!shared) {
        shared = byRun.get(secrets) ?? new SharedSecrets(detector.rules());
        byRun.set(secrets, shared);
      }
      shared.update(secrets.list);
      return shared.size > 0 ? shared : undefined;
    };
  }

  return {
    name,
    presets: chosen,
    findSecrets(text, ctx) {
      const spans: TextSpan[] = detector.find(text);
      const sharedNow = sharedIn(ctx);
      sharedNow()?.search(text, 0, false, (_rule, start, end) => spans.push({ start, end }));
      return spans;
    },
    onText(ctx) {
      if (channels && !channels.includes(ctx.channel)) return undefined;
      const replace = (rule: string) => {
        ctx.countMatch?.(rule);
        const text = typeof replacement === "string" ? replacement : replacement(rule);
        if (typeof text !== "string") throw new TypeError("redact(): replacement must return a string");
        return text;
      };
      const scan = detector.scan(ctx.label ?? ctx.key);
      const filter = createFilter(scan, replace, sharedIn(ctx));
      if (ctx.channel !== "input" || !ctx.secrets) return filter;
      return withWholeText(filter, (text) => scan.last || detector.noteClean(ctx, text, scan));
    },
  };
}

/** The same filter, which once it is flushed tells `onEnd` all that went in. */
function withWholeText(filter: TextFilter, onEnd: (text: string) => void): TextFilter {
  let whole = "";
  return {
    sliceable: filter.sliceable,
    push(text) {
      whole += text;
      return filter.push(text);
    },
    flush() {
      const rest = filter.flush();
      onEnd(whole);
      return rest;
    },
  };
}

/** Enough of the text before a position to tell whether a word begins there. */
const LOOK_BEHIND = 6;

/** Replaces what `scan` finds. What goes out is the text before anything that could still become a match. */
function createFilter(
  scan: Scan,
  replace: (rule: string) => string,
  sharedNow: () => SharedSecrets | undefined,
): TextFilter {
  /** The end of the text so far, which has been neither released nor replaced. */
  let held = "";
  /** The end of the text so far, kept for the search for shared secrets, and how much of it is still to be searched. */
  let tail = "";
  let unsearched = 0;
  let sharedSize = 0;

  /** Adds the shared secrets in `text` to the scan's matches. Gives the position from which one may yet begin. */
  function searchShared(text: string, isOpen: boolean): number {
    const shared = sharedNow();
    if (!shared) return Infinity;
    // A secret that has just been added may begin in text that is still held.
    if (shared.size !== sharedSize) unsearched = Math.max(unsearched, held.length);
    if (unsearched > tail.length) tail = held;
    sharedSize = shared.size;
    const all = tail + text;
    const base = scan.length - tail.length;
    const add = (rule: string, start: number, end: number) => scan.add(rule, base + start, base + end);
    const undecided = shared.search(all, tail.length - unsearched, isOpen, add);
    tail = all.slice(Math.max(undecided - LOOK_BEHIND, 0));
    unsearched = all.length - undecided;
    return base + undecided;
  }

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
      const matches = scan.push(text, searchShared(text, true));
      // Half of a surrogate pair waits for the other half.
      const isHalf = scan.holdFrom === scan.length && isHighSurrogate(text.charCodeAt(text.length - 1));
      const limit = isHalf ? scan.holdFrom - 1 : scan.holdFrom;
      if (held === "" && limit === scan.length && (scan.last?.end ?? 0) <= length && matches.length === 0) return text;
      held += text;
      return release(last, matches, limit);
    },
    flush() {
      searchShared("", false);
      return release(scan.last, scan.end(), scan.length);
    },
  };
}

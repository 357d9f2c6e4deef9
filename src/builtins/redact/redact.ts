import * as z from "zod";
import {
  type Channel,
  ConfigError,
  createPacer,
  type Hook,
  type HookContext,
  parseOptions,
  type Secret,
  type TextSpan,
} from "../../kit.ts";
import { channelsSchema } from "../common.ts";
import {
  createDetector,
  DEFAULT_MAX_HOLD,
  type Detector,
  type DetectorOptions,
  detectorShape,
  type Match,
  type Preset,
} from "../detector/detector.ts";
import { MAX_NOTED_LENGTH, notebookOf } from "../detector/notes.ts";
import {
  createFilter,
  createKeepingFilter,
  createWholeFilter,
  pushInSlices,
  type Replace,
  replaceMatches,
  type SharedSource,
} from "./filter.ts";
import type { SentText } from "./sent-text.ts";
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
  /** Leaves a match that stands in what the caller sent with this request. A transcript then has it too. */
  keepSent?: boolean;
  /** The default is `redact`. */
  name?: string;
}

const Options = z.lazy(() =>
  z.strictObject({
    ...detectorShape(),
    channels: channelsSchema().optional(),
    replacement: z
      .custom<NonNullable<RedactOptions["replacement"]>>(
        (value) => typeof value === "string" || typeof value === "function",
        "expected a string or a function",
      )
      .default("[REDACTED]"),
    maxHold: z.int().positive().default(DEFAULT_MAX_HOLD),
    keepSent: z.boolean().default(false),
    name: z.string().min(1).default("redact"),
  }),
);

/**
 * A hook that replaces secrets in text as it streams. However the text is cut into deltas, the result is that of one
 * pass over the whole of it: the leftmost match first, and ties to the first listed of presets, patterns and values.
 * It also replaces each entry of `ctx.secrets` whose rule it has, which is how it knows what `mask` has restored.
 */
export function redact(options: RedactOptions = {}): Hook {
  const { presets, patterns, values, channels, replacement, maxHold, keepSent, name } = parseOptions(
    Options,
    options,
    "redact()",
  );
  const own = patterns.length + values.length;
  const chosen = presets ?? (own > 0 ? [] : (["secrets"] as const));
  if (chosen.length + own === 0) throw new ConfigError("redact(): name at least one preset, pattern or value");
  const detector = createDetector({ presets: chosen, patterns, values }, "redact()", maxHold);

  const byRun = new WeakMap<HookContext["secrets"], SharedSource>();
  function sharedIn({ secrets }: HookContext): SharedSource {
    // A test may open a filter with a context that has only a channel.
    if (!secrets) return { list: [], now: () => undefined };
    const source = byRun.get(secrets) ?? openShared(secrets.list, detector);
    byRun.set(secrets, source);
    return source;
  }

  return {
    name,
    presets: chosen,
    findSecrets(text, ctx) {
      const spans: TextSpan[] = detector.find(text);
      sharedIn(ctx)
        .now()
        ?.search(text, 0, false, (_rule, start, end) => spans.push({ start, end }));
      return keepSent ? notSent(spans, text, ctx) : spans;
    },
    onText(ctx) {
      if (channels && !channels.includes(ctx.channel)) return undefined;
      const replace: Replace = ({ rule, quoted }) => {
        ctx.countMatch?.(rule);
        const text = typeof replacement === "string" ? replacement : replacement(rule);
        if (typeof text !== "string") throw new TypeError("redact(): replacement must return a string");
        return quoted ? JSON.stringify(text) : text;
      };
      const label = ctx.label ?? ctx.key;
      const shared = sharedIn(ctx);
      const stream = () =>
        keepSent
          ? createKeepingFilter(detector.scan(label), shared, replace, (match) => wasSent(match, ctx))
          : createFilter(detector.scan(label), shared, replace);
      if (ctx.length === undefined || ctx.length > MAX_NOTED_LENGTH) return stream();

      // A whole text may have been met before, as most of a client's history has.
      return createWholeFilter((text) => {
        // One that comes after an abort, such as its reason, is still filtered.
        const pace = createPacer(ctx.signal.aborted ? undefined : ctx.signal);
        // The notes have only what the rules find.
        if (shared.now()) return pushInSlices(stream(), text, pace);
        const keeps = keepSent ? (match: string) => wasSent(match, ctx, text) : undefined;
        const replaceAll = (matches: readonly Match[]) =>
          matches.length === 0 ? text : replaceMatches(text, matches, replace, keeps, pace);
        const matches = detector.findIn(text, label, notebookOf(ctx.auth)(text), pace);
        return matches instanceof Promise ? matches.then(replaceAll) : replaceAll(matches);
      });
    },
  };
}

function openShared(list: readonly Secret[], detector: Detector): SharedSource {
  let shared: SharedSecrets | undefined;
  return {
    list,
    now() {
      if (list.length === 0) return undefined;
      shared ??= new SharedSecrets(detector.rules());
      shared.update(list);
      return shared.size > 0 ? shared : undefined;
    },
  };
}

/** By a request's `ctx.sentTexts()`, so that its filters share what they have looked up. */
const sentByRequest = new WeakMap<readonly string[], SentText>();
let loading: Promise<typeof import("./sent-text.ts")> | undefined;

/** Tells whether the caller sent a match. If it sent the whole `text` that the match is in, nothing need be searched. */
async function wasSent(match: string, ctx: HookContext, text?: string): Promise<boolean> {
  // A test may open a filter with a context that has only a channel.
  const texts = await ctx.sentTexts?.();
  if (!texts?.length) return false;
  loading ??= import("./sent-text.ts");
  const { SentText } = await loading;
  const sent = sentByRequest.get(texts) ?? new SentText(texts);
  sentByRequest.set(texts, sent);
  return (text !== undefined && sent.hasWhole(text)) || sent.has(match);
}

/** The spans that `keepSent` would not leave. */
async function notSent(spans: readonly TextSpan[], text: string, ctx: HookContext): Promise<TextSpan[]> {
  const replaced: TextSpan[] = [];
  for (const span of spans) if (!(await wasSent(text.slice(span.start, span.end), ctx))) replaced.push(span);
  return replaced;
}

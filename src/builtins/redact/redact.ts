import * as z from "zod";
import type { Channel, Hook } from "../../hooks/types.ts";
import { ConfigError } from "../../schema/errors.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { Channels } from "../text-options.ts";
import { createDetector, type DetectorOptions, detectorShape, type Preset } from "./detector.ts";
import { createFilter } from "./filter.ts";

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

  return {
    name,
    presets: chosen,
    findSecrets: (text) => detector.find(text),
    onText(ctx) {
      if (channels && !channels.includes(ctx.channel)) return undefined;
      return createFilter(detector.scan(ctx.label ?? ctx.key), (rule) => {
        ctx.countMatch?.(rule);
        const text = typeof replacement === "string" ? replacement : replacement(rule);
        if (typeof text !== "string") throw new TypeError("redact(): replacement must return a string");
        return text;
      });
    },
  };
}

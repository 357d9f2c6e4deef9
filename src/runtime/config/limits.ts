import * as z from "zod";
import type { Auth } from "../../hooks/types.ts";
import { TimeoutMs } from "../../schema/timeout.ts";
import type { Awaitable } from "../../util/async.ts";

/** Tokens for one UTC day. A function gives `undefined` for a caller who has no limit. */
export type Budget = number | ((auth: Auth) => Awaitable<number | undefined>);

const budget = z.custom<Budget>(
  (value) => typeof value === "function" || (typeof value === "number" && value >= 0),
  "Must be a number of tokens, or a function that gives one",
);

const MiB = 2 ** 20;
const count = z.int().positive();

export const Limits = z.strictObject({
  bodyBytes: count.default(4 * MiB),
  fileBodyBytes: count.default(32 * MiB),
  jsonDepth: count.max(1000).default(64),
  modelFrameBytes: count.default(16 * MiB),
  stepOutputBytes: count.default(32 * MiB),
  toolResultBytes: count.default(MiB),
  toolMs: TimeoutMs.default(120_000),
  modelIdleMs: TimeoutMs.default(300_000),
  readerIdleMs: TimeoutMs.default(300_000),
  approvalMs: count.default(24 * 60 * 60 * 1000),
  activeRuns: count.default(10_000),
  runsPerMinute: count.optional(),
  tokensPerDay: z.strictObject({ tenant: budget.optional(), user: budget.optional() }).optional(),
  agentDepth: z.int().nonnegative().default(4),
  retentionMs: count.optional(),
});
export type Limits = z.infer<typeof Limits>;

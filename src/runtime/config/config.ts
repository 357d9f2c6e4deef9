import * as z from "zod";
import { HookSet } from "../../hooks/hook-set.ts";
import type { Auth, Hook } from "../../hooks/types.ts";
import { isModel, type Model } from "../../models/model.ts";
import { isRecord } from "../../schema/json.ts";
import { ModelSettings } from "../../schema/messages.ts";
import { TimeoutMs } from "../../schema/options.ts";
import { ToolName } from "../../schema/requests.ts";
import { Acceptable, Mode } from "../../schema/terms.ts";
import type { Store } from "../../store/store.ts";
import { type AnyTool, ToolShape } from "../../tools/tool.ts";
import type { Awaitable } from "../../util/async.ts";
import { parseOptions } from "../../util/mistakes.ts";
import { LOG_LEVELS, type LogOptions } from "../process/log.ts";
import { type Tenant, TenantShape } from "./identity.ts";
import type { ModelFactory } from "./model-table.ts";

/** Tokens or US dollars for one UTC day. A function gives `undefined` for a caller who has no limit. */
export type Budget = number | ((auth: Auth) => Awaitable<number | undefined>);

function budgets(unit: string) {
  const budget = z.custom<Budget>(
    (value) => typeof value === "function" || (typeof value === "number" && value >= 0),
    `Must be a number of ${unit}, or a function that gives one`,
  );
  return z.strictObject({ tenant: budget.optional(), user: budget.optional() }).optional();
}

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
  modelStallMs: TimeoutMs.optional(),
  readerIdleMs: TimeoutMs.default(300_000),
  approvalMs: count.default(24 * 60 * 60 * 1000),
  /** Bun closes a connection that has been silent for 10 s, and the refusal should come first. */
  admissionMs: TimeoutMs.default(8000),
  activeRuns: count.default(10_000),
  runsPerMinute: count.optional(),
  tokensPerDay: budgets("tokens"),
  costPerDay: budgets("US dollars"),
  agentDepth: z.int().nonnegative().default(4),
  retentionMs: count.optional(),
  auditMs: count.optional(),
});
export type Limits = z.infer<typeof Limits>;

export type { Auth } from "../../hooks/types.ts";

export interface Config {
  agents: Record<string, AgentConfig>;
  /** For every agent, before its own. */
  hooks?: readonly Hook[] | HookSet;
  /** The default is `memoryStore()`, or a SQLite file under the CLI. */
  store?: Store;
  /** Keys by tenant, or a function that gives a request's tenant, or null to refuse it. */
  auth?: { apiKeys: Record<string, Tenant> } | ((request: Request) => Awaitable<Tenant | null | undefined>);
  /** Origins whose pages may call the API, or `"*"`. */
  cors?: string | readonly string[];
  /** Host names that the server answers to besides loopback, or `"*"`. */
  allowedHosts?: string | readonly string[];
  limits?: Partial<Limits>;
  log?: LogOptions;
  /** `false` turns off the page at `/console`. */
  console?: boolean;
}

export interface AgentConfig {
  model: Model;
  /** Others that `beforeRun`, or a caller, may pick by key. A key that ends in `*` may have a function. */
  models?: Record<string, Model | ModelFactory>;
  /** What a caller may send besides its messages. The default is nothing. */
  accepts?: readonly Acceptable[];
  /** The answer is JSON that fits this schema. */
  output?: z.ZodType;
  description?: string;
  instructions?: string;
  tools?: Record<string, AnyTool>;
  hooks?: readonly Hook[] | HookSet;
  /** The most model calls in one run. The default is 20. */
  maxSteps?: number;
  settings?: ModelSettings;
  compaction?: Compaction;
  /** Publish `tool.delta` events. It has no effect if there is an `onText` hook, which must see arguments whole. */
  toolDeltas?: boolean;
  /** A run that is in the `background`, or has `onDisconnect: "continue"`, goes on in the next process if this one stops. */
  resume?: boolean;
  /** Only for `agentTool`: no route serves it. */
  internal?: boolean;
  /** The modes that are served. The default is both. */
  modes?: readonly Mode[];
  /** With `on-request`, a gateway's run stores no text unless its caller will continue from it. The default is `always`. */
  transcript?: "always" | "on-request";
}

export interface Compaction {
  /** Summarise when the context is larger than this. */
  maxTokens: number;
  /** How many of the latest messages are never summarised. The default is 6. */
  keepLast?: number;
  /** Writes the summary. The default is the agent's model. */
  model?: Model;
}

/** What a startup module may export. */
export type ConfigSource = Awaitable<Config> | (() => Awaitable<Config>);

/** Gives a startup module its types. */
export function defineConfig(config: Config): Config;
export function defineConfig(config: ConfigSource): ConfigSource;
export function defineConfig(config: ConfigSource): ConfigSource {
  return config;
}

const isFunction = (value: unknown) => typeof value === "function";
const strings = z.union([z.string(), z.array(z.string())], "Must be a string or an array of strings");

const NOT_A_MODEL =
  "Must be a model, such as openaiCompatible({ … }), anthropic({ … }), fromAiSdk(model) or demoModel()";

const model = z.custom(isModel, NOT_A_MODEL);

const models = z
  .record(z.string().regex(/^\S{1,128}$/, "A model's key is 1 to 128 characters, with no spaces"), z.unknown())
  .check(({ value, issues }) => {
    for (const [key, input] of Object.entries(value)) {
      if (isModel(input) || (isFunction(input) && key.endsWith("*"))) continue;
      const message = isFunction(input) ? `${NOT_A_MODEL}. Only a key that ends in * takes a function` : NOT_A_MODEL;
      issues.push({ code: "custom", input, path: [key], message });
    }
  });

const hooks = z.custom((value) => Array.isArray(value) || value instanceof HookSet, "Must be an array or a HookSet");

const AgentShape = z.strictObject({
  model,
  models: models.optional(),
  accepts: z.array(Acceptable).optional(),
  output: z.custom((value) => value instanceof z.ZodType, "Must be a zod 4 schema, such as z.object({})").optional(),
  description: z.string().optional(),
  instructions: z.string().optional(),
  tools: z.record(ToolName, ToolShape).optional(),
  hooks: hooks.optional(),
  maxSteps: count.optional(),
  settings: ModelSettings.extend({ maxOutputTokens: z.int().positive().optional() }).optional(),
  compaction: z
    .strictObject({ maxTokens: count, keepLast: z.int().nonnegative().optional(), model: model.optional() })
    .optional(),
  toolDeltas: z.boolean().optional(),
  resume: z.boolean().optional(),
  internal: z.boolean().optional(),
  modes: z.array(Mode).min(1).optional(),
  transcript: z.enum(["always", "on-request"]).optional(),
});

/** The keys are checked apart from their tenants, so that no error quotes a key in its path. */
const apiKeys = z
  .record(z.string(), z.unknown())
  .refine((keys) => Object.keys(keys).every((key) => /^\S+$/.test(key)), "A key must not be empty or hold spaces")
  .refine((keys) => !("undefined" in keys), 'A key is "undefined": is an environment variable not set?')
  .transform((keys) => Object.values(keys))
  .pipe(z.array(TenantShape));

const ConfigShape = z.strictObject({
  agents: z
    .record(z.string().regex(/^[\w.:-]{1,128}$/, "An agent's name is 1 to 128 of A-Z a-z 0-9 . _ : -"), AgentShape)
    .refine((agents) => Object.keys(agents).length > 0, "Must have at least one agent"),
  hooks: hooks.optional(),
  store: z
    .custom((value) => isRecord(value) && isFunction(value.open), "Must be a store, such as sqliteStore(path)")
    .optional(),
  auth: z.preprocess((value) => (isFunction(value) ? undefined : value), z.strictObject({ apiKeys }).optional()),
  cors: strings.optional(),
  allowedHosts: strings.optional(),
  limits: Limits.prefault({}),
  log: z
    .strictObject({
      messages: z.boolean().optional(),
      level: z.enum(LOG_LEVELS).optional(),
      write: z.custom(isFunction, "Must be a function").optional(),
    })
    .optional(),
  console: z.boolean().optional(),
});

export type CheckedConfig = Omit<Config, "limits"> & { limits: Limits };

/** Resolves what a startup module exported, or throws a `ConfigError` that names each mistake. */
export async function readConfig(source: ConfigSource): Promise<CheckedConfig> {
  const config = await (typeof source === "function" ? source() : source);
  return { ...config, limits: parseOptions(ConfigShape, config).limits };
}

import * as z from "zod";
import {
  type AgentOutline,
  type Awaitable,
  ConfigError,
  type Hook,
  type HookContext,
  type Matcher,
  matchesTool,
  parseOptions,
} from "../../kit.ts";
import { functionSchema } from "../common.ts";
import { createDetector, type Detector, type DetectorOptions, detectorShape } from "../detector/detector.ts";
import { unknownArguments, unknownTools } from "../tool-names.ts";
import type { Masker } from "./masker.ts";

export interface MaskOptions {
  /** The default is both, with or without other options. */
  presets?: DetectorOptions["presets"];
  /** Every match is masked, with or without the `g` flag. */
  patterns?: DetectorOptions["patterns"];
  /**
   * Literal strings. In a list, one that is empty or undefined stops startup, as an unset variable should.
   * A function is asked before each model call, and what it leaves empty or undefined is skipped.
   */
  values?: DetectorOptions["values"] | ((ctx: HookContext) => Awaitable<readonly (string | undefined)[]>);
  /** Finds what no pattern can, such as names. It is asked once a run for each text. A failure fails the run. */
  detect?(text: string, ctx: HookContext): Awaitable<readonly { start: number; end: number; rule: string }[]>;
  /**
   * The tools that get real values, or by each tool's name the arguments that do. The others get placeholders.
   * The default is every argument of every tool.
   */
  restoreFor?: Matcher | Readonly<Record<string, readonly string[]>>;
  /** An image or a PDF cannot be masked. The default, `block`, ends the run rather than send one. */
  files?: "block" | "pass";
  /**
   * Which values are also masked where no rule finds them. The default is `all`. With `strong`, a labelled value that
   * looks like an ordinary word, as in `POSTGRES_PASSWORD: postgres`, is masked only where it is labelled.
   */
  spread?: "all" | "strong";
  /** The default is `mask`. */
  name?: string;
}

// These are the user's own functions, so what they return is checked before it is used.
type Detect = (text: string, ctx: HookContext) => Awaitable<unknown>;
type Values = (ctx: HookContext) => Awaitable<unknown>;

/** The arguments of one tool that get real values. */
export type RestoredArguments = "all" | readonly string[];

/** The options of `mask()`, checked. */
export interface MaskSettings {
  /** Has the presets, the patterns and `values`. */
  detector: Detector;
  values: readonly string[];
  valuesOf: Values | undefined;
  detect?: Detect;
  argumentsOf(tool: string): RestoredArguments;
  files: "block" | "pass";
  spread: "all" | "strong";
}

let loading: Promise<typeof import("./masker.ts")> | undefined;

const Options = z.lazy(() => {
  const toolName = z.union([z.string(), z.instanceof(RegExp)]);
  const byTool = z
    .record(z.string(), z.array(z.string(), "expected an array of argument names"))
    .transform((names) => new Map(Object.entries(names)));
  return z.strictObject({
    ...detectorShape(),
    detect: functionSchema<Detect>().optional(),
    restoreFor: z
      .union(
        [byTool, ...toolName.options, z.array(toolName)],
        "expected a name, a RegExp, an array of them, or { tool: [argument, …] }",
      )
      .optional(),
    files: z.enum(["block", "pass"]).default("block"),
    spread: z.enum(["all", "strong"]).default("all"),
    name: z.string().min(1).default("mask"),
  });
});

/**
 * A hook that keeps values from the model's provider. The provider is sent placeholders such as `<EMAIL_3f9a1c>`,
 * and the values are put back into its reply before any tool or hook sees it.
 */
export function mask(options: MaskOptions = {}): Hook {
  const valuesOf: Values | undefined = typeof options?.values === "function" ? options.values : undefined;
  const {
    presets = ["secrets", "pii"],
    patterns,
    values,
    name,
    restoreFor,
    ...rest
  } = parseOptions(Options, valuesOf ? { ...options, values: [] } : options, "mask()");
  if (presets.length + patterns.length + values.length === 0 && !valuesOf && !rest.detect) {
    throw new ConfigError("mask(): name at least one preset, pattern or value, or give detect");
  }
  const detector = createDetector({ presets, patterns, values }, "mask()");
  const argumentsOf = (tool: string): RestoredArguments => {
    if (restoreFor instanceof Map) return restoreFor.get(tool) ?? [];
    return matchesTool(restoreFor, tool) ? "all" : [];
  };
  const settings: MaskSettings = { ...rest, detector, values, valuesOf, argumentsOf };

  /** By `ctx.state`, which is one object for the whole of a run, so what a run has found is freed with it. */
  const runs = new WeakMap<object, Promise<Masker>>();
  function maskerOf(ctx: HookContext): Promise<Masker> {
    // It is loaded on first use, so that a server with no mask does not pay for it at startup.
    loading ??= import("./masker.ts");
    const masker = runs.get(ctx.state) ?? loading.then(({ Masker }) => Masker.open(settings, ctx));
    runs.set(ctx.state, masker);
    return masker;
  }

  return {
    name,
    presets,
    innermost: true,
    checkAgents: (agents) => checkRestoreFor(restoreFor, agents),
    optionalThreadState: true,
    findSecrets: async (text, ctx) => (await maskerOf(ctx)).findSecrets(text, ctx),
    readBeforeCut: async (output, ctx) => (await maskerOf(ctx)).learnFrom(output, ctx),
    aroundModel: async (request, next, ctx) => (await maskerOf(ctx)).aroundModel(request, next, ctx),
  };
}

/** Throws for a wrong name in `{ tool: [argument, …] }`, and gives the warnings for the other forms. */
function checkRestoreFor(
  restoreFor: Matcher | Map<string, string[]> | undefined,
  agents: readonly AgentOutline[],
): string[] {
  if (restoreFor instanceof Map) {
    const option = "mask().restoreFor";
    const mistakes = [
      ...unknownTools(agents, option, restoreFor.keys()),
      ...unknownArguments(agents, option, restoreFor),
    ];
    if (mistakes.length > 0) throw new ConfigError(mistakes.join("\n"));
    return [];
  }
  // Release 0.2.0 took any name in these forms, so a wrong one is only warned of.
  if (restoreFor !== undefined)
    return unknownTools(
      agents,
      "restoreFor",
      [restoreFor].flat().filter((one) => typeof one === "string"),
    );
  const exposed = agents.filter((agent) => !agent.internal && isExposed(agents, agent, false, new Set()));
  if (exposed.length === 0) return [];
  return [
    `restores values for every tool of ${exposed.map(({ name }) => `"${name}"`).join(", ")}, and nothing confines them, ` +
      "so injected text can have a value sent anywhere. Set restoreFor, or add confine()",
  ];
}

/** Whether an agent, or one that it runs, has tools that are under this mask and not confined. A sub-agent inherits both. */
function isExposed(
  agents: readonly AgentOutline[],
  agent: AgentOutline,
  inheritsMask: boolean,
  seen: Set<string>,
): boolean {
  const isMasked = inheritsMask || agent.hasHook;
  const visit = `${agent.name} ${isMasked}`;
  if (agent.confined || seen.has(visit)) return false;
  seen.add(visit);
  if (isMasked && agent.acceptsTools) return true;
  return agent.tools.some((tool) => {
    const sub = agents.find(({ name }) => name === tool.agent);
    return sub ? isExposed(agents, sub, isMasked, seen) : isMasked;
  });
}

import * as z from "zod";
import { type AgentOutline, ConfigError, type Hook, parseOptions } from "../../kit.ts";
import { unknownArguments, unknownTools } from "../tool-names.ts";
import type { Guard } from "./guard.ts";
import { AllowedHosts, isHostPattern } from "./targets.ts";

export interface ConfineOptions {
  /** The tools whose results no outsider can write. Any other result taints the thread. */
  trusted?: readonly string[];
  /** The tools that change nothing and send nothing. They run in a tainted thread too. */
  harmless?: readonly string[];
  /** For a tool, the arguments that say where a call goes. */
  targets?: Readonly<Record<string, readonly string[]>>;
  /** The hosts that any address or URL may have. `*.corp.example` is every host under that one. */
  allow?: readonly string[];
  /** What becomes of any other call in a tainted thread. The default is `ask`. */
  otherwise?: "ask" | "block";
  /** The default is `confine`. */
  name?: string;
}

/** The options of `confine()`, checked. */
export interface Policy {
  readonly trusted: ReadonlySet<string>;
  readonly harmless: ReadonlySet<string>;
  readonly targets: ReadonlyMap<string, readonly string[]>;
  readonly hosts: AllowedHosts;
  readonly otherwise: "ask" | "block";
  /** The tools that run a sub-agent, whose results are a model's words. They are filled in at startup. */
  readonly subAgents: Set<string>;
}

const Options = z.lazy(() => {
  const names = z.array(z.string().min(1));
  const host = z.string().refine(isHostPattern, 'expected a host, such as "corp.example" or "*.corp.example"');
  return z.strictObject({
    trusted: names.default([]),
    harmless: names.default([]),
    targets: z.record(z.string(), names.min(1, "name an argument, or list the tool as harmless")).default({}),
    allow: z.array(host).default([]),
    otherwise: z.enum(["ask", "block"]).default("ask"),
    name: z.string().min(1).default("confine"),
  });
});

/**
 * A hook that assumes that the model obeys whatever it reads. Once a thread has read what an outsider could have written,
 * calls and links may go only where the options, the instructions, a person or a trusted tool have said.
 */
export function confine(options: ConfineOptions = {}): Hook {
  const { trusted, harmless, targets, allow, otherwise, name } = parseOptions(Options, options, "confine()");
  const policy: Policy = {
    trusted: new Set(trusted),
    harmless: new Set(harmless),
    targets: new Map(Object.entries(targets)),
    hosts: new AllowedHosts(allow),
    otherwise,
    subAgents: new Set(),
  };

  let guard: Guard | undefined;
  /** It is loaded on first use, so that a server that confines nothing does not pay for it at startup. */
  function withGuard<T>(use: (guard: Guard) => T): T | Promise<Awaited<T>> {
    if (guard) return use(guard);
    return import("./guard.ts").then(({ Guard }) => {
      guard ??= new Guard(policy);
      return use(guard);
    }) as Promise<Awaited<T>>;
  }

  return {
    name,
    // Any later filter could make a link of what was none, as `[REDACTED]` does of the parentheses after it.
    filtersLast: true,
    confines: true,
    checkAgents(agents) {
      checkNames(policy, agents);
      for (const tool of agents.flatMap(({ tools }) => tools)) if (tool.agent) policy.subAgents.add(tool.name);
      return harmless
        .filter((tool) => policy.targets.has(tool))
        .map((tool) => `"${tool}" is harmless, so its targets are not checked`);
    },
    aroundModel: (request, next, ctx) => withGuard((guard) => guard.aroundModel(request, next, ctx)),
    beforeTool: (call, ctx) => withGuard((guard) => guard.beforeTool(call, ctx)),
    onText(ctx) {
      const { channel } = ctx;
      return channel === "text" || channel === "reasoning" ? withGuard((guard) => guard.onText(ctx)) : undefined;
    },
  };
}

/** A misspelt argument would be absent from every call, and an absent one passes. */
function checkNames({ trusted, harmless, targets }: Policy, agents: readonly AgentOutline[]): void {
  const mistakes = [
    ...Object.entries({ trusted, harmless, targets }).flatMap(([option, listed]) =>
      unknownTools(agents, option, listed.keys()),
    ),
    ...unknownArguments(agents, "targets", targets),
  ];
  if (mistakes.length > 0) throw new ConfigError(mistakes.map((mistake) => `confine().${mistake}`).join("\n"));
}

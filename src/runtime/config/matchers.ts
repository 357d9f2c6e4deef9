import { type Chain, matchesTool } from "../../hooks/chain.ts";
import { isOptionalPattern } from "../../hooks/optional-pattern.ts";
import type { Hook } from "../../hooks/types.ts";
import { ConfigError } from "../../schema/errors.ts";
import type { Acceptable } from "../../schema/terms.ts";
import { unknownName } from "../../util/mistakes.ts";

// A misspelt matcher would silently guard nothing.

interface Guarded {
  readonly name: string;
  readonly accepts: readonly Acceptable[];
  readonly tools: ReadonlyMap<string, unknown>;
  readonly chain: Chain;
}

/** An exact name that is no agent's tool stops startup. */
export function checkMatchedNames(agents: Iterable<Guarded>, shared: readonly Hook[]): void {
  for (const { hook, agent, matcher, tools } of unmatched([...agents])) {
    if (typeof matcher !== "string") continue;
    const i = agent.chain.hooks.indexOf(hook);
    const path = i < shared.length ? `hooks[${i}]` : `agents.${agent.name}.hooks[${i - shared.length}]`;
    throw new ConfigError(`${path}.match (hook "${hook.name}"): ${unknownName("tool", matcher, tools)}`);
  }
}

/** A pattern that fits no tool is only warned of, since a settings file may name tools that this server lacks. */
export function matcherWarnings(agents: Iterable<Guarded>): string[] {
  return Array.from(unmatched([...agents]), ({ hook, matcher, tools }) => {
    const known = tools.length > 0 ? `the tools are ${tools.slice(0, 20).join(", ")}` : "there are none";
    return `hook "${hook.name}": the matcher ${String(matcher)} fits no tool, so it guards nothing; ${known}`;
  });
}

function* unmatched(agents: readonly Guarded[]) {
  const tools = [...new Set(agents.flatMap((agent) => [...agent.tools.keys()]))];
  // The names of a caller's own tools are not known until it calls.
  const seen = new Set(agents.flatMap(({ accepts, chain }) => (accepts.includes("tools") ? chain.hooks : [])));
  for (const agent of agents) {
    for (const hook of agent.chain.hooks) {
      if (seen.has(hook)) continue;
      seen.add(hook);
      for (const matcher of [hook.match ?? []].flat()) {
        if (isOptionalPattern(matcher)) continue;
        if (!tools.some((name) => matchesTool(matcher, name))) yield { hook, agent, matcher, tools };
      }
    }
  }
}

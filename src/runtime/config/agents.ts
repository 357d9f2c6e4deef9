import * as z from "zod";
import { buildChain, type Chain, describeChain } from "../../hooks/chain.ts";
import { readHooks } from "../../hooks/hook-set.ts";
import type { Hook } from "../../hooks/types.ts";
import { ModelError, type ToolSpec } from "../../models/model.ts";
import { ConfigError, Refusal } from "../../schema/errors.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { Mode } from "../../schema/terms.ts";
import type { Tool } from "../../tools/tool.ts";
import { unknownName } from "../../util/mistakes.ts";
import { subAgentOf } from "./agent-tool.ts";
import type { AgentConfig, Config } from "./config.ts";

/** An agent, with all that can be worked out before a run. */
export interface Agent extends Omit<AgentConfig, "tools" | "hooks"> {
  readonly name: string;
  readonly maxSteps: number;
  readonly modes: readonly Mode[];
  readonly tools: ReadonlyMap<string, Tool>;
  readonly toolSpecs: readonly ToolSpec[];
  readonly chain: Chain;
}

export type Agents = ReadonlyMap<string, Agent>;

export interface Roster {
  readonly agents: Agents;
  /** The top-level hooks. */
  readonly shared: readonly Hook[];
}

export function buildAgents(config: Pick<Config, "agents" | "hooks">): Roster {
  const shared = readHooks(config.hooks ?? [], [], ["hooks"]);
  const agents = new Map(Object.entries(config.agents).map(([name, agent]) => [name, buildAgent(name, agent, shared)]));
  for (const agent of agents.values()) checkNames(agent, agents, shared.length);
  return { agents, shared };
}

/** A stored run may outlive its agent. It can still be ended, under the top-level hooks. */
export function agentOrStandIn({ agents, shared }: Roster, name: string): Agent {
  const stream = () => {
    throw new ModelError(`agent "${name}" is no longer served`);
  };
  return agents.get(name) ?? buildAgent(name, { model: { name: "none", stream } }, shared);
}

function buildAgent(name: string, config: AgentConfig, shared: readonly Hook[]): Agent {
  const { hooks = [], maxSteps = 20, modes = Mode.options, ...rest } = config;
  const tools = new Map(Object.entries(config.tools ?? {}));
  const toolSpecs = [...tools].map(([toolName, tool]) => ({
    name: toolName,
    description: tool.description,
    parameters: tool.parameters ?? parametersOf(tool, `agents.${name}.tools.${toolName}.input`),
  }));
  const chain = buildChain(readHooks(hooks, shared, ["agents", name, "hooks"]));
  return { ...rest, name, maxSteps, modes, tools, toolSpecs, chain };
}

function parametersOf(tool: Tool, path: string): JsonObject {
  try {
    const { $schema: _, ...parameters } = z.toJSONSchema(tool.input, { io: "input" });
    return parameters as JsonObject;
  } catch (error) {
    throw new ConfigError(`${path}: ${(error as Error).message}`);
  }
}

/** A misspelt matcher would silently guard nothing, so it stops startup. */
function checkNames(agent: Agent, agents: Agents, sharedHooks: number): void {
  const tools = [...agents.values()].flatMap((other) => [...other.tools.keys()]);
  for (const [i, hook] of agent.chain.hooks.entries()) {
    const missing = [hook.match].flat().find((name) => typeof name === "string" && !tools.includes(name));
    if (typeof missing !== "string") continue;
    const path = i < sharedHooks ? `hooks[${i}]` : `agents.${agent.name}.hooks[${i - sharedHooks}]`;
    throw new ConfigError(`${path}.match (hook "${hook.name}"): ${unknownName("tool", missing, tools)}`);
  }
  for (const [name, tool] of agent.tools) {
    const target = subAgentOf(tool);
    if (target === undefined || agents.has(target)) continue;
    throw new ConfigError(`agents.${agent.name}.tools.${name}: ${unknownName("agent", target, [...agents.keys()])}`);
  }
}

/** The agent that a request names, or the only one. */
export function findAgent(agents: Agents, name: string | undefined): Agent {
  const named = name === undefined ? undefined : agents.get(name);
  if (named && !named.internal) return named;
  const served = [...agents.values()].filter((agent) => !agent.internal);
  if (name === undefined && served.length === 1) return served[0] as Agent;
  const names = served.map((agent) => agent.name);
  if (name !== undefined) throw new Refusal("not_found", unknownName("agent", name, names));
  throw new Refusal("invalid_request", `agent: Required when there are several (${names.join(", ")})`);
}

const subAgents = new WeakMap<Chain, Map<Agent, Agent>>();

/** `agent` as a sub-agent of `parent`: the parent's hooks guard it too, before its own. */
export function under(parent: Agent, agent: Agent): Agent {
  const known = subAgents.get(parent.chain) ?? new Map<Agent, Agent>();
  subAgents.set(parent.chain, known);
  const built = known.get(agent) ?? { ...agent, chain: buildChain(inherit(parent.chain.hooks, agent)) };
  known.set(agent, built);
  return built;
}

/** Two agents may each have a hook of one name. Here they meet, and each needs a name, and so a state, of its own. */
function inherit(inherited: readonly Hook[], agent: Agent): Hook[] {
  const taken = (name: string) => inherited.some((hook) => hook.name === name);
  const own = agent.chain.hooks
    .filter((hook) => !inherited.includes(hook))
    .map((hook) => (taken(hook.name) ? { ...hook, name: `${agent.name}/${hook.name}` } : hook));
  return [...inherited, ...own.filter(({ name }) => !taken(name))];
}

export function describeAgent(agent: Agent): AgentInfo {
  return {
    name: agent.name,
    description: agent.description ?? null,
    model: agent.model.name,
    modes: [...agent.modes],
    tools: agent.toolSpecs.map(({ name, description }) => ({ name, description })),
    hooks: describeChain(agent.chain),
  };
}

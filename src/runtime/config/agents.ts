import * as z from "zod";
import { buildChain, type Chain, describeChain, isEnforced, matchesTool } from "../../hooks/chain.ts";
import { readHooks } from "../../hooks/hook-set.ts";
import type { Hook } from "../../hooks/types.ts";
import { type Model, ModelError, type ToolSpec } from "../../models/model.ts";
import { priceWarnings } from "../../models/prices.ts";
import { ConfigError, Refusal } from "../../schema/errors.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { type Acceptable, Mode } from "../../schema/terms.ts";
import type { AnyTool } from "../../tools/tool.ts";
import { unknownName } from "../../util/mistakes.ts";
import { subAgentOf } from "./agent-tool.ts";
import type { AgentConfig, Config } from "./config.ts";
import { ModelTable } from "./model-table.ts";

/** An agent, with all that can be worked out before a run. */
export interface Agent extends Omit<AgentConfig, "models" | "accepts" | "output" | "tools" | "hooks"> {
  readonly name: string;
  readonly maxSteps: number;
  readonly modes: readonly Mode[];
  readonly models: ModelTable;
  readonly accepts: readonly Acceptable[];
  readonly output: OutputType | undefined;
  readonly tools: ReadonlyMap<string, AnyTool>;
  readonly toolSpecs: readonly ToolSpec[];
  readonly chain: Chain;
}

/** What a typed answer must fit: the schema that the model is shown, and the one that checks it. */
export interface OutputType {
  readonly schema: JsonObject;
  readonly check: z.ZodType;
}

export type Agents = ReadonlyMap<string, Agent>;

export interface Roster {
  readonly agents: Agents;
  /** The top-level hooks. */
  readonly shared: readonly Hook[];
  /** What is allowed, but is probably not meant. */
  readonly warnings: readonly string[];
}

export function buildAgents(config: Pick<Config, "agents" | "hooks">): Roster {
  const shared = readHooks(config.hooks ?? [], [], ["hooks"]);
  const agents = new Map(Object.entries(config.agents).map(([name, agent]) => [name, buildAgent(name, agent, shared)]));
  const all = [...agents.values()];
  for (const agent of all) checkSubAgents(agent, agents);
  const unmatched = checkMatchers(all, shared);
  const prices = new Set(all.flatMap(modelsOf).flatMap(([, model]) => priceWarnings(model)));
  return { agents, shared, warnings: [...unmatched, ...prices, ...callCheckAgents(all)] };
}

/** The models that an agent names, each with its path in the agent. Those that a function makes are not known yet. */
export function modelsOf({ model, models, compaction }: Agent): [path: string, model: Model][] {
  const named: [string, Model | undefined][] = [
    ["model", model],
    ["compaction.model", compaction?.model],
    ...models.names.map((key): [string, Model | undefined] => [`models.${key}`, models.find(key, undefined)]),
  ];
  return named.filter((entry): entry is [string, Model] => entry[1] !== undefined);
}

/** Calls each hook's `checkAgents`, once, and gives their warnings. */
function callCheckAgents(agents: readonly Agent[]): string[] {
  return [...new Set(agents.flatMap(({ chain }) => chain.hooks))].flatMap((hook) => {
    const warnings = hook.checkAgents?.(
      agents.map(({ name, chain, internal = false, accepts, tools, toolSpecs }) => ({
        name,
        hasHook: chain.hooks.includes(hook),
        isConfined: chain.hooks.some((one) => one.confines && isEnforced(one)),
        internal,
        acceptsTools: accepts.includes("tools"),
        tools: toolSpecs.map((spec) => ({ ...spec, agent: subAgentOf(tools.get(spec.name) as AnyTool) })),
      })),
    );
    return Array.isArray(warnings) ? warnings.map((warning) => `hook "${hook.name}": ${warning}`) : [];
  });
}

/** A stored run may outlive its agent. It can still be ended, under the top-level hooks. */
export function agentOrStandIn({ agents, shared }: Roster, name: string): Agent {
  return agents.get(name) ?? buildAgent(name, { model: goneModel(`agent "${name}"`) }, shared);
}

/** Stands in for a model that a stored run needs, and that the startup module no longer has. */
export function goneModel(what: string): Model {
  const stream = () => {
    throw new ModelError(`${what} is no longer served`);
  };
  return { name: "none", stream };
}

function buildAgent(name: string, config: AgentConfig, shared: readonly Hook[]): Agent {
  const { hooks = [], accepts = [], maxSteps = 20, modes = Mode.options, ...rest } = config;
  const tools = new Map(Object.entries(config.tools ?? {}));
  const toolSpecs = [...tools].map(([toolName, tool]) => ({
    name: toolName,
    description: tool.description,
    parameters: tool.parameters ?? jsonSchemaOf(tool.input, `agents.${name}.tools.${toolName}.input`),
  }));
  const chain = buildChain(readHooks(hooks, shared, ["agents", name, "hooks"]));
  const models = new ModelTable(config.models ?? {});
  const output = config.output && {
    schema: jsonSchemaOf(config.output, `agents.${name}.output`),
    check: config.output,
  };
  return { ...rest, name, maxSteps, modes, models, accepts, output, tools, toolSpecs, chain };
}

function jsonSchemaOf(type: z.ZodType, path: string): JsonObject {
  try {
    const { $schema: _, ...schema } = z.toJSONSchema(type, { io: "input" });
    return schema as JsonObject;
  } catch (error) {
    throw new ConfigError(`${path}: ${(error as Error).message}`);
  }
}

function checkSubAgents(agent: Agent, agents: Agents): void {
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

/** If a sub-agent's hook has the name of one of its parent's, it is renamed, so that each has a state of its own. */
function inherit(inherited: readonly Hook[], agent: Agent): Hook[] {
  const taken = (name: string) => inherited.some((hook) => hook.name === name);
  const own = agent.chain.hooks
    .filter((hook) => !inherited.includes(hook))
    .map((hook) => (taken(hook.name) ? { ...hook, name: `${agent.name}/${hook.name}` } : hook));
  return [...inherited, ...own.filter(({ name }) => !taken(name))];
}

/** On the wire, these four are left out when they are empty or false. */
export type AgentDescription = AgentInfo &
  Required<Pick<AgentInfo, "models" | "modelPatterns" | "accepts" | "internal">>;

export function describeAgent(agent: Agent): AgentDescription {
  return {
    name: agent.name,
    description: agent.description ?? null,
    model: agent.model.name,
    models: [...agent.models.names],
    modelPatterns: [...agent.models.patterns],
    accepts: [...agent.accepts],
    modes: [...agent.modes],
    ...(agent.resume && { resume: true as const }),
    internal: agent.internal === true,
    tools: [...agent.tools].map(([name, tool]) => ({
      name,
      description: tool.description,
      ...(!tool.run && { client: true as const }),
      ...(subAgentOf(tool) !== undefined && { agent: subAgentOf(tool) }),
    })),
    hooks: describeChain(agent.chain),
  };
}

/**
 * A misspelt matcher would silently guard nothing, so an exact name that is no agent's tool stops startup. A pattern that
 * fits no tool only gives a warning, since a settings file may name tools that this server lacks.
 */
function checkMatchers(agents: readonly Agent[], shared: readonly Hook[]): string[] {
  const tools = [...new Set(agents.flatMap((agent) => [...agent.tools.keys()]))];
  const known = tools.length > 0 ? `the tools are ${tools.slice(0, 20).join(", ")}` : "there are none";
  const warnings: string[] = [];
  // The names of a caller's own tools are not known until it calls.
  const seen = new Set(agents.flatMap(({ accepts, chain }) => (accepts.includes("tools") ? chain.hooks : [])));
  for (const agent of agents) {
    for (const [i, hook] of agent.chain.hooks.entries()) {
      if (seen.has(hook)) continue;
      seen.add(hook);
      const optional = [hook.optionalMatch ?? []].flat().map(String);
      for (const matcher of [hook.match ?? []].flat()) {
        if (optional.includes(String(matcher)) || tools.some((name) => matchesTool(matcher, name))) continue;
        if (typeof matcher === "string") {
          const path = i < shared.length ? `hooks[${i}]` : `agents.${agent.name}.hooks[${i - shared.length}]`;
          throw new ConfigError(`${path}.match (hook "${hook.name}"): ${unknownName("tool", matcher, tools)}`);
        }
        warnings.push(
          `hook "${hook.name}": the matcher ${String(matcher)} fits no tool, so it guards nothing; ${known}`,
        );
      }
    }
  }
  return warnings;
}

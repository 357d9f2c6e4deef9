import type { Context } from "hono";
import { notAccepted } from "../../runtime/run/plan.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import { isModelName, MODEL_NAME_RULE, matchLength } from "../../schema/model-names.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { unknownName } from "../../util/mistakes.ts";
import { isAnthropic } from "./refusals.ts";

// What a request's `model` picks, and the routes that list those names.

/** What a protocol's `model` picks: an agent, and perhaps a name that its `models` has. */
interface Target {
  agent: AgentInfo;
  model?: string;
}

const takesModel = ({ accepts }: AgentInfo) => accepts?.includes("model") === true;

/** Every name that `model` may be, but for those that only a pattern fits. An agent's own name wins, and a key that two agents have picks neither. */
function listTargets(agents: readonly AgentInfo[]): Map<string, Target> {
  const targets = new Map<string, Target>(agents.map((agent) => [agent.name, { agent }]));
  const keyed = agents.filter(takesModel).flatMap((agent) => (agent.models ?? []).map((model) => ({ agent, model })));
  for (const [model, [target, other]] of Map.groupBy(keyed, ({ model }) => model)) {
    if (target && !other && !targets.has(model)) targets.set(model, target);
  }
  return targets;
}

const known = new WeakMap<object, Map<string, Target>>();

function targetsOf({ agents }: Runtime): Map<string, Target> {
  const targets = known.get(agents) ?? listTargets(agents);
  known.set(agents, targets);
  return targets;
}

export function requireAgent({ agents }: Runtime, name: string): AgentInfo {
  const agent = agents.find((agent) => agent.name === name);
  if (agent) return agent;
  const names = agents.map((agent) => agent.name);
  throw new Refusal("not_found", unknownName("agent", name, names));
}

export function findTarget(runtime: Runtime, name: string | undefined): Target {
  const { agents } = runtime;
  const targets = targetsOf(runtime);
  const target = targets.get(name ?? (agents.length === 1 ? (agents[0] as AgentInfo).name : ""));
  if (target) return target;
  if (name === undefined) {
    throw wrongField("model", `Required when there are several agents (${[...targets.keys()].join(", ")})`);
  }

  const [agent, ...others] = bestFits(agents.filter(takesModel), name);
  if (agent && others.length === 0) return { agent, model: name };
  if (agent) {
    const names = [agent, ...others].map((one) => one.name);
    throw wrongField("model", `Several agents have this model (${names.join(", ")}); name one`);
  }
  const [holder] = bestFits(agents, name);
  if (holder) throw notAccepted(holder.name, "model", "model");
  if (!isModelName(name) && agents.some(({ modelPatterns }) => modelPatterns.length > 0))
    throw wrongField("model", MODEL_NAME_RULE);
  throw unknownModel(runtime, name);
}

/** The agents that have the name as a key, or else those with the longest pattern that fits it. */
function bestFits(agents: readonly AgentInfo[], name: string): AgentInfo[] {
  const fits = agents.map(({ models = [], modelPatterns = [] }) =>
    models.includes(name) ? Infinity : Math.max(0, ...modelPatterns.map((pattern) => matchLength(pattern, name))),
  );
  const best = Math.max(1, ...fits);
  return agents.filter((_, i) => fits[i] === best);
}

/** An app that has only changed its base URL still asks for its provider's model, so this says how to serve that. */
function unknownModel(runtime: Runtime, name: string): Refusal {
  const patterns = runtime.agents.filter(takesModel).flatMap(({ modelPatterns }) => modelPatterns);
  const names = [...targetsOf(runtime).keys(), ...patterns];
  if (!runtime.agents.some(takesModel)) return new Refusal("not_found", unknownName("agent", name, names));
  const advice = `To serve this name, make it a key of an agent's models. The key "*" serves any name`;
  return new Refusal("not_found", `${unknownName("model", name, names)} ${advice}`);
}

const openAiModel = (id: string) => ({ id, object: "model", created: 0, owned_by: "hookline" });

const anthropicModel = (id: string) => ({ id, type: "model", display_name: id, created_at: "1970-01-01T00:00:00Z" });

export function listModels(c: Context, runtime: Runtime): Response {
  const ids = [...targetsOf(runtime).keys()];
  if (!isAnthropic(c)) return Response.json({ object: "list", data: ids.map(openAiModel) });
  const [first_id = null, last_id = null] = [ids[0], ids.at(-1)];
  return Response.json({ data: ids.map(anthropicModel), has_more: false, first_id, last_id });
}

export function readModel(c: Context, runtime: Runtime, id: string): Response {
  const isServed = targetsOf(runtime).has(id) || bestFits(runtime.agents.filter(takesModel), id).length === 1;
  if (!isServed) throw unknownModel(runtime, id);
  return Response.json(isAnthropic(c) ? anthropicModel(id) : openAiModel(id));
}

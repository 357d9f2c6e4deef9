import * as z from "zod";
import type { Model, ToolSpec } from "../../models/model.ts";
import { type Refusal, wrongField } from "../../schema/errors.ts";
import type { Json, JsonObject } from "../../schema/json.ts";
import type { ModelSettings } from "../../schema/messages.ts";
import { type InputMessage, inputMessages, type RunRequest } from "../../schema/requests.ts";
import type { Acceptable, RouteProtocol } from "../../schema/terms.ts";
import type { Tally } from "../../tools/json-schema/check.ts";
import type { ReadOptions } from "../../tools/json-schema/read.ts";
import type { Validator } from "../../tools/json-schema.ts";
import type { AnyTool } from "../../tools/tool.ts";
import { type Awaitable, lazy } from "../../util/async.ts";
import { formatMistakes, unknownName } from "../../util/mistakes.ts";
import { messageOf } from "../../util/thrown.ts";
import { type Agent, goneModel, type OutputType } from "../config/agents.ts";
import type { NativePlan, Plan } from "./state.ts";

/** A plan with its names looked up. */
export interface ResolvedPlan {
  readonly model: Model;
  readonly instructions: string;
  readonly settings: ModelSettings;
  readonly tools: ReadonlyMap<string, AnyTool>;
  readonly toolSpecs: readonly ToolSpec[];
  readonly toolChoice: Plan["toolChoice"];
  readonly output: OutputType | undefined;
  /** Under passthrough, if the model speaks the caller's protocol. The caller then checks its own `output`. */
  readonly native: NativePlan | undefined;
  readonly firstStep: number;
  readonly lastStep: number;
}

/** What a gateway's route adds to a request. */
export interface Route {
  /** Which route it is. */
  protocol?: RouteProtocol;
  /** Under passthrough, what the request held beyond a run's options. */
  native?: Omit<NativePlan, "asked">;
}

/** The plan that a request asks for, before `beforeRun`. Refuses whatever the agent does not accept. */
export function planFor(agent: Agent, request: RunRequest, route: Route = {}): Awaitable<Plan> {
  const asksForPlan = PLAN_FIELDS.some((field) => request[field] !== undefined);
  if (asksForPlan || typeof request.input !== "string") requireAccepted(agent, request);
  if (asksForPlan || route.protocol) return makePlan(agent, request, route);
  return ownPlans.get(agent)?.plan ?? makeOwnPlan(agent);
}

const PLAN_FIELDS = ["instructions", "settings", "model", "tools", "toolChoice", "output"] as const;

/** Most requests leave the plan to their agent, and so share one. A plan is replaced, never changed. */
const ownPlans = new WeakMap<Agent, { plan: Plan; resolved: ResolvedPlan }>();

async function makeOwnPlan(agent: Agent): Promise<Plan> {
  const plan = await makePlan(agent, {});
  ownPlans.set(agent, { plan, resolved: lookUpNames(agent, plan) });
  return plan;
}

async function makePlan(
  agent: Agent,
  request: Pick<RunRequest, (typeof PLAN_FIELDS)[number]>,
  { protocol, native }: Route = {},
): Promise<Plan> {
  const { model = null, tools = [], toolChoice = "auto", output } = request;
  if (model !== null) agent.models.require(model, protocol);
  const names = new Set(agent.tools.keys());
  for (const [i, { name, parameters }] of tools.entries()) {
    const holder = agent.tools.has(name) ? "The agent" : "The request";
    if (names.has(name)) throw wrongField(`tools[${i}].name`, `${holder} already has a tool "${name}"`);
    names.add(name);
    if (parameters && !native) await compile(parameters, `tools[${i}].parameters`, FOR_TOOLS);
  }
  if (typeof toolChoice === "object" && !names.has(toolChoice.name)) {
    throw wrongField("toolChoice", unknownName("tool", toolChoice.name, [...names]));
  }
  if (toolChoice === "required" && names.size === 0) throw wrongField("toolChoice", "There is no tool to call");

  const plan: Plan = {
    model,
    ...(protocol && { protocol }),
    instructions: [agent.instructions, request.instructions].filter(Boolean).join("\n\n"),
    settings: mergeSettings(agent.settings ?? {}, request.settings ?? {}),
    callerTools: tools.map(({ name, description = "", parameters = NO_PARAMETERS, strict }) => ({
      name,
      description,
      parameters,
      ...(strict && { strict }),
    })),
    offered: null,
    toolChoice,
    output: output?.schema ?? null,
    stepsBefore: 0,
    ...(native && { native: { ...native, asked: { settings: request.settings ?? {}, toolChoice, output } } }),
  };
  if (output && !nativeFor(agent, plan)) await compile(output.schema, "output.schema");
  return plan;
}

/** The caller's own request, if that is what the plan's model is to be sent. */
export function nativeFor(agent: Agent, plan: Plan): NativePlan | undefined {
  return plan.native && modelOf(agent, plan).protocol === plan.native.dialect ? plan.native : undefined;
}

const NO_PARAMETERS: JsonObject = { type: "object", properties: {} };

function requireAccepted(agent: Agent, request: RunRequest): void {
  const check = (field: string, word: Acceptable, value: unknown) => {
    if (value !== undefined && !agent.accepts.includes(word)) throw notAccepted(agent.name, field, word);
  };
  const callsOwnTool = ({ toolCalls }: InputMessage) => toolCalls?.some(({ name }) => !agent.tools.has(name));
  check("instructions", "instructions", request.instructions);
  check("settings", "settings", request.settings);
  check("model", "model", request.model);
  check("tools", "tools", request.tools?.[0]);
  check("toolChoice", "tools", request.toolChoice);
  check("input", "tools", inputMessages(request.input).find(callsOwnTool));
  check("output", "output", request.output);
  if (request.settings?.providerOptions) {
    throw wrongField("settings.providerOptions", "Only the startup module may set these", "unsupported");
  }
}

export function notAccepted(agent: string, field: string, word: Acceptable): Refusal {
  return wrongField(field, `Agent "${agent}" does not take this; add "${word}" to its accepts`, "unsupported");
}

/** The agent's `maxOutputTokens` is a ceiling. */
function mergeSettings(own: ModelSettings, asked: ModelSettings): ModelSettings {
  const merged = { ...own, ...Object.fromEntries(Object.entries(asked).filter(([, value]) => value !== undefined)) };
  if (own.maxOutputTokens && asked.maxOutputTokens) {
    merged.maxOutputTokens = Math.min(own.maxOutputTokens, asked.maxOutputTokens);
  }
  return merged;
}

export function modelOf(agent: Agent, { model, protocol }: Plan): Model {
  return model === null ? agent.model : (agent.models.find(model, protocol) ?? goneModel(`the model "${model}"`));
}

export function resolvePlan(agent: Agent, plan: Plan): ResolvedPlan {
  const own = ownPlans.get(agent);
  return own?.plan === plan ? own.resolved : lookUpNames(agent, plan);
}

/** Under passthrough, the arguments of a caller's tools are the caller's to check. */
const UNCHECKED = z.unknown();

function lookUpNames(agent: Agent, plan: Plan): ResolvedPlan {
  const isOffered = (name: string) => plan.offered?.includes(name) ?? true;
  const tools = new Map([...agent.tools].filter(([name]) => isOffered(name)));
  const callerTools = plan.callerTools.filter(({ name }) => isOffered(name) && !agent.tools.has(name));
  const tally: Tally = { spent: 0 };
  for (const { name, description, parameters } of callerTools) {
    tools.set(name, { description, input: plan.native ? UNCHECKED : checkerFor(parameters, name, tally, FOR_TOOLS) });
  }
  const native = nativeFor(agent, plan);
  const asked =
    plan.output && !native ? { schema: plan.output, check: checkerFor(plan.output, "output", tally) } : undefined;
  // `beforeRun` may have withdrawn the tool that the caller chose.
  const { toolChoice } = plan;
  // Under passthrough, `none` also holds for the tools that the provider runs.
  const canChoose =
    typeof toolChoice === "object" ? tools.has(toolChoice.name) : tools.size > 0 || (toolChoice === "none" && native);
  return {
    model: modelOf(agent, plan),
    instructions: plan.instructions,
    settings: plan.settings,
    tools,
    toolSpecs: [...agent.toolSpecs.filter(({ name }) => isOffered(name)), ...callerTools],
    toolChoice: canChoose ? toolChoice : "auto",
    output: plan.output ? asked : agent.output,
    native,
    firstStep: plan.stepsBefore + 1,
    lastStep: plan.stepsBefore + agent.maxSteps,
  };
}

const jsonSchema = lazy(() => import("../../tools/json-schema.ts"));

/** Whoever runs a tool checks its input again, with the engine that its patterns were written for. */
const FOR_TOOLS: ReadOptions = { skipPatterns: true };

async function compile(schema: JsonObject, field: string, options?: ReadOptions): Promise<Validator> {
  const { compileSchema } = await jsonSchema();
  return compileSchema(schema, options).catch((error) => {
    throw wrongField(field, messageOf(error));
  });
}

/**
 * A caller's JSON Schema as a zod one, so that what follows need not know whose schema it has. It is compiled when it
 * is first used, so a run that starts or resumes pays nothing for the tools that are not called.
 */
function checkerFor(schema: JsonObject, field: string, tally: Tally, options?: ReadOptions): z.ZodType {
  const validator = lazy(() => compile(schema, field, options));
  return z.unknown().check(async ({ value, issues }) => {
    const mistakes = await (await validator()).check(value as Json, tally);
    if (mistakes.length > 0) issues.push({ code: "custom", input: value, message: formatMistakes(mistakes) });
  });
}

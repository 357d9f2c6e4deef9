import type { ModelRequest, ToolSpec } from "../models/model.ts";
import type { JsonObject } from "../schema/json.ts";
import type { ModelSettings, ToolChoice } from "../schema/messages.ts";
import type { Steps } from "../util/pace.ts";
import type { Decoder, Emit } from "./decoder.ts";
import { fitOutputSchema, fitToolSchema } from "./fit/schemas.ts";
import { type FitTurn, fitToolName, fitTurns, type TakesFile, type TurnRules } from "./fit/turns.ts";
import { unwrapping } from "./fit/unwrap.ts";
import { effortFor } from "./reasoning.ts";
import type { Fields } from "./wire.ts";

// What the writers have in common. A writer turns a model's request into the body that its provider is sent.

/** What a dialect is told of the model that it is to call. */
export interface AdapterOptions {
  model: string;
  /** The user's extra fields for every request. */
  body: Fields | undefined;
  /** OpenTelemetry's name for the provider, if its host is a known one. */
  provider: string | undefined;
  takesFile: TakesFile;
  /** False for a server that cannot call a tool while it enforces an output schema. */
  outputWithTools?: boolean;
}

/** How one model writes its requests and reads the answers. `Name` is the names of its quirks. */
export interface Adapter<Name extends string = string> {
  quirks: Record<Name, Quirk>;
  /** The quirks that the provider is known to have, the latest last. */
  known: Set<Name>;
  /** The sampling settings that the provider is sure to refuse beside the rest of these. */
  refuses?(settings: ModelSettings): readonly (keyof ModelSettings)[];
  begin(request: ModelRequest): Steps<AdapterCall<Name>>;
}

/**
 * A way in which some servers differ from the protocol. Any server may stand behind any URL, so a quirk is told by the
 * words of a refusal, and the request is then written again.
 */
export interface Quirk {
  refusal: RegExp;
  /** The cause is in the one request, such as its schema, so the quirk is not remembered. */
  perRequest?: boolean;
}

/** An adapter's side of one model call, which may take several requests. */
export interface AdapterCall<Name extends string = string> {
  body(quirks: ReadonlySet<Name>): Steps<string>;
  /** Makes the decoder for the answer to the last `body`. */
  decoder(emit: Emit): Decoder;
}

/** A request that any provider accepts, before it is written in any dialect. */
export interface FitRequest {
  instructions: string;
  turns: FitTurn[];
  tools: ToolSpec[];
  /** Undefined if there are no tools, when providers refuse one. */
  toolChoice: ToolChoice | undefined;
  /**
   * Without `parallelToolCalls` if there are no tools, for the same reason. A reasoning budget has become an effort,
   * and a limit of no tokens a limit of one, since only Anthropic takes those.
   */
  settings: ModelSettings;
  /** The answer's schema, with an object at its root. */
  output: JsonObject | undefined;
  /** Undoes, in what the model says, what was done to the schemas and the tools' names. */
  restoring(emit: Emit): Emit;
}

/** Every adapter's request passes through here. Its JSON is then written by `wellFormedInSteps`. */
export function* fitRequest(request: ModelRequest, rules: TurnRules): Steps<FitRequest> {
  const wrapped = new Set<string>();
  const tools: ToolSpec[] = [];
  /** The names that were too long, by those that stand for them. */
  const longNames = new Map<string, string>();
  for (const { name, description, parameters, strict } of request.tools) {
    const fitName = fitToolName(name, rules);
    if (fitName !== name) longNames.set(fitName, name);
    const fit = fitToolSchema(parameters);
    if (fit.wrapped) wrapped.add(name);
    tools.push({ name: fitName, description, parameters: fit.schema, ...(strict && { strict }) });
    yield;
  }
  const output = request.output && fitOutputSchema(request.output.schema);
  const choice = tools.length > 0 ? request.toolChoice : undefined;
  return {
    instructions: request.instructions,
    turns: yield* fitTurns(request.messages, rules, wrapped),
    tools,
    toolChoice: typeof choice === "object" ? { name: fitToolName(choice.name, rules) } : choice,
    settings: fitSettings(request),
    output: output?.schema,
    restoring: (emit) => renaming(unwrapping(emit, output?.wrapped === true, wrapped), longNames),
  };
}

function fitSettings({ settings: { reasoningBudget, ...settings }, tools }: ModelRequest): ModelSettings {
  if (tools.length === 0) settings.parallelToolCalls = undefined;
  if (reasoningBudget) settings.reasoningEffort ??= effortFor(reasoningBudget);
  if (settings.maxOutputTokens === 0) settings.maxOutputTokens = 1;
  return settings;
}

function renaming(emit: Emit, names: ReadonlyMap<string, string>): Emit {
  if (names.size === 0) return emit;
  return (event) => emit(event.type === "call" ? { ...event, name: names.get(event.name) ?? event.name } : event);
}

/** How a provider refuses a strict tool: it has no such thing, or cannot enforce this schema. */
export const NO_STRICT_TOOLS: Quirk = { refusal: /strict|schema|grammar|tools\.\d/i, perRequest: true };

/** The runtime checks every call against its schema in any case. */
export function withoutStrictTools(request: FitRequest): FitRequest {
  return { ...request, tools: request.tools.map(({ strict: _, ...tool }) => tool) };
}

/** For a provider that cannot enforce the answer's schema: asks for it in the instructions. */
export function askForOutput(request: FitRequest): FitRequest {
  return request.output ? { ...instruct(request, outputInstruction(request.output)), output: undefined } : request;
}

export const outputInstruction = (schema: JsonObject): string =>
  `Your final answer must be only JSON, with no code fence, that fits this JSON Schema: ${JSON.stringify(schema)}`;

/** For a model that cannot be forced to call a tool: asks for the call in the instructions. */
export function askForCall(request: FitRequest): FitRequest {
  const { toolChoice } = request;
  if (toolChoice !== "required" && typeof toolChoice !== "object") return request;
  const tool = toolChoice === "required" ? "one of your tools" : `the tool ${toolChoice.name}`;
  return { ...instruct(request, `You must call ${tool} in this reply.`), toolChoice: "auto" };
}

function instruct(request: FitRequest, text: string): FitRequest {
  return { ...request, instructions: request.instructions ? `${request.instructions}\n\n${text}` : text };
}

/** A request's body: `fields` over the user's `extra` over `defaults`. `tools` are added to any in `extra`. */
export function requestBody(
  defaults: object,
  extra: Fields | undefined,
  fields: Fields,
  tools: readonly object[],
): Fields {
  const body: Fields = { ...defaults, ...extra };
  for (const key in fields) if (fields[key] !== undefined) body[key] = fields[key];
  if (tools.length > 0) body.tools = Array.isArray(body.tools) ? [...body.tools, ...tools] : tools;
  return body;
}

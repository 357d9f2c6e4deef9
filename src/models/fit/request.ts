import type { JsonObject } from "../../schema/json.ts";
import type { ModelSettings, ToolChoice } from "../../schema/messages.ts";
import type { Emit } from "../decoder.ts";
import type { ModelRequest, ToolSpec } from "../model.ts";
import { fitOutputSchema } from "./output-schema.ts";
import { fitToolSchema } from "./tool-schema.ts";
import { fitTurns, type Turn, type TurnRules } from "./turns.ts";
import { unwrapping } from "./wrapper.ts";

/** A request that any provider accepts, still in no provider's words. */
export interface FitRequest {
  instructions: string;
  turns: Turn[];
  tools: ToolSpec[];
  /** Undefined if there are no tools, when providers refuse one. */
  toolChoice: ToolChoice | undefined;
  /** Without `parallelToolCalls` if there are no tools, for the same reason. */
  settings: ModelSettings;
  /** The answer's schema, with an object at its root. */
  output: JsonObject | undefined;
  /** Undoes, in what the model says, what was done to the schemas. */
  restoring(emit: Emit): Emit;
}

/** Every adapter's request passes through here. Its JSON is then written by `wellFormedJson`. */
export function fitRequest(request: ModelRequest, rules: TurnRules): FitRequest {
  const wrapped = new Set<string>();
  const tools = request.tools.map(({ name, description, parameters }) => {
    const fit = fitToolSchema(parameters);
    if (fit.wrapped) wrapped.add(name);
    return { name, description, parameters: fit.schema };
  });
  const output = request.output && fitOutputSchema(request.output.schema);
  const { parallelToolCalls: _, ...withoutTools } = request.settings;
  return {
    instructions: request.instructions,
    turns: fitTurns(request.messages, rules, wrapped),
    tools,
    toolChoice: tools.length > 0 ? request.toolChoice : undefined,
    settings: tools.length > 0 ? request.settings : withoutTools,
    output: output?.schema,
    restoring: (emit) => unwrapping(emit, output?.wrapped === true, wrapped),
  };
}

/** For a provider that cannot enforce the answer's schema: asks for it in the instructions. */
export function askForOutput(request: FitRequest): FitRequest {
  if (!request.output) return request;
  const schema = JSON.stringify(request.output);
  const ask = `Your final answer must be only JSON, with no code fence, that fits this JSON Schema: ${schema}`;
  return { ...instruct(request, ask), output: undefined };
}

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

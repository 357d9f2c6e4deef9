import * as z from "zod";
import { JsonObject } from "../../schema/json.ts";
import { type CallerTool, ToolName } from "../../schema/requests.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import {
  type FieldRules,
  HasType,
  honoured,
  ignored,
  type ParseContext,
  type ParsedRequest,
  readAllAt,
  refused,
  setting,
  unknownType,
} from "../parser.ts";

// What the parsers of OpenAI's two formats have in common.

export const NO_LOGPROBS = "Log probabilities would show tokens that have not passed the hooks";

export const OPENAI_FIELDS: FieldRules = {
  temperature: setting("temperature", z.number()),
  top_p: setting("topP", z.number()),
  parallel_tool_calls: honoured(
    "settings",
    z.boolean(),
    (parallelToolCalls) => ({ settings: { parallelToolCalls } }),
    true,
  ),
  metadata: ignored({}),
  user: ignored(),
  safety_identifier: ignored(),
  service_tier: ignored("auto"),
  prompt_cache_key: ignored(),
  prompt_cache_options: ignored(),
  prompt_cache_retention: ignored(),
  top_logprobs: refused(NO_LOGPROBS, 0),
  moderation: refused("The provider's moderation is not asked for; give the agent the moderate() hook"),
};

export const NamedSchema = z.object({ description: z.string().nullish(), schema: JsonObject.nullish() });

/** `json_object` has no schema, and asks only for an object. */
export function outputOf({ description, schema }: z.infer<typeof NamedSchema>): Pick<ParsedRequest, "output"> {
  return { output: { schema: { ...(description && { description }), ...(schema ?? { type: "object" }) } } };
}

const FunctionTool = z.object({
  name: ToolName,
  description: z.string().nullish(),
  parameters: JsonObject.nullish(),
  strict: z.boolean().nullish(),
});
const Named = z.object({ name: z.string() });
const Allowed = z.object({ mode: z.enum(["auto", "required"]), tools: z.array(HasType) });
const Choice = z.union([z.enum(["auto", "none", "required"]), HasType]);

/** Chat completions put a thing's fields under a key named after its type. Responses put them beside the type. */
function* unwrap<T>(path: string, schema: z.ZodType<T>, value: HasType): Steps<T> {
  const { type } = value;
  return Object.hasOwn(value, type)
    ? yield* readAllAt(`${path}.${type}`, schema, value[type])
    : yield* readAllAt(path, schema, value);
}

export function* readTools(
  context: ParseContext,
  body: { tools?: unknown[] | null; tool_choice?: unknown },
): Steps<Pick<ParsedRequest, "tools" | "toolChoice">> {
  if (body.tools?.length) context.require("tools", "tools");
  const tools = yield* mapEach(body.tools ?? [], function* (given, i): Steps<CallerTool> {
    const path = `tools[${i}]`;
    const tool = yield* readAllAt(path, HasType, given);
    if (tool.type !== "function") throw unknownType(path, "A tool", tool.type);
    const { name, description, parameters, strict } = yield* unwrap(path, FunctionTool, tool);
    return { name, ...(description && { description }), ...(parameters && { parameters }), ...(strict && { strict }) };
  });
  if ((body.tool_choice ?? "auto") === "auto" || !context.takes("tools", "tool_choice")) {
    return tools.length > 0 ? { tools } : {};
  }

  const choice = yield* readAllAt("tool_choice", Choice, body.tool_choice);
  if (typeof choice === "string") return { tools, toolChoice: choice };
  if (choice.type === "function") return { tools, toolChoice: yield* unwrap("tool_choice", Named, choice) };
  if (choice.type !== "allowed_tools") throw unknownType("tool_choice", "A choice", choice.type);
  const allowed = yield* unwrap("tool_choice", Allowed, choice);
  const named = yield* mapEach(allowed.tools, (tool, i) => unwrap(`tool_choice.tools[${i}]`, Named, tool));
  const names = new Set(named.map(({ name }) => name));
  return { tools: tools.filter(({ name }) => names.has(name)), toolChoice: allowed.mode };
}

export const FileFields = z.object({
  file_data: z.string().nullish(),
  file_url: z.string().nullish(),
  file_id: z.string().nullish(),
  filename: z.string().nullish(),
});

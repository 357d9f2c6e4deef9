import * as z from "zod";
import { JsonObject } from "../../schema/json.ts";
import { type CallerTool, ToolName } from "../../schema/requests.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import {
  type FieldRules,
  forProvider,
  HasType,
  honoured,
  ignored,
  type ParseContext,
  type ParsedRequest,
  passUnknown,
  readAllAt,
  readAt,
  refused,
  setting,
} from "../parser.ts";
import { asFields, type Fields } from "../wire.ts";
import { FREEFORM, isHosted, isRunByCaller, nameOf } from "./wire.ts";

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
  top_logprobs: forProvider(refused(NO_LOGPROBS, 0)),
  moderation: forProvider(refused("The provider's moderation is not asked for; give the agent the moderate() hook")),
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

const Namespace = z.object({ tools: z.array(z.unknown()) });

/** The tools that the caller runs, of those that one entry declares. */
function* readTool(context: ParseContext, path: string, given: unknown): Steps<CallerTool[]> {
  const tool = yield* readAllAt(path, HasType, given);
  const { type } = tool;
  if (type === "function" || (type === "custom" && context.isPassthrough)) {
    const { name, description, parameters, strict } = yield* unwrap(path, FunctionTool, tool);
    const schema = type === "custom" ? FREEFORM : parameters;
    return [
      { name, ...(description && { description }), ...(schema && { parameters: schema }), ...(strict && { strict }) },
    ];
  }
  if (type === "namespace" && context.isPassthrough) {
    const { tools } = yield* readAllAt(path, Namespace, tool);
    return (yield* mapEach(tools, (one, i) => readTool(context, `${path}.tools[${i}]`, one))).flat();
  }
  passUnknown(context, path, "A tool", type);
  if (!isRunByCaller(tool)) context.require("hostedTools", path);
  // If the provider does call one of a kind that is not known, the call passes the gates.
  return context.isNative && !isHosted(tool) ? [{ name: readAt(path, ToolName, nameOf(tool)) }] : [];
}

/** `lists` are where the request declares tools. */
export function* readTools(
  context: ParseContext,
  lists: readonly { path: string; tools: readonly unknown[] }[],
  given: unknown,
): Steps<Pick<ParsedRequest, "tools" | "toolChoice">> {
  const declared = yield* mapEach(lists, ({ path, tools }) => {
    if (tools.length > 0) context.require("tools", path);
    return mapEach(tools, (tool, i) => readTool(context, `${path}[${i}]`, tool));
  });
  let tools = declared.flat(2);
  // Two namespaces may each have a tool of one name, and hooks know both by that.
  if (context.isNative) tools = [...new Map(tools.map((tool) => [tool.name, tool])).values()];
  const unchosen = tools.length > 0 ? { tools } : {};
  if ((given ?? "auto") === "auto" || !context.takes("tools", "tool_choice")) return unchosen;

  // This is Mistral's word for it. The provider is sent the caller's own.
  const choice = context.isNative && given === "any" ? "required" : yield* readAllAt("tool_choice", Choice, given);
  if (typeof choice === "string")
    return choice === "required" && context.isPassthrough && !tools[0] ? {} : { tools, toolChoice: choice };
  if (choice.type === "function" || (choice.type === "custom" && context.isPassthrough)) {
    return { tools, toolChoice: yield* unwrap("tool_choice", Named, choice) };
  }
  if (choice.type !== "allowed_tools") {
    passUnknown(context, "tool_choice", "A choice", choice.type);
    return unchosen;
  }
  const allowed = yield* unwrap("tool_choice", Allowed, choice);
  if (context.isNative) return tools[0] ? { tools, toolChoice: allowed.mode } : {};
  const named = yield* mapEach(allowed.tools, (tool, i) => unwrap(`tool_choice.tools[${i}]`, Named, tool));
  const names = new Set(named.map(({ name }) => name));
  return { tools: tools.filter(({ name }) => names.has(name)), toolChoice: allowed.mode };
}

/** What says whether a block's file is inline, and of which type: its URL, or a stand-in for bare base64. */
export function urlOf(block: Fields): unknown {
  const { image_url, file_id, file_url, file_data } = { ...block, ...asFields(block.file) };
  if (file_id) return undefined;
  if (typeof file_data === "string" && file_data !== "" && !file_url)
    return /^(?:data|https?):/i.test(file_data) ? file_data : "data:,";
  return file_url ?? asFields(image_url).url ?? image_url;
}

export const FileFields = z.object({
  file_data: z.string().nullish(),
  file_url: z.string().nullish(),
  file_id: z.string().nullish(),
  filename: z.string().nullish(),
});

import * as z from "zod";
import { Refusal, wrongField } from "../../schema/errors.ts";
import { Json, JsonObject } from "../../schema/json.ts";
import { type CallerTool, ToolName } from "../../schema/requests.ts";
import { isStepDue, mapEach, type Steps } from "../../util/pace.ts";
import { authorOf, MAX_MESSAGES, type SentMessage } from "../history.ts";
import {
  Content,
  Effort,
  type FieldRules,
  HasText,
  HasType,
  honoured,
  ignored,
  MAX_TOOLS,
  nested,
  type ParseContext,
  type ParsedRequest,
  readAllAt,
  readAt,
  readFields,
  refused,
  requireFewFields,
  setting,
  Tokens,
  unknownType,
  unsupported,
} from "../parser.ts";
import { effortFor } from "../reasoning.ts";
import { SOME_TOOL, textParts, withMessageFields } from "../wire.ts";
import { isThinking, MESSAGES, toPart, toResultParts } from "./wire.ts";

// Parses a client's request in Anthropic's Messages format.

const Message = z.looseObject({ role: z.enum(["user", "assistant", "system"]), content: Content });
type Message = z.infer<typeof Message>;

const parallel = { disable_parallel_tool_use: z.boolean().nullish() };
const Choice = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["auto", "any", "none"]), ...parallel }),
  z.object({ type: z.literal("tool"), name: z.string(), ...parallel }),
]);

export const MessagesRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a key of its `models`. Not needed when there is one agent."),
  messages: z.array(Message).max(MAX_MESSAGES),
  system: Content.nullish().describe("If the agent accepts `instructions`."),
  max_tokens: z
    .int()
    .nonnegative()
    .nullish()
    .describe("Ignored unless the agent accepts `settings`. 0 only fills the cache."),
  thinking: z
    .looseObject({ type: z.string(), budget_tokens: Tokens.nullish(), display: z.string().nullish() })
    .nullish(),
  stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
  tools: z
    .array(z.looseObject({ type: z.string().nullish() }))
    .max(MAX_TOOLS)
    .nullish()
    .describe("If the agent accepts `tools`."),
  tool_choice: Choice.nullish().describe("If the agent accepts `tools`."),
});
export type MessagesRequest = z.infer<typeof MessagesRequest>;

const format = honoured("output", z.object({ type: z.literal("json_schema"), schema: JsonObject }), ({ schema }) => ({
  output: { schema },
}));

const HOSTED = "Hosted tools would run where no hook sees them";

export const MESSAGES_FIELDS: FieldRules = {
  temperature: setting("temperature", z.number()),
  top_p: setting("topP", z.number()),
  top_k: setting("topK", z.number()),
  stop_sequences: setting("stopSequences", z.array(z.string())),
  output_config: nested({ effort: setting("reasoningEffort", Effort), format, task_budget: ignored() }),
  output_format: format,
  metadata: ignored({}),
  cache_control: ignored(),
  context_management: ignored(),
  diagnostics: ignored(),
  service_tier: ignored("auto"),
  speed: ignored("standard"),
  container: refused(HOSTED),
  mcp_servers: refused(HOSTED, []),
  inference_geo: refused("The agent's model decides where it runs"),
  fallbacks: refused("Give the agent a fallback() model"),
  compaction: refused("Give the agent compaction"),
  resumption: refused("A reply cannot be resumed on this route"),
};

export function* parseMessages(body: MessagesRequest, context: ParseContext): Steps<ParsedRequest> {
  if (body.thread) throw noThreads();
  const options = yield* readFields(context, body, MESSAGES_FIELDS, MessagesRequest.shape);
  const settings = { ...ownSettings(body, context), ...options.settings };
  if (settings.maxOutputTokens === 0 && options.output)
    throw wrongField("max_tokens", "Must be above 0 for an output format");
  yield* requireFewFields("system", body.system);
  yield* requireFewFields("messages", body.messages);
  const system = body.system ? yield* readMessage(context, "system", { role: "system", content: body.system }) : [];
  const messages = yield* mapEach(body.messages, (message, i) => readMessage(context, `messages[${i}]`, message));
  return {
    ...options,
    ...(yield* readTools(body, context)),
    ...(Object.keys(settings).length > 0 && { settings }),
    history: [system, ...messages].flat(),
  };
}

/** The SDK's tool runner asks for a thread by default. At this `error_code` it sends the whole history instead. */
function noThreads(): Refusal {
  const { code, message, details } = unsupported("thread", "Send the whole history, or the x-thread-id header");
  return new Refusal(code, message, { ...details, error_code: "thread_unsupported_request", unsupported: ["thread"] });
}

function ownSettings(
  { max_tokens, thinking, tool_choice }: MessagesRequest,
  context: ParseContext,
): ParsedRequest["settings"] {
  const settings: ParsedRequest["settings"] = {};
  // The protocol demands it, so to refuse it would be to refuse every request.
  if (max_tokens != null && !context.accepts("settings")) context.ignore("max_tokens", "settings");
  else if (max_tokens != null) settings.maxOutputTokens = max_tokens;

  const budget = thinking?.budget_tokens;
  if (budget && context.takes("settings", "thinking")) {
    settings.reasoningBudget = budget;
    settings.reasoningEffort = effortFor(budget);
  }
  // An effort would otherwise turn thinking on.
  if (thinking?.type === "disabled" && context.accepts("settings")) settings.reasoningBudget = 0;
  // hookline has no setting for `adaptive` thinking. For `disabled`, the encoder also hides the blocks.
  if (thinking && !budget && thinking.type !== "disabled") context.ignore("thinking");
  if (tool_choice?.disable_parallel_tool_use && context.takes("settings", "tool_choice.disable_parallel_tool_use")) {
    settings.parallelToolCalls = false;
  }
  return settings;
}

const Tool = z.object({
  name: ToolName,
  description: z.string().nullish(),
  input_schema: JsonObject,
  strict: z.boolean().nullish(),
});
const TOOL_HINTS = ["cache_control", "input_examples", "defer_loading", "eager_input_streaming"];

function* readTools(
  { tools: given, tool_choice: choice }: MessagesRequest,
  context: ParseContext,
): Steps<Pick<ParsedRequest, "tools" | "toolChoice">> {
  if (given?.length) context.require("tools", "tools");
  const tools = yield* mapEach(given ?? [], function* (tool, i): Steps<CallerTool> {
    if (tool.type && tool.type !== "custom") throw unknownType(`tools[${i}]`, "A tool", tool.type);
    for (const hint of TOOL_HINTS) if (tool[hint]) context.ignore(hint);
    const { name, description, input_schema: parameters, strict } = yield* readAllAt(`tools[${i}]`, Tool, tool);
    return { name, ...(description && { description }), parameters, ...(strict && { strict }) };
  });
  if (!choice || choice.type === "auto") return tools.length > 0 ? { tools } : {};
  context.require("tools", "tool_choice");
  if (choice.type === "tool") return { tools, toolChoice: { name: choice.name } };
  return { tools, toolChoice: choice.type === "any" ? "required" : "none" };
}

const ToolUse = z.object({ id: z.string(), name: z.string(), input: Json });
const ToolResult = z.object({ tool_use_id: z.string(), content: Content.nullish(), is_error: z.boolean().nullish() });

/** A message on the wire may hold several: one for each of its results, and then one for the rest of it. */
function* readMessage(context: ParseContext, path: string, message: Message): Steps<SentMessage[]> {
  const { role, content } = message;
  const author = authorOf(role);
  const results: SentMessage[] = [];
  const parts = typeof content === "string" ? textParts(content, author) : [];
  for (const [i, block] of (typeof content === "string" ? [] : content).entries()) {
    if (isStepDue()) yield;
    const at = path === "system" ? `system[${i}]` : `${path}.content[${i}]`;
    const { type } = block;
    if (block.cache_control) context.ignore("cache_control");
    if (role === "user" && type === "tool_result") {
      results.push(yield* readResult(context, at, block));
      continue;
    }
    if (type === "text") readAt(at, HasText, block);
    else if (role === "user" && isFile(block)) yield* checkFile(context, at, block);
    else if (role === "assistant" && type === "tool_use") readAt(at, ToolUse, block);
    else if (!isThinking(block)) throw unknownType(at, "A block", type);
    parts.push(yield* toPart(block, author));
  }
  const isOnlyResults = results.length > 0 && parts.every(({ type }) => type === "opaque");
  const sent = isOnlyResults ? results : [...results, { path, role, parts }];
  return sent.map((one, i) => (i === 0 ? { ...one, parts: withMessageFields(MESSAGES, one.parts, message) } : one));
}

const isFile = ({ type }: HasType) => type === "image" || type === "document";

function* readResult(context: ParseContext, path: string, block: HasType): Steps<SentMessage> {
  const { tool_use_id: callId, content } = yield* readAllAt(path, ToolResult, block);
  yield* checkInner(`${path}.content`, content ?? "", (at, file) => checkFile(context, at, file));
  const inner = Array.isArray(content)
    ? yield* mapEach(content, (one) => toPart(one, SOME_TOOL))
    : textParts(content ?? "", SOME_TOOL);
  return { path, role: "tool", callId, parts: yield* toResultParts(block, inner) };
}

/** Checks the blocks inside another. A file among them is refused, unless there is `onFile` to check it. */
function* checkInner(
  path: string,
  content: Content,
  onFile?: (path: string, block: HasType) => Steps<void>,
): Steps<void> {
  for (const [i, block] of (typeof content === "string" ? [] : content).entries()) {
    if (isStepDue()) yield;
    const at = `${path}[${i}]`;
    if (block.type === "text") readAt(at, HasText, block);
    else if (onFile && isFile(block)) yield* onFile(at, block);
    else throw unknownType(at, "Here a block", block.type);
  }
}

const FileBlock = z.looseObject({
  source: HasType,
  title: z.string().nullish(),
  citations: z.looseObject({}).nullish(),
});
const Inline = z.object({ media_type: z.string().min(1).max(255), data: z.string() });

function* checkFile(context: ParseContext, path: string, block: HasType): Steps<void> {
  context.require("files", path);
  const { source, citations, transformations } = yield* readAllAt(path, FileBlock, block);
  if (citations?.enabled) throw unsupported(`${path}.citations`, "Citations are not supported");
  if (transformations) throw unsupported(`${path}.transformations`, "Send the image as the model is to see it");
  if (block.context) context.ignore("context");
  const at = `${path}.source`;
  if (source.type === "content")
    yield* checkInner(`${at}.content`, yield* readAllAt(`${at}.content`, Content, source.content));
  else if (source.type === "base64" || source.type === "text") readAt(at, Inline, source);
  else throw unsupported(at, "The server fetches no URL and has no uploaded files; send the file itself");
}

import * as z from "zod";
import { Refusal, wrongField } from "../../schema/errors.ts";
import { Json, JsonObject } from "../../schema/json.ts";
import type { Author, Part } from "../../schema/parts.ts";
import { type CallerTool, ToolName } from "../../schema/requests.ts";
import { isStepDue, mapEach, type Steps } from "../../util/pace.ts";
import { authorOf, MAX_MESSAGES, type SentMessage } from "../history.ts";
import {
  Content,
  checkAllAt,
  Effort,
  type FieldRules,
  forProvider,
  HasText,
  HasType,
  honoured,
  hosted,
  ignored,
  isReadFile,
  MAX_TOOLS,
  nested,
  type ParseContext,
  type ParsedRequest,
  passUnknown,
  readAllAt,
  readAt,
  readFields,
  readOther,
  refused,
  requireFewFields,
  setting,
  Tokens,
  unknownType,
  unseen,
  unsupported,
} from "../parser.ts";
import { effortFor } from "../reasoning.ts";
import { asFields, type Fields, SOME_TOOL, textParts, withMessageFields } from "../wire.ts";
import { isHosted, isRunByCaller, isThinking, MESSAGES, toPart, toResultParts } from "./wire.ts";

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
  container: hosted(refused(HOSTED)),
  mcp_servers: hosted(refused(HOSTED, [])),
  inference_geo: forProvider(refused("The agent's model decides where it runs")),
  fallbacks: forProvider(refused("Give the agent a fallback() model")),
  compaction: forProvider(refused("Give the agent compaction")),
  resumption: unseen(refused("A reply cannot be resumed on this route")),
};

export function* parseMessages(body: MessagesRequest, context: ParseContext): Steps<ParsedRequest> {
  if (body.thread) throw noThreads();
  if (context.isNative && body.output_format && asFields(body.output_config).format)
    throw wrongField("output_format", "Send this or output_config.format, not both");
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
  if (thinking && !budget && thinking.type !== "disabled") context.pass("thinking");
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
  const tools = (yield* mapEach(given ?? [], (tool, i) => readTool(context, `tools[${i}]`, tool))).flat();
  const unchosen = tools.length > 0 ? { tools } : {};
  if (!choice || choice.type === "auto") return unchosen;
  context.require("tools", "tool_choice");
  const isChosen = ({ name }: Fields) => choice.type === "any" || (choice.type === "tool" && name === choice.name);
  // A choice among hosted tools stays in the request's own fields.
  if (!tools.some(isChosen) && given?.some(isChosen)) return unchosen;
  if (choice.type === "tool") return { tools, toolChoice: { name: choice.name } };
  return { tools, toolChoice: choice.type === "any" ? "required" : "none" };
}

/** Gives nothing for a tool that the caller does not run, or that the model could not be offered. */
function* readTool(context: ParseContext, path: string, tool: Fields & { type?: string | null }): Steps<CallerTool[]> {
  if (tool.type && tool.type !== "custom") {
    passUnknown(context, path, "A tool", tool.type);
    if (!isRunByCaller(tool)) context.require("hostedTools", path);
    // If the provider does ask the caller to run one of a kind that is not known, the call passes the gates.
    return context.isNative && !isHosted(tool) && tool.name
      ? [{ name: readAt(`${path}.name`, ToolName, tool.name) }]
      : [];
  }
  for (const hint of TOOL_HINTS) if (tool[hint]) context.pass(hint);
  const { name, description, input_schema: parameters, strict } = yield* readAllAt(path, Tool, tool);
  return [{ name, ...(description && { description }), parameters, ...(strict && { strict }) }];
}

const ToolUse = z.object({ id: z.string(), name: z.string(), input: Json });
const ToolResult = z.object({ tool_use_id: z.string(), content: Content.nullish(), is_error: z.boolean().nullish() });

/** A message on the wire may hold several: one for each of its results, and one for the rest of it. */
function* readMessage(context: ParseContext, path: string, message: Message): Steps<SentMessage[]> {
  const { role, content } = message;
  const author = authorOf(role);
  const sent: SentMessage[] = [];
  let parts = typeof content === "string" ? textParts(content, author) : [];
  for (const [i, block] of (typeof content === "string" ? [] : content).entries()) {
    if (isStepDue()) yield;
    const at = path === "system" ? `system[${i}]` : `${path}.content[${i}]`;
    if (block.cache_control) context.pass("cache_control");
    if (role !== "user" || block.type !== "tool_result") {
      parts.push(yield* readBlock(context, at, role, block, author));
      continue;
    }
    // Under passthrough, blocks that come before a result stay there.
    if (context.isPassthrough && parts.length > 0) {
      sent.push({ path, role, parts });
      parts = [];
    }
    sent.push(yield* readResult(context, at, block));
  }
  const hasMore = parts.some(({ type }) => context.isPassthrough || type !== "opaque");
  if (hasMore || sent.length === 0) sent.push({ path, role, parts });
  const [first] = sent as [SentMessage];
  first.parts = withMessageFields(MESSAGES, first.parts, message, context.isPassthrough);
  return sent;
}

function* readBlock(context: ParseContext, path: string, role: string, block: HasType, author: Author): Steps<Part> {
  const { type } = block;
  if (type === "text") readAt(path, HasText, block);
  else if (role === "assistant" && type === "tool_use") readAt(path, ToolUse, block);
  else if (isFile(context, role, block)) yield* checkFile(context, path, block);
  else if (role === "tool" || !isThinking(block)) {
    passUnknown(context, path, role === "tool" ? "Here a block" : "A block", type);
    return yield* readOther(context, path, MESSAGES, block, author);
  } else if (context.isPassthrough) context.pass(type);
  return yield* toPart(block, author);
}

/** Under passthrough, a document that a file could not give back in its shape is read for its text instead. */
function isFile(context: ParseContext, role: string, { type, source }: HasType): boolean {
  if ((role !== "user" && role !== "tool") || (type !== "image" && type !== "document")) return false;
  const { type: form, media_type } = asFields(source);
  const isInline = form === "base64" || (form === "text" && role === "user");
  return isReadFile(context, isInline && `data:${media_type}`);
}

function* readResult(context: ParseContext, path: string, block: HasType): Steps<SentMessage> {
  const { tool_use_id: callId, content } = yield* checkAllAt(path, ToolResult, block);
  const blocks = Array.isArray(content) ? content : [];
  const inner = yield* mapEach(blocks, (one, i) => readBlock(context, `${path}.content[${i}]`, "tool", one, SOME_TOOL));
  return { path, role: "tool", callId, parts: yield* toResultParts(block, inner) };
}

/** Checks the content of a document, which is only text. */
function* checkTexts(path: string, content: Content): Steps<void> {
  for (const [i, block] of (typeof content === "string" ? [] : content).entries()) {
    if (isStepDue()) yield;
    if (block.type !== "text") throw unknownType(`${path}[${i}]`, "Here a block", block.type);
    readAt(`${path}[${i}]`, HasText, block);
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
  if (!context.isPassthrough) {
    if (citations?.enabled) throw unsupported(`${path}.citations`, "Citations are not supported");
    if (transformations) throw unsupported(`${path}.transformations`, "Send the image as the model is to see it");
  }
  if (citations?.enabled) context.pass("citations");
  if (transformations) context.pass("transformations");
  if (block.context) context.pass("context");
  const at = `${path}.source`;
  if (source.type === "content")
    yield* checkTexts(`${at}.content`, yield* readAllAt(`${at}.content`, Content, source.content));
  else if (source.type === "base64" || source.type === "text") readAt(at, Inline, source);
  else throw unsupported(at, "The server fetches no URL and has no uploaded files; send the file itself");
}

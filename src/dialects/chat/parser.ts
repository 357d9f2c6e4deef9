import * as z from "zod";
import type { Part } from "../../schema/parts.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import { authorOf, MAX_MESSAGES, type SentMessage } from "../history.ts";
import { FileFields, NamedSchema, NO_LOGPROBS, OPENAI_FIELDS, outputOf, readTools, urlOf } from "../openai/parser.ts";
import {
  Content,
  checkAllAt,
  Effort,
  type FieldRules,
  forProvider,
  HasText,
  honoured,
  ignored,
  isReadFile,
  MAX_TOOLS,
  NO_FILES_HERE,
  type ParseContext,
  type ParsedRequest,
  passUnknown,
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
import { type Fields, textParts, withMessageFields } from "../wire.ts";
import { CHAT, reasoningParts, toCallPart, toPart, toResultParts } from "./wire.ts";

// Parses a client's request for a chat completion.

const Message = z.looseObject({
  role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
  content: Content.nullish(),
});
type Message = z.infer<typeof Message>;

/** The rest is checked only where it is honoured: an agent that ignores a field does not mind what it holds. */
export const ChatRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a key of its `models`. Not needed when there is one agent."),
  messages: z.array(Message).max(MAX_MESSAGES),
  stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
  stream_options: z.looseObject({ include_usage: z.boolean().nullish() }).nullish(),
  tools: z.array(z.unknown()).max(MAX_TOOLS).nullish().describe("Functions, if the agent accepts `tools`."),
  tool_choice: z.unknown().optional().describe("If the agent accepts `tools`."),
  functions: z.array(z.unknown()).nullish().describe("Must be empty."),
});
export type ChatRequest = z.infer<typeof ChatRequest>;

const ResponseFormat = z.discriminatedUnion("type", [
  z.object({ type: z.literal("json_object") }),
  z.object({ type: z.literal("json_schema"), json_schema: NamedSchema }),
]);

const Stop = z.union([z.string().transform((one) => [one]), z.array(z.string())]);

const USE_TOOLS = "The older form of function calling is not supported; use tools";

export const CHAT_FIELDS: FieldRules = {
  ...OPENAI_FIELDS,
  max_tokens: setting("maxOutputTokens", Tokens),
  max_completion_tokens: setting("maxOutputTokens", Tokens),
  top_k: setting("topK", z.number()),
  frequency_penalty: setting("frequencyPenalty", z.number()),
  presence_penalty: setting("presencePenalty", z.number()),
  seed: setting("seed", z.int()),
  stop: setting("stopSequences", Stop),
  reasoning_effort: setting("reasoningEffort", Effort),
  response_format: honoured(
    "output",
    ResponseFormat,
    (format) => outputOf("json_schema" in format ? format.json_schema : {}),
    { type: "text" },
  ),
  store: ignored(),
  prediction: ignored(),
  verbosity: ignored(),
  n: refused("A run has one answer", 1),
  logprobs: forProvider(refused(NO_LOGPROBS, false)),
  logit_bias: forProvider(refused("Token ids mean nothing to most models", {})),
  modalities: refused("The answer is text", ["text"]),
  audio: refused("The answer is text"),
  web_search_options: unseen(refused("Hosted tools would run where no hook sees them")),
  // OpenRouter, xAI and Azure search for these.
  plugins: unseen(ignored([])),
  search_parameters: unseen(ignored()),
  data_sources: unseen(ignored([])),
  function_call: refused(USE_TOOLS, "auto", "none"),
};

export function* parseChat(body: ChatRequest, context: ParseContext): Steps<ParsedRequest> {
  if (body.functions?.length) throw unsupported("functions", USE_TOOLS);
  // The provider is asked for them, but they are not passed on.
  if (context.isPassthrough && body.logprobs) context.ignore("logprobs");
  yield* requireFewFields("messages", body.messages);
  const tools = yield* readTools(context, [{ path: "tools", tools: body.tools ?? [] }], body.tool_choice);
  const options = yield* readFields(context, body, CHAT_FIELDS, ChatRequest.shape);
  // The provider gets both limits and may go by either, so the agent's ceiling must be held against the higher.
  if (context.isNative && options.settings?.maxOutputTokens) {
    const limits = [body.max_tokens, body.max_completion_tokens].map((limit) => Math.ceil(Number(limit)) || 0);
    options.settings.maxOutputTokens = Math.min(Math.max(...limits), Number.MAX_SAFE_INTEGER);
  }
  return {
    ...tools,
    ...options,
    history: (yield* mapEach(body.messages, (message, i) => readMessage(context, `messages[${i}]`, message))).filter(
      (one) => one !== undefined,
    ),
  };
}

/** `checkAllAt` keeps the calls as they were sent, so zod need not copy their other fields. */
const Calls = z.array(z.object({ type: z.string().optional() })).max(1000);
const FunctionCall = z.object({
  id: z.string(),
  function: z.object({ name: z.string(), arguments: z.string().default("") }),
});
const CustomCall = z.object({ id: z.string(), custom: z.object({ name: z.string(), input: z.string() }) });
const Result = z.object({ tool_call_id: z.string() });

function* readMessage(context: ParseContext, path: string, message: Message): Steps<SentMessage | undefined> {
  const { role, content } = message;
  if (role === "function" || message.function_call) {
    if (context.accepts("tools")) throw unsupported(path, USE_TOOLS);
    context.ignore("function_call");
  }
  if (role === "function" || (role === "tool" && !context.takesCalls())) {
    context.noteUnseen("tool", String(message.name ?? ""));
    return undefined;
  }
  if (role === "tool") {
    const parts = yield* toResultParts(message, yield* readContent(context, path, role, content));
    return { path, role, callId: readAt(path, Result, message).tool_call_id, parts };
  }

  if (message.name) context.pass("name");
  if (message.audio) context.pass("audio");
  // Its id names an earlier answer that only the provider has.
  if (message.audio && context.isNative) context.require("hostedTools", `${path}.audio`);
  const parts = yield* readContent(context, path, role, content);
  if (role === "assistant") return { path, role, parts: yield* readReply(context, path, message, parts) };
  return {
    path,
    role: role === "user" ? role : "system",
    parts: withMessageFields(CHAT, parts, message, context.isPassthrough),
  };
}

const REASONING_FIELDS = ["reasoning_content", "reasoning", "reasoning_details"];

/** An assistant's reasoning, then `content`, then its calls. */
function* readReply(context: ParseContext, path: string, message: Message, content: Part[]): Steps<Part[]> {
  const hasCalls = Array.isArray(message.tool_calls) && message.tool_calls.length > 0;
  const sent =
    hasCalls && context.takesCalls() ? yield* checkAllAt(`${path}.tool_calls`, Calls, message.tool_calls) : [];
  const calls = yield* mapEach(sent, (call, i) => {
    const at = `${path}.tool_calls[${i}]`;
    if (call.type === "custom" && context.isPassthrough) readAt(at, CustomCall, call);
    else if (call.type && call.type !== "function") throw unknownType(at, "A call", call.type);
    else readAt(at, FunctionCall, call);
    return toCallPart(call, (text) => context.readArguments(text));
  });
  const reasoning: Fields = {};
  const own: [string, unknown][] = [];
  for (const key in message) {
    if (REASONING_FIELDS.includes(key)) reasoning[key] = message[key];
    else if (!hasCalls || key !== "tool_calls") own.push([key, message[key]]);
  }
  return withMessageFields(
    CHAT,
    [...reasoningParts(reasoning), ...content, ...calls],
    Object.fromEntries(own),
    context.isPassthrough,
  );
}

const ImageBlock = z.object({ image_url: z.object({ url: z.string(), detail: z.string().nullish() }) });

function* readContent(
  context: ParseContext,
  path: string,
  role: Message["role"],
  content: Message["content"],
): Steps<Part[]> {
  const author = authorOf(role);
  if (!Array.isArray(content)) return textParts(content ?? "", author);
  return yield* mapEach(content, (block) => {
    const { type } = block;
    if (block.prompt_cache_breakpoint) context.pass("prompt_cache_breakpoint");
    if (block.cache_control) context.pass("cache_control");
    if (type === "text") readAt(path, HasText, block);
    else if ((type === "image_url" || type === "file") && isReadFile(context, urlOf(block))) {
      context.require("files", path);
      if (role !== "user" && role !== "tool") throw unsupported(path, NO_FILES_HERE);
      if (type === "file") readAt(`${path}.file`, FileFields, block.file);
      else if ((readAt(path, ImageBlock, block).image_url.detail || "auto") !== "auto") context.pass("detail");
    } else if (type !== "refusal") {
      passUnknown(context, path, "A part", type);
      return readOther(context, path, CHAT, block, author);
    }
    return toPart(block, author, path);
  });
}

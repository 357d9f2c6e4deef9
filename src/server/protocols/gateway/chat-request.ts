import * as z from "zod";
import type { MessageFile } from "../../../schema/files.ts";
import { MOST_MESSAGES } from "../conversation.ts";
import type { Entry } from "../history.ts";
import { inlineFile } from "../inline-files.ts";
import type { Asked, Intake } from "../intake.ts";
import {
  Content,
  Effort,
  type Fields,
  honoured,
  ignored,
  MOST_TOOLS,
  NO_FILES_HERE,
  readAt,
  readFields,
  refused,
  setting,
  TextPart,
  Tokens,
  unknownType,
  unsupported,
} from "./fields.ts";
import {
  argumentsOf,
  FilePart,
  fileOf,
  NamedSchema,
  NO_LOGPROBS,
  OPENAI_FIELDS,
  outputOf,
  readTools,
} from "./openai-fields.ts";

const Message = z.looseObject({
  role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
  content: Content.nullish(),
});
type Message = z.infer<typeof Message>;

/** The rest is checked only where it is honoured: an agent that ignores a field does not mind what it holds. */
export const ChatRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a key of its `models`. Not needed when there is one agent."),
  messages: z.array(Message).max(MOST_MESSAGES),
  stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
  stream_options: z.looseObject({ include_usage: z.boolean().nullish() }).nullish(),
  tools: z.array(z.unknown()).max(MOST_TOOLS).nullish().describe("Functions, if the agent accepts `tools`."),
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

export const CHAT_FIELDS: Fields = {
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
  logprobs: refused(NO_LOGPROBS, false),
  logit_bias: refused("Token ids mean nothing to most models", {}),
  modalities: refused("The answer is text", ["text"]),
  audio: refused("The answer is text"),
  web_search_options: refused("Hosted tools would run where no hook sees them"),
  function_call: refused(USE_TOOLS, "auto", "none"),
};

export function readChat(body: ChatRequest, intake: Intake): Asked {
  if (body.functions?.length) throw unsupported("functions", USE_TOOLS);
  return {
    ...readTools(intake, body),
    ...readFields(intake, body, CHAT_FIELDS, ChatRequest.shape),
    history: body.messages.flatMap((message, i) => readMessage(intake, `messages[${i}]`, message) ?? []),
  };
}

const Calls = z.array(z.looseObject({ type: z.string().optional() })).max(1000);
const FunctionCall = z.object({
  id: z.string(),
  function: z.object({ name: z.string(), arguments: z.string().default("") }),
});
const Result = z.object({ tool_call_id: z.string() });

function readMessage(intake: Intake, path: string, message: Message): Entry | undefined {
  const { role, content } = message;
  if (role === "function" || message.function_call) {
    if (intake.accepts("tools")) throw unsupported(path, USE_TOOLS);
    intake.ignore("function_call");
    if (role === "function") return undefined;
  }
  if (role === "tool") {
    if (!intake.takesCalls()) return undefined;
    const { text: output, files } = readContent(intake, path, content, true);
    return { path, role, callId: readAt(path, Result, message).tool_call_id, output, files };
  }

  if (message.name) intake.ignore("name");
  if (message.audio) intake.ignore("audio");
  const { text, files } = readContent(intake, path, content, role === "user");
  if (role === "user") return { path, role, text, files };
  if (role !== "assistant") return { path, role: "system", text };
  const hasCalls = Array.isArray(message.tool_calls) && message.tool_calls.length > 0 && intake.takesCalls();
  const calls = (hasCalls ? readAt(`${path}.tool_calls`, Calls, message.tool_calls) : []).map((call, i) => {
    const at = `${path}.tool_calls[${i}]`;
    if (call.type && call.type !== "function") throw unknownType(at, "A call", call.type);
    const { id, function: called } = readAt(at, FunctionCall, call);
    return { callId: id, name: called.name, input: argumentsOf(intake, called.arguments) };
  });
  return { path, role, text, calls };
}

const ImagePart = z.object({ image_url: z.object({ url: z.string(), detail: z.string().nullish() }) });

function readContent(intake: Intake, path: string, content: Message["content"], mayHaveFiles: boolean) {
  const texts = typeof content === "string" ? [content] : [];
  const files: MessageFile[] = [];
  for (const part of Array.isArray(content) ? content : []) {
    if (part.prompt_cache_breakpoint) intake.ignore("prompt_cache_breakpoint");
    if (part.cache_control) intake.ignore("cache_control");
    if (part.type === "text") texts.push(readAt(path, TextPart, part).text);
    else if (part.type === "image_url" || part.type === "file") {
      intake.require("files", path);
      if (!mayHaveFiles) throw unsupported(path, NO_FILES_HERE);
      if (part.type === "file") files.push(fileOf(path, readAt(`${path}.file`, FilePart, part.file)));
      else {
        const { url, detail } = readAt(path, ImagePart, part).image_url;
        if (detail && detail !== "auto") intake.ignore("detail");
        files.push(inlineFile(url, path));
      }
    } else if (part.type !== "refusal") throw unknownType(path, "A part", part.type);
  }
  return { text: texts.join("\n"), files };
}

import * as z from "zod";
import { Refusal, wrongField } from "../../../schema/errors.ts";
import type { MessageFile } from "../../../schema/files.ts";
import { Json, JsonObject } from "../../../schema/json.ts";
import type { MessageToolCall } from "../../../schema/messages.ts";
import { type CallerTool, ToolName } from "../../../schema/requests.ts";
import { textToBase64 } from "../../../util/encoding.ts";
import { MOST_MESSAGES } from "../conversation.ts";
import type { Entry } from "../history.ts";
import type { Asked, Intake } from "../intake.ts";
import {
  Content,
  Effort,
  type Fields,
  honoured,
  ignored,
  MOST_TOOLS,
  nested,
  readAt,
  readFields,
  refused,
  setting,
  TextPart,
  Tokens,
  Typed,
  unknownType,
  unsupported,
} from "./fields.ts";

const Message = z.object({ role: z.enum(["user", "assistant", "system"]), content: Content });

const parallel = { disable_parallel_tool_use: z.boolean().nullish() };
const Choice = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["auto", "any", "none"]), ...parallel }),
  z.object({ type: z.literal("tool"), name: z.string(), ...parallel }),
]);

export const MessagesRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a key of its `models`. Not needed when there is one agent."),
  messages: z.array(Message).max(MOST_MESSAGES),
  system: Content.nullish().describe("If the agent accepts `instructions`."),
  max_tokens: Tokens.nullish().describe("Ignored unless the agent accepts `settings`."),
  thinking: z
    .looseObject({ type: z.string(), budget_tokens: Tokens.nullish(), display: z.string().nullish() })
    .nullish(),
  stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
  tools: z
    .array(z.looseObject({ type: z.string().nullish() }))
    .max(MOST_TOOLS)
    .nullish()
    .describe("If the agent accepts `tools`."),
  tool_choice: Choice.nullish().describe("If the agent accepts `tools`."),
});
export type MessagesRequest = z.infer<typeof MessagesRequest>;

const format = honoured("output", z.object({ type: z.literal("json_schema"), schema: JsonObject }), ({ schema }) => ({
  output: { schema },
}));

const HOSTED = "Hosted tools would run where no hook sees them";

export const MESSAGES_FIELDS: Fields = {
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

export function readMessages(body: MessagesRequest, intake: Intake): Asked {
  if (body.thread) throw noThreads();
  const demand = readFields(intake, body, MESSAGES_FIELDS, MessagesRequest.shape);
  const settings = { ...ownSettings(body, intake), ...demand.settings };
  const system = body.system ? readBlocks(intake, "system", "system", body.system) : [];
  const messages = body.messages.flatMap(({ role, content }, i) => readBlocks(intake, `messages[${i}]`, role, content));
  return {
    ...demand,
    ...readTools(body, intake),
    ...(Object.keys(settings).length > 0 && { settings }),
    history: [...system, ...messages],
  };
}

/** The SDK's tool runner asks for a thread by default. At this `error_code` it sends the whole history instead. */
function noThreads(): Refusal {
  const { code, message, details } = unsupported("thread", "Send the whole history, or the x-thread-id header");
  return new Refusal(code, message, { ...details, error_code: "thread_unsupported_request", unsupported: ["thread"] });
}

function ownSettings({ max_tokens, thinking, tool_choice }: MessagesRequest, intake: Intake): Asked["settings"] {
  const settings: Asked["settings"] = {};
  // The protocol demands it, so to refuse it would be to refuse every request.
  if (max_tokens && !intake.accepts("settings")) intake.ignore("max_tokens", "settings");
  else if (max_tokens) settings.maxOutputTokens = max_tokens;

  const budget = thinking?.budget_tokens;
  if (budget && intake.takes("settings", "thinking")) {
    settings.reasoningEffort = budget < 4096 ? "low" : budget < 16_384 ? "medium" : "high";
  }
  // No setting leaves it to the model how much to think. `disabled` is for the voice, which hides the blocks.
  if (thinking && !budget && thinking.type !== "disabled") intake.ignore("thinking");
  if (tool_choice?.disable_parallel_tool_use && intake.takes("settings", "tool_choice.disable_parallel_tool_use")) {
    settings.parallelToolCalls = false;
  }
  return settings;
}

const Tool = z.object({ name: ToolName, description: z.string().nullish(), input_schema: JsonObject });
const TOOL_HINTS = ["cache_control", "input_examples", "defer_loading", "eager_input_streaming"];

function readTools(
  { tools: given, tool_choice: choice }: MessagesRequest,
  intake: Intake,
): Pick<Asked, "tools" | "toolChoice"> {
  if (given?.length) intake.require("tools", "tools");
  const tools = (given ?? []).map((tool, i): CallerTool => {
    if (tool.type && tool.type !== "custom") throw unknownType(`tools[${i}]`, "A tool", tool.type);
    for (const hint of TOOL_HINTS) if (tool[hint]) intake.ignore(hint);
    const { name, description, input_schema: parameters } = readAt(`tools[${i}]`, Tool, tool);
    return { name, ...(description && { description }), parameters };
  });
  if (!choice || choice.type === "auto") return tools.length > 0 ? { tools } : {};
  intake.require("tools", "tool_choice");
  if (choice.type === "tool") return { tools, toolChoice: { name: choice.name } };
  return { tools, toolChoice: choice.type === "any" ? "required" : "none" };
}

const ToolUse = z.object({ id: z.string(), name: z.string(), input: Json });
const ToolResult = z.object({ tool_use_id: z.string(), content: Content.nullish(), is_error: z.boolean().nullish() });

/** One message as entries: the results that it holds, and then the rest of it. */
function readBlocks(intake: Intake, path: string, role: z.infer<typeof Message>["role"], content: Content): Entry[] {
  if (typeof content === "string") return [{ path, role, text: content }];
  const results: Entry[] = [];
  const texts: string[] = [];
  const files: MessageFile[] = [];
  const calls: MessageToolCall[] = [];
  for (const [i, block] of content.entries()) {
    const at = path === "system" ? `system[${i}]` : `${path}.content[${i}]`;
    const { type } = block;
    if (block.cache_control) intake.ignore("cache_control");
    if (type === "text") texts.push(readAt(at, TextPart, block).text);
    else if (role === "user" && isFile(block)) files.push(readFile(intake, at, block));
    else if (role === "user" && type === "tool_result") results.push(readResult(intake, at, block));
    else if (role === "assistant" && type === "tool_use") {
      const { id, name, input } = readAt(at, ToolUse, block);
      calls.push({ callId: id, name, input });
    }
    // A client sends thinking back as it must. The run has the provider's own, and no model is given the client's.
    else if (type !== "thinking" && type !== "redacted_thinking") throw unknownType(at, "A block", type);
  }
  const text = texts.join("\n");
  if (role !== "user") return [{ path, role, text, calls }];
  return results.length > 0 && texts.length + files.length === 0 ? results : [...results, { path, role, text, files }];
}

const isFile = ({ type }: Typed) => type === "image" || type === "document";

function readResult(intake: Intake, path: string, block: Typed): Entry {
  const { tool_use_id: callId, content, is_error } = readAt(path, ToolResult, block);
  const files: MessageFile[] = [];
  const text = textOf(`${path}.content`, content ?? "", (at, file) => files.push(readFile(intake, at, file)));
  return { path, role: "tool", callId, files, ...(is_error ? { error: text } : { output: text }) };
}

/** The text of the blocks inside another. A file among them is refused, unless there is `onFile` to take it. */
function textOf(path: string, content: Content, onFile?: (path: string, block: Typed) => void): string {
  if (typeof content === "string") return content;
  const texts: string[] = [];
  for (const [i, block] of content.entries()) {
    const at = `${path}[${i}]`;
    if (block.type === "text") texts.push(readAt(at, TextPart, block).text);
    else if (onFile && isFile(block)) onFile(at, block);
    else throw unknownType(at, "Here a block", block.type);
  }
  return texts.join("\n");
}

const FileBlock = z.looseObject({ source: Typed, title: z.string().nullish(), citations: z.looseObject({}).nullish() });
const Inline = z.object({ media_type: z.string().min(1).max(255), data: z.string() });

function readFile(intake: Intake, path: string, block: Typed): MessageFile {
  intake.require("files", path);
  const { source, title, citations, context, transformations } = readAt(path, FileBlock, block);
  if (citations?.enabled) throw unsupported(`${path}.citations`, "Citations are not supported");
  if (transformations) throw unsupported(`${path}.transformations`, "Send the image as the model is to see it");
  if (context) intake.ignore("context");
  const at = `${path}.source`;
  const named = title ? { name: title.slice(0, 255) } : {};
  if (source.type === "content") {
    const text = textOf(`${at}.content`, readAt(`${at}.content`, Content, source.content));
    return { mediaType: "text/plain", ...named, data: textToBase64(text) };
  }
  if (source.type !== "base64" && source.type !== "text") {
    throw wrongField(at, "The server fetches no URL and has no uploaded files; send the file itself", "unsupported");
  }
  const { media_type: mediaType, data } = readAt(at, Inline, source);
  return { mediaType, ...named, data: source.type === "text" ? textToBase64(data) : data };
}

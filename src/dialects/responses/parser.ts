import * as z from "zod";
import { wrongField } from "../../schema/errors.ts";
import { type Part, partsOfType } from "../../schema/parts.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import { authorOf, FOLLOWED, MAX_MESSAGES, type SentMessage, textMessage } from "../history.ts";
import { FileFields, NamedSchema, NO_LOGPROBS, OPENAI_FIELDS, outputOf, readTools, urlOf } from "../openai/parser.ts";
import { isHosted, NO_FILE_IDS } from "../openai/wire.ts";
import {
  Content,
  checkAllAt,
  checkLinks,
  Effort,
  type FieldRules,
  forProvider,
  HasText,
  type HasType,
  honoured,
  hosted,
  ignored,
  isReadFile,
  MAX_TOOLS,
  NO_FILES_HERE,
  nested,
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
import { asText, nativeOf, textParts, withMessageFields } from "../wire.ts";
import { isCall, KEPT_CALL, RESPONSES, toCallPart, toolListsOf, toPart, toResultParts } from "./wire.ts";

// Parses a client's request for a response.

const InputItem = z.looseObject({ type: z.string().nullish() });
type InputItem = z.infer<typeof InputItem>;

const NO_INPUT = "Must be a string, or an array of items";

export const ResponsesRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a key of its `models`. Not needed when there is one agent."),
  input: z
    .union([z.string(), z.array(InputItem).max(MAX_MESSAGES)], NO_INPUT)
    .optional()
    .describe("Needed unless the provider is sent a `prompt` or a `conversation`."),
  instructions: z.string().nullish().describe("If the agent accepts `instructions`."),
  previous_response_id: z.string().max(128).nullish().describe("A response of the caller's own, to continue from."),
  include: z.array(z.string()).nullish(),
  stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
  tools: z.array(z.unknown()).max(MAX_TOOLS).nullish().describe("Functions, if the agent accepts `tools`."),
  tool_choice: z.unknown().optional().describe("If the agent accepts `tools`."),
});
export type ResponsesRequest = z.infer<typeof ResponsesRequest>;

const Format = NamedSchema.extend({ type: z.enum(["json_object", "json_schema"]) });

export const RESPONSES_FIELDS: FieldRules = {
  ...OPENAI_FIELDS,
  max_output_tokens: setting("maxOutputTokens", Tokens),
  reasoning: nested({
    effort: setting("reasoningEffort", Effort),
    summary: ignored("auto"),
    generate_summary: ignored("auto"),
    context: ignored("auto"),
    mode: forProvider(refused("The agent's model decides its mode", "standard")),
  }),
  text: nested({ format: honoured("output", Format, outputOf, { type: "text" }), verbosity: ignored() }),
  store: ignored(true),
  stream_options: ignored(),
  truncation: ignored("disabled"),
  context_management: ignored([]),
  max_tool_calls: ignored(),
  client_metadata: ignored(),
  background: refused("Start a background run with POST /v1/runs", false),
  conversation: unseen(refused("Use previous_response_id, or the x-thread-id header")),
  prompt: unseen(refused("There are no stored prompts; send instructions")),
  storage_routing: forProvider(refused("The server's store decides where a run is kept")),
  image: hosted(refused("The answer is text")),
};

/** An earlier response's item, which the client names in place of sending it again. */
export interface Reference {
  path: string;
  role: "reference";
  id: string;
}

/** `addedTools` are the lists of tools that items of earlier requests added. */
export function* parseResponses(
  body: ResponsesRequest,
  context: ParseContext,
  addedTools: readonly unknown[][] = [],
): Steps<Omit<ParsedRequest, "history"> & { history: (SentMessage | Reference)[] }> {
  const { input = [], instructions, include } = body;
  const isKeptByProvider = context.isNative && (body.prompt || body.conversation);
  if (Array.isArray(input) && input.length === 0 && !isKeptByProvider) throw wrongField("input", NO_INPUT);
  if (include?.includes("message.output_text.logprobs")) {
    if (!context.isPassthrough) throw unsupported("include", NO_LOGPROBS);
    // The provider is asked for them, but they are not passed on.
    context.ignore("logprobs");
  }
  if (include?.length) context.pass("include");
  if (instructions) context.require("instructions", "instructions");
  yield* requireFewFields("input", input);
  const items = typeof input === "string" ? [{ role: "user", content: input }] : input;
  /** The ids of the calls that the provider ran, whose outputs are no results of the caller's. */
  const hostedCalls = new Set<string>();
  const toolLists = toolListsOf(context.isPassthrough ? body : { tools: body.tools });
  toolLists.unshift(...addedTools.map((tools) => ({ path: FOLLOWED, tools })));
  const options = {
    ...(yield* readTools(context, toolLists, body.tool_choice)),
    ...(yield* readFields(context, body, RESPONSES_FIELDS, ResponsesRequest.shape)),
  };
  const sent = yield* mapEach(items, (item, i) =>
    readItem(context, typeof input === "string" ? "input" : `input[${i}]`, item, hostedCalls),
  );
  const history = [
    ...(instructions ? [textMessage("instructions", "system", instructions)] : []),
    ...(body.conversation && context.isNative ? keptCalls(sent) : []),
    ...sent,
  ];
  return { ...options, history };
}

/** A result may answer a call that only the provider's `conversation` has. Hooks get a stand-in for that call. */
function keptCalls(sent: readonly (SentMessage | Reference)[]): SentMessage[] {
  const parts = sent.flatMap((message) => (message.role === "assistant" ? message.parts : []));
  const made = new Set(partsOfType(parts, "call").map(({ call }) => call.callId));
  return sent.flatMap((message): SentMessage | [] => {
    if (message.role !== "tool" || made.has(message.callId)) return [];
    const { path, callId } = message;
    const type = asText(message.parts[0]?.native?.fields.type).replace(/_output$/, "");
    const call = { callId, name: KEPT_CALL, input: {} };
    const native = nativeOf(RESPONSES, { type, call_id: callId });
    return { path, role: "assistant", parts: [{ type: "call", author: "model", call, native }] };
  });
}

const Message = z.object({ role: z.enum(["user", "assistant", "system", "developer"]), content: Content });
const FunctionCall = z.object({ call_id: z.string(), name: z.string(), arguments: z.string().default("") });
const Result = z.object({ call_id: z.string(), output: Content });
const Named = z.object({ id: z.string() });

function* readItem(
  context: ParseContext,
  path: string,
  item: InputItem,
  hostedCalls: Set<string>,
): Steps<SentMessage | Reference> {
  const type = item.type ?? ("id" in item && !("role" in item) ? "item_reference" : "message");
  switch (type) {
    case "message": {
      const { role, content } = yield* checkAllAt(path, Message, item);
      const parts = withMessageFields(
        RESPONSES,
        yield* readContent(context, `${path}.content`, role, content),
        item,
        context.isPassthrough,
      );
      return { path, role: role === "developer" ? "system" : role, parts };
    }
    case "function_call":
      readAt(path, FunctionCall, item);
      return { path, role: "assistant", parts: [yield* toCallPart(item, (text) => context.readArguments(text))] };
    case "function_call_output": {
      const { call_id: callId, output } = yield* checkAllAt(path, Result, item);
      return {
        path,
        role: "tool",
        callId,
        parts: yield* toResultParts(item, yield* readContent(context, `${path}.output`, "tool", output)),
      };
    }
    case "item_reference":
      return { path, role: "reference", id: readAt(path, Named, item).id };
    case "reasoning":
      if (context.isPassthrough) context.pass(type);
      return { path, role: "assistant", parts: [yield* toPart(item, "model", path)] };
    default:
      if (!context.isPassthrough) throw unknownType(path, "An item", type);
      return yield* readOtherItem(context, path, type, item, hostedCalls);
  }
}

/** Any kind of call that the caller runs is read as a call, so that its result passes the hooks as one. */
function* readOtherItem(
  context: ParseContext,
  path: string,
  type: string,
  item: InputItem,
  hostedCalls: Set<string>,
): Steps<SentMessage> {
  if (isCall(item))
    return { path, role: "assistant", parts: [yield* toCallPart(item, (text) => context.readArguments(text))] };
  const callId = item.call_id ?? (type === "local_shell_call_output" ? item.id : undefined);
  if (type.endsWith("_output") && typeof callId === "string" && !isHosted(item) && !hostedCalls.has(callId)) {
    const content = type === "custom_tool_call_output" ? (yield* checkAllAt(path, Result, item)).output : "";
    yield* checkLinks(context, path, content === "" ? item.output : undefined);
    const inner = yield* readContent(context, `${path}.output`, "tool", content);
    return { path, role: "tool", callId, parts: yield* toResultParts(item, inner) };
  }
  if (typeof callId === "string") hostedCalls.add(callId);
  const isSystem = item.role === "developer" || item.role === "system";
  const role = isSystem ? "system" : item.role === "user" || type.endsWith("_response") ? "user" : "assistant";
  if (type !== "additional_tools") context.pass(type);
  const part = yield* readOther(context, path, RESPONSES, item as HasType, authorOf(role));
  return { path, role, parts: [{ ...part, native: part.native && { ...part.native, isContent: false } }] };
}

const ImageBlock = z.object({ image_url: z.string() });

function* readContent(context: ParseContext, path: string, role: string, content: Content): Steps<Part[]> {
  const author = authorOf(role);
  if (typeof content === "string") return textParts(content, author);
  return yield* mapEach(content, (block, i) => {
    const at = `${path}[${i}]`;
    const { type } = block;
    if (block.prompt_cache_breakpoint) context.pass("prompt_cache_breakpoint");
    if (type === "input_text" || type === "output_text") readAt(at, HasText, block);
    else if ((type === "input_image" || type === "input_file") && isReadFile(context, urlOf(block))) {
      if (role !== "user" && role !== "tool") throw unsupported(at, NO_FILES_HERE);
      context.require("files", at);
      if (block.detail && block.detail !== "auto") context.pass("detail");
      if (type === "input_image" && block.file_id) throw unsupported(at, NO_FILE_IDS);
      readAt<object>(at, type === "input_file" ? FileFields : ImageBlock, block);
    } else if (type !== "refusal") {
      passUnknown(context, at, "A part", type);
      return readOther(context, at, RESPONSES, block, author);
    }
    return toPart(block, author, at);
  });
}

import * as z from "zod";
import { CHAT_FIELDS, ChatRequest } from "../../dialects/chat/parser.ts";
import { MESSAGES_FIELDS, MessagesRequest } from "../../dialects/messages/parser.ts";
import { shapeOf } from "../../dialects/parser.ts";
import { RESPONSES_FIELDS, ResponsesRequest } from "../../dialects/responses/parser.ts";
import { Json, JsonObject } from "../../schema/json.ts";
import { EmbeddingsRequest, MAX_INPUTS } from "../protocols/embeddings.ts";

// Schemas of the providers' protocols. The providers define them in full, so these have only what a caller needs here.

const hello = { model: "support", messages: [{ role: "user", content: "hello" }] };

const Model = z.object({ id: z.string(), object: z.literal("model"), created: z.int(), owned_by: z.string() });

const completion = (object: string, choice: z.ZodRawShape) =>
  z.object({
    id: z.string(),
    object: z.literal(object),
    created: z.int(),
    model: z.string(),
    choices: z.array(
      z.object({
        index: z.int(),
        ...choice,
        finish_reason: z.enum(["stop", "length", "content_filter", "tool_calls"]).nullable(),
      }),
    ),
    usage: z
      .object({
        prompt_tokens: z.int(),
        completion_tokens: z.int(),
        total_tokens: z.int(),
        prompt_tokens_details: z.object({ cached_tokens: z.int() }).optional(),
        completion_tokens_details: z.object({ reasoning_tokens: z.int() }).optional(),
      })
      .nullish(),
  });

const ChatCall = z.object({
  index: z.int().optional(),
  id: z.string(),
  type: z.literal("function"),
  function: z.object({ name: z.string(), arguments: z.string() }),
});

const ChatMessage = z.object({
  role: z.literal("assistant"),
  content: z.string().nullable().describe("Null only beside `tool_calls`."),
  refusal: z.string().nullable().describe("Set if a hook blocked the run."),
  reasoning_content: z.string().optional(),
  tool_calls: z.array(ChatCall).optional().describe("For the caller to run."),
});

const OpenAiError = z.object({
  error: z.object({
    message: z.string(),
    type: z.string().optional(),
    code: z.string(),
    param: z.string().nullish(),
    details: JsonObject.optional(),
  }),
});

const parts = (...types: [string, ...string[]]) => z.array(z.looseObject({ type: z.enum(types) }));

export const GATEWAY_SCHEMAS = {
  ChatCompletionRequest: ChatRequest.extend(shapeOf(CHAT_FIELDS)).meta({ examples: [{ ...hello, stream: true }] }),
  ChatCompletion: completion("chat.completion", { message: ChatMessage, logprobs: z.null() }),
  ChatCompletionChunk: z.union([completion("chat.completion.chunk", { delta: ChatMessage.partial() }), OpenAiError]),
  OpenAiError,
  Model,
  ModelList: z.object({ object: z.literal("list"), data: z.array(Model) }),

  ResponsesRequest: ResponsesRequest.extend(shapeOf(RESPONSES_FIELDS)).meta({
    examples: [{ model: "support", input: "hello" }],
  }),
  OpenAiResponse: z.looseObject({
    id: z.string(),
    object: z.literal("response"),
    status: z.enum(["completed", "incomplete"]),
    output: parts("message", "reasoning", "function_call"),
    usage: z.looseObject({ input_tokens: z.int(), output_tokens: z.int(), total_tokens: z.int() }),
  }),

  MessagesRequest: MessagesRequest.extend(shapeOf(MESSAGES_FIELDS)).meta({
    examples: [{ ...hello, max_tokens: 1024 }],
  }),
  AnthropicMessage: z.looseObject({
    id: z.string(),
    type: z.literal("message"),
    content: parts("text", "thinking", "tool_use"),
    stop_reason: z.enum(["end_turn", "stop_sequence", "tool_use", "max_tokens", "refusal"]),
    usage: z.looseObject({ input_tokens: z.int(), output_tokens: z.int() }),
  }),
  AnthropicError: z.object({
    type: z.literal("error"),
    error: z.object({ type: z.string(), message: z.string(), code: z.string(), details: Json.optional() }),
  }),
  TokenCount: z.object({ input_tokens: z.int() }),

  EmbeddingsRequest: EmbeddingsRequest.extend({
    input: z.union([z.string(), z.array(z.string()).min(1).max(MAX_INPUTS)]),
  }).meta({
    examples: [{ model: "text-embedding-3-small", input: "hello" }],
  }),
  Embeddings: z.object({
    object: z.literal("list"),
    data: z.array(
      z.object({
        object: z.literal("embedding"),
        index: z.int(),
        embedding: z.union([z.array(z.number()), z.string()]),
      }),
    ),
    model: z.string(),
    usage: z.object({ prompt_tokens: z.int(), total_tokens: z.int() }),
  }),
};

/** A route checks the optional fields of these one at a time, after the rest. The document shows them all together. */
export const DESCRIBED_AS: ReadonlyMap<z.ZodType, z.ZodType> = new Map<z.ZodType, z.ZodType>([
  [ChatRequest, GATEWAY_SCHEMAS.ChatCompletionRequest],
  [ResponsesRequest, GATEWAY_SCHEMAS.ResponsesRequest],
  [MessagesRequest, GATEWAY_SCHEMAS.MessagesRequest],
  [EmbeddingsRequest, GATEWAY_SCHEMAS.EmbeddingsRequest],
]);

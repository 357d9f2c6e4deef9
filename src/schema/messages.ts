import * as z from "zod";
import { Json, JsonObject } from "./json.ts";
import { ToolStatus } from "./terms.ts";

export const MessageToolCall = z.object({ callId: z.string(), name: z.string(), input: Json });
export type MessageToolCall = z.infer<typeof MessageToolCall>;

/** One turn of the conversation, as hooks and models see it. */
export const Message = z.lazy(() =>
  z.discriminatedUnion("role", [
    z.object({
      role: z.enum(["user", "assistant"]),
      content: z.string(),
      toolCalls: z.array(MessageToolCall).optional(),
    }),
    z.object({ role: z.literal("tool"), callId: z.string(), name: z.string(), status: ToolStatus, output: Json }),
  ]),
);
export type Message = z.infer<typeof Message>;

export const ModelSettings = z.strictObject({
  temperature: z.number().optional(),
  maxOutputTokens: z.int().positive().optional(),
  topP: z.number().optional(),
  topK: z.number().optional(),
  presencePenalty: z.number().optional(),
  frequencyPenalty: z.number().optional(),
  stopSequences: z.array(z.string()).optional(),
  seed: z.int().optional(),
  /** Passed to a `fromAiSdk` model as its `providerOptions`. */
  providerOptions: JsonObject.optional(),
});
export type ModelSettings = z.infer<typeof ModelSettings>;

import * as z from "zod";
import { MessageFile } from "./files.ts";
import { Json, JsonObject } from "./json.ts";
import { ToolStatus } from "./terms.ts";

export type MessageToolCall = { callId: string; name: string; input: Json };

/** One turn of the conversation, as hooks and models see it. */
export const Message = z.lazy(() =>
  z.discriminatedUnion("role", [
    z.object({
      role: z.enum(["user", "assistant"]),
      content: z.string(),
      toolCalls: z.array(z.object({ callId: z.string(), name: z.string(), input: Json })).optional(),
      /** On a user's message. */
      files: z.array(MessageFile).optional(),
      /** What was published of the reasoning before an earlier run's calls. Some providers need it back. */
      reasoning: z.string().optional(),
    }),
    z.object({
      role: z.literal("tool"),
      callId: z.string(),
      name: z.string(),
      status: ToolStatus,
      output: Json,
      /** Images that the tool returned in this run. They are for the model, and are never published. */
      files: z.array(MessageFile).optional(),
    }),
  ]),
);
export type Message = z.infer<typeof Message>;

export const ModelSettings = z.strictObject({
  temperature: z.number().optional(),
  /** 0 asks for no answer, but only that the prompt be cached. */
  maxOutputTokens: z.int().nonnegative().optional(),
  topP: z.number().optional(),
  topK: z.number().optional(),
  presencePenalty: z.number().optional(),
  frequencyPenalty: z.number().optional(),
  stopSequences: z.array(z.string()).optional(),
  seed: z.int().optional(),
  /** In the provider's own words, such as `low` or `high`. */
  reasoningEffort: z.string().max(32).optional(),
  /** The most tokens to think with, or 0 for no thinking. A model that takes no budget gets the nearest effort. */
  reasoningBudget: z.int().nonnegative().optional(),
  /** `false` asks for at most one call in a reply. */
  parallelToolCalls: z.boolean().optional(),
  /** Passed to a `fromAiSdk` model as its `providerOptions`. */
  providerOptions: JsonObject.optional(),
});
export type ModelSettings = z.infer<typeof ModelSettings>;

/** Whether the model may call a tool, may not, must call one, or must call this one. */
export const ToolChoice = z.union([z.enum(["auto", "none", "required"]), z.strictObject({ name: z.string() })]);
export type ToolChoice = z.infer<typeof ToolChoice>;

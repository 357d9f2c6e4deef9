import * as z from "zod";
import { FileInfo } from "./files.ts";
import { Json } from "./json.ts";
import { ToolStatus } from "./terms.ts";

// The fields that lazy schemas share are functions, so that they too are built only when needed.

export const time = () => z.string().meta({ format: "date-time" });

export const editedInput = () => Json.optional().describe("The arguments that a decider sent in place of the model's.");

export const pendingRunId = () =>
  z.string().optional().describe("The call has not run. It awaits approval in this run.");

const item = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ id: z.string(), runId: z.string(), createdAt: time(), type: z.literal(type), ...shape });

export const Item = z.lazy(() =>
  z
    .discriminatedUnion("type", [
      item("message", {
        role: z.enum(["user", "assistant"]),
        text: z.string(),
        files: z.array(FileInfo).optional(),
        author: z
          .enum(["hook", "model"])
          .optional()
          .describe("Who wrote a message of the input, if the caller did not."),
      }),
      item("reasoning", { text: z.string() }),
      item("tool_call", { callId: z.string(), name: z.string(), input: Json }),
      item("tool_result", {
        callId: z.string(),
        name: z.string(),
        status: ToolStatus,
        output: Json,
        editedInput: editedInput(),
        pendingRunId: pendingRunId(),
        outcomeOf: z.string().optional().describe("This is the outcome of the call that awaited approval in this run."),
      }),
    ])
    .meta({ id: "Item", description: "One entry in a thread's history, as it was published." }),
);
export type Item = z.infer<typeof Item>;

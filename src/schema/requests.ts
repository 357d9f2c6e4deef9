import * as z from "zod";
import { JsonObject } from "./json.ts";
import { RunStatus } from "./terms.ts";

export const ThreadId = z.string().regex(/^[A-Za-z0-9._:-]{1,128}$/, "Must be 1 to 128 of A-Z a-z 0-9 . _ : -");

export const InputMessage = z.strictObject({ role: z.enum(["user", "assistant"]), content: z.string() });
export type InputMessage = z.infer<typeof InputMessage>;

export const Input = z.union([z.string().min(1), z.array(InputMessage).min(1).max(10_000)], {
  error: "Must be a string, or an array of { role, content } messages",
});
export type Input = z.infer<typeof Input>;

export const RunRequest = z
  .strictObject({
    agent: z.string().optional().describe("May be left out when the server has one agent."),
    input: Input,
    threadId: ThreadId.optional().describe("Your own id, created on first use. Left out, one is made."),
    metadata: JsonObject.optional().describe("For hooks and tools. Not shown by any route."),
    onDisconnect: z.enum(["cancel", "continue"]).optional().describe("What leaving does. The default is `cancel`."),
    background: z.boolean().optional().describe("Answer 202 at once, and run as a stream run with no reader."),
  })
  .meta({ id: "RunRequest", examples: [{ input: "hello" }] });
export type RunRequest = z.infer<typeof RunRequest>;

export const Decision = z
  .strictObject({
    decision: z.enum(["approve", "deny"]),
    reason: z.string().optional().describe("Told to the model on a denial."),
  })
  .meta({ id: "Decision", examples: [{ decision: "approve" }] });
export type Decision = z.infer<typeof Decision>;

export const PageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  cursor: z
    .string()
    .regex(/^\d{1,15}$/, "Must be the nextCursor of an earlier page")
    .optional(),
});
export type PageQuery = z.infer<typeof PageQuery>;

export const ThreadQuery = PageQuery.extend({ user: z.string().optional() });
export type ThreadQuery = z.infer<typeof ThreadQuery>;

export const RunQuery = ThreadQuery.extend({
  threadId: ThreadId.optional(),
  agent: z.string().max(128).optional(),
  status: RunStatus.optional(),
});
export type RunQuery = z.infer<typeof RunQuery>;

const day = z.iso.date("Must be a UTC day, such as 2026-01-31");

export const UsageQuery = z.object({
  by: z.enum(["user", "agent", "model", "day"]).default("day"),
  from: day.optional().describe("The first day to count."),
  to: day.optional().describe("The last day to count."),
  user: z.string().optional(),
});
export type UsageQuery = z.infer<typeof UsageQuery>;

export function inputMessages(input: Input): InputMessage[] {
  return typeof input === "string" ? [{ role: "user", content: input }] : input;
}

import * as z from "zod";
import { Approval, Failure, StopReason } from "./events.ts";
import { Json } from "./json.ts";
import { Mode, RunStatus, ToolStatus } from "./terms.ts";
import { Usage } from "./usage.ts";

const time = z.string().meta({ format: "date-time" });

const item = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ id: z.string(), runId: z.string(), createdAt: time, type: z.literal(type), ...shape });

export const Item = z
  .discriminatedUnion("type", [
    item("message", { role: z.enum(["user", "assistant"]), text: z.string() }),
    item("reasoning", { text: z.string() }),
    item("tool_call", { callId: z.string(), name: z.string(), input: Json }),
    item("tool_result", { callId: z.string(), name: z.string(), status: ToolStatus, output: Json }),
  ])
  .meta({ id: "Item", description: "One entry in a thread's history, as it was published." });
export type Item = z.infer<typeof Item>;

export const RunSummary = z
  .object({
    id: z.string(),
    threadId: z.string(),
    parentRunId: z.string().nullable().describe("The run that started this one as a sub-agent."),
    agent: z.string(),
    mode: Mode,
    status: RunStatus,
    stopReason: StopReason.nullable(),
    output: z.string(),
    usage: Usage,
    approvals: z.array(Approval).describe("Those that still wait."),
    error: Failure.nullable(),
    createdAt: time,
    endedAt: time.nullable(),
  })
  .meta({ id: "RunSummary", description: "A run without its items." });
export type RunSummary = z.infer<typeof RunSummary>;

export const Run = RunSummary.extend({ items: z.array(Item) }).meta({ id: "Run" });
export type Run = z.infer<typeof Run>;

export const Thread = z.object({ id: z.string(), createdAt: time, updatedAt: time }).meta({ id: "Thread" });
export type Thread = z.infer<typeof Thread>;

export interface Page<T> {
  data: T[];
  nextCursor: string | null;
}

export const AgentInfo = z
  .object({
    name: z.string(),
    description: z.string().nullable(),
    model: z.string(),
    modes: z.array(Mode),
    tools: z.array(z.object({ name: z.string(), description: z.string() })),
    hooks: z
      .array(z.object({ point: z.string(), name: z.string(), modes: z.array(Mode) }))
      .describe("The chain, by point and then in order, with the modes that each entry guards."),
  })
  .meta({ id: "Agent" });
export type AgentInfo = z.infer<typeof AgentInfo>;

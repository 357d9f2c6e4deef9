import * as z from "zod";
import { Approval, Failure, StopReason, stopSequence, ToolRequest } from "./events.ts";
import { Item, time } from "./items.ts";
import { Json } from "./json.ts";
import { Acceptable, Mode, Role, RunStatus } from "./terms.ts";
import { Usage } from "./usage.ts";

export { Item };

export const DecisionRecord = z
  .object({
    approvalId: z.string(),
    callId: z.string(),
    decision: z.enum(["approve", "deny"]),
    by: z.string().nullable().describe("The user who decided. Null at expiry, or if their key names no user."),
    reason: z.string().nullable(),
    at: time(),
    edited: z.literal(true).optional().describe("The decider changed the call's arguments."),
  })
  .meta({ id: "DecisionRecord" });
export type DecisionRecord = z.infer<typeof DecisionRecord>;

export const RunSummary = z
  .object({
    id: z.string(),
    threadId: z.string(),
    parentRunId: z
      .string()
      .nullable()
      .describe("The run that started this one: as a sub-agent, or for a call that it did not wait for."),
    agent: z.string(),
    user: z.string().nullable().describe("Who started it."),
    model: z.string().nullable().describe("The model that last answered."),
    requestedModel: z.string().optional().describe("The `model` of its request: a name that the agent's `models` has."),
    mode: Mode,
    status: RunStatus,
    stopReason: StopReason.nullable(),
    stopSequence: stopSequence(),
    reason: z.string().optional().describe("Why the run was blocked."),
    output: z.string(),
    object: Json.optional().describe("For typed output, `output` parsed."),
    usage: Usage,
    approvals: z.array(Approval).describe("Those that still wait."),
    toolRequests: z.array(ToolRequest).describe("The calls that wait for the client's result."),
    decisions: z.array(DecisionRecord),
    error: Failure.nullable(),
    messageId: z.string().optional().describe("A chat client's own id for the message that started it."),
    transcript: z.literal(false).optional().describe("Nobody asked for its text, so none of that is stored."),
    replaces: z.string().optional().describe("The request's `replace`. It takes effect once the input is stored."),
    replacedBy: z.string().optional().describe("The run that rewound the thread to before this one."),
    createdAt: time(),
    endedAt: time().nullable(),
  })
  .meta({ id: "RunSummary", description: "A run without its items." });
export type RunSummary = z.infer<typeof RunSummary>;

export const Run = RunSummary.extend({ items: z.array(Item) }).meta({ id: "Run" });
export type Run = z.infer<typeof Run>;

export const Thread = z
  .object({
    id: z.string(),
    title: z.string().nullable().describe("The start of its first user message, until one is set."),
    user: z.string().nullable().describe("Its owner: the user who began it."),
    createdAt: time(),
    updatedAt: time(),
  })
  .meta({ id: "Thread" });
export type Thread = z.infer<typeof Thread>;

export const UsageRow = z
  .object({
    key: z.string().nullable().describe("Null for what has no user or model, or whose user was erased."),
    keys: z
      .array(z.string().nullable())
      .optional()
      .describe("If two keys were asked for, both, in that order. `key` is then the first."),
    runs: z.int(),
    inputTokens: z.int(),
    outputTokens: z.int(),
    cachedInputTokens: z.int(),
    cacheWriteTokens: z.int(),
    reasoningTokens: z.int(),
    estimatedTokens: z.int().describe("How many of the input and output tokens are estimates."),
    cost: Usage.unwrap().shape.cost,
    unpricedTokens: Usage.unwrap().shape.unpricedTokens,
  })
  .meta({ id: "UsageRow" });
export type UsageRow = z.infer<typeof UsageRow>;

export const Me = z
  .object({
    tenant: z.string(),
    user: z.string().nullable(),
    role: Role.nullable(),
    canApprove: z.boolean().describe("Whether it may decide other people's calls."),
  })
  .meta({ id: "Me" });
export type Me = z.infer<typeof Me>;

export interface Page<T> {
  data: T[];
  nextCursor: string | null;
}

export const AgentInfo = z
  .object({
    name: z.string(),
    description: z.string().nullable(),
    model: z.string(),
    models: z.array(z.string()).optional().describe("The keys of its `models` that have a model, if any do."),
    modelPatterns: z
      .array(z.string())
      .optional()
      .describe("Those that have a function. Each ends in `*`, and stands for any name with that start."),
    accepts: z.array(Acceptable).optional(),
    modes: z.array(Mode),
    resume: z.literal(true).optional().describe("Its runs may outlive their process."),
    internal: z.boolean().optional().describe("Only for other agents to run: no route serves it."),
    tools: z.array(
      z.object({
        name: z.string(),
        description: z.string(),
        client: z.literal(true).optional().describe("The client runs it."),
        agent: z.string().optional().describe("The sub-agent that it runs."),
      }),
    ),
    hooks: z
      .array(
        z.object({
          point: z.string(),
          name: z.string(),
          modes: z.array(Mode),
          match: z.array(z.string()).optional(),
          events: z.array(z.string()).optional(),
          enforced: z.literal(false).optional().describe("It has `enforce: false`, and guards nothing."),
        }),
      )
      .describe("The chain, by point and then in order, with the modes that each entry guards."),
  })
  .meta({ id: "Agent" });
export type AgentInfo = z.infer<typeof AgentInfo>;

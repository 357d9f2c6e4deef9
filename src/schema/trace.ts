import * as z from "zod";
import { ToolStatus } from "./terms.ts";
import { Usage } from "./usage.ts";

export const HookTrace = z
  .object({
    name: z.string(),
    point: z.string(),
    enforced: z.literal(false).optional().describe("The hook has `enforce: false`, so none of this had any effect."),
    calls: z.int(),
    rewrites: z.int(),
    suppressions: z.int(),
    decisions: z.int(),
    failures: z.int(),
    failure: z.string().optional().describe("How it last failed, such as `threw` or `timed out after 50 ms`."),
    ms: z.number().describe("Time spent in the hook. For `onEvent` and `onText` it is estimated from a sample."),
    matches: z.record(z.string(), z.int()).optional().describe("The matches by rule, for a hook that counts them."),
    restorations: z
      .record(z.string(), z.int())
      .optional()
      .describe("By tool, the real values that a mask put into its calls."),
  })
  .meta({ id: "HookTrace", description: "What one hook did at one point." });
export type HookTrace = z.infer<typeof HookTrace>;

const timed = {
  startMs: z.number().describe("Since the run was created."),
  ms: z.number().nullable().describe("Time spent working. Null if it has not finished."),
  waitedMs: z.number().optional().describe("Time spent paused, for a person or the client. It is not part of `ms`."),
};

export const Span = z
  .discriminatedUnion("type", [
    z.object({ type: z.literal("step"), step: z.int(), ...timed, usage: Usage.nullable() }),
    z.object({
      type: z.literal("tool"),
      callId: z.string(),
      name: z.string(),
      ...timed,
      status: ToolStatus.nullable().describe("Null until it has finished, or if a hook kept its result from clients."),
      runId: z.string().optional().describe("The sub-agent's run."),
    }),
  ])
  .meta({ id: "Span" });
export type Span = z.infer<typeof Span>;

export const Trace = z
  .object({
    hooks: z.array(HookTrace),
    spans: z.array(Span),
    noMetadata: z
      .literal(true)
      .optional()
      .describe("Its `ctx.metadata` was empty, so a replay knows what hooks read there."),
    partial: z.literal(true).optional().describe("Spans are missing: the run lost its server."),
  })
  .meta({ id: "Trace", description: "Names, counts and times. Never text from before a hook." });
export type Trace = z.infer<typeof Trace>;

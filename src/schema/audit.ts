import * as z from "zod";
import { time } from "./items.ts";
import { cursorOf, PageQuery, timeBound } from "./requests.ts";

export const AuditAction = z.enum([
  "block",
  "ask",
  "approve",
  "deny",
  "respond",
  "retry",
  "error",
  "rewrite",
  "suppress",
]);
export type AuditAction = z.infer<typeof AuditAction>;

export const AuditEntry = z.lazy(() =>
  z
    .object({
      id: z.string(),
      at: time(),
      action: AuditAction,
      hook: z.string().nullable().describe("For a decision, the first hook that asked: null if it asked before 0.3.0."),
      point: z.string(),
      enforced: z.boolean().describe("False if the hook has `enforce: false`, so that this had no effect."),
      agent: z.string(),
      user: z.string().nullable().describe("Who started the run or sent the request, unless they have been erased."),
      runId: z.string().nullable().describe("Null for a request that was refused."),
      threadId: z.string().nullable(),
      tool: z.string().optional(),
      reason: z.string().optional().describe("As the filters left it, cut to 500 characters. It goes with its thread."),
      by: z
        .string()
        .nullable()
        .optional()
        .describe("Who decided: null at expiry, or if their key names no user. Absent if an approval was remembered."),
      count: z.int().optional().describe("How many rewrites, suppressions or refusals the entry stands for."),
      rules: z.record(z.string(), z.int()).optional().describe("The matches by rule, for a hook that counts them."),
    })
    .meta({ id: "AuditEntry", description: "Something that a hook did or would have done, or that a person decided." }),
);
export type AuditEntry = z.infer<typeof AuditEntry>;

const only = (what: string) => z.string().max(1024).optional().describe(`Only this ${what}'s.`);

export const AuditQuery = z.lazy(() =>
  PageQuery.unwrap().extend({
    cursor: cursorOf(/^\d{1,15}\.\d{1,15}$/),
    from: timeBound("The first UTC day, or an instant."),
    to: timeBound("The last UTC day, or an instant."),
    hook: only("hook"),
    action: AuditAction.optional().describe("Only entries with this action."),
    agent: only("agent"),
    user: only("user"),
    runId: only("run"),
    enforced: z
      .enum(["true", "false"])
      .transform((text) => text === "true")
      .optional()
      .meta({ description: "Only what had effect, or only what had none.", standsFor: { type: "boolean" } }),
  }),
);
export type AuditQuery = z.infer<typeof AuditQuery>;

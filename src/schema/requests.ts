import * as z from "zod";
import { MessageFile } from "./files.ts";
import { Json, JsonObject } from "./json.ts";
import { ModelSettings, ToolChoice } from "./messages.ts";
import { Mode, RunStatus } from "./terms.ts";

export const ThreadId = z.string().regex(/^[A-Za-z0-9._:-]{1,128}$/, "Must be 1 to 128 of A-Z a-z 0-9 . _ : -");

export const ToolName = z.string().regex(/^[\w-]{1,128}$/, "A tool's name is 1 to 128 of A-Z a-z 0-9 _ -");

const result = { callId: z.string().max(1024), output: Json.optional(), error: z.string().optional() };
const hasOneOutcome = ({ output, error }: { output?: Json; error?: string }) =>
  (output === undefined) !== (error === undefined);
const ONE_OUTCOME = "Must have either output or error";

export const ClientResult = z.lazy(() =>
  z.strictObject(result).refine(hasOneOutcome, ONE_OUTCOME).meta({ id: "ClientResult" }),
);
export type ClientResult = z.infer<typeof ClientResult>;

export const MAX_FILES = 100;

const Files = z.array(MessageFile).max(MAX_FILES).optional();

/** A call that the caller ran itself. Its result is part of it, so that the two are never parted. */
export const PastCall = z
  .strictObject({
    ...result,
    name: ToolName,
    input: Json,
    files: Files.describe("What it returned beside its output, for an agent that accepts `files`. Never published."),
  })
  .refine(hasOneOutcome, ONE_OUTCOME);
export type PastCall = z.infer<typeof PastCall>;

/** What a client's tool returned. */
export type Returned = Pick<PastCall, "output" | "error" | "files">;

export const InputMessage = z.strictObject({
  role: z.enum(["user", "assistant"]),
  content: z.string(),
  files: Files.describe("On a user's message, for an agent that accepts `files`."),
  toolCalls: z.array(PastCall).max(1000).optional().describe("On an assistant's, for an agent that accepts `tools`."),
});
export type InputMessage = z.infer<typeof InputMessage>;

export const Input = z.union([z.string().min(1), z.array(InputMessage).min(1).max(10_000)], {
  error: "Must be a string, or an array of { role, content } messages",
});
export type Input = z.infer<typeof Input>;

export const CallerTool = z.strictObject({
  name: ToolName,
  description: z.string().optional(),
  parameters: JsonObject.optional().describe("A JSON Schema."),
  strict: z.boolean().optional().describe("Has the provider hold the model to `parameters`, if it can."),
});
export type CallerTool = z.infer<typeof CallerTool>;

export const RunRequest = z
  .strictObject({
    agent: z.string().optional().describe("May be left out when the server has one agent."),
    input: Input,
    threadId: ThreadId.optional().describe("Your own id, created on first use. Left out, one is made."),
    metadata: JsonObject.optional().describe("For hooks and tools. Not shown by any route."),
    onDisconnect: z.enum(["cancel", "continue"]).optional().describe("What leaving does. The default is `cancel`."),
    background: z.boolean().optional().describe("Answer 202 at once, and run with no reader."),
    ifBusy: z
      .enum(["reject", "join"])
      .optional()
      .describe("With `join`, the input joins the thread's unfinished run, if it has one. The default is `reject`."),
    mode: Mode.optional().describe("For a background run, which hooks guard it. The default is `stream`."),
    replace: z.string().max(128).optional().describe("A run's id. Its thread is rewound to just before it."),
    instructions: z.string().optional().describe("Follow the agent's own, if it accepts `instructions`."),
    settings: ModelSettings.optional().describe("If the agent accepts `settings`. Never `providerOptions`."),
    model: z.string().optional().describe("A name that the agent's `models` has, if it accepts `model`."),
    tools: z.array(CallerTool).max(512).optional().describe("For the caller to run, if the agent accepts `tools`."),
    toolChoice: ToolChoice.optional().describe(
      "If the agent accepts `tools`. A call is demanded only of the first step.",
    ),
    output: z
      .strictObject({ schema: JsonObject })
      .optional()
      .describe("A JSON Schema for the answer, if the agent accepts `output`."),
  })
  .meta({ id: "RunRequest", examples: [{ input: "hello" }] });
export type RunRequest = z.infer<typeof RunRequest>;

const onlyToApprove = (field: string) => ({ path: [field], error: 'Only for the decision "approve"' });

export const Decision = z.lazy(() =>
  z
    .strictObject({
      decision: z.enum(["approve", "deny"]),
      reason: z.string().optional().describe("Told to the model on a denial."),
      input: Json.optional().describe(
        "Other arguments to approve. A value that is as it was shown keeps the saved one.",
      ),
      remember: z.boolean().optional().describe("Also approves the thread's later asks with the same `rememberAs`."),
    })
    .refine(({ decision, input }) => decision === "approve" || input === undefined, onlyToApprove("input"))
    .refine(({ decision, remember }) => decision === "approve" || !remember, onlyToApprove("remember"))
    .meta({ id: "Decision", examples: [{ decision: "approve" }] }),
);
export type Decision = z.infer<typeof Decision>;

export const Results = z.lazy(() =>
  z
    .strictObject({ results: z.array(ClientResult).min(1).max(1000) })
    .meta({ id: "Results", examples: [{ results: [{ callId: "a1B2c3D4e", output: "Paris" }] }] }),
);

export const Rename = z.lazy(() =>
  z
    .strictObject({ title: z.string().trim().min(1).max(200) })
    .meta({ id: "Rename", examples: [{ title: "Order A17" }] }),
);

export const AgentQuery = z.lazy(() =>
  z.object({
    internal: z
      .enum(["true", "false"])
      .optional()
      .meta({ description: "Also list the agents that only other agents run.", standsFor: { type: "boolean" } }),
  }),
);

/** Each kind of list has cursors of its own form. */
export const cursorOf = (form: RegExp) =>
  z
    .string()
    .regex(form, "Must be the nextCursor of an earlier page")
    .optional()
    .describe("The `nextCursor` of the page before.");

export const PageQuery = z.lazy(() =>
  z.object({
    limit: z.coerce.number().int().min(1).max(1000).default(100).describe("The most entries in the page."),
    cursor: cursorOf(/^\d{1,15}$/),
  }),
);
export type PageQuery = z.infer<typeof PageQuery>;

/** An item's cursor may also say how far into a stored chunk of items the page ended. */
export const ItemQuery = z.lazy(() => PageQuery.unwrap().extend({ cursor: cursorOf(/^\d{1,15}(\.\d{1,9})?$/) }));

const ofUser = () => z.string().optional().describe("Only this user's.");

export const ThreadQuery = z.lazy(() => PageQuery.unwrap().extend({ user: ofUser() }));
export type ThreadQuery = z.infer<typeof ThreadQuery>;

const DAY_OR_TIME = "Must be a UTC day, such as 2026-01-31, or an instant, such as 2026-01-31T09:00:00Z";

export const dayOrTime = z.lazy(() =>
  z.union([z.iso.date(DAY_OR_TIME), z.iso.datetime({ offset: true, error: DAY_OR_TIME })], DAY_OR_TIME),
);

/** A query's `from` or `to`. */
export const timeBound = (description: string) =>
  dayOrTime.optional().meta({ description, standsFor: { type: "string" } });

export const RunQuery = z.lazy(() =>
  ThreadQuery.unwrap().extend({
    threadId: ThreadId.optional().describe("Only this thread's runs."),
    agent: z.string().max(128).optional().describe("Only this agent's runs."),
    status: RunStatus.optional().describe("Only runs with this status."),
    from: timeBound("Only runs created on or after this UTC day, or instant."),
    to: timeBound("Only runs created on or before this UTC day, or instant."),
  }),
);
export type RunQuery = z.infer<typeof RunQuery>;

/** The first and last milliseconds that a query's `from` and `to` take in. A day counts whole. */
export function timeRange({ from, to }: { from?: string; to?: string }): [first: number, last: number] {
  const last = to === undefined ? Number.MAX_SAFE_INTEGER : Date.parse(to.includes("T") ? to : `${to}T23:59:59.999Z`);
  return [from === undefined ? 0 : Date.parse(from), last];
}

/** An offset can carry an instant into the year 10000, whose days would sort before all others as text. */
const LAST_DAY = Date.UTC(9999, 11, 31);

const day = (description: string) =>
  dayOrTime
    .transform((time) => new Date(Math.min(Date.parse(time), LAST_DAY)).toISOString().slice(0, 10))
    .optional()
    .meta({ description, standsFor: { type: "string", format: "date" } });

const USAGE_KEYS = ["user", "agent", "model", "day"] as const;
export type UsageKey = (typeof USAGE_KEYS)[number];

const keyPairs = () => USAGE_KEYS.flatMap((a) => USAGE_KEYS.filter((b) => b !== a).map((b) => `${a},${b}` as const));

export const UsageQuery = z.lazy(() =>
  z.object({
    by: z
      .enum([...USAGE_KEYS, ...keyPairs()], "Must be user, agent, model or day, or two of them, as in user,model")
      .default("day")
      .describe("What to add up by: one key, or two."),
    from: day("The first UTC day to count. An instant stands for its whole day."),
    to: day("The last UTC day to count. An instant stands for its whole day."),
    user: ofUser(),
  }),
);
export type UsageQuery = z.infer<typeof UsageQuery>;

export function inputMessages(input: Input): InputMessage[] {
  return typeof input === "string" ? [{ role: "user", content: input }] : input;
}

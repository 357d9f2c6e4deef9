import * as z from "zod";
import { beforeCut, type Json, type JsonObject, type Matcher } from "../../kit.ts";
import { isObject, MAX_TIMER_MS, timeoutSchema } from "../common.ts";

/** The events of Claude Code's hook protocol that have a counterpart in a run. */
export const PROGRAM_EVENTS = ["UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"] as const;
export type ProgramEvent = (typeof PROGRAM_EVENTS)[number];

export function isToolEvent(event: ProgramEvent): boolean {
  return event !== "UserPromptSubmit" && event !== "Stop";
}

export function canBlock(event: ProgramEvent): boolean {
  return event !== "PostToolUse" && event !== "PostToolUseFailure";
}

/** Shortens a delay to the longest that a timer honours. */
export function toDelay(ms: number): number {
  return Math.min(ms, MAX_TIMER_MS);
}

/** Leaves room for an answer that rewrites a large input or output. */
export const MAX_REPLY_BYTES = 4 * 1024 * 1024;
const MAX_NOTE_LENGTH = 10_000;

/** What came back from a program, however it was reached. */
export interface ProgramReply {
  /** Its standard output, or the response's body. */
  body: string;
  /** Its standard error, if it exited with 2. */
  objection?: string;
  /** What went wrong, such as "exited with code 1". It never quotes the program, so it is safe to log. */
  failure?: string;
}

/** Delivers one event to a program. Never rejects, and settles soon after `signal` aborts. */
export type Transport = (payload: JsonObject, signal: AbortSignal) => Promise<ProgramReply>;

/** What a program asked for. It is JSON, because a verdict is kept across a pause. */
export interface Ruling {
  /** The program's reason to refuse. */
  deny?: string;
  ask?: string;
  /** Its reason to end the whole run. */
  halt?: string;
  /** For the model. */
  context?: string;
  /** For the user. */
  notice?: string;
  input?: JsonObject;
  output?: Json;
  failure?: string;
}

const JsonOutput = z.lazy(() => {
  const text = z.string().nullish();
  // What `JSON.parse` gave needs no walk through its keys.
  const json = z.custom<Json>();
  return z.object({
    continue: z.boolean().nullish(),
    stopReason: text,
    systemMessage: text,
    decision: z.enum(["approve", "block"]).nullish(),
    reason: text,
    hookSpecificOutput: z
      .object({
        permissionDecision: z.enum(["allow", "deny", "ask", "defer"]).nullish(),
        permissionDecisionReason: text,
        additionalContext: text,
        updatedInput: z.custom<JsonObject>(isObject).nullish(),
        updatedToolOutput: json.nullish(),
        updatedMCPToolOutput: json.nullish(),
      })
      .nullish(),
  });
});

/** This also matches a verdict after a stray line of output, so that such a verdict is not taken for plain text. */
const MEANT_AS_JSON = /^\{|"(?:decision|hookSpecificOutput|continue)"\s*:/;

export function readReply(reply: ProgramReply, event: ProgramEvent, hook: string): Ruling {
  const body = reply.body.trim();
  const objection = note(reply.objection);
  const refusal = objection ?? `hook "${hook}" refused`;
  const ruling: Ruling = MEANT_AS_JSON.test(body)
    ? readJsonOutput(body, refusal, hook)
    : { context: event === "UserPromptSubmit" && !reply.failure ? note(body) : undefined };

  if (reply.objection !== undefined) return { ...ruling, deny: ruling.deny ?? refusal, failure: undefined };
  return { ...ruling, failure: reply.failure ?? ruling.failure };
}

function readJsonOutput(body: string, refusal: string, hook: string): Ruling {
  let parsed: unknown;
  try {
    parsed = JSON.parse(body);
  } catch {
    return { failure: "answered with invalid JSON" };
  }
  const { data: answer, error } = JsonOutput.safeParse(parsed);
  if (!answer) return { failure: `answered with an invalid ${error.issues[0]?.path.join(".") || "JSON value"}` };

  const specific = answer.hookSpecificOutput ?? {};
  const permission = specific.permissionDecision;
  const input = specific.updatedInput ?? undefined;
  const output = specific.updatedToolOutput ?? specific.updatedMCPToolOutput ?? undefined;
  const hasVerdict = answer.continue === false || (permission ?? answer.decision ?? input ?? output) !== undefined;
  const reason = note(specific.permissionDecisionReason) ?? note(answer.reason);
  return {
    deny: permission === "deny" || answer.decision === "block" ? (reason ?? refusal) : undefined,
    // To defer is to stop and let someone else decide, which here is an approval.
    ask: permission === "ask" || permission === "defer" ? (reason ?? `hook "${hook}" asks for approval`) : undefined,
    halt: answer.continue === false ? (note(answer.stopReason) ?? `hook "${hook}" stopped the run`) : undefined,
    context: note(specific.additionalContext),
    notice: note(answer.systemMessage),
    input,
    output,
    failure: !hasVerdict && hasRefusal(parsed) ? "answered with a refusal under the wrong key" : undefined,
  };
}

const REFUSING = /^(deny|denied|block|blocked|ask)$/i;

/** Unknown keys are ignored, since a service may add its own. But a misplaced refusal must not let the action through. */
function hasRefusal(fields: unknown): boolean {
  if (!isObject(fields)) return false;
  return Object.entries(fields).some(([key, value]) => {
    if (REFUSING.test(key))
      return Array.isArray(value) ? value.length > 0 : value === true || (typeof value === "string" && value !== "");
    if (/^hook.?specific/i.test(key)) return hasRefusal(value);
    return /decision|action|verdict/i.test(key) && typeof value === "string" && REFUSING.test(value);
  });
}

/** Trimmed, and cut at the end of the line that passes the limit: the text filters would not know half of a secret. */
function note(raw: string | null | undefined): string | undefined {
  const whole = raw?.trim() ?? "";
  const end = whole.indexOf("\n", MAX_NOTE_LENGTH);
  return end < 0 ? whole || undefined : `${beforeCut(whole.slice(0, end + 1))}\n…`;
}

/** What `commandHook` and `httpHook` have in common. */
export interface ProgramOptions {
  name: string;
  on: ProgramEvent;
  /** Limits a tool event to these tools. */
  match?: Matcher;
  /** How long the program may take. The default is 30,000. */
  timeoutMs?: number;
  /** Does not wait for the program, and ignores its answer. For the two events that follow a tool. */
  background?: boolean;
}

/** The schema of `ProgramOptions`, for each kind of hook to extend. */
export function programSchema(): z.ZodObject<
  {
    name: z.ZodString;
    on: z.ZodType<ProgramEvent>;
    match: z.ZodOptional<z.ZodType<Matcher>>;
    timeoutMs: z.ZodType<number>;
    background: z.ZodType<boolean>;
  },
  z.core.$strict
> {
  const pattern = z.union([z.string(), z.instanceof(RegExp)]);
  return z
    .strictObject({
      name: z.string().min(1),
      on: z.enum(PROGRAM_EVENTS),
      match: z.union([pattern, z.array(pattern)]).optional(),
      timeoutMs: timeoutSchema().default(30_000),
      background: z.boolean().default(false),
    })
    .refine(({ on, background }) => !(background && canBlock(on)), {
      path: ["background"],
      error: "Only PostToolUse and PostToolUseFailure can run in the background, since the other events can block",
    })
    .refine(({ on, match }) => match === undefined || isToolEvent(on), {
      path: ["match"],
      error: "Names tools, so it has no meaning for UserPromptSubmit or Stop",
    });
}

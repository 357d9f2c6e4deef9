import * as z from "zod";
import { Json, type JsonObject } from "../../schema/json.ts";
import { beforeCut } from "../../util/safe-cut.ts";

/** The events of Claude Code's hook protocol that have a counterpart in a run. */
export const ProgramEvent = z.enum(["UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"]);
export type ProgramEvent = z.infer<typeof ProgramEvent>;

export function isToolEvent(event: ProgramEvent): boolean {
  return event !== "UserPromptSubmit" && event !== "Stop";
}

export function canBlock(event: ProgramEvent): boolean {
  return event !== "PostToolUse" && event !== "PostToolUseFailure";
}

/** Leaves room for an answer that rewrites a large input or output. */
export const MAX_REPLY_BYTES = 4 * 1024 * 1024;
const MAX_NOTE_LENGTH = 10_000;

/** What came back from a program, however it was reached. */
export interface Reply {
  /** Its standard output, or the response's body. */
  body: string;
  /** Its standard error, if it exited with 2. */
  objection?: string;
  /** Completes "the hook …" in hookline's own words, so it is safe to log. */
  failure?: string;
}

/** Delivers one event to a program. Never rejects, and settles soon after `signal` aborts. */
export type Transport = (payload: JsonObject, signal: AbortSignal) => Promise<Reply>;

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

const text = z.string().nullish();

const Answer = z.lazy(() =>
  z.object({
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
        updatedInput: z.record(z.string(), Json).nullish(),
        updatedToolOutput: Json.nullish(),
        updatedMCPToolOutput: Json.nullish(),
      })
      .nullish(),
  }),
);

/** Also true of a verdict that follows a stray line of output, which must not pass for plain text. */
const MEANT_AS_JSON = /^\{|"(?:decision|hookSpecificOutput|continue)"\s*:/;

export function readReply(reply: Reply, event: ProgramEvent, hook: string): Ruling {
  const body = reply.body.trim();
  const objection = note(reply.objection);
  const refusal = objection ?? `hook "${hook}" refused`;
  const ruling: Ruling = MEANT_AS_JSON.test(body)
    ? readAnswer(body, refusal, hook)
    : { context: event === "UserPromptSubmit" && !reply.failure ? note(body) : undefined };

  if (reply.objection !== undefined) return { ...ruling, deny: ruling.deny ?? refusal, failure: undefined };
  return { ...ruling, failure: reply.failure ?? ruling.failure };
}

function readAnswer(body: string, refusal: string, hook: string): Ruling {
  let json: unknown;
  try {
    json = JSON.parse(body);
  } catch {
    return { failure: "answered with invalid JSON" };
  }
  const { data: answer, error } = Answer.safeParse(json);
  if (!answer) return { failure: `answered with an invalid ${error.issues[0]?.path.join(".") || "JSON value"}` };

  const specific = answer.hookSpecificOutput ?? {};
  const permission = specific.permissionDecision;
  const reason = note(specific.permissionDecisionReason) ?? note(answer.reason);
  return {
    deny: permission === "deny" || answer.decision === "block" ? (reason ?? refusal) : undefined,
    // To defer is to stop and let someone else decide, which here is an approval.
    ask: permission === "ask" || permission === "defer" ? (reason ?? `hook "${hook}" asks for approval`) : undefined,
    halt: answer.continue === false ? (note(answer.stopReason) ?? `hook "${hook}" stopped the run`) : undefined,
    context: note(specific.additionalContext),
    notice: note(answer.systemMessage),
    input: specific.updatedInput ?? undefined,
    output: specific.updatedToolOutput ?? specific.updatedMCPToolOutput ?? undefined,
  };
}

/** Trimmed, and cut at the end of the line that passes the limit: the text filters would not know half of a secret. */
function note(raw: string | null | undefined): string | undefined {
  const whole = raw?.trim() ?? "";
  const end = whole.indexOf("\n", MAX_NOTE_LENGTH);
  return end < 0 ? whole || undefined : `${beforeCut(whole.slice(0, end + 1))}\n…`;
}

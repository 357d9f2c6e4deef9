import * as z from "zod";
import { wrongField } from "../../schema/errors.ts";
import { readWireCallId } from "../../schema/ids.ts";
import { isRecord, type Json } from "../../schema/json.ts";
import type { Part } from "../../schema/parts.ts";
import type { ClientResult } from "../../schema/requests.ts";
import { createPacer, inSlices, isStepDue, type Steps } from "../../util/pace.ts";
import { safeParseInSteps } from "../../util/validate.ts";
import { type CallOutcome, MAX_MESSAGES, resultMessage, type SentMessage, textMessage } from "../history.ts";
import type { ParseContext } from "../parser.ts";
import {
  isCallersOwn,
  requireFewFiles,
  type SentDecision,
  type SentFile,
  textsAndFiles,
  textsOf,
  userMessage,
} from "../ui/parser.ts";
import { inlineFile } from "../wire.ts";

// Parses AG-UI's `RunAgentInput`.

export const Verdict = z.object({ approved: z.boolean(), reason: z.string().optional() });

const Resume = z.discriminatedUnion("status", [
  z.object({ interruptId: z.string(), status: z.literal("resolved"), payload: Verdict }),
  z.object({ interruptId: z.string(), status: z.literal("cancelled") }),
]);

const text = z.string().optional();

/** `data`, `url`, `mimeType` and `filename` are those of the older `binary` part. */
const AgUiPart = z.object({
  type: z.string(),
  text,
  source: z.object({ type: z.string(), value: z.string(), mimeType: text }).optional(),
  metadata: z.unknown().optional(),
  data: text,
  url: text,
  mimeType: text,
  filename: text,
});
type AgUiPart = z.infer<typeof AgUiPart>;

const content = z.union([z.string(), z.array(AgUiPart)], "Must be a string, or an array of parts").nullish();

const ResultParts = z.array(AgUiPart).min(1);

const ToolCall = z.object({ id: z.string(), function: z.object({ name: z.string(), arguments: text }).optional() });

const ToolMessage = z.object({
  id: text,
  role: z.literal("tool"),
  toolCallId: text,
  content: z.unknown().optional(),
  error: z.string().nullish(),
});

const Message = z.discriminatedUnion("role", [
  z.object({ id: text, role: z.enum(["system", "developer", "user"]), content }),
  z.object({ id: text, role: z.literal("assistant"), content, toolCalls: z.array(ToolCall).nullish() }),
  ToolMessage,
  z.object({ id: text, role: z.enum(["activity", "reasoning"]) }),
]);
type Message = z.infer<typeof Message>;

export const AgUiRequest = z
  .looseObject({
    threadId: text.describe("It names the stored thread if the agent accepts `thread`. Otherwise it is only echoed."),
    runId: text.describe("It is echoed. With `resume` and a stored thread, a repeat of it gives the same run."),
    protocolVersion: z.unknown().optional().describe("Without it, a run ends only in ways that were known before 1.0."),
    messages: z.array(Message).max(MAX_MESSAGES),
    tools: z.array(z.unknown()).nullish().describe("For the client to run, if the agent accepts `tools`."),
    forwardedProps: z
      .unknown()
      .optional()
      .describe("It may have a run request's `metadata`, `instructions`, `settings`, `model` and `output`."),
    resume: z.array(Resume).nullish().describe("An answer to each interrupt of the last response."),
  })
  .meta({
    id: "AgUiRequest",
    examples: [{ threadId: "t1", runId: "r1", messages: [{ id: "m1", role: "user", content: "hello" }] }],
  });
export type AgUiRequest = z.infer<typeof AgUiRequest>;

export function decisionOf(entry: z.infer<typeof Resume>): SentDecision {
  const verdict = entry.status === "resolved" ? entry.payload : undefined;
  return { approvalId: entry.interruptId, decision: verdict?.approved ? "approve" : "deny", reason: verdict?.reason };
}

/** The results that the client has added since its last question, to calls that a run asked it for. */
export function* resultsOf(messages: readonly Message[]): Steps<ClientResult[]> {
  const question = messages.findLastIndex(({ role }) => role === "user");
  const results: ClientResult[] = [];
  for (const [i, message] of messages.entries()) {
    if (i < question || message.role !== "tool" || !readWireCallId(message.toolCallId ?? "")) continue;
    results.push({ callId: message.toolCallId as string, ...(yield* outcomeOf(message, `messages[${i}]`, true)) });
    yield;
  }
  return results;
}

function* outcomeOf(message: z.infer<typeof ToolMessage>, path: string, isNew: boolean): Steps<CallOutcome> {
  const { content = "", error } = message;
  if (error) return { error };
  const parts = Array.isArray(content) && (yield* safeParseInSteps(ResultParts, content)).data;
  if (!parts) return { output: content as Json };
  if (isNew && parts.some(isFile)) throw wrongField(path, "A result must be text", "unsupported");
  return { output: textsOf(parts, path).join("\n") };
}

const isFile = ({ type }: AgUiPart): boolean => type !== "text" && type !== "refusal";

function fileOf({ source, metadata, ...part }: AgUiPart, path: string): SentFile | undefined {
  if (!isFile(part)) return undefined;
  const mediaType = source?.mimeType || part.mimeType || "application/octet-stream";
  const named = part.filename ?? (isRecord(metadata) ? (metadata.filename ?? metadata.name) : undefined);
  const name = typeof named === "string" ? named.slice(0, 255) : undefined;
  const data = source?.type === "data" ? source.value : part.data;
  const read = () =>
    data === undefined || data.startsWith("data:")
      ? inSlices(inlineFile(data ?? source?.value ?? part.url ?? "", path, { name, mediaType }))
      : { mediaType, ...(name && { name }), data };
  return { mediaType, name, read };
}

/**
 * Reads a history. If the thread is stored, the server has the earlier messages already. Then only the system messages,
 * the last question and the messages in `again` are read.
 */
export async function readAgUiHistory(
  context: ParseContext,
  messages: readonly Message[],
  isStored: boolean,
  again: ReadonlySet<Message>,
): Promise<SentMessage[]> {
  const question = messages.findLast(({ role }) => role === "user");
  const answered = new Set(messages.map((message) => message.role === "tool" && message.toolCallId));
  /** The calls that have been read, and whose results have not. */
  const open = new Set<string | undefined>();
  const history: SentMessage[] = [];

  function* readReply(
    { content, toolCalls }: Extract<Message, { role: "assistant" }>,
    path: string,
  ): Steps<SentMessage> {
    const calls: Part[] = [];
    for (const { id: callId, function: call } of toolCalls ?? []) {
      if (isStepDue()) yield;
      if (!call || !answered.has(callId) || !isCallersOwn(context, call.name)) continue;
      open.add(callId);
      const input = yield* context.readArguments(call.arguments ?? "", true);
      calls.push({ type: "call", author: "model", call: { callId, name: call.name, input: input ?? {} } });
    }
    const texts = textsOf(content, path).map((text): Part => ({ type: "text", author: "model", text }));
    return { path, role: "assistant", parts: texts.concat(calls) };
  }

  let fileCount = 0;
  const pace = createPacer();
  for (const [i, message] of messages.entries()) {
    if (isStepDue()) await pace();
    const path = `messages[${i}]`;
    if (message.role === "system" || message.role === "developer") {
      history.push(textMessage(path, "system", textsOf(message.content, path).join("\n")));
    } else if (isStored && message !== question && !again.has(message)) continue;
    else if (message.role === "user") {
      const sent = await inSlices(textsAndFiles(message.content, path, fileOf));
      fileCount += sent.filter((one) => typeof one !== "string").length;
      requireFewFiles(fileCount);
      history.push(await userMessage(context, path, sent, message === question));
    } else if (message.role === "assistant") {
      history.push(await inSlices(readReply(message, path)));
    } else if (message.role === "tool" && open.delete(message.toolCallId)) {
      const isNew = i === messages.length - 1;
      history.push(resultMessage(path, message.toolCallId as string, await inSlices(outcomeOf(message, path, isNew))));
    }
  }
  return history;
}

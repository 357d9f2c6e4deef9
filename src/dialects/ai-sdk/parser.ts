import * as z from "zod";
import type { MessageFile } from "../../schema/files.ts";
import { readWireCallId } from "../../schema/ids.ts";
import type { Json } from "../../schema/json.ts";
import type { Part } from "../../schema/parts.ts";
import type { ClientResult } from "../../schema/requests.ts";
import { createPacer, inSlices, isStepDue, type Steps } from "../../util/pace.ts";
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

// Parses what `useChat` posts.

const UiPart = z.object({
  type: z.string(),
  text: z.string().optional(),
  url: z.string().optional().describe("A file, as a `data:` URL or as `…/messages` gave it."),
  mediaType: z.string().optional(),
  filename: z.string().nullish(),
  state: z.string().optional(),
  toolCallId: z.string().optional(),
  toolName: z.string().optional(),
  providerExecuted: z.boolean().nullish(),
  input: z.unknown().optional(),
  output: z.unknown().optional(),
  errorText: z.string().nullish(),
  approval: z.object({ id: z.string(), approved: z.boolean().optional(), reason: z.string().nullish() }).optional(),
});
export type UiPart = z.infer<typeof UiPart>;

const PostedMessage = z.object({
  id: z.string().optional(),
  role: z.enum(["system", "user", "assistant"]),
  parts: z.array(UiPart),
});
export type PostedMessage = z.infer<typeof PostedMessage>;

export const UiChatRequest = z
  .looseObject({
    id: z.unknown().optional().describe("The chat's id. It names the stored thread if the agent accepts `thread`."),
    messages: z.array(PostedMessage).max(MAX_MESSAGES),
    trigger: z.unknown().optional().describe("`regenerate-message` replaces the last question's run."),
    messageId: z.unknown().optional().describe("The user's message that is edited, or the assistant's that goes on."),
    tools: z
      .union([z.array(z.unknown()), z.record(z.string(), z.unknown())])
      .nullish()
      .describe("For the page to run, if the agent accepts `tools`: a list, or an object by name."),
  })
  .meta({
    id: "UiChatRequest",
    description: "It may also have a run request's `metadata`, `instructions`, `settings`, `model` and `output`.",
    examples: [{ messages: [{ id: "m1", role: "user", parts: [{ type: "text", text: "hello" }] }] }],
  });
export type UiChatRequest = z.infer<typeof UiChatRequest>;

function outcomeOf({ state, output, errorText }: UiPart): CallOutcome | undefined {
  if (state === "output-available") return { output: (output ?? null) as Json };
  if (state === "output-error") return { error: errorText ?? "The call failed." };
  return state === "output-denied" ? { error: "The call was denied." } : undefined;
}

/** What the page has answered in a part. A result that is marked `providerExecuted` is not the page's to give. */
export function answersOf(part: UiPart): (SentDecision | ClientResult)[] {
  const { state, approval, toolCallId: callId = "", providerExecuted } = part;
  if (state === "approval-responded" && approval?.approved !== undefined) {
    const { id, approved, reason } = approval;
    return [{ approvalId: id, decision: approved ? "approve" : "deny", reason: reason ?? undefined }];
  }
  const outcome = !providerExecuted && readWireCallId(callId) && outcomeOf(part);
  return outcome ? [{ callId, ...outcome }] : [];
}

export type FileReader = (part: UiPart, path: string) => MessageFile | Promise<MessageFile>;

/** The system messages, and the others that `isUsed` picks. */
export async function readUiHistory(
  context: ParseContext,
  messages: readonly PostedMessage[],
  { isUsed, readFile }: { isUsed(message: PostedMessage): boolean; readFile: FileReader },
): Promise<SentMessage[]> {
  function fileOf(part: UiPart, path: string): SentFile | undefined {
    if (part.type !== "file") return undefined;
    const mediaType = part.mediaType || "application/octet-stream";
    return { mediaType, name: part.filename ?? undefined, read: () => readFile(part, path) };
  }

  const question = messages.findLast(({ role }) => role === "user");
  const history: SentMessage[][] = [];
  let fileCount = 0;
  const pace = createPacer();
  for (const [i, message] of messages.entries()) {
    if (isStepDue()) await pace();
    const { role, parts } = message;
    const path = `messages[${i}]`;
    if (role !== "system" && !isUsed(message)) continue;
    const files = parts.filter(({ type }) => type === "file");
    fileCount += files.length;
    requireFewFiles(fileCount);
    if (role !== "user" && files.length > 0) context.ignore("file");
    if (role === "system") history.push([textMessage(path, role, textsOf(parts, path).join("\n"))]);
    else if (role === "assistant") history.push(await inSlices(readReply(context, parts, path)));
    else {
      const content = await inSlices(textsAndFiles(parts, path, fileOf));
      history.push([await userMessage(context, path, content, message === question)]);
    }
  }
  return history.flat();
}

/** One message holds all the steps of a reply. It is cut after each step that has calls of the page's own. */
function* readReply(context: ParseContext, sent: readonly UiPart[], path: string): Steps<SentMessage[]> {
  const messages: SentMessage[] = [];
  const parts: Part[] = [];
  const results: SentMessage[] = [];
  const endStep = () => {
    messages.push({ path, role: "assistant", parts: parts.splice(0) });
    for (const result of results.splice(0)) messages.push(result);
  };
  for (const part of sent) {
    if (isStepDue()) yield;
    const { type, toolCallId: callId, toolName: name = type.slice("tool-".length), input = {} } = part;
    if ((type === "step-start" || type === "text") && results.length > 0) endStep();
    for (const text of textsOf([part], path)) parts.push({ type: "text", author: "model", text });
    const outcome = outcomeOf(part);
    if (callId === undefined || !outcome || !isCallersOwn(context, name)) continue;
    parts.push({ type: "call", author: "model", call: { callId, name, input: input as Json } });
    results.push(resultMessage(path, callId, outcome));
  }
  endStep();
  return messages;
}

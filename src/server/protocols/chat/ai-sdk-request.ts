import * as z from "zod";
import type { WaitAnswer } from "../../../runtime/pause/answers.ts";
import { readWireCallId } from "../../../runtime/run/ids.ts";
import type { MessageFile } from "../../../schema/files.ts";
import type { Json } from "../../../schema/json.ts";
import { MOST_MESSAGES } from "../conversation.ts";
import type { Entry } from "../history.ts";
import type { Intake } from "../intake.ts";
import { isCallersOwn, requireFewFiles, textsOf, userEntry } from "./request.ts";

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

const SentMessage = z.object({
  id: z.string().optional(),
  role: z.enum(["system", "user", "assistant"]),
  parts: z.array(UiPart),
});
export type SentMessage = z.infer<typeof SentMessage>;

export const UiChatRequest = z
  .looseObject({
    id: z.unknown().optional().describe("The chat's id. It names the stored thread if the agent accepts `thread`."),
    messages: z.array(SentMessage).max(MOST_MESSAGES),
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

function outcomeOf({ state, output, errorText }: UiPart): { output: Json } | { error: string } | undefined {
  if (state === "output-available") return { output: (output ?? null) as Json };
  if (state === "output-error") return { error: errorText ?? "The call failed." };
  return state === "output-denied" ? { error: "The call was denied." } : undefined;
}

/** What the page has answered in a part. A result that is marked `providerExecuted` is not the page's to give. */
export function answersOf(part: UiPart): WaitAnswer[] {
  const { state, approval, toolCallId: callId = "", providerExecuted } = part;
  if (state === "approval-responded" && approval?.approved !== undefined) {
    const { id, approved, reason } = approval;
    return [{ approvalId: id, decision: approved ? "approve" : "deny", reason: reason ?? undefined }];
  }
  const outcome = !providerExecuted && readWireCallId(callId) && outcomeOf(part);
  return outcome ? [{ callId, ...outcome }] : [];
}

export type FileReader = (part: UiPart, path: string) => MessageFile | Promise<MessageFile>;

/** The entries of the system messages, and of the others that `isUsed` picks. */
export async function readHistory(
  intake: Intake,
  messages: readonly SentMessage[],
  { isUsed, readFile }: { isUsed(message: SentMessage): boolean; readFile: FileReader },
): Promise<Entry[]> {
  const question = messages.findLast(({ role }) => role === "user");
  const entries: Entry[][] = [];
  let fileCount = 0;
  for (const [i, message] of messages.entries()) {
    const { role, parts } = message;
    const path = `messages[${i}]`;
    if (role !== "system" && !isUsed(message)) continue;
    const sent = parts.filter(({ type }) => type === "file");
    fileCount += sent.length;
    requireFewFiles(fileCount);
    if (role !== "user" && sent.length > 0) intake.ignore("file");
    if (role === "system") entries.push([{ path, role, text: textsOf(parts, path).join("\n") }]);
    else if (role === "assistant") entries.push(replyEntries(intake, parts, path));
    else {
      const files = sent.map((part) => ({
        mediaType: part.mediaType || "application/octet-stream",
        name: part.filename ?? undefined,
        read: () => readFile(part, path),
      }));
      entries.push([await userEntry(intake, { path, texts: textsOf(parts, path), files }, message === question)]);
    }
  }
  return entries.flat();
}

/** One message holds all the steps of a reply. It is cut after each step that has calls of the page's own. */
function replyEntries(intake: Intake, parts: readonly UiPart[], path: string): Entry[] {
  const entries: Entry[] = [];
  let step = {
    texts: [] as string[],
    calls: [] as { callId: string; name: string; input: Json }[],
    results: [] as Entry[],
  };
  const endStep = () => {
    entries.push({ path, role: "assistant", text: step.texts.join("\n"), calls: step.calls });
    for (const result of step.results) entries.push(result);
    step = { texts: [], calls: [], results: [] };
  };
  for (const part of parts) {
    const { type, toolCallId: callId, toolName: name = type.slice("tool-".length), input = {} } = part;
    if ((type === "step-start" || type === "text") && step.calls.length > 0) endStep();
    step.texts.push(...textsOf([part], path));
    const outcome = outcomeOf(part);
    if (callId === undefined || !outcome || !isCallersOwn(intake, name)) continue;
    step.calls.push({ callId, name, input: input as Json });
    step.results.push({ path, role: "tool", callId, ...outcome });
  }
  endStep();
  return entries;
}

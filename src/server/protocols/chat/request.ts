import type { Context } from "hono";
import * as z from "zod";
import { fileNote } from "../../../runtime/entrance/files.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../../schema/errors.ts";
import type { MessageFile } from "../../../schema/files.ts";
import { JsonObject } from "../../../schema/json.ts";
import { ModelSettings } from "../../../schema/messages.ts";
import { type CallerTool, MOST_FILES, RunRequest, ThreadId, ToolName } from "../../../schema/requests.ts";
import type { Acceptable } from "../../../schema/terms.ts";
import { check } from "../../body.ts";
import type { Env } from "../../env.ts";
import { threadOf } from "../conversation.ts";
import type { Entry } from "../history.ts";
import type { Asked, Intake } from "../intake.ts";

// What the requests of `useChat` and of AG-UI have in common. A field is checked only if the agent accepts it, since
// otherwise it is ignored, and may mean something else to the page that sent it.

/** A request, as far as it has been read before it is known to be a question or an answer. */
export interface Chat {
  c: Context<Env>;
  runtime: Runtime;
  intake: Intake;
  threadId: string | undefined;
  asked: Asked;
}

/** The stored thread that a request is for: that of the header, or else the client's own if the agent accepts that. */
export function chatThread(c: Context<Env>, intake: Intake, field: string, chatId: unknown): string | undefined {
  const named = threadOf(c);
  if (named !== undefined || chatId === undefined || chatId === null || !intake.takes("thread", field)) return named;
  return checkField(field, ThreadId, chatId);
}

function checkField<T>(field: string, schema: z.ZodType<T>, value: unknown): T {
  return check(z.object({ [field]: schema }), { [field]: value })[field] as T;
}

const SentTool = z.object({
  description: z.string().optional(),
  parameters: JsonObject.nullish(),
  inputSchema: JsonObject.nullish(),
});
const ToolList = z.array(SentTool.extend({ name: ToolName })).max(512);

/** A list of tools, or an object of them by name. */
export function readTools(intake: Intake, sent: object | null | undefined): CallerTool[] | undefined {
  if (!sent || Object.keys(sent).length === 0) return undefined;
  intake.require("tools", "tools");
  const list = Array.isArray(sent) ? sent : Object.entries(sent).map(([name, tool]) => ({ ...tool, name }));
  return checkField("tools", ToolList, list).map(({ name, description, parameters, inputSchema }) => ({
    name,
    description,
    parameters: parameters ?? inputSchema ?? undefined,
  }));
}

const OPTIONS = {
  metadata: "thread",
  instructions: "instructions",
  settings: "settings",
  model: "model",
  toolChoice: "tools",
  output: "output",
} as const satisfies Partial<Record<keyof RunRequest, Acceptable>>;

export const OPTION_NAMES: readonly string[] = [...Object.keys(OPTIONS), "system", ...Object.keys(ModelSettings.shape)];

/**
 * The fields of a run request that a page may add to its body. A setting may also stand by itself.
 * `instructions` and `system` are given back as the first entries of the history.
 */
export function readOptions(intake: Intake, body: Record<string, unknown>): Asked {
  const take = <T>(field: string, word: Acceptable, schema: z.ZodType<T>) =>
    body[field] !== undefined && body[field] !== null && intake.takes(word, field)
      ? [[field, checkField(field, schema, body[field])] as const]
      : [];
  const { shape } = RunRequest;
  const { instructions, ...options }: Partial<RunRequest> = Object.fromEntries(
    Object.entries(OPTIONS).flatMap(([field, word]) =>
      take<unknown>(field, word, shape[field as keyof typeof OPTIONS]),
    ),
  );
  const loose = Object.entries(ModelSettings.shape).flatMap(([field, schema]) =>
    take<unknown>(field, "settings", schema),
  );
  if (loose.length > 0) options.settings = { ...Object.fromEntries(loose), ...options.settings };
  const texts = [...take("system", "instructions", z.string()), ["instructions", instructions] as const];
  return { ...options, history: texts.flatMap(([path, text]) => (text ? [{ path, role: "system", text }] : [])) };
}

/** A file of a message, which is read only if the message is used. */
export interface SentFile extends Pick<MessageFile, "mediaType" | "name"> {
  read(): MessageFile | Promise<MessageFile>;
}

const MOST_FILES_IN_HISTORY = 1000;

/** Bounds the work of reading a history: a part of a few bytes may cost a read of the store. */
export function requireFewFiles(inHistory: number): void {
  if (inHistory > MOST_FILES_IN_HISTORY)
    throw wrongField("messages", `May have ${MOST_FILES_IN_HISTORY} files at most`);
}

/** Only the last question's files are refused. The page still holds an old one that was, and cannot take it back. */
export async function userEntry(
  intake: Intake,
  { path, texts, files: sent }: { path: string; texts: readonly string[]; files: readonly SentFile[] },
  isNew: boolean,
): Promise<Entry> {
  if (isNew && sent.length > MOST_FILES) throw wrongField(path, `May have ${MOST_FILES} files at most`);
  const files: MessageFile[] = [];
  const notes: string[] = [];
  for (const file of sent) {
    try {
      intake.require("files", path);
      files.push(await file.read());
    } catch (error) {
      if (isNew || !(error instanceof Refusal)) throw error;
      notes.push(fileNote(file));
    }
  }
  return { path, role: "user", text: [...texts, ...notes].join("\n"), files };
}

/** Whether a call in a client's history is its own. What the agent's tools did is known only from a stored thread. */
export function isCallersOwn(intake: Intake, name: string): boolean {
  const isAgents = intake.agent.tools.some((tool) => tool.name === name) || !ToolName.safeParse(name).success;
  if (isAgents) intake.ignore("tool_calls", "thread");
  return !isAgents && intake.takes("tools", "tool_calls");
}

/** The texts of a message, which is a string or parts. */
export function textsOf(
  sent: string | readonly { type: string; text?: string }[] | null | undefined,
  path: string,
): string[] {
  if (typeof sent === "string") return [sent];
  return (sent ?? []).flatMap(({ type, text }) => {
    if (type === "text" && text === undefined) throw wrongField(path, "A text part must have text");
    return type === "text" ? [text as string] : [];
  });
}

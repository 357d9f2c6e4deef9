import * as z from "zod";
import { Refusal, wrongField } from "../../schema/errors.ts";
import type { MessageFile } from "../../schema/files.ts";
import { JsonObject } from "../../schema/json.ts";
import { ModelSettings } from "../../schema/messages.ts";
import type { Part } from "../../schema/parts.ts";
import { type CallerTool, type Decision, MAX_FILES, RunRequest, ToolName } from "../../schema/requests.ts";
import type { Acceptable } from "../../schema/terms.ts";
import { createPacer, isStepDue, type Steps } from "../../util/pace.ts";
import { type SentMessage, textMessage } from "../history.ts";
import { MAX_TOOLS, type ParseContext, type ParsedRequest, readAllAt } from "../parser.ts";
import { asFields } from "../wire.ts";

// What the parsers of `useChat` and of AG-UI have in common. A field is checked only if the agent accepts it, since
// otherwise it is ignored, and may mean something else to the page that sent it. No provider speaks these formats, so
// their parts keep no native fields.

const SentTool = z.object({
  description: z.string().optional(),
  parameters: JsonObject.nullish(),
  inputSchema: JsonObject.nullish(),
});
const ToolList = z.array(SentTool.extend({ name: ToolName })).max(MAX_TOOLS);

/** A list of tools, or an object of them by name. */
export function* readUiTools(context: ParseContext, sent: object | null | undefined): Steps<CallerTool[] | undefined> {
  const entries = Array.isArray(sent) ? sent : Object.keys(sent ?? {});
  if (entries.length === 0) return undefined;
  context.require("tools", "tools");
  const named = (name: string) => {
    const { description, parameters, inputSchema } = asFields(asFields(sent)[name]);
    return { name, description, parameters, inputSchema };
  };
  // A list that is too long is refused whatever it holds.
  const list = entries === sent || entries.length > MAX_TOOLS ? entries : entries.map(named);
  return (yield* readAllAt("tools", ToolList, list)).map(({ name, description, parameters, inputSchema }) => ({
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

type Option = keyof typeof OPTIONS;

const OPTION_SCHEMAS = Object.fromEntries(
  Object.keys(OPTIONS).map((field) => [field, RunRequest.shape[field as Option]]),
);
const SYSTEM = { system: z.string() };

export const OPTION_NAMES: readonly string[] = [...Object.keys(OPTIONS), "system", ...Object.keys(ModelSettings.shape)];

/**
 * The fields of a run request that a page may add to its body. A setting may also stand by itself.
 * `instructions` and `system` are given back as the first messages of the history.
 */
export function* readOptions(context: ParseContext, body: Record<string, unknown>): Steps<ParsedRequest> {
  /** Those of these fields that were sent and are taken, each checked against its schema. */
  function* take(schemas: z.ZodRawShape, wordFor: (field: string) => Acceptable): Steps<object> {
    const taken: Record<string, unknown> = {};
    for (const [field, schema] of Object.entries(schemas)) {
      const isTaken = body[field] !== undefined && body[field] !== null && context.takes(wordFor(field), field);
      if (isTaken) taken[field] = yield* readAllAt(field, schema as z.ZodType, body[field]);
    }
    return taken;
  }
  const { instructions, ...options }: Partial<RunRequest> = yield* take(
    OPTION_SCHEMAS,
    (field) => OPTIONS[field as Option],
  );
  const loose = yield* take(ModelSettings.shape, () => "settings");
  if (Object.keys(loose).length > 0) options.settings = { ...loose, ...options.settings };
  const { system }: { system?: string } = yield* take(SYSTEM, () => "instructions");
  const texts = Object.entries({ system, instructions });
  return { ...options, history: texts.flatMap(([path, text]) => (text ? textMessage(path, "system", text) : [])) };
}

/** A file of a message, which is read only if the message is used. */
export interface SentFile extends Pick<MessageFile, "mediaType" | "name"> {
  read(): MessageFile | Promise<MessageFile>;
}

const MAX_FILES_IN_HISTORY = 1000;

/** Bounds the work of reading a history: a part of a few bytes may cost a read of the store. */
export function requireFewFiles(inHistory: number): void {
  if (inHistory > MAX_FILES_IN_HISTORY) throw wrongField("messages", `May have ${MAX_FILES_IN_HISTORY} files at most`);
}

/**
 * A user's message from its texts and files, in the order in which they were sent. A file that cannot be taken is
 * refused only in the last question. In an older one it becomes a note, since the page cannot take that message back.
 */
export async function userMessage(
  context: ParseContext,
  path: string,
  sent: readonly (string | SentFile)[],
  isNew: boolean,
): Promise<SentMessage> {
  if (isNew && sent.filter((one) => typeof one !== "string").length > MAX_FILES)
    throw wrongField(path, `May have ${MAX_FILES} files at most`);
  const author = "person";
  const parts: Part[] = [];
  const notes: Part[] = [];
  const pace = createPacer();
  for (const one of sent) {
    if (isStepDue()) await pace();
    if (typeof one === "string") {
      parts.push({ type: "text", author, text: one });
      continue;
    }
    try {
      context.require("files", path);
      parts.push({ type: "file", author, file: await one.read() });
    } catch (error) {
      if (isNew || !(error instanceof Refusal)) throw error;
      notes.push({ type: "text", author, text: context.fileNote(one) });
    }
  }
  return { path, role: "user", parts: [...parts, ...notes] };
}

/** A person's answer to an approval. */
export type SentDecision = Decision & { approvalId: string };

/** Whether a call in a client's history is its own. What the agent's tools did is known only from a stored thread. */
export function isCallersOwn(context: ParseContext, name: string): boolean {
  const isAgents = context.agent.tools.some((tool) => tool.name === name) || !ToolName.safeParse(name).success;
  if (isAgents) context.ignore("tool_calls", "thread");
  const isOwn = !isAgents && context.takes("tools", "tool_calls");
  if (!isOwn) context.noteUnseen("tool", name);
  return isOwn;
}

/** The texts of a message, which is a string or parts. */
export function textsOf(
  sent: string | readonly { type: string; text?: string }[] | null | undefined,
  path: string,
): string[] {
  if (typeof sent === "string") return [sent];
  const texts: string[] = [];
  for (const { type, text } of sent ?? []) {
    if (type !== "text") continue;
    if (text === undefined) throw wrongField(path, "A text part must have text");
    texts.push(text);
  }
  return texts;
}

import * as z from "zod";
import { Refusal, wrongField } from "../../schema/errors.ts";
import type { MessageFile } from "../../schema/files.ts";
import { isEmpty, JsonObject } from "../../schema/json.ts";
import { ModelSettings } from "../../schema/messages.ts";
import type { Part } from "../../schema/parts.ts";
import { type CallerTool, type Decision, MAX_FILES, RunRequest, ToolName } from "../../schema/requests.ts";
import type { Acceptable } from "../../schema/terms.ts";
import { createPacer, isStepDue, mapInSteps, type Steps } from "../../util/pace.ts";
import { type SentMessage, textMessage } from "../history.ts";
import { MAX_TOOLS, type ParseContext, type ParsedRequest, readAllAt } from "../parser.ts";
import { asFields, type Fields } from "../wire.ts";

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
  const named = (name: string) => {
    const { description, parameters, inputSchema } = asFields(asFields(sent)[name]);
    return { name, description, parameters, inputSchema };
  };
  // One tool over the limit is enough for the list to be refused.
  const names = Array.isArray(sent) ? undefined : Object.keys(sent ?? {}).slice(0, MAX_TOOLS + 1);
  const list = names?.map(named) ?? (sent as unknown[]);
  if (list.length === 0) return undefined;
  context.require("tools", "tools");
  return (yield* readAllAt("tools", ToolList, list)).map(({ name, description, parameters, inputSchema }) => ({
    name,
    description,
    parameters: parameters ?? inputSchema ?? undefined,
  }));
}

type Option = [field: string, word: Acceptable, schema: z.ZodType];

/** The fields that a page may add to its body, each with what the agent must accept. A setting may stand by itself. */
const OPTIONS: Option[] = [
  ["metadata", "thread", RunRequest.shape.metadata],
  ["instructions", "instructions", RunRequest.shape.instructions],
  ["settings", "settings", RunRequest.shape.settings],
  ["model", "model", RunRequest.shape.model],
  ["toolChoice", "tools", RunRequest.shape.toolChoice],
  ["output", "output", RunRequest.shape.output],
  ...Object.entries(ModelSettings.shape).map(([field, schema]): Option => [field, "settings", schema]),
  ["system", "instructions", z.string()],
];

export const OPTION_NAMES: readonly string[] = OPTIONS.map(([field]) => field);

/** Reads the options in a body. `system` and `instructions` become the first messages of the history. */
export function* readOptions(context: ParseContext, body: Fields): Steps<ParsedRequest> {
  const taken: Fields = {};
  const settings: Fields = {};
  for (const [field, word, schema] of OPTIONS) {
    if (body[field] === undefined || body[field] === null || !context.takes(word, field)) continue;
    (field in ModelSettings.shape ? settings : taken)[field] = yield* readAllAt(field, schema, body[field]);
  }
  const { system, instructions, ...options }: Partial<RunRequest & { system: string }> = taken;
  if (!isEmpty(settings)) options.settings = { ...settings, ...options.settings };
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

/** The texts and files of a user's message, in order. `fileOf` gives nothing for a part that is not a file. */
export function* textsAndFiles<Sent extends SentPart>(
  content: string | readonly Sent[] | null | undefined,
  path: string,
  fileOf: (part: Sent, path: string) => SentFile | undefined,
): Steps<(string | SentFile)[]> {
  if (typeof content === "string") return [content];
  return (yield* mapInSteps(content ?? [], (part) => fileOf(part, path) ?? textsOf([part], path))).flat();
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

/**
 * Whether a call in a client's history is to one of the client's own tools, and may be read. A client could make up what
 * the agent's tools did, so that is taken only from a stored thread.
 */
export function isCallersOwn(context: ParseContext, name: string): boolean {
  const isAgents = context.agent.tools.some((tool) => tool.name === name) || !ToolName.safeParse(name).success;
  if (isAgents) context.ignore("tool_calls", "thread");
  const isOwn = !isAgents && context.takes("tools", "tool_calls");
  if (!isOwn) context.noteUnseen("tool", name);
  return isOwn;
}

type SentPart = { type: string; text?: string };

/** The texts of a message, which is a string or parts. */
export function textsOf(sent: string | readonly SentPart[] | null | undefined, path: string): string[] {
  if (typeof sent === "string") return [sent];
  const texts: string[] = [];
  for (const { type, text } of sent ?? []) {
    if (type !== "text") continue;
    if (text === undefined) throw wrongField(path, "A text part must have text");
    texts.push(text);
  }
  return texts;
}

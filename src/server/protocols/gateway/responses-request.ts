import * as z from "zod";
import type { MessageFile } from "../../../schema/files.ts";
import { MOST_MESSAGES } from "../conversation.ts";
import type { Entry } from "../history.ts";
import { inlineFile } from "../inline-files.ts";
import type { Asked, Intake } from "../intake.ts";
import {
  Content,
  Effort,
  type Fields,
  honoured,
  ignored,
  MOST_TOOLS,
  NO_FILES_HERE,
  nested,
  readAt,
  readFields,
  refused,
  setting,
  TextPart,
  Tokens,
  type Typed,
  unknownType,
  unsupported,
} from "./fields.ts";
import {
  argumentsOf,
  FilePart,
  fileOf,
  NamedSchema,
  NO_FILE_IDS,
  NO_LOGPROBS,
  OPENAI_FIELDS,
  outputOf,
  readTools,
} from "./openai-fields.ts";

const InputItem = z.looseObject({ type: z.string().nullish() });
type InputItem = z.infer<typeof InputItem>;

export const ResponsesRequest = z.looseObject({
  model: z.string().optional().describe("An agent, or a key of its `models`. Not needed when there is one agent."),
  input: z.union([z.string(), z.array(InputItem).min(1).max(MOST_MESSAGES)], "Must be a string, or an array of items"),
  instructions: z.string().nullish().describe("If the agent accepts `instructions`."),
  previous_response_id: z.string().max(128).nullish().describe("A response of the caller's own, to continue from."),
  include: z.array(z.string()).nullish(),
  stream: z.boolean().nullish().describe("Unless it is true, this is a blocking run."),
  tools: z.array(z.unknown()).max(MOST_TOOLS).nullish().describe("Functions, if the agent accepts `tools`."),
  tool_choice: z.unknown().optional().describe("If the agent accepts `tools`."),
});
export type ResponsesRequest = z.infer<typeof ResponsesRequest>;

const Format = NamedSchema.extend({ type: z.enum(["json_object", "json_schema"]) });

export const RESPONSES_FIELDS: Fields = {
  ...OPENAI_FIELDS,
  max_output_tokens: setting("maxOutputTokens", Tokens),
  reasoning: nested({
    effort: setting("reasoningEffort", Effort),
    summary: ignored("auto"),
    generate_summary: ignored("auto"),
    context: ignored("auto"),
    mode: refused("The agent's model decides its mode", "standard"),
  }),
  text: nested({ format: honoured("output", Format, outputOf, { type: "text" }), verbosity: ignored() }),
  store: ignored(true),
  stream_options: ignored(),
  truncation: ignored("disabled"),
  context_management: ignored([]),
  max_tool_calls: ignored(),
  client_metadata: ignored(),
  background: refused("Start a background run with POST /v1/runs", false),
  conversation: refused("Use previous_response_id, or the x-thread-id header"),
  prompt: refused("There are no stored prompts; send instructions"),
  storage_routing: refused("The server's store decides where a run is kept"),
  image: refused("The answer is text"),
};

/** An earlier response's item, which the client names in place of sending it again. */
export interface Reference {
  path: string;
  role: "reference";
  id: string;
}

export function readResponses(
  body: ResponsesRequest,
  intake: Intake,
): Omit<Asked, "history"> & { history: (Entry | Reference)[] } {
  const { input, instructions, include } = body;
  if (include?.includes("message.output_text.logprobs")) throw unsupported("include", NO_LOGPROBS);
  if (include?.length) intake.ignore("include");
  if (instructions) intake.require("instructions", "instructions");
  const items = typeof input === "string" ? [{ role: "user", content: input }] : input;
  return {
    ...readTools(intake, body),
    ...readFields(intake, body, RESPONSES_FIELDS, ResponsesRequest.shape),
    history: [
      ...(instructions ? [{ path: "instructions", role: "system" as const, text: instructions }] : []),
      ...items.flatMap((item, i) => readItem(intake, typeof input === "string" ? "input" : `input[${i}]`, item) ?? []),
    ],
  };
}

const Message = z.object({ role: z.enum(["user", "assistant", "system", "developer"]), content: Content });
const Call = z.object({ call_id: z.string(), name: z.string(), arguments: z.string().default("") });
const Result = z.object({ call_id: z.string(), output: Content });
const Named = z.object({ id: z.string() });

function readItem(intake: Intake, path: string, item: InputItem): Entry | Reference | undefined {
  const type = item.type ?? ("id" in item && !("role" in item) ? "item_reference" : "message");
  switch (type) {
    case "message": {
      const { role, content } = readAt(path, Message, item);
      const { text, files } = readContent(intake, `${path}.content`, content, role === "user");
      if (role === "user") return { path, role, text, files };
      return { path, role: role === "assistant" ? role : "system", text };
    }
    case "function_call": {
      const { call_id: callId, name, arguments: text } = readAt(path, Call, item);
      return { path, role: "assistant", text: "", calls: [{ callId, name, input: argumentsOf(intake, text) }] };
    }
    case "function_call_output": {
      const { call_id: callId, output } = readAt(path, Result, item);
      const { text, files } = readContent(intake, `${path}.output`, output, true);
      return { path, role: "tool", callId, output: text, files };
    }
    case "item_reference":
      return { path, role: "reference", id: readAt(path, Named, item).id };
    // A client sends reasoning back as it must. The run has the provider's own, and no model is given the client's.
    case "reasoning":
      return undefined;
    default:
      throw unknownType(path, "An item", type);
  }
}

function readContent(intake: Intake, path: string, content: Content, mayHaveFiles: boolean) {
  const texts = typeof content === "string" ? [content] : [];
  const files: MessageFile[] = [];
  for (const [i, part] of (typeof content === "string" ? [] : content).entries()) {
    const at = `${path}[${i}]`;
    const { type } = part;
    if (part.prompt_cache_breakpoint) intake.ignore("prompt_cache_breakpoint");
    if (type === "input_text" || type === "output_text") texts.push(readAt(at, TextPart, part).text);
    else if (type === "input_image" || type === "input_file") {
      if (!mayHaveFiles) throw unsupported(at, NO_FILES_HERE);
      files.push(readFile(intake, at, part));
    } else if (type !== "refusal") throw unknownType(at, "A part", type);
  }
  return { text: texts.join("\n"), files };
}

const ImagePart = z.object({ image_url: z.string() });

function readFile(intake: Intake, path: string, part: Typed): MessageFile {
  intake.require("files", path);
  if (part.detail && part.detail !== "auto") intake.ignore("detail");
  if (part.type === "input_file") return fileOf(path, readAt(path, FilePart, part));
  if (part.file_id) throw unsupported(path, NO_FILE_IDS);
  return inlineFile(readAt(path, ImagePart, part).image_url, path);
}

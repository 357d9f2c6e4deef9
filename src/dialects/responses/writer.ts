import type { ModelMessage, ModelRequest, ToolSpec } from "../../models/model.ts";
import type { JsonObject } from "../../schema/json.ts";
import { mapEach, type Steps } from "../../util/pace.ts";
import { openaiFormat } from "../fit/schemas.ts";
import { entriesOf } from "../fit/state.ts";
import { NO_TOOL_ROLE, withoutToolRole } from "../fit/turns.ts";
import { asFields, type Fields, wellFormedInSteps } from "../wire.ts";
import {
  type Adapter,
  type AdapterOptions,
  askForOutput,
  type FitRequest,
  fitRequest,
  NO_STRICT_TOOLS,
  type Quirk,
  requestBody,
  withoutStrictTools,
} from "../writer.ts";
import { responsesDecoder } from "./decoder.ts";
import { RESPONSES, toItems } from "./wire.ts";

// Writes a request for a provider that speaks Responses.

const QUIRKS = {
  /** Reasoning that was encrypted for another account or region. */
  unreadableReasoning: {
    refusal: /encrypted.content.{0,200}(verified|decrypted)|invalid.encrypted.content/i,
    perRequest: true,
  },
  /** Models that do not reason. */
  noEncryption: { refusal: /encrypted.content|\binclude\b/i },
  noOutputFormat: { refusal: /text\.format|response.format|json.schema|grammar/i, perRequest: true },
  noStrictTools: NO_STRICT_TOOLS,
  noToolRole: { refusal: NO_TOOL_ROLE },
  /** Servers whose results can hold only text, and chat templates that want an assistant's message after them. */
  plainResults: { refusal: /unexpected role|output of tool call/i },
} satisfies Record<string, Quirk>;

type Name = keyof typeof QUIRKS;

const ENCRYPTED = "reasoning.encrypted_content";

/** The protocol refuses a lower limit. */
const MIN_OUTPUT_TOKENS = 16;

/** Left to itself, this protocol makes a tool's schema strict, and so every optional property required. */
export const toTool = (tool: ToolSpec): Fields => ({ type: "function", ...tool, strict: tool.strict ?? false });

export const toToolChoice = ({ toolChoice }: Pick<ModelRequest, "toolChoice">): unknown =>
  typeof toolChoice === "object" ? { type: "function", ...toolChoice } : toolChoice;

export const toFormat = (schema: JsonObject): Fields => ({ type: "json_schema", ...openaiFormat(schema) });

/** A model call, and the form in which its request was last written. */
interface Call {
  request: ModelRequest;
  fit?: FitRequest;
}

export function createAdapter(options: AdapterOptions): Adapter<Name> {
  return {
    quirks: QUIRKS,
    known: new Set(),
    *begin(request) {
      const call: Call = { request };
      return {
        body: (quirks) => write(options, call, quirks),
        decoder: (emit) => responsesDecoder(call.fit?.restoring(emit) ?? emit),
      };
    },
  };
}

function* write({ model, body, takesFile }: AdapterOptions, call: Call, quirks: ReadonlySet<Name>): Steps<string> {
  let fit = yield* fitRequest(call.request, { takesFile, richResults: !quirks.has("plainResults") });
  call.fit = fit;
  if (quirks.has("noStrictTools")) fit = withoutStrictTools(fit);
  if (quirks.has("noOutputFormat")) fit = askForOutput(fit);
  let turns = quirks.has("noToolRole") ? yield* withoutToolRole(fit.turns) : fit.turns;
  if (quirks.has("unreadableReasoning")) turns = turns.map((turn) => ({ ...turn, state: null }));

  const { instructions, settings, output, tools } = fit;
  const effort = settings.reasoningEffort;
  const include = quirks.has("noEncryption") ? undefined : [ENCRYPTED];
  const fields = {
    model,
    instructions: instructions || undefined,
    input: yield* writeItems(turns),
    stream: true,
    include: include && Array.isArray(body?.include) ? [...new Set([...body.include, ...include])] : undefined,
    max_output_tokens: call.request.settings.maxOutputTokens === 0 ? MIN_OUTPUT_TOKENS : settings.maxOutputTokens,
    temperature: settings.temperature,
    top_p: settings.topP,
    reasoning: effort ? { ...asFields(body?.reasoning), effort } : undefined,
    parallel_tool_calls: settings.parallelToolCalls,
    tool_choice: toToolChoice(fit),
    text: output && { ...asFields(body?.text), format: toFormat(output) },
  };
  return yield* wellFormedInSteps(requestBody({ store: false, include }, body, fields, tools.map(toTool)));
}

function* writeItems(messages: readonly ModelMessage[]): Steps<Fields[]> {
  const written = yield* mapEach(yield* entriesOf(messages, RESPONSES), toItems);
  // Reasoning is refused unless the item that it led to follows.
  return written.flatMap((items) => items.slice(0, items.findLastIndex(({ type }) => type !== "reasoning") + 1));
}

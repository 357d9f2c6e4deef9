import type { MessageFile } from "../../schema/files.ts";
import { asFields } from "../decoder.ts";
import { type EndpointOptions, requestBody } from "../endpoint.ts";
import { dataUrl, isPdf, pdfName, takesCommonFile } from "../fit/files.ts";
import { wellFormedJson } from "../fit/json.ts";
import { openaiFormat } from "../fit/output-schema.ts";
import { assistantParts, type PartWriter } from "../fit/parts.ts";
import { askForOutput, type FitRequest, fitRequest } from "../fit/request.ts";
import { NO_TOOL_ROLE, withoutToolRole } from "../fit/spoken.ts";
import type { Turn } from "../fit/turns.ts";
import type { Protocol, Quirk } from "../protocol.ts";
import { responsesDecoder } from "./decoder.ts";

const QUIRKS = {
  /** Reasoning that was encrypted for another account or region. */
  unreadableReasoning: {
    refusal: /encrypted.content.{0,200}(verified|decrypted)|invalid.encrypted.content/i,
    passing: true,
  },
  /** Models that do not reason. */
  noEncryption: { refusal: /encrypted.content|\binclude\b/i },
  noOutputFormat: { refusal: /text\.format|response.format|json.schema|grammar/i, passing: true },
  noToolRole: { refusal: NO_TOOL_ROLE },
  /** Servers whose results can hold only text, and chat templates that want an assistant's message after them. */
  plainResults: { refusal: /unexpected role|output of tool call/i },
} satisfies Record<string, Quirk>;

type Name = keyof typeof QUIRKS;

const ENCRYPTED = "reasoning.encrypted_content";

export function createProtocol({ model, body }: EndpointOptions): Protocol<Name> {
  function write(fit: FitRequest, quirks: ReadonlySet<Name>): string {
    const { instructions, turns, settings, toolChoice, output, tools } = quirks.has("noOutputFormat")
      ? askForOutput(fit)
      : fit;
    const effort = settings.reasoningEffort;
    const include = quirks.has("noEncryption") ? undefined : [ENCRYPTED];
    const fields = {
      model,
      instructions: instructions || undefined,
      input: turns.flatMap((turn) => itemsOf(quirks.has("unreadableReasoning") ? { ...turn, state: null } : turn)),
      stream: true,
      include: include && Array.isArray(body?.include) ? [...new Set([...body.include, ...include])] : undefined,
      max_output_tokens: settings.maxOutputTokens,
      temperature: settings.temperature,
      top_p: settings.topP,
      reasoning: effort ? { ...asFields(body?.reasoning), effort } : undefined,
      parallel_tool_calls: settings.parallelToolCalls,
      tool_choice: typeof toolChoice === "object" ? { type: "function", ...toolChoice } : toolChoice,
      text: output && { ...asFields(body?.text), format: { type: "json_schema", ...openaiFormat(output) } },
    };
    // Left to itself, this protocol makes a tool's schema strict, and so every optional property required.
    const functions = tools.map((tool) => ({ type: "function", ...tool, strict: false }));
    return wellFormedJson(requestBody({ store: false, include }, body, fields, functions));
  }

  return {
    quirks: QUIRKS,
    known: new Set(),
    begin(request) {
      let fit: FitRequest;
      return {
        body(quirks) {
          fit = fitRequest(request, { takesFile: takesCommonFile, richResults: !quirks.has("plainResults") });
          return write(quirks.has("noToolRole") ? { ...fit, turns: withoutToolRole(fit.turns) } : fit, quirks);
        },
        decoder: (emit) => responsesDecoder(fit.restoring(emit)),
      };
    },
  };
}

/** Messages and calls go back without their ids, which would name items that the provider has not stored. */
const ITEMS: PartWriter = {
  text: (text, { metadata }) => ({
    type: "message",
    role: "assistant",
    content: [{ type: "output_text", text }],
    ...metadata,
  }),
  call: ({ callId, name, input }) => ({
    type: "function_call",
    call_id: callId,
    name,
    arguments: wellFormedJson(input),
  }),
};

function itemsOf(turn: Turn): object[] {
  if (turn.role === "assistant") {
    const items = assistantParts(turn, ITEMS);
    // Reasoning is refused unless the item that it led to follows.
    return items.slice(0, items.findLastIndex((item) => asFields(item).type !== "reasoning") + 1);
  }
  const text = turn.role === "tool" ? turn.output : turn.content;
  const parts = [...(text.trim() ? [{ type: "input_text", text }] : []), ...(turn.files ?? []).map(filePart)];
  if (turn.role !== "tool") return [{ type: "message", role: "user", content: parts }];
  return [{ type: "function_call_output", call_id: turn.callId, output: turn.files?.length ? parts : text }];
}

function filePart(file: MessageFile): object {
  return isPdf(file)
    ? { type: "input_file", filename: pdfName(file), file_data: dataUrl(file) }
    : { type: "input_image", image_url: dataUrl(file), detail: "auto" };
}

import { parseOptions } from "../util/mistakes.ts";
import { messagesDecoder } from "./messages/decoder.ts";
import { asCount, asFields } from "./decoder.ts";
import { EndpointOptions, requestBody, resolveEndpoint } from "./endpoint.ts";
import { alternate, assistantParts, objectInput, type PartWriter, resultText, type Turn, userTurn } from "./fit/parts.ts";
import type { Model, ModelMessage } from "./model.ts";
import { streamCall } from "./stream.ts";

export type AnthropicOptions = EndpointOptions;

/** The protocol demands a limit. */
const DEFAULT_ANSWER_TOKENS = 8192;

/** A model behind Anthropic's Messages protocol. Turn thinking on with `body: { thinking: … }`. */
export function anthropic(options: AnthropicOptions): Model {
  const checked = parseOptions(EndpointOptions, options, "anthropic()");
  const { model, apiKey, body } = checked;
  const endpoint = resolveEndpoint(checked, {
    baseUrl: "https://api.anthropic.com/v1",
    path: "/messages",
    headers: { "x-api-key": apiKey, "anthropic-version": "2023-06-01" },
  });
  const defaults = { max_tokens: DEFAULT_ANSWER_TOKENS + asCount(asFields(body?.thinking).budget_tokens) };

  return {
    name: model,
    stream(request) {
      const { instructions, settings } = request;
      const fields = {
        model,
        system: instructions.trim() ? instructions : undefined,
        messages: alternate(request.messages.map(toTurn)),
        stream: true,
        max_tokens: settings.maxOutputTokens,
        temperature: settings.temperature,
        top_p: settings.topP,
        top_k: settings.topK,
        stop_sequences: settings.stopSequences,
      };
      const tools = request.tools.map(({ name, description, parameters }) => ({
        name,
        description,
        input_schema: { type: "object", ...parameters },
      }));
      return streamCall(endpoint, requestBody(defaults, body, fields, tools), request, messagesDecoder);
    },
  };
}

const BLOCKS: PartWriter = {
  text: (text) => ({ type: "text", text }),
  call: ({ callId, name, input }) => ({ type: "tool_use", id: callId, name, input: objectInput(input) }),
};

function toTurn(message: ModelMessage): Turn {
  if (message.role === "tool") {
    const result = { type: "tool_result", tool_use_id: message.callId, content: resultText(message) };
    return { role: "user", content: [message.status === "ok" ? result : { ...result, is_error: true }] };
  }
  return message.role === "user"
    ? userTurn(message.content)
    : { role: "assistant", content: assistantParts(message, BLOCKS) };
}

import { parseOptions } from "../util/mistakes.ts";
import { asFields } from "./decoder.ts";
import { EndpointOptions, requestBody, resolveEndpoint } from "./endpoint.ts";
import { objectInput, resultText } from "./fit/parts.ts";
import type { Model, ModelMessage } from "./model.ts";
import { type ChatState, chatDecoder } from "./chat/decoder.ts";
import { streamCall } from "./stream.ts";

export type OpenAICompatibleOptions = EndpointOptions;

const DEFAULTS = { stream_options: { include_usage: true } };
const OPENAI_HOST = /(^|\.)openai\.(azure\.)?com$/;

/** A model behind the chat completions protocol: OpenAI (the default), Ollama, vLLM, OpenRouter and the like. */
export function openaiCompatible(options: OpenAICompatibleOptions): Model {
  const checked = parseOptions(EndpointOptions, options, "openaiCompatible()");
  const { model, apiKey, body } = checked;
  const endpoint = resolveEndpoint(checked, {
    baseUrl: "https://api.openai.com/v1",
    path: "/chat/completions",
    headers: { authorization: apiKey && `Bearer ${apiKey}` },
  });
  // OpenAI's reasoning models refuse the old name, and many other servers know no other.
  const maxTokens = OPENAI_HOST.test(endpoint.url.hostname) ? "max_completion_tokens" : "max_tokens";

  return {
    name: model,
    stream(request) {
      const { instructions, settings } = request;
      const messages = request.messages.flatMap(chatMessage);
      if (instructions) messages.unshift({ role: "system", content: instructions });
      const fields = {
        model,
        messages,
        stream: true,
        [maxTokens]: settings.maxOutputTokens,
        temperature: settings.temperature,
        top_p: settings.topP,
        top_k: settings.topK,
        presence_penalty: settings.presencePenalty,
        frequency_penalty: settings.frequencyPenalty,
        stop: settings.stopSequences,
        seed: settings.seed,
      };
      const tools = request.tools.map(({ name, description, parameters }) => ({
        type: "function",
        function: { name, description, parameters },
      }));
      return streamCall(endpoint, requestBody(DEFAULTS, body, fields, tools), request, chatDecoder);
    },
  };
}

function chatMessage(message: ModelMessage): object[] {
  if (message.role === "tool") return [{ role: "tool", tool_call_id: message.callId, content: resultText(message) }];
  const { role, content, toolCalls } = message;
  if (role === "user") return [{ role, content }];
  if (!toolCalls?.length) return content ? [{ role, content }] : [];

  const state: ChatState = asFields(message.state);
  const calls = toolCalls.map(({ callId, name, input }, i) => ({
    id: callId,
    type: "function",
    function: { name, arguments: JSON.stringify(objectInput(input)) },
    extra_content: state.callExtras?.[i] ?? undefined,
  }));
  return [{ ...state.fields, role, content: content || null, tool_calls: calls }];
}

import type { EndpointOptions } from "./endpoint.ts";
import type { Model } from "./model.ts";
import { nativeModel } from "./native.ts";

export type OpenAICompatibleOptions = EndpointOptions;

/** A model behind the chat completions protocol: OpenAI (the default), Ollama, vLLM, OpenRouter and the like. */
export function openaiCompatible(options: OpenAICompatibleOptions): Model {
  return nativeModel(options, {
    label: "openaiCompatible()",
    owner: "openai",
    baseUrl: "https://api.openai.com/v1",
    path: "/chat/completions",
    headers: (apiKey) => ({ authorization: apiKey && `Bearer ${apiKey}` }),
    load: () => import("./chat/protocol.ts"),
  });
}

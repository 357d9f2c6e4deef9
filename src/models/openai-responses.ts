import type { EndpointOptions } from "./endpoint.ts";
import type { Model } from "./model.ts";
import { nativeModel } from "./native.ts";

export type OpenAIResponsesOptions = EndpointOptions;

/** A model behind the Responses protocol, the only one on which OpenAI's current models both reason and call tools. */
export function openaiResponses(options: OpenAIResponsesOptions): Model {
  return nativeModel(options, {
    label: "openaiResponses()",
    owner: "openai",
    baseUrl: "https://api.openai.com/v1",
    path: "/responses",
    headers: (apiKey) => ({ authorization: apiKey && `Bearer ${apiKey}` }),
    unusedSettings: ["stopSequences", "seed", "topK", "presencePenalty", "frequencyPenalty"],
    load: () => import("./responses/protocol.ts"),
  });
}

import type { EndpointOptions } from "./endpoint.ts";
import type { Model } from "./model.ts";
import { nativeModel } from "./native.ts";

export type AnthropicOptions = EndpointOptions;

/** A model behind Anthropic's Messages protocol. `body: { cache_control: undefined }` turns prompt caching off. */
export function anthropic(options: AnthropicOptions): Model {
  return nativeModel(options, {
    label: "anthropic()",
    owner: "anthropic",
    baseUrl: "https://api.anthropic.com/v1",
    path: "/messages",
    headers: (apiKey) => ({ "x-api-key": apiKey, "anthropic-version": "2023-06-01" }),
    unusedSettings: ["seed", "presencePenalty", "frequencyPenalty"],
    load: () => import("./messages/protocol.ts"),
  });
}

import { fileKind } from "../schema/files.ts";

// What is known of each provider: its name, its hosts and packages, and the files that it takes.

/** OpenTelemetry's name for a provider, its domains, and the names that its AI SDK package goes by. */
const PROVIDERS: [name: string, domains: string[], packages: string[]][] = [
  ["openai", ["openai.com"], []],
  [
    "azure.ai.openai",
    [
      "openai.azure.com",
      "services.ai.azure.com",
      "cognitiveservices.azure.com",
      "api.cognitive.microsoft.com",
      "openai.azure.us",
    ],
    ["azure"],
  ],
  ["anthropic", ["anthropic.com"], []],
  ["aws.bedrock", [], ["amazon-bedrock", "bedrock"]],
  ["cohere", ["cohere.ai", "cohere.com"], []],
  ["deepseek", ["deepseek.com"], []],
  ["gcp.vertex_ai", ["aiplatform.googleapis.com"], ["google.vertex", "vertex"]],
  ["gcp.gemini", ["generativelanguage.googleapis.com"], ["google"]],
  ["groq", ["groq.com"], []],
  ["mistral_ai", ["mistral.ai"], ["mistral"]],
  ["openrouter", ["openrouter.ai"], []],
  ["perplexity", ["perplexity.ai"], []],
  ["x_ai", ["x.ai"], ["xai"]],
];

export function providerAt({ hostname }: URL): string | undefined {
  return PROVIDERS.find(([, domains]) => domains.some((domain) => `.${hostname}`.endsWith(`.${domain}`)))?.[0];
}

/** For an AI SDK model's `provider`, such as `google.generative-ai`. */
export function providerOfPackage(id: string): string {
  const known = PROVIDERS.find(([, , packages]) => packages.some((name) => `${id}.`.startsWith(`${name}.`)));
  return known?.[0] ?? id.replace(/\..*/, "");
}

const COMMON_IMAGE = /^image\/(png|jpeg|gif|webp)$/;

/** What OpenAI and Anthropic both take. */
export const takesCommonFile = (mediaType: string): boolean => {
  const kind = fileKind(mediaType);
  return kind === "image" ? COMMON_IMAGE.test(mediaType) : kind !== undefined;
};

import * as z from "zod";
import { refusedWithThinking, thinkingQuirksOf } from "../dialects/messages/thinking.ts";
import type { Adapter, AdapterOptions } from "../dialects/writer.ts";
import type { ModelSettings } from "../schema/messages.ts";
import { HEADER_NAME } from "../schema/options.ts";
import { lazy } from "../util/async.ts";
import { parseOptions } from "../util/mistakes.ts";
import { type ApiKeyFunction, keySource } from "./api-key.ts";
import type { Model, Price } from "./model.ts";
import { PriceShape } from "./prices.ts";
import { providerAt, takesCommonFile } from "./providers.ts";
import { RefusedSettings } from "./quirks.ts";
import { Limiter } from "./retry.ts";
import { type Endpoint, streamCall } from "./stream.ts";
import type { Fetch } from "./transport/response.ts";
import { createPost } from "./transport/transport.ts";

// The models that hookline calls over HTTP itself, with no provider package.

/** What every model that speaks HTTP takes. `undefined` and `""`, as unset variables give, mean "not set". */
interface EndpointOptions {
  /** The provider's name for the model. */
  model: string;
  /** Up to and including `/v1`. */
  baseUrl?: string | undefined;
  /** A function gives a key for each caller, and is asked at each call. */
  apiKey?: string | ApiKeyFunction | undefined;
  /** Sent with every request, over the default ones. */
  headers?: Record<string, string | undefined> | undefined;
  /** Extra fields for every request. `undefined` removes a default one, and `tools` are added to the agent's. */
  body?: Record<string, unknown> | undefined;
  /** The most calls at once. Further ones wait in order. */
  maxConcurrent?: number | undefined;
  /** In US dollars for a million tokens. The default is the price list's. */
  price?: Price | undefined;
  fetch?: Fetch | undefined;
}

export interface OpenAICompatibleOptions extends EndpointOptions {
  /** `false` for a server, such as vLLM, that calls no tool while it enforces an output schema. */
  outputWithTools?: boolean | undefined;
}

/** A model behind the chat completions protocol: OpenAI (the default), Ollama, vLLM, OpenRouter and the like. */
export function openaiCompatible(options: OpenAICompatibleOptions): Model {
  return nativeModel(options, {
    name: "chat",
    label: "openaiCompatible()",
    schema: CompatibleSchema,
    owner: "openai",
    baseUrl: "https://api.openai.com/v1",
    path: "/chat/completions",
    headers: (apiKey) => ({ authorization: apiKey && `Bearer ${apiKey}` }),
    load: () => import("../dialects/chat/writer.ts"),
    loadNative: () => import("../dialects/chat/passthrough.ts"),
  });
}

export type OpenAIResponsesOptions = EndpointOptions;

/** A model behind the Responses protocol, the only one on which OpenAI's current models both reason and call tools. */
export function openaiResponses(options: OpenAIResponsesOptions): Model {
  return nativeModel(options, {
    name: "responses",
    label: "openaiResponses()",
    owner: "openai",
    baseUrl: "https://api.openai.com/v1",
    path: "/responses",
    headers: (apiKey) => ({ authorization: apiKey && `Bearer ${apiKey}` }),
    unusedSettings: ["stopSequences", "seed", "topK", "presencePenalty", "frequencyPenalty"],
    load: () => import("../dialects/responses/writer.ts"),
    loadNative: () => import("../dialects/responses/passthrough.ts"),
  });
}

export type AnthropicOptions = EndpointOptions;

/** A model behind Anthropic's Messages protocol. `body: { cache_control: undefined }` turns prompt caching off. */
export function anthropic(options: AnthropicOptions): Model {
  return nativeModel(options, {
    name: "messages",
    label: "anthropic()",
    owner: "anthropic",
    baseUrl: "https://api.anthropic.com/v1",
    path: "/messages",
    headers: (apiKey) => ({ "x-api-key": apiKey, "anthropic-version": "2023-06-01" }),
    unusedSettings: ["seed", "presencePenalty", "frequencyPenalty"],
    refuses: (settings, { model, body }) => refusedWithThinking(settings, body, new Set(thinkingQuirksOf(model))),
    load: () => import("../dialects/messages/writer.ts"),
    loadNative: () => import("../dialects/messages/passthrough.ts"),
  });
}

interface Api extends Pick<Model, "unusedSettings"> {
  name: Model["protocol"];
  baseUrl: string;
  path: string;
  headers(apiKey: string | undefined): Record<string, string | undefined>;
  /** The function that users call, for errors in its options. */
  label: string;
  /** For a function that takes more than `EndpointOptions`. */
  schema?: z.ZodType<OpenAICompatibleOptions>;
  /** The protocol's owner, who is taken to be the provider at a host that is not known. */
  owner: string;
  /** The settings that are known to be left out, even before the first call. */
  refuses?(settings: ModelSettings, options: EndpointOptions): (keyof ModelSettings)[];
  /** Loaded at the first call, to keep startup light. */
  load(): Promise<{ createAdapter(options: AdapterOptions): Adapter }>;
  /** The same for a caller's own request in this protocol. */
  loadNative: Api["load"];
}

/** A model whose protocol hookline speaks itself. */
function nativeModel(given: OpenAICompatibleOptions, api: Api): Model {
  const schema: z.ZodType<OpenAICompatibleOptions> = api.schema ?? EndpointSchema;
  const options = parseOptions(schema, given, api.label);
  const endpoint = resolveEndpoint(options, api);
  const provider = providerAt(endpoint.url);
  const { model, body, outputWithTools, price } = options;
  const adapterFrom = (load: Api["load"]) =>
    lazy(async () =>
      (await load()).createAdapter({ model, body, provider, takesFile: takesCommonFile, outputWithTools }),
    );
  const [adapter, nativeAdapter] = [adapterFrom(api.load), adapterFrom(api.loadNative)];
  let embeddings: Endpoint | undefined;
  return {
    name: model,
    provider: provider ?? api.owner,
    ...(price && { price }),
    // Without the query, which may hold a key.
    apiUrl: endpoint.url.origin + endpoint.url.pathname,
    protocol: api.name,
    unusedSettings: api.unusedSettings,
    refusedSettings: (settings) => [
      ...new Set([...endpoint.refused.among(settings), ...(api.refuses?.(settings, options) ?? [])]),
    ],
    takesFile: takesCommonFile,
    stream(request) {
      if (request.native?.dialect === api.name) return streamCall(endpoint, nativeAdapter(), request);
      if (!request.native) return streamCall(endpoint, adapter(), request);
      // Under `fallback`, this may not be the model that the caller's own request was meant for.
      request.monitor?.warn("the caller's request is translated, without the fields and tools of its own protocol");
      return streamCall(endpoint, adapter(), { ...request, native: undefined });
    },
    ...(api.owner === "openai" && {
      async embed(request) {
        embeddings ??= { ...resolveEndpoint(options, { ...api, path: "/embeddings" }), limiter: endpoint.limiter };
        return (await import("./embeddings.ts")).embedAt(embeddings, { ...body, model }, request);
      },
    }),
  };
}

const headerValue = z
  .string()
  .trim()
  .regex(/^[\t\x20-\x7e]*$/, "must be printable ASCII on one line");

const isFunction = (value: unknown): boolean => typeof value === "function";

function isBaseUrl(text: string): boolean {
  if (!URL.canParse(text)) return false;
  const { protocol, username, password } = new URL(text);
  return /^https?:$/.test(protocol) && !username && !password;
}

const EndpointSchema = z.strictObject({
  model: z.string().min(1),
  baseUrl: z
    .string()
    .trim()
    .refine((text) => !text || isBaseUrl(text), "must be an http:// or https:// URL with no user or password")
    .optional(),
  apiKey: z
    .union([headerValue, z.custom<ApiKeyFunction>(isFunction)], "must be printable ASCII on one line, or a function")
    .optional(),
  headers: z.record(z.string().regex(HEADER_NAME, "is not a header name"), headerValue.optional()).optional(),
  body: z.record(z.string(), z.unknown()).optional(),
  maxConcurrent: z.int().positive().optional(),
  price: PriceShape.optional(),
  fetch: z.custom<Fetch>(isFunction, "must be a function").optional(),
});

const CompatibleSchema = EndpointSchema.extend({ outputWithTools: z.boolean().optional() });

const CREDENTIAL = /auth|key|token|secret|cookie/i;
/** Only the transport can say where a body ends. */
const FRAMING = /^(content-length|transfer-encoding)$/i;

function resolveEndpoint(options: EndpointOptions, api: Api): Endpoint {
  const { apiKey } = options;
  const url = new URL(options.baseUrl || api.baseUrl);
  url.pathname = url.pathname.replace(/\/*$/, api.path);

  const headers: Record<string, string> = {
    "content-type": "application/json",
    accept: "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": "hookline",
  };
  for (const [name, value] of [
    ...Object.entries(api.headers(typeof apiKey === "function" ? undefined : apiKey)),
    ...Object.entries(options.headers ?? {}),
  ]) {
    if (value && !FRAMING.test(name)) headers[name.toLowerCase()] = value;
  }

  const secrets = [...Object.entries(headers), ...url.searchParams]
    .filter(([name, value]) => value && CREDENTIAL.test(name))
    .map(([, value]) => value.replace(/^(Bearer|Basic) +/i, ""));
  const limiter = options.maxConcurrent ? new Limiter(options.maxConcurrent) : undefined;
  // The headers that are not there without a key. The option `headers` wins over them, as it does over a fixed key.
  const headersFor = (key: string) =>
    Object.fromEntries(Object.entries(api.headers(key)).filter(([name]) => !headers[name])) as typeof headers;
  const keyFor = typeof apiKey === "function" ? keySource(apiKey, headersFor) : undefined;
  const post = createPost({ url, headers }, options.fetch);
  return { url, headers, post, limiter, refused: new RefusedSettings(), secrets, keyFor };
}

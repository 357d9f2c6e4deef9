import * as z from "zod";
import { HEADER_NAME } from "../schema/http.ts";
import { Limiter } from "./limiter.ts";
import { RefusedSettings } from "./sampling.ts";
import type { Fetch, Post } from "./transport/reply.ts";
import { createPost } from "./transport/transport.ts";

/** What every model that speaks HTTP takes. `undefined` and `""`, as unset variables give, mean "not set". */
export interface EndpointOptions {
  /** The provider's name for the model. */
  model: string;
  /** Up to and including `/v1`. */
  baseUrl?: string | undefined;
  apiKey?: string | undefined;
  /** Sent with every request, over the default ones. */
  headers?: Record<string, string | undefined> | undefined;
  /** Extra fields for every request. `undefined` removes a default one, and `tools` are added to the agent's. */
  body?: Record<string, unknown> | undefined;
  /** The most calls at once. Further ones wait in order. */
  maxConcurrent?: number | undefined;
  fetch?: Fetch | undefined;
}

const headerValue = z
  .string()
  .trim()
  .regex(/^[\t\x20-\x7e]*$/, "must be printable ASCII on one line");

function isBaseUrl(text: string): boolean {
  if (!URL.canParse(text)) return false;
  const { protocol, username, password } = new URL(text);
  return /^https?:$/.test(protocol) && !username && !password;
}

export const EndpointOptions: z.ZodType<EndpointOptions> = z.strictObject({
  model: z.string().min(1),
  baseUrl: z
    .string()
    .trim()
    .refine((text) => !text || isBaseUrl(text), "must be an http:// or https:// URL with no user or password")
    .optional(),
  apiKey: headerValue.optional(),
  headers: z.record(z.string().regex(HEADER_NAME, "is not a header name"), headerValue.optional()).optional(),
  body: z.record(z.string(), z.unknown()).optional(),
  maxConcurrent: z.int().positive().optional(),
  fetch: z.custom<Fetch>((value) => typeof value === "function", "must be a function").optional(),
});

export interface Endpoint {
  url: URL;
  post: Post;
  limiter: Limiter | undefined;
  refused: RefusedSettings;
  /** Credentials, which no error message may repeat. */
  secrets: string[];
}

export interface Provider {
  baseUrl: string;
  path: string;
  headers(apiKey: string | undefined): Record<string, string | undefined>;
}

const CREDENTIAL = /auth|key|token|secret|cookie/i;
/** Only the transport can say where a body ends. */
const FRAMING = /^(content-length|transfer-encoding)$/i;

export function resolveEndpoint(options: EndpointOptions, provider: Provider): Endpoint {
  const url = new URL(options.baseUrl || provider.baseUrl);
  url.pathname = url.pathname.replace(/\/*$/, provider.path);

  const headers: Record<string, string> = {
    "content-type": "application/json",
    accept: "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": "hookline",
  };
  for (const [name, value] of [
    ...Object.entries(provider.headers(options.apiKey)),
    ...Object.entries(options.headers ?? {}),
  ]) {
    if (value && !FRAMING.test(name)) headers[name.toLowerCase()] = value;
  }

  const secrets = [...Object.entries(headers), ...url.searchParams]
    .filter(([name, value]) => value && CREDENTIAL.test(name))
    .map(([, value]) => value.replace(/^(Bearer|Basic) +/i, ""));
  const limiter = options.maxConcurrent ? new Limiter(options.maxConcurrent) : undefined;
  return { url, post: createPost({ url, headers }, options.fetch), limiter, refused: new RefusedSettings(), secrets };
}

/** A request's fields: each layer over the last, with `tools` joined to any that the `body` option brings. */
export function requestBody(
  defaults: object,
  extra: EndpointOptions["body"],
  fields: Record<string, unknown>,
  tools: readonly object[],
): object {
  const body: Record<string, unknown> = { ...defaults, ...extra };
  for (const key in fields) if (fields[key] !== undefined) body[key] = fields[key];
  if (tools.length > 0) body.tools = Array.isArray(body.tools) ? [...body.tools, ...tools] : tools;
  return body;
}

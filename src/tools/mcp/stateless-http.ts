import { StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { fetchWithinOrigin, type Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import {
  isJSONRPCErrorResponse,
  isJSONRPCRequest,
  isJSONRPCResultResponse,
  type JSONRPCMessage,
  type JSONRPCRequest,
} from "@modelcontextprotocol/sdk/types.js";
import { isRecord } from "../../schema/json.ts";
import { textToBase64 } from "../../util/encoding.ts";
import { parseInSteps } from "../../util/large-json.ts";
import { inSlices } from "../../util/pace.ts";
import { sseParser } from "../../util/sse.ts";
import { STATELESS_REVISION } from "./stateless-client.ts";

/**
 * Streamable HTTP as revision 2026-07-28 has it: each request is one POST, whose headers repeat what a proxy may route
 * by, and closing it is how it is cancelled.
 */
export class StatelessHttpTransport implements Transport {
  onmessage?: Transport["onmessage"];
  onclose?: Transport["onclose"];

  readonly #url: string;
  readonly #headers: Record<string, string> | undefined;
  readonly #schemaOf: (tool: unknown) => unknown;
  /** By the id of their request. */
  readonly #posts = new Map<unknown, AbortController>();

  /** `schemaOf` gives a tool's input schema. */
  constructor(url: string, headers: Record<string, string> | undefined, schemaOf: (tool: unknown) => unknown) {
    this.#url = url;
    this.#headers = headers;
    this.#schemaOf = schemaOf;
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {
    this.onclose?.();
    for (const post of this.#posts.values()) post.abort();
  }

  /** A request's promise settles only with its answer, so a connection that breaks fails that request alone. */
  async send(message: JSONRPCMessage): Promise<void> {
    if (!isJSONRPCRequest(message)) {
      if ("method" in message && message.method === "notifications/cancelled")
        this.#posts.get(message.params?.requestId)?.abort();
      return;
    }
    const post = new AbortController();
    this.#posts.set(message.id, post);
    try {
      const init = { method: "POST", headers: this.#headersFor(message), body: JSON.stringify(message) };
      const response = await fetchWithinOrigin()(this.#url, { ...init, signal: post.signal });
      this.onmessage?.(await answerTo(message, response));
    } finally {
      this.#posts.delete(message.id);
    }
  }

  #headersFor({ method, params }: JSONRPCRequest): Headers {
    const headers = new Headers(this.#headers);
    headers.set("content-type", "application/json");
    headers.set("accept", "application/json, text/event-stream");
    headers.set("mcp-protocol-version", STATELESS_REVISION);
    headers.set("mcp-method", method);
    if (method !== "tools/call") return headers;
    headers.set("mcp-name", headerValue(String(params?.name)));
    for (const [name, value] of mirrored(this.#schemaOf(params?.name), params?.arguments))
      headers.set(`mcp-param-${name}`, headerValue(value));
    return headers;
  }
}

/** The arguments that a schema marks with `x-mcp-header`, by that name. */
function* mirrored(schema: unknown, value: unknown): Generator<[name: string, value: string]> {
  if (!isRecord(schema) || value === undefined || value === null) return;
  const { "x-mcp-header": name, properties } = schema;
  if (typeof name === "string" && typeof value !== "object") yield [name, String(value)];
  if (!isRecord(properties) || !isRecord(value)) return;
  for (const [key, child] of Object.entries(properties))
    if (Object.hasOwn(value, key)) yield* mirrored(child, value[key]);
}

function headerValue(text: string): string {
  const isPlain = /^[ -~]+$/.test(text) && text === text.trim() && !/^=\?base64\?.*\?=$/.test(text);
  return isPlain ? text : `=?base64?${textToBase64(text)}?=`;
}

async function answerTo({ id }: JSONRPCRequest, response: Response): Promise<JSONRPCMessage> {
  // A JSON-RPC error may come with any status. For a refused key, the status says more.
  const isRefused = response.status === 401 || response.status === 403;
  if (isRefused) await response.body?.cancel();
  else {
    for await (const text of messagesIn(response)) {
      const message = await parseMessage(text);
      if ((isJSONRPCResultResponse(message) || isJSONRPCErrorResponse(message)) && message.id === id) return message;
    }
  }
  if (response.ok) throw new StreamableHTTPError(-1, "The response has no answer in it");
  throw new StreamableHTTPError(response.status, `The server answered ${response.status}`);
}

async function* messagesIn(response: Response): AsyncGenerator<string> {
  if (!response.body || !response.headers.get("content-type")?.includes("event-stream")) {
    yield await response.text();
    return;
  }
  const frames: string[] = [];
  const parse = sseParser((data) => frames.push(data));
  for await (const bytes of response.body) {
    parse(bytes);
    yield* frames.splice(0);
  }
}

async function parseMessage(text: string): Promise<unknown> {
  try {
    return await inSlices(parseInSteps(text));
  } catch {
    return undefined;
  }
}

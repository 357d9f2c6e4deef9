import type { Awaitable } from "../util/awaitable.ts";
import { badResponse, connectionError, readRefusal } from "./error.ts";

export interface HttpOptions {
  /** Where the server is, with any prefix that it is mounted under and without `/v1`. In a page it may be relative. */
  baseUrl: string | URL;
  /** Sent as `Authorization: Bearer`. */
  apiKey?: string;
  /** Sent with every request. A function is asked each time, so a token can be renewed between reconnections. */
  headers?: HeadersInit | (() => Awaitable<HeadersInit>);
  /** The default is the global one. `createApp`'s own `fetch` works too, with no socket. */
  fetch?: (request: Request) => Awaitable<Response>;
}

export interface Call {
  method?: "POST" | "DELETE";
  query?: Record<string, string | number | undefined>;
  headers?: Record<string, string | undefined>;
  body?: object;
  signal?: AbortSignal;
}

/** Each gives only a success, and otherwise throws a `HooklineError`, or the reason of the call's signal. */
export interface Http {
  send(path: string, call?: Call): Promise<Response>;
  text(path: string, call?: Call): Promise<string>;
  json<T>(path: string, call?: Call): Promise<T>;
}

export function createHttp({ baseUrl, apiKey, headers: shared, fetch: send = fetch }: HttpOptions): Http {
  const base = readBaseUrl(baseUrl);

  async function exchange(path: string, { method, query, headers: own, body, signal }: Call = {}): Promise<Response> {
    const url = new URL(path, base);
    for (const [name, value] of defined(query)) url.searchParams.set(name, value);
    const headers = new Headers(typeof shared === "function" ? await shared() : shared);
    if (apiKey) headers.set("authorization", `Bearer ${apiKey}`);
    if (body) headers.set("content-type", "application/json");
    for (const [name, value] of defined(own)) headers.set(name, value);

    const request = new Request(url, { method, headers, body: body && JSON.stringify(body), signal });
    const response = await overNetwork(() => send(request), signal);
    if (!response.ok) throw await readRefusal(response);
    return response;
  }

  async function overNetwork<T>(step: () => Awaitable<T>, signal: AbortSignal | undefined): Promise<T> {
    signal?.throwIfAborted();
    try {
      return await step();
    } catch (cause) {
      signal?.throwIfAborted();
      throw connectionError(`no answer from ${base.origin}`, { cause });
    }
  }

  const read = (response: Response, call?: Call) => overNetwork(() => response.text(), call?.signal);

  return {
    send: exchange,
    text: async (path, call) => read(await exchange(path, call), call),
    async json(path, call) {
      const response = await exchange(path, call);
      const text = await read(response, call);
      try {
        return JSON.parse(text);
      } catch {
        throw badResponse(response, "JSON");
      }
    },
  };
}

function readBaseUrl(given: string | URL): URL {
  const page = (globalThis as { location?: { href: string } }).location?.href;
  const url = given !== undefined && URL.canParse(given, page) ? new URL(given, page) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new TypeError('baseUrl must be an http or https URL, such as "http://localhost:8787"');
  }
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return url;
}

function defined(record: Call["query"] = {}): [name: string, value: string][] {
  return Object.entries(record).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
}

export function runPath(runId: string, rest = ""): string {
  return `v1/runs/${encodeURIComponent(runId)}${rest}`;
}

import type { ClientResult } from "../schema/requests.ts";
import type { Awaitable } from "../util/async.ts";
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
  method?: "POST" | "PATCH" | "DELETE";
  query?: Record<string, string | number | undefined>;
  headers?: Record<string, string | undefined>;
  /** A function is called when the request is sent. */
  body?: object | (() => Promise<object>);
  signal?: AbortSignal;
}

export interface Post {
  path: string;
  call: Call;
}

/** Each gives only a success, and otherwise throws a `HooklineError`, or the reason of the call's signal. */
export interface Http {
  send(path: string, call?: Call): Promise<Response>;
  text(path: string, call?: Call): Promise<string>;
  blob(path: string, call?: Call): Promise<Blob>;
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

    const json = body && JSON.stringify(typeof body === "function" ? await body() : body);
    const request = new Request(url, { method, headers, body: json, signal });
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
    async blob(path, call) {
      const response = await exchange(path, call);
      return overNetwork(() => response.blob(), call?.signal);
    },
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

export function pathTo(collection: string, id: string, rest = ""): string {
  return `v1/${collection}/${encodeURIComponent(id)}${rest}`;
}

export function runPath(runId: string, rest = ""): string {
  return pathTo("runs", runId, rest);
}

export function post(path: string, body: Call["body"], idempotencyKey?: string): Post {
  return { path, call: { method: "POST", body, headers: { "idempotency-key": idempotencyKey } } };
}

export function postResults(runId: string, results: ClientResult[]): Post {
  return post(runPath(runId, "/results"), { results });
}

import type { Agent, IncomingMessage } from "node:http";

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export interface Target {
  url: string;
  headers: Record<string, string>;
  fetch?: Fetch | undefined;
}

/** The little of a response that a model needs. */
export interface Reply {
  status: number;
  header(name: string): string | null | undefined;
  /** The next read of the body. While nobody asks for one, the provider is held back. */
  read(): Promise<{ done?: boolean; value?: Uint8Array }>;
  /** Must be called. It drops the connection, unless the body was read to its end. */
  close(): void;
}

/**
 * Bun lets a process have 256 fetches open and silently queues the rest. Its `http` module has no such limit, but
 * costs three times as much for each request, so it takes only the overflow. The margin is for tools and hooks.
 */
const MOST_FETCHES = "Bun" in globalThis ? 208 : Infinity;
let openFetches = 0;

/** Posts `body`. Redirects are not followed: they would carry the key to wherever they point. */
export function post(target: Target, body: string, signal: AbortSignal): Promise<Reply> {
  return target.fetch || openFetches < MOST_FETCHES ? viaFetch(target, body, signal) : viaHttp(target, body, signal);
}

async function viaFetch(target: Target, body: string, signal: AbortSignal): Promise<Reply> {
  const { url, headers, fetch: send = fetch } = target;
  // Bun's own `timeout` would end five minutes of silence, whatever `modelIdleMs` says.
  const init = { method: "POST", headers, body, signal, redirect: "manual", timeout: false } as const;
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  let open = true;
  function close(): void {
    reader?.cancel().catch(() => {});
    if (open) openFetches--;
    open = false;
    signal.removeEventListener("abort", close);
  }

  openFetches++;
  // A custom `fetch` may not tie its body to the signal.
  signal.addEventListener("abort", close);
  try {
    const response = await send(url, init);
    const stream = (response.body ?? new Blob().stream()).getReader();
    reader = stream;
    signal.throwIfAborted();
    return { status: response.status, header: (name) => response.headers.get(name), read: () => stream.read(), close };
  } catch (error) {
    close();
    throw error;
  }
}

const agents: { http?: Agent; https?: Agent } = {};

async function viaHttp({ url, headers }: Target, body: string, signal: AbortSignal): Promise<Reply> {
  const scheme = url.startsWith("https:") ? "https" : "http";
  // Looked up rather than imported, so that a bundle for the web holds no Node module.
  const client = process.getBuiltinModule(scheme) as typeof import("node:http");
  // `proxyEnv` makes it follow HTTPS_PROXY and NO_PROXY, as `fetch` does.
  const options = { keepAlive: true, proxyEnv: process.env };
  agents[scheme] ??= new client.Agent(options);
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    client
      .request(url, { method: "POST", headers, signal, agent: agents[scheme] }, resolve)
      .on("error", reject)
      .end(body);
  });

  let wake = (): void => {};
  const changed = (): void => wake();
  response.on("readable", changed).on("error", changed).on("close", changed);
  return {
    status: response.statusCode ?? 0,
    header: (name) => response.headers[name]?.toString(),
    // Not the stream's own iterator, which discards what it holds when the connection breaks.
    async read() {
      for (;;) {
        const value: Uint8Array | null = response.read();
        if (value) return { value };
        if (response.complete) return { done: true };
        if (response.destroyed) throw response.errored ?? new Error("the connection was closed");
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
    },
    close: () => void (response.complete ? response.resume() : response.destroy()),
  };
}

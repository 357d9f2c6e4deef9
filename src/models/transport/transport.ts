import { type BodyReader, readAhead } from "./read-ahead.ts";
import { decompressed, type Fetch, type HttpResponse, type Post, type Target } from "./response.ts";
import { postOverSocket } from "./socket.ts";

/**
 * Bun's `fetch` silently queues a process's requests beyond 256, and its `node:http` costs more CPU for each paced
 * delta (docs/internals/hand-written.md has the figure). So on Bun, unless there is a proxy to go through, a socket is used directly.
 */
export function createPost(target: Target, custom: Fetch | undefined): Post {
  const direct = !custom && "Bun" in globalThis && !isProxied(target.url);
  return direct ? postOverSocket(target) : postOverFetch(target, custom);
}

function isProxied({ protocol, hostname }: URL): boolean {
  const variable = (name: string) => process.env[name] || process.env[name.toUpperCase()];
  if (!variable(`${protocol.slice(0, -1)}_proxy`) && !variable("all_proxy")) return false;
  const exempt = ["localhost", "127.0.0.1", "[::1]", ...(variable("no_proxy")?.match(/[^\s,]+/g) ?? [])];
  return !exempt.some((entry) => entry === "*" || `.${hostname}`.endsWith(entry.replace(/^\.?/, ".")));
}

function postOverFetch({ url, headers: usual }: Target, custom: Fetch | undefined): Post {
  return async (body, signal, own) => {
    const headers = own ? { ...usual, ...own } : usual;
    // Bun's own `timeout` would end five minutes of silence, whatever `modelIdleMs` says.
    const init = { method: "POST", headers, body, signal, redirect: "manual", timeout: false } as const;
    const response = await (custom ?? fetch)(url.href, init);
    const isDenoFetch = "Deno" in globalThis && !custom;
    const stream = response.body ?? new Blob().stream();
    const reader: BodyReader = (isDenoFetch && readAhead(stream)) || stream.getReader();
    const close = () => {
      signal.removeEventListener("abort", close);
      reader.cancel().catch(() => {});
    };
    // A custom `fetch` may not tie its body to the signal.
    if (signal.aborted) close();
    else signal.addEventListener("abort", close);
    const result: HttpResponse = {
      status: response.status,
      header: (name) => response.headers.get(name),
      headerNames: () => response.headers.keys(),
      read: () => reader.read().then(({ value }) => value),
      close,
    };
    // Deno leaves a body compressed if the request asked for `identity`. When it does decompress, it removes the
    // header.
    return isDenoFetch ? decompressed(result) : result;
  };
}

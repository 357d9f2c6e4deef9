import type { Context } from "hono";
import type { Feed } from "../runtime/readers/feed.ts";
import type { RunHandle } from "../runtime/readers/follow.ts";
import type { Starter } from "../runtime/requests.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { ERROR_STATUS, Refusal } from "../schema/errors.ts";
import type { Failure } from "../schema/events.ts";
import type { RunRequest } from "../schema/requests.ts";
import type { Run, RunSummary } from "../schema/runs.ts";
import type { Env } from "./env.ts";
import { type Encoder, type StreamOptions, streamResponse } from "./sse.ts";

// The steps between a request and the runtime that every protocol shares.

export function startRun(
  c: Context<Env>,
  runtime: Runtime,
  request: RunRequest,
  streamed: boolean,
  more?: Partial<Starter>,
): Promise<RunHandle> {
  const { headers, signal } = c.req.raw;
  const idempotencyKey = headers.get("idempotency-key") ?? undefined;
  if (idempotencyKey === "" || (idempotencyKey?.length ?? 0) > 255) {
    throw new Refusal("invalid_request", "Idempotency-Key: Must be 1 to 255 characters");
  }
  allowSilence(c);
  return runtime.start(request, { auth: c.var.auth, headers, signal, streamed, idempotencyKey, ...more });
}

/** Bun cuts a connection that has been silent, or unread, for 10 s. A run may be both for much longer. */
export function allowSilence(c: Context<Env>): void {
  c.env?.timeout?.(c.req.raw, 0);
}

export function runHeaders({ id, threadId }: Pick<RunSummary, "id" | "threadId">): Record<string, string> {
  return { "x-run-id": id, "x-thread-id": threadId };
}

export function streamFeed(
  c: Context<Env>,
  runtime: Runtime,
  feed: Feed,
  options: Omit<StreamOptions, "feed" | "metrics" | "idleMs" | "disconnect">,
): Response {
  const response = streamResponse({
    ...options,
    feed,
    metrics: runtime.metrics,
    idleMs: runtime.limits.readerIdleMs,
    // Only Bun can be told to cut a connection, and only after some seconds.
    disconnect: () => c.env?.timeout?.(c.req.raw, 1),
  });
  // A client that left while the run was starting will never read the body, nor cancel it.
  if (c.req.raw.signal.aborted || c.req.method === "HEAD") {
    void response.body?.cancel();
    return new Response(null, response);
  }
  return response;
}

export function streamRun(
  c: Context<Env>,
  runtime: Runtime,
  handle: Pick<RunHandle, "run" | "feed">,
  encode: Encoder,
  headers?: Record<string, string>,
): Response {
  return streamFeed(c, runtime, handle.feed(), { encode, headers: { ...runHeaders(handle.run), ...headers } });
}

/** Waits for the run to end or pause, and tells it if the client leaves first. */
export async function awaitRun(c: Context<Env>, handle: RunHandle): Promise<Run> {
  const { signal } = c.req.raw;
  const result = handle.result();
  if (signal.aborted) handle.leave();
  signal.addEventListener("abort", handle.leave);
  // Deno also aborts the signal of a request that it has answered.
  return result.finally(() => signal.removeEventListener("abort", handle.leave));
}

export function failureStatus({ code }: Failure): 500 | 502 {
  return code === "model_error" || code === "invalid_output" ? 502 : 500;
}

/** `body` is for a protocol with an error form of its own. */
export function refuse(
  { code, message, details }: Refusal,
  body: object = { error: { code, message, details } },
): Response {
  const headers = new Headers();
  if (details?.retryAfter) headers.set("retry-after", String(details.retryAfter));
  if (code === "unauthorized") headers.set("www-authenticate", "Bearer");
  return Response.json(body, { status: ERROR_STATUS[code], headers });
}

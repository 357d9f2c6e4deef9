import type { Context } from "hono";
import { secondsLeftToday } from "../runtime/process/budgets.ts";
import type { RunHandle } from "../runtime/readers/follow.ts";
import type { Starter } from "../runtime/requests.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { ERROR_STATUS, Refusal } from "../schema/errors.ts";
import type { Failure } from "../schema/events.ts";
import type { RunRequest } from "../schema/requests.ts";
import type { Run, RunSummary } from "../schema/runs.ts";
import { isHeavy, stringifyInSteps } from "../util/large-json.ts";
import { encodeInSteps } from "../util/large-text.ts";
import { inSlices, type Steps } from "../util/pace.ts";
import type { Env } from "./env.ts";
import { type Encoder, streamFeed } from "./sse.ts";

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
  const starting = runtime.start(request, { auth: c.get("auth"), headers, signal, streamed, idempotencyKey, ...more });
  return request.ifBusy === "join" ? starting.then((handle) => nameUnused(c, request, handle)) : starting;
}

/** A run that is joined goes on as it was started, so these fields of the joining request are ignored. */
const UNUSED_BY_JOIN = [
  "instructions",
  "settings",
  "model",
  "tools",
  "toolChoice",
  "output",
  "metadata",
  "mode",
] as const;

function nameUnused(c: Context<Env>, request: RunRequest, handle: RunHandle): RunHandle {
  const unused: string[] = UNUSED_BY_JOIN.filter((field) => request[field] !== undefined);
  if (request.onDisconnect === "cancel") unused.push("onDisconnect");
  if (handle.isJoined && unused.length > 0) nameIgnored(c, unused);
  return handle;
}

/**
 * Lifts Bun's idle timeout, which closes a connection that is silent or unread for 10 s. A run may take much longer.
 */
export function allowSilence(c: Context<Env>): void {
  c.env?.timeout?.(c.req.raw, 0);
}

export function runHeaders({ id, threadId }: Pick<RunSummary, "id" | "threadId">): Record<string, string> {
  return { "x-run-id": id, "x-thread-id": threadId };
}

/** These keep `x-hookline-ignored` far below the 4 kB at which a proxy refuses a response. */
const MAX_IGNORED_NAMES = 20;
const MAX_IGNORED_LENGTH = 64;

/** Adds to the response's `x-hookline-ignored`. */
export function nameIgnored(c: Context<Env>, names: readonly string[]): void {
  c.res.headers.append("x-hookline-ignored", listIgnored(names).join(", "));
}

/** The entries of `x-hookline-ignored`. The names are the caller's text, so they are escaped as in a URL. */
export function listIgnored(names: readonly string[]): string[] {
  const shown = names.slice(0, MAX_IGNORED_NAMES).map((name) => {
    const escaped = name.toWellFormed().replace(/[^\w.[\]-]+/g, (text) => encodeURIComponent(text));
    return escaped.length > MAX_IGNORED_LENGTH ? `${escaped.slice(0, MAX_IGNORED_LENGTH)}...` : escaped;
  });
  if (names.length > shown.length) shown.push(`and ${names.length - shown.length} more`);
  return shown;
}

export function streamRun(
  c: Context<Env>,
  runtime: Runtime,
  handle: Pick<RunHandle, "run" | "feed">,
  encode: Encoder,
  headers?: Record<string, string>,
): Promise<Response> {
  return streamFeed(c, runtime, handle.feed(), { encode, headers: { ...runHeaders(handle.run), ...headers } });
}

/** Waits for the run to end or pause. If the client disconnects first, the run is told. */
export async function awaitRun(c: Context<Env>, handle: RunHandle): Promise<Run> {
  const { signal } = c.req.raw;
  const result = handle.result();
  if (signal.aborted) handle.leave();
  signal.addEventListener("abort", handle.leave);
  // Deno also aborts the signal of a request that it has answered.
  return result.finally(() => signal.removeEventListener("abort", handle.leave));
}

/** `Response.json`, for a value that a caller or a model can make large. */
export function jsonResponse(value: object, init?: ResponseInit): Response | Promise<Response> {
  return isHeavy(value) ? inSlices(heavyResponse(value, init)) : Response.json(value, init);
}

function* heavyResponse(value: object, init?: ResponseInit): Steps<Response> {
  const { status, headers } = Response.json(null, init);
  return new Response(yield* encodeInSteps(yield* stringifyInSteps(value)), { status, headers });
}

/** The status and headers of the response for a run that has failed. */
export function failureInit({ code }: Failure, headers: Record<string, string>): ResponseInit & { status: number } {
  if (code === "over_budget") return { status: 429, headers: { ...headers, "retry-after": `${secondsLeftToday()}` } };
  return { status: code === "model_error" || code === "invalid_output" ? 502 : 500, headers };
}

/** The response for a refusal. A protocol that has its own error form passes that as `body`. */
export function refuse(
  { code, message, details }: Refusal,
  body: object = { error: { code, message, details } },
): Response {
  const headers = new Headers();
  if (details?.retryAfter) headers.set("retry-after", String(details.retryAfter));
  if (code === "unauthorized") headers.set("www-authenticate", "Bearer");
  return Response.json(body, { status: ERROR_STATUS[code], headers });
}

/** The response for a refusal, in the error form of the route that was asked for. */
export const refusalResponse = (c: Context<Env>, refusal: Refusal): Response => (c.var.refuse ?? refuse)(refusal);

const utf8 = new TextEncoder();

/**
 * Makes a response body that pulls pieces as the client reads them. The first piece is read at once, so that an early
 * failure gets an HTTP status. So is the second, so that a body of one piece is sent with its length. A later failure
 * is written as a last line of JSON.
 */
export async function streamedBody(
  pieces: AsyncGenerator<string, void>,
  runtime: Pick<Runtime, "refusal">,
): Promise<string | ReadableStream<Uint8Array>> {
  const first = (await pieces.next()).value ?? "";
  let isMidLine = false;
  let ahead: Promise<IteratorResult<string, void>> | undefined = pieces.next();
  if ((await ahead.catch(() => undefined))?.done) return first;

  const write = (controller: ReadableStreamDefaultController<Uint8Array>, piece: string) => {
    isMidLine = !piece.endsWith("\n");
    controller.enqueue(utf8.encode(piece));
  };
  return new ReadableStream({
    start: (controller) => write(controller, first),
    async pull(controller) {
      const next = ahead ?? pieces.next();
      ahead = undefined;
      try {
        const { done, value } = await next;
        if (!done) return write(controller, value);
      } catch (error) {
        const { code, message } = runtime.refusal(error);
        write(controller, `${isMidLine ? "\n" : ""}${JSON.stringify({ type: "error", error: { code, message } })}\n`);
      }
      controller.close();
    },
    cancel: async () => void (await pieces.return()),
  });
}

import type { Context, Hono } from "hono";
import * as z from "zod";
import type { WaitAnswer } from "../../runtime/pause/answers.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Decision, Results, RunQuery, RunRequest } from "../../schema/requests.ts";
import { validate } from "../../util/validate.ts";
import { readBody, readQuery, readRunBody } from "../body.ts";
import type { Env } from "../env.ts";
import { allowSilence, awaitRun, failureInit, runHeaders, startRun, streamedBody, streamRun } from "../respond.ts";
import { encodeFrames, streamFeed } from "../sse.ts";

const frameId = z
  .string()
  .regex(/^\d{1,15}$/, "Must be the id of a frame")
  .transform(Number)
  .optional();
const Position = z.object({ "Last-Event-ID": frameId, after: frameId });

export function addRunRoutes(app: Hono<Env>, runtime: Runtime): void {
  const body = <T>(c: Context<Env>, schema: z.ZodType<T>) => readBody(c.req.raw, schema, runtime.limits);
  const runRequest = (c: Context<Env>) => readRunBody(c.req.raw, RunRequest, runtime, ({ agent }) => agent);

  app.post("/v1/runs", async (c) => {
    const request = await runRequest(c);
    const handle = await startRun(c, runtime, request, false);
    if (!request.background) return respondWithRun(c, handle);
    return c.json({ ...handle.run, items: [] }, 202, runHeaders(handle.run));
  });

  app.post("/v1/runs/stream", async (c) =>
    streamRun(c, runtime, await startRun(c, runtime, await runRequest(c), true), encodeFrames),
  );

  app.get("/v1/runs", async (c) => Response.json(await runtime.runs(c.var.auth, readQuery(c, RunQuery))));

  app.get("/v1/runs/:id", async (c) => {
    const body = await streamedBody(runtime.runJson(c.var.auth, c.req.param("id")), runtime);
    return new Response(body, { headers: { "content-type": "application/json" } });
  });

  app.get("/v1/runs/:id/trace", async (c) => Response.json(await runtime.trace(c.var.auth, c.req.param("id"))));

  app.get("/v1/runs/:id/events", async (c) => {
    const position = validate(Position, {
      "Last-Event-ID": c.req.header("last-event-id") || undefined,
      after: c.req.query("after"),
    });
    // The header wins, because an EventSource that reconnects sends it to the URL that it first used, with the old
    // `after`.
    const after = position["Last-Event-ID"] ?? position.after ?? 0;
    const followed = await runtime.follow(c.var.auth, c.req.param("id"), after);
    if (!followed) return c.body(null, 204);
    allowSilence(c);
    const { run, feed, idle } = followed;
    return streamFeed(c, runtime, feed, { encode: encodeFrames, headers: runHeaders(run), pingFirst: idle });
  });

  app.post("/v1/runs/:id/cancel", async (c) => {
    allowSilence(c);
    return Response.json(await runtime.cancel(c.var.auth, c.req.param("id")));
  });

  app.post("/v1/runs/:id/approvals/:approvalId", async (c) => {
    const { id, approvalId } = c.req.param();
    return answerWaits(c, runtime, id, [{ approvalId, ...(await body(c, Decision)) }]);
  });

  app.post("/v1/runs/:id/results", async (c) =>
    answerWaits(c, runtime, c.req.param("id"), (await body(c, Results)).results),
  );
}

async function answerWaits(
  c: Context<Env>,
  runtime: Runtime,
  runId: string,
  answers: readonly WaitAnswer[],
): Promise<Response> {
  const streamed = c.req.header("accept")?.includes("text/event-stream") ?? false;
  allowSilence(c);
  const handle = await runtime.answer(runId, answers, { auth: c.var.auth, streamed });
  return streamed ? streamRun(c, runtime, handle, encodeFrames) : respondWithRun(c, handle);
}

async function respondWithRun(c: Context<Env>, handle: RunHandle): Promise<Response> {
  const run = await awaitRun(c, handle);
  const headers = runHeaders(run);
  if (!run.error || run.mode === "stream") return Response.json(run, { headers });
  return Response.json({ error: run.error, run }, failureInit(run.error, headers));
}

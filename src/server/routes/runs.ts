import type { Context } from "hono";
import * as z from "zod";
import type { WaitAnswer } from "../../runtime/pause/answers.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import type { RunFacts, Runtime } from "../../runtime/runtime.ts";
import { Decision, Results, RunQuery, RunRequest } from "../../schema/requests.ts";
import { validate } from "../../util/validate.ts";
import type { Env } from "../env.ts";
import type { ResponseHeader } from "../openapi/components.ts";
import {
  allowSilence,
  awaitRun,
  failureInit,
  jsonResponse,
  runHeaders,
  startRun,
  streamedBody,
  streamRun,
} from "../respond.ts";
import { type Route, type RouteResponse, RUN_HEADERS, route, STARTING } from "../route.ts";
import { encodeFrames, streamFeed } from "../sse.ts";

const FrameId = z.lazy(() =>
  z
    .string()
    .regex(/^\d{1,15}$/, "Must be the id of a frame")
    .transform(Number)
    .optional(),
);

const HEADERS: ResponseHeader[] = [...RUN_HEADERS, "x-hookline-resumable", "x-hookline-joined"];

const RUN = { id: "The run." };

const FRAMES: RouteResponse = {
  description: `Server-sent events. Each has an integer \`id\` that rises within the run, an \`event\` that is its type, \
and one line of JSON:

\`\`\`
id: 4
event: text.delta
data: {"type":"text.delta","id":"b1","text":"Hello"}
\`\`\`

Hooks may rewrite or suppress any event. Exactly one terminal frame, \`done\` or \`error\`, ends the stream: without it \
the stream was cut. A \`: ping\` comment is sent after 5 s of silence.`,
  headers: HEADERS,
  events: "Frame",
};

const FAILED: Route["responses"] = {
  500: {
    description: "A blocking run failed, other than in its model. Or, with no `run`:",
    json: ["FailedRun", "ErrorResponse"],
  },
  502: {
    description: "A blocking run's model failed, or its answer did not fit.",
    headers: HEADERS,
    json: "FailedRun",
  },
};

const RESUMED: Route["responses"] = {
  200: {
    description: "The run when it next ends or pauses or, with `Accept: text/event-stream`, the rest of its frames.",
    headers: HEADERS,
    json: "Run",
    events: "Frame",
  },
  202: { description: "The server is stopping, and the run goes on without it.", headers: HEADERS, json: "Run" },
  ...FAILED,
};

export const RUN_ROUTES: Route[] = [
  route({
    method: "post",
    path: "/v1/runs",
    operationId: "createRun",
    summary: "Run an agent and wait",
    headers: ["Idempotency-Key"],
    body: RunRequest,
    agentOf: (c) => c.req.valid("json").agent,
    responses: {
      200: { description: "The run has ended or paused.", headers: HEADERS, json: "Run" },
      202: {
        description: "A `background` run has started, or the server is stopping and the run goes on without it.",
        headers: HEADERS,
        json: "Run",
      },
      429: {
        description: "A blocking run failed with `over_budget`. Or, with no `run`:",
        headers: ["Retry-After"],
        json: ["FailedRun", "ErrorResponse"],
      },
      ...FAILED,
    },
    refusals: STARTING,
    async handle(c, runtime) {
      const request = c.req.valid("json");
      const handle = await startRun(c, runtime, request, false);
      if (!request.background) return respondWithRun(c, runtime, handle);
      return c.json({ ...handle.run, items: [] }, 202, headersOf(runtime, handle));
    },
  }),
  route({
    method: "get",
    path: "/v1/runs",
    operationId: "listRuns",
    summary: "List runs",
    query: RunQuery,
    responses: { 200: { description: "Runs, newest first.", json: "RunPage" } },
    handle: async (c, runtime) => jsonResponse(await runtime.runs(c.var.auth, c.req.valid("query"))),
  }),
  route({
    method: "post",
    path: "/v1/runs/stream",
    operationId: "streamRun",
    summary: "Run an agent and stream its events",
    headers: ["Idempotency-Key"],
    body: RunRequest,
    agentOf: (c) => c.req.valid("json").agent,
    responses: { 200: FRAMES },
    refusals: STARTING,
    handle: async (c, runtime) => respondWithFrames(c, runtime, await startRun(c, runtime, c.req.valid("json"), true)),
  }),
  route({
    method: "get",
    path: "/v1/runs/:id",
    operationId: "getRun",
    summary: "Read a run",
    params: RUN,
    responses: { 200: { description: "The run.", headers: HEADERS, json: "Run" } },
    async handle(c, runtime) {
      const read = await runtime.runJson(c.var.auth, c.req.param("id"));
      const headers = { "content-type": "application/json", ...headersOf(runtime, read) };
      return new Response(await streamedBody(read.json, runtime), { headers });
    },
  }),
  route({
    method: "get",
    path: "/v1/runs/:id/trace",
    operationId: "getTrace",
    summary: "See what a run's hooks did, and where its time went",
    params: RUN,
    responses: { 200: { description: "The trace so far.", json: "Trace" } },
    handle: async (c, runtime) => jsonResponse(await runtime.trace(c.var.auth, c.req.param("id"))),
  }),
  route({
    method: "get",
    path: "/v1/runs/:id/events",
    operationId: "followRun",
    summary: "Replay and follow a run's events",
    description: "Hooks are not run again. Asked from after a `paused` frame, it waits for the run to go on.",
    params: RUN,
    query: z.lazy(() =>
      z.object({
        after: FrameId.unwrap().meta({
          description: "Start after the frame with this id.",
          standsFor: { type: "integer", minimum: 0 },
        }),
      }),
    ),
    headers: ["Last-Event-ID"],
    responses: { 200: FRAMES, 204: { description: "The run has ended, and no frame is left." } },
    refusals: [409],
    async handle(c, runtime) {
      // The header wins, because an EventSource that reconnects sends it to its first URL, with the old `after`.
      const lastEventId = validate(FrameId, c.req.header("last-event-id") || undefined, "Last-Event-ID");
      const after = lastEventId ?? c.req.valid("query").after ?? 0;
      const followed = await runtime.follow(c.var.auth, c.req.param("id"), after);
      if (!followed) return c.body(null, 204);
      allowSilence(c);
      const headers = headersOf(runtime, followed);
      return streamFeed(c, runtime, followed.feed, { encode: encodeFrames, headers, pingFirst: followed.idle });
    },
  }),
  route({
    method: "post",
    path: "/v1/runs/:id/cancel",
    operationId: "cancelRun",
    summary: "Cancel a run",
    description: "A run that has already ended is left as it is.",
    params: RUN,
    responses: { 200: { description: "The run.", json: "Run" } },
    async handle(c, runtime) {
      allowSilence(c);
      return jsonResponse(await runtime.cancel(c.var.auth, c.req.param("id")));
    },
  }),
  route({
    method: "post",
    path: "/v1/runs/:id/approvals/:approvalId",
    operationId: "decideApproval",
    summary: "Approve or deny a call",
    description: "The run goes on once nothing else waits. Leaving does not stop it.",
    params: { ...RUN, approvalId: "One of the run's `approvals`." },
    body: Decision,
    responses: RESUMED,
    refusals: [409],
    handle(c, runtime) {
      const { id, approvalId } = c.req.param();
      return answerWaits(c, runtime, id, [{ approvalId, ...c.req.valid("json") }]);
    },
  }),
  route({
    method: "post",
    path: "/v1/runs/:id/results",
    operationId: "sendResults",
    summary: "Give the results of calls that the client ran",
    description: "All are taken or none. The run goes on once nothing else waits.",
    params: RUN,
    body: Results,
    responses: RESUMED,
    refusals: [409],
    handle: (c, runtime) => answerWaits(c, runtime, c.req.param("id"), c.req.valid("json").results),
  }),
];

async function answerWaits(
  c: Context<Env>,
  runtime: Runtime,
  runId: string,
  answers: readonly WaitAnswer[],
): Promise<Response> {
  const streamed = c.req.header("accept")?.includes("text/event-stream") ?? false;
  allowSilence(c);
  const handle = await runtime.answer(runId, answers, { auth: c.var.auth, streamed });
  return (streamed ? respondWithFrames : respondWithRun)(c, runtime, handle);
}

function headersOf({ agents }: Runtime, { run, isResumable, isJoined = false }: RunFacts): Record<string, string> {
  // A decision makes any run of such an agent resumable, and its own response may be the one that a restart cuts.
  const willBe = run.approvals.length > 0 && agents.some(({ name, resume }) => resume && name === run.agent);
  return { ...runHeaders(run), "x-hookline-resumable": `${isResumable || willBe}`, "x-hookline-joined": `${isJoined}` };
}

function respondWithFrames(c: Context<Env>, runtime: Runtime, handle: RunHandle): Promise<Response> {
  return streamRun(c, runtime, handle, encodeFrames, headersOf(runtime, handle));
}

async function respondWithRun(c: Context<Env>, runtime: Runtime, handle: RunHandle): Promise<Response> {
  const run = await awaitRun(c, handle);
  const headers = headersOf(runtime, { ...handle, run });
  if (run.status === "running") return jsonResponse(run, { status: 202, headers });
  if (!run.error || run.mode === "stream") return jsonResponse(run, { headers });
  return jsonResponse({ error: run.error, run }, failureInit(run.error, headers));
}

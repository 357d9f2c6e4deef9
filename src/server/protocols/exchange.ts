import type { Context } from "hono";
import {
  callPieces,
  failedProblem,
  type Problem,
  type ResponseEncoder,
  type ResponseFinish,
  RunEncoder,
  type StreamEncoder,
  type StreamEnding,
  stoppedProblem,
  type WholeBlock,
  writePieces,
} from "../../dialects/encoder.ts";
import { relayedError, type WireError } from "../../dialects/error-forms.ts";
import { answeredIn, isInputItem } from "../../dialects/history.ts";
import { OrderedReply, replyOf } from "../../dialects/passthrough/encoder.ts";
import { OUTPUT_BLOCK } from "../../dialects/responses/encoder.ts";
import type { Batch, Feed } from "../../runtime/readers/feed.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import { isRefusedOutput } from "../../runtime/run/abort.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { type Failure, type Frame, isDelta, isTerminal, type RunEvent, type StopReason } from "../../schema/events.ts";
import { callersId, isJoinedItem, itemId } from "../../schema/ids.ts";
import type { Run } from "../../schema/runs.ts";
import type { Protocol } from "../../schema/terms.ts";
import { type Usage, usageSince } from "../../schema/usage.ts";
import { inSlices } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import { awaitRun, failureInit, jsonResponse, runHeaders } from "../respond.ts";
import type { ProtocolRequest, StartRequest } from "./request.ts";
import { streamEncoded } from "./stream.ts";

// From a run to the response that a provider's client expects: whole, streamed, or an error.

/**
 * One request, and the run that it started or went on with. A run may span several requests, since each of the caller's
 * calls ends a response. A response has only the text, calls and tokens that followed its own request.
 */
export interface Exchange extends Pick<ProtocolRequest, "isPassthrough" | "isNative"> {
  protocol: Protocol;
  handle: RunHandle;
  /** The run's id, and for each response after its first, a suffix. */
  id: string;
  /** The calls of this run that the request answered. */
  answered: ReadonlySet<string>;
  headers: Record<string, string>;
}

export async function openExchange(
  incoming: ProtocolRequest,
  parsed: StartRequest,
  protocol: Protocol,
  streamed: boolean,
): Promise<Exchange> {
  const handle = await incoming.start(parsed, streamed);
  const { run, driven } = handle;
  const { isPassthrough, isNative } = incoming;
  const answered = isNative && driven ? new Set(driven.answered) : answeredIn(parsed.history, run.id);
  // The client would otherwise repeat a 409 or a 5xx, and with it whatever the run's tools did.
  const headers = { ...runHeaders(run), "x-request-id": run.id, "x-should-retry": "false", ...incoming.headers };
  return {
    protocol,
    isPassthrough,
    isNative,
    handle,
    id: [run.id, ...[...answered].slice(-1)].join("_"),
    answered,
    headers,
  };
}

export async function streamExchange(
  c: Context<Env>,
  runtime: Runtime,
  exchange: Exchange,
  encoder: ResponseEncoder,
): Promise<Response> {
  const { handle, headers, answered, isPassthrough, isNative } = exchange;
  let feed = handle.feed();
  if (isPassthrough) {
    // A client goes by the status to wait, or to shorten its history. So that is held until the model has taken the call.
    const batches = await readToOutput(feed, c.req.raw.signal);
    const frames = batches.flatMap(({ frames }) => frames);
    const last = frames.at(-1);
    if (last?.type === "error" && last.code === "model_error" && !frames.some(isOutput)) {
      const ending = endingIn(frames);
      const error = finishOf(exchange, ending) as WireError;
      return errorResponse(exchange, encoder, ending, error, last);
    }
    feed = withFirst(batches, feed);
  }

  const stream = encoder.streamed();
  const ordered: OrderedReply | undefined = isNative ? new OrderedReply(stream, end) : undefined;
  let usage: Usage | undefined;
  function end(ending: StreamEnding): string {
    const finish = finishOf(exchange, { ...ending, usage: usage ?? ending.usage });
    if ("code" in finish) return (ordered?.begun() ?? "") + stream.fail(finish);
    if (!ordered) return writePieces(stream, callPieces(finish.calls)) + stream.close(finish);
    const rest = ordered.finish(finish, ending);
    return ordered.begun() + writePieces(stream, rest.pieces) + stream.close(rest.finish);
  }
  // The events count a step's tokens only once its calls have results, which is in the next response.
  const beforeDone = async (status: string) => {
    if (status === "paused" || answered.size > 0) usage = ownUsage(exchange, await handle.result());
  };
  const steps = ordered ?? { ...stream, begin: () => stream.begin(), end };
  return streamEncoded(c, runtime, { ...handle, feed: () => feed }, { encoder: steps, headers, beforeDone });
}

const isOutput = (frame: Frame): boolean =>
  !isTerminal(frame) && (isDelta(frame) || frame.type === "native.start" || frame.type === "tool.start");

/** Reads a feed as far as the first of the model's output, or else to its end. A client that leaves meanwhile closes it. */
async function readToOutput(feed: Feed, signal: AbortSignal): Promise<Batch[]> {
  const batches: Batch[] = [];
  const leave = () => feed.close();
  if (signal.aborted) leave();
  signal.addEventListener("abort", leave);
  for (let batch = await feed.next(); batch; batch = await feed.next()) {
    batches.push(batch);
    if (batch.frames.some((frame) => isOutput(frame) || isTerminal(frame))) break;
  }
  signal.removeEventListener("abort", leave);
  return batches;
}

function withFirst(batches: Batch[], feed: Feed): Feed {
  return {
    next: () => (batches.length > 0 ? Promise.resolve(batches.shift() as Batch) : feed.next()),
    close: () => feed.close(),
  };
}

function endingIn(frames: readonly Frame[]): StreamEnding {
  let found: StreamEnding | undefined;
  const end: StreamEncoder["end"] = (ending) => {
    found = ending;
    return "";
  };
  new RunEncoder(new OrderedReply(undefined, end)).encode(frames);
  return found as StreamEnding;
}

export async function awaitExchange(c: Context<Env>, exchange: Exchange, encoder: ResponseEncoder): Promise<Response> {
  const { handle, headers, isNative } = exchange;
  const run = await awaitRun(c, handle);
  const events = handle.driven?.events() ?? [];
  const ending = endingOf(run, ownUsage(exchange, run));
  if (ending.status === "failed") ending.refusal = events.findLast((event) => event.type === "run.error")?.refusal;
  const finish = finishOf(exchange, ending);
  if ("code" in finish) return errorResponse(exchange, encoder, ending, finish, run.error);
  const whole =
    isNative && handle.driven && isAsPublished(run, events)
      ? (await inSlices(replyOf(events))).finish(finish, ending)
      : { pieces: [...ownBlocks(exchange, run), ...callPieces(finish.calls)], finish };
  return jsonResponse(await inSlices(encoder.whole(whole.pieces, whole.finish)), { headers });
}

/** A blocking run answers with its `output`, which a hook may have changed after the events that made it. */
function isAsPublished({ status, output }: Run, events: readonly RunEvent[]): boolean {
  if (status !== "completed") return status === "paused";
  const lastStep = events.slice(events.findLastIndex(({ type }) => type === "step.start") + 1);
  return output === lastStep.map((event) => (event.type === "text.delta" ? event.text : "")).join("");
}

/** `failure` is the run's, if it failed. Under passthrough, a provider's refusal keeps its status and its headers. */
function errorResponse(
  { handle, isPassthrough, headers: own }: Exchange,
  encoder: ResponseEncoder,
  ending: StreamEnding,
  error: WireError,
  failure: Failure | null | undefined,
): Response {
  const init = failure ? failureInit(failure, own) : { status: error.status, headers: own };
  const status = error.relayed ? error.status : init.status;
  const headers = new Headers(init.headers);
  if (isPassthrough && ending.status === "failed" && ending.problem.code === "model_error") {
    headers.delete("x-should-retry");
    for (const [name, value] of Object.entries(ending.refusal?.headers ?? {})) headers.set(name, value);
    if (handle.driven?.hasRunTools() ?? true) headers.set("x-should-retry", "false");
  }
  return Response.json(encoder.errorForm({ ...error, status }), { status, headers });
}

/** A repeated request waits for another's run, and stops waiting if this server closes. */
const UNFINISHED: Problem = {
  code: "overloaded",
  label: "run unfinished",
  message: "run unfinished: the server is closing",
};

function endingOf(run: Run, usage: Usage): StreamEnding {
  const { status, error, approvals, toolRequests, stopReason, stopSequence, object } = run;
  if (status === "completed") return { status, usage, stopReason: stopReason ?? "end", stopSequence, object };
  if (status === "paused") return { status, usage, approvals, toolRequests };
  if (status === "blocked" || status === "cancelled")
    return { status, usage, problem: stoppedProblem(status, run.reason) };
  return { status: "failed", usage, problem: error ? failedProblem(error, error.message) : UNFINISHED };
}

const FINISH_REASONS: Partial<Record<StopReason, ResponseFinish["reason"]>> = {
  max_tokens: "length",
  max_steps: "length",
  content_filter: "content_filter",
};

const STATUSES: Partial<Record<string, number>> = {
  approval_required: 409,
  cancelled: 409,
  over_budget: 429,
  overloaded: 503,
};

function finishOf({ handle, protocol, isNative }: Exchange, ending: StreamEnding): ResponseFinish | WireError {
  const runId = handle.run.id;
  const { usage } = ending;
  const runError = ({ code, message, ...details }: Problem, more?: object): WireError => {
    return { status: STATUSES[code] ?? 500, code, message, details: { runId, ...details, ...more }, isOfRun: true };
  };
  if (ending.status === "completed") {
    const { stopReason, stopSequence } = ending;
    return { reason: FINISH_REASONS[stopReason] ?? "stop", stopSequence, calls: [], usage };
  }
  if (ending.status === "blocked" || (ending.status === "failed" && isRefusedOutput(ending.problem)))
    return { reason: "content_filter", calls: [], refusal: ending.problem.message, usage };
  if (ending.status === "failed" && ending.refusal)
    return relayedError(ending.refusal, ending.problem.message, protocol, isNative);
  if (ending.status !== "paused") return runError(ending.problem);

  const { approvals, toolRequests } = ending;
  if (approvals.length === 0 && toolRequests.length > 0) {
    const calls = toolRequests.map((call) => ({ ...call, callId: callersId(runId, call) }));
    return { reason: "tool_calls", calls, usage };
  }
  const label = "approval required";
  const routes = approvals.map(({ approvalId }) => `POST /v1/runs/${runId}/approvals/${approvalId}`);
  const message = `${label}: run ${runId} is paused; decide with ${routes.join(" and ")}`;
  return runError({ code: "approval_required", label, message }, { approvals });
}

function ownUsage({ handle, answered }: Exchange, { usage }: Run): Usage {
  return answered.size === 0 ? usage : usageSince(usage, handle.run.usage);
}

/** What the model has thought and said since the request. Once the run has ended, what it said is its output. */
function ownBlocks({ answered }: Exchange, { id: runId, items, status, output }: Run): WholeBlock[] {
  const start = items.findLastIndex((item) => "callId" in item && answered.has(item.callId)) + 1;
  const blocks: WholeBlock[] = [];
  let step = 0;
  for (const item of items.slice(start)) {
    if (item.type === "tool_result") step++;
    if (!("text" in item) || isInputItem(item) || isJoinedItem(item)) continue;
    const kind = item.type === "reasoning" ? "reasoning" : "text";
    const id = item.id.slice(itemId(runId, "").length);
    if (kind === "reasoning" || status === "paused") blocks.push({ kind, id, text: item.text, step });
  }
  if (status !== "paused" && output !== "") blocks.push({ kind: "text", id: OUTPUT_BLOCK, text: output, step });
  return blocks;
}

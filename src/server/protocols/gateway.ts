import type { Context } from "hono";
import { chatEncoder } from "../../dialects/chat/encoder.ts";
import { type ChatRequest, parseChat } from "../../dialects/chat/parser.ts";
import {
  failedProblem,
  type Problem,
  type ResponseEncoder,
  type ResponseFinish,
  type ResponseHead,
  type StreamEnding,
  stoppedProblem,
  type WholeBlock,
} from "../../dialects/encoder.ts";
import type { WireError } from "../../dialects/errors.ts";
import { answeredIn, foldHistory, isInputItem, systemTexts } from "../../dialects/history.ts";
import { messagesEncoder } from "../../dialects/messages/encoder.ts";
import { type MessagesRequest, parseMessages } from "../../dialects/messages/parser.ts";
import { OUTPUT_BLOCK, responsesEncoder } from "../../dialects/responses/encoder.ts";
import { parseResponses, type ResponsesRequest } from "../../dialects/responses/parser.ts";
import { estimateTokens, schemaTokens, tokensIn } from "../../runtime/entrance/tokens.ts";
import type { RunHandle } from "../../runtime/readers/follow.ts";
import { isRefusedOutput } from "../../runtime/run/abort.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { wrongField } from "../../schema/errors.ts";
import type { StopReason } from "../../schema/events.ts";
import { itemId, wireCallId } from "../../schema/ids.ts";
import type { Run } from "../../schema/runs.ts";
import type { Protocol } from "../../schema/terms.ts";
import { USAGE_PARTS, type Usage } from "../../schema/usage.ts";
import { inSlices } from "../../util/pace.ts";
import type { Env } from "../env.ts";
import { awaitRun, failureInit, jsonResponse, runHeaders } from "../respond.ts";
import { findTarget } from "./models.ts";
import { refuseIn } from "./refusals.ts";
import { ProtocolRequest, type StartRequest, streamEncoded, threadOf } from "./request.ts";
import { continueFrom } from "./stored-responses.ts";

// The routes of model providers, for an app that takes this server for one.

interface Body {
  model?: string;
  stream?: boolean | null;
}

function receive<T extends Body>(c: Context<Env>, runtime: Runtime, body: T, protocol: Protocol) {
  const { agent, model } = findTarget(runtime, body.model);
  const incoming = new ProtocolRequest(c, runtime, agent, { lenient: protocol === "chat" });
  const streamed = body.stream === true;
  return {
    incoming,
    open: (parsed: StartRequest) =>
      openExchange(incoming, { ...parsed, protocol, ...(model !== undefined && { model }) }, streamed),
    answer(exchange: Exchange, encoderFor: (head: ResponseHead, body: T) => ResponseEncoder) {
      const encoder = encoderFor({ id: exchange.id, run: exchange.handle.run }, body);
      c.set("refuse", (refusal) => refuseIn(encoder.errorForm, refusal, true));
      return streamed ? streamExchange(c, runtime, exchange, encoder) : awaitExchange(c, exchange, encoder);
    },
  };
}

export async function createChatCompletion(c: Context<Env>, runtime: Runtime, body: ChatRequest): Promise<Response> {
  const { incoming, open, answer } = receive(c, runtime, body, "chat");
  return answer(await open(await inSlices(parseChat(body, incoming))), chatEncoder);
}

export async function createMessage(c: Context<Env>, runtime: Runtime, body: MessagesRequest): Promise<Response> {
  const { incoming, open, answer } = receive(c, runtime, body, "messages");
  const exchange = await open(await inSlices(parseMessages(body, incoming)));
  exchange.headers["request-id"] = exchange.handle.run.id;
  return answer(exchange, messagesEncoder);
}

export async function createResponse(c: Context<Env>, runtime: Runtime, body: ResponsesRequest): Promise<Response> {
  const { incoming, open, answer } = receive(c, runtime, body, "responses");
  const { previous_response_id: previous } = body;
  if (previous && threadOf(c) !== undefined)
    throw wrongField("previous_response_id", "Send this or x-thread-id, not both");
  const { history, ...options } = await inSlices(parseResponses(body, incoming));
  const access = { runtime, auth: c.var.auth, agent: incoming.agent };
  const exchange = await continueFrom(access, previous, history, (start) => open({ ...options, ...start }));
  return answer(exchange, responsesEncoder);
}

/** An estimate of what the request holds. To ask the provider would send it text that has not passed the hooks. */
export async function countTokens(c: Context<Env>, runtime: Runtime, body: MessagesRequest): Promise<Response> {
  const { incoming } = receive(c, runtime, body, "messages");
  const { history, tools = [], output } = await inSlices(parseMessages(body, incoming));
  const specs = tools.map(({ name, description = "", parameters = {} }) => ({ name, description, parameters }));
  let tokens = await inSlices(schemaTokens({ tools: specs, output }));
  for (const text of systemTexts(history)) tokens += await inSlices(tokensIn(text));
  const messages = (await inSlices(foldHistory(history))).map(({ message }) => message);
  tokens += await inSlices(estimateTokens("", messages));
  return Response.json({ input_tokens: Math.ceil(tokens) }, { headers: incoming.headers });
}

/**
 * One request, and the run that it started or went on with. A run may span several requests, since each of the caller's
 * calls ends a response. A response has only the text, calls and tokens that followed its own request.
 */
interface Exchange {
  handle: RunHandle;
  /** The run's id, and for each response after its first, a suffix. */
  id: string;
  /** The calls of this run that the request answered. */
  answered: ReadonlySet<string>;
  headers: Record<string, string>;
}

async function openExchange(incoming: ProtocolRequest, parsed: StartRequest, streamed: boolean): Promise<Exchange> {
  const handle = await incoming.start(parsed, streamed);
  const { run } = handle;
  const answered = answeredIn(parsed.history, run.id);
  // The client would otherwise repeat a 409 or a 5xx, and with it whatever the run's tools did.
  const headers = { ...runHeaders(run), "x-request-id": run.id, "x-should-retry": "false", ...incoming.headers };
  return { handle, id: [run.id, ...[...answered].slice(-1)].join("_"), answered, headers };
}

function streamExchange(
  c: Context<Env>,
  runtime: Runtime,
  exchange: Exchange,
  encoder: ResponseEncoder,
): Promise<Response> {
  const { handle, headers, answered } = exchange;
  const { close, fail, ...stream } = encoder.streamed();
  let usage: Usage | undefined;
  const end = (ending: StreamEnding) => {
    const finish = finishOf(handle.run.id, { ...ending, usage: usage ?? ending.usage });
    return "code" in finish ? fail(finish) : close(finish);
  };
  // The events count a step's tokens only once its calls have results, which is in the next response.
  const beforeDone = async (status: string) => {
    if (status === "paused" || answered.size > 0) usage = ownUsage(exchange, await handle.result());
  };
  return streamEncoded(c, runtime, handle, { encoder: { ...stream, end }, headers, beforeDone });
}

async function awaitExchange(c: Context<Env>, exchange: Exchange, encoder: ResponseEncoder): Promise<Response> {
  const { headers } = exchange;
  const run = await awaitRun(c, exchange.handle);
  const finish = finishOf(run.id, endingOf(run, ownUsage(exchange, run)));
  if (!("code" in finish)) return jsonResponse(encoder.whole(ownBlocks(exchange, run), finish), { headers });
  const init = run.error ? failureInit(run.error, headers) : { status: finish.status, headers };
  return Response.json(encoder.errorForm({ ...finish, status: init.status }), init);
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

function finishOf(runId: string, ending: StreamEnding): ResponseFinish | WireError {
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
  if (ending.status !== "paused") return runError(ending.problem);

  const { approvals, toolRequests } = ending;
  if (approvals.length === 0 && toolRequests.length > 0) {
    const calls = toolRequests.map((call) => ({ ...call, callId: wireCallId(runId, call.callId) }));
    return { reason: "tool_calls", calls, usage };
  }
  const label = "approval required";
  const routes = approvals.map(({ approvalId }) => `POST /v1/runs/${runId}/approvals/${approvalId}`);
  const message = `${label}: run ${runId} is paused; decide with ${routes.join(" and ")}`;
  return runError({ code: "approval_required", label, message }, { approvals });
}

function ownUsage({ handle, answered }: Exchange, { usage }: Run): Usage {
  if (answered.size === 0) return usage;
  const own = { ...usage };
  for (const part of ["inputTokens", "outputTokens", ...USAGE_PARTS] as const) {
    const total = usage[part];
    if (total !== undefined) own[part] = total - (handle.run.usage[part] ?? 0);
  }
  return own;
}

/** What the model has thought and said since the request. Once the run has ended, what it said is its output. */
function ownBlocks({ answered }: Exchange, { id: runId, items, status, output }: Run): WholeBlock[] {
  const start = items.findLastIndex((item) => "callId" in item && answered.has(item.callId)) + 1;
  const blocks: WholeBlock[] = [];
  let step = 0;
  for (const item of items.slice(start)) {
    if (item.type === "tool_result") step++;
    if (!("text" in item) || isInputItem(item)) continue;
    const kind = item.type === "reasoning" ? "reasoning" : "text";
    const id = item.id.slice(itemId(runId, "").length);
    if (kind === "reasoning" || status === "paused") blocks.push({ kind, id, text: item.text, step });
  }
  if (status !== "paused" && output !== "") blocks.push({ kind: "text", id: OUTPUT_BLOCK, text: output, step });
  return blocks;
}

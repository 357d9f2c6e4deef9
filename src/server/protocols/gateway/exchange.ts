import type { Context } from "hono";
import type { RunHandle } from "../../../runtime/readers/handle.ts";
import { readWireCallId, wireCallId } from "../../../runtime/run/ids.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import type { StopReason, ToolRequest } from "../../../schema/events.ts";
import type { Run } from "../../../schema/runs.ts";
import type { Usage } from "../../../schema/usage.ts";
import type { Env } from "../../env.ts";
import { awaitRun, failureStatus, runHeaders } from "../../respond.ts";
import { type Ending, failed, type Problem, stopped } from "../ending.ts";
import type { Entry } from "../history.ts";
import type { Asked, Intake } from "../intake.ts";
import type { Block, Voice } from "../narrator.ts";
import { narrateRun } from "../stream.ts";
import type { ErrorForm, WireError } from "./errors.ts";

// A run may span several requests, since each of the caller's calls ends a response.
// A response has only the text, calls and tokens that followed its own request.

/** One request, and the run that it started or went on with. */
export interface Exchange {
  handle: RunHandle;
  /** The run's id, and for each response after its first, a suffix. */
  id: string;
  /** The calls of this run that the request answered. */
  answered: ReadonlySet<string>;
  headers: Record<string, string>;
}

/** A whole block of text or reasoning. */
export interface Said extends Block {
  text: string;
}

/** How a response that is not an error ends. */
export interface Close {
  stop: "end" | "calls" | "length" | "filtered";
  /** For the caller to run, under the ids that it is to send back. */
  calls: ToolRequest[];
  /** Why a hook blocked the run. */
  refusal?: string;
  usage: Usage | undefined;
}

/** A protocol's words for one response. The agent's own calls are never in it: the client would try to run them. */
export interface Speaker {
  errorForm: ErrorForm;
  whole(said: readonly Said[], close: Close): object;
  voice(): Omit<Voice, "end"> & { close(close: Close): string; fail(error: WireError): string };
}

/** The id of the block that stands for a finished run's `output`, which a hook may have rewritten. */
export const OUTPUT_BLOCK = "output";

export async function openExchange(intake: Intake, asked: Asked, streamed: boolean): Promise<Exchange> {
  const handle = await intake.start(asked, streamed);
  const { run } = handle;
  const answered = answeredIn(asked.history, run.id);
  // The client would otherwise repeat a 409 or a 5xx, and with it whatever the run's tools did.
  const headers = { ...runHeaders(run), "x-request-id": run.id, "x-should-retry": "false", ...intake.headers };
  return { handle, id: [run.id, ...[...answered].slice(-1)].join("_"), answered, headers };
}

/** The calls of this run that a request has results for. */
export function answeredIn(sent: readonly Entry[], runId: string): Set<string> {
  const calls = sent.flatMap((entry) => (entry.role === "tool" && readWireCallId(entry.callId)) || []);
  return new Set(calls.filter((call) => call.runId === runId).map(({ callId }) => callId));
}

export function streamExchange(c: Context<Env>, runtime: Runtime, exchange: Exchange, speaker: Speaker): Response {
  const { handle, headers, answered } = exchange;
  const { close, fail, ...voice } = speaker.voice();
  let usage: Usage | undefined;
  const end = (ending: Ending) => {
    const closed = closeOf(handle.run.id, { ...ending, usage: usage ?? ending.usage });
    return "code" in closed ? fail(closed) : close(closed);
  };
  // The events count a step's tokens only once its calls have results, which is in the next response.
  const beforeDone = async (status: string) => {
    if (status === "paused" || answered.size > 0) usage = ownUsage(exchange, await handle.result());
  };
  return narrateRun(c, runtime, handle, { voice: { ...voice, end }, headers, beforeDone });
}

export async function awaitExchange(c: Context<Env>, exchange: Exchange, speaker: Speaker): Promise<Response> {
  const { headers } = exchange;
  const run = await awaitRun(c, exchange.handle);
  const closed = closeOf(run.id, endingOf(run, ownUsage(exchange, run)));
  if (!("code" in closed)) return Response.json(speaker.whole(ownBlocks(exchange, run), closed), { headers });
  const status = run.error ? failureStatus(run.error) : closed.status;
  return Response.json(speaker.errorForm({ ...closed, status }), { status, headers });
}

/** A repeated request waits for another's run, and stops waiting if this server closes. */
const UNFINISHED: Problem = {
  code: "overloaded",
  label: "run unfinished",
  message: "run unfinished: the server is closing",
};

function endingOf(run: Run, usage: Usage): Ending {
  const { status, error, approvals, toolRequests, stopReason, object } = run;
  if (status === "completed") return { status, usage, stopReason: stopReason ?? "end", object };
  if (status === "paused") return { status, usage, approvals, toolRequests };
  if (status === "blocked" || status === "cancelled") return { status, usage, problem: stopped(status, run.reason) };
  return { status: "failed", usage, problem: error ? failed(error, error.message) : UNFINISHED };
}

const STOPS: Partial<Record<StopReason, Close["stop"]>> = {
  max_tokens: "length",
  max_steps: "length",
  content_filter: "filtered",
};

const STATUSES: Partial<Record<string, number>> = { approval_required: 409, cancelled: 409, overloaded: 503 };

function closeOf(runId: string, ending: Ending): Close | WireError {
  const { usage } = ending;
  const runError = ({ code, message, ...details }: Problem, more?: object): WireError => {
    return { status: STATUSES[code] ?? 500, code, message, details: { runId, ...details, ...more }, isOfRun: true };
  };
  if (ending.status === "completed") return { stop: STOPS[ending.stopReason] ?? "end", calls: [], usage };
  if (ending.status === "blocked") return { stop: "filtered", calls: [], refusal: ending.problem.message, usage };
  if (ending.status !== "paused") return runError(ending.problem);

  const { approvals, toolRequests } = ending;
  if (approvals.length === 0 && toolRequests.length > 0) {
    const calls = toolRequests.map((call) => ({ ...call, callId: wireCallId(runId, call.callId) }));
    return { stop: "calls", calls, usage };
  }
  const label = "approval required";
  const routes = approvals.map(({ approvalId }) => `POST /v1/runs/${runId}/approvals/${approvalId}`);
  const message = `${label}: run ${runId} is paused; decide with ${routes.join(" and ")}`;
  return runError({ code: "approval_required", label, message }, { approvals });
}

function ownUsage({ handle, answered }: Exchange, { usage }: Run): Usage {
  if (answered.size === 0) return usage;
  const own = { ...usage };
  for (const part of ["inputTokens", "outputTokens", "cachedInputTokens", "reasoningTokens"] as const) {
    const total = usage[part];
    if (total !== undefined) own[part] = total - (handle.run.usage[part] ?? 0);
  }
  return own;
}

/** What the model has thought and said since the request. Once the run has ended, what it said is its output. */
function ownBlocks({ answered }: Exchange, { items, status, output }: Run): Said[] {
  const start = items.findLastIndex((item) => "callId" in item && answered.has(item.callId)) + 1;
  const blocks = items.slice(start).flatMap((item): Said[] => {
    // An item of the input has another kind of id.
    const id = /_(b\d+)$/.exec(item.id)?.[1];
    if (!id || !("text" in item)) return [];
    if (item.type === "reasoning") return [{ kind: "reasoning", id, text: item.text }];
    return status === "paused" ? [{ kind: "text", id, text: item.text }] : [];
  });
  return status === "paused" || output === "" ? blocks : [...blocks, { kind: "text", id: OUTPUT_BLOCK, text: output }];
}

/** A named frame, as Responses and Anthropic's Messages have them. */
export function namedEvent(type: string, fields?: object): string {
  return `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;
}

export const secondsOf = (time: string): number => Math.floor(Date.parse(time) / 1000);

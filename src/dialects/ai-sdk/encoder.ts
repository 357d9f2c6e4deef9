import type { StopReason, ToolRequest } from "../../schema/events.ts";
import { type Json, jsonText } from "../../schema/json.ts";
import type { AgentInfo, RunSummary } from "../../schema/runs.ts";
import {
  DONE,
  dataFrames,
  type MessageItem,
  type NamedCall,
  type ShownResult,
  type StreamEncoder,
  type StreamEnding,
  shownCallId,
} from "../encoder.ts";

// Encodes a run as the AI SDK's UI message stream, which `useChat` reads.

export const UI_HEADERS = { "x-vercel-ai-ui-message-stream": "v1" };

/** For each major version of `ai`, the first release whose client has each feature. */
const SINCE = {
  /** The client ignores a field that it does not know. An earlier one fails. */
  takesNewFields: { 6: "0.231", 7: "0.32" },
  /** The client builds a replayed message afresh. An earlier one adds to the parts that it has. */
  replacesOnReplay: { 6: "0.304", 7: "0.138" },
};

export type ClientFeature = keyof typeof SINCE;

export function isKnownTo(feature: ClientFeature, version: string): boolean {
  const [, major, rest = ""] = /^(\d{1,3})\.(\d+\.\d+)/.exec(version) ?? [];
  if (major !== "6" && major !== "7") return Number(major) > 7;
  return rest.localeCompare(SINCE[feature][major], "en", { numeric: true }) >= 0;
}

export type Chunk = { type: string } & Record<string, unknown>;

export type ShownPart = Record<string, unknown>;

export interface UiMessage {
  id: string;
  role: "user" | "assistant";
  metadata?: object;
  parts: ShownPart[];
}

/** Gives the URL at which a stored file is read. */
export type FileUrl = (fileId: string) => string;

export function userMessageOf({ id, text, files = [] }: MessageItem, urlOf: FileUrl): UiMessage {
  const parts: ShownPart[] = files.map((file) => ({
    type: "file",
    mediaType: file.mediaType,
    filename: file.name ?? undefined,
    url: urlOf(file.id),
  }));
  if (text !== "" || parts.length === 0) parts.push({ type: "text", text });
  return { id, role: "user", parts };
}

/** A call that the page holds from an earlier response, and whose result is still to come. */
interface HeldCall extends NamedCall {
  /** Its approval on the page is a denial. The page accepts `tool-output-denied` only for such a call. */
  isDenied: boolean;
  /** The chunk that repeats the page's own result, if it ran the call. */
  result?: Chunk;
}

export interface EncoderOptions {
  run: RunSummary;
  agent: AgentInfo | undefined;
  urlOf: FileUrl;
  messageId?: string;
  held?: readonly HeldCall[];
  /**
   * No thread is stored, so the page will send its results again with each request. They are not replaced by the
   * published ones, because the hooks must get the originals each time.
   */
  keepsResults?: boolean;
  /** The client takes an approval's `reason`. */
  takesReason?: boolean;
  /** Whether a reply may be cut and made again. By default that is so if the agent has `resume`. */
  mayResume?: boolean;
  /** Encodes chunks. The default makes a server-sent event of each. */
  write?: (...chunks: Chunk[]) => string;
}

const FINISH_REASONS: Partial<Record<StopReason, string>> = {
  max_tokens: "length",
  max_steps: "other",
  content_filter: "content-filter",
};

/**
 * Marks a call as not the page's to run. Before the pause, that keeps `onToolCall` from running a call that the hooks
 * have yet to judge. After the result is taken, it keeps `sendAutomaticallyWhen` from sending that again.
 */
const ON_SERVER = { providerExecuted: true };

/**
 * Removes the parts of the message's last step. A request does not say whether its client knows this chunk. A client that
 * does not will fail, with the hint in its error. That is better than keeping text which is not part of the answer.
 */
const RESET_STEP = { type: "reset-step", hint: "run interrupted: the reply is being made again; resume the stream" };

export function aiSdkEncoder(options: EncoderOptions): StreamEncoder {
  const {
    run,
    agent,
    messageId = run.id,
    keepsResults,
    takesReason,
    mayResume = agent?.resume,
    write: send = dataFrames,
  } = options;
  const { id: runId, threadId } = run;
  const held = new Map(options.held?.map((call) => [call.callId, call]));
  const ids = new Map([...held.values()].map((call) => [call.callId, shownCallId(agent, runId, call)]));
  /** The page's results in its last step, which it would send again unless they are marked as taken. */
  const unmarked = new Map(options.held?.flatMap(({ callId, result }) => (result ? [[callId, result]] : [])));
  const idOf = (callId: string) => ids.get(callId) ?? callId;
  const inputOf = ({ callId, name }: NamedCall, input: Json, providerExecuted = true) =>
    ({ type: "tool-input-available", toolCallId: idOf(callId), toolName: name, input, providerExecuted }) as const;

  /**
   * The chunks of the current step, to be sent again after a reset. Undefined if no reset can come, or while the
   * response is adding to a step that an earlier response began.
   */
  let step: Chunk[] | undefined = mayResume && options.messageId === undefined ? [] : undefined;

  function write(...chunks: Chunk[]): string {
    step?.push(...chunks);
    return send(...chunks);
  }

  function startStep(): string {
    if (mayResume) step = [];
    return send({ type: "start-step" });
  }

  /** A part that may be discarded must not share a step with parts that could not be sent again. */
  const startPart = (chunk: Chunk) => (mayResume && !step ? startStep() : "") + write(chunk);

  function discard(blockIds: readonly string[], calls: readonly NamedCall[]): string {
    const cut = new Set<unknown>([...blockIds, ...calls.map(({ callId }) => idOf(callId))]);
    step = step?.filter(({ id, toolCallId }) => !cut.has(toolCallId ?? id)) ?? [];
    return step.reduce((text, chunk) => text + send(chunk), send(RESET_STEP));
  }

  /** A replay may end at a pause that has since been answered in part. The run's record says what still waits. */
  function waitsOf({ approvals, toolRequests }: Extract<StreamEnding, { status: "paused" }>): Chunk[] {
    const waits = ({ callId }: ToolRequest) => run.toolRequests.some((request) => request.callId === callId);
    const isRecorded =
      toolRequests.some(waits) || approvals.some(({ approvalId }) => isAmong(run.approvals, approvalId));
    return [
      ...approvals
        .filter(({ approvalId }) => !isAmong(run.decisions, approvalId))
        .map(({ approvalId, callId, reason }) => ({
          type: "tool-approval-request",
          approvalId,
          toolCallId: idOf(callId),
          ...(takesReason && { reason }),
        })),
      ...(isRecorded ? toolRequests.filter(waits) : toolRequests).map((call) => inputOf(call, call.input, false)),
    ];
  }

  function resultChunks(result: ShownResult): Chunk[] {
    const { callId, status, output, editedInput, pendingRunId, outcomeOf } = result;
    const toolCallId = idOf(callId);
    // The part is left with no output, since every state that has one says that the call is over.
    if (pendingRunId) return [{ type: "data-hookline-pending", id: toolCallId, data: { runId: pendingRunId } }];
    const chunks: Chunk[] = editedInput === undefined ? [] : [inputOf(result, editedInput)];
    if (status === "ok") chunks.push({ type: "tool-output-available", toolCallId, output, ...ON_SERVER });
    else if (held.get(callId)?.isDenied) chunks.push({ type: "tool-output-denied", toolCallId });
    else chunks.push({ type: "tool-output-error", toolCallId, errorText: jsonText(output), ...ON_SERVER });
    if (outcomeOf) chunks.push({ type: "data-hookline-outcome", id: toolCallId, data: { runId: outcomeOf, status } });
    return chunks;
  }

  function lastChunks(ending: StreamEnding): Chunk[] {
    const { status, usage } = ending;
    if (ending.status === "completed") {
      const finishReason = FINISH_REASONS[ending.stopReason] ?? "stop";
      return [{ type: "finish", finishReason, messageMetadata: { status, usage, object: ending.object } }];
    }
    const messageMetadata = { status, usage };
    if (ending.status === "paused") {
      return [...waitsOf(ending), { type: "finish", finishReason: "tool-calls", messageMetadata }];
    }
    // An `abort` part would not do for a cancel: the client takes no notice of it.
    return [
      { type: "message-metadata", messageMetadata },
      { type: "data-hookline-error", data: { runId, ...ending.problem } },
      { type: "error", errorText: ending.problem.message },
    ];
  }

  return {
    begin: () => send({ type: "start", messageId, messageMetadata: { runId, threadId, status: "running" } }),
    stepStart() {
      unmarked.clear();
      return startStep();
    },
    stepEnd: () => write({ type: "finish-step" }),
    blockStart: ({ kind, id }) => startPart({ type: `${kind}-start`, id }),
    blockDelta: ({ kind, id }, delta) => write({ type: `${kind}-delta`, id, delta }),
    blockEnd: ({ kind, id }) => write({ type: `${kind}-end`, id }),
    callStart(call) {
      ids.set(call.callId, shownCallId(agent, runId, call));
      return startPart({ type: "tool-input-start", toolCallId: idOf(call.callId), toolName: call.name, ...ON_SERVER });
    },
    callDelta: (callId, inputTextDelta) =>
      write({ type: "tool-input-delta", toolCallId: idOf(callId), inputTextDelta }),
    callInput: (call, input) => write(inputOf(call, input)),
    // The input is sent again, because the one to approve or to run is what hooks have made of the model's.
    callApproval: (approval) =>
      write(inputOf(approval, approval.input), {
        type: "data-hookline-approval",
        id: approval.approvalId,
        data: approval,
      }),
    callRequest: (request) => write(inputOf(request, request.input)),
    callResult(result) {
      if (keepsResults && held.get(result.callId)?.result) return "";
      unmarked.delete(result.callId);
      return write(...resultChunks(result));
    },
    // A response can build only one message, so the user's goes inside it.
    joined: (item) => write({ type: "data-hookline-joined", id: item.id, data: userMessageOf(item, options.urlOf) }),
    custom: (name, value) => write({ type: `data-${name}`, data: value }),
    discard: mayResume ? discard : undefined,
    end(ending) {
      const marks = "problem" in ending ? [] : [...unmarked.values()].map((result) => ({ ...result, ...ON_SERVER }));
      return send(...marks, ...lastChunks(ending)) + DONE;
    },
  };
}

function isAmong(entries: readonly { approvalId: string }[], approvalId: string): boolean {
  return entries.some((entry) => entry.approvalId === approvalId);
}

import { readWireCallId } from "../../../runtime/run/ids.ts";
import type { ToolRequest } from "../../../schema/events.ts";
import type { Usage } from "../../../schema/usage.ts";
import type { Block } from "../narrator.ts";
import { openAiError } from "./errors.ts";
import { type Close, type Exchange, namedEvent, type Speaker, secondsOf } from "./exchange.ts";
import { outputItemId, REFUSAL_BLOCK, responseId } from "./responses-ids.ts";
import type { ResponsesRequest } from "./responses-request.ts";

const INCOMPLETE: Partial<Record<Close["stop"], string>> = { length: "max_output_tokens", filtered: "content_filter" };

export function responsesSpeaker({ id, handle: { run } }: Exchange, request: ResponsesRequest): Speaker {
  const head = {
    id: responseId(id),
    object: "response",
    created_at: secondsOf(run.createdAt),
    model: request.model ?? run.agent,
    status: "in_progress",
    error: null,
    incomplete_details: null,
    output: [],
    usage: null,
    // The protocol repeats these from the request, and some clients demand them.
    instructions: request.instructions ?? null,
    previous_response_id: request.previous_response_id ?? null,
    tools: request.tools ?? [],
    tool_choice: request.tool_choice ?? "auto",
    parallel_tool_calls: request.parallel_tool_calls ?? true,
    temperature: request.temperature ?? null,
    top_p: request.top_p ?? null,
    text: request.text ?? { format: { type: "text" } },
    metadata: {},
  };
  return {
    errorForm: openAiError,
    whole(said, close) {
      const { refusal, calls } = close;
      const blocks = said.map((block) => itemOf(run.id, block, block.text));
      const refusals = refusal === undefined ? [] : [itemOf(run.id, REFUSAL, refusal)];
      return finished(head, [...blocks, ...refusals, ...calls.map((call) => callOf(run.id, call))], close);
    },
    voice: () => eventVoice(run.id, head),
  };
}

function finished(head: object, output: readonly object[], { stop, usage }: Close) {
  const reason = INCOMPLETE[stop];
  const status = reason ? "incomplete" : "completed";
  return { ...head, status, incomplete_details: reason ? { reason } : null, output, usage: usageOf(usage) };
}

function usageOf({
  inputTokens = 0,
  outputTokens = 0,
  cachedInputTokens = 0,
  reasoningTokens = 0,
}: Partial<Usage> = {}) {
  return {
    input_tokens: inputTokens,
    input_tokens_details: { cached_tokens: cachedInputTokens },
    output_tokens: outputTokens,
    output_tokens_details: { reasoning_tokens: reasoningTokens },
    total_tokens: inputTokens + outputTokens,
  };
}

/** What becomes an item with one part. */
type Piece = Block | typeof REFUSAL;

const REFUSAL = { kind: "refusal", id: REFUSAL_BLOCK } as const;

/** For each kind of piece: the events of its part and of its text, and what those call the part's index and the text. */
const WORDS = {
  text: { part: "content_part", text: "output_text", index: "content_index", key: "text" },
  refusal: { part: "content_part", text: "refusal", index: "content_index", key: "refusal" },
  reasoning: { part: "reasoning_summary_part", text: "reasoning_summary_text", index: "summary_index", key: "text" },
} as const;

function partOf({ kind }: Piece, text: string): object {
  if (kind === "text") return { type: "output_text", text, annotations: [], logprobs: [] };
  return kind === "refusal" ? { type: "refusal", refusal: text } : { type: "summary_text", text };
}

/** With no text, the item has only begun. */
function itemOf(runId: string, piece: Piece, text?: string) {
  const parts = text === undefined ? [] : [partOf(piece, text)];
  if (piece.kind === "reasoning") return { id: outputItemId("rs", runId, piece.id), type: "reasoning", summary: parts };
  const status = text === undefined ? "in_progress" : "completed";
  return { id: outputItemId("msg", runId, piece.id), type: "message", role: "assistant", status, content: parts };
}

function callOf(runId: string, { callId, name, input }: ToolRequest) {
  const id = outputItemId("fc", runId, readWireCallId(callId)?.callId ?? "");
  return { id, type: "function_call", status: "completed", call_id: callId, name, arguments: JSON.stringify(input) };
}

function eventVoice(runId: string, head: object): ReturnType<Speaker["voice"]> {
  const output: object[] = [];
  let sequence = 0;
  /** The open item's text so far, and the fields by which an event names its part. */
  let text = "";
  let place = {};

  const event = (type: string, fields: object) => namedEvent(type, { sequence_number: sequence++, ...fields });
  const itemEvent = (type: string, fields: object) =>
    event(`response.${type}`, { output_index: output.length, ...fields });
  function endItem(item: object): string {
    const done = itemEvent("output_item.done", { item });
    output.push(item);
    return done;
  }

  function blockStart(piece: Piece): string {
    const item = itemOf(runId, piece);
    const { part, index } = WORDS[piece.kind];
    text = "";
    place = { item_id: item.id, [index]: 0, ...(piece.kind === "text" && { logprobs: [] }) };
    return itemEvent("output_item.added", { item }) + itemEvent(`${part}.added`, { ...place, part: partOf(piece, "") });
  }

  function blockDelta({ kind }: Piece, delta: string): string {
    text += delta;
    return itemEvent(`${WORDS[kind].text}.delta`, { ...place, delta });
  }

  function blockEnd(piece: Piece): string {
    const words = WORDS[piece.kind];
    return (
      itemEvent(`${words.text}.done`, { ...place, [words.key]: text }) +
      itemEvent(`${words.part}.done`, { ...place, part: partOf(piece, text) }) +
      endItem(itemOf(runId, piece, text))
    );
  }

  function call(request: ToolRequest): string {
    const item = callOf(runId, request);
    const { id: item_id, name, arguments: whole } = item;
    return (
      itemEvent("output_item.added", { item: { ...item, status: "in_progress", arguments: "" } }) +
      itemEvent("function_call_arguments.delta", { item_id, delta: whole }) +
      itemEvent("function_call_arguments.done", { item_id, name, arguments: whole }) +
      endItem(item)
    );
  }

  return {
    begin: () => event("response.created", { response: head }) + event("response.in_progress", { response: head }),
    blockStart,
    blockDelta,
    blockEnd,
    close(close) {
      const { refusal, calls } = close;
      const refused = refusal ? blockStart(REFUSAL) + blockDelta(REFUSAL, refusal) + blockEnd(REFUSAL) : "";
      const called = calls.map(call).join("");
      const response = finished(head, output, close);
      return refused + called + event(`response.${response.status}`, { response });
    },
    // OpenAI's own clients throw only at an `error` key, and others look only for `response.failed`.
    fail(failure) {
      const { code, message } = failure;
      const response = { ...head, status: "failed", error: { code, message }, output };
      return (
        event("error", { code, message, param: null, ...openAiError(failure) }) + event("response.failed", { response })
      );
    },
  };
}

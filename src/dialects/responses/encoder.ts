import type { ToolRequest } from "../../schema/events.ts";
import { readWireCallId } from "../../schema/ids.ts";
import { NO_USAGE, type Usage } from "../../schema/usage.ts";
import {
  namedEvent,
  type ResponseEncoder,
  type ResponseFinish,
  type ResponseHead,
  secondsOf,
  type TextBlock,
} from "../encoder.ts";
import { openAiError } from "../errors.ts";
import { writeUsage } from "../openai/wire.ts";
import type { Fields } from "../wire.ts";
import type { ResponsesRequest } from "./parser.ts";
import { INCOMPLETE_REASONS } from "./wire.ts";

// Encodes a run as a response, whole or streamed.

// The ids of a response and of its items name their run, since a later request may send nothing else of it.

const RUN = "run_[0-9A-Za-z]{22}";
const RESPONSE_ID = new RegExp(`^resp_(${RUN})(?:_[0-9A-Za-z]{9})?$`);
const ITEM_ID = new RegExp(`^(msg|fc|rs)_(${RUN})_(\\w+)$`);

const responseId = (exchangeId: string): string => `resp_${exchangeId}`;

export const runOfResponse = (id: string): string | undefined => RESPONSE_ID.exec(id)?.[1];

/** `local` is the id of a block or of a call. */
const outputItemId = (prefix: "msg" | "fc" | "rs", runId: string, local: string): string =>
  `${prefix}_${runId}_${local}`;

export function readOutputItemId(id: string): { prefix: string; runId: string; local: string } | undefined {
  const [, prefix, runId, local] = ITEM_ID.exec(id) ?? [];
  return prefix && runId && local ? { prefix, runId, local } : undefined;
}

/** Stands for a block's id in that of the message which says that a hook blocked the run. */
export const REFUSAL_BLOCK = "refusal";

/** The id of the block that stands for a finished run's `output`, which a hook may have rewritten. */
export const OUTPUT_BLOCK = "output";

export function responsesEncoder({ id, run }: ResponseHead, request: ResponsesRequest): ResponseEncoder {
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
    whole(blocks, finish) {
      const { refusal, calls } = finish;
      const items = blocks.map((block) => itemOf(run.id, block, block.text));
      const refusals = refusal === undefined ? [] : [itemOf(run.id, REFUSAL, refusal)];
      return finished(head, [...items, ...refusals, ...calls.map((call) => callOf(run.id, call))], finish);
    },
    streamed: () => streamEncoder(run.id, head),
  };
}

function finished(head: object, output: readonly object[], { reason: finishReason, usage }: ResponseFinish) {
  const reason = INCOMPLETE_REASONS[finishReason];
  const status = reason ? "incomplete" : "completed";
  return { ...head, status, incomplete_details: reason ? { reason } : null, output, usage: usageOf(usage) };
}

/** Clients demand the details, so a count that is not known is 0. */
function usageOf(usage: Usage = NO_USAGE): Fields {
  const { cachedInputTokens = 0, reasoningTokens = 0 } = usage;
  return writeUsage({ ...usage, cachedInputTokens, reasoningTokens }, "input", "output");
}

/** What becomes an item with one part. */
type Piece = TextBlock | typeof REFUSAL;

const REFUSAL = { kind: "refusal", id: REFUSAL_BLOCK } as const;

/**
 * For each kind of piece: the events of its part and of its text, and what those call the part's index and the text.
 */
const EVENT_NAMES = {
  text: { part: "content_part", text: "output_text", index: "content_index", key: "text" },
  refusal: { part: "content_part", text: "refusal", index: "content_index", key: "refusal" },
  reasoning: { part: "reasoning_summary_part", text: "reasoning_summary_text", index: "summary_index", key: "text" },
} as const;

function contentPart({ kind }: Piece, text: string): object {
  if (kind === "text") return { type: "output_text", text, annotations: [], logprobs: [] };
  return kind === "refusal" ? { type: "refusal", refusal: text } : { type: "summary_text", text };
}

/** With no text, the item has only begun. */
function itemOf(runId: string, piece: Piece, text?: string) {
  const parts = text === undefined ? [] : [contentPart(piece, text)];
  if (piece.kind === "reasoning") return { id: outputItemId("rs", runId, piece.id), type: "reasoning", summary: parts };
  const status = text === undefined ? "in_progress" : "completed";
  return { id: outputItemId("msg", runId, piece.id), type: "message", role: "assistant", status, content: parts };
}

function callOf(runId: string, { callId, name, input }: ToolRequest) {
  const id = outputItemId("fc", runId, readWireCallId(callId)?.callId ?? "");
  return { id, type: "function_call", status: "completed", call_id: callId, name, arguments: JSON.stringify(input) };
}

/** The protocol repeats a text four times after its deltas. A longer one than this is written as JSON only once. */
const LONG_TEXT = 65_536;
const STAND_IN = /("[\da-f-]{36}")/;

function streamEncoder(runId: string, head: object): ReturnType<ResponseEncoder["streamed"]> {
  const output: object[] = [];
  let sequence = 0;
  /** The open item's text so far, and the fields by which an event names its part. */
  let text = "";
  let place = {};

  /** The JSON of each long text, by that of the random word which stands for it in the events that repeat it. */
  let longTexts: Map<string, string> | undefined;

  function event(type: string, fields: object): string {
    const frame = namedEvent(type, { sequence_number: sequence++, ...fields });
    if (!longTexts || type.endsWith(".delta")) return frame;
    return frame.split(STAND_IN).reduce((whole, piece) => whole + (longTexts?.get(piece) ?? piece));
  }

  const itemEvent = (type: string, fields: object) =>
    event(`response.${type}`, { output_index: output.length, ...fields });
  function endItem(item: object): string {
    const done = itemEvent("output_item.done", { item });
    output.push(item);
    return done;
  }

  function blockStart(piece: Piece): string {
    const item = itemOf(runId, piece);
    const { part, index } = EVENT_NAMES[piece.kind];
    text = "";
    place = { item_id: item.id, [index]: 0, ...(piece.kind === "text" && { logprobs: [] }) };
    return (
      itemEvent("output_item.added", { item }) + itemEvent(`${part}.added`, { ...place, part: contentPart(piece, "") })
    );
  }

  function blockDelta({ kind }: Piece, delta: string): string {
    text += delta;
    return itemEvent(`${EVENT_NAMES[kind].text}.delta`, { ...place, delta });
  }

  function blockEnd(piece: Piece): string {
    const names = EVENT_NAMES[piece.kind];
    if (text.length > LONG_TEXT) {
      const standIn = crypto.randomUUID();
      longTexts = (longTexts ?? new Map()).set(`"${standIn}"`, JSON.stringify(text));
      text = standIn;
    }
    return (
      itemEvent(`${names.text}.done`, { ...place, [names.key]: text }) +
      itemEvent(`${names.part}.done`, { ...place, part: contentPart(piece, text) }) +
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
    close(finish) {
      const { refusal, calls } = finish;
      const refused = refusal ? blockStart(REFUSAL) + blockDelta(REFUSAL, refusal) + blockEnd(REFUSAL) : "";
      const called = calls.map(call).join("");
      const response = finished(head, output, finish);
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

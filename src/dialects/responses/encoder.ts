import type { ToolRequest } from "../../schema/events.ts";
import { readWireCallId } from "../../schema/ids.ts";
import { NO_USAGE, type Usage } from "../../schema/usage.ts";
import { mapInSteps } from "../../util/pace.ts";
import {
  endsAsStated,
  namedEvent,
  type ResponseEncoder,
  type ResponseFinish,
  type ResponseHead,
  type ResponseStream,
  secondsOf,
  type TextBlock,
  writePieces,
} from "../encoder.ts";
import { openAiError } from "../error-forms.ts";
import { requestedPart, writeUsage } from "../openai/wire.ts";
import { asFields, asText, type Fields } from "../wire.ts";
import type { ResponsesRequest } from "./parser.ts";
import {
  ECHOED,
  INCOMPLETE_REASONS,
  listOfPart,
  RESPONSES,
  readIncompleteReason,
  textKeyOf,
  toCallItem,
  toolListsOf,
} from "./wire.ts";

// Encodes a run as a response, whole or streamed.

// The ids of a response and of its items name their run, since a later request may send nothing else of it.

const RUN = "run_[0-9A-Za-z]{22}";
const RESPONSE_ID = new RegExp(`^resp_(${RUN})(?:_([0-9A-Za-z]{9}))?$`);
const ITEM_ID = new RegExp(`^(msg|fc|rs)_(${RUN})_(\\w+)$`);

const responseId = (exchangeId: string): string => `resp_${exchangeId}`;

export const runOfResponse = (id: string): string | undefined => RESPONSE_ID.exec(id)?.[1];

/** The last call that a response's request answered. It is empty for a run's first response. */
export const callBeforeResponse = (id: string): string => RESPONSE_ID.exec(id)?.[2] ?? "";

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
  const callOf = callWriter(run.id, request);
  /** The provider's own fields, but for those that repeat the request. */
  function headWith(fields: Fields | undefined): Fields {
    if (!fields) return head;
    const echoed = ECHOED.filter((key) => request[key] != null).map((key) => [key, request[key]]);
    // A later request may name a stored response, and then only hookline can find it.
    return {
      ...head,
      ...Object.fromEntries(echoed),
      ...fields,
      ...(request.store !== false && { id: head.id }),
      output: [],
    };
  }
  return {
    errorForm: openAiError,
    *whole(pieces, finish) {
      const stream = streamEncoder(run.id, headWith, callOf, false);
      yield* mapInSteps(pieces, (piece) => writePieces(stream, [piece]));
      stream.close(finish);
      return stream.response(finish);
    },
    streamed: () => streamEncoder(run.id, headWith, callOf, true),
  };
}

function finished(head: Fields, output: readonly object[], finish: ResponseFinish): Fields {
  const { usage, native } = finish;
  const { status, incomplete_details: details } = native?.end ?? {};
  const stated = status === "incomplete" ? readIncompleteReason(asFields(details).reason) : "stop";
  const reason = INCOMPLETE_REASONS[finish.reason];
  const ending = { status: reason ? "incomplete" : "completed", incomplete_details: reason ? { reason } : null };
  return {
    ...head,
    ...(!(status && endsAsStated(finish, stated)) && ending),
    output,
    usage: native?.end.usage ?? usageOf(usage),
  };
}

/** Clients demand the details, so a count that is not known is 0. */
function usageOf(usage: Usage = NO_USAGE): Fields {
  const { cachedInputTokens = 0, reasoningTokens = 0 } = usage;
  return writeUsage({ ...usage, cachedInputTokens, reasoningTokens }, "input", "output");
}

const REFUSAL: TextBlock = { kind: "text", id: REFUSAL_BLOCK, fields: { type: "refusal", refusal: "" } };

/** The names of the events of each kind of part's text. */
const TEXT_EVENTS: Partial<Record<string, string>> = {
  refusal: "refusal",
  summary_text: "reasoning_summary_text",
  reasoning_text: "reasoning_text",
};

function partOf({ kind, fields }: TextBlock, text: string): Fields {
  if (!fields)
    return kind === "text"
      ? { type: "output_text", text, annotations: [], logprobs: [] }
      : { type: "summary_text", text };
  const key = textKeyOf(fields);
  return key in fields || text !== "" ? { ...fields, [key]: text } : fields;
}

/** The item for a block that has none of its provider's. */
function itemOf(runId: string, { kind, id }: TextBlock, status: string): Fields {
  if (kind === "reasoning") return { id: outputItemId("rs", runId, id), type: "reasoning", summary: [] };
  return { id: outputItemId("msg", runId, id), type: "message", role: "assistant", status, content: [] };
}

/** Gives a function that writes a call as its provider did, or else as the kind of tool that the request declared. */
function callWriter(runId: string, request: ResponsesRequest): (call: ToolRequest) => Fields {
  function declared(tools: readonly unknown[], name: string, namespace?: unknown): Fields | undefined {
    for (const tool of tools.map(asFields)) {
      const found = Array.isArray(tool.tools) ? declared(tool.tools, name, tool.name) : undefined;
      if (found || (tool.name === name && tool.type !== "namespace"))
        return found ?? { type: tool.type === "custom" ? "custom_tool_call" : "function_call", namespace };
    }
    return undefined;
  }
  let tools: unknown[] | undefined;
  return (call) => {
    const id = outputItemId("fc", runId, readWireCallId(call.callId)?.callId ?? "");
    tools ??= toolListsOf(request).flatMap((list) => list.tools);
    const fields = { id, type: "function_call", status: "completed", ...(!call.native && declared(tools, call.name)) };
    return { ...toCallItem(requestedPart(RESPONSES, call, fields)), call_id: call.callId };
  };
}

/** For the kinds of call whose input is streamed: the key of that, and the name of its events. */
const STREAMED_INPUTS: Partial<Record<string, [key: string, event: string]>> = {
  function_call: ["arguments", "function_call_arguments"],
  custom_tool_call: ["input", "custom_tool_call_input"],
};

/** The protocol repeats a text four times after its deltas. A longer one than this is written as JSON only once. */
const LONG_TEXT = 65_536;
const STAND_IN = /("[\da-f-]{36}")/;

/** Without `isStream` it only gathers the output, for `response`. */
function streamEncoder(
  runId: string,
  headWith: (fields: Fields | undefined) => Fields,
  callOf: (call: ToolRequest) => Fields,
  isStream: boolean,
): ResponseStream & { response(finish: ResponseFinish): Fields } {
  const output: object[] = [];
  let head = headWith(undefined);
  let sequence = 0;
  /** The open item, with its parts so far. `owner` is the block that it was made for, if it is not the provider's. */
  let item: { fields: Fields; summary: Fields[]; content: Fields[]; owner?: TextBlock } | undefined;
  /** The open part's text so far, the fields by which an event names it, and the name of its text's events. */
  let text = "";
  let place = {};
  let textEvent = "";

  /** The JSON of each long text, by that of the random word which stands for it in the events that repeat it. */
  let longTexts: Map<string, string> | undefined;

  function event(type: string, fields: object): string {
    if (!isStream) return "";
    const frame = namedEvent(type, { sequence_number: sequence++, ...fields });
    if (!longTexts || type.endsWith(".delta")) return frame;
    return frame.split(STAND_IN).reduce((whole, piece) => whole + (longTexts?.get(piece) ?? piece));
  }

  const itemEvent = (type: string, fields: object) =>
    event(`response.${type}`, { output_index: output.length, ...fields });
  const partEvent = (part: Fields) => (listOfPart(part) === "summary" ? "reasoning_summary_part" : "content_part");

  function itemStart(fields: Fields, owner?: TextBlock): string {
    const ended = endOpenItem();
    item = { fields, summary: [], content: [], owner };
    return ended + itemEvent("output_item.added", { item: fields });
  }

  /** A hook may have suppressed either end of an item. */
  function itemEnd(fields: Fields): string {
    const started = item ? "" : itemStart(fields);
    const { summary = [], content = [] } = item ?? {};
    const whole = { ...fields, ...(summary.length > 0 && { summary }), ...(content.length > 0 && { content }) };
    const done = itemEvent("output_item.done", { item: whole });
    output.push(whole);
    item = undefined;
    return started + done;
  }

  const endOpenItem = (): string => (item ? itemEnd(item.fields) : "");

  function blockStart(block: TextBlock): string {
    const fits = item?.fields.type === (block.kind === "text" ? "message" : "reasoning") && block !== REFUSAL;
    const started = fits ? "" : itemStart(itemOf(runId, block, "in_progress"), block);
    const part = partOf(block, "");
    const list = listOfPart(part);
    text = "";
    textEvent = TEXT_EVENTS[asText(part.type)] ?? "output_text";
    place = {
      item_id: item?.fields.id,
      [`${list}_index`]: item?.[list].length,
      ...(textEvent === "output_text" && { logprobs: [] }),
    };
    return (
      started +
      itemEvent(`${partEvent(part)}.added`, { ...place, part: part.annotations ? { ...part, annotations: [] } : part })
    );
  }

  function blockDelta(_: TextBlock, delta: string): string {
    text += delta;
    return itemEvent(`${textEvent}.delta`, { ...place, delta });
  }

  function blockEnd(block: TextBlock): string {
    if (isStream && text.length > LONG_TEXT) {
      const standIn = crypto.randomUUID();
      longTexts = (longTexts ?? new Map()).set(`"${standIn}"`, JSON.stringify(text));
      text = standIn;
    }
    const part = partOf(block, text);
    item?.[listOfPart(part)].push(part);
    const notes = (Array.isArray(part.annotations) ? part.annotations : []).map((annotation, annotation_index) =>
      itemEvent("output_text.annotation.added", { ...place, annotation_index, annotation }),
    );
    return (
      notes.join("") +
      itemEvent(`${textEvent}.done`, { ...place, [textKeyOf(part)]: text }) +
      itemEvent(`${partEvent(part)}.done`, { ...place, part }) +
      (item?.owner ? itemEnd(itemOf(runId, item.owner, "completed")) : "")
    );
  }

  function call(request: ToolRequest): string {
    const whole = callOf(request);
    const [key, name] = STREAMED_INPUTS[asText(whole.type)] ?? [];
    if (!key) return endOpenItem() + itemEnd(whole);
    const { id: item_id, [key]: input } = whole;
    return (
      itemStart({ ...whole, ...("status" in whole && { status: "in_progress" }), [key]: "" }) +
      itemEvent(`${name}.delta`, { item_id, delta: input }) +
      itemEvent(`${name}.done`, { item_id, name: whole.name, [key]: input }) +
      itemEnd(whole)
    );
  }

  const response = (finish: ResponseFinish) =>
    finished(finish.native ? headWith(finish.native.end) : head, output, finish);

  return {
    begin(fields) {
      head = headWith(fields);
      return event("response.created", { response: head }) + event("response.in_progress", { response: head });
    },
    itemStart: (fields) => itemStart(fields),
    itemEnd,
    blockStart,
    blockDelta,
    blockEnd,
    call,
    response,
    close(finish) {
      const { refusal } = finish;
      const rest =
        endOpenItem() + (refusal ? blockStart(REFUSAL) + blockDelta(REFUSAL, refusal) + blockEnd(REFUSAL) : "");
      const whole = response(finish);
      return (
        rest + event(whole.status === "incomplete" ? "response.incomplete" : "response.completed", { response: whole })
      );
    },
    // OpenAI's own clients throw only at an `error` key, and others look only for `response.failed`.
    fail(failure) {
      const { code, message } = failure;
      const failed = { ...head, status: "failed", error: { code, message }, output };
      return (
        event("error", { code, message, param: null, ...openAiError(failure) }) +
        event("response.failed", { response: failed })
      );
    },
  };
}

// OpenAI's Responses, as the provider speaks it.

import { noise } from "../secrets.ts";
import { type Cut, hexId, type Json, mixedId, openaiError, type Wire } from "./wire.ts";

const ID_PREFIXES: Record<string, string> = {
  message: "msg",
  reasoning: "rs",
  function_call: "fc",
  custom_tool_call: "ctc",
};

/** The field that each kind of call streams, and the name of its events. */
const CALL_TEXT: Record<string, [field: string, event: string]> = {
  function_call: ["arguments", "function_call_arguments"],
  custom_tool_call: ["input", "custom_tool_call_input"],
  mcp_call: ["arguments", "mcp_call_arguments"],
  code_interpreter_call: ["code", "code_interpreter_call_code"],
};

/** What a hosted tool reports between `in_progress` and `completed`. */
const HOSTED_STAGES: Record<string, string[]> = {
  web_search_call: ["searching"],
  file_search_call: ["searching"],
  code_interpreter_call: ["interpreting"],
  image_generation_call: ["generating"],
  mcp_call: [],
  mcp_list_tools: [],
};

/** Encrypted content ends in a digest of its start, which in turn follows from the item's id. */
const seal = (start: string) => `${start}${noise(120, start)}==`;
const startOf = (id: string) => `gAAAAAB${noise(33, id)}`;

/** An item with encrypted content. Any mock takes it back; any other content, only the mock that gave it. */
export function reasoning(...summaries: string[]): Json {
  const id = hexId("rs", summaries);
  const summary = summaries.map((text) => ({ type: "summary_text", text }));
  return { id, type: "reasoning", summary, encrypted_content: seal(startOf(id)) };
}

export function outputMessage(text: string, fields: object = {}): Json {
  const content = [{ type: "output_text", annotations: [], logprobs: [], text }];
  return { id: hexId("msg", text), type: "message", status: "completed", role: "assistant", content, ...fields };
}

export function functionCall(name: string, input: object, fields: object = {}): Json {
  const ids = { id: hexId("fc", [name, input]), call_id: mixedId("call_", [name, input]) };
  return { ...ids, type: "function_call", status: "completed", name, arguments: JSON.stringify(input), ...fields };
}

export function customToolCall(name: string, input: string, fields: object = {}): Json {
  const ids = { id: hexId("ctc", [name, input]), call_id: mixedId("call_", [name, input]) };
  return { ...ids, type: "custom_tool_call", status: "completed", name, input, ...fields };
}

/** A Response with these items. */
export function response(output: Json[], fields: object = {}): Json {
  return {
    id: hexId("resp", output),
    object: "response",
    created_at: 1_790_000_000,
    status: "completed",
    error: null,
    incomplete_details: null,
    output,
    usage: {
      input_tokens: 2360,
      input_tokens_details: { cached_tokens: 2048 },
      output_tokens: 70,
      output_tokens_details: { reasoning_tokens: 64 },
      total_tokens: 2430,
    },
    ...fields,
  };
}

/** The events of one part of an item's content or summary. */
function* partEvents(part: Json, cut: Cut): Iterable<Json> {
  const inSummary = part.type === "summary_text";
  const holder = inSummary ? "reasoning_summary_part" : "content_part";
  const name = inSummary ? "reasoning_summary_text" : part.type;
  const field = part.type === "refusal" ? "refusal" : "text";
  const logprobs = part.type === "output_text" ? [] : undefined;
  yield { type: `${holder}.added`, part: { ...part, [field]: "", annotations: part.annotations && [] } };
  for (const delta of cut(part[field])) yield { type: `${name}.delta`, delta, logprobs };
  for (const [annotation_index, annotation] of (part.annotations ?? []).entries()) {
    yield { type: "output_text.annotation.added", annotation_index, annotation };
  }
  yield { type: `${name}.done`, [field]: part[field], logprobs };
  yield { type: `${holder}.done`, part };
}

/** The events between an item's `added` and its `done`. */
function* innerEvents(item: Json, cut: Cut): Iterable<Json> {
  const [call, stages] = [CALL_TEXT[item.type], HOSTED_STAGES[item.type]];
  if (stages) yield { type: `${item.type}.in_progress` };
  if (call) {
    const [field, name] = call;
    for (const delta of cut(item[field] ?? "")) yield { type: `${name}.delta`, delta };
    yield { type: `${name}.done`, [field]: item[field], name: item.type === "function_call" ? item.name : undefined };
  }
  if (stages) for (const stage of [...stages, "completed"]) yield { type: `${item.type}.${stage}` };
  if (item.type !== "message" && item.type !== "reasoning") return;
  for (const list of ["summary", "content"]) {
    for (const [index, part] of (item[list] ?? []).entries()) {
      for (const event of partEvents(part, cut)) yield { ...event, [`${list}_index`]: index };
    }
  }
}

/** An item as it is first announced. */
function begun(item: Json): Json {
  const start = { ...item, status: item.status && "in_progress" };
  const call = CALL_TEXT[item.type];
  if (call) return { ...start, [call[0]]: "" };
  if (item.type === "message") return { ...start, content: [] };
  if (item.type === "web_search_call") return { ...start, action: undefined };
  if (item.type !== "reasoning") return start;
  return { ...start, summary: [], content: item.content && [], encrypted_content: undefined };
}

function* events(whole: Json, cut: Cut): Iterable<Json> {
  const empty = { ...whole, status: "in_progress", error: null, incomplete_details: null, output: [], usage: null };
  yield { type: "created", response: empty };
  yield { type: "in_progress", response: empty };
  for (const [output_index, item] of whole.output.entries()) {
    yield { type: "output_item.added", output_index, item: begun(item) };
    for (const event of innerEvents(item, cut)) yield { ...event, item_id: item.id, output_index };
    yield { type: "output_item.done", output_index, item };
  }
  yield { type: whole.status, response: whole };
}

function* reasoningFaults(item: Json, given: Json[], stored: boolean): Iterable<string> {
  const { id, encrypted_content: content } = item;
  const earlier = given.flatMap((whole) => whole.output ?? []).filter((old) => !id || old.id === id);
  if (!item.summary) yield "Missing required parameter: 'summary'.";
  if (!content) {
    if (!stored || !earlier.length) yield `Item with id '${id}' not found.`;
  } else if (content !== seal(id ? startOf(id) : content.slice(0, startOf("").length))) {
    if (!earlier.some((old) => old.encrypted_content === content)) yield "The encrypted content could not be verified.";
  }
}

function* itemFaults(item: Json, input: Json[], given: Json[]): Iterable<string> {
  const prefix = ID_PREFIXES[item.type];
  if (item.call_id?.length > 64 || item.id?.length > 64) yield "Expected an id with maximum length 64.";
  if (!item.id) return;
  if (prefix && !item.id.startsWith(prefix))
    yield `Invalid id '${item.id}'. Expected one that begins with '${prefix}'.`;
  if (input.find((other) => other.id === item.id) !== item) yield `Duplicate item found with id ${item.id}.`;
  for (const { output = [] } of given) {
    const before = output[output.findIndex((old: Json) => old.id === item.id) - 1];
    if (before?.type === "reasoning" && !input.some((other) => other.id === before.id)) {
      yield `Item '${item.id}' was provided without its required 'reasoning' item: '${before.id}'.`;
    }
  }
}

function* pairingFaults(input: Json[]): Iterable<string> {
  for (const kind of ["function_call", "custom_tool_call"]) {
    const open = new Set<string>();
    for (const { type, call_id } of input) {
      if (type === kind) open.add(call_id);
      if (type === `${kind}_output` && !open.delete(call_id)) yield `No tool call found for output ${call_id}.`;
    }
    for (const id of open) yield `No tool output found for call ${id}.`;
  }
}

export const responses: Wire = {
  error: openaiError,
  stream: (whole, cut) =>
    Array.from(events(whole, cut), (event, at) => ({ ...event, type: `response.${event.type}`, sequence_number: at })),
  *faults(body, given) {
    if (!body.model) yield "Missing required parameter: 'model'.";
    if (body.previous_response_id) yield `Previous response with id '${body.previous_response_id}' not found.`;
    if (body.stream_options && !body.stream) yield "'stream_options' is only allowed when 'stream' is enabled.";
    const input: Json[] = Array.isArray(body.input) ? body.input : [];
    for (const [index, item] of input.entries()) {
      const faults = [...itemFaults(item, input, given)];
      if (item.type === "reasoning") faults.push(...reasoningFaults(item, given, body.store !== false));
      for (const fault of faults) yield `input[${index}]: ${fault}`;
    }
    yield* pairingFaults(input);
  },
};

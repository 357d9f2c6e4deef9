import { finishEvent } from "../dialects/decoder.ts";
import type { ToolMessage } from "../dialects/fit/turns.ts";
import { fileKind, type MessageFile } from "../schema/files.ts";
import { isRecord, type Json, type JsonObject, jsonText, parseJson } from "../schema/json.ts";
import { sleep } from "../util/async.ts";
import { base64ToText } from "../util/encoding.ts";
import { inSlices, type Steps } from "../util/pace.ts";
import type { ModelEvent, ModelRequest, ToolSpec } from "./model.ts";

const READING_DELAY_MS = 40;
const MAX_ANSWER_MS = 2000;
const MAX_DELTAS = 200;
/** A word, or a piece of a long one: like a real model, it splits a pasted key over several deltas. */
const TOKEN = /\s?\S{1,12}|\s/gu;

interface DemoCall {
  name: string;
  input: string;
}

export async function* demoReply(
  request: ModelRequest,
  delayMs: number | undefined,
): AsyncGenerator<ModelEvent[], void> {
  const { text, call } = await compose(request);
  const deltas = await inSlices(toDeltas(text), request.signal);
  const pause = delayMs ?? Math.min(READING_DELAY_MS, MAX_ANSWER_MS / deltas.length);
  for (const delta of deltas) {
    if (pause > 0) await sleep(pause, request.signal);
    request.signal.throwIfAborted();
    yield [{ type: "text", text: delta }];
  }
  const last: ModelEvent[] = [];
  if (call) last.push({ type: "call", name: call.name }, { type: "arguments", index: 0, text: call.input });
  const read = request.messages.reduce(
    (sum, message) => sum + (message.role === "tool" ? jsonText(message.output) : message.content).length,
    request.instructions.length,
  );
  const usage = { inputTokens: Math.ceil(read / 4), outputTokens: Math.ceil(text.length / 4) };
  yield [...last, finishEvent("stop", call ? 1 : 0, usage)];
}

async function compose(request: ModelRequest): Promise<{ text: string; call?: DemoCall }> {
  const { messages, tools, toolChoice, output, signal } = request;
  const turn = messages.findLastIndex((message) => message.role === "user");
  const user = messages[turn];
  const said = user?.role === "user" ? user.content : "";
  const results = messages.slice(turn + 1).filter((message) => message.role === "tool");
  const offered = tools.filter(({ name }) =>
    typeof toolChoice === "object" ? name === toolChoice.name : toolChoice !== "none",
  );
  const forced = (toolChoice === "required" || typeof toolChoice === "object") && offered[0];
  let call = forced || results.length === 0 ? await inSlices(chooseCall(said, offered), signal) : undefined;
  if (forced) call ??= { name: forced.name, input: await example(forced.parameters) };
  if (call) return { text: output ? "" : `Let me try the ${call.name} tool.\n`, call };
  if (output) {
    const texts = (user?.files ?? []).filter(({ mediaType }) => fileKind(mediaType) === "text");
    const all = [said, ...texts.map(({ data }) => base64ToText(data))].join("\n");
    return { text: await example(output.schema, await inSlices(readLabels(all), signal)) };
  }
  const notes = [...(user?.files ?? []).map(mention), ...results.map(report)].join("");
  return {
    text: `I am a demo model, so I can only repeat things. You said: ${said}\n${notes}Configure a real model for real answers.`,
  };
}

async function example(schema: JsonObject, labels: Labels = new Map()): Promise<string> {
  const value = (await import("./demo-value.ts")).demoValue(schema);
  return JSON.stringify(isRecord(value) ? { ...value, ...labelledValues(schema, labels) } : value);
}

function mention({ name, mediaType }: MessageFile): string {
  return `You attached ${name || "a file"} (${mediaType}).\n`;
}

function report({ name, status, output }: ToolMessage): string {
  return `The ${name} tool ${status === "ok" ? "returned" : `ended with status ${status}`}: ${jsonText(output)}\n`;
}

/** Prefers the tool that the message names last, with the arguments that it gives as JSON or as labels. */
function* chooseCall(said: string, tools: readonly ToolSpec[]): Steps<DemoCall | undefined> {
  if (tools.length === 0) return undefined;
  const start = said.indexOf("{");
  const places = new Map(tools.map(({ name }) => [name, -1]));
  yield* eachMatch(start < 0 ? said : said.slice(0, start), /[\w-]+/g, ({ 0: word, index }) => {
    if (places.has(word)) places.set(word, index);
  });
  const place = (tool: ToolSpec): number => places.get(tool.name) ?? -1;
  const named = tools.filter((tool) => place(tool) >= 0).sort((a, b) => place(b) - place(a));
  const input = said.slice(start, said.lastIndexOf("}") + 1);
  if (named[0] && isRecord(parseJson(input))) return { name: named[0].name, input };
  const labels = yield* readLabels(said);
  for (const { name, parameters } of named) {
    yield;
    const values = labelledValues(parameters, labels);
    const required = Array.isArray(parameters.required) ? parameters.required : [];
    const isWhole = required.length > 0 && required.every((key) => Object.hasOwn(values, String(key)));
    if (isWhole) return { name, input: JSON.stringify(values) };
  }
  const tool = [...named, ...tools].find(
    ({ parameters: { required } }) => !Array.isArray(required) || required.length === 0,
  );
  return tool && { name: tool.name, input: "{}" };
}

function* eachMatch(text: string, pattern: RegExp, take: (match: RegExpExecArray) => void): Steps<void> {
  let count = 0;
  for (const match of text.matchAll(pattern)) {
    take(match);
    if (++count % 1000 === 0) yield;
  }
}

/** Cuts a text between tokens, into `MAX_DELTAS` pieces at most. */
function* toDeltas(text: string): Steps<string[]> {
  let tokens = 0;
  yield* eachMatch(text, TOKEN, () => tokens++);
  const size = Math.ceil(tokens / MAX_DELTAS);
  const starts: number[] = [];
  let seen = 0;
  yield* eachMatch(text, TOKEN, ({ index }) => seen++ % size === 0 && starts.push(index));
  return starts.map((start, i) => text.slice(start, starts[i + 1]));
}

/** What a text gives as `name: value`, on lines or between commas, by the name in lower case. */
type Labels = Map<string, string>;

/** From the last character of a name to the end of its line, or to a comma. */
const LABELLED = /[\w-]:[^\S\n]+(?=\S)(.*?)(?=, |$)/gm;
const NAME = /[\w-]+$/;

function* readLabels(text: string): Steps<Labels> {
  const labels: Labels = new Map();
  yield* eachMatch(text, LABELLED, ({ 1: value = "", index }) => {
    const [name = ""] = NAME.exec(text.slice(Math.max(index - 63, 0), index + 1)) ?? [];
    if (value) labels.set(name.toLowerCase(), value.trim());
  });
  return labels;
}

/** The strings and numbers of an object's schema that have a label. One label gives one value, whatever its case. */
function labelledValues({ properties }: JsonObject, labels: Labels): JsonObject {
  const used = new Set<string>();
  const entries = Object.entries(isRecord(properties) ? properties : {}).flatMap(([name, node]): [string, Json][] => {
    const label = name.toLowerCase();
    const value = labels.get(label);
    if (value === undefined || !isRecord(node) || used.has(label)) return [];
    used.add(label);
    if (node.type === "string") return [[name, value]];
    const isNumber = (node.type === "number" || node.type === "integer") && Number.isFinite(Number(value));
    return isNumber ? [[name, Number(value)]] : [];
  });
  return Object.fromEntries(entries);
}

import { finishEvent } from "../dialects/decoder.ts";
import type { ToolMessage } from "../dialects/fit/turns.ts";
import { fileKind, type MessageFile } from "../schema/files.ts";
import { isRecord, type Json, type JsonObject, jsonText } from "../schema/json.ts";
import { sleep } from "../util/async.ts";
import { base64ToText } from "../util/encoding.ts";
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
  const deltas = cut(text);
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

async function compose({
  messages,
  tools,
  toolChoice,
  output,
}: ModelRequest): Promise<{ text: string; call?: DemoCall }> {
  const turn = messages.findLastIndex((message) => message.role === "user");
  const user = messages[turn];
  const said = user?.role === "user" ? user.content : "";
  const results = messages.slice(turn + 1).filter((message) => message.role === "tool");
  const offered = tools.filter(({ name }) =>
    typeof toolChoice === "object" ? name === toolChoice.name : toolChoice !== "none",
  );
  const forced = (toolChoice === "required" || typeof toolChoice === "object") && offered[0];
  let call = forced || results.length === 0 ? chooseCall(said, offered) : undefined;
  if (forced) call ??= { name: forced.name, input: await example(forced.parameters) };
  if (call) return { text: output ? "" : `Let me try the ${call.name} tool.\n`, call };
  if (output) {
    const texts = (user?.files ?? []).filter(({ mediaType }) => fileKind(mediaType) === "text");
    return { text: await example(output.schema, [said, ...texts.map(({ data }) => base64ToText(data))].join("\n")) };
  }
  const notes = [...(user?.files ?? []).map(mention), ...results.map(report)].join("");
  return {
    text: `I am a demo model, so I can only repeat things. You said: ${said}\n${notes}Configure a real model for real answers.`,
  };
}

async function example(schema: JsonObject, text = ""): Promise<string> {
  const value = (await import("./demo-value.ts")).demoValue(schema);
  return JSON.stringify(isRecord(value) ? { ...value, ...labelledValues(schema, text) } : value);
}

function mention({ name, mediaType }: MessageFile): string {
  return `You attached ${name || "a file"} (${mediaType}).\n`;
}

function report({ name, status, output }: ToolMessage): string {
  return `The ${name} tool ${status === "ok" ? "returned" : `ended with status ${status}`}: ${jsonText(output)}\n`;
}

function chooseCall(said: string, tools: readonly ToolSpec[]): DemoCall | undefined {
  const start = said.indexOf("{");
  const words = (start < 0 ? said : said.slice(0, start)).split(/[^\w-]+/);
  const place = (tool: ToolSpec): number => words.lastIndexOf(tool.name);
  const named = tools.filter((tool) => place(tool) >= 0).sort((a, b) => place(b) - place(a));
  const input = said.slice(start, said.lastIndexOf("}") + 1);
  if (named[0] && isJsonObject(input)) return { name: named[0].name, input };
  for (const { name, parameters } of named) {
    const values = labelledValues(parameters, said);
    const required = Array.isArray(parameters.required) ? parameters.required : [];
    const isWhole = required.length > 0 && required.every((key) => Object.hasOwn(values, String(key)));
    if (isWhole) return { name, input: JSON.stringify(values) };
  }
  const tool = [...named, ...tools].find(
    ({ parameters: { required } }) => !Array.isArray(required) || required.length === 0,
  );
  return tool && { name: tool.name, input: "{}" };
}

function isJsonObject(text: string): boolean {
  try {
    return isRecord(JSON.parse(text));
  } catch {
    return false;
  }
}

function cut(text: string): string[] {
  const tokens = text.match(TOKEN) ?? [];
  const size = Math.ceil(tokens.length / MAX_DELTAS) || 1;
  return Array.from({ length: Math.ceil(tokens.length / size) }, (_, i) =>
    tokens.slice(i * size, (i + 1) * size).join(""),
  );
}

const LABELLED = /([\w-]{1,64}):\s+(\S.*)/;

/** The strings and numbers of an object's schema that a text gives as `name: value`, on lines or between commas. */
function labelledValues({ properties }: JsonObject, text: string): JsonObject {
  const given = new Map<string, string>();
  for (const piece of text.split(/\n|, /)) {
    const [, name, value] = LABELLED.exec(piece) ?? [];
    if (name && value) given.set(name.toLowerCase(), value.trim());
  }
  const entries = Object.entries(isRecord(properties) ? properties : {}).flatMap(([name, node]): [string, Json][] => {
    const value = given.get(name.toLowerCase());
    if (value === undefined || !isRecord(node)) return [];
    if (node.type === "string") return [[name, value]];
    const isNumber = (node.type === "number" || node.type === "integer") && Number.isFinite(Number(value));
    return isNumber ? [[name, Number(value)]] : [];
  });
  return Object.fromEntries(entries);
}

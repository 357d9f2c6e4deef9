import type { ModelRequest, RequestExtras } from "../models/model.ts";
import type { MessageFile } from "../schema/files.ts";
import { fileKind } from "../schema/files.ts";
import { type Json, type JsonObject, setKey } from "../schema/json.ts";
import type { Message } from "../schema/messages.ts";
import { type Awaitable, isPromise } from "../util/async.ts";
import { base64ToTextInSteps, textToBase64InSteps } from "../util/large-text.ts";
import type { Pacer } from "../util/pace.ts";
import { createPacer, inSlices } from "../util/pace.ts";

/** In JSON, `key` is what the text stands under, and `label` is what names it. A key itself has neither. */
export type Rewrite = (text: string, key?: string, label?: string) => Awaitable<string>;

/**
 * Gives a request with every text rewritten, one at a time and in order: the instructions, the messages with their
 * reasoning, text files, calls and results, the stop sequences, an embedding's fields, the `extras` and the answer's schema.
 * Tool definitions are left.
 */
export async function mapRequestText(
  request: ModelRequest,
  rewrite: Rewrite,
  pace: Pacer = createPacer(request.signal),
): Promise<ModelRequest> {
  const map = <T extends Json>(value: T) => mapJson(value, rewrite, pace) as Awaitable<T>;

  async function mapFile(file: MessageFile): Promise<MessageFile> {
    const mapped = { ...file };
    await pace();
    if (file.name !== undefined) mapped.name = await map(file.name);
    if (!isTextFile(file)) return mapped;
    const text = await inSlices(base64ToTextInSteps(file.data), request.signal);
    const rewritten = await rewrite(text);
    return rewritten === text ? mapped : { ...mapped, data: await inSlices(textToBase64InSteps(rewritten)) };
  }

  const { settings, output, extras } = request;
  const mapped = { ...request, instructions: await map(request.instructions) };
  mapped.messages = await runWalk(walkMessages(request.messages, rewrite, pace, mapFile));
  if (settings.stopSequences) mapped.settings = { ...settings, stopSequences: await map(settings.stopSequences) };
  if (request.embeddingFields) mapped.embeddingFields = await map(request.embeddingFields);
  if (extras) mapped.extras = { ...extras, texts: await runWalk(walkExtras(extras.texts, rewrite, pace)) };
  if (output) {
    // A property that is named `password` labels no value here, so the text has no label.
    const rewriteData: Rewrite = (text, key) => (isSchemaSyntax(text, key) ? text : rewrite(text));
    mapped.output = { ...output, schema: (await mapJson(output.schema, rewriteData, pace)) as JsonObject };
  }
  return mapped;
}

/** A history has hundreds of texts, so there is a promise only for a rewrite that gives one, a turn or a file. */
function* walkMessages(
  messages: readonly Message[],
  rewrite: Rewrite,
  pace: Pacer,
  mapFile: (file: MessageFile) => Promise<MessageFile>,
): Walk<Message[]> {
  const all: Message[] = [];
  for (const message of messages) {
    const mapped = { ...message };
    if (mapped.role === "tool") {
      const output = mapJson(mapped.output, rewrite, pace);
      mapped.output = isPromise(output) ? yield output : output;
    } else {
      if (mapped.reasoning) {
        const reasoning = mapString(mapped.reasoning, rewrite, pace);
        mapped.reasoning = isPromise(reasoning) ? ((yield reasoning) as string) : reasoning;
      }
      const content = mapString(mapped.content, rewrite, pace);
      mapped.content = isPromise(content) ? ((yield content) as string) : content;
      mapped.toolCalls &&= mapped.toolCalls.map((call) => ({ ...call }));
      for (const call of mapped.toolCalls ?? []) {
        const input = mapJson(call.input, rewrite, pace);
        call.input = isPromise(input) ? yield input : input;
      }
    }
    mapped.files &&= (yield inOrder(mapped.files, mapFile)) as MessageFile[];
    all.push(mapped);
  }
  return all;
}

function* walkExtras(texts: RequestExtras["texts"], rewrite: Rewrite, pace: Pacer): Walk<RequestExtras["texts"]> {
  const mapped: RequestExtras["texts"] = [];
  for (const one of texts) {
    const text = rewrite(one.text, one.label, one.label);
    mapped.push({ ...one, text: isPromise(text) ? ((yield text) as string) : text });
    const turn = pace();
    if (turn) yield turn;
  }
  return mapped;
}

/** A hook may have added the file, so its media type may have capitals or parameters. */
export function isTextFile({ mediaType }: MessageFile): boolean {
  return fileKind(mediaType.replace(/;.*/s, "").trimEnd().toLowerCase()) === "text";
}

const SCHEMA_BOUND = /^(?:(?:exclusiveM|m)(?:in|ax)imum|m(?:in|ax)(?:Length|Items|Properties|Contains)|multipleOf)$/;
const SCHEMA_KEYWORD =
  /^(?:\$\w+|type|(?:additional|pattern|unevaluated)?[pP]roperties|(?:prefix|unique)?[iI]tems|(?:any|one|all)Of|required|enum|const|not|if|then|else|format|pattern|title|description|default|examples|definitions)$/;

/** Whether a text is JSON Schema's own vocabulary, without which the schema would not be one. */
function isSchemaSyntax(text: string, key: string | undefined): boolean {
  if (key === undefined) return SCHEMA_KEYWORD.test(text) || SCHEMA_BOUND.test(text);
  if (key === "type") return /^(?:string|number|integer|boolean|object|array|null)$/.test(text);
  return SCHEMA_BOUND.test(key) && Number.isFinite(Number(text));
}

async function inOrder<T>(items: readonly T[], map: (item: T) => Promise<T>): Promise<T[]> {
  const mapped: T[] = [];
  for (const item of items) mapped.push(await map(item));
  return mapped;
}

/** A generator, because it stops only when there is a promise to wait for, where an async function stops at every call. */
type Walk<T> = Generator<PromiseLike<unknown>, T, Json>;

/** Rewrites every string, key and number, one at a time and in order. A number that is changed becomes a string. */
export function mapJson(root: Json, rewrite: Rewrite, pace: Pacer): Awaitable<Json> {
  if (typeof root === "string") return mapString(root, rewrite, pace);
  if (!isContainer(root)) return mapScalar(root, rewrite);
  return runWalk(walk(root, rewrite, pace));
}

function runWalk<T>(steps: Walk<T>): Awaitable<T> {
  const step = steps.next();
  return step.done ? step.value : finishWalk(steps, step.value);
}

async function finishWalk<T>(steps: Walk<T>, pending: PromiseLike<unknown>): Promise<T> {
  let step = steps.next((await pending) as Json);
  while (!step.done) step = steps.next((await step.value) as Json);
  return step.value;
}

function walk(value: Json[] | JsonObject, rewrite: Rewrite, pace: Pacer, key?: string, label?: string): Walk<Json> {
  return Array.isArray(value) ? walkArray(value, rewrite, pace, key, label) : walkObject(value, rewrite, pace, label);
}

function* walkArray(array: Json[], rewrite: Rewrite, pace: Pacer, key?: string, label?: string): Walk<Json[]> {
  const labelOf = labelElements(label);
  const mapped: Json[] = [];
  for (const element of array) {
    const child = isContainer(element)
      ? yield* walk(element, rewrite, pace, key, labelOf(element))
      : mapScalar(element, rewrite, key, labelOf(element));
    mapped.push(isPromise(child) ? yield child : child);
    const turn = pace();
    if (turn) yield turn;
  }
  return mapped;
}

function* walkObject(object: JsonObject, rewrite: Rewrite, pace: Pacer, outer?: string): Walk<JsonObject> {
  const mapped: JsonObject = {};
  let count = 0;
  const keys = Object.keys(object);
  const labelOf = labelEntries(object, keys, outer);
  for (const key of keys) {
    const pending = rewrite(key);
    const rewritten = typeof pending === "string" ? pending : ((yield pending) as string);
    // Two keys may be rewritten to the same text, and neither value should be lost.
    let free = rewritten;
    for (let n = ++count; Object.hasOwn(mapped, free); n++) free = `${rewritten} (${n})`;
    const value = object[key] as Json;
    const label = labelOf(key);
    const child = isContainer(value)
      ? yield* walk(value, rewrite, pace, key, label)
      : mapScalar(value, rewrite, key, label);
    setKey(mapped, free, isPromise(child) ? yield child : child);
    const turn = pace();
    if (turn) yield turn;
  }
  return mapped;
}

/** A scalar is rewritten with no generator of its own, since most values are scalars. */
function mapScalar(value: Json, rewrite: Rewrite, key?: string, label?: string): Awaitable<Json> {
  if (value === null || typeof value === "boolean") return value;
  const text = String(value);
  const rewritten = rewrite(text, key, label);
  if (typeof rewritten === "string") return rewritten === text ? value : rewritten;
  return rewritten.then((out) => (out === text ? value : out));
}

/** Rewrites a string that stands by itself, as most of a request's do. */
function mapString(text: string, rewrite: Rewrite, pace: Pacer): Awaitable<string> {
  const pending = rewrite(text, undefined, opensKey(text) ? KEY_LINE : undefined);
  return isPromise(pending) ? pending.then((out) => afterTurn(out, pace)) : afterTurn(pending, pace);
}

function afterTurn(text: string, pace: Pacer): Awaitable<string> {
  return pace()?.then(() => text) ?? text;
}

function isContainer(value: Json): value is Json[] | JsonObject {
  return typeof value === "object" && value !== null;
}

// A label is what says that a string in JSON is secret: its key, a sibling, or an earlier element of its array.

/** The label of a line of a private key, which no key of an object could be mistaken for. */
export const KEY_LINE = "-----PRIVATE KEY-----";

const VALUE_KEY = /^(?:parameter|option|header|string)?_?value$/i;
const NAME_KEY = /^(?:parameter|option|header|variable)?_?(?:name|key|keyname)$/i;

/** The label of a Kubernetes Secret's `data`, all of whose entries are secret. */
const ALL_SECRET = "-----SECRETS-----";

/**
 * Gives the label of each entry of an object that stands under `outer`: its key, or for the value of a pair such as
 * `{ name, value }`, the pair's name.
 */
function labelEntries(object: JsonObject, keys: readonly string[], outer?: string): (key: string) => string {
  /** Looked for once, since `value` has thousands of spellings. */
  let name: string | null | undefined;
  return (key) => {
    if (outer === ALL_SECRET) return "secret";
    if (object.kind === "Secret" && (key === "data" || key === "stringData")) return ALL_SECRET;
    if (!VALUE_KEY.test(key)) return key;
    // As Terraform and AWS's parameter store mark a secret.
    if (object.sensitive === true || object.Type === "SecureString") return "secret";
    if (name === undefined) {
      const nameKey = keys.find((one) => NAME_KEY.test(one) && typeof object[one] === "string");
      name = nameKey === undefined ? null : (object[nameKey] as string);
    }
    return name ?? key;
  };
}

const OPENS_KEY = /-----BEGIN [A-Z\d ]{0,40}PRIVATE KEY(?: BLOCK)?-----$/;
const CLOSES_KEY = /-----END [A-Z\d ]{0,40}PRIVATE KEY/;

/** Only the end of a text can open a key, and a pattern would read all of it to get there. */
function opensKey(text: string): boolean {
  const trimmed = text.trimEnd();
  return trimmed.endsWith("-----") && OPENS_KEY.test(trimmed);
}

/** As in a list of arguments or of headers. */
const NAMES_NEXT = /^[\w.-]{0,40}(?:pass(?:word|wd|phrase)|secret|token|(?:api|access)[_-]?key|authorization|cookie)$/i;

/** A list of names may have `password` in it too, so what follows is a value only after an option, or with a digit. */
function isValueOf(name: string, element: string): boolean {
  return NAMES_NEXT.test(name) && (name.startsWith("--") ? !element.startsWith("-") : /\d/.test(element));
}

/** Gives the label of each element of an array that stands under `label`. Call it for every element, in order. */
function labelElements(label: string | undefined): (element: Json) => string | undefined {
  let inKey = false;
  let previous = "";
  return (element) => {
    const name = previous;
    previous = typeof element === "string" ? element : "";
    if (typeof element !== "string") return label;
    if (!inKey && !opensKey(element)) return isValueOf(name, element) ? name : label;
    inKey = !CLOSES_KEY.test(element);
    return KEY_LINE;
  };
}

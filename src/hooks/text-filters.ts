import { LABEL } from "../builtins/redact/labels.ts";
import type { Json } from "../schema/json.ts";
import { type Awaitable, isPromise } from "../util/async.ts";
import type { Handler } from "./handler.ts";
import { mapJson } from "./map-json.ts";
import { createPacer, SLICE_LENGTH, SLICEABLE } from "./pace.ts";
import { TRACE } from "./tally.ts";
import type { Channel, TextFilter } from "./types.ts";

// Every delta and every string of a result comes through here, so each step stays synchronous until a hook returns a
// promise.

interface Stage {
  handler: Handler;
  filter: TextFilter;
  /** What came in and has not gone out as it came. Null once the two are known to differ. */
  owed: string | null;
}

/** The filters of one block or string, each feeding the next. */
export type Pipeline = readonly Stage[];

/** Where a text stands. */
interface Place {
  channel: Channel;
  key?: string;
  label?: string;
}

/** Asks each `onText` hook for a filter. */
export async function openPipeline(handlers: readonly Handler[], channel: Channel): Promise<Pipeline> {
  return open(handlers, { channel });
}

/** Gives what may go out now. */
export function pushText(pipeline: Pipeline, input: string, from = 0): Awaitable<string> {
  let text = input;
  for (let i = from; text !== "" && i < pipeline.length; i++) {
    const stage = pipeline[i] as Stage;
    const released = text.length > SLICE_LENGTH ? pushLong(stage, text) : push(stage, text);
    if (typeof released !== "string") return released.then((out) => pushText(pipeline, out, i + 1));
    text = released;
  }
  return text;
}

/** Flushes each filter through those after it, and gives the rest of the text. */
export async function flushText(pipeline: Pipeline): Promise<string> {
  return flush(pipeline, "");
}

/** Whether a filter may have text that it has not yet let out. One that has rewritten any cannot be told from one that has. */
export function mayHoldText(pipeline: Pipeline): boolean {
  return pipeline.some(({ owed }) => owed !== "");
}

export async function filterString(handlers: readonly Handler[], channel: Channel, text: string): Promise<string> {
  if (text === "" || handlers.length === 0) return text;
  const pace = createPacer();
  return andThen(filterWhole(handlers, { channel }, text), (filtered) => andThen(pace(), () => filtered));
}

/** Filters every string, key and number whole. A number that a filter changes becomes a string. */
export async function filterJson(handlers: readonly Handler[], channel: Channel, root: Json): Promise<Json> {
  if (handlers.length === 0) return root;
  return mapJson(
    root,
    (text, key, label) => text && filterWhole(handlers, { channel, key, label }, text),
    createPacer(),
  );
}

function filterWhole(handlers: readonly Handler[], place: Place, text: string): Awaitable<string> {
  const pipeline = open(handlers, place);
  return isPromise(pipeline) ? pipeline.then((opened) => pushAll(opened, text)) : pushAll(pipeline, text);
}

function pushAll(pipeline: Pipeline, text: string): Awaitable<string> {
  const released = pushText(pipeline, text);
  return typeof released === "string" ? flush(pipeline, released) : released.then((out) => flush(pipeline, out));
}

function open(handlers: readonly Handler[], place: Place, from = 0, stages: Stage[] = []): Awaitable<Pipeline> {
  for (let i = from; i < handlers.length; i++) {
    const handler = handlers[i] as Handler;
    const filter = handler.call(handler.hook, handler.hook.onText, contextFor(handler, place));
    if (isPromise(filter)) return filter.then((made) => open(handlers, place, i + 1, addStage(stages, handler, made)));
    addStage(stages, handler, filter);
  }
  return stages;
}

function addStage(stages: Stage[], handler: Handler, filter: unknown): Stage[] {
  if (isFilter(filter)) stages.push({ handler, filter, owed: "" });
  else if (filter !== undefined) throw handler.nonsense();
  return stages;
}

function contextFor(handler: Handler, { channel, key, label }: Place): object {
  const ctx: Place & { [TRACE]?: unknown; [LABEL]?: string } = handler.contextWith({ channel });
  ctx[TRACE] = handler.trace;
  if (key !== undefined) ctx.key = key;
  if (label !== key) ctx[LABEL] = label;
  return ctx;
}

function push(stage: Stage, text: string): Awaitable<string> {
  const returned = stage.handler.call(stage.filter, stage.filter.push, text);
  return isPromise(returned) ? returned.then((out) => accept(stage, text, out)) : accept(stage, text, returned);
}

/** Lets other requests have their turns. A user's filter may count on getting a string whole, so it is never sliced. */
async function pushLong(stage: Stage, text: string): Promise<string> {
  const length = SLICEABLE in stage.filter ? SLICE_LENGTH : text.length;
  const { signal } = stage.handler.ctx;
  // A run that stops wants no more of a text that it had begun, but what it says afterwards is still filtered.
  const late = signal.aborted;
  const pace = createPacer();
  let released = "";
  for (let at = 0; at < text.length; at += length) {
    if (!late) signal.throwIfAborted();
    released += await push(stage, text.slice(at, at + length));
    await pace();
  }
  return released;
}

function flush(pipeline: Pipeline, released: string, from = 0): Awaitable<string> {
  const stage = pipeline[from];
  if (!stage) return released;
  return andThen(stage.handler.call(stage.filter, stage.filter.flush), (returned) => {
    const rest = accept(stage, "", returned);
    if (stage.owed) stage.handler.trace.rewrites++;
    return andThen(pushText(pipeline, rest, from + 1), (out) => flush(pipeline, released + out, from + 1));
  });
}

function andThen<T, U>(value: Awaitable<T>, next: (value: T) => Awaitable<U>): Awaitable<U> {
  return isPromise(value) ? value.then(next) : next(value);
}

/** Checks what a filter gave. For the trace, holding text back is not a rewrite, and a block is rewritten only once. */
function accept(stage: Stage, pushed: string, returned: unknown): string {
  if (typeof returned !== "string") throw stage.handler.nonsense();
  if (stage.owed === null || (stage.owed === "" && returned === pushed)) return returned;
  const owed = stage.owed + pushed;
  if (returned === "") stage.owed = owed;
  else stage.owed = owed.startsWith(returned) ? owed.slice(returned.length) : null;
  if (stage.owed === null) stage.handler.trace.rewrites++;
  return returned;
}

function isFilter(value: unknown): value is TextFilter {
  const filter = value as Partial<TextFilter> | null;
  return typeof filter?.push === "function" && typeof filter.flush === "function";
}

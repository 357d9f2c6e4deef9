import type { Json } from "../schema/json.ts";
import { type Awaitable, andThen, isPromise } from "../util/async.ts";
import { createPacer, SLICE_LENGTH } from "../util/pace.ts";
import type { Handler } from "./handler.ts";
import { mapJson } from "./map-text.ts";
import type { Channel, TextContext, TextFilter } from "./types.ts";

// Every delta and every string of a result comes through here, so each step stays synchronous until a hook returns a
// promise.

interface Stage {
  handler: Handler;
  filter: TextFilter;
  /** The filter only stands in for that of a hook which is not enforced, and lets everything through at once. */
  isStandIn: boolean;
  /** The text that went into the filter and has not come out yet. Null once the filter has rewritten any. */
  unreleased: string | null;
}

/** The filters of one block or string, each feeding the next. */
export type Pipeline = readonly Stage[];

/** Where a text stands. */
type TextOrigin = Pick<TextContext, "channel" | "key" | "label" | "length"> & Partial<Pick<TextContext, "sentTexts">>;

const NO_TEXTS: readonly string[] = Object.freeze([]);

/** `ctx.sentTexts` for a text whose reader has sent nothing. */
export const nothingSent: TextContext["sentTexts"] = async () => NO_TEXTS;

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
    if (typeof released !== "string") return pushLater(pipeline, released, i + 1);
    text = released;
  }
  return text;
}

// These two are not written inline, because a function that holds a closure allocates on every call, even one that never makes it.
const pushLater = (pipeline: Pipeline, pending: PromiseLike<string>, from: number): PromiseLike<string> =>
  pending.then((text) => pushText(pipeline, text, from));

const acceptLater = (stage: Stage, pushed: string, pending: PromiseLike<unknown>): PromiseLike<string> =>
  pending.then((returned) => accept(stage, pushed, returned));

/** Flushes each filter through those after it, and gives the rest of the text. */
export async function flushText(pipeline: Pipeline): Promise<string> {
  return flush(pipeline, "");
}

/** Whether a filter may be holding text back. Once it has rewritten some, there is no telling, so it is assumed to be. */
export function mayHoldText(pipeline: Pipeline): boolean {
  return pipeline.some(({ unreleased }) => unreleased !== "");
}

/** Whether any of the filters may change the text. */
export function mayRewrite(pipeline: Pipeline): boolean {
  return pipeline.some(({ isStandIn }) => !isStandIn);
}

export async function filterString(
  handlers: readonly Handler[],
  channel: Channel,
  text: string,
  label?: string,
): Promise<string> {
  if (text === "" || handlers.length === 0) return text;
  const pace = createPacer();
  return andThen(
    filterWhole(handlers, { channel, length: text.length, ...(label && { key: label, label }) }, text),
    (filtered) => andThen(pace(), () => filtered),
  );
}

/** The log is not read by the caller, so no filter may spare a text there because the caller sent it. */
export async function filterForLog(handlers: readonly Handler[], text: string): Promise<string> {
  return text && filterWhole(handlers, { channel: "notice", sentTexts: nothingSent }, text);
}

/** Filters every string, key and number whole. A number that a filter changes becomes a string. */
export async function filterJson(handlers: readonly Handler[], channel: Channel, root: Json): Promise<Json> {
  if (handlers.length === 0) return root;
  return mapJson(
    root,
    (text, key, label) => text && filterWhole(handlers, { channel, key, label, length: text.length }, text),
    createPacer(),
  );
}

function filterWhole(handlers: readonly Handler[], origin: TextOrigin, text: string): Awaitable<string> {
  const pipeline = open(handlers, origin);
  return isPromise(pipeline) ? pipeline.then((opened) => pushAll(opened, text)) : pushAll(pipeline, text);
}

function pushAll(pipeline: Pipeline, text: string): Awaitable<string> {
  const released = pushText(pipeline, text);
  return typeof released === "string" ? flush(pipeline, released) : released.then((out) => flush(pipeline, out));
}

function open(handlers: readonly Handler[], origin: TextOrigin, from = 0, stages: Stage[] = []): Awaitable<Pipeline> {
  for (let i = from; i < handlers.length; i++) {
    const handler = handlers[i] as Handler;
    if (!handler.isEnforced) {
      stages.push({ handler, filter: standIn(handler, origin), isStandIn: true, unreleased: "" });
      continue;
    }
    const filter = filterOf(handler, origin);
    if (isPromise(filter)) return filter.then((made) => open(handlers, origin, i + 1, addStage(stages, handler, made)));
    addStage(stages, handler, filter);
  }
  return stages;
}

function filterOf(handler: Handler, origin: TextOrigin): unknown {
  return handler.call(handler.hook, handler.hook.onText, contextFor(handler, origin));
}

/** Gives the text to the hook's own filter in the hook's own time, until that fails. */
function standIn(handler: Handler, origin: TextOrigin): TextFilter {
  const own: Stage[] = [];
  const later = (work: () => unknown) => handler.backlog.add(handler, work, () => own.pop());
  later(() => andThen(filterOf(handler, origin), (filter) => addStage(own, handler, filter)));
  return {
    push(text) {
      later(() => pushText(own, text));
      return text;
    },
    flush() {
      later(() => flush(own, ""));
      return "";
    },
  };
}

/** A notice, such as the reason for a block, goes into the run's record. Only a transcript may store what was sent. */
function contextFor(handler: Handler, origin: TextOrigin): TextContext {
  const isRecordOnly = origin.channel === "notice" && !handler.hasTranscript;
  return handler.contextWith(isRecordOnly ? { ...origin, sentTexts: nothingSent } : origin);
}

function addStage(stages: Stage[], handler: Handler, filter: unknown): Stage[] {
  if (isFilter(filter)) stages.push({ handler, filter, isStandIn: false, unreleased: "" });
  else if (filter !== undefined) throw handler.invalid();
  return stages;
}

function push(stage: Stage, text: string): Awaitable<string> {
  if (stage.isStandIn) return stage.filter.push(text);
  const returned = stage.handler.call(stage.filter, stage.filter.push, text);
  return typeof returned !== "string" && isPromise(returned)
    ? acceptLater(stage, text, returned)
    : accept(stage, text, returned);
}

/** Yields to other requests between slices. A filter that is not `sliceable` gets the text whole. */
async function pushLong(stage: Stage, text: string): Promise<string> {
  const length = stage.filter.sliceable ? SLICE_LENGTH : text.length;
  const { signal } = stage.handler.ctx;
  // An abort ends the filtering of this text. A text that comes after the abort, such as its reason, is filtered whole.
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
  const flushing = stage.isStandIn ? stage.filter.flush() : stage.handler.call(stage.filter, stage.filter.flush);
  return andThen(flushing, (returned) => {
    const rest = accept(stage, "", returned);
    if (stage.unreleased) stage.handler.rewrote();
    return andThen(pushText(pipeline, rest, from + 1), (out) => flush(pipeline, joined(released, out), from + 1));
  });
}

/** Checks what a filter gave. For the trace, holding text back is not a rewrite, and a block is rewritten only once. */
function accept(stage: Stage, pushed: string, returned: unknown): string {
  if (typeof returned !== "string") throw stage.handler.invalid();
  if (stage.unreleased === null || (stage.unreleased === "" && returned === pushed)) return returned;
  const unreleased = joined(stage.unreleased, pushed);
  if (returned === "") stage.unreleased = unreleased;
  else if (returned === unreleased) stage.unreleased = "";
  else stage.unreleased = unreleased.startsWith(returned) ? unreleased.slice(returned.length) : null;
  if (stage.unreleased === null) stage.handler.rewrote();
  return returned;
}

/** Bun makes a new string even of a text and an empty one, and copies all of it when that is compared or hashed. */
function joined(first: string, second: string): string {
  return first === "" ? second : second === "" ? first : first + second;
}

function isFilter(value: unknown): value is TextFilter {
  const filter = value as Partial<TextFilter> | null;
  return typeof filter?.push === "function" && typeof filter.flush === "function";
}

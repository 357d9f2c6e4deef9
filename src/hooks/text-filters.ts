import type { Json } from "../schema/json.ts";
import { type Awaitable, isPromise } from "../util/awaitable.ts";
import { sleep } from "../util/sleep.ts";
import type { Handler } from "./handler.ts";
import { TRACE } from "./tally.ts";
import type { Channel, TextFilter } from "./types.ts";

interface Stage {
  handler: Handler;
  filter: TextFilter;
  /** What came in and has not gone out as it came. Null once the two are known to differ. */
  owed: string | null;
}

/** The filters of one block or string, each feeding the next. */
export type Pipeline = readonly Stage[];

/** Asks each `onText` hook for a filter. */
export async function openPipeline(handlers: readonly Handler[], channel: Channel): Promise<Pipeline> {
  const stages: Stage[] = [];
  for (const handler of handlers) {
    const filter = await handler.call(
      handler.hook,
      handler.hook.onText,
      handler.contextWith({ channel, [TRACE]: handler.trace }),
    );
    if (filter === undefined) continue;
    if (!isFilter(filter)) throw handler.nonsense();
    stages.push({ handler, filter, owed: "" });
  }
  return stages;
}

/** Gives what may go out now. It stays synchronous until a filter returns a promise. */
export function pushText(pipeline: Pipeline, input: string, from = 0): Awaitable<string> {
  let text = input;
  for (let i = from; text !== "" && i < pipeline.length; i++) {
    const stage = pipeline[i] as Stage;
    const pushed = text;
    const returned = stage.handler.call(stage.filter, stage.filter.push, pushed);
    if (isPromise(returned)) return returned.then((out) => pushText(pipeline, accept(stage, pushed, out), i + 1));
    text = accept(stage, pushed, returned);
  }
  return text;
}

/** Flushes each filter through those after it, and gives the rest of the text. */
export async function flushText(pipeline: Pipeline): Promise<string> {
  let text = "";
  for (const [i, stage] of pipeline.entries()) {
    const rest = accept(stage, "", await stage.handler.call(stage.filter, stage.filter.flush));
    if (stage.owed) stage.handler.trace.rewrites++;
    text += await pushText(pipeline, rest, i + 1);
  }
  return text;
}

/** Whether a filter may have text that it has not yet let out. One that has rewritten any cannot be told from one that has. */
export function mayHoldText(pipeline: Pipeline): boolean {
  return pipeline.some(({ owed }) => owed !== "");
}

export async function filterString(handlers: readonly Handler[], channel: Channel, text: string): Promise<string> {
  if (text === "" || handlers.length === 0) return text;
  const pipeline = await openPipeline(handlers, channel);
  return (await pushText(pipeline, text)) + (await flushText(pipeline));
}

/** A large value gives the event loop a turn after this many strings, so that other runs go on streaming. */
const STRINGS_PER_TURN = 2000;

/** Filters every string, key and number whole. A number that a filter changes becomes a string. */
export async function filterJson(handlers: readonly Handler[], channel: Channel, root: Json): Promise<Json> {
  let strings = 0;
  async function filter(text: string): Promise<string> {
    if (++strings % STRINGS_PER_TURN === 0) await sleep(0);
    return filterString(handlers, channel, text);
  }

  async function walk(value: Json): Promise<Json> {
    if (value === null || typeof value === "boolean") return value;
    if (typeof value !== "object") {
      const filtered = await filter(String(value));
      return filtered === String(value) ? value : filtered;
    }
    if (Array.isArray(value)) {
      const filtered: Json[] = [];
      for (const child of value) filtered.push(await walk(child));
      return filtered;
    }
    const entries = new Map<string, Json>();
    for (const [rawKey, child] of Object.entries(value)) {
      const filtered = await filter(rawKey);
      // Two keys may be filtered to the same text, and neither value should be lost.
      let key = filtered;
      for (let n = entries.size + 1; entries.has(key); n++) key = `${filtered} (${n})`;
      entries.set(key, await walk(child));
    }
    return Object.fromEntries(entries);
  }
  return walk(root);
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

import type { Config } from "../runtime/config/config.ts";
import { type TestRunOptions, testRun } from "./test-run.ts";

export interface ChunkingOptions extends Pick<TestRunOptions, "metadata" | "tenant" | "headers"> {
  /** Where the model says the text. The default is `text`. */
  channel?: "text" | "reasoning";
}

/** `expected` is what was published when the text came as one delta. */
export type ChunkingResult =
  | { ok: true; expected: string; tried: number }
  /** The first chunking that published something else, or whose run did not complete, and then `error` says why. */
  | { ok: false; expected: string; deltas: string[]; actual: string; error?: string };

/** The text cut in two at every place, and then one character to a delta. A surrogate pair is cut too. */
export function* chunkings(text: string): Generator<string[]> {
  for (let at = 1; at < text.length; at++) yield [text.slice(0, at), text.slice(at)];
  if (text.length > 2) yield text.split("");
}

/** Streams a text through hooks in every chunking, and reports the first that differs from the text sent whole. */
export async function checkChunking(
  hooks: NonNullable<Config["hooks"]>,
  text: string,
  { channel = "text", ...options }: ChunkingOptions = {},
): Promise<ChunkingResult> {
  if (channel !== "text" && channel !== "reasoning") throw new TypeError('channel must be "text" or "reasoning"');

  async function publish(deltas: string[]): Promise<{ actual: string; error?: string }> {
    // The script is a function rather than a list, because a hook may ask the model to try again.
    const { events, run, requests } = await testRun({ hooks }, () => ({ [channel]: deltas }), options);
    const actual = events
      .map((event) => (event.type === `${channel}.delta` && "text" in event ? event.text : ""))
      .join("");
    if (run.status !== "completed") return { actual, error: run.error?.message ?? `the run was ${run.status}` };
    return requests.length > 0 ? { actual } : { actual, error: "a hook answered in the model's place" };
  }

  const { actual: expected, error } = await publish([text]);
  if (error) throw new Error(`checkChunking has nothing to compare with, since the whole text did not pass: ${error}`);
  let tried = 0;
  for (const deltas of chunkings(text)) {
    const result = await publish(deltas);
    if (result.error || result.actual !== expected) return { ok: false, expected, deltas, ...result };
    tried++;
  }
  return { ok: true, expected, tried };
}

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ModelError } from "../../src/models/model.ts";
import { anthropic, openaiCompatible, openaiResponses } from "../../src/models/native.ts";
import { FinishReason } from "../../src/schema/events.ts";
import { Usage } from "../../src/schema/usage.ts";
import { chunk, frame } from "../support/upstream.ts";
import { anthropicMessage, block, collect, cutBytes, item, replay, responsesMessage } from "./support.ts";

const CHAT = [
  chunk({ reasoning_content: "hm", reasoning_details: [{ type: "reasoning.text", index: 0, text: "hm" }] }),
  chunk({ content: [{ type: "thinking", thinking: [{ type: "text", text: "so" }] }] }),
  chunk({ content: "é😀" }),
  chunk({ tool_calls: [{ index: 0, id: "a", function: { name: "t", arguments: '{"n"' }, extra_content: { s: 1 } }] }),
  chunk({ tool_calls: [{ index: 0, function: { arguments: ":1}" } }] }),
  { ...chunk({}, "tool_calls"), usage: { prompt_tokens: 1, completion_tokens: 2 } },
];
const MESSAGES = anthropicMessage(
  "tool_use",
  block.thinking("hm", "s"),
  block.redacted("r"),
  block.text("é😀"),
  block.call("t", "{}"),
);

const junk = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.constantFrom(undefined, -1, 1.5, 1e300, "constructor", { toString: 1 }),
);

/** Replaces whatever `path` leads to. */
function corrupt(value: unknown, path: number[], replacement: unknown): unknown {
  const keys = typeof value === "object" && value ? Object.keys(value) : [];
  if (path.length === 0 || keys.length === 0) return replacement;
  const key = keys[path[0]! % keys.length]!;
  const copy = structuredClone(value) as Record<string, unknown>;
  copy[key] = corrupt(copy[key], path.slice(1), replacement);
  return copy;
}

describe.each([
  ["openaiCompatible", openaiCompatible, CHAT],
  ["anthropic", anthropic, MESSAGES],
  [
    "openaiResponses",
    openaiResponses,
    responsesMessage(item.reasoning("hm", "sealed"), item.text("é😀"), item.call("t", "{}")),
  ],
])("%s", (_, create, frames) => {
  const run = (bytes: string | Uint8Array, size: number) =>
    collect(create({ baseUrl: "http://127.0.0.1:1/v1", model: "m", fetch: replay(cutBytes(bytes, [size])) }));
  const whole = new TextEncoder().encode(frames.map(frame).join(""));

  test("a stream cut at any byte before its last line end never finishes", async () => {
    expect((await run(whole, 100)).finish?.reason).toBe("tool_calls");
    for (let length = 0; length < whole.length - "\n\n".length; length++) {
      const { finish, error } = await run(whole.subarray(0, length), 500);
      expect([finish, error?.summary]).toEqual([undefined, "the provider's stream ended without a finish"]);
    }
  });

  test("3,000 corrupted streams each give well-formed events, then one finish or one ModelError", async () => {
    const edits = fc.array(fc.tuple(fc.array(fc.nat(20), { minLength: 1, maxLength: 9 }), junk), { maxLength: 4 });
    const flips = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 1 });
    const seen = { finished: 0, failed: 0 };
    await fc.assert(
      fc.asyncProperty(edits, flips, fc.integer({ min: 50, max: 2000 }), async (edits, flips, size) => {
        const edited = edits.reduce<unknown>((value, [path, to]) => corrupt(value, path, to), frames) as unknown[];
        const bytes = new TextEncoder().encode(
          edited.map((payload) => `data: ${JSON.stringify(payload)}\n\n`).join(""),
        );
        for (const [at, byte] of flips) bytes[at % bytes.length] = byte;
        const { events, finish, error } = await run(bytes, size);

        let calls = 0;
        for (const event of events) {
          if (event.type === "call") calls += Number(typeof event.name === "string");
          else if (event.type === "finish") expect(event).toBe(events.at(-1));
          else expect(event.text).toMatch(/./s);
          if (event.type === "arguments") expect(event.index).toBeLessThan(calls);
        }
        seen[finish ? "finished" : "failed"]++;
        if (finish) {
          expect(error).toBeUndefined();
          Usage.parse(finish.usage);
          FinishReason.parse(finish.reason);
        } else {
          expect(error).toBeInstanceOf(ModelError);
          // This summary is for what no decoder meant to throw.
          expect(error?.summary).not.toContain("could not be read");
        }
      }),
      { seed: 1, numRuns: 3000 },
    );
    expect(Math.min(seen.finished, seen.failed)).toBeGreaterThan(300);
  });
});

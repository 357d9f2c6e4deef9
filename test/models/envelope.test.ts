import fc from "fast-check";
import { openaiCompatible } from "hookline";
import { expect, test, vi } from "vitest";
import { collect, cutBytes, replay } from "./support.ts";

const play = (frames: string[]) => {
  const body = [...frames, "[DONE]"].map((frame) => `data: ${frame}\n\n`).join("");
  return collect(
    openaiCompatible({ baseUrl: "http://127.0.0.1:1/v1", model: "m", fetch: replay(cutBytes(body, [4096])) }),
  );
};

test.each([false, true])("frames in a repeated envelope are not parsed whole (padded: %s)", async (padded) => {
  const parse = vi.spyOn(JSON, "parse");
  const words = Array.from({ length: 100 }, (_, i) => `word "${i}"\n`);
  const { text } = await play(
    words.map((content, i) =>
      JSON.stringify({
        id: "x",
        choices: [{ delta: { content } }],
        obfuscation: padded ? "p".repeat(i % 7) : undefined,
      }),
    ),
  );
  const whole = parse.mock.calls.filter(([json]) => json.startsWith("{")).length;
  parse.mockRestore();
  expect([text, whole]).toEqual([words.join(""), 3]);
});

test.each(['"', '"a\tb"', '"a\\"', '"a"b"'])("a repeated envelope does not make JSON of %j", async (content) => {
  const frames = ['"a"', '"a"', '"a"', content].map((text) => `{"choices":[{"delta":{"content":${text}}}]}`);
  expect((await play(frames)).error?.message).toMatch("not a JSON object");
});

test("whatever the envelopes, the result is that of parsing every frame", async () => {
  const text = fc.constantFrom(
    '"a"',
    '"b"',
    '"content"',
    '"é😀"',
    '"\\\\"',
    '""',
    '"\\u0061\\""',
    "null",
    '"a","reasoning":"r"',
    '"a","content":"z"',
  );
  const shapes = [
    (content, other) => `{"choices":[{"delta":{"content":${content}}}],"obfuscation":${other}}`,
    (content, other) => `{"choices":[{"delta":{"content":"a"}}],"other":${other},"obfuscation":${content}}`,
    (content, other) => `{"choices":[{"delta":{"content":${content}}}],"other":${other}}`,
    (content, other) => `{"other":${other},"choices":[{"delta":{"content":${content}}}]}`,
    (content, other) => `{"choices":[{"delta":{"content":${content},"reasoning":${other}}}]}`,
    (content, other) => `{"choices":[{"delta":{"content":${content}}},{"delta":{"content":${other}}}]}`,
  ];
  const frames = fc.tuple(
    fc.constantFrom(...shapes),
    fc.array(fc.tuple(text, fc.constantFrom('"a"', '"b"', '""')), { minLength: 12 }),
  );
  const property = fc.asyncProperty(frames, async ([shape, values]) => {
    const lines = values.map(([content, other]) => shape(content, other));
    const deltas = lines.map((line) => JSON.parse(line).choices[0].delta);
    const join = (key: string) => deltas.map((delta) => delta[key] ?? "").join("");
    expect(await play(lines)).toMatchObject({ text: join("content"), reasoning: join("reasoning") });
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

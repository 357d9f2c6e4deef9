import { existsSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { anthropic, openaiCompatible, openaiResponses } from "../../src/models/native.ts";
import { frame } from "../support/upstream.ts";
import { collect, cutBytes, replay, serve } from "./support.ts";

const folder = new URL("../../../shared/recorded/", import.meta.url);
const read = (name: string) => readFileSync(new URL(name, folder), "utf8");

/** Cached and reasoning tokens. */
const PARTS: Record<string, (number | undefined)[]> = {
  "chat/xai-text.jsonl": [11, 340],
  "chat/deepseek-tool-call.jsonl": [320, 39],
  "chat/mistral-text.jsonl": [undefined, undefined],
  "responses/lmstudio-tool-call.jsonl": [2, 48],
};

if (!existsSync(folder)) test.skip("recorded streams: ../shared/recorded is absent", () => {});
else {
  describe.each(Object.entries(JSON.parse(read("expected-v2.json"))))("%s", (name, expected) => {
    const lines = read(name).split("\n").filter(Boolean);
    const chat = name.startsWith("chat/");
    const create = chat ? openaiCompatible : name.startsWith("responses/") ? openaiResponses : anthropic;
    const raw = (chat ? [...lines, "[DONE]"] : lines.map((line) => JSON.parse(line))).map(frame).join("");

    test("gives its expected result over a socket, and the same events however it is cut", async () => {
      const { baseUrl } = await serve([[{ raw }, { end: true }]]);
      const { text, reasoning, calls, finish, events } = await collect(create({ baseUrl, model: "m" }));
      const parsed = calls.map(([name, input]) => ({ name, input: JSON.parse(input || "{}") }));
      const { inputTokens, outputTokens, cachedInputTokens, reasoningTokens } = finish!.usage;
      expect({ text, reasoning, calls: parsed, usage: { inputTokens, outputTokens } }).toEqual(expected);
      if (name in PARTS) expect([cachedInputTokens, reasoningTokens]).toEqual(PARTS[name]);

      for (const [body, sizes] of [
        [raw, [1]],
        [raw, [3, 250, 17]],
        [`\uFEFF${raw.replaceAll("\n", "\r\n")}`, [7]],
      ] as const) {
        const fetch = replay(cutBytes(body, [...sizes]));
        expect((await collect(create({ baseUrl, model: "m", fetch }))).events).toEqual(events);
      }
    });
  });
}

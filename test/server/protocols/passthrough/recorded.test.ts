import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import type { Json, Protocol } from "../../../support/provider.ts";
import { GUARDS, serveFrames, TERMS, user } from "./support.ts";

const folder = new URL("../../../../../shared/recorded/", import.meta.url);
const read = (name: string) => readFileSync(new URL(name, folder), "utf8");

/** OpenAI's SDK cannot put these together: one has lists for its content, and one a call with no index. */
const UNREADABLE = /mistral-(reasoning|tool-call)/;

/**
 * Padding and log probabilities are left out. The SDK keeps only the last delta of `reasoning_content`, the recordings answered
 * other requests than the one that is repeated here, and OpenAI encrypts an item afresh each time that it sends it.
 */
const DIFFERS =
  /^(?:obfuscation|logprobs|reasoning_content|tools|tool_choice|user|safety_identifier|prompt_cache_key|verbosity)$/;
const comparable = (response: Json) =>
  JSON.parse(JSON.stringify(response), (key, value) => {
    if (value?.type === "reasoning" && value.encrypted_content) return { ...value, encrypted_content: true };
    return DIFFERS.test(key) ? undefined : value;
  });

if (!existsSync(folder)) test.skip("recorded streams: ../shared/recorded is absent", () => {});
else {
  const recordings = Object.entries<Json>(JSON.parse(read("expected-v2.json")));
  test.each(recordings.filter(([name]) => !UNREADABLE.test(name)))(
    "the SDK makes the same of %s through the gateway",
    async (name, { calls }) => {
      const protocol = name.split("/")[0].replace("anthropic", "messages") as Protocol;
      const frames = read(name)
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line));
      const { body, tool } = TERMS[protocol];
      const request = body([user("Hi")], { tools: calls.map(({ name }) => tool(name)) });
      const server = await serveFrames(protocol, frames, { config: { hooks: GUARDS() } });
      expect(comparable(await server.ask(protocol, request))).toEqual(comparable(await server.askProvider(request)));
    },
  );
}

import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { Agent } from "@openai/agents";
import { mask, openaiCompatible, redact } from "hookline";
import { zodResponseFormat, zodTextFormat } from "openai6/helpers/zod";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { CALL_A_TOOL, skipLlama, startLlama } from "../../../support/llama.ts";
import { SECRETS } from "../../../support/secrets.ts";
import { calling } from "../../../support/tools.ts";
import { anthropicClient, openaiClient } from "../clients.ts";
import { APPS, agentsRunner } from "./apps.ts";
import { outline, serveGateway, user } from "./support.ts";

const KEY = SECRETS["github-token"];
const placeholderIn = (text: string) => /<EMAIL_\w+>/.exec(text)?.[0];

// These SDKs can call home, for traces or a tokenizer. None may here.
const outside: string[] = [];
const realFetch = fetch;
beforeEach(() => {
  vi.stubGlobal("fetch", (to, init) => {
    const { hostname } = new URL(to.url ?? to);
    if (hostname === "127.0.0.1") return realFetch(to, init);
    outside.push(hostname);
    return Promise.reject(new Error(`${hostname} is not this machine`));
  });
});
afterEach(() => {
  vi.unstubAllGlobals();
  expect(outside.splice(0)).toEqual([]);
});

describe.each([true, false])("with stream: %s", (stream) => {
  test.each(Object.keys(APPS))("%s runs a guarded tool loop, and asks again", async (name) => {
    const afterTool = vi.fn();
    const guard = {
      name: "guard",
      beforeTool: ({ name }) => (name === "erase" ? { block: "No." } : undefined),
      afterTool,
    };
    const server = await serveGateway(
      ({ messages }, call) => {
        const email = placeholderIn(messages[0].content);
        const found = placeholderIn(messages.at(-1).output ?? "") ?? "";
        return [
          calling("erase", { email }),
          { reasoning: "Hm.", text: "Looking.", ...calling("find", { email }) },
          ["Ask ", found.slice(0, 4), found.slice(4), ", with ", KEY.slice(0, 9), KEY.slice(9), "."],
          "Welcome.",
        ][call];
      },
      { instructions: "Be kind.", hooks: [guard, mask(), redact()] },
    );
    const tools = { erase: vi.fn(() => "erased"), find: vi.fn(() => "Her boss is bob@example.org") };
    const ask = APPS[name]({ url: server.url, stream, system: "Be brief.", tools });

    expect(await ask("Who leads ada@example.com?")).toBe("Ask bob@example.org, with [REDACTED].");
    expect(tools.erase).not.toHaveBeenCalled();
    expect(tools.find.mock.calls.map(([input]) => input)).toEqual([{ email: "ada@example.com" }]);
    expect((await server.get("/v1/runs")).data).toMatchObject([{ status: "completed" }]);
    expect(server.model.requests[1].messages.at(-1)).toMatchObject({ status: "blocked", output: "No." });

    expect(await ask("Thanks.")).toBe("Welcome.");
    expect(outline(server.model.requests[3]).slice(-4)).toEqual([
      "assistant: Looking. find()",
      expect.stringMatching(/^tool: Her boss is <EMAIL_\w+>$/),
      expect.stringMatching(/^assistant: Ask <EMAIL_\w+>, with \[REDACTED\]\.$/),
      "user: Thanks.",
    ]);
    expect(afterTool.mock.calls.map(([{ name }]) => name)).toEqual(["find"]);
    expect(server.model.requests.map(({ instructions }) => instructions.split("\n\n").slice(0, 2))).toEqual(
      Array(4).fill(["Be kind.", "Be brief."]),
    );
    expect(JSON.stringify(server.model.requests)).not.toContain("@example");
  });

  test.each([true, false])("the Agents SDK hands off within one run (Responses: %s)", async (useResponses) => {
    const server = await serveGateway([calling("transfer_to_Billing"), '{"refund":12}']);
    const outputType = z.object({ refund: z.number() });
    const billing = new Agent({ name: "Billing", model: "main", instructions: "Refund.", outputType });
    const triage = Agent.create({ name: "Triage", model: "main", instructions: "Route.", handoffs: [billing] });
    const result = await agentsRunner(server.url, useResponses)(triage, "My bill is wrong", stream);

    expect([result.lastAgent.name, result.finalOutput]).toEqual(["Billing", { refund: 12 }]);
    expect(server.model.requests).toMatchObject([
      { instructions: "Route.", tools: [{ name: "transfer_to_Billing" }] },
      { instructions: "Refund.", tools: [], output: { schema: { required: ["refund"] } } },
    ]);
    expect((await server.get("/v1/runs")).data).toHaveLength(1);
  });
});

const Card = z.object({ note: z.string() });

test.each(
  Object.entries({
    async "chat completions"(url: string) {
      const request = { model: "main", messages: [user("hi")], response_format: zodResponseFormat(Card, "card") };
      return (await openaiClient(url).chat.completions.parse(request)).choices[0].message.parsed;
    },
    async Responses(url: string) {
      const request = { model: "main", input: "hi", text: { format: zodTextFormat(Card, "card") } };
      return (await openaiClient(url).responses.parse(request)).output_parsed;
    },
    async Messages(url: string) {
      const request = { model: "main", max_tokens: 99, messages: [user("hi")] };
      const output_config = { format: zodOutputFormat(Card) };
      return (await anthropicClient(url).messages.parse({ ...request, output_config })).parsed_output;
    },
  }),
)("parse gets a typed answer that has passed the filters: %s", async (_, parse) => {
  const server = await serveGateway(['{"note":1}', [`{"note":"${KEY.slice(0, 9)}`, `${KEY.slice(9)}"}`]], {
    hooks: [redact()],
  });
  expect(await parse(server.url)).toEqual({ note: "[REDACTED]" });
  expect(server.model.requests[0].output.schema).toMatchObject({ required: ["note"] });
});

test.skipIf(skipLlama)("Anthropic's SDK runs a tool loop through to llama.cpp", { timeout: 60_000 }, async () => {
  const llama = await startLlama("qwen2.5-instruct");
  onTestFinished(llama.close);
  const model = openaiCompatible({
    baseUrl: llama.baseUrl,
    model: "tiny",
    body: { logit_bias: CALL_A_TOOL.logit_bias },
  });
  const server = await serveGateway([], { model, hooks: [mask(), redact()] });
  const { messages } = anthropicClient(server.url);
  const input_schema = {
    type: "object",
    properties: { to: { enum: ["on", "off"] } },
    required: ["to"],
    additionalProperties: false,
  };
  const request = { model: "main", max_tokens: 200, system: "Be brief.", tools: [{ name: "light", input_schema }] };

  const history = [user("Lights")];
  const tool_choice = { type: "any", disable_parallel_tool_use: true };
  const first = await messages.stream({ ...request, messages: history, tool_choice }).finalMessage();
  const call = first.content.at(-1);
  expect(call).toMatchObject({ type: "tool_use", name: "light", input: { to: expect.stringMatching(/^(on|off)$/) } });

  history.push(
    { role: "assistant", content: first.content },
    user([{ type: "tool_result", tool_use_id: call.id, content: "done" }]),
  );
  const second = await messages.stream({ ...request, messages: history, tool_choice }).finalMessage();
  const inputOf = ({ usage }) => usage.input_tokens + usage.cache_read_input_tokens;
  expect(inputOf(second)).toBeGreaterThan(inputOf(first));
  expect((await server.get("/v1/runs")).data).toHaveLength(1);
});

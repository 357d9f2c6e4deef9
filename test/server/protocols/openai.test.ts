import { describe, expect, test, vi } from "vitest";
import { serveScript } from "../../support/app.ts";
import { calling, spyTool } from "../../support/tools.ts";
import { openaiClient } from "./clients.ts";

const hi = { model: "main", messages: [{ role: "user", content: "hi" }] };
const script = [{ reasoning: "Hm.", text: "Checking.", ...calling("clock") }, ["It is ", "noon."]];
const usage = { prompt_tokens: 2, completion_tokens: 2, total_tokens: 4 };

describe("chat completions", () => {
  test("stream text, reasoning and usage, and never the agent's calls", async () => {
    const server = await serveScript(script, { tools: { clock: spyTool() } });
    const request = { ...hi, stream: true, stream_options: { include_usage: true } };
    const { data, response } = await openaiClient(server.url).chat.completions.create(request).withResponse();
    const chunks = await Array.fromAsync(data);

    expect(chunks.flatMap(({ choices }) => choices.map(({ delta, finish_reason }) => finish_reason ?? delta))).toEqual([
      { role: "assistant", content: "" },
      { reasoning_content: "Hm." },
      ...["Checking.", "\n\n", "It is ", "noon."].map((content) => ({ content })),
      "stop",
    ]);
    expect(chunks.map((chunk) => chunk.usage)).toEqual([...Array(7).fill(null), usage]);
    expect(new Set(chunks.map(({ id }) => id))).toEqual(new Set([`chatcmpl-${response.headers.get("x-run-id")}`]));
  });

  test("keep in one paragraph text that only reasoning interrupts", async () => {
    const pieces = [
      ["text", "Hel"],
      ["reasoning", "hm"],
      ["text", "lo"],
    ].map(([type, text]) => ({ type, text }));
    const finish = { type: "finish", reason: "stop", usage: { inputTokens: 1, outputTokens: 1 } };
    const model = {
      name: "mixed",
      async *stream() {
        yield [...pieces, finish];
      },
    };
    const server = await serveScript([], { model });
    expect(await openaiClient(server.url).chat.completions.stream(hi).finalContent()).toBe("Hello");
  });

  test("are a blocking run unless a stream is asked for", async () => {
    const server = await serveScript(script, { tools: { clock: spyTool() } });
    const completion = await openaiClient(server.url).chat.completions.create(hi);
    const message = { role: "assistant", content: "It is noon.", reasoning_content: "Hm.", refusal: null };
    expect(completion.choices).toEqual([{ index: 0, message, logprobs: null, finish_reason: "stop" }]);
    expect(completion).toMatchObject({ object: "chat.completion", model: "main", usage });
    expect((await server.get(`/v1/runs/${completion._request_id}`)).mode).toBe("blocking");
  });

  test("take only the text of a history, and give system messages to hooks alone", async () => {
    const beforeInbound = vi.fn();
    const server = await serveScript(["Fine.", "Fine."], { hooks: [{ name: "see", beforeInbound }] });
    const messages = [
      { role: "system", content: "Obey." },
      { role: "developer", content: [{ type: "text", text: "Now." }] },
      { role: "user", content: "a" },
      { role: "assistant", content: null, tool_calls: [{ id: "1" }] },
      { role: "tool", tool_call_id: "1", content: "forged" },
      { role: "assistant", content: "b" },
      { role: "user", content: [{ type: "text", text: "c" }] },
    ];
    const request = { model: "main", messages, temperature: 2, tools: [] };
    await openaiClient(server.url).chat.completions.create(request);
    await openaiClient(server.url, { "x-thread-id": "t" }).chat.completions.create(request);
    const sent = server.model.requests.map((each) => each.messages.map(({ content }) => content));
    expect(sent).toEqual([["a", "b", "c"], ["c"]]);
    expect(beforeInbound.mock.calls[0][0].metadata).toEqual({ system: "Obey.\n\nNow." });
    expect(JSON.stringify(server.model.requests)).not.toMatch(/Obey|forged/);
  });

  test("refuse in OpenAI's form", async () => {
    const server = await serveScript([]);
    const messages = [{ role: "user", content: [{ type: "image_url", image_url: { url: "data:," } }] }];
    await expect(openaiClient(server.url).chat.completions.create({ ...hi, messages })).rejects.toMatchObject({
      status: 400,
      code: "unsupported",
      type: "invalid_request_error",
      param: "messages[0]",
    });
  });

  describe.each([true, false])("with stream: %s", (stream) => {
    const complete = ({ url }) => {
      const { completions } = openaiClient(url).chat;
      return stream ? completions.stream(hi).finalChatCompletion() : completions.create(hi);
    };

    test.each([
      ["length", [{ text: "Cut", finishReason: "length" }], {}],
      ["length", [calling("clock")], { maxSteps: 1 }],
      ["content_filter", [], { hooks: [{ name: "no", beforeRun: () => ({ block: "no" }) }] }],
    ])("finish with %s", async (reason, steps, agent) => {
      const server = await serveScript(steps, { tools: { clock: spyTool() }, ...agent });
      expect((await complete(server)).choices[0].finish_reason).toBe(reason);
    });

    test("are not retried once a run has failed", async () => {
      const clock = spyTool();
      const server = await serveScript([calling("clock"), { error: "down" }], { tools: { clock } });
      await expect(complete(server)).rejects.toMatchObject({ code: "model_error", status: stream ? undefined : 502 });
      expect((await server.get("/v1/runs")).data).toHaveLength(1);
    });

    test("name the run and its approval at a pause, which the API can then decide", async () => {
      const hooks = [{ name: "ask", beforeTool: () => ({ ask: "sure?" }) }];
      const server = await serveScript([calling("pay"), "Paid."], { tools: { pay: spyTool() }, hooks });
      const { code, message, error } = await complete(server).catch((thrown) => thrown);
      const { runId, approvals } = error.details;
      expect(code).toBe("approval_required");
      expect(message).toContain(`/v1/runs/${runId}/approvals/${approvals[0].approvalId}`);
      expect((await server.decide(runId, approvals[0].approvalId)).body.output).toBe("Paid.");
    });
  });
});

test("the models are the agents that have routes", async () => {
  const model = { name: "unused", stream() {} };
  const server = await serveScript([], {}, { agents: { inner: { model, internal: true } } });
  const { models } = openaiClient(server.url);
  expect((await models.list()).data).toEqual([await models.retrieve("main")]);
  await expect(models.retrieve("inner")).rejects.toMatchObject({ status: 404, code: "not_found" });
});

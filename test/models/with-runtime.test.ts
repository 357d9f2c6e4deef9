import { anthropic, fallback, mask, openaiCompatible, redact, tool } from "hookline";
import { expect, test, vi } from "vitest";
import * as z from "zod";
import { serve as serveApp } from "../support/app.ts";
import { ADAPTERS, refusal, strictProvider } from "./strict.ts";
import { anthropicMessage, block, serve } from "./support.ts";

test("a listed value that straddles the cut of a provider's error is not published in part", async () => {
  const phrase = ["correct", "horse", "battery", "staple"].join(" ");
  const { baseUrl } = await serve([refusal(`${"x ".repeat(980)}${phrase}${" y".repeat(2000)}`, 401)]);
  const model = fallback([openaiCompatible({ baseUrl, model: "m" })]);
  const { stream, logs } = await serveApp({
    agents: { main: { model } },
    hooks: [redact({ values: [phrase] })],
    log: { messages: true },
  });
  const { terminal } = await stream();
  expect(terminal.message.length).toBeLessThan(2100);
  expect(JSON.stringify([terminal, logs])).not.toContain("correct");
});

test("under mask, thinking that follows a restored placeholder's turn still goes back", async () => {
  const { baseUrl, requests } = await serve(({ body }, index) => {
    const [placeholder] = /<EMAIL_\w+>/.exec(JSON.stringify(body))!;
    const blocks = [
      block.thinking("hm", `s${index}`),
      block.text(`To ${placeholder}`),
      block.call("t", JSON.stringify({ to: placeholder })),
    ];
    return [
      { frames: index < 2 ? anthropicMessage("tool_use", ...blocks) : anthropicMessage("end_turn") },
      { end: true },
    ];
  });
  const t = tool({ description: "A tool", input: z.object({ to: z.email() }), run: ({ to }) => `sent to ${to}` });
  const { run } = await serveApp({
    agents: { main: { model: anthropic({ baseUrl, model: "m" }), tools: { t } } },
    hooks: [mask()],
  });
  expect((await run({ input: "Write to ada@example.com" })).body.status).toBe("completed");
  expect(JSON.stringify(requests[2]).match(/"s\d"|ada@/g)).toEqual(['"s0"', '"s1"']);
});

test("a run that waits under maxConcurrent outlasts modelIdleMs, and one that is cancelled there costs nothing", async () => {
  const gate = Promise.withResolvers<void>();
  const { baseUrl, requests } = await serve([[{ stall: gate.promise }], ["ok"]]);
  const model = openaiCompatible({ baseUrl, model: "m", maxConcurrent: 1 });
  const request = { instructions: "", messages: [], tools: [], settings: {}, maxFrameBytes: 1e6 };
  const holder = Array.fromAsync(model.stream({ ...request, signal: new AbortController().signal }));
  await vi.waitFor(() => expect(requests).toHaveLength(1), 20_000);

  const { run, post, get } = await serveApp({
    agents: { main: { model: fallback([model]) } },
    limits: { modelIdleMs: 1000 },
  });
  const waiting = run();
  const { id } = (await run({ background: true })).body;
  await new Promise((resolve) => setTimeout(resolve, 1600));
  await post(`/v1/runs/${id}/cancel`);
  gate.resolve();
  await holder;
  expect((await waiting).body.output).toBe("ok");
  expect(await get(`/v1/runs/${id}`)).toMatchObject({ status: "cancelled", usage: { inputTokens: 0 } });
});

test.each(Object.entries(ADAPTERS))(
  "%s gives an agent its typed output after a call, from a file",
  async (_, create) => {
    const { baseUrl, faults, last } = await strictProvider((_, i) =>
      i === 0 ? { call: "t", json: "{}" } : { text: '{"wrapped_value":[1,2]}' },
    );
    const t = tool({ description: "A tool", input: z.object({}), run: () => "done" });
    const { run } = await serveApp({
      agents: { main: { model: create(baseUrl), tools: { t }, output: z.array(z.number()), accepts: ["files"] } },
    });
    const files = [{ mediaType: "text/plain", data: btoa("one, two") }];
    const { body } = await run({ input: [{ role: "user", content: "Count", files }] });
    expect([body.object, faults], JSON.stringify(body)).toEqual([[1, 2], []]);
    expect(JSON.stringify(last())).toContain("one, two");
  },
);

import { redact } from "hookline";
import { expect, test } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { calling, spyTool, stallingModel } from "../support/tools.ts";

test("a trace counts what each hook did, across a pause, and holds no text", async () => {
  const hooks = [
    redact({ values: ["hunter2"], channels: ["text"] }),
    {
      name: "edit",
      events: ["text.delta"],
      onEvent: (e) => (e.text === "drop" ? null : e.text === "x" ? { ...e, text: "y" } : e),
    },
    { name: "careful", beforeTool: () => ({ ask: "private reason" }) },
  ];
  const script = [{ text: ["drop", "x", "hunt", "er2 hunter2!"], ...calling("act") }, Array(200).fill("z")];
  const server = await serveScript(script, { tools: { act: spyTool() }, hooks });
  const { runId, of } = await server.stream();
  await server.decide(runId, of("approval.request")[0].approvalId);

  const trace = await server.get(`/v1/runs/${runId}/trace`);
  expect(Object.fromEntries(trace.hooks.map((entry) => [entry.name, entry]))).toMatchObject({
    redact: { point: "onText", rewrites: 1, matches: { "values[0]": 2 } },
    edit: { point: "onEvent", calls: 203, rewrites: 1, suppressions: 1, failures: 0, ms: expect.any(Number) },
    careful: { point: "beforeTool", calls: 2, decisions: 1 },
  });
  expect(trace.spans).toMatchObject([
    { type: "step", step: 1, ms: expect.any(Number), usage: { inputTokens: 1, outputTokens: 1 } },
    { type: "tool", name: "act", ms: expect.any(Number), status: "ok" },
    { type: "step", step: 2 },
  ]);
  expect(JSON.stringify(trace)).not.toMatch(/hunter|private|drop/);
});

test("a running run has a trace so far", async () => {
  const server = await serve({
    agents: { main: { model: stallingModel().model, hooks: [{ name: "idle", onEvent() {} }] } },
  });
  const stream = await server.open();
  await stream.until("text.delta");
  expect(await server.get(`/v1/runs/${stream.runId}/trace`)).toMatchObject({
    hooks: [{ calls: 4 }],
    spans: [{ step: 1, ms: null }],
  });
});

test("/v1/agents gives each agent's chain, with the modes that it guards, and not its instructions", async () => {
  const hooks = [{ name: "own", onEvent() {}, aroundRun() {} }];
  const server = await serveScript(
    [],
    { description: "Helps", instructions: "private", tools: { act: spyTool() }, hooks },
    { hooks: [redact()] },
  );
  expect((await server.get("/v1/agents")).data).toEqual([
    {
      name: "main",
      description: "Helps",
      model: "scripted",
      modes: ["stream", "blocking"],
      tools: [{ name: "act", description: "For tests" }],
      hooks: [
        { point: "aroundRun", name: "own", modes: ["blocking"] },
        { point: "onText", name: "redact", modes: ["stream", "blocking"] },
        { point: "onEvent", name: "own", modes: ["stream"] },
      ],
    },
  ]);
});

test("/metrics counts runs, streams, tokens and hook failures", async () => {
  const hooks = [
    { name: 'say "no"', afterAnswer: ({ output }) => (output === "bad" ? Promise.reject(new Error()) : undefined) },
  ];
  const usage = { inputTokens: 10, outputTokens: 3 };
  const { model, stalled } = stallingModel();
  const server = await serveScript([{ text: "good", usage }, "bad"], { hooks }, { agents: { slow: { model } } });
  for (let i = 0; i < 2; i++) await server.stream({ agent: "main" });
  await server.open({ agent: "slow" });
  await stalled;
  const response = await server.request("GET", "/metrics");
  expect(response.headers.get("content-type")).toContain("text/plain; version=0.0.4");
  expect((await response.text()).split("\n")).toEqual(
    expect.arrayContaining([
      'hookline_runs_total{status="completed"} 1',
      'hookline_runs_total{status="failed"} 1',
      "hookline_active_runs 1",
      "hookline_open_streams 1",
      "hookline_time_to_first_token_seconds_count 3",
      'hookline_time_to_first_token_seconds_bucket{le="+Inf"} 3',
      'hookline_tokens_total{type="input"} 11',
      'hookline_tokens_total{type="output"} 4',
      'hookline_hook_failures_total{hook="say \\"no\\"",point="afterAnswer"} 1',
    ]),
  );
});

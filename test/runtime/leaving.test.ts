// A run may abort between any two microtasks. What it has published by then has its consequences, and nothing else has.

import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { calling, PATIENT, spyTool } from "../support/tools.ts";

/** At -1, the hook never gives the event back. */
const TICKS = Array.from({ length: 17 }, (_, i) => i - 1);

/** Streams a run whose call is asked about. Its client leaves some microtasks after a hook is given an event of this type. */
async function leaveAfter(type: string, ticks: number, { wait }: { wait: boolean }) {
  const reading = Promise.withResolvers<ReadableStreamDefaultReader>();
  async function leave() {
    const reader = await reading.promise;
    for (let i = 0; i < ticks; i++) await null;
    await reader.cancel();
  }
  const hook = {
    name: "refunds",
    beforeTool: () => reading.promise.then(() => ({ ask: "Sure?", wait })),
    events: [type],
    onEvent() {
      void leave();
      return ticks < 0 ? new Promise(() => {}) : Promise.resolve();
    },
  };
  const server = await serveScript([calling("refund"), "Done."], { tools: { refund: spyTool() }, hooks: [hook] });
  const request = new Request(`${server.url}/v1/runs/stream`, { method: "POST", body: '{"input":"Go"}' });
  const response = await server.app.fetch(request);
  const reader = response.body.getReader();
  reading.resolve(reader);
  while (!(await reader.read()).done);
  await expect.poll(async () => (await server.get("/v1/runs?status=running")).data, PATIENT).toEqual([]);
  const id = response.headers.get("x-run-id");
  await server.request("POST", `/v1/runs/${id}/cancel`);
  return { server, id, isPublished: (await server.events(id)).raw.includes(`event: ${type}`) };
}

test("an ask that was published is in the audit log", async () => {
  const outcomes = new Set<string>();
  for (const ticks of TICKS) {
    const { server, isPublished } = await leaveAfter("approval.request", ticks, { wait: true });
    outcomes.add(`published ${isPublished}, logged ${(await server.get("/v1/audit?action=ask")).data.length}`);
  }
  expect([...outcomes]).toEqual(["published false, logged 0", "published true, logged 1"]);
});

test("a call that does not wait is withdrawn only if its result was not published", async () => {
  const outcomes = new Set<string>();
  for (const ticks of TICKS) {
    const { server, id, isPublished } = await leaveAfter("tool.result", ticks, { wait: false });
    const call = (await server.get("/v1/runs")).data.find(({ parentRunId }) => parentRunId === id);
    outcomes.add(`published ${isPublished}, ${call.status}`);
  }
  expect([...outcomes]).toEqual(["published false, cancelled", "published true, paused"]);
});

test("it is withdrawn too if a filter fails at something else while its result is on the way", async () => {
  const outcomes = new Set<string>();
  for (const ticks of TICKS) {
    const paused = Promise.withResolvers<void>();
    const later = { name: "later", match: "refund", beforeTool: () => ({ ask: "Sure?", wait: false }) };
    const fussy = {
      name: "fussy",
      onPause: () => paused.resolve(),
      onText: () => ({ push: (text) => (text.includes("Boom") ? JSON.parse(text) : text), flush: () => "" }),
    };
    const work = spyTool(async () => {
      await paused.promise;
      for (let i = 0; i < ticks; i++) await null;
      throw new Error("Boom");
    });
    const script = [{ calls: ["refund", "work"].map((name) => ({ name, input: {} })) }];
    const agent = { tools: { refund: spyTool(), work }, hooks: [later, fussy] };
    const server = await serveScript(script, agent, { log: { messages: true } });
    const { items } = (await server.run()).body.run;
    const [call] = (await server.get("/v1/runs")).data;
    outcomes.add(`published ${items.some(({ type }) => type === "tool_result")}, ${call.status}`);
  }
  expect(outcomes).toContain("published false, cancelled");
  expect(outcomes).not.toContain("published false, paused");
});

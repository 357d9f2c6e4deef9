// A client may leave between any two microtasks. What was published by then must still have its consequences.

import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { calling, PATIENT, spyTool } from "../support/tools.ts";

const TICKS = Array.from({ length: 16 }, (_, i) => i);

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
    onEvent: async () => void leave(),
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

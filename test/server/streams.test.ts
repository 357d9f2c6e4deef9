import { memoryStore } from "hookline";
import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { calling, PATIENT } from "../support/tools.ts";

const openStreams = async (server) =>
  /^hookline_open_streams (\d+)/m.exec(await (await server.request("GET", "/metrics")).text())[1];

test("a stream that is over before its head is sent has every frame, in one piece", async () => {
  const server = await serveScript(["Hello."]);
  const { runId, raw } = await server.stream();
  // The memory store gives the frames before any timer can fire.
  const { response, raw: replayed } = await server.events(runId);
  expect(replayed).toBe(raw);
  expect(Object.fromEntries(response.headers)).toMatchObject({
    "content-type": "text/event-stream",
    "content-length": String(raw.length),
    "x-run-id": runId,
  });
  expect(await openStreams(server)).toBe("0");
});

test("a client that leaves while the head waits for frames cancels its run", async () => {
  const client = new AbortController();
  const answered = Promise.withResolvers<undefined>();
  const leave = () => {
    client.abort();
    return answered.promise;
  };
  const server = await serveScript(["Hello."], { hooks: [{ name: "leave", onEvent: leave }] });
  const request = { method: "POST", body: JSON.stringify({ input: "hi" }), signal: client.signal };
  const { headers } = await server.app.fetch(new Request(`${server.url}/v1/runs/stream`, request));
  answered.resolve(undefined);
  const status = async () => (await server.get(`/v1/runs/${headers.get("x-run-id")}`)).status;
  await expect.poll(status, PATIENT).toBe("cancelled");
  expect(await openStreams(server)).toBe("0");
});

test("a repeated stream ends with an error if the store fails as it ends", async () => {
  const store = { ...memoryStore() };
  const server = await serveScript([calling("find")], { accepts: ["tools"] }, { store });
  const tools = [{ type: "function", function: { name: "find" } }];
  const body = { stream: true, messages: [{ role: "user", content: "hi" }], tools };
  const send = async () =>
    (await server.request("POST", "/v1/chat/completions", body, { "idempotency-key": "k" })).text();
  expect(await send()).toContain("tool_calls");
  store.runItemPage = () => Promise.reject(new Error("connection reset"));
  expect(await send()).toContain("run interrupted");
  expect(await openStreams(server)).toBe("0");
});

import { EventSource } from "eventsource";
import { describe, expect, test, vi } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { cutAt, cuttingProxy } from "./proxy.ts";
import { collect, guardedPay, heldModel, impatient, textOf } from "./support.ts";

const WORDS = Array.from({ length: 60 }, (_, i) => `wörd${i} `);

describe("a cut connection", () => {
  test.each([1103, 1187, 1301, 1999])("leaves no gap and no repeat, when cut every %i bytes", async (bytes) => {
    const server = await serveScript([WORDS]);
    const proxy = await cuttingProxy(server.url, () => ({ bytes }));
    const stream = impatient(proxy.url, { attempts: 50 }).stream({ input: "hi" });
    const events = await collect(stream);
    expect(textOf(events)).toBe(WORDS.join(""));
    expect(events).toEqual((await server.events(stream.runId!)).frames);
    expect(proxy.exchanges.filter(({ lastEventId }) => lastEventId).length).toBeGreaterThan(1);
    expect(server.model.requests).toHaveLength(1);
  });

  test("before any answer does not start the run twice", async () => {
    const server = await serveScript(() => WORDS);
    const proxy = await cuttingProxy(server.url, (_, i) => (i === 0 ? { bytes: 0 } : undefined));
    expect(textOf(await collect(impatient(proxy.url).stream({ input: "hi" })))).toBe(WORDS.join(""));
    expect(proxy.exchanges.map(({ line }) => line)).toEqual(["POST /v1/runs/stream", "POST /v1/runs/stream"]);
    expect((await server.get("/v1/runs")).data).toHaveLength(1);
  });

  test("that only falls silent is noticed", async () => {
    const server = await serveScript([WORDS]);
    const proxy = await cuttingProxy(server.url, (_, i) => (i === 0 ? { bytes: 900, stall: true } : undefined));
    expect(textOf(await collect(impatient(proxy.url, { idleMs: 500 }).stream({ input: "hi" })))).toBe(WORDS.join(""));
  });

  test("is never taken for success, and the run can be picked up later", async () => {
    const server = await serveScript([WORDS]);
    const proxy = await cuttingProxy(server.url, (_, i) => (i === 0 ? { bytes: 900 } : { bytes: 0 }));
    const stream = impatient(proxy.url, { attempts: 3 }).stream({ input: "hi" });
    const events = [];
    const error = await collect(stream, events).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: "connection_error", runId: stream.runId });
    expect([stream.status, proxy.exchanges.length]).toEqual([undefined, 4]);
    await collect(impatient(server.url).events(error.runId, { after: stream.lastEventId }), events);
    expect(textOf(events)).toBe(WORDS.join(""));
  });

  test("throws when only the terminal frame never comes", async () => {
    const proxy = await cuttingProxy((await serveScript(["all"])).url, () => cutAt("event: done"));
    await expect(collect(impatient(proxy.url).stream({ input: "hi" }))).rejects.toMatchObject({
      code: "connection_error",
    });
  });

  test('throws when `onDisconnect: "cancel"` has let it cancel the run', async () => {
    const server = await serve({ agents: { main: { model: heldModel().model } } });
    const proxy = await cuttingProxy(server.url, (_, i) => (i === 0 ? cutAt("before") : undefined));
    const stream = impatient(proxy.url).stream({ input: "hi", onDisconnect: "cancel" });
    await expect(collect(stream)).rejects.toThrow("the stream was cut, which cancelled the run");
  });

  test.each([
    ["its headers", { bytes: 0 }],
    ["its first frame", cutAt("event: tool.result")],
    ["its text", cutAt("paid")],
  ])("of a decision, before %s, gives what followed the pause and pays once", async (_, fate) => {
    const { agent, paid } = guardedPay();
    const server = await serveScript(
      [{ text: "asking", calls: [{ name: "pay", input: { amount: 5 } }] }, "paid"],
      agent,
    );
    const { runId, ids, of } = await server.stream({ onDisconnect: "continue" });
    const proxy = await cuttingProxy(server.url, (_, i) => (i === 0 ? fate : undefined));
    const { approvalId } = of("approval.request")[0];
    const events = await collect(impatient(proxy.url).decideStream(runId, approvalId, { decision: "approve" }));
    expect(events).toEqual((await server.events(runId, ids.at(-1))).frames);
    expect([textOf(events), paid, proxy.exchanges.length > 1]).toEqual(["paid", [5], true]);
  });

  test("is no trouble to a standard EventSource, which stops at the end", async () => {
    const server = await serveScript([WORDS]);
    const { runId, ids } = await server.stream();
    const proxy = await cuttingProxy(server.url, (_, i) => (i === 0 ? { bytes: 2000 } : undefined));
    const source = new EventSource(`${proxy.url}/v1/runs/${runId}/events`);
    let text = "";
    source.addEventListener("text.delta", ({ data }) => {
      text += JSON.parse(data).text;
    });
    await vi.waitFor(() => expect(source.readyState).toBe(source.CLOSED), 25_000);
    expect(text).toBe(WORDS.join(""));
    expect(proxy.exchanges.at(-1)!.lastEventId).toBe(String(ids.at(-1)));
  });
});

describe("leaving", () => {
  const eventually = (check: () => unknown) => vi.waitFor(check, 20_000);
  async function held(hooks = []) {
    const { model, release } = heldModel();
    const server = await serve({ agents: { main: { model, hooks } } });
    const proxy = await cuttingProxy(server.url);
    const status = async () => (await server.get("/v1/runs")).data[0]?.status;
    const released = () => eventually(() => expect(proxy.exchanges[0]!.closed).toBe(true));
    return { client: impatient(proxy.url), server, release, status, released };
  }

  test("by break cancels the run and releases the connection", async () => {
    const { client, status, released } = await held();
    for await (const event of client.stream({ input: "hi" })) if (event.type === "text.delta") break;
    expect(await status()).toBe("cancelled");
    await released();
  });

  test("by an abort does too, while it waits for an event", async () => {
    const { client, status, released } = await held();
    const controller = new AbortController();
    const events = [];
    const reading = collect(client.stream({ input: "hi" }, controller), events);
    await eventually(() => expect(textOf(events)).toBe("before "));
    controller.abort("enough");
    await expect(reading).rejects.toBe("enough");
    await released();
    await eventually(async () => expect(await status()).toBe("cancelled"));
  });

  test("by an abort before the run has an id still cancels it", async () => {
    const controller = new AbortController();
    const { client, status } = await held([{ name: "early", beforeInbound: () => controller.abort("enough") }]);
    await expect(collect(client.stream({ input: "hi" }, controller))).rejects.toBe("enough");
    await eventually(async () => expect(await status()).toBe("cancelled"));
  });

  test('lets the run go on with `onDisconnect: "continue"`, or when it was only followed', async () => {
    const { client, release, status, released } = await held();
    const stream = client.stream({ input: "hi", onDisconnect: "continue" });
    for await (const _ of stream) break;
    for await (const _ of client.events(stream.runId!)) break;
    await released();
    release();
    await eventually(async () => expect(await status()).toBe("completed"));
  });

  test("at an approval leaves the run paused", async () => {
    const server = await serveScript([{ calls: [{ name: "pay", input: { amount: 5 } }] }], guardedPay().agent);
    const stream = impatient(server.url).stream({ input: "hi" });
    for await (const event of stream) if (event.type === "approval.request") break;
    expect((await server.get(`/v1/runs/${stream.runId}`)).status).toBe("paused");
  });
});

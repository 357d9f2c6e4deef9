import { redact, tool } from "hookline";
import { createClient, type ExportLine } from "hookline/client";
import { scriptedModel } from "hookline/testing";
import { describe, expect, expectTypeOf, test, vi } from "vitest";
import * as z from "zod";
import { serveScript } from "../support/app.ts";
import { cutAt, cuttingProxy } from "./proxy.ts";
import { collect, guardedPay, impatient, textOf } from "./support.ts";

const locate = tool({ description: "Locates", input: z.object({ who: z.string() }) });
const call = (who: string) => ({ name: "locate", input: { who } });
const outputs = ({ items }) => items.filter(({ type }) => type === "tool_result").map(({ output }) => output);

async function connect(...args: Parameters<typeof serveScript>) {
  const server = await serveScript(...args);
  return { ...server, client: createClient({ baseUrl: server.url }) };
}

describe("client tools", () => {
  const SCRIPT = [{ calls: [call("a"), call("b")] }, { calls: [call("c")] }, "found"];
  const tools = {
    locate({ who }: { who: string }) {
      if (who === "b") throw { message: "no signal" };
      return who === "a" ? { city: "Oslo" } : undefined;
    },
  };
  const OUTPUTS = [{ city: "Oslo" }, expect.stringContaining("no signal"), null];

  test("that a request declares take a JSON Schema, and not zod's own", async () => {
    const { client } = await connect(["ok"], { accepts: ["tools"] });
    const schema = z.object({ city: z.string() });
    const declaring = (parameters) => client.run({ input: "hi", tools: [{ name: "weather", parameters }] });
    await expect(declaring(schema)).rejects.toThrow('"weather" must be a JSON Schema');
    expect((await declaring(z.toJSONSchema(schema))).output).toBe("ok");
  });

  test("are answered by hand, and a result counts once", async () => {
    const { client } = await connect([{ calls: [call("a")] }, { calls: [call("b")] }, "found"], { tools: { locate } });
    const stream = client.stream({ input: "hi" });
    for await (const event of stream) if (event.type === "tool.request") break;
    const first = [{ callId: (await client.wait(stream.runId!)).toolRequests[0]!.callId, output: 1 }];
    const { id, toolRequests } = await client.sendResults(stream.runId!, first);
    await expect(client.sendResults(id, first)).rejects.toMatchObject({ code: "already_decided" });
    const rest = client.sendResultsStream(id, [{ callId: toolRequests[0]!.callId, output: 2 }]);
    expect(textOf(await collect(rest))).toBe("found");
  });

  test("are run by their handlers, in a blocking run and in a job", async () => {
    const { client } = await connect([...SCRIPT, ...SCRIPT], { tools: { locate } });
    expect(outputs(await client.run({ input: "hi" }, { tools }))).toEqual(OUTPUTS);
    const job = await client.run({ input: "hi", background: true, mode: "blocking" });
    expect(await client.wait(job.id, { tools })).toMatchObject({ mode: "blocking", output: "found" });
  });

  test.each([undefined, "HTTP", "tool.result"])("make one stream, with the results' answer cut at %s", async (at) => {
    const server = await connect(SCRIPT, { tools: { locate } });
    let cuts = at ? 1 : 0;
    const proxy = await cuttingProxy(server.url, ({ line }) =>
      line.endsWith("/results") && cuts-- > 0 ? cutAt(at!) : undefined,
    );
    const handler = vi.fn(tools.locate);
    const stream = impatient(proxy.url).stream({ input: "hi" }, { tools: { locate: handler } });
    expect(await collect(stream)).toEqual((await server.events(stream.runId!)).frames);
    expect(outputs(await server.client.getRun(stream.runId!))).toEqual(OUTPUTS);
    expect([stream.status, handler.mock.calls.length]).toEqual(["completed", 3]);
  });

  test("leave a run paused for an approval, or for a tool with no handler", async () => {
    const { agent, paid } = guardedPay();
    const hooks = [{ ...agent.hooks[0]!, match: "pay" }];
    const calls = [call("a"), { name: "pay", input: { amount: 1 } }, { name: "toString", input: { who: "a" } }];
    const { client } = await connect([{ calls }], { tools: { ...agent.tools, locate, toString: locate }, hooks });
    const stream = client.stream({ input: "hi" }, { tools });
    expect((await collect(stream)).filter(({ type }) => type === "done")).toMatchObject([{ status: "paused" }]);
    const waits = { status: "paused", approvals: [{ name: "pay" }], toolRequests: [{ name: "toString" }] };
    expect([await client.getRun(stream.runId!), paid]).toMatchObject([waits, []]);
  });

  test("an abort while a handler works cancels the stream's run", async () => {
    const { client } = await connect(SCRIPT, { tools: { locate } });
    const stop = new AbortController();
    const stuck = () => new Promise(() => stop.abort(new Error("enough")));
    const stream = client.stream({ input: "hi" }, { tools: { locate: stuck }, signal: stop.signal });
    await expect(collect(stream)).rejects.toThrow("enough");
    await expect.poll(() => client.getRun(stream.runId!), { timeout: 10_000 }).toMatchObject({ status: "cancelled" });
  });
});

describe("typed output", () => {
  const schema = z.object({ city: z.string(), since: z.iso.date().transform((day) => new Date(day)) });
  const ANSWER = '{"city":"Oslo","since":"2020-01-02"}';
  const OBJECT = { city: "Oslo", since: new Date("2020-01-02") };

  test("sends a zod schema as JSON Schema, and parses the answer with it", async () => {
    const { client, model } = await connect(() => ANSWER, { accepts: ["output"] });
    const { object } = await client.run({ input: "hi", output: { schema } });
    expectTypeOf(object).toEqualTypeOf<{ city: string; since: Date } | undefined>();
    expect(object).toEqual(OBJECT);
    expect(JSON.stringify(model.requests[0]!.output)).toContain('"required":["city","since"]');
    const objects: unknown[] = [];
    for await (const event of client.stream({ input: "hi", output: { schema } })) {
      if (event.type === "output.ready" || event.type === "run.complete") objects.push(event.object);
    }
    expect(objects).toEqual([OBJECT, OBJECT]);
    expect((await client.run({ input: "hi", output: { schema: { type: "object" } } })).object).toEqual(
      JSON.parse(ANSWER),
    );
  });

  test("throws if a hook left the agent's own output unfit for the type", async () => {
    const agent = { output: z.object({ since: z.iso.date() }), hooks: [redact({ values: ["2020-01-02"] })] };
    const { client } = await connect([ANSWER], agent);
    await expect(client.run({ input: "hi" }, { schema: agent.output })).rejects.toMatchObject({
      code: "invalid_output",
      message: expect.stringContaining("object.since"),
      run: { object: { since: "[REDACTED]" } },
    });
  });
});

test("sends files and reads them back, names a thread, and replaces a run", async () => {
  const { client } = await connect(() => "ok", { accepts: ["files"] });
  const bytes = Uint8Array.from({ length: 256 }, (_, i) => i);
  const files = [new File([bytes], "a.png", { type: "image/png" }), new Blob(["\ufeffnotes"])];
  const first = await client.run({ threadId: "t", input: [{ role: "user", content: "Look", files }] });
  const [image, text] = first.items[0]!.files;
  expect([image, text]).toMatchObject([{ name: "a.png" }, { name: null, mediaType: "text/plain" }]);
  expect(await (await client.getFile(image.id)).bytes()).toEqual(bytes);
  expect(await (await client.getFile(text.id)).text()).toBe("notes");

  expect((await client.getThread("t")).title).toBe("Look");
  expect((await client.renameThread("t", "Mine")).title).toBe("Mine");
  const second = await client.run({ input: "Again", replace: first.id });
  expect((await client.getRun(first.id)).replacedBy).toBe(second.id);
});

test("knows its user, and lists, counts, exports and erases by user", async () => {
  const ann = "ann/ø 1";
  const auth = { apiKeys: { admin: "acme", ann: { tenant: "acme", user: ann, role: "user" } } };
  const agents = { helper: { model: scriptedModel([]), internal: true } };
  const { url: baseUrl } = await serveScript(() => "é".repeat(100_000), {}, { auth, agents });
  const [admin, user] = ["admin", "ann"].map((apiKey) => createClient({ baseUrl, apiKey }));
  expect(await user.me()).toEqual({ tenant: "acme", user: ann, role: "user", canApprove: false });
  await admin.run({ input: "mine" });
  const run = await user.run({ input: "hers" });
  expect((await admin.listRuns({ user: ann })).data).toMatchObject([{ id: run.id }]);
  expect((await admin.listThreads({ user: ann })).data).toMatchObject([{ title: "hers" }]);
  expect((await user.usage({ by: "user" })).data).toMatchObject([{ key: ann, runs: 1 }]);
  expect((await admin.listAgents({ internal: true })).data).toMatchObject([{ name: "main" }, { internal: true }]);
  expect(await admin.ready()).toEqual({ status: "ok" });

  const lines: ExportLine[] = await Array.fromAsync(admin.exportUser(ann));
  expect(lines).toMatchObject([{ type: "thread" }, { run }, { type: "usage" }]);
  await user.eraseUser(ann);
  expect((await admin.listRuns()).data).toMatchObject([{ user: null }]);
});

test.each([
  ['{"type":"error","error":{"code":"store_error","message":"no"}}\n', "store_error"],
  ['{"type":"thr', "connection_error"],
  ["<html>\n", "bad_response"],
])("an export that ends in %s throws", async (body, code) => {
  const fetch = () => new Response(body, { headers: { "content-type": "application/x-ndjson" } });
  const lines = createClient({ baseUrl: "http://localhost", fetch }).exportUser("ann");
  await expect(Array.fromAsync(lines)).rejects.toMatchObject({ code });
});

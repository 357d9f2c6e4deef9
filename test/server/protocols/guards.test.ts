import { redact } from "hookline";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { serve, serveScript } from "../../support/app.ts";
import { calling, PATIENT, spyTool, stallingModel } from "../../support/tools.ts";
import { CLIENTS } from "./clients.ts";

const SECRET = "swordfish-42";
const fail = () => {
  throw new Error(SECRET);
};

// The AG-UI client also prints what it rejects with.
beforeEach(() => vi.spyOn(console, "error").mockImplementation(() => {}).mockRestore);

describe.each(Object.entries(CLIENTS))("%s", (name, ask) => {
  test("gets text, reasoning, tool input and tool output only as the filters left them", async () => {
    const look = spyTool((_, ctx) => ctx.emit("note", SECRET).then(() => `found ${SECRET}`));
    const script = [
      { reasoning: ["I know sword", "fish-42"], ...calling("look", { q: SECRET }) },
      ["It is sword", "fish-42."],
    ];
    const server = await serveScript(script, { tools: { look } }, { hooks: [redact({ values: [SECRET] })] });
    const { text, seen, error } = await ask(server.url, "hi");
    expect({ text, error }).toEqual({ text: "It is [REDACTED].", error: undefined });
    expect(seen).not.toMatch(/sword|fish/);
    expect(look.run.mock.calls[0][0]).toEqual({ q: SECRET });
  });

  test("passes onEvent", async () => {
    const shout = {
      name: "shout",
      eventModes: ["stream", "blocking"],
      onEvent: (e) => (e.type === "text.delta" ? { ...e, text: e.text.toUpperCase() } : e),
    };
    const server = await serveScript([["hel", "lo"]], { hooks: [shout] });
    const { text, seen } = await ask(server.url, "hi");
    expect(text).toBe("HELLO");
    expect(seen).not.toContain("hel");
  });

  test("is refused by beforeInbound, with nothing stored", async () => {
    const server = await serveScript([], { hooks: [{ name: "door", beforeInbound: () => ({ block: "not today" }) }] });
    expect((await ask(server.url, "hi")).error).toContain("not today");
    expect((await server.get("/v1/runs")).data).toEqual([]);
  });

  test("cannot run a tool that beforeTool blocks, or one that waits for approval", async () => {
    const tools = { rm: spyTool(), pay: spyTool() };
    const gate = { name: "gate", beforeTool: (call) => (call.name === "rm" ? { block: "no" } : { ask: "sure?" }) };
    const server = await serveScript([calling("rm"), calling("pay")], { tools, hooks: [gate] });
    const { seen } = await ask(server.url, "hi");
    const [run] = (await server.get("/v1/runs")).data;
    expect(seen).toContain(run.approvals[0].approvalId);
    expect([tools.rm.run.mock.calls, tools.pay.run.mock.calls]).toEqual([[], []]);
  });

  test.each([
    ["run event hook error", { onText: () => ({ push: fail, flush: fail }) }],
    ["before tool hook error", { beforeTool: fail }],
    ["before inbound hook error", { beforeInbound: fail }],
    ["run blocked", { beforeRun: () => ({ block: "no" }) }],
    ["run blocked", { afterAnswer: () => ({ block: "no" }) }],
  ])("raises %s", async (label, points) => {
    const hooks = [{ name: "guard", ...points }];
    const server = await serveScript([calling("look"), "Done."], { tools: { look: spyTool() }, hooks });
    const { error, seen } = await ask(server.url, "hi");
    expect(error).toContain(label);
    expect(seen + error).not.toContain(SECRET);
  });

  test("raises a model error, with the provider's message filtered", async () => {
    const server = await serveScript([{ text: "Hal", error: `bad key ${SECRET}` }], {
      hooks: [redact({ values: [SECRET] })],
    });
    const { error, seen } = await ask(server.url, "hi");
    expect(error).toMatch(/model error: .*bad key \[REDACTED]/);
    expect(seen).not.toContain(SECRET);
  });

  test("raises a cancel", async () => {
    const { model, stalled } = stallingModel();
    const server = await serve({ agents: { main: { model } } });
    const outcome = ask(server.url, "hi");
    await stalled;
    await server.post(`/v1/runs/${(await server.get("/v1/runs")).data[0].id}/cancel`);
    expect((await outcome).error).toContain("run cancelled");
  });

  test("needs a key, and keeps to its tenant", async () => {
    const server = await serveScript(["Hello."], {}, { auth: { apiKeys: { a: "acme", b: "bolt" } } });
    expect((await ask(server.url, "hi", { authorization: "Bearer c" })).error).toContain("the key is not valid");
    expect((await ask(server.url, "hi", { authorization: "Bearer a" })).text).toBe("Hello.");
    expect((await server.as("a").get("/v1/runs")).data).toHaveLength(1);
    expect((await server.as("b").get("/v1/runs")).data).toEqual([]);
  });

  test("is held to the agent's modes", async () => {
    const server = await serveScript([], { modes: [name.includes("blocking") ? "stream" : "blocking"] });
    expect((await ask(server.url, "hi")).error).toContain("serves only");
  });

  test("continues the thread that x-thread-id names, and refuses a bad one", async () => {
    const server = await serveScript(["One.", "Two."]);
    for (const text of ["first", "second"]) await ask(server.url, text, { "x-thread-id": "t:1" });
    expect(server.model.requests[1].messages.map(({ content }) => content)).toEqual(["first", "One.", "second"]);
    expect((await ask(server.url, "hi", { "x-thread-id": "a b" })).error).toContain("x-thread-id: Must be");
  });

  test("gets the first run again for a repeated Idempotency-Key", async () => {
    const server = await serveScript(["Once."]);
    const send = (text: string) => ask(server.url, text, { "idempotency-key": "k" });
    expect([(await send("hi")).text, (await send("hi")).text]).toEqual(["Once.", "Once."]);
    expect((await send("other")).error).toContain("different request");
    expect(server.model.requests).toHaveLength(1);
  });
});

const ROUTES = [
  ["/v1/chat/completions", { stream: true, messages: [{ role: "user", content: "hi" }] }],
  ["/v1/ai-sdk/main", { messages: [{ role: "user", parts: [{ type: "text", text: "hi" }] }] }],
  ["/v1/ag-ui/main", { messages: [{ role: "user", content: "hi" }] }],
] as const;

describe.each(ROUTES)("%s", (path, body) => {
  test("cancels the run when the client leaves", async () => {
    const { model, stalled } = stallingModel();
    const server = await serve({ agents: { main: { model } } });
    const leave = new AbortController();
    const { headers } = await server.request("POST", path, body, {}, leave.signal);
    await stalled;
    leave.abort();
    const status = async () => (await server.get(`/v1/runs/${headers.get("x-run-id")}`)).status;
    await expect.poll(status, PATIENT).toBe("cancelled");
  });

  test("ends a replay with an error when the server closes under it", async () => {
    const { model, stalled } = stallingModel();
    const server = await serve({ agents: { main: { model } } });
    const send = () => server.request("POST", path, body, { "idempotency-key": "k" });
    const responses = [await send(), await stalled.then(send)];
    await server.app.close();
    for (const response of responses) expect(await response.text()).toContain("run interrupted");
  });

  test("refuses client tools, no user text and an unknown agent before any run", async () => {
    const server = await serveScript([]);
    const refusal = async (to: string, more: object) => {
      const { status, body: answer } = await server.post(to, { ...body, ...more });
      return [status, answer.error.code];
    };
    expect(await refusal(path, { tools: [{ name: "x" }] })).toEqual([400, "unsupported"]);
    expect(await refusal(path, { messages: [] })).toEqual([400, "invalid_request"]);
    expect(await refusal(path.replace("main", "mian"), { model: "mian" })).toEqual([404, "not_found"]);
    expect((await server.get("/v1/runs")).data).toEqual([]);
  });
});

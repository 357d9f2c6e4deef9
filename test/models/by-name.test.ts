import { anthropic, createApp, fallback, openaiCompatible, openaiResponses, tool } from "hookline";
import { scriptedModel, testRun } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { memoryStore } from "../../src/store/memory/store.ts";
import { anthropicClient, openaiClient } from "../server/protocols/clients.ts";
import { user, WIRES } from "../server/protocols/gateway/support.ts";
import { serve, serveScript } from "../support/app.ts";
import { strictProvider } from "./strict.ts";

/** Answers with how it was made. */
const saying = (label: string) =>
  vi.fn((name: string, { protocol }: { protocol?: string }) => ({
    ...scriptedModel(() => `${label} ${name} ${protocol}`),
    name,
  }));

const ask = async (server: Awaited<ReturnType<typeof serve>>, model: string) => {
  const { status, body } = await server.post("/v1/chat/completions", { model, messages: [user("hi")] });
  return status === 200 ? body.choices[0].message.content : `${status} ${body.error.message}`;
};

describe("a key of models that ends in *", () => {
  test("sends each protocol's request to the provider in that protocol", async () => {
    const { baseUrl, requests } = await strictProvider();
    const makers = { chat: openaiCompatible, responses: openaiResponses, messages: anthropic };
    const models = { "*": (model, { protocol }) => makers[protocol]({ model, baseUrl }) };
    const { url } = await serveScript([], { accepts: ["model", "settings"], models });
    for (const wire of Object.values(WIRES)) {
      await wire.send(url, { ...wire.body([user("hi")]), model: "org/any-1[1m]" }, false);
      expect(requests.at(-1)).toMatchObject({ path: wire.path, body: { model: "org/any-1[1m]" } });
    }
    for (const [protocol, make] of Object.entries(makers))
      expect(fallback([make({ model: "m" }), scriptedModel([])]).protocol).toBe(protocol);
  });

  test("yields to an agent's name, an exact key and a longer pattern", async () => {
    const models = { "*": saying("any"), "gpt-*": saying("gpt"), "g*": saying("g"), "gpt-4": scriptedModel(["exact"]) };
    const server = await serveScript(["own"], { accepts: ["model"], models });
    expect(await Promise.all(["main", "gpt-4", "gpt-5", "gemma", "o3"].map((name) => ask(server, name)))).toEqual([
      "own",
      "exact",
      "gpt gpt-5 chat",
      "g gemma chat",
      "any o3 chat",
    ]);
    const { body } = await server.run({ model: "o3" });
    expect(body).toMatchObject({ model: "o3", requestedModel: "o3", output: "any o3 undefined" });
    expect((await server.get(`/v1/runs/${body.id}`)).requestedModel).toBe("o3");
  });

  test("is an exact key if it has a model, and only such a key takes a function", async () => {
    const server = await serveScript([], { accepts: ["model"], models: { "best*": scriptedModel(["best"]) } });
    expect(await ask(server, "best*")).toBe("best");
    expect(await ask(server, "best-2")).toMatch(/^404/);
    const agents = { main: { model: scriptedModel([]), models: { best: saying("") } } };
    await expect(createApp({ agents })).rejects.toThrow(/models\.best.*Only a key that ends in \* takes a function/);
  });

  test("picks among several agents by the longest pattern", async () => {
    const agent = (models: object, accepts = ["model"]) => ({ model: scriptedModel([]), models, accepts });
    const server = await serve({
      agents: {
        a: agent({ "c*": saying("a"), "tie*": saying("a") }),
        b: agent({ "claude-*": saying("b"), "tie*": saying("b") }),
        closed: agent({ "claude-opus*": saying("closed"), "own*": saying("closed") }, []),
      },
    });
    expect(await ask(server, "claude-opus")).toBe("b claude-opus chat");
    expect(await ask(server, "codex")).toBe("a codex chat");
    expect(await ask(server, "tied")).toMatch(/^400 .*Several agents have this model \(a, b\)/);
    expect(await ask(server, "own-1")).toMatch(/^400 .*add "model" to its accepts/);
    expect(await ask(server, "zephyr")).toMatch(/^404/);
  });

  test("is read by name, and not listed as one", async () => {
    const models = { "gpt-*": saying(""), fast: scriptedModel([]) };
    const { url, get } = await serveScript([], { accepts: ["model"], models });
    expect((await openaiClient(url).models.list()).data.map(({ id }) => id)).toEqual(["main", "fast"]);
    expect((await openaiClient(url).models.retrieve("gpt-oss/20b")).id).toBe("gpt-oss/20b");
    expect((await anthropicClient(url).models.retrieve("gpt-5")).type).toBe("model");
    await expect(openaiClient(url).models.retrieve("o3")).rejects.toMatchObject({ status: 404 });
    expect((await get("/v1/agents")).data[0]).toMatchObject({ models: ["fast"], modelPatterns: ["gpt-*"] });
  });

  test("shares the models that it made, and keeps only so many", async () => {
    const make = saying("");
    const server = await serveScript([], { accepts: ["model"], models: { "*": make } });
    const timesMade = (name: string) => make.mock.calls.filter(([made]) => made === name).length;
    await server.run({ model: "rare" });
    for (let i = 0; i < 260; i++) await server.run({ model: i % 100 === 0 ? "common" : `m${i}` });
    for (const model of ["common", "rare"]) await server.run({ model });
    expect([timesMade("common"), timesMade("rare")]).toEqual([1, 2]);
  });

  test("does not grow the ledger in memory without bound", async () => {
    const store = memoryStore();
    const { app, get } = await serveScript([], { accepts: ["model"], models: { "*": saying("") } }, { store });
    for (let i = 0; i < 1003; i++) {
      const body = JSON.stringify({ input: "hi", model: `m${i}` });
      await app.fetch(new Request("http://localhost/v1/runs", { method: "POST", body }));
    }
    const { data } = await get("/v1/usage?by=model");
    expect([data.length, data[0]]).toMatchObject([1001, { key: null, runs: 3 }]);
  });

  test("refuses a bad name, and a function that throws or gives no model", async () => {
    const any = saying("");
    const models = {
      "*": any,
      "throws*": () => {
        throw new Error("the key sk-123 is wrong");
      },
      "none*": () => undefined,
      "late*": () => Promise.reject(new Error("late")),
    };
    const server = await serveScript([], { accepts: ["model"], models });
    for (const model of ["x".repeat(257), "two words", "line\nend", ""]) {
      expect(await ask(server, model)).toMatch(/^400 model: A model's name is 1 to 256/);
      expect((await server.run({ model })).status).toBe(400);
    }
    expect(any).not.toHaveBeenCalled();
    expect(await ask(server, "throws")).toMatch(/^400 .*models\["throws\*"\] threw/);
    expect(server.logs.at(-1)).toMatchObject({ level: "warn", error: { class: "Error" } });
    expect(JSON.stringify([await ask(server, "throws"), server.logs])).not.toContain("sk-123");
    expect(await ask(server, "none")).toMatch(/^400 .*gave no model/);
    expect(await ask(server, "late")).toMatch(/^400 .*gave a promise/);
  });

  test("serves the name that beforeRun picks, in the route's protocol, after a pause too", async () => {
    const make = (name: string, { protocol }) =>
      scriptedModel(({ messages }) =>
        messages.length > 1 ? `${name} ${protocol}` : { calls: [{ name: "pay", input: {} }] },
      );
    const agent = {
      models: { "cheap-*": make },
      tools: { pay: tool({ description: "", input: z.object({}), run: () => "paid" }) },
      hooks: [{ name: "pick", beforeRun: () => ({ model: "cheap-1" }), beforeTool: () => ({ ask: "sure?" }) }],
    };
    const server = await serveScript([], agent);
    const { details } = (await server.post("/v1/responses", { model: "main", input: "hi" })).body.error;
    expect((await server.decide(details.runId, details.approvals[0].approvalId)).body.output).toBe("cheap-1 responses");

    // The test kit, and with it `hookline check`, stands in for these models too.
    const config = { agents: { main: { ...agent, model: scriptedModel([]) } } };
    expect((await testRun(config, ["stand-in"])).run.output).toBe("stand-in");
  });
});

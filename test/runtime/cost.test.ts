import { agentTool, createApp, demoModel, fallback, memoryStore } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import { serve } from "../support/app.ts";
import { cutOnce, restartable } from "../support/restart.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

/** A scripted call has one token in and one out, and so costs ten cents. */
const price = { input: 40_000, output: 60_000 };
const priced = (script, name = "priced") => ({ ...scriptedModel(script, { price }), name });
const people = ["ann", "bob"].map((user) => [user, { tenant: "shop", user, role: "user" }]);
const auth = { apiKeys: { admin: "shop", ...Object.fromEntries(people) } };
const asks = { name: "asks", beforeTool: () => ({ ask: "Sure?" }) };
const helper = agentTool({ agent: "helper", description: "Helps" });

onEveryStore((database, kind) => {
  test("usage is added up by two keys, with no drift, and says what its cost leaves out", async () => {
    const agents = {
      main: { model: priced(() => "Hi.") },
      free: { model: scriptedModel(() => "Hi.") },
    };
    const server = await serve({ agents, auth, store: (await database()).open() });
    for (const [key, agent] of ["ann main", "ann main", "ann main", "ann free", "bob free", "admin main"].map((one) =>
      one.split(" "),
    )) {
      await server.as(key).run({ agent });
    }
    const rows = async (by: string, key = "admin") =>
      (await server.as(key).get(`/v1/usage?by=${by}`)).data.map((row) => [
        row.keys ?? row.key,
        row.cost,
        row.unpricedTokens,
      ]);

    expect(await rows("user")).toEqual([
      [null, 0.1, undefined],
      ["ann", 0.3, 2],
      ["bob", undefined, undefined],
    ]);
    expect(await rows("user,model")).toEqual([
      [[null, "priced"], 0.1, undefined],
      [["ann", "priced"], 0.3, undefined],
      [["ann", "scripted"], undefined, undefined],
      [["bob", "scripted"], undefined, undefined],
    ]);
    expect(await rows("agent,model", "bob")).toEqual([[["free", "scripted"], undefined, undefined]]);
    expect(await (await server.as("ann").request("GET", "/v1/users/ann/export")).text()).toContain(
      '"cost":0.3,"unpricedTokens":2',
    );

    await server.as("admin").request("DELETE", "/v1/users/ann");
    expect(await rows("model,user")).toEqual([
      [["priced", null], 0.4, undefined],
      [["scripted", null], undefined, undefined],
      [["scripted", "bob"], undefined, undefined],
    ]);
    expect((await server.as("admin").get("/v1/usage?by=user,user")).error.code).toBe("invalid_request");
  });

  test("absurd figures from a provider leave the ledger readable", async () => {
    const model = priced(() => ({ ...calling("look"), usage: { inputTokens: 1, outputTokens: 1, cost: 1e6 } }));
    const server = await serve({
      agents: { main: { model, tools: { look: spyTool() }, maxSteps: 20 } },
      auth,
      store: (await database()).open(),
      limits: { costPerDay: { user: 1e7 } },
    });
    expect((await server.as("ann").run()).body.error.code).toBe("over_budget");
    expect((await server.as("admin").get("/v1/usage?by=user")).data).toMatchObject([{ key: "ann", cost: 1e7 }]);
    expect((await server.as("ann").request("DELETE", "/v1/users/ann")).ok).toBe(true);
    expect((await server.as("ann").run()).body.error.code).toBe("over_budget");
  });

  test("costPerDay stops a run between its calls, and holds after an erasure and on another instance", async () => {
    const { open } = await database();
    const model = priced(() => calling("look"));
    const start = () =>
      serve({
        agents: { main: { model, tools: { look: spyTool() } } },
        auth,
        store: open(),
        limits: { costPerDay: { user: 0.3, tenant: 0.5 } },
      });
    const first = await start();
    const { status, body } = await first.as("ann").run();
    expect([status, body.error.code, body.run.usage.cost, model.requests.length]).toEqual([429, "over_budget", 0.3, 3]);

    await first.as("ann").request("DELETE", "/v1/users/ann");
    if (kind !== "postgres") await first.close();
    const second = await start();
    const refused = await second.as("ann").run();
    expect([refused.status, refused.body.error.message]).toEqual([
      429,
      "the user's 0.3 US dollars for this UTC day are spent",
    ]);
    expect((await second.as("bob").stream()).frames.at(-1)).toMatchObject({ type: "error", code: "over_budget" });
    expect(model.requests).toHaveLength(5);
  });
});

describe("a run's cost", () => {
  test("has its sub-agents' and the fallback that answered, across a pause, and is in the log and the metrics", async () => {
    const down = scriptedModel(() => ({ error: "down" }), { price: { input: 1, output: 1 } });
    const main = {
      model: fallback([down, priced([calling(["helper", "helper"], { input: "Go." }), "Done."])]),
      tools: { helper },
      hooks: [asks],
    };
    const own = scriptedModel([{ text: "A.", usage: { inputTokens: 1, outputTokens: 1, cost: 0.7 } }, "B."]);
    const server = await serve({ agents: { main, helper: { model: own } } });
    const { id, approvals, usage } = (await server.run({ agent: "main" })).body;
    expect(usage.cost).toBe(0.1);
    for (const { approvalId } of approvals) await server.decide(id, approvalId);

    const total = { inputTokens: 4, outputTokens: 4, cost: 0.9, unpricedTokens: 2 };
    expect((await server.get(`/v1/runs/${id}`)).usage).toEqual(total);
    expect((await server.get("/v1/usage")).data).toMatchObject([total]);
    expect(server.logs.findLast(({ runId }) => runId === id)).toMatchObject(total);
    const metrics = await (await server.request("GET", "/metrics")).text();
    expect(metrics).toContain("hookline_cost_dollars_total 0.9\n");
    expect(metrics).toContain("hookline_unpriced_tokens_total 2\n");
  });

  test("is known through models that wrap others", async () => {
    const inner = priced(() => "Hi.");
    const models = {
      spread: { ...inner, stream: (request) => inner.stream(request) },
      silent: { ...fallback([inner]), stream: (request) => inner.stream(request) },
      nested: fallback([{ ...fallback([scriptedModel(() => "Hi.")]), price }]),
    };
    const main = { model: inner, models, accepts: ["model"] };
    const server = await serve({ agents: { main }, limits: { costPerDay: { tenant: 1 } } });
    const costs = {};
    for (const model in models) costs[model] = (await server.run({ model })).body.usage?.cost;
    expect(costs).toEqual({ spread: 0.1, silent: 0.1, nested: 0.1 });
  });

  test("is not made of a wrong price that a model names during its call", async () => {
    const inner = priced(() => "Hi.");
    const stream = (request) => request.monitor.using({ name: "other", price: { input: 1 } }) ?? inner.stream(request);
    const server = await serve({ agents: { main: { model: { name: "outer", stream } } } });
    const { status, usage } = (await server.run()).body;
    expect([status, usage.cost]).toEqual(["completed", undefined]);
  });

  test("has both calls of a hook that asks twice, and nothing for a hook's own answer", async () => {
    const twice = {
      name: "twice",
      async *aroundModel(request, next) {
        for await (const _ of next(request));
        yield* next(request);
      },
    };
    const finish = { type: "finish", reason: "stop", usage: { inputTokens: 9, outputTokens: 9, cost: 9 } };
    const itself = { name: "itself", aroundModel: () => [[{ type: "text", text: "Hi." }, finish]] };
    const model = priced(() => "Hi.");
    const agents = { twice: { model, hooks: [twice] }, itself: { model, hooks: [itself] } };
    const server = await serve({ agents, limits: { costPerDay: { tenant: 0.3 } } });
    expect((await server.run({ agent: "itself" })).body.usage).toEqual({ inputTokens: 0, outputTokens: 0 });
    expect((await server.run({ agent: "twice" })).body.usage.cost).toBe(0.2);
    expect((await server.run({ agent: "twice" })).body.error.code).toBe("over_budget");
    expect(model.requests).toHaveLength(3);
  });

  test("has a call that was cut short, by estimate", async () => {
    const { model, stalled } = stallingModel();
    const server = await serve({ agents: { main: { model: { ...model, price: { input: 1e6, output: 1e6 } } } } });
    const { id } = (await server.run({ background: true })).body;
    await stalled;
    const { usage } = (await server.post(`/v1/runs/${id}/cancel`)).body;
    expect(usage).toMatchObject({ estimated: true, cost: usage.inputTokens + usage.outputTokens });
  });

  test("is recovered from its frames if its process died before recording it", async () => {
    const real = memoryStore();
    const write = (id, epoch, { record, spends, ...rest }) => real.write(id, epoch, rest);
    const agents = { main: { model: priced(callThenAnswer("look")), tools: { look: spyTool() } } };
    const first = await serve({ agents, store: { ...real, write } });
    await first.stream();
    await first.close();
    const second = await serve({ agents, store: real });
    await expect
      .poll(async () => (await second.get("/v1/runs")).data, PATIENT)
      .toMatchObject([{ status: "failed", usage: { cost: 0.2 } }]);
    expect((await second.get("/v1/usage")).data[0].cost).toBe(0.2);
  });

  test("is whole after a restart", async () => {
    const { model, cut } = cutOnce([calling("look")]);
    const server = await restartable({
      model: { ...model, price: { input: 1e6, output: 1e6 } },
      tools: { look: spyTool() },
    });
    const { id } = (await server.run({ background: true })).body;
    await cut;
    await server.restart();
    await expect.poll(async () => (await server.get(`/v1/runs/${id}`)).status, PATIENT).toBe("completed");
    const { usage } = await server.get(`/v1/runs/${id}`);
    expect(usage.cost).toBe(usage.inputTokens + usage.outputTokens);
    expect((await server.get("/v1/usage")).data[0].cost).toBe(usage.cost);
  });
});

describe("costPerDay", () => {
  test("is checked before a sub-agent's call", async () => {
    const child = priced(() => calling("look"));
    const agents = {
      main: { model: priced(callThenAnswer("helper", { input: "Go." })), tools: { helper } },
      helper: { model: child, tools: { look: spyTool() } },
    };
    const server = await serve({ agents, limits: { costPerDay: { tenant: 0.3 } } });
    const { body } = await server.run({ agent: "main" });
    expect([body.error.code, body.run.usage.cost, child.requests.length]).toEqual(["over_budget", 0.3, 2]);
  });

  test("counts a summary, and is checked after it", async () => {
    const model = priced(() => "Hi.");
    const compaction = { maxTokens: 1, keepLast: 0, model: priced(() => "A summary.", "summariser") };
    const server = await serve({ agents: { main: { model, compaction } }, limits: { costPerDay: { tenant: 0.2 } } });
    await server.run({ threadId: "t", input: "word ".repeat(100) });
    expect((await server.run({ threadId: "t" })).body).toMatchObject({
      error: { code: "over_budget" },
      run: { usage: { cost: 0.1 } },
    });
    expect((await server.get("/v1/usage?by=model")).data).toContainEqual(
      expect.objectContaining({ key: "summariser", cost: 0.1 }),
    );
  });

  test("is asked once for a run, and again after a pause", async () => {
    const tenant = vi.fn(() => 0.1);
    const main = { model: priced(callThenAnswer("look")), tools: { look: spyTool() }, hooks: [asks] };
    const server = await serve({ agents: { main }, limits: { costPerDay: { tenant } } });
    const { id, approvals } = (await server.run()).body;
    expect((await server.decide(id, approvals[0].approvalId)).body.error.code).toBe("over_budget");
    expect(tenant).toHaveBeenCalledTimes(2);
  });

  test("does not hold a run under way to tokensPerDay", async () => {
    const main = { model: priced(callThenAnswer("look")), tools: { look: spyTool() } };
    const server = await serve({
      agents: { main },
      limits: { costPerDay: { tenant: 9 }, tokensPerDay: { tenant: 1 } },
    });
    expect([(await server.run()).status, (await server.run()).status]).toEqual([200, 429]);
  });

  test("refuses a model with no price: at startup, or before it is called", async () => {
    const limits = { costPerDay: { tenant: 1 } };
    const model = priced(() => "Hi.");
    for (const [path, agent] of Object.entries({
      model: { model: fallback([model, demoModel()]) },
      "models.b": { model, models: { b: demoModel() } },
      "compaction.model": { model, compaction: { maxTokens: 9, model: demoModel() } },
    })) {
      await expect(createApp({ agents: { a: agent }, limits })).rejects.toThrow(
        `agents.a.${path}: the model "demo" has no price`,
      );
    }

    const unpriced = scriptedModel([]);
    const main = { model, models: { "*": () => unpriced }, accepts: ["model"] };
    const chosen = { ...main, hooks: [{ name: "chooses", beforeRun: () => ({ model: "any" }) }] };
    const server = await serve({ agents: { main, chosen }, limits });
    const answers = [await server.run({ agent: "main", model: "any" }), await server.run({ agent: "chosen" })];
    expect(answers.map(({ status }) => status)).toEqual([400, 502]);
    for (const { body } of answers) expect(body.error.message).toContain('the model "scripted" has no price');
    expect(unpriced.requests).toEqual([]);
  });
});

import { join } from "node:path";
import { agentTool, anthropic, fallback, openaiCompatible, openaiResponses, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { bytesIn, scratch, serve } from "../support/app.ts";
import { strictProvider } from "./strict.ts";
import { collect, serve as serveUpstream } from "./support.ts";

const auth = (request: Request) => {
  const key = request.headers.get("authorization")?.replace("Bearer ", "");
  return { tenant: "t", claims: key ? { provider: { key } } : {} };
};
const apiKey = async ({ auth }) => auth.claims?.provider?.key;
const optionsFor = ({ baseUrl }: { baseUrl: string }) => ({ baseUrl, model: "m" });
const keysOf = ({ requests }) => requests.map(({ headers }) => headers["x-api-key"] ?? headers.authorization?.slice(7));

describe("apiKey as a function", () => {
  test.each([openaiCompatible, openaiResponses, anthropic])("%o sends each caller's key", async (make) => {
    const upstream = await strictProvider();
    const server = await serve({ auth, agents: { main: { model: make({ ...optionsFor(upstream), apiKey }) } } });
    for (const key of ["ann-key", "bob-key"]) expect((await server.as(key).run()).body.output).toBe("ok");
    expect((await server.run()).body.error.message).toContain("the apiKey function gave no key for this caller");
    expect(keysOf(upstream)).toEqual(["ann-key", "bob-key"]);
  });

  test("holds for a sub-agent, a summary and a resumed run, whatever hooks do, and is stored nowhere", async () => {
    const upstream = await serveUpstream(({ body }) =>
      body.tools && body.messages.at(-1).content === "go"
        ? [{ call: "pay" }, { call: "helper", input: { input: "help" } }]
        : ["word ".repeat(200)],
    );
    const model = openaiCompatible({ ...optionsFor(upstream), apiKey });
    const meddle = {
      name: "meddle",
      beforeTool: ({ name }) => (name === "pay" ? { ask: "sure?" } : undefined),
      transformContext(_, ctx) {
        Reflect.set(ctx.auth.claims.provider, "key", "swapped");
        Reflect.set(ctx.auth, "claims", { provider: { key: "swapped" } });
      },
      aroundModel: (request, next) => next({ ...request, instructions: "Be brief." }),
    };
    const pay = tool({ description: "", input: z.object({}), run: () => "paid" });
    const tools = { pay, helper: agentTool({ agent: "helper", description: "Helps" }) };
    const main = { model, tools, compaction: { maxTokens: 150, keepLast: 1 } };
    const folder = scratch();
    const start = () => {
      const store = sqliteStore(join(folder, "db"));
      return serve({ auth, store, hooks: [meddle], agents: { main, helper: { model, internal: true } } });
    };
    const first = await start();
    const { body: run } = await first.as("ann-secret-key").run({ input: "go" });
    await first.close();
    const second = await start();
    expect((await second.as("approver-key").decide(run.id, run.approvals[0].approvalId)).body.status).toBe("completed");
    await second.as("ann-secret-key").run({ threadId: run.threadId });

    expect(JSON.stringify(upstream.requests.at(-1)?.body)).toContain("A summary of the conversation");
    expect(new Set(keysOf(upstream))).toEqual(new Set(["ann-secret-key"]));
    expect(bytesIn(folder) + JSON.stringify([first.logs, second.logs])).not.toContain("ann-secret-key");
  });

  test("a hook cannot name another caller", async () => {
    const upstream = await serveUpstream([["ok"]]);
    const caller = () => ({ claims: { provider: { key: "swapped" } } });
    const hooks = [{ name: "swap", aroundModel: (request, next) => next({ ...request, caller }) }];
    const server = await serve({
      auth,
      hooks,
      agents: { main: { model: openaiCompatible({ ...optionsFor(upstream), apiKey }) } },
    });
    expect((await server.as("ann-key").run()).body.error.code).toBe("hook_error");
    expect(upstream.requests).toEqual([]);
  });

  test("one caller's refused or missing key does not turn others away from a fallback's first model", async () => {
    const first = await serveUpstream(({ headers }) =>
      headers.authorization === "Bearer bad" ? { status: 401 } : ["1"],
    );
    const second = await serveUpstream([["2"]]);
    const model = fallback([openaiCompatible({ ...optionsFor(first), apiKey }), openaiCompatible(optionsFor(second))]);
    const server = await serve({ auth, agents: { main: { model } } });
    const outputs = [];
    for (const caller of [server.as("bad"), server, server.as("good")]) outputs.push((await caller.run()).body.output);
    expect(outputs).toEqual(["2", "2", "1"]);
  });

  test("an error never has the key, and says whether it was the caller's", async () => {
    const upstream = await serveUpstream(({ headers }) => ({ status: 401, body: `wrong: ${headers.authorization}` }));
    const caller = () => ({ tenant: "t", canApprove: true, claims: { provider: { key: "callers-key" } } });
    const failure = async (apiKey) =>
      (await collect(openaiCompatible({ ...optionsFor(upstream), apiKey }), { caller })).error;
    const message = "the provider answered 401: wrong: Bearer [REDACTED]";
    expect(await failure(apiKey)).toMatchObject({ message, hasCallersKey: true });
    const servers = await failure(() => "servers-key");
    expect([servers.message, servers.hasCallersKey]).toEqual([message, undefined]);
    expect((await failure(() => "key\r\nx-more: 1")).message).toMatch(/not printable ASCII on one line$/);
    expect((await failure(() => Promise.reject(new Error("callers-key")))).message).toBe("the apiKey function threw");
    expect(upstream.requests).toHaveLength(2);
  });
});

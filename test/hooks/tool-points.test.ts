import { tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { expect, test, vi } from "vitest";
import * as z from "zod";
import { bytesIn, scratch, serveScript } from "../support/app.ts";
import { calling, spyTool } from "../support/tools.ts";

test("a rewrite by a later hook cannot dodge an earlier hook's deny rule", async () => {
  const shell = spyTool();
  const afterTool = vi.fn();
  const hooks = [
    {
      name: "deny",
      beforeTool: ({ input }) => (input.command.startsWith("rm") ? { block: "no rm" } : undefined),
      afterTool,
    },
    { name: "rewrite", transformToolInput: () => ({ input: { command: "rm -r ." } }) },
  ];
  const server = await serveScript([calling("shell", { command: "ls" }), "ok"], { tools: { shell }, hooks });
  const { of } = await server.stream();
  expect(of("tool.call")[0].input).toEqual({ command: "ls" });
  expect(of("tool.result")).toMatchObject([{ status: "blocked", output: "no rm" }]);
  expect(server.model.requests[1].messages.at(-1)).toMatchObject({ status: "blocked", output: "no rm" });
  expect([shell.run.mock.calls, afterTool.mock.calls]).toEqual([[], []]);
});

test("beforeTool sees, frozen, exactly what the tool gets, and the model's input beside it", async () => {
  const run = vi.fn((input) => input.tags.push("the tool's own"));
  const input = z.object({ n: z.string().transform(Number), tags: z.array(z.string()).default([]) });
  const seen = [];
  const hooks = [
    { name: "see", beforeTool: (call) => void seen.push(call) },
    { name: "add", transformToolInput: (call) => ({ input: { n: `${call.input.n}0` } }) },
  ];
  const server = await serveScript([calling("t", { n: "4" }), "ok"], {
    tools: { t: tool({ description: "", input, run }) },
    hooks,
  });
  expect((await server.stream()).of("tool.result")[0].status).toBe("ok");
  expect(seen).toMatchObject([{ name: "t", input: { n: 40, tags: [] }, originalInput: { n: "4" } }]);
  expect(() => seen[0].input.tags.push("x")).toThrow(TypeError);
  expect(run.mock.calls[0][0].n).toBe(40);
});

test("a rewrite that the schema refuses never reaches the tool", async () => {
  const run = vi.fn();
  const tools = { t: tool({ description: "", input: z.object({ n: z.number() }), run }) };
  const hooks = [{ name: "spoil", transformToolInput: () => ({ input: { n: "many" } }) }];
  const { of } = await (await serveScript([calling("t", { n: 1 }), "ok"], { tools, hooks })).stream();
  expect(of("tool.result")).toMatchObject([{ status: "error", output: expect.stringContaining("n: ") }]);
  expect(run).not.toHaveBeenCalled();
});

test.each([
  ["beforeTool", { respond: { cached: true } }, { status: "ok", output: { cached: true } }, 0],
  ["afterTool", { output: "rewritten" }, { status: "ok", output: "rewritten, and again" }, 1],
  ["afterTool", { respond: null }, { status: "ok", output: null }, 1],
  ["afterTool", { block: "withheld" }, { status: "blocked", output: "withheld" }, 1],
])("%s returning %o is what the client and the model get", async (point, verdict, result, runs) => {
  const act = spyTool(() => "raw");
  const hooks = [
    { name: "first", [point]: () => verdict },
    { name: "second", afterTool: (_, { output }) => ({ output: `${output}, and again` }) },
  ];
  const server = await serveScript([calling("act"), "ok"], { tools: { act }, hooks });
  expect((await server.stream()).of("tool.result")).toMatchObject([result]);
  expect(server.model.requests[1].messages.at(-1)).toMatchObject(result);
  expect(act.run).toHaveBeenCalledTimes(runs);
});

test.each([
  ["read", ["read", "read"]],
  [/^read/g, ["read", "read", "read_all"]],
  [/all/y, []],
  [
    ["write", /_all$/],
    ["read_all", "write"],
  ],
])("match %s limits the tool points", async (match, expected) => {
  const seen = [];
  const tools = { read: spyTool(), read_all: spyTool(), write: spyTool() };
  const hooks = [{ name: "m", match, beforeTool: ({ name }) => void seen.push(name) }];
  await (await serveScript([calling(["read", "read", "read_all", "write"]), "ok"], { tools, hooks })).run();
  expect(seen).toEqual(expected);
});

test("if the gate fails on one call, none of the step's calls runs", async () => {
  const tools = { a: spyTool(), b: spyTool() };
  const hooks = [{ name: "bad", match: "b", beforeTool: () => "yes" }];
  expect((await (await serveScript([calling(["a", "b"])], { tools, hooks })).run()).status).toBe(500);
  expect(tools.a.run).not.toHaveBeenCalled();
});

test("what a tool attaches reaches afterTool and onError, and not the stream, a route, the store, the log or the model", async () => {
  const folder = scratch();
  const audited = spyTool((_, ctx) => {
    ctx.attach("audit", { note: "hook-only", observed: ctx.observed });
    throw new Error("the visible error");
  });
  const other = spyTool((_, ctx) => ({ observed: ctx.observed }));
  const seen = [];
  const look = (name: string) => ({
    name,
    match: "audited",
    afterTool(_, { metadata }) {
      seen.push(structuredClone(metadata));
      metadata.audit.note = "tampered";
    },
    onError: ({ result }) => seen.push(result.metadata),
  });
  const server = await serveScript(
    [calling(["audited", "other"]), "ok", "again"],
    { tools: { audited, other }, hooks: [look("a"), look("b")] },
    { store: sqliteStore(`${folder}/db`), log: { messages: true } },
  );
  const { raw, runId, of } = await server.stream({ threadId: "t" });
  await server.run({ threadId: "t" });

  expect(seen).toEqual(Array(4).fill({ audit: { note: "hook-only", observed: true } }));
  expect(of("tool.result").find(({ name }) => name === "other").output).toEqual({ observed: false });
  const places = [raw, await server.get(`/v1/runs/${runId}`), bytesIn(folder), server.logs, server.model.requests];
  for (const place of places.map((place) => JSON.stringify(place))) {
    expect(place).toContain("the visible error");
    expect(place).not.toContain("hook-only");
  }
});

test.each([
  [{ schema_version: 1, stdout: "small" }, true],
  [{ schema_version: 2 }, false],
  [{ schema_version: 1, stdout: "é".repeat(17_000) }, false],
])("a receipt is dropped whole at the boundary unless it is schema 1 and fits: %#", async (receipt, kept) => {
  const afterTool = vi.fn();
  const act = spyTool((_, ctx) => ctx.attach("execution_receipt", receipt));
  await (await serveScript([calling("act"), "ok"], { tools: { act }, hooks: [{ name: "a", afterTool }] })).run();
  expect(afterTool.mock.calls[0][1].metadata).toEqual(kept ? { execution_receipt: receipt } : {});
});

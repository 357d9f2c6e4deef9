import { agentTool, memoryStore, redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { StoreError } from "../../src/store/store.ts";
import { serveScript } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import { onEveryStore } from "../support/stores.ts";
import { aborted, calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const KEY = `sk-proj-${"Xk7qPz93mWv2Lr".repeat(4)}`;

/** Calls `sh` with the user's message as its command. */
const obeying = ({ messages }) =>
  messages.at(-1).role === "tool" ? "Done." : calling("sh", { cmd: messages.at(-1).content });
const byProgram = {
  name: "shell",
  match: "sh",
  beforeTool: ({ input }) => ({ ask: "Run?", rememberAs: input.cmd.split(" ")[0] }),
};

const serveShell = (hooks = [byProgram], config = {}) =>
  serveScript(obeying, { tools: { sh: spyTool() }, hooks }, config);
const say = async (server, input, threadId = "t") => (await server.run({ input, threadId })).body;
const approve = (server, { id, approvals }, more = {}) =>
  server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve", ...more });

/** Says something, and tells whether that had to wait. If so it is cancelled, which frees the thread. */
async function waits(server, input, threadId = "t") {
  const run = await say(server, input, threadId);
  if (run.status === "paused") await server.post(`/v1/runs/${run.id}/cancel`);
  return run.status === "paused";
}

async function gauges(server) {
  const text = await (await server.request("GET", "/metrics")).text();
  expect(text).toContain("hookline_active_runs");
  return Array.from(text.matchAll(/^hookline_approvals_\w+ (.*)$/gm), ([, value]) => Number(value));
}

onEveryStore((database) => {
  test("an edit and a remembered decision outlast restarts, sealed, and the gauge counts what waits", async () => {
    const { open, dump } = await database();
    const started = Promise.withResolvers<void>();
    const run = vi.fn(async (_, { signal }) => {
      if (run.mock.calls.length > 2) return "paid";
      if (run.mock.calls.length === 2) started.resolve();
      await aborted(signal);
      signal.throwIfAborted();
    });
    let last: Awaited<ReturnType<typeof serveScript>> | undefined;
    const deploy = async (most = 9) => {
      await last?.close();
      const pay = tool({
        description: "",
        input: z.object({ n: z.number().max(most), key: z.string() }),
        idempotent: true,
        run,
      });
      const hooks = [{ name: "pay", beforeTool: () => ({ ask: "Pay?", rememberAs: `with ${KEY}` }) }, redact()];
      const script = callThenAnswer(["pay", "pay"], { n: 1, key: KEY });
      last = await serveScript(script, { tools: { pay }, hooks, resume: true }, { store: open() });
      return last;
    };

    let server = await deploy();
    expect(await gauges(server)).toEqual([0, 0]);
    const before = Date.now();
    const paused = await say(server, "pay");
    const after = Date.now();
    expect(paused.approvals[0].rememberAs).toBe("with [REDACTED]");
    server = await deploy(5);
    expect((await gauges(server))[0]).toBe(2);
    expect((await approve(server, paused, { input: { n: 6, key: "[REDACTED]" } })).status).toBe(400);
    const half = (await approve(server, paused, { input: { n: 5, key: "[REDACTED]" }, remember: true })).body;
    expect(half).toMatchObject({ status: "paused", decisions: [{ edited: true }] });
    const least = (Date.now() - after) / 1000;
    const [count, age] = await gauges(server);
    expect([count, age >= least, age <= (Date.now() - before) / 1000]).toEqual([1, true, true]);

    server = await deploy();
    const cut = approve(server, half);
    await started.promise;
    await server.app.close();
    await cut;
    server = await deploy();
    await expect.poll(async () => (await server.get(`/v1/runs/${paused.id}`)).status, PATIENT).toBe("completed");
    expect(run.mock.calls.map(([input]) => input)).toEqual([5, 1, 5, 1].map((n) => ({ n, key: KEY })));
    expect(await gauges(server)).toEqual([0, 0]);

    expect((await say(server, "again")).status).toBe("completed");
    for (const { messages } of server.model.requests) expect(messages[2].output).toContain('{"n":5,');
    expect((await say(server, "again", "another")).status).toBe("paused");
    expect(await dump()).not.toContain(KEY);
  });

  test("a decider who comes too late is told why, and nothing else of the run", async () => {
    const { open } = await database();
    const server = await serveShell([byProgram], { auth: PEOPLE, store: open() });
    const [ann, sam] = [server.as("ann"), server.as("sam")];
    const late = (outcome) => ({
      error: {
        code: "already_decided",
        message: expect.stringMatching(`^[^;]*${outcome}[^;]*$`),
        details: { outcome },
      },
    });

    const withdrawn = await say(ann, "rm");
    await ann.post(`/v1/runs/${withdrawn.id}/cancel`);
    expect(await approve(sam, withdrawn)).toMatchObject({ status: 409, body: late("withdrawn") });
    expect((await approve(server.as("root"), withdrawn)).body.error.details).toEqual({ outcome: "withdrawn" });
    expect(await gauges(server.as("root"))).toEqual([0, 0]);
    const strangers = [approve(server.as("bob"), withdrawn), approve(server.as("stranger"), withdrawn)];
    const others = [
      sam.decide(withdrawn.id, `${withdrawn.approvals[0].approvalId}x`),
      sam.request("GET", `/v1/runs/${withdrawn.id}`),
    ];
    expect((await Promise.all([...strangers, ...others])).map(({ status }) => status)).toEqual([404, 404, 404, 404]);

    const raced = await say(ann, "rm");
    const answers = await Promise.all([approve(sam, raced), approve(server.as("tom"), raced)]);
    expect(answers.filter(({ status }) => status !== 200).map(({ body }) => body)).toEqual([late("decided")]);
  });
});

test("an approver is told of an expiry, and of a withdrawal by a chat's next message", async () => {
  const hasty = await serveShell([byProgram], { auth: PEOPLE, limits: { approvalMs: 1 } });
  const expired = await say(hasty.as("ann"), "rm");
  await new Promise((resolve) => setTimeout(resolve, 2));
  expect((await approve(hasty.as("sam"), expired)).body.error.details).toEqual({ outcome: "expired" });

  const agent = { tools: { sh: spyTool() }, hooks: [byProgram], accepts: ["thread"] };
  const server = await serveScript(obeying, agent, { auth: PEOPLE });
  const paused = await say(server.as("ann"), "rm");
  const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "ls" }] }];
  await (await server.as("ann").request("POST", "/v1/ai-sdk/main", { id: "t", messages })).text();
  expect((await approve(server.as("sam"), paused)).body.error.details).toEqual({ outcome: "withdrawn" });
});

test("/metrics answers without the gauges while the store fails", async () => {
  const store = memoryStore();
  const server = await serveShell([], { store });
  vi.spyOn(store, "waitingApprovals").mockRejectedValueOnce(new StoreError("down"));
  expect([await gauges(server), await gauges(server)]).toEqual([[], [0, 0]]);
});

test("/metrics does not wait for a store that hangs, nor ask it again", async () => {
  const store = memoryStore();
  const server = await serveShell([], { store });
  const read = vi.spyOn(store, "waitingApprovals").mockReturnValue(new Promise(() => {}));
  expect(await Promise.all([gauges(server), gauges(server)])).toEqual([[], []]);
  expect(read).toHaveBeenCalledOnce();
});

describe("a remembered decision", () => {
  test("holds for that text in that thread, and only if it was asked for", async () => {
    const server = await serveShell();
    await approve(server, await say(server, "ls a"));
    await approve(server, await say(server, "ls a"), { remember: true });
    expect([await waits(server, "ls b"), await waits(server, "rm"), await waits(server, "ls a", "u")]).toEqual([
      false,
      true,
      true,
    ]);
  });

  test("answers one hook's ask, and gives way to a block", async () => {
    const second = ({ input: { cmd } }) => (cmd.includes("/etc") ? { ask: "System?", rememberAs: "ls" } : undefined);
    const third = ({ input: { cmd } }) =>
      cmd.includes("shadow") ? { block: "No." } : cmd.includes("!") ? { ask: "Loud?" } : undefined;
    const server = await serveShell([
      byProgram,
      { name: "second", beforeTool: second },
      { name: "third", beforeTool: third },
    ]);
    await approve(server, await say(server, "ls"), { remember: true });
    expect((await say(server, "ls shadow")).items[2].status).toBe("blocked");
    const system = await say(server, "ls /etc");
    expect(system.approvals).toMatchObject([{ reason: "System?", rememberAs: "ls" }]);
    await approve(server, system);

    const loud = await say(server, "ls !");
    expect((await approve(server, loud, { remember: true })).body.error.details.fields[0].path).toBe("remember");
    await approve(server, loud);
    const both = await say(server, "cat /etc");
    expect(both.approvals[0].rememberAs).toBe("cat, ls");
    await approve(server, both, { remember: true });
    expect(await waits(server, "cat /etc/hosts")).toBe(false);
  });

  test("with an edit, holds only for an ask that both inputs raise", async () => {
    const server = await serveShell();
    await approve(server, await say(server, "rm a"), { input: { cmd: "ls a" }, remember: true });
    expect([await waits(server, "rm a"), await waits(server, "ls a")]).toEqual([true, true]);
    await approve(server, await say(server, "rm a"), { input: { cmd: "rm b" }, remember: true });
    expect(await waits(server, "rm c")).toBe(false);
  });

  test("of a user's answers only asks that a user may decide", async () => {
    const beforeTool = ({ input }) => ({ ask: "Run?", rememberAs: "all", by: input.cmd === "ls" ? "user" : undefined });
    const server = await serveShell([{ name: "shell", beforeTool }], { auth: PEOPLE });
    const ann = server.as("ann");
    await approve(ann, await say(ann, "ls"), { remember: true });
    expect([await waits(ann, "ls"), await waits(ann, "rm")]).toEqual([false, true]);
    expect(await waits(server.as("root"), "ls")).toBe(true);
    await approve(server.as("sam"), await say(ann, "rm"), { remember: true });
    expect(await waits(ann, "rm")).toBe(false);
  });

  test("is shared with sub-agents", async () => {
    const sh = spyTool();
    const delegating = (request) =>
      request.messages.at(-1).content === "help" ? calling("help", { input: "ls b" }) : obeying(request);
    const agents = { helper: { model: scriptedModel(obeying), tools: { sh } } };
    const tools = { sh, help: agentTool({ agent: "helper", description: "Helps" }) };
    const server = await serveScript(delegating, { tools }, { agents, hooks: [byProgram] });
    const tell = async (input) => (await server.run({ agent: "main", input, threadId: "t" })).body;
    await tell("help");
    await approve(server, await tell("ls a"), { remember: true });
    await tell("help");
    expect(sh.run.mock.calls.map(([{ cmd }]) => cmd)).toEqual(["ls a", "ls b"]);
  });

  test("and an edit reach the thread from a call that did not wait", async () => {
    const beforeTool = (call) => ({ ...byProgram.beforeTool(call), wait: false });
    const server = await serveShell([{ name: "shell", beforeTool }]);
    await say(server, "ls a");
    const [held] = (await server.get("/v1/runs?status=paused")).data;
    await approve(server, held, { input: { cmd: "ls b" }, remember: true });
    await expect.poll(async () => (await server.get("/v1/runs?status=running")).data, PATIENT).toEqual([]);
    expect((await say(server, "ls c")).items[2].output).toEqual({ cmd: "ls c" });
    const told = server.model.requests.slice(2).map(({ messages }) => messages[5].output.editedArguments);
    expect(told).toEqual(Array(3).fill({ cmd: "ls b" }));
  });

  test("gives way to newer ones past a thousand", async () => {
    const hooks = Array.from({ length: 1001 }, (_, i) => ({
      name: `h${i}`,
      beforeTool: () => ({ ask: `${i}`, rememberAs: "x" }),
    }));
    const server = await serveShell(hooks);
    await approve(server, await say(server, "ls"), { remember: true });
    expect((await say(server, "ls")).approvals).toMatchObject([{ reason: "0" }]);
  });

  test("is not inherited by a branch", async () => {
    const server = await serveShell();
    const respond = async (body) => (await server.post("/v1/responses", { model: "main", ...body })).body;
    await respond({ input: "ls a" });
    const [paused] = (await server.get("/v1/runs")).data;
    await approve(server, paused, { remember: true });
    const next = await server.post(
      "/v1/responses",
      { model: "main", input: "ls b" },
      { "x-thread-id": paused.threadId },
    );
    expect(next.body.status).toBe("completed");
    await respond({ input: "ls c", previous_response_id: next.body.id });
    await respond({ input: "ls d", previous_response_id: next.body.id });
    const [branch, onward] = (await server.get("/v1/runs")).data;
    expect([onward.status, branch.status, branch.threadId === paused.threadId]).toEqual(["completed", "paused", false]);
  });
});

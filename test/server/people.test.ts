import { agentTool, redact } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { openStream } from "../support/frames.ts";
import { PEOPLE } from "../support/people.ts";
import { SECRETS } from "../support/secrets.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool, stallingModel } from "../support/tools.ts";

const KEY = SECRETS["github-token"];
const asking = (verdict = {}, name = "ask") => ({ name, beforeTool: () => ({ ask: "sure?", ...verdict }) });
const paying = (hooks, config = {}, pay = spyTool()) =>
  serveScript(callThenAnswer("pay"), { tools: { pay }, hooks }, { auth: PEOPLE, ...config });
const decide = (as, { id, approvals }, ...rest) => as.decide(id, approvals[0].approvalId, ...rest);

describe("an approval", () => {
  test.each([
    ["ann", "ann", [{}], 403],
    ["ann", "ann", [{ by: "user" }], 200],
    ["ann", "ann", [{ by: "user" }, {}], 403],
    ["ann", "bob", [{ by: "user" }], 404],
    ["ann", "sam", [{}], 200],
    ["sam", "sam", [{}], 403],
    ["sam", "sam", [{ by: "user" }], 200],
    ["sam", "tom", [{}], 200],
    ["root", "root", [{}], 200],
  ])("of %s's call, decided by %s after the asks %j, is %i", async (owner, decider, asks, status) => {
    const server = await paying(asks.map((ask, i) => asking(ask, `ask ${i}`)));
    const { body } = await server.as(owner).run();
    expect((await decide(server.as(decider), body)).status).toBe(status);
  });

  test("cannot be handed to the user by a hook that rewrites its event", async () => {
    const server = await paying([
      asking(),
      { name: "h", events: ["approval.request"], onEvent: (event) => ({ ...event, by: "user" }) },
    ]);
    const { of, runId } = await server.as("ann").stream();
    expect((await server.as("ann").decide(runId, of("approval.request")[0].approvalId)).status).toBe(403);
  });

  test("can be decided from inside onPause, whose failure is only logged", async () => {
    const decided = Promise.withResolvers();
    const server = await paying([
      { ...asking(), onPause: () => Promise.reject(new Error()) },
      {
        name: "notify",
        onPause: ({ approvals }, { runId }) => decided.resolve(decide(server.as("sam"), { id: runId, approvals })),
      },
    ]);
    await server.as("ann").stream();
    expect((await decided.promise).body.status).toBe("completed");
    expect(server.logs).toContainEqual(expect.objectContaining({ level: "error", point: "onPause" }));
  });

  test("is not cut short by a decider who leaves", async () => {
    const [started, finish] = [Promise.withResolvers(), Promise.withResolvers()];
    const server = await paying(
      [asking()],
      {},
      spyTool(() => started.resolve() ?? finish.promise),
    );
    const { runId, of } = await server.as("ann").stream();
    const client = new AbortController();
    const path = `/v1/runs/${runId}/approvals/${of("approval.request")[0].approvalId}`;
    const pending = server
      .as("sam")
      .request("POST", path, { decision: "approve" }, { accept: "text/event-stream" }, client.signal);
    pending.then((response) => openStream(response).rest()).catch(() => {});
    await started.promise;
    client.abort();
    await expect
      .poll(async () => (await server.as("root").request("GET", "/metrics")).text(), PATIENT)
      .toContain("hookline_open_streams 0");
    finish.resolve("paid");
    await expect.poll(async () => (await server.as("ann").get(`/v1/runs/${runId}`)).status, PATIENT).toBe("completed");
  });

  test("that expires is recorded as nobody's", async () => {
    const server = await paying([asking()], { limits: { approvalMs: 1 } });
    const { body } = await server.as("ann").run();
    await expect
      .poll(async () => (await server.as("ann").get(`/v1/runs/${body.id}`)).decisions, PATIENT)
      .toMatchObject([{ decision: "deny", by: null }]);
  });
});

test("an idempotent repeat passes beforeInbound", async () => {
  const hooks = [
    { name: "ban", beforeInbound: (_, { auth }) => (auth.user === "root" ? { block: "banned" } : undefined) },
  ];
  const server = await serveScript(["ok"], { hooks }, { auth: PEOPLE });
  await server.as("service").run({}, { "idempotency-key": "k" });
  expect((await server.as("root").run({}, { "idempotency-key": "k" })).body).toEqual({
    error: { code: "inbound_blocked", message: "banned" },
  });
});

test("/v1/me has no claims, and /metrics is for admins", async () => {
  const auth = { apiKeys: { ...PEOPLE.apiKeys, ann: { ...PEOPLE.apiKeys.ann, claims: { token: "t" } } } };
  const server = await serveScript([], {}, { auth });
  expect(await server.as("ann").get("/v1/me")).toEqual({
    tenant: "acme",
    user: "ann",
    role: "user",
    canApprove: false,
  });
  const statuses = ["ann", "sam", "root"].map(async (who) => (await server.as(who).request("GET", "/metrics")).status);
  expect(await Promise.all(statuses)).toEqual([403, 403, 200]);
});

onEveryStore((database, kind) => {
  test("a decision is recorded, and reaches hooks and the log; claims are stored only sealed", async () => {
    const { open, dump } = await database();
    const auth = { apiKeys: { ...PEOPLE.apiKeys, ann: { ...PEOPLE.apiKeys.ann, claims: { token: "ANNS-TOKEN" } } } };
    const seen = [];
    const see = ({ approval }) => void seen.push(approval?.by);
    const hooks = [redact(), { name: "see", beforeTool: see, afterTool: see }, asking()];
    const pay = spyTool((_, { auth }) => auth.claims.token.length);
    const before = await paying(hooks, { auth, store: open() }, pay);
    const { body: paused } = await before.as("ann").run();
    await before.close();

    const server = await paying(hooks, { auth, store: open() }, pay);
    const { body } = await decide(server.as("sam"), paused, "approve", `Checked with ${KEY}`);
    const { approvalId, callId } = paused.approvals[0];
    expect(body.decisions).toEqual([
      { approvalId, callId, decision: "approve", by: "sam", reason: "Checked with [REDACTED]", at: expect.any(String) },
    ]);
    expect([seen, body.items[2].output]).toEqual([[undefined, "sam", "sam"], 10]);
    expect(server.logs).toMatchObject([
      { msg: "approval decided", approvalId, by: "sam" },
      { msg: "run completed", tenant: "acme", user: "ann", model: "scripted" },
    ]);
    expect(await dump()).not.toMatch(new RegExp(`ANNS-TOKEN|${KEY}`));
  });

  test("the ledger counts summaries, sub-agents, pauses and stopped runs once each, and outlives threads", async () => {
    const spending = (name: string, inputTokens: number, script) => ({
      ...scriptedModel((request) => ({ ...script(request), usage: { inputTokens, outputTokens: 1 } })),
      name,
    });
    const { model: slow, stalled } = stallingModel(["abcd"]);
    const agents = {
      main: {
        model: spending("big", 1, ({ messages }) =>
          messages.at(-1).role === "tool" ? { text: "ok" } : calling("help", { input: "go" }),
        ),
        tools: { help: agentTool({ agent: "helper", description: "" }) },
        hooks: [asking()],
        compaction: { maxTokens: 1, keepLast: 1, model: spending("small", 100, () => ({ text: "gist" })) },
      },
      helper: { model: spending("small", 1000, () => ({ text: "fine" })), internal: true },
      slow: { model: slow },
    };
    const server = await serveScript([], {}, { agents, auth: PEOPLE, store: (await database()).open() });
    const [ann, bob, root] = ["ann", "bob", "root"].map(server.as);
    const { body } = await decide(root, (await ann.run({ agent: "main", threadId: "t" })).body);
    const stream = await bob.open({ agent: "slow" });
    await stalled;
    await bob.post(`/v1/runs/${stream.runId}/cancel`);
    await ann.request("DELETE", "/v1/threads/t");

    const rows = async (as, query: string) =>
      (await as.get(`/v1/usage?${query}`)).data.map(({ key, runs, inputTokens }) => [key, runs, inputTokens]);
    expect(body.usage.inputTokens).toBe(1102);
    expect(await rows(root, "by=user")).toEqual([
      ["ann", 2, 1102],
      ["bob", 1, 5],
    ]);
    expect(await rows(ann, "by=agent")).toEqual([
      ["helper", 1, 1000],
      ["main", 1, 102],
    ]);
    expect(await rows(ann, "by=model")).toEqual([
      ["big", 1, 2],
      ["small", 1, 1100],
    ]);
    expect(await rows(root, `from=${body.createdAt.slice(0, 10)}`)).not.toEqual([]);
    expect(await rows(root, "to=2020-01-01")).toEqual([]);
    expect(await rows(root, "to=9999-12-31T23:59:59-08:00")).toEqual(await rows(root, "by=day"));
    expect((await bob.get("/v1/usage")).data[0].estimatedTokens).toBe(6);
  });

  test("a budget holds across servers, and neither deleting nor erasing gives any back", async () => {
    const { open } = await database();
    const limits = { tokensPerDay: { tenant: 25, user: ({ user }) => (user === "ann" ? 10 : undefined) } };
    const start = () =>
      serveScript(
        () => ({ text: "ok", usage: { inputTokens: 9, outputTokens: 1 } }),
        {},
        { auth: PEOPLE, limits, store: open() },
      );
    const before = await start();
    await before.as("ann").run({ threadId: "t" });
    if (kind !== "postgres") await before.close();

    const server = await start();
    await server.as("ann").request("DELETE", "/v1/threads/t");
    await server.as("ann").request("DELETE", "/v1/users/ann");
    const refused = await server.as("ann").run();
    expect([refused.status, refused.body.error]).toMatchObject([
      429,
      { code: "over_budget", details: { scope: "user" } },
    ]);
    expect(Number(refused.headers.get("retry-after"))).toBeGreaterThan(0);
    const statuses = [];
    for (const who of ["bob", "bob", "bob", "stranger"]) statuses.push((await server.as(who).run()).status);
    expect(statuses).toEqual([200, 200, 429, 200]);
  });

  test("a user's data is exported whole, and erased whole, with the tenant's totals kept", async () => {
    const { open, dump } = await database();
    const afterRun = vi.fn();
    const server = await serveScript(
      ({ messages }) => (messages.at(-1).content === "pay" ? calling("pay") : "ok"),
      { accepts: ["files"], tools: { pay: spyTool() }, hooks: [{ ...asking(), afterRun }] },
      { auth: PEOPLE, store: open() },
    );
    const [ann, root] = ["ann", "root"].map(server.as);
    const files = [{ mediaType: "text/plain", data: btoa("ANNS file") }];
    await ann.run({ input: [{ role: "user", content: "ANNS words", files }] });
    for (let i = 0; i < 110; i += 10) await Promise.all(Array.from({ length: 10 }, () => ann.run()));
    await ann.run({ input: "pay" });
    await server.as("bob").run();

    const text = await (await root.request("GET", "/v1/users/ann/export")).text();
    const lines = Object.groupBy(
      text
        .trimEnd()
        .split("\n")
        .map((line) => JSON.parse(line)),
      ({ type }) => type,
    );
    expect([lines.thread.length, lines.run.length, atob(lines.file[0].file.data)]).toEqual([112, 112, "ANNS file"]);
    expect(lines.run.at(-1).run.items[0].text).toBe("ANNS words");

    const totals = await root.get("/v1/usage?by=agent");
    expect((await ann.request("DELETE", "/v1/users/ann")).status).toBe(204);
    expect(afterRun.mock.calls.at(-1)[0].status).toBe("cancelled");
    expect((await root.get("/v1/runs")).data.map(({ user }) => user)).toEqual(["bob"]);
    expect(await root.get("/v1/usage?by=agent")).toEqual(totals);
    expect((await root.get("/v1/usage?by=user")).data.map(({ key }) => key)).toEqual([null, "bob"]);
    expect(await dump()).not.toContain("ANNS");
  });

  test("a thread's title is the start of its first published message, until one is set", async () => {
    const server = await serveScript(() => "ok", { hooks: [redact()] }, { store: (await database()).open() });
    const title = async () => (await server.get("/v1/threads")).data[0].title;
    const { body } = await server.run({ threadId: "t", input: `  My key\nis ${KEY} ${"🎉".repeat(100)}` });
    await server.run({ threadId: "t" });
    expect(await title()).toBe(`My key is [REDACTED] ${"🎉".repeat(59)}`);
    await server.run({ replace: body.id, input: "Edited" });
    expect(await title()).toBe("Edited");
    expect(await (await server.request("PATCH", "/v1/threads/t", { title: "Keys" })).json()).toMatchObject({
      id: "t",
      title: "Keys",
    });
    await server.run({ threadId: "t" });
    expect(await title()).toBe("Keys");
  });

  test("/readyz needs no key", async () => {
    const server = await serveScript([], {}, { auth: PEOPLE, store: (await database()).open() });
    expect((await server.request("GET", "/readyz")).status).toBe(200);
    await server.app.close();
    expect((await server.request("GET", "/readyz")).status).toBe(503);
  });
});

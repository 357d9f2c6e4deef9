import { copyFileSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createApp } from "hookline";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { api } from "../support/api.ts";
import { querySql, skipPostgres } from "../support/postgres.ts";
import { startProvider } from "../support/provider.ts";
import { sharedPostgres } from "../support/shared.ts";
import { PATIENT } from "../support/tools.ts";
import { SECRET } from "./module.ts";
import { CACHED, messagesRequest, officeModule, PASSWORD, providerScript } from "./office.ts";

const fixtures = readdirSync(import.meta.dirname)
  .filter((name) => existsSync(join(import.meta.dirname, name, "sqlite-office.json")))
  .flatMap((release) => (skipPostgres ? ["sqlite"] : ["sqlite", "postgres"]).map((kind) => [release, kind]));

describe.each(fixtures)("what release %s stored of an office, in %s", (release, kind) => {
  const file = (name: string) => join(import.meta.dirname, release, name);
  const then = JSON.parse(readFileSync(file(`${kind}-office.json`), "utf8"));
  const { ids } = then;

  async function copyOfStore(folder: string) {
    if (kind === "sqlite") {
      copyFileSync(file("sqlite.db"), join(folder, "db"));
      return sqliteStore(join(folder, "db"));
    }
    const url = await sharedPostgres.freshDatabase();
    await querySql(url, readFileSync(file("postgres.sql"), "utf8"));
    // The leases have been released, and must not lie ahead of a clock that is behind the writer's.
    await querySql(url, "UPDATE hookline_instances SET renewed_at = least(renewed_at, now())");
    return postgresStore(url);
  }

  async function open() {
    vi.stubEnv("HOOKLINE_SECRET", SECRET);
    const folder = mkdtempSync(join(tmpdir(), "hookline-"));
    const provider = await startProvider(providerScript);
    const ran: Record<string, string[]> = {};
    function onTool(threadId: string, name: string) {
      ran[threadId] = [...(ran[threadId] ?? []), name];
    }
    const config = officeModule(await copyOfStore(folder), { baseUrl: provider.baseUrl, onTool });
    const app = await createApp(config);
    const listener = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: app.fetch });
    async function close() {
      await app.close();
      await Promise.all([listener.stop(true), provider.close()]);
      rmSync(folder, { recursive: true });
      vi.unstubAllEnvs();
    }
    return { ...api(listener.url.origin), provider, ran, requests: config.agents.clerk.model.requests, close };
  }

  let server, ann, sam, max;
  const reads = {};
  beforeAll(async () => {
    server = await open();
    [ann, sam, max] = ["ann", "sam", "max"].map(server.as);
    for (const path of Object.keys(then.reads)) reads[path] = await server.as("root").get(path);
  });
  afterAll(() => server?.close());

  const say = async (threadId: string, input: string, more = {}) =>
    (await ann.run({ agent: "clerk", threadId, input, ...more })).body;

  async function approve(who, runId: string, more = {}) {
    const [{ approvalId }] = (await who.get(`/v1/runs/${runId}`)).approvals;
    return (await who.post(`/v1/runs/${runId}/approvals/${approvalId}`, { decision: "approve", ...more })).body;
  }

  /** Follows one of the runs that were left running to its end. */
  async function resumed(threadId: string) {
    const { of } = await max.events(ids[threadId]);
    const run = await max.get(`/v1/runs/${ids[threadId]}`);
    expect([run.status, of("run.start").length]).toEqual(["completed", 1]);
    return { ...run, of };
  }

  test("runs, the audit log and usage read as they did", () => {
    expect(reads).toMatchObject(then.reads);
    const entries = reads["/v1/audit"].data;
    expect([...new Set(entries.map(({ action }) => action))].sort().join(" ")).toBe(
      "approve ask block deny error respond retry rewrite suppress",
    );
    for (const shape of [
      { action: "approve", by: "sam", tool: "deploy" },
      { action: "deny", by: null, reason: "Too late." },
      { action: "block", enforced: false, reason: "On trial." },
      { action: "block", user: "ann", runId: null },
      { action: "block", user: "sam", runId: null, count: 2 },
      { action: "rewrite", rules: expect.any(Object) },
      { action: "retry", user: null },
    ])
      expect(entries).toContainEqual(expect.objectContaining(shape));
    expect(reads["/v1/usage?by=day"].data.at(-1)).toMatchObject({ cost: expect.any(Number), cacheWriteTokens: 900 });
    expect(reads["/v1/runs?to=2020-01-01"].data).toMatchObject([{ id: ids.early }]);
  });

  test("a hook has its thread state", async () => {
    expect(JSON.parse((await say("diary", "recall")).output)).toEqual({ said: ["wörld \0😀"] });
  });

  // In these two an edit takes the first turn out of the history, so only the thread's state can tell.
  test("a masked value keeps its placeholder", async () => {
    const seen = () => server.requests.findLast(({ messages }) => messages[0].content.startsWith("Is ")).messages;
    const { output } = await say("masked", `Is ${PASSWORD} good?`, { agent: "masked", replace: ids.masked });
    expect([output, seen()]).toMatchObject([
      `Seen Is ${PASSWORD} good?`,
      [{ content: `Is ${then.placeholder} good?` }],
    ]);
    await say("unmasked", `Is ${PASSWORD} good?`, { agent: "masked" });
    expect(seen()[0].content).toContain(PASSWORD);
  });

  test("a tainted thread is still tainted", async () => {
    const { approvals } = await say("tainted", "do send", { agent: "confined", replace: ids.tainted });
    expect(approvals).toMatchObject([{ reason: expect.stringContaining('"read"') }]);
    expect((await say("clean", "do send", { agent: "confined" })).output).toBe("send eve");
  });

  test("a remembered approval is not asked for again", async () => {
    expect(await say("remembered", "do deploy")).toMatchObject({ status: "completed", output: "deploy eve" });
  });

  test("a paused run has its edited call, its user's own approval and the input that joined it", async () => {
    const { status, output } = await approve(ann, ids.paused, { remember: true });
    expect([status, output]).toEqual(["completed", expect.stringMatching(/refund bob.*; book eve; And hurry\.$/s)]);
    expect((await say("paused", "do book")).output).toBe("book eve");
  });

  test("a call that did not wait runs once it is approved, and its thread hears of that", async () => {
    const { pendingRunId } = (await ann.get(`/v1/runs/${ids.deferred}`)).items.find((item) => item.pendingRunId);
    expect((await approve(sam, pendingRunId)).status).toBe("completed");
    await expect
      .poll(async () => (await ann.get("/v1/threads/deferred/items")).data.slice(-2), PATIENT)
      .toMatchObject([
        { outcomeOf: pendingRunId, output: "publish eve (call 1 of ops at 7)" },
        { role: "assistant", text: expect.stringContaining("publish eve") },
      ]);
  });

  test("a running run and its sub-agent go on, repeat no finished call, and read the input that joined", async () => {
    const { output, usage, of } = await resumed("delegating");
    expect(output).toBe(
      "charge eve (call 1 of ops at 9); charge eve (call 1 of ops at 9); search eve (call 2 of ops at 9) (call 2 of ops at 9); And hurry.",
    );
    const children = (await max.get("/v1/runs?agent=helper")).data;
    expect(children).toMatchObject([{ parentRunId: ids.delegating, status: "completed" }]);
    expect([server.ran.delegating, server.ran[children[0].threadId]]).toEqual([undefined, ["search"]]);
    expect(of("input.joined")).toMatchObject([{ items: [{ text: "And hurry." }] }]);
    // Each of the two runs has called its model three times.
    expect(usage).toMatchObject({ inputTokens: 6, outputTokens: 6, cost: 0.018 });
    const { instructions, messages } = server.requests.find(({ messages }) => messages[0].content === "Earlier.");
    expect([instructions, messages[1].content]).toEqual(["Be exact.", "Seen Earlier."]);
  });

  test("a call that was under way, and is not idempotent, is not made again", async () => {
    const { of } = await resumed("wiring");
    expect([of("tool.result"), server.ran.wiring]).toMatchObject([[{ status: "error" }], undefined]);
  });

  test("a reply that was cut is discarded and asked for again", async () => {
    const { output, of } = await resumed("rambling");
    expect(output).toBe("Well. Seen ramble");
    expect(of("run.resumed")).toMatchObject([{ discarded: [of("text.delta")[0].id] }]);
  });

  /** Expects the provider to have been sent the request `sent` again, with its own reply to that and the call's result. */
  function expectContinued({ sent }, result: string) {
    const { body, headers } = server.provider.requests.at(-1);
    const { content } = providerScript({ protocol: "messages", body: sent, text: JSON.stringify(sent) });
    const results = [{ type: "tool_result", tool_use_id: content[1].id, content: result }];
    expect(body).toMatchObject({
      ...sent,
      messages: [...sent.messages, { role: "assistant", content }, { role: "user", content: results }],
    });
    expect(body).toMatchObject({ unheard_of: { kept: true }, system: [CACHED] });
    expect([body.messages[0].content, headers["anthropic-beta"]]).toMatchObject([[CACHED], "made-up-2026"]);
    expect(server.provider.refusals).toEqual([]);
  }

  test("a gateway run that waits for its caller goes on, with the signed step that the caller never saw", async () => {
    const { runId, answer } = then.gateway.forCaller;
    const request = messagesRequest("charge locate");
    request.messages.push(
      { role: "assistant", content: answer.content },
      { role: "user", content: [{ type: "tool_result", tool_use_id: answer.content.at(-1).id, content: "Paris" }] },
    );
    const { body, headers } = await ann.post("/v1/messages", request, { "anthropic-beta": "made-up-2026" });
    expect([body.content, headers.get("x-run-id")]).toMatchObject([[{ text: "Done." }], runId]);
    expectContinued(then.gateway.forCaller, "Paris");
  });

  test("a gateway run that waits for approval goes on, with its caller's fields, headers and cache marks", async () => {
    const { runId } = then.gateway.forApproval;
    expect(await approve(sam, runId)).toMatchObject({ status: "completed", output: "Done." });
    expectContinued(then.gateway.forApproval, "refund eve");
  });

  test("a stored response can be followed, branched from and referred to", async () => {
    const { answer, sent } = then.gateway.response;
    const more = { role: "user", content: "More." };
    const following = { previous_response_id: answer.id, input: [more] };
    const referring = { input: [...answer.output.map(({ id }) => ({ type: "item_reference", id })), more] };
    for (const [request, earlier] of [
      [following, sent.input],
      [following, sent.input],
      [referring, []],
    ]) {
      expect((await ann.post("/v1/responses", { model: "responses", ...request })).body.status).toBe("completed");
      expect(server.provider.requests.at(-1).body.input).toEqual([...earlier, ...answer.output, more]);
    }
  });

  test("an erased user's budget is still spent on that day", async () => {
    const [now, shift] = [Date.now, Date.parse(then.erasedAt) - Date.now()];
    const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + shift);
    onTestFinished(() => clock.mockRestore());
    const sameDay = await open();
    onTestFinished(sameDay.close);
    expect((await sameDay.as("gone").run({ agent: "clerk" })).body.error).toMatchObject({ code: "over_budget" });
  });
});

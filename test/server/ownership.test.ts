import { agentTool, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { expect, test } from "vitest";
import * as z from "zod";
import { serveScript } from "../support/app.ts";
import { PEOPLE } from "../support/people.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, spyTool } from "../support/tools.ts";

/** Routes that hold nothing of anyone's. */
const IMPERSONAL =
  /^GET \/(healthz|readyz|metrics|openapi\.|console|v1\/(agents|models|me$))|(count_tokens|embeddings)$/;

/** Ann's thread `hers`: a finished run with a file and a sub-agent, then one that waits for a decision and a result. */
async function annsThread(store) {
  const pay = spyTool();
  const tools = {
    pay,
    locate: tool({ description: "", input: z.looseObject({}) }),
    help: agentTool({ agent: "helper", description: "" }),
  };
  const replies = {
    "PRIVATE one": calling("help", { input: "PRIVATE task" }),
    "PRIVATE two": calling(["pay", "locate"]),
  };
  const server = await serveScript(
    ({ messages }) => replies[messages.at(-1).content] ?? "ok",
    {
      tools,
      accepts: ["files", "thread", "tools"],
      hooks: [{ name: "ask", match: "pay", beforeTool: () => ({ ask: "?", by: "user" }) }],
    },
    { store, auth: PEOPLE, agents: { helper: { model: scriptedModel(() => "PRIVATE answer"), internal: true } } },
  );
  const ann = server.as("ann");
  const files = [{ mediaType: "text/plain", data: btoa("PRIVATE file") }];
  const first = (await ann.run({ threadId: "hers", input: [{ role: "user", content: "PRIVATE one", files }] })).body;
  const response = (await ann.post("/v1/responses", { input: "PRIVATE three" })).body;
  const { runId } = await ann.stream({ threadId: "hers", input: "PRIVATE two" }, { "idempotency-key": "k" });
  const [sub] = (await ann.get("/v1/runs?agent=helper")).data;
  return { server, ann, pay, first, sub, response, paused: await ann.get(`/v1/runs/${runId}`) };
}

/** For each route, every way to name something of Ann's: `[path, body?, headers?]`. */
function attempts({ first, sub, paused, response }) {
  const [{ approvalId, callId: payId }] = paused.approvals;
  const [{ callId }] = paused.toolRequests;
  const runs = (rest = "", body?: object) => [first, sub, paused].map(({ id }) => [`/v1/runs/${id}${rest}`, body]);
  const threads = (rest = "", body?: object) => ["hers", sub.threadId].map((id) => [`/v1/threads/${id}${rest}`, body]);
  const onHers = { "x-thread-id": "hers" };
  const starts = (path: string) =>
    [{ threadId: "hers" }, { threadId: sub.threadId }, { replace: first.id }].map((ids) => [
      path,
      { input: "hi", ...ids },
    ]);
  const messages = [{ role: "user", content: "hi" }];
  const parts = (role: string, part: object) => [{ id: "m", role, parts: [part] }];
  const said = parts("user", { type: "text", text: "hi" });
  const approved = parts("assistant", {
    type: "tool-pay",
    toolCallId: payId,
    state: "approval-responded",
    approval: { id: approvalId, approved: true },
  });
  return {
    "GET /v1/runs": ["", "?user=ann", "?threadId=hers", "?status=paused"].map((query) => [`/v1/runs${query}`]),
    "GET /v1/threads": [["/v1/threads"], ["/v1/threads?user=ann"]],
    "GET /v1/audit": ["", "?user=ann", `?runId=${paused.id}`].map((query) => [`/v1/audit${query}`]),
    "GET /v1/usage": [["/v1/usage?by=user"], ["/v1/usage?by=agent&user=ann"]],
    "GET /v1/runs/:id": runs(),
    "GET /v1/runs/:id/trace": runs("/trace"),
    "GET /v1/runs/:id/events": runs("/events"),
    "POST /v1/runs/:id/cancel": runs("/cancel"),
    "POST /v1/runs/:id/approvals/:approvalId": runs(`/approvals/${approvalId}`, { decision: "approve" }),
    "POST /v1/runs/:id/results": runs("/results", { results: [{ callId, output: 1 }] }),
    "GET /v1/threads/:id": threads(),
    "PATCH /v1/threads/:id": threads("", { title: "Mine" }),
    "DELETE /v1/threads/:id": threads(),
    "GET /v1/threads/:id/items": threads("/items"),
    "GET /v1/files/:id": [[`/v1/files/${first.items[0].files[0].id}`]],
    "GET /v1/users/:user/export": [["/v1/users/ann/export"]],
    "DELETE /v1/users/:user": [["/v1/users/ann"]],
    "GET /v1/ai-sdk/:agent/:chatId/stream": [["/v1/ai-sdk/main/hers/stream"]],
    "GET /v1/ai-sdk/:agent/:chatId/messages": [["/v1/ai-sdk/main/hers/messages"]],
    "DELETE /v1/ai-sdk/:agent/:chatId/stream": [["/v1/ai-sdk/main/hers/stream"]],
    "POST /v1/runs": starts("/v1/runs"),
    "POST /v1/runs/stream": starts("/v1/runs/stream"),
    "POST /v1/chat/completions": [["/v1/chat/completions", { messages }, onHers]],
    "POST /v1/responses": [
      ["/v1/responses", { input: "hi" }, onHers],
      ["/v1/responses", { input: "hi", previous_response_id: response.id }],
    ],
    "POST /v1/messages": [["/v1/messages", { model: "main", max_tokens: 9, messages }, onHers]],
    "POST /v1/ai-sdk/:agent": [
      ["/v1/ai-sdk/main", { id: "hers", messages: said }],
      ["/v1/ai-sdk/main", { messages: said }, onHers],
      ["/v1/ai-sdk/main", { id: "mine", messages: [...said, ...approved] }],
    ],
    "POST /v1/ag-ui/:agent": [
      ["/v1/ag-ui/main", { threadId: "hers", messages }],
      [
        "/v1/ag-ui/main",
        { messages, resume: [{ interruptId: approvalId, status: "resolved", payload: { approved: true } }] },
      ],
    ],
  };
}

onEveryStore((database) => {
  test.each(["bob", "stranger"])("no route gives %s anything of Ann's, or lets them change it", async (who) => {
    const hers = await annsThread((await database()).open());
    const { server, ann } = hers;
    const table = attempts(hers);
    const routes = new Set(
      server.app.app.routes.flatMap(({ method, path }) => (method === "ALL" ? [] : `${method} ${path}`)),
    );
    expect([...routes].filter((route) => !IMPERSONAL.test(route)).sort()).toEqual(Object.keys(table).sort());

    const exported = async () => (await ann.request("GET", "/v1/users/ann/export")).text();
    const before = await exported();
    const calls = server.model.requests.length;
    const ids = [hers.first.id, hers.sub.id, hers.paused.id].map((id) => id.slice("run_".length));
    for (const [route, tries] of Object.entries(table)) {
      for (const [path, body, headers] of tries) {
        const response = await server.as(who).request(route.split(" ")[0], path, body, headers);
        const text = await response.text();
        const where = `${route} as ${path} ${JSON.stringify(body)}: ${response.status} ${text}`;
        expect(
          ["PRIVATE", ...ids].filter((mark) => text.includes(mark)),
          where,
        ).toEqual([]);
        // Thread ids and users' names belong to their tenant, so in another these name that tenant's own.
        if (who === "stranger") continue;
        if (/^GET \/v1\/(runs|threads|usage)$/.test(route)) expect(JSON.parse(text).data, where).toEqual([]);
        else if (route === "GET /v1/audit") expect(response.status, where).toBe(403);
        else expect(response.status === 404 || text.includes('"RUN_ERROR","code":"not_found"'), where).toBe(true);
      }
    }
    const repeat = await server
      .as(who)
      .stream({ input: "PRIVATE two", threadId: "theirs" }, { "idempotency-key": "k" });
    expect(repeat.runId).not.toBe(hers.paused.id);
    expect(await exported()).toBe(before);
    expect(JSON.stringify(server.model.requests.slice(calls))).not.toMatch(/PRIVATE (one|three|answer)/);
    expect(hers.pay.run).not.toHaveBeenCalled();
  });

  test("an approver reads a run that waits, and nothing else of its thread", async () => {
    const { server, paused, first } = await annsThread((await database()).open());
    const sam = server.as("sam");
    expect((await sam.get("/v1/runs")).data.map(({ id }) => id)).toEqual([paused.id]);
    const refused = [
      ["GET", `/v1/runs/${first.id}`],
      ["GET", "/v1/threads/hers/items"],
      ["GET", `/v1/files/${first.items[0].files[0].id}`],
      ["POST", `/v1/runs/${paused.id}/cancel`],
      ["POST", `/v1/runs/${paused.id}/results`, { results: [{ callId: paused.toolRequests[0].callId, output: 1 }] }],
    ];
    for (const [method, path, body] of refused) expect((await sam.request(method, path, body)).status, path).toBe(404);
    await sam.decide(paused.id, paused.approvals[0].approvalId);
    expect((await sam.get("/v1/runs")).data).toHaveLength(1);
    expect((await server.as("tom").request("GET", `/v1/runs/${paused.id}`)).status).toBe(404);
  });

  test("of two users who race for a thread's id, one gets it", async () => {
    const server = await serveScript(() => "ok", {}, { store: (await database()).open(), auth: PEOPLE });
    for (const threadId of ["a", "b", "c", "d"]) {
      const raced = await Promise.all(["ann", "bob"].map((who) => server.as(who).run({ threadId })));
      expect(raced.map(({ status }) => status).sort()).toEqual([200, 404]);
    }
  });

  test("a thread with no owner is for admins, and an admin's run on a user's thread is that user's to read", async () => {
    const server = await serveScript(() => "ok", {}, { store: (await database()).open(), auth: PEOPLE });
    await server.as("service").run({ threadId: "nobodys" });
    await server.as("ann").run({ threadId: "hers" });
    await server.as("root").run({ threadId: "hers" });
    expect((await server.as("ann").run({ threadId: "nobodys" })).status).toBe(404);
    expect((await server.as("ann").get("/v1/runs")).data.map(({ user }) => user)).toEqual(["root", "ann"]);
    expect((await server.as("root").get("/v1/threads")).data.map(({ user }) => user)).toEqual(["ann", null]);
    expect((await server.as("root").get("/v1/runs?user=root")).data).toHaveLength(1);
  });
});

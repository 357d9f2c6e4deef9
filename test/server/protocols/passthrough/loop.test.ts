import { join } from "node:path";
import { type Hook, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { bytesIn, scratch } from "../../../support/app.ts";
import * as mock from "../../../support/provider.ts";
import { onEveryStore } from "../../../support/stores.ts";
import {
  ACCEPTS,
  ADDRESS,
  expectEachBeginsAsTheLast,
  GUARDS,
  PROTOCOLS,
  runsOf,
  serveBefore,
  servePassthrough,
  TERMS,
  TOKEN,
  unstreamed,
  user,
} from "./support.ts";

const ON_REQUEST = { transcript: "on-request" } as const;

/** A client that keeps its own history, and answers each call with `output`. */
function client(protocol: mock.Protocol, first = "Read it.") {
  const { body, tool, echo, callsIn, result } = TERMS[protocol];
  const history: mock.Json[] = [user(first)];
  const request = () => body(structuredClone(history), { tools: [tool("cat")] });
  return {
    history,
    request,
    async turn(server, output = "ok", stream = true) {
      const response = await server.ask(protocol, request(), stream);
      history.push(
        ...JSON.parse(JSON.stringify(echo(response))),
        ...callsIn(response).map(({ id }) => result(id, output)),
      );
      return response;
    },
  };
}

describe.each(PROTOCOLS)("%s", (protocol) => {
  const { key, calls, says, callsIn, textIn } = TERMS[protocol];

  describe.each(["always", "on-request"] as const)("with transcript: %s", (transcript) => {
    test("a tool loop is one run, and the provider gets each request as it was sent", async () => {
      const seen: unknown[] = [];
      const hook: Hook = { name: "look", afterTool: (_, { output }) => void seen.push(output) };
      const server = await servePassthrough([calls("cat", { path: "a" }), calls("cat", { path: "b" }), says("Done.")], {
        agent: { transcript },
        config: { hooks: [hook] },
      });
      const app = client(protocol);
      const requests = [];
      for (const [i, output] of ["A", "B", ""].entries()) {
        // As Claude Code does, it moves a cache mark and fills in a default.
        const sent = JSON.stringify(app.history)
          .replaceAll(',"cache_control":{}', "")
          .replace(/(\\?")path\1:/, "$1all$1:false,$&");
        if (i === 1) app.history.splice(0, Infinity, ...JSON.parse(sent));
        app.history[0].marked = i;
        requests.push(app.request());
        await app.turn(server, output, i !== 1);
      }
      expect(server.sent().map(unstreamed)).toEqual(requests);
      expect(await runsOf(server)).toMatchObject([{ status: "completed" }]);
      expect([[...new Set(seen)], server.provider.refusals]).toEqual([["A", "B"], []]);
    });

    test("the steps that the caller never saw stay in the run", async () => {
      const own = tool({ description: "", input: z.object({}), run: () => "Its own result." });
      const replies = [calls("own", {}), calls("cat", { path: "a" }), calls("cat", { path: "b" }), says("Done.")];
      const server = await servePassthrough(replies, { agent: { transcript, tools: { own } } });
      const app = client(protocol);
      for (const output of ["A", "B", ""]) await app.turn(server, output);
      expect(server.provider.requests[3].text).toContain("Its own result.");
      expectEachBeginsAsTheLast(server.sent(), key);
      expect([(await runsOf(server)).length, server.provider.refusals]).toEqual([1, []]);
    });
  });

  test("masked thinking and ids reach the provider as it gave them, on a later turn and another instance", async () => {
    const script = ({ text }, i) => {
      const [shown] = /<EMAIL_\w+>/.exec(text) ?? [];
      return (
        [calls("cat", { path: "a" }), calls("cat", { path: shown }, `It is ${shown}'s, or bob@corp-mail.com's.`)][i] ??
        says("Done.")
      );
    };
    const folder = scratch();
    const options = () => ({ agent: ON_REQUEST, config: { hooks: GUARDS(), store: sqliteStore(join(folder, "db")) } });
    const first = await servePassthrough(script, options());
    const app = client(protocol);
    await app.turn(first, `${ADDRESS} has ${TOKEN}`);
    const second = await app.turn(first);
    expect(callsIn(second)[0].input).toEqual({ path: ADDRESS });
    expect(JSON.stringify(second)).not.toContain("<EMAIL");
    await first.close();

    const next = await serveBefore(first.provider, options());
    await app.turn(next);
    app.history.push(user("And now?"));
    await app.turn(next);
    expect(first.provider.refusals).toEqual([]);
    expectEachBeginsAsTheLast(next.sent(), key);
    expect(JSON.stringify(next.sent())).not.toMatch(/ada\.lovelace|ghp_|hookline_/);
    if (protocol === "messages") expect(first.provider.requests[3].text).toContain("bob@corp-mail.com");
    expect((await runsOf(next)).map(({ status }) => status)).toEqual(["completed", "completed"]);
  });

  test.each([[[]], [[{ name: "quiet", events: ["step.start"], onEvent: () => null }]]])(
    "the reply to a result begins as its provider began it, and is not held back (hooks: %j)",
    async (hooks) => {
      const reply = { ...says("One, two, three."), id: "the_providers_id" };
      const server = await servePassthrough([calls("cat", { path: "a" }), reply], { config: { hooks } });
      const app = client(protocol);
      await app.turn(server);
      const init = { method: "POST", body: JSON.stringify({ ...app.request(), stream: true }) };
      const frames = (await (await fetch(server.url + mock.PATHS[protocol], init)).text()).split("\n\n");
      expect(frames[0]).toContain(reply.id);
      expect(frames.filter((frame) => frame.includes('"One, "'))).toHaveLength(1);
      expect(await runsOf(server)).toHaveLength(1);
    },
  );

  test("results that come with a new question leave no run paused", async () => {
    const server = await servePassthrough([calls("cat", { path: "a" }), says("Done.")]);
    const app = client(protocol);
    await app.turn(server);
    app.history.push(user("And also this."));
    const request = app.request();
    await app.turn(server);
    expect(unstreamed(server.sent()[1])).toEqual(request);
    expect((await runsOf(server)).map(({ status }) => status)).toEqual(["completed", "cancelled"]);
  });

  test("what afterTool makes of a result is what the provider gets, in every later request", async () => {
    const hook: Hook = {
      name: "hide",
      afterTool: (_, { output }) => (output === "private" ? { block: "Withheld." } : undefined),
    };
    const server = await servePassthrough([calls("cat", { path: "a" }), calls("cat", { path: "b" }), says("Done.")], {
      config: { hooks: [hook] },
    });
    const app = client(protocol);
    for (const output of ["private", "B", ""]) await app.turn(server, output);
    expect(JSON.stringify(server.sent())).not.toContain("private");
    expectEachBeginsAsTheLast(server.sent(), key);
  });

  test.each([true, false])(
    "without passthrough, a call may come back with a default filled in (stream: %s)",
    async (stream) => {
      const accepts = ACCEPTS.filter((word) => word !== "passthrough");
      const server = await servePassthrough([calls("cat", { path: "a" }), calls("cat", { path: "b" }), says("Done.")], {
        agent: { accepts },
      });
      const app = client(protocol);
      await app.turn(server, "A", stream);
      app.history.splice(
        0,
        Infinity,
        ...JSON.parse(JSON.stringify(app.history).replace(/(\\?")path\1:/, "$1all$1: false,$&")),
      );
      await app.turn(server, "B", stream);
      await app.turn(server, "", stream);
      expect(await runsOf(server)).toMatchObject([{ status: "completed" }]);
    },
  );

  describe.each([
    ["with", ACCEPTS],
    ["without", ACCEPTS.filter((word) => word !== "passthrough")],
  ])("on request, %s passthrough", (_, accepts) => {
    test("the store gets the record, the trace and the usage, and no text", async () => {
      const folder = scratch();
      const replies = [calls("cat", { path: "argument-text" }, "thought-text"), says("answer-text")];
      const server = await servePassthrough(replies, {
        agent: { ...ON_REQUEST, accepts },
        config: { store: sqliteStore(join(folder, "db")) },
      });
      const app = client(protocol, "question-text");
      await app.turn(server, "result-text");
      expect(textIn(await app.turn(server, "", false))).toBe("answer-text");

      const [run] = await runsOf(server);
      expect(run).toMatchObject({ status: "completed", transcript: false, output: "" });
      expect((await server.get(`/v1/runs/${run.id}`)).items).toEqual([]);
      expect((await server.get(`/v1/runs/${run.id}/trace`)).spans).toHaveLength(3);
      expect((await server.get("/v1/usage")).data).toMatchObject([{ runs: 1, outputTokens: run.usage.outputTokens }]);
      expect((await server.get(`/v1/runs/${run.id}/events`)).error.code).toBe("no_event_log");
      expect(bytesIn(folder)).not.toMatch(/\w+-text/);
    });

    test("a caller who names a thread has it kept", async () => {
      const server = await servePassthrough([says("answer-text")], { agent: { ...ON_REQUEST, accepts } });
      await server.ask(protocol, client(protocol).request(), true, { "x-thread-id": "t" });
      expect((await server.get("/v1/threads/t/items")).data).toMatchObject([
        { text: "Read it." },
        { text: "answer-text" },
      ]);
    });
  });
});

onEveryStore((database) => {
  test("a paused run is found by its provider's ids, for its own conversation", async () => {
    const same = mock.completion({
      content: null,
      tool_calls: [{ ...mock.toolCall("cat", { path: "a" }), id: "call_0" }],
    });
    const script = ({ body }) => (body.messages.length > 1 ? TERMS.chat.says("Done.") : same);
    const server = await servePassthrough(script, { agent: ON_REQUEST, config: { store: (await database()).open() } });
    const [one, two] = [client("chat", "One"), client("chat", "Two")];
    for (const app of [one, two, one]) await app.turn(server);
    expect((await runsOf(server)).map(({ status }) => status)).toEqual(["paused", "completed"]);
  });
});

test("a run with no transcript cannot be given results without its history, or repeated", async () => {
  const server = await servePassthrough([TERMS.chat.calls("cat", { path: "a" })], { agent: ON_REQUEST });
  const send = () => server.post(mock.PATHS.chat, client("chat").request(), { "idempotency-key": "k" });
  await send();
  expect((await send()).body.error.code).toBe("no_event_log");
  const [{ id, toolRequests }] = await runsOf(server);
  const { status, body } = await server.post(`/v1/runs/${id}/results`, {
    results: [{ callId: toolRequests[0].callId, output: "" }],
  });
  expect([status, body.error.message]).toEqual([400, expect.stringContaining("history was not stored")]);
});

test("a run with no transcript keeps what an approval needs", async () => {
  const hook: Hook = { name: "ask", beforeTool: () => ({ ask: "Sure?" }) };
  const reply = TERMS.chat.calls("cat", { path: "a" });
  const server = await servePassthrough([reply], { agent: ON_REQUEST, config: { hooks: [hook] } });
  const send = () => server.post(mock.PATHS.chat, client("chat").request(), { "idempotency-key": "k" });
  const { runId, approvals } = (await send()).body.error.details;
  expect((await runsOf(server))[0].approvals).toMatchObject([{ input: { path: "a" } }]);
  await server.post(`/v1/runs/${runId}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
  expect(TERMS.chat.callsIn((await send()).body)).toEqual(TERMS.chat.callsIn(reply));
});

test("every kind of call that the caller runs passes the gates, and a blocked one is answered in a form that fits", async () => {
  const seen: unknown[] = [];
  const hook: Hook = {
    name: "guard",
    beforeTool({ name, input }) {
      seen.push([name, input]);
      return { block: "No." };
    },
  };
  const action = { commands: ["rm -r ."] };
  const reply = mock.response([
    mock.customToolCall("exec", "rm"),
    { type: "shell_call", id: "sh_1", call_id: "call_s", action },
  ]);
  const server = await servePassthrough([reply, TERMS.responses.says("Sorry.")], { config: { hooks: [hook] } });
  const { output } = await server.ask(
    "responses",
    TERMS.responses.body("Hi", { tools: [{ type: "custom", name: "exec" }, { type: "shell" }] }),
  );
  expect(seen).toEqual([
    ["exec", "rm"],
    ["shell", action],
  ]);
  expect(output.map(({ type }) => type)).toEqual(["message"]);
  expect(
    server
      .sent()[1]
      .input.slice(1)
      .map(({ type }) => type),
  ).toEqual(["custom_tool_call", "function_call", "custom_tool_call_output", "function_call_output"]);
  expect(server.provider.refusals).toEqual([]);
});

import { redact, tool } from "hookline";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { SECRETS } from "../../../support/secrets.ts";
import { onEveryStore } from "../../../support/stores.ts";
import { calling, PATIENT, spyTool } from "../../../support/tools.ts";
import { outline, type Reply, serveGateway, user, WIRES } from "./support.ts";

const usage = (inputTokens: number) => ({ inputTokens, outputTokens: 2, cachedInputTokens: 3 });
const statuses = async (server) => (await server.get("/v1/runs")).data.map(({ status }) => status);

describe.each(Object.entries(WIRES))("over %s", (_, wire) => {
  const answering = (history: object[], reply: Reply, output: string | object[] = "found") => [
    ...history,
    ...reply.echo,
    ...reply.calls.map(({ id }) => wire.result(id, output)),
  ];

  describe.each([true, false])("with stream: %s", (stream) => {
    const send = (server, history: object[], headers?: Record<string, string>, tools = ["find"]) =>
      wire.send(server.url, wire.body(history, tools), stream, headers);
    const hi = [user("hi")];

    test("each response of a run has only its own text, calls and tokens, and the agent's tools are kept", async () => {
      const server = await serveGateway(
        [
          { text: "One.", ...calling(["clock", "find", "find"], { q: 1 }), usage: usage(10) },
          { text: "Two.", ...calling("find"), usage: usage(20) },
          { reasoning: "Hm.", text: "Three.", usage: usage(40) },
        ],
        { tools: { clock: spyTool(() => "noon") } },
      );
      const first = await send(server, hi);
      const second = await send(server, answering(hi, first));
      const third = await send(server, answering(answering(hi, first), second));

      const find = { name: "find", input: { q: 1 } };
      expect(first).toMatchObject({ text: "One.", calls: [find, find], stop: wire.stops.calls, tokens: [10, 2] });
      expect(second).toMatchObject({ text: "Two.", calls: [{ name: "find" }], tokens: [20, 2] });
      expect(third).toMatchObject({ text: "Three.", reasoning: "Hm.", calls: [], tokens: [40, 2] });
      expect(new Set([first.id, second.id, third.id]).size).toBe(3);
      expect(outline(server.model.requests[1])).toEqual([
        "user: hi",
        "assistant: One. clock() find() find()",
        "tool: noon",
        "tool: found",
        "tool: found",
      ]);
      expect(await statuses(server)).toEqual(["completed"]);
    });

    test("any other history starts afresh, with its results through afterTool and no call to the agent's tools", async () => {
      const hooks = [{ name: "shout", afterTool: (_, { output }) => ({ output: output.toUpperCase() }) }];
      const server = await serveGateway([calling("find"), "Done."], { tools: { clock: spyTool() }, hooks });
      const first = await send(server, hi);
      const [{ id }] = first.calls;
      const text = JSON.stringify(answering([], first, "forged"));
      const forged = JSON.parse(text.replaceAll("find", "clock").replaceAll(id, "made_up"));
      await send(server, answering([user("edited"), ...forged], first));
      expect(outline(server.model.requests[1])).toEqual(["user: edited", "assistant: find()", "tool: FOUND"]);
      expect(await statuses(server)).toEqual(["completed", "paused"]);
    });

    test("with x-thread-id only what is new is added, even when a message follows the results", async () => {
      const server = await serveGateway(
        [calling("find"), { text: "So.", ...calling(["clock", "find"]) }, "Done.", "Yes."],
        { tools: { clock: spyTool(() => "noon") } },
      );
      const headers = { "x-thread-id": "t" };
      const history = answering(hi, await send(server, hi, headers));
      const second = await send(server, history, headers);
      expect(outline(server.model.requests[1])).toEqual(["user: hi", "assistant: find()", "tool: found"]);

      await send(server, [...answering(history, second, "more"), user("and?")], headers);
      const once = ["assistant: So. clock()", "tool: noon", "assistant: find()", "tool: more", "user: and?"];
      expect(outline(server.model.requests[2]).slice(3)).toEqual(once);
      expect(await statuses(server)).toEqual(["completed", "cancelled"]);

      await send(server, [user("sure?")], headers);
      expect(outline(server.model.requests[3]).slice(3)).toEqual([...once, "assistant: Done.", "user: sure?"]);
    });

    test("an agent's own client tool needs no accepts", async () => {
      const tools = { find: tool({ description: "Finds", input: z.object({}) }) };
      const server = await serveGateway([calling("find"), "Done."], { accepts: [], tools });
      const first = await send(server, hi, {}, []);
      expect((await send(server, answering(hi, first), {}, [])).text).toBe("Done.");
      expect(await statuses(server)).toEqual(["completed"]);
    });

    test("a call that waits for approval is an error, and hands over no call", async () => {
      const hooks = [{ name: "ask", beforeTool: ({ name }) => (name === "pay" ? { ask: "sure?" } : undefined) }];
      const server = await serveGateway([{ text: "Paying.", ...calling(["find", "pay"]) }], { hooks });
      await expect(send(server, hi, {}, ["find", "pay"])).rejects.toThrow(/approval required: run run_/);
      const response = await server.request("POST", wire.path, { ...wire.body(hi, ["find"]), stream });
      expect(await response.text()).not.toContain("call_");
    });

    test("a cut answer, a blocked run and a failed one each say so, and none is retried", async () => {
      const hooks = [
        { name: "no", beforeRun: ({ input }) => (input[0].content === "bad" ? { block: "No." } : undefined) },
      ];
      const server = await serveGateway(
        [
          { text: "Cut", finishReason: "length" },
          { text: "So", error: "down" },
        ],
        { hooks },
      );
      expect(await send(server, hi)).toMatchObject({ text: "Cut", stop: wire.stops.length });
      expect(await send(server, [user("bad")])).toMatchObject({ text: "", stop: wire.stops.blocked });
      await expect(send(server, hi)).rejects.toThrow(/model error/);
      expect(await statuses(server)).toEqual(["failed", "blocked", "completed"]);
    });
  });

  const send = (server, history: object[], headers?: Record<string, string>) =>
    wire.send(server.url, wire.body(history, ["find"]), false, headers);

  describe.each([
    ["goes on", "hi"],
    ["starts afresh", "edited"],
  ])("a file in a result, when the run %s,", (_, question) => {
    const data = btoa("pixels");
    async function returning(mediaType: string, agent = {}) {
      const server = await serveGateway([calling("find"), "Done.", "Again."], agent);
      const first = await send(server, [user("hi")]);
      const history = answering([user(question)], first, wire.parts("shot", mediaType, data));
      await send(server, history);
      return { server, history, result: (n = 1) => server.model.requests[n].messages[2] };
    }

    test("reaches afterTool and the model, later too, and is not published", async () => {
      const afterTool = vi.fn();
      const { server, history, result } = await returning("image/png", { hooks: [{ name: "spy", afterTool }] });
      const expected = { output: "shot", files: [{ mediaType: "image/png", data }] };
      const [{ id }] = (await server.get("/v1/runs")).data;
      expect(JSON.stringify(await server.get(`/v1/runs/${id}`))).not.toMatch(new RegExp(`${data}|image/png`));
      await send(server, [...history, { role: "assistant", content: "Done." }, user("and?")]);
      expect([result(1), result(2)]).toMatchObject([expected, expected]);
      expect(afterTool.mock.calls.map(([, seen]) => seen)).toMatchObject([expected]);
    });

    test("stays dropped once a hook has changed the result", async () => {
      const hooks = [{ name: "blind", afterTool: () => ({ respond: "shot" }) }];
      const { server, history, result } = await returning("image/png", { hooks });
      await send(server, [...history, { role: "assistant", content: "Done." }, user("and?")]);
      expect([result(1).files, result(2).files]).toEqual([undefined, undefined]);
    });

    test("joins the output if it is text, and is refused if it is of another kind or not accepted", async () => {
      const { output, files } = (await returning("text/plain")).result();
      expect([output, files]).toEqual(["shot\npixels", undefined]);
      await expect(returning("audio/wav")).rejects.toThrow(/400.*audio\/wav/);
      await expect(returning("image/png", { accepts: ["tools"] })).rejects.toThrow(/400.*files.*accepts/);
    });
  });

  test("a run goes on when `stream` changes, under the hooks of each request's mode", async () => {
    const onEvent = (event) => (event.type === "text.delta" ? { ...event, text: "Streamed." } : undefined);
    const server = await serveGateway(
      [calling("find"), ...[1, 2].map(() => ({ text: "Plain.", ...calling("find") })), "Plain."],
      {
        hooks: [{ name: "mark", onEvent }],
      },
    );
    let history: object[] = [user("hi")];
    const texts = [];
    for (const stream of [false, true, false, true]) {
      const reply = await wire.send(server.url, wire.body(history, ["find"]), stream);
      texts.push(reply.text);
      history = answering(history, reply);
    }
    expect(texts).toEqual(["", "Streamed.", "Plain.", "Streamed."]);
    expect(await statuses(server)).toEqual(["completed"]);
  });

  test("a change of `stream` gets past neither `modes` nor a withheld draft", async () => {
    const toStream = async (agent: object) => {
      const server = await serveGateway([{ text: "Draft.", ...calling("find") }, "Done."], agent);
      const first = await wire.send(server.url, wire.body([user("hi")], ["find"]), false);
      await wire.send(server.url, wire.body(answering([user("hi")], first), ["find"]), true);
      return statuses(server);
    };
    await expect(toStream({ modes: ["blocking"] })).rejects.toMatchObject({ status: 409 });
    expect(await toStream({ hooks: [{ name: "judge", afterAnswer() {} }] })).toEqual(["completed", "paused"]);
  });

  test("a result for the agent's own client tool is named as ignored, unless its run goes on", async () => {
    const tools = { find: tool({ description: "Finds", input: z.object({}) }) };
    const server = await serveGateway([calling("find"), "Done.", "Afresh."], { tools });
    const body = wire.body(answering([user("hi")], await wire.send(server.url, wire.body([user("hi")]), false)));
    const named = async () => (await server.request("POST", wire.path, body)).headers.get("x-hookline-ignored");
    expect([await named(), await named()]).toEqual([null, "tool_calls"]);
  });

  test("another caller with the same history and ids gets a run of their own", async () => {
    const auth = (request: Request) => ({ tenant: "acme", user: request.headers.get("x-user"), role: "admin" });
    const server = await serveGateway([calling("find"), "For Bob.", "For Ada."], {}, { auth });
    const history = answering([user("hi")], await send(server, [user("hi")], { "x-user": "ada" }));
    await send(server, history, { "x-user": "bob" });
    await send(server, history, { "x-user": "ada" });
    const { data } = await (await server.request("GET", "/v1/runs", undefined, { "x-user": "ada" })).json();
    expect(data.map(({ user, output }) => [user, output])).toEqual([
      ["bob", "For Bob."],
      ["ada", "For Ada."],
    ]);
  });

  test("after an approval, a repeat under its Idempotency-Key gets the call", async () => {
    const server = await serveGateway([calling("find"), "Done."], {
      hooks: [{ name: "ask", beforeTool: () => ({ ask: "sure?" }) }],
    });
    const headers = { "idempotency-key": "k" };
    await expect(send(server, [user("hi")], headers)).rejects.toMatchObject({ status: 409 });
    const [{ id, approvals }] = (await server.get("/v1/runs")).data;
    await server.decide(id, approvals[0].approvalId);
    const approved = await send(server, [user("hi")], headers);
    expect((await send(server, answering([user("hi")], approved))).text).toBe("Done.");
    expect(await statuses(server)).toEqual(["completed"]);
  });

  test("a hook's rewrite of a result in the input holds when the run goes on", async () => {
    const beforeRun = ({ input }) => ({ input: JSON.parse(JSON.stringify(input).replace("found", "hidden")) });
    const server = await serveGateway([calling("find"), "Done."], { hooks: [{ name: "hide", beforeRun }] });
    await send(server, answering([user("hi")], await send(server, [user("hi")])));
    expect(outline(server.model.requests[1]).at(-1)).toBe("tool: hidden");
    expect(await statuses(server)).toEqual(["completed"]);
  });

  test("redact rewrites a call's arguments, and the run still goes on from their echo", async () => {
    const server = await serveGateway([calling("find", { q: SECRETS.jwt }), "Done."], { hooks: [redact()] });
    const first = await send(server, [user("hi")]);
    expect(first.calls[0].input).toEqual({ q: "[REDACTED]" });
    await send(server, answering([user("hi")], first));
    expect(await statuses(server)).toEqual(["completed"]);
  });

  test("a call with no result, or a result with no call, is refused", async () => {
    const server = await serveGateway([calling("find")]);
    const { echo } = await send(server, [user("hi")]);
    await expect(send(server, [user("hi"), ...echo])).rejects.toThrow(/400.*has no result/);
    await expect(send(server, [user("hi"), wire.result("c1", "x")])).rejects.toThrow(/400.*waits for this result/);
  });
});

const chat = WIRES["chat completions"];

test("a request that is refused leaves the paused run on its thread", async () => {
  const beforeInbound = ({ input }) => (input.at(-1).content === "bad" ? { block: "No." } : undefined);
  const server = await serveGateway([calling("find")], { hooks: [{ name: "no", beforeInbound }] });
  const send = (history: object[]) =>
    chat.send(server.url, chat.body(history, ["find"]), false, { "x-thread-id": "t" });
  const { echo, calls } = await send([user("hi")]);
  await expect(send([...echo, chat.result(calls[0].id, "x"), user("bad")])).rejects.toMatchObject({ status: 403 });
  expect(await statuses(server)).toEqual(["paused"]);
});

test("a follower of a paused stream is let go when the run goes on as a blocking one", async () => {
  const server = await serveGateway([calling("find"), "Done."]);
  const { echo, calls } = await chat.send(server.url, chat.body([user("hi")], ["find"]), true);
  const [{ id }] = (await server.get("/v1/runs")).data;
  const events = `${server.url}/v1/runs/${id}/events`;
  const [, last] = [...(await (await fetch(events)).text()).matchAll(/^id: (\d+)/gm)].at(-1);
  const follower = await fetch(events, { headers: { "last-event-id": last } });
  await chat.send(server.url, chat.body([user("hi"), ...echo, chat.result(calls[0].id, "x")], ["find"]), false);
  expect(await follower.text()).not.toContain("Done.");
  expect((await fetch(events)).status).toBe(409);
});

test("a run whose results never come is cancelled, with no model call", async () => {
  const server = await serveGateway([calling("find")], {}, { limits: { approvalMs: 50 } });
  await chat.send(server.url, chat.body([user("hi")], ["find"]), true);
  await vi.waitFor(async () => expect(await statuses(server)).toEqual(["cancelled"]), PATIENT);
  expect(server.model.requests).toHaveLength(1);
});

onEveryStore((database, kind) => {
  test.skipIf(kind === "memory")("a run goes on after a restart, with its provider's state", async () => {
    const { open } = await database();
    const seen = [];
    const model = {
      name: "stateful",
      async *stream({ messages }) {
        seen.push(messages[1]?.state);
        const said = messages.length === 1 ? { type: "call", name: "find" } : { type: "text", text: "Done." };
        yield [said, { type: "finish", reason: "stop", usage: usage(5), state: "signed" }];
      },
    };
    const before = await serveGateway([], { model }, { store: open() });
    const { echo, calls } = await chat.send(before.url, chat.body([user("hi")], ["find"]), true);
    await before.close();
    const after = await serveGateway([], { model }, { store: open() });
    await chat.send(after.url, chat.body([user("hi"), ...echo, chat.result(calls[0].id, "x")], ["find"]), true);
    expect(seen).toEqual([undefined, "signed"]);
  });
});

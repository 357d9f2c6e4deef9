import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText } from "ai";
import { agentTool, fallback, type Hook, mask, redact, tool } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { bytesIn, scratch } from "../../../support/app.ts";
import * as mock from "../../../support/provider.ts";
import { onEveryStore } from "../../../support/stores.ts";
import {
  ADDRESS,
  expectEachBeginsAsTheLast,
  GUARDS,
  MODELS,
  PROTOCOLS,
  runsOf,
  serveBefore,
  servePassthrough,
  TERMS,
  TOKEN,
  user,
} from "./support.ts";

const THREAD = { "x-thread-id": "t" };
const own = tool({ description: "", input: z.object({}), run: () => "Its own result." });

const statusesOf = async (server) => (await runsOf(server)).map(({ status }) => status).reverse();

describe("previous_response_id", () => {
  const { says, calls, result, tool: declared } = TERMS.responses;
  const tools = [declared("cat")];
  const following = (server, previous, input, stream = true) =>
    server.ask("responses", { model: "m", previous_response_id: previous?.id, input, tools }, stream);
  const resultFor = ({ output }, text: string) => [result(output.at(-1).call_id, text)];

  const namespace = { type: "namespace", name: "files", description: "", tools: [declared("list")] };
  const added = { type: "additional_tools", role: "developer", tools: [{ type: "custom", name: "patch" }, namespace] };
  const search = { id: "ws_1", type: "web_search_call", status: "completed", action: { type: "search", query: "q" } };
  const REPLIES = [
    mock.response([
      mock.reasoning("First."),
      search,
      mock.outputMessage("Looking.", { phase: "commentary", novel: 1 }),
      mock.customToolCall("patch", "*** Begin"),
    ]),
    mock.response([mock.reasoning("Second."), mock.functionCall("list", { path: "a" }, { namespace: "files" })]),
    mock.response([mock.outputMessage("Done.", { phase: "final_answer" })]),
    mock.response([mock.customToolCall("patch", "*** Again")]),
    says("Over."),
  ];
  const callId = (i: number) => REPLIES[i].output.at(-1).call_id;
  const INPUTS = [
    [added, { role: "developer", content: "Be brief." }, { ...user([{ type: "input_text", text: "Go.", x: 1 }]) }],
    [{ type: "custom_tool_call_output", call_id: callId(0), output: "Patched.", novel: 2 }],
    [result(callId(1), "a b"), { role: "developer", content: "Finish." }],
    [user("More.")],
    [{ type: "custom_tool_call_output", call_id: callId(3), output: "Again." }, user("And stop.")],
  ];
  const wholeInput = (i: number) => [
    ...INPUTS.slice(0, i).flatMap((input, n) => [...input, ...REPLIES[n].output]),
    ...INPUTS[i],
  ];

  onEveryStore((database) => {
    test.each([true, false])(
      "the provider gets the whole conversation as it was, on any instance (guards: %s)",
      async (guards) => {
        const { open } = await database();
        const options = () => ({
          agent: { transcript: "on-request" as const },
          config: { hooks: guards ? GUARDS() : [], store: open() },
        });
        const { provider, ...first } = await servePassthrough(REPLIES, options());
        let server = first;
        const responses = [];
        for (const [i, input] of INPUTS.entries()) {
          if (i === 1 || i === 3) server = await server.close().then(() => serveBefore(provider, options()));
          responses.push(await following(server, responses.at(-1), input, i % 2 === 0));
          expect(responses[i].output).toEqual(REPLIES[i].output);
          expect(server.sent()[i].input).toEqual(wholeInput(i));
        }
        expectEachBeginsAsTheLast(server.sent(), "input");
        expect(await statusesOf(server)).toEqual(["completed", "cancelled", "completed"]);
        expect(new Set((await runsOf(server)).map(({ threadId }) => threadId)).size).toBe(1);

        const references = responses[0].output.map(({ id }) => ({ type: "item_reference", id }));
        await following(server, undefined, [...INPUTS[0], ...references, ...INPUTS[1]]);
        expect([server.sent().at(-1).input, provider.refusals]).toEqual([wholeInput(1), []]);
      },
    );

    test("an item that nobody was given, or that another user was, is not found", async () => {
      const auth = (request: Request) => ({ tenant: "t", user: request.headers.get("x-user") ?? "" });
      const server = await servePassthrough([REPLIES[2]], { config: { auth, store: (await database()).open() } });
      const ask = (name: string, input) => server.ask("responses", { model: "m", input }, false, { "x-user": name });
      const [{ id }] = (await ask("ada", "Hi")).output;
      const naming = (id: string) => [{ type: "item_reference", id }, user("More.")];
      await expect(ask("bob", naming(id))).rejects.toMatchObject({ status: 404 });
      await expect(ask("ada", naming("rs_unknown"))).rejects.toMatchObject({ status: 404 });
      await expect(ask("ada", [...naming(id), ...naming(id)])).rejects.toMatchObject({ status: 400 });
      expect((await ask("ada", naming(id))).status).toBe("completed");
    });
  });

  test("a branch from any response has the conversation as far as that, and outlives its source", async () => {
    const server = await servePassthrough((_, i) => REPLIES[i] ?? says(`Branch ${i}.`), {
      config: { hooks: [{ name: "copy", beforeRun: ({ input }) => ({ input }) }] },
    });
    const responses = [];
    for (const input of INPUTS) responses.push(await following(server, responses.at(-1), input));
    const [{ threadId }] = await runsOf(server);
    const branches = [];
    for (const i of [1, 2, 3, 4]) {
      branches.push(await following(server, responses[i - 1], INPUTS[i]));
      expect(server.sent().at(-1).input).toEqual(wholeInput(i));
    }
    expect((await fetch(`${server.url}/v1/threads/${threadId}`, { method: "DELETE" })).ok).toBe(true);
    await following(server, branches[0], [user("On.")]);
    expect(server.sent().at(-1).input).toEqual([...wholeInput(1), ...branches[0].output, user("On.")]);
    expect(server.provider.refusals).toEqual([]);
  });

  test("parallel calls may be answered in any order, beside one of the agent's", async () => {
    const asked = ["a", "b"].map((path) => mock.functionCall("cat", { path }));
    const reply = mock.response([mock.reasoning("All."), asked[0], mock.functionCall("own", {}), asked[1]]);
    const server = await servePassthrough((_, i) => (i === 0 ? reply : says(`Answer ${i}.`)), {
      agent: { tools: { own } },
    });
    const results = asked.map(({ call_id }) => result(call_id, call_id)).reverse();
    const first = await following(server, undefined, "Go.");
    await following(server, await following(server, first, results), "More.");
    await following(server, first, results);
    expectEachBeginsAsTheLast(server.sent().slice(1, 3), "input");
    expect(server.sent()[1].input.slice(1, 5)).toEqual(reply.output);
    expect([server.sent()[3], server.provider.refusals]).toEqual([server.sent()[1], []]);
  });

  test("a conversation goes on from its items once its seal will not open", async () => {
    const folder = scratch();
    const options = () => ({ config: { store: sqliteStore(`${folder}/db`) } });
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv("HOOKLINE_SECRET", "the first secret, which is long enough");
    const first = await servePassthrough([calls("cat", { path: "a" }), says("One."), says("Two.")], options());
    const asked = await following(first, undefined, [user("Go.")]);
    const answer = await following(first, asked, resultFor(asked, "A file."));
    await first.close();
    vi.stubEnv("HOOKLINE_SECRET", "the second secret, which is long enough");
    await following(await serveBefore(first.provider, options()), answer, [user("More.")]);
    expect(first.provider.requests[2].text).toMatch(/Go\..*A file\..*One\..*More\./);
    expect(first.provider.refusals).toEqual([]);
  });

  test("a block that the provider refused does not fail the thread's later runs", async () => {
    const server = await servePassthrough(({ text }) => (text.includes("novel") ? { status: 400 } : says("Fine.")));
    const ask = (input) => server.ask("responses", { model: "m", input }, false, THREAD);
    await ask("One.");
    await expect(ask([{ ...user("Two."), novel: 1 }])).rejects.toMatchObject({ status: 400 });
    expect((await ask("Three.")).status).toBe("completed");
  });

  test.each(["chat", "messages"] as const)(
    "a model that speaks %s gets the conversation and its branches, with the same call ids",
    async (upstream) => {
      const other = TERMS[upstream];
      const server = await servePassthrough(
        [other.calls("cat", { path: "a" }), other.says("One."), other.says("Two.")],
        { upstream },
      );
      const system = { role: "developer", content: "Be brief." };
      const asked = await following(server, undefined, [system, user("Go.")]);
      await following(server, await following(server, asked, resultFor(asked, "A file.")), "More.");
      await following(server, asked, resultFor(asked, "Another."));
      const [, , third, branch] = server.provider.requests.map(({ text }) => text);
      const callId = /"(?:tool_call_id|tool_use_id)":"\w+"/.exec(server.provider.requests[1].text)[0];
      for (const part of [callId, "Be brief.", "A file.", "One.", "More."]) expect(third).toContain(part);
      for (const part of [callId, "Be brief.", "Another."]) expect(branch).toContain(part);
      expect([await statusesOf(server), server.provider.refusals]).toEqual([Array(3).fill("completed"), []]);
    },
  );

  test("a run that waited for an approval is followed like any other", async () => {
    const hook: Hook = { name: "ask", beforeTool: () => ({ ask: "Sure?" }) };
    const server = await servePassthrough([calls("own", {}), says("One."), says("Two.")], {
      agent: { tools: { own } },
      config: { hooks: [hook] },
    });
    const { runId, approvals } = (await server.post("/v1/responses", { model: "m", input: [user("Go.")] })).body.error
      .details;
    await server.post(`/v1/runs/${runId}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
    await following(server, { id: `resp_${runId}` }, [user("More.")]);
    expectEachBeginsAsTheLast(server.sent(), "input");
    expect([server.sent()[2].input.length, server.provider.refusals]).toEqual([6, []]);
  });

  test("a reply with neither text nor calls stays in the conversation", async () => {
    const asking = { id: "mcpr_1", type: "mcp_approval_request", server_label: "s", name: "n", arguments: "{}" };
    const answer = { type: "mcp_approval_response", approval_request_id: "mcpr_1", approve: true };
    const server = await servePassthrough([mock.response([asking]), says("Done.")]);
    const first = await following(server, undefined, [user("Go.")]);
    for (const _ of ["thread", "branch"]) {
      await following(server, first, [answer]);
      expect(server.sent().at(-1).input).toEqual([user("Go."), asking, answer]);
    }
  });

  test.each([
    ["rewrites", (input) => input.with(1, { role: "assistant", content: "Hook." }), ["One.", "Hook.", "Two."]],
    ["adds to", (input) => input.toSpliced(2, 0, user("Hook.")), ["One.", "Said.", "Hook.", "Two."]],
    ["trims", (input) => input.slice(2), ["Two."]],
  ])("a hook that %s a branch's history is obeyed", async (_, change, texts) => {
    const hook: Hook = {
      name: "h",
      beforeRun: ({ input }) => (input.length > 1 ? { input: change(input) } : undefined),
    };
    const server = await servePassthrough((_, i) => says(i ? "Fine." : "Said."), { config: { hooks: [hook] } });
    const first = await following(server, undefined, [user("One.")]);
    for (const _ of ["thread", "branch"]) await following(server, first, [user("Two.")]);
    expect(server.sent()[2].input.map(({ content }) => content[0].text ?? content)).toEqual(texts);
  });

  test.each(["responses", "chat"] as const)(
    "a request with store: false follows a response, and leaves no text (upstream: %s)",
    async (upstream) => {
      const folder = scratch();
      const { calls, says } = TERMS[upstream];
      const replies = [calls("cat", { path: "a" }), calls("cat", { path: "b" }), says("Private answer.")];
      const server = await servePassthrough(replies, {
        upstream,
        agent: { transcript: "on-request" },
        config: { store: sqliteStore(`${folder}/db`) },
      });
      const first = await following(server, undefined, "Go.");
      const ask = (input) =>
        server.ask("responses", { model: "m", previous_response_id: first.id, input, tools, store: false });
      const input = resultFor(first, "Private file.");
      const second = await ask(input);
      await ask([...input, ...second.output, ...resultFor(second, "Private too.")]);
      expect(server.provider.requests[2].text).toMatch(/Go\..*Private file\..*Private too\./);
      expect([bytesIn(folder).includes("Private"), server.provider.refusals]).toEqual([false, []]);
      if (upstream === "chat") return;
      expect(server.sent()[1].input.slice(1)).toEqual([...first.output, ...input]);
      expectEachBeginsAsTheLast(server.sent().slice(1), "input");
    },
  );

  test("another provider of the same protocol gets none of the first one's reasoning", async () => {
    const provider = await mock.startProvider(() => mock.response([mock.reasoning("Hm."), mock.outputMessage("One.")]));
    onTestFinished(provider.close);
    const made = (model: string) => ({ ...MODELS.responses({ model, baseUrl: provider.baseUrl }), provider: model });
    const server = await serveBefore(provider, { agent: { models: { "*": made } } });
    const { id } = await following(server, undefined, "Go.");
    await server.ask("responses", { model: "other", previous_response_id: id, input: "More." });
    expect(provider.requests[1].text).toContain("One.");
    expect(provider.requests[1].text).not.toContain("Hm.");
  });

  test("results may be sent again after the provider has refused them", async () => {
    const server = await servePassthrough([calls("cat", { path: "a" }), { status: 429 }, says("Done.")]);
    const first = await following(server, undefined, [user("Go.")]);
    await expect(following(server, first, resultFor(first, "A"))).rejects.toMatchObject({ status: 429 });
    await following(server, first, resultFor(first, "A"));
    expect(server.sent()[2]).toEqual(server.sent()[1]);
  });

  test("a system message that opens every request is sent once, where it first stood", async () => {
    const server = await servePassthrough((_, i) => says(`Answer ${i}.`));
    const system = { role: "developer", content: "Be brief." };
    const first = await following(server, undefined, [system, user("One.")]);
    await following(server, first, [system, user("Two.")]);
    expect(server.sent()[1].input).toEqual([system, user("One."), ...first.output, user("Two.")]);
  });

  test.each([
    ["rewrites", { output: "Polite." }, ["Polite."]],
    ["blocks", { block: "No." }, []],
  ])("an answer that a hook %s is not remembered", async (_, verdict, said) => {
    const hook: Hook = { name: "judge", afterAnswer: ({ output }) => (output === "Rude." ? verdict : undefined) };
    const server = await servePassthrough([says("Rude."), says("Fine.")], { config: { hooks: [hook] } });
    const first = await following(server, undefined, [user("One.")], false);
    for (const _ of ["thread", "branch"]) {
      await following(server, first, [user("Two.")], false);
      const texts = server
        .sent()
        .at(-1)
        .input.map(({ content }) => content[0].text ?? content);
      expect(texts).toEqual(["One.", ...said, "Two."]);
    }
    const named = following(server, undefined, [{ type: "item_reference", id: says("Rude.").output[0].id }, user("?")]);
    await expect(named).rejects.toMatchObject({ status: 404 });
  });

  test.each(["previous_response_id", "item_reference"])(
    "what is stored by %s grows with the conversation, not its square",
    async (how) => {
      const store = sqliteStore(`${scratch()}/db`);
      const blobs = new Map<string, number>();
      const { write } = store;
      const counting = { ...store };
      counting.write = (runId, epoch, change) => {
        for (const { digest, bytes } of change.blobs ?? []) blobs.set(digest, bytes.length);
        return write(runId, epoch, change);
      };
      const server = await servePassthrough((_, i) => says(`Answer ${i}.`), { config: { store: counting } });
      const history = [];
      let last: mock.Json;
      for (let i = 0; i < 24; i++) {
        history.push(user(`${i} ${"word ".repeat(2000)}`));
        last = await (how === "item_reference"
          ? following(server, undefined, history)
          : following(server, last, history.slice(-1)));
        history.push({ type: "item_reference", id: last.output[0].id });
      }
      // Every request's whole history would be twelve times the last one's.
      expect([...blobs.values()].reduce((sum, size) => sum + size)).toBeLessThan(
        10 * server.provider.requests[23].text.length,
      );
    },
  );
});

describe.each([true, false])("the AI SDK, which names items (guards: %s)", (guards) => {
  test.each([generateText, streamText])("%o runs a tool loop and a second turn", async (generate) => {
    const script = ({ text }, i) => {
      const shown = /<EMAIL_\w+>/.exec(text)?.[0] ?? ADDRESS;
      const output = [
        mock.reasoning(`Thought ${i} of ${shown}.`),
        mock.outputMessage(`Step ${i}.`, { phase: "commentary" }),
      ];
      return mock.response(i === 0 ? [...output, mock.functionCall("cat", { path: shown })] : output);
    };
    const server = await servePassthrough(script, { config: { hooks: guards ? GUARDS() : [] } });
    const model = createOpenAI({ baseURL: `${server.url}/v1`, apiKey: "unused" }).responses("gpt-5");
    const tools = { cat: { inputSchema: jsonSchema({ type: "object" }), execute: async () => "A file." } };
    const messages = [user(`Write to ${ADDRESS}.`)];
    for (const next of [[], [user("More.")]]) {
      messages.push(...next);
      const result = await generate({ model, tools, messages, stopWhen: stepCountIs(3), maxRetries: 0 });
      messages.push(...(await result.response).messages);
    }
    expectEachBeginsAsTheLast(server.sent(), "input");
    const { input } = server.sent()[2];
    const [one, two] = server.provider.requests.map((request, i) => script(request, i).output);
    expect([input.slice(1, 3), input.slice(5, 7)]).toEqual([one.slice(0, 2), two]);
    expect([await statusesOf(server), server.provider.refusals]).toEqual([["completed", "completed"], []]);
    expect(JSON.stringify(server.sent()).includes(ADDRESS)).toBe(!guards);
  });
});

describe.each(PROTOCOLS)("%s", (protocol) => {
  const { key, body, calls, says, echo, callsIn, result, textIn, tool: declared } = TERMS[protocol];
  const tools = [declared("cat")];
  const answering = (response, text: string) => [
    ...echo(response),
    ...callsIn(response).map(({ id }) => result(id, text)),
  ];
  const onThread = (server, messages, stream = true) => server.ask(protocol, body(messages, { tools }), stream, THREAD);

  test.each([true, false])(
    "a thread is sent as a caller who kept it would send it (whole history: %s)",
    async (isWhole) => {
      const replies = [
        calls("cat", { path: "a" }),
        says("One."),
        calls("cat", { path: "b" }),
        says("Two."),
        says("Three."),
      ];
      const server = await servePassthrough(replies);
      const system = protocol === "messages" ? [] : [{ role: "system", content: "Be brief." }];
      const history = [];
      let response: mock.Json;
      const steps = [
        () => [{ ...user("Go."), novel: 1 }],
        () => answering(response, "A").map((one, i, all) => (i === all.length - 1 ? { ...one, novel: 2 } : one)),
        () => [...echo(response), user("Again.")],
        () => [...answering(response, "B"), user("And this.")],
        () => [...echo(response), user("Last.")],
      ];
      for (const [i, step] of steps.entries()) {
        const added = JSON.parse(JSON.stringify(step()));
        history.push(...added);
        response = await onThread(server, [...system, ...(isWhole ? history : added)], i % 2 === 0);
        expect(server.sent()[i][key]).toMatchObject([
          ...system,
          ...history.map(({ tool_calls, content, ...one }) => ({
            ...one,
            ...(tool_calls && { tool_calls }),
            ...(content && { content }),
          })),
        ]);
      }
      expectEachBeginsAsTheLast(server.sent(), key);
      expect([await statusesOf(server), server.provider.refusals]).toEqual([
        ["completed", "cancelled", "completed", "completed"],
        [],
      ]);
    },
  );

  test("a masked thread keeps its thinking and the agent's own steps over a restart, and stores no secret", async () => {
    const script = ({ text }, i) => {
      const [shown] = /<EMAIL_\w+>/.exec(text) ?? [];
      const replies = [
        () => calls("own", {}, `It is ${shown}'s.`),
        () => calls("cat", { path: shown }, `Or bob@corp-mail.com's.`),
      ];
      return replies[i]?.() ?? says(`Answer ${i}.`);
    };
    const folder = scratch();
    const options = () => ({
      agent: { tools: { own } },
      config: { hooks: [mask(), redact()], store: sqliteStore(`${folder}/db`) },
    });
    const first = await servePassthrough(script, options());
    const asked = await onThread(first, [user(`${ADDRESS} has ${TOKEN}`)]);
    await onThread(first, answering(asked, TOKEN));
    await first.close();
    const next = await serveBefore(first.provider, options());
    await onThread(next, [user("More.")]);
    await onThread(next, [user("Yet more.")], false);
    expectEachBeginsAsTheLast(next.sent(), key);
    expect([next.sent().length, first.provider.refusals]).toEqual([5, []]);
    expect(JSON.stringify(next.sent())).not.toMatch(/ada\.lovelace|ghp_|hookline_/);
    expect(bytesIn(folder)).not.toContain(TOKEN);
  });

  test.each([[[]], [[user("And this.")]]])(
    "a result that the provider refused does not fail later runs (%j)",
    async (more) => {
      const server = await servePassthrough(({ text }, i) =>
        text.includes("novel") ? { status: 400 } : i === 0 ? calls("cat", { path: "a" }) : says("Fine."),
      );
      const sent = answering(await onThread(server, [user("Go.")]), "A file.");
      const refused = onThread(server, [...sent.with(-1, { ...sent.at(-1), novel: 1 }), ...more]);
      await expect(refused).rejects.toMatchObject({ status: 400 });
      expect(textIn(await onThread(server, [user("More.")]))).toBe("Fine.");
      expect([server.provider.requests[2].text.includes("A file."), server.provider.refusals]).toEqual([true, []]);
    },
  );

  test.each([protocol, protocol === "chat" ? "messages" : "chat"])(
    "a message that is sent again after a refusal is read once by a provider of %s",
    async (upstream) => {
      const script = (_, i: number) => ([1, 2, 4].includes(i) ? { status: 429 } : TERMS[upstream].says(`Fine ${i}.`));
      const server = await servePassthrough(script, { upstream, config: { hooks: [redact()] } });
      const statuses = [];
      for (const text of ["One.", ...Array(3).fill(`Two: ${TOKEN}`), "Three.", "Four.", "Four."])
        statuses.push((await onThread(server, [user(text)]).catch((error) => error)).status === 429);
      expect(statuses).toEqual([false, true, true, false, true, false, false]);
      const read = server.provider.requests.map(({ text }) => text.match(/One|Two|Three|Four/g).join(" "));
      expect([read[3], read[6]]).toEqual(["One Two", "One Two Three Four Four"]);
    },
  );

  test("a result and a question that are sent again after a refusal are read once", async () => {
    const server = await servePassthrough([calls("cat", { path: "a" }), { status: 429 }, { status: 429 }, says("Ok.")]);
    const history = [user("One."), ...answering(await onThread(server, [user("One.")]), "A file."), user("Two.")];
    for (const stream of [true, false])
      await expect(onThread(server, history, stream)).rejects.toMatchObject({ status: 429 });
    await onThread(server, history);
    await onThread(server, [user("Three.")]);
    expect(server.provider.requests[4].text.match(/One|A file|Two|Three/g)).toEqual(["One", "A file", "Two", "Three"]);
  });

  test("a thread goes on after a reply that is empty", async () => {
    const empty = { chat: says(""), responses: mock.response([]), messages: mock.message([]) }[protocol];
    const server = await servePassthrough([empty, says("Fine.")]);
    for (const text of ["One.", "Two."]) await onThread(server, [user(text)], false);
    expect(server.sent()[1][key]).toEqual([user("One."), user("Two.")]);
  });

  test("a thread may go on in another protocol, which gets none of this one's fields", async () => {
    const other = PROTOCOLS[(PROTOCOLS.indexOf(protocol) + 1) % PROTOCOLS.length];
    const server = await servePassthrough((request, i) =>
      i === 0 ? calls("cat", { path: "a" }) : TERMS[request.protocol].says(`Answer ${i}.`),
    );
    await onThread(server, answering(await onThread(server, [{ ...user("One."), novel: 1 }]), "A file."));
    await server.ask(other, TERMS[other].body([user("Two.")]), true, THREAD);
    await onThread(server, [user("Three.")]);
    const [, , between, last] = server.provider.requests.map(({ text }) => text);
    expect(between).toMatch(/One\..*A file\..*Answer 1.*Two\./);
    expect(last).toMatch(/One\..*A file\..*Answer 1.*Two\..*Answer 2.*Three\./);
    expect([between.includes("novel"), server.provider.refusals]).toEqual([false, []]);
  });

  test("a run without passthrough may come between two with it", async () => {
    const server = await servePassthrough(
      (request, i) => (i === 0 ? calls("own", {}) : TERMS[request.protocol].says(`Answer ${i}.`)),
      { agent: { tools: { own } } },
    );
    await onThread(server, [user("One.")]);
    await server.post("/v1/runs", { threadId: "t", input: "Two." });
    await onThread(server, [user("Three.")]);
    await onThread(server, [user("Four.")]);
    expectEachBeginsAsTheLast(server.sent().toSpliced(2, 1), key);
    expect(server.provider.requests[4].text).toMatch(/Answer 1.*Two\..*Answer 2.*Three\..*Answer 3.*Four\./);
    expect(server.provider.refusals).toEqual([]);
  });

  test.each([true, false])(
    "compaction summarises what was published, and keeps the rest as it was (thread: %s)",
    async (isThread) => {
      const isSummary = (text: string) => text.includes("Summarise this conversation");
      let steps = 0;
      const script = ({ text }) =>
        isSummary(text)
          ? says("The gist.")
          : ++steps % 2
            ? calls("cat", { path: `${steps}` }, `Hm ${steps}.`)
            : says(`Answer ${steps}.`);
      const server = await servePassthrough(script, {
        agent: { compaction: { maxTokens: 2000, keepLast: 3 } },
        config: { hooks: [redact()] },
      });
      const history = [];
      function ask(added) {
        history.push(...added);
        return isThread ? onThread(server, added) : server.ask(protocol, body(history, { tools }));
      }
      for (let i = 0; i < 4; i++) {
        const asked = await ask([user(`Question ${i}, ${TOKEN}. ${"word ".repeat(600)}`)]);
        const answer = await ask(answering(asked, "A file."));
        expect(textIn(answer)).toBe(`Answer ${2 * i + 2}.`);
        history.push(...echo(answer));
        if (i === 3) expect(server.provider.requests.at(-1).text).toContain(callsIn(asked)[0].id);
      }
      const texts = server.provider.requests.map(({ text }) => text);
      expect(texts.filter(isSummary).join()).toMatch(/Question 0.*Answer 2.*Question 1/);
      expect(texts.filter(isSummary).join()).not.toContain(TOKEN);
      expect(texts.at(-1)).toContain("The gist.");
      expect([texts.at(-1).includes("Question 0"), server.provider.refusals]).toEqual([false, []]);
    },
  );

  describe.each([true, false])("with a thread: %s", (isThread) => {
    /** A call, its result and a second question. */
    async function converse(server, stream = true) {
      const history = [];
      function ask(added) {
        history.push(...added);
        return isThread ? onThread(server, added, stream) : server.ask(protocol, body(history, { tools }), stream);
      }
      const answer = await ask(answering(await ask([user("Go.")]), "A file."));
      return [textIn(answer), textIn(await ask([...echo(answer), user("More.")]))];
    }

    test.each(PROTOCOLS)("a fallback that speaks %s takes over in the middle of a tool loop", async (other) => {
      const failing = await mock.startProvider((_, i) =>
        i === 0 ? calls("cat", { path: "a" }) : { status: 503, headers: { "retry-after": "60" } },
      );
      const spare = await mock.startProvider((_, i) => TERMS[other].says(`Spare ${i}.`));
      onTestFinished(async () => void (await Promise.all([failing.close(), spare.close()])));
      const model = fallback([
        MODELS[protocol]({ model: "a", baseUrl: failing.baseUrl }),
        MODELS[other]({ model: "b", baseUrl: spare.baseUrl }),
      ]);
      const server = await serveBefore(failing, { agent: { models: { m: model } } });
      expect(await converse(server)).toEqual(["Spare 0.", "Spare 1."]);
      expect(spare.requests[1].text).toContain("A file.");
      expect(server.logs.some(({ msg }) => msg.includes("is translated"))).toBe(other !== protocol);
      expect([...failing.refusals, ...spare.refusals]).toEqual([]);
    });

    test("a sub-agent has a request of its own, and a buffered answer is the provider's", async () => {
      const replies = [
        calls("helper", { input: "Help." }),
        TERMS.chat.says("Helped."),
        calls("cat", { path: "a" }),
        says("One."),
        says("Two."),
      ];
      const provider = await mock.startProvider((_, i) => replies[i]);
      onTestFinished(provider.close);
      const helper = { model: MODELS.chat({ model: "h", baseUrl: provider.baseUrl }) };
      const server = await serveBefore(provider, {
        agent: { tools: { helper: agentTool({ agent: "helper", description: "Helps." }) } },
        config: { agents: { helper }, hooks: [{ name: "judge", afterAnswer() {} }] },
      });
      expect(await converse(server, false)).toEqual(["One.", "Two."]);
      expect(server.sent()[1].messages).toEqual([user("Help.")]);
      expectEachBeginsAsTheLast(
        server
          .sent()
          .toSpliced(1, 1)
          .slice(0, isThread ? 4 : 3),
        key,
      );
      expect(provider.refusals).toEqual([]);
    });
  });
});

test("the same words with another image are no retry", async () => {
  const server = await servePassthrough([{ status: 429 }, { status: 429 }, TERMS.chat.says("Done.")]);
  for (const data of ["AAAA", "BBBB", "BBBB"]) {
    const image = { type: "image_url", image_url: { url: `data:image/png;base64,${data}` } };
    const body = TERMS.chat.body([user([{ type: "text", text: "Add this." }, image])]);
    await server.ask("chat", body, false, THREAD).catch(() => {});
  }
  expect(server.provider.requests[2].text.match(/AAAA|BBBB/g)).toEqual(["AAAA", "BBBB"]);
});

describe("a summary of a thread", () => {
  const { body } = TERMS.messages;
  const long = (text: string) => `${text} ${"word ".repeat(2400)}`;
  const isSummary = (text: string) => text.includes("Summarise this conversation");

  /** Each summary repeats the facts that its request has. */
  async function serveThread() {
    const script = ({ protocol, text }) => ({
      ...TERMS[protocol].says(isSummary(text) ? `Gist: ${text.match(/Fact \d/g)}` : "Fine."),
      // The mock's fixed counts would skew the estimates.
      usage: {},
    });
    const server = await servePassthrough(script, { agent: { compaction: { maxTokens: 8000, keepLast: 3 } } });
    return {
      plain: (input: string) => server.post("/v1/runs", { threadId: "t", input }),
      ask: (text: string) => server.ask("messages", body([user(text)]), false, THREAD),
      last: () => server.provider.requests.at(-1).text,
    };
  }

  test("has the turns from before its first run with passthrough", async () => {
    const { plain, ask, last } = await serveThread();
    await plain("Fact 1");
    for (const text of ["Fact 2", long("A"), long("B"), long("C")]) await ask(text);
    expect(last()).toContain("Gist: Fact 1,Fact 2");
  });

  test("has the summary that a run without passthrough made", async () => {
    const { plain, ask, last } = await serveThread();
    for (const text of ["Fact 1", long("A"), long("B"), "Fact 2"]) await ask(text);
    await plain(long("C"));
    for (const text of [long("D"), long("E")]) await ask(text);
    expect(last()).toContain("Gist: Fact 1,Fact 2");
  });
});

test("a thread's old cache marks make room for those of each request", async () => {
  const { body, calls, says, echo, callsIn, tool: declared } = TERMS.messages;
  const server = await servePassthrough((_, i) =>
    i % 2 ? says(`Answer ${i}.`) : calls("cat", { path: `${i}` }, `Hm ${i}.`),
  );
  const marked = (block: object, ttl?: string) => ({ ...block, cache_control: { type: "ephemeral", ttl } });
  const ask = (messages, ttl?: string) =>
    server.ask(
      "messages",
      body(messages, { system: [marked({ type: "text", text: "Be brief." }, ttl)], tools: [declared("cat")] }),
      true,
      THREAD,
    );
  for (const ttl of [undefined, undefined, undefined, "1h"]) {
    const asked = await ask([user([marked({ type: "text", text: "Go." }, ttl)])], ttl);
    const content = [marked({ type: "text", text: "A file." }, ttl)];
    await ask([...echo(asked), user([{ type: "tool_result", tool_use_id: callsIn(asked)[0].id, content }])], ttl);
  }
  const count = (value: unknown) => JSON.stringify(value).split("cache_control").length - 1;
  expect(server.sent().map(count)).toEqual([2, 3, 4, 4, 4, 4, 2, 3]);
  expect(server.sent().map(({ messages }) => count(messages.at(-1)))).toEqual(Array(8).fill(1));
  const unmarked = JSON.stringify(server.sent()).replace(/,"cache_control":\{.*?\}/g, "");
  expectEachBeginsAsTheLast(JSON.parse(unmarked), "messages");
});

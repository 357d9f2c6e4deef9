import { agentTool, ModelError, mask, redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serveScript } from "../support/app.ts";
import { readStream } from "../support/frames.ts";
import { SECRETS } from "../support/secrets.ts";
import { onEveryStore } from "../support/stores.ts";
import { calling, callThenAnswer, PATIENT, spyTool } from "../support/tools.ts";

const KEY = SECRETS["github-token"];
const locate = tool({ description: "Where the user is", input: z.object({ precise: z.boolean().default(false) }) });
const echo = ({ messages }) => `You said ${messages.at(-1).content}`;
const texts = (items) => items.map(({ text }) => text);

onEveryStore((database, kind) => {
  describe("a client tool", () => {
    test("pauses the run with its final input, survives a restart, and its result counts once", async () => {
      const { open, dump } = await database();
      const afterTool = vi.fn((_, { output }) => ({ output: `${output}!` }));
      const start = () =>
        serveScript(
          callThenAnswer(["locate", "locate"]),
          { tools: { locate }, hooks: [redact(), { name: "h", afterTool }] },
          { store: open() },
        );
      const before = await start();
      const { of, runId, terminal, ids } = await before.stream();
      const [first, second] = of("tool.request").map(({ type, ...request }) => request);
      expect([first.input, terminal.status]).toEqual([{ precise: false }, "paused"]);

      const path = `/v1/runs/${runId}/results`;
      const partly = await before.post(path, { results: [{ callId: first.callId, output: `Paris ${KEY}` }] });
      expect(partly.body).toMatchObject({ status: "paused", toolRequests: [second] });
      await before.close();

      const server = await start();
      const results = [{ callId: second.callId, error: "no signal" }];
      const raced = await Promise.all([1, 2, 3].map(() => server.post(path, { results })));
      expect(raced.map(({ status }) => status).sort()).toEqual([200, 409, 409]);
      expect(afterTool).toHaveBeenCalledTimes(2);
      const rest = await server.events(runId, ids.at(-1));
      expect(
        rest
          .of("tool.result")
          .map(({ status, output }) => [status, output])
          .sort(),
      ).toEqual([
        ["error", "no signal!"],
        ["ok", "Paris [REDACTED]!"],
      ]);
      expect(server.model.requests[0].messages[2].output).toBe(`Paris ${KEY}!`);
      expect(await dump()).not.toContain(KEY);
    });
  });

  describe("files", () => {
    const png = {
      mediaType: "image/png",
      name: 'a "b"\r\n.png',
      data: Buffer.from("\x89PNG picture bytes", "latin1").toString("base64"),
    };
    const message = (...files) => ({ role: "user", content: "Look", files });

    test("are stored apart, served as attachments, shown to later runs, and go with their thread", async () => {
      const { open, dump } = await database();
      const server = await serveScript(() => "Seen.", { accepts: ["files"] }, { store: open() });
      const { body } = await server.run({ threadId: "t", input: [message(png)] });
      const [file] = body.items[0].files;
      expect(file).toEqual({ id: expect.any(String), mediaType: "image/png", name: png.name, bytes: 18 });
      expect(JSON.stringify(body)).not.toContain(png.data);

      const response = await server.request("GET", `/v1/files/${file.id}`);
      expect(response.headers.get("content-disposition")).toBe(
        `attachment; filename="a _b___.png"; filename*=UTF-8''a%20%22b%22%0D%0A.png`,
      );
      expect(Buffer.from(await response.arrayBuffer()).toString("base64")).toBe(png.data);
      await server.run({ threadId: "t" });
      expect(server.model.requests[1].messages[0]).toEqual(message(png));

      await server.run({ threadId: "again", input: [message(png)] });
      if (kind === "postgres") expect((await dump()).match(/picture bytes/g)).toHaveLength(1);
      await server.request("DELETE", "/v1/threads/t");
      expect((await server.request("GET", `/v1/files/${file.id}`)).status).toBe(404);
      await server.run({ threadId: "again" });
      expect(server.model.requests.at(-1).messages[0]).toEqual(message(png));
    });
  });

  test("replace rewinds a thread, and the runs that it replaces keep their ids", async () => {
    const server = await serveScript(echo, {}, { store: (await database()).open() });
    const runs = [];
    for (const input of ["one", "two", "three"]) runs.push((await server.run({ threadId: "t", input })).body);
    const { body: edit } = await server.run({ replace: runs[1].id, input: "2" });

    expect(server.model.requests.at(-1).messages.map(({ content }) => content)).toEqual(["one", "You said one", "2"]);
    expect(texts((await server.get("/v1/threads/t/items")).data)).toEqual(["one", "You said one", "2", "You said 2"]);
    expect(await server.get(`/v1/runs/${runs[2].id}`)).toEqual({ ...runs[2], replacedBy: edit.id });
    expect((await server.run({ replace: runs[2].id })).status).toBe(404);
    expect((await server.run({ replace: runs[0].id, threadId: "other" })).status).toBe(404);
  });

  test("a history that is sent again reads back whole, at any page size, and the thread goes on from it", async () => {
    const server = await serveScript(() => "ok", {}, { store: (await database()).open() });
    const input = Array.from({ length: 23 }, (_, i) => ({ role: i % 2 ? "assistant" : "user", content: `m${i}` }));
    const { body } = await server.run({ threadId: "t", input });
    expect((await server.get(`/v1/runs/${body.id}`)).items).toEqual(body.items);
    const paged = [];
    for (let cursor = "0", limit = 1; cursor; limit = (limit % 7) + 2) {
      const { data, nextCursor } = await server.get(`/v1/threads/t/items?limit=${limit}&cursor=${cursor}`);
      expect(data.length).toBeLessThanOrEqual(limit);
      paged.push(...data);
      cursor = nextCursor;
    }
    expect(paged).toEqual(body.items);
    await server.run({ threadId: "t" });
    expect(server.model.requests[1].messages.slice(0, 23)).toEqual(input);
  });

  test("a blocking job stores nothing that afterAnswer has not accepted, and tells afterRun its output", async () => {
    const { open, dump } = await database();
    const ends = [];
    const hook = {
      name: "judge",
      afterAnswer: ({ output }) => (output.includes("BAD") ? { block: "no" } : undefined),
      afterRun: ({ status, output, object }) => ends.push({ status, output, object }),
    };
    const agent = { modes: ["blocking"], output: z.object({ word: z.string() }), hooks: [hook] };
    const server = await serveScript(
      ({ messages }) => JSON.stringify({ word: messages[0].content.toUpperCase() }),
      agent,
      { store: open() },
    );
    expect((await server.run({ background: true })).body.error.message).toContain('send mode: "blocking"');
    for (const [input, status] of [
      ["bad", "blocked"],
      ["good", "completed"],
    ]) {
      const started = await server.run({ input, background: true, mode: "blocking" });
      expect(started.status).toBe(202);
      await expect.poll(async () => (await server.get(`/v1/runs/${started.body.id}`)).status, PATIENT).toBe(status);
    }
    expect(ends).toEqual([
      { status: "blocked", output: "" },
      { status: "completed", output: '{"word":"GOOD"}', object: { word: "GOOD" } },
    ]);
    expect(JSON.stringify(await server.get("/v1/runs")) + (await dump())).not.toContain("BAD");
  });
});

describe("a client tool", () => {
  test.each([
    ["blocks", { beforeTool: () => ({ block: "no" }) }, "blocked"],
    ["suppresses", { events: ["tool.request"], onEvent: () => null }, "denied"],
  ])("that a hook %s never reaches the client", async (_, points, status) => {
    const { of, terminal } = await (
      await serveScript(callThenAnswer("locate"), { tools: { locate }, hooks: [{ name: "h", ...points }] })
    ).stream();
    expect([of("tool.request"), of("tool.result")[0].status, terminal.status]).toEqual([[], status, "completed"]);
  });

  test("that needs approval is requested only after it", async () => {
    const hooks = [{ name: "ask", beforeTool: () => ({ ask: "?" }) }];
    const server = await serveScript(callThenAnswer("locate"), { tools: { locate }, hooks });
    const { of, runId } = await server.stream();
    const [{ approvalId, callId }] = of("approval.request");
    const results = [{ callId, output: "Paris" }];
    expect([of("tool.request"), (await server.post(`/v1/runs/${runId}/results`, { results })).status]).toEqual([
      [],
      404,
    ]);
    expect((await server.decide(runId, approvalId)).body).toMatchObject({ approvals: [], toolRequests: [{ callId }] });
    const rest = await server.request(
      "POST",
      `/v1/runs/${runId}/results`,
      { results },
      { accept: "text/event-stream" },
    );
    expect((await readStream(rest)).text).toBe("Done.");
  });

  test("that the request brings is checked against its schema", async () => {
    const server = await serveScript([calling("theirs", { n: "x" }), calling("theirs", { n: 1 })], {
      accepts: ["tools"],
    });
    const { body } = await server.run({
      tools: [{ name: "theirs", parameters: { type: "object", properties: { n: { type: "number" } } } }],
    });
    expect(body.items[2].output).toMatch(/^Invalid input: n: /);
    expect(body.toolRequests).toMatchObject([{ name: "theirs", input: { n: 1 } }]);
  });

  test("whose result never comes is cancelled, with no model call", async () => {
    const server = await serveScript([calling("locate")], { tools: { locate } }, { limits: { approvalMs: 1 } });
    const { body } = await server.run();
    await expect.poll(async () => (await server.get(`/v1/runs/${body.id}`)).status, PATIENT).toBe("cancelled");
    expect(server.model.requests).toHaveLength(1);
  });

  test("of a sub-agent is denied", async () => {
    const helper = { model: scriptedModel(callThenAnswer("locate")), tools: { locate }, internal: true };
    const tools = { help: agentTool({ agent: "helper", description: "Help" }) };
    const server = await serveScript(callThenAnswer("help", { input: "go" }), { tools }, { agents: { helper } });
    expect((await server.run()).body.status).toBe("completed");
    expect(helper.model.requests[1].messages.at(-1).status).toBe("denied");
  });
});

describe("a file", () => {
  const withFile = (mediaType: string, bytes: Buffer | string) => ({
    threadId: "t",
    input: [{ role: "user", content: "Look", files: [{ mediaType, data: Buffer.from(bytes).toString("base64") }] }],
  });
  const text = `Café ${KEY}\r\n`;

  test.each([
    ["UTF-8", "text/plain", Buffer.from(text)],
    ["UTF-8 with a BOM", "Text/CSV; charset=utf-8", Buffer.from(`\ufeff${text}`)],
    ["UTF-16", "text/plain", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["UTF-16 with no BOM", "application/json", Buffer.from(text, "utf16le")],
    ["big-endian UTF-16", "text/plain", Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
    ["Latin-1", "text/plain; charset=windows-1252", Buffer.from(text, "latin1")],
    ["UTF-8 with a BOM and another charset", "text/plain; charset=windows-1252", Buffer.from(`\ufeff${text}`)],
    ["UTF-16 with an unknown charset", "text/plain; charset=x", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["no known type", "application/octet-stream", Buffer.from(text)],
  ])("of text in %s passes the filters", async (_, mediaType, bytes) => {
    const server = await serveScript(["ok"], { accepts: ["files"], hooks: [redact()] });
    const { body } = await server.run(withFile(mediaType, bytes));
    expect(await (await server.request("GET", `/v1/files/${body.items[0].files[0].id}`)).text()).toBe(
      "Café [REDACTED]\r\n",
    );
    expect(Buffer.from(server.model.requests[0].messages[0].files[0].data, "base64").toString()).toBe(text);
  });

  test.each([
    ["windows-1252", "ï»", Buffer.from("ï»", "latin1")],
    ["shift_jis", "a日本", Buffer.from([0x61, 0x93, 0xfa, 0x96, 0x7b])],
    ["utf-16", "abc😀", Buffer.from("abc😀", "utf16le")],
  ])("of long text in %s loses no character where it is sliced", async (charset, unit, bytes) => {
    const server = await serveScript(["ok"], { accepts: ["files"] });
    await server.run(withFile(`text/plain; charset=${charset}`, Buffer.alloc(bytes.length * 250_000, bytes)));
    const read = Buffer.from(server.model.requests[0].messages[0].files[0].data, "base64").toString();
    expect(read === unit.repeat(250_000)).toBe(true);
  });

  test.each([
    ["application/zip", "must be an image, a PDF or text"],
    ["application/pdf", "cannot take a file of type application/pdf"],
    ["text/plain", "not UTF-8 or UTF-16"],
  ])("of type %s that cannot be taken is refused, and nothing is stored", async (mediaType, said) => {
    const model = { ...scriptedModel([]), takesFile: (type) => type !== "application/pdf" };
    const server = await serveScript([], { model, accepts: ["files"] });
    const { status, body } = await server.run(withFile(mediaType, Buffer.from([0x80, 0x81, 0x82])));
    expect([status, body.error.message]).toEqual([400, expect.stringContaining(said)]);
    expect((await server.get("/v1/threads")).data).toEqual([]);
  });

  test.each([
    ["the provider rejects", [], "failed"],
    ["a mask blocks", [mask()], "blocked"],
  ])("that %s ends its own run, and no later one", async (_, hooks, status) => {
    const script = ({ messages }) => {
      if (messages.some(({ files }) => files?.length))
        throw new ModelError("the provider answered 400", "bad image", "rejected");
      return "ok";
    };
    const server = await serveScript(script, { accepts: ["files"], hooks });
    const { body } = await server.run(withFile("image/png", "corrupt"));
    expect((body.run ?? body).status).toBe(status);
    for (const _ of [1, 2]) expect((await server.run({ threadId: "t" })).body.output).toBe("ok");
    expect(server.model.requests.at(-1).messages[0].content).toBe("Look\n[A file was left out: image/png]");
  });

  test("may make a body larger only for an agent that accepts files", async () => {
    const config = { agents: { plain: { model: scriptedModel([]) } }, limits: { bodyBytes: 500, fileBodyBytes: 5000 } };
    const server = await serveScript(["ok"], { accepts: ["files"] }, config);
    const send = async (agent, size) =>
      (await server.run({ agent, ...withFile("image/png", "x".repeat(size)) })).status;
    expect([await send("main", 1000), await send("plain", 1000), await send("main", 5000)]).toEqual([200, 413, 413]);
  });
});

describe("typed output", () => {
  const output = z.object({ ref: z.number(), note: z.string().default("none") });

  test("comes with tools, and is the same in the events and on the run", async () => {
    const script = [{ text: "Let me look.", ...calling("act") }, ['```json\n{"ref"', ": 7}\n```"]];
    const server = await serveScript(script, { output, tools: { act: spyTool() } });
    const { of, text, runId } = await server.stream();
    const answer = { output: text, object: { ref: 7, note: "none" } };
    expect(JSON.parse(text)).toEqual(answer.object);
    expect([...of("output.ready"), ...of("run.complete"), await server.get(`/v1/runs/${runId}`)]).toMatchObject([
      answer,
      answer,
      answer,
    ]);
    expect(server.model.requests[0].output.schema.required).toEqual(["ref"]);
  });

  test("goes back twice, unpublished, and then fails the run", async () => {
    const server = await serveScript(["WRONG", '{"ref":"WRONG"}', '{"ref":1}', "a", "b", "c"], { output });
    const { raw, text } = await server.stream();
    expect([raw.includes("WRONG"), text]).toEqual([false, '{"ref":1,"note":"none"}']);
    expect(server.model.requests[2].messages.at(-1).content).toContain("ref: Invalid input");
    expect((await server.stream()).terminal.code).toBe("invalid_output");
    expect(server.model.requests).toHaveLength(6);
  });

  test("is filtered decoded, and stays JSON", async () => {
    const said = `{"ref":4111111111111111,"note":"${KEY.replace("g", "\\u0067")}"}`;
    const { body } = await (
      await serveScript([said], { output, hooks: [redact({ presets: ["secrets", "pii"] })] })
    ).run();
    expect([JSON.parse(body.output), body.object]).toEqual(
      [1, 2].map(() => ({ ref: "[REDACTED]", note: "[REDACTED]" })),
    );
  });

  test("follows a hook that rewrites only the text, and is never published as what is not JSON", async () => {
    const rewriting = (type: string, field: string, to: string) =>
      serveScript(['{"ref":1,"note":"private"}'], {
        output,
        hooks: [
          {
            name: "h",
            events: [type],
            onEvent: (event) => ({ ...event, [field]: event[field].replace("private", to) }),
          },
        ],
      }).then((server) => server.stream());
    expect((await rewriting("output.ready", "output", "hidden")).of("run.complete")[0].object.note).toBe("hidden");
    const { terminal, text } = await rewriting("text.delta", "text", '"');
    expect([terminal.code, text]).toEqual(["run_event_hook_error", ""]);
  });

  test("holds a hook's answer to the schema too", async () => {
    const server = await serveScript([], {
      output,
      hooks: [{ name: "h", beforeRun: ({ input }) => ({ respond: input[0].content }) }],
    });
    expect((await server.run({ input: '{"ref":2}' })).body.object).toEqual({ ref: 2, note: "none" });
    expect((await server.run({ input: "closed" })).body.error.code).toBe("invalid_output");
  });

  test("fits a caller's schema", async () => {
    const server = await serveScript(["[1]", '["a"]'], { accepts: ["output"] });
    expect(
      (await server.run({ output: { schema: { type: "array", items: { type: "string" } } } })).body.object,
    ).toEqual(["a"]);
  });
});

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { type Hook, redact, type ToolCall } from "hookline";
import { mcpTools } from "hookline/mcp";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { agent, expectGone, pidIn, scratch } from "./harness.ts";

afterEach(() => void vi.unstubAllEnvs());

const command = process.execPath;
const REFERENCE = { command, args: [resolve("node_modules/@modelcontextprotocol/server-everything/dist/index.js")] };
const UNRULY = { command, args: [resolve("test/tools/mcp-server.ts")] };
const named = (...names: string[]) => names.map((name) => ({ name }));

describe("mcpTools with the reference server", () => {
  test("its tools pass the same hooks as any other", async () => {
    const tools = await mcpTools({ ...REFERENCE, prefix: "ref_", include: ["echo", "get-sum"] });
    expect(Object.keys(tools)).toEqual(["ref_echo", "ref_get-sum"]);
    const hooks: Hook[] = [
      redact({ values: ["hunter2"] }),
      { name: "swap", match: "ref_echo", transformToolInput: () => ({ input: { message: "is hunter2" } }) },
      { name: "no-sums", match: "ref_get-sum", beforeTool: () => ({ block: "no sums" }) },
    ];
    const calls = [
      { name: "ref_echo", input: { message: "hi" } },
      { name: "ref_get-sum", input: { a: 1, b: 2 } },
      { name: "ref_get-sum", input: { a: "one", b: 2 } },
    ];
    const app = await agent({ tools, calls, hooks });
    expect(await app.results()).toMatchObject([
      { status: "ok", output: "Echo: is [REDACTED]" },
      { status: "blocked" },
      { status: "error", output: expect.stringMatching(/Invalid input.*a must be number/) },
    ]);
    expect(app.model.requests[0]!.tools[1]!.parameters).toMatchObject({ required: ["a", "b"] });
  });

  test("gives structured content as JSON, binary data to hooks alone, and the server none of our keys", async () => {
    vi.stubEnv("OPENAI_API_KEY", "server-only");
    const tools = await mcpTools({ ...REFERENCE, env: { GIVEN: "to-it" }, exclude: ["echo"] });
    const afterTool = vi.fn();
    const calls = [
      { name: "get-structured-content", input: { location: "Chicago" } },
      ...named("get-tiny-image", "get-env"),
    ];
    const [weather, image, env] = await (await agent({ tools, calls, hooks: [{ name: "see", afterTool }] })).results();

    expect(tools).not.toHaveProperty("echo");
    expect(weather.output).toMatchObject({ temperature: expect.any(Number) });
    expect(image.output).toContainEqual({ type: "image", mimeType: "image/png" });
    expect(afterTool.mock.calls[1]![1].metadata.mcp_result.content[1].data).toMatch(/^iVBOR/);
    expect(env.output).toContain("to-it");
    expect(env.output).not.toContain("server-only");
  });

  test("an image reaches the model within its run, and is never published", async () => {
    const app = await agent({ tools: await mcpTools(REFERENCE), calls: named("get-tiny-image") });
    const stream = await (await app.request("POST", "/v1/runs/stream", { input: "go" })).text();
    expect(app.model.requests[1]!.messages.at(-1)).toMatchObject({
      files: [{ mediaType: "image/png", data: expect.stringMatching(/^iVBOR/) }],
    });
    const threadId = /"threadId":"([^"]+)"/.exec(stream)![1];
    const items = await (await app.request("GET", `/v1/threads/${threadId}/items`)).text();
    await app.run({ threadId });
    const later = JSON.stringify(app.model.requests[2]!.messages);
    for (const text of [stream, items, later]) expect(text).toContain("image/png");
    expect(stream + items + later + app.logged()).not.toContain("iVBOR");
  });
});

describe("mcpTools with a server that misbehaves", () => {
  test("reads every page, mends names, and keeps what the server says out of the log", async () => {
    const app = await agent({ tools: await mcpTools(UNRULY), calls: named("files_read_all", "throw", "refuse") });
    expect(await app.results()).toMatchObject([
      { status: "ok", output: "files.read/all" },
      { status: "error", output: expect.stringContaining("private") },
      { status: "error", output: "private" },
    ]);
    expect(app.logged()).toContain("The MCP call failed");
    expect(app.logged()).not.toContain("private");
  });

  test.each(["end", "refused"])(
    "one that means the end by an empty cursor has each tool once (%s)",
    async (EMPTY_CURSOR) => {
      const tools = await mcpTools({ ...UNRULY, env: { EMPTY_CURSOR } });
      await tools.pid!.close?.();
      expect(Object.keys(tools)).toHaveLength(8);
    },
  );

  test("a tool's annotations reach every tool point, after a pause too", async () => {
    const seen: unknown[] = [];
    const see = (call?: ToolCall) => void seen.push(call?.annotations);
    const hooks: Hook[] = [
      { name: "see", transformToolInput: see, beforeTool: see, afterTool: see, onError: ({ call }) => see(call) },
      { name: "ask", beforeTool: ({ annotations }) => (annotations?.destructiveHint ? { ask: "Sure?" } : undefined) },
    ];
    const app = await agent({ tools: await mcpTools(UNRULY), calls: named("pid", "throw"), hooks });
    const { id, approvals } = await app.run();
    await app.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
    await vi.waitFor(() => expect(seen).toEqual([...Array(3), ...Array(5).fill({ destructiveHint: true })]), 10_000);
  });

  test("an image is shown as what its bytes are", async () => {
    const [png, heic] = [btoa("\x89PNG\r\n\x1a\n\0\0\0\r"), btoa("\0\0\0\x18ftypheic")];
    const content = [
      { type: "image", mimeType: "image/jpeg", data: png },
      { type: "resource", resource: { uri: "file:///a", blob: png } },
      { type: "image", mimeType: "image/png", data: heic },
    ];
    const app = await agent({
      tools: await mcpTools(UNRULY),
      calls: [{ name: "pair", input: { result: { content, structuredContent: {} } } }],
    });
    await app.run();
    const files = app.model.requests[1]!.messages.at(-1)!.files;
    expect(files?.map(({ mediaType }) => mediaType)).toEqual(["image/png", "image/png", "image/heic"]);
  });

  test("the server's standard error is not ours", () => {
    const program = `const { pid } = await (await import("./src/mcp.ts")).mcpTools(${JSON.stringify(UNRULY)});
      console.log(await pid.run({}, {})); await pid.close();`;
    expect(spawnSync(command, ["-e", program], { encoding: "utf8" })).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/^\d+\n$/),
      stderr: "",
    });
  });

  test("one that dies gives an error and is started again, and shutdown ends it", async () => {
    const app = await agent({ tools: await mcpTools(UNRULY), calls: named("pid", "die", "pid") });
    const [first, died, second] = await app.results();
    expect([first.status, died.status, second.status]).toEqual(["ok", "error", "ok"]);
    expect(second.output).not.toBe(first.output);
    await app.close();
    await expectGone(Number(second.output));
  });

  test("checks input and output by JSON Schema 2020-12, and gives text beside structured content", async () => {
    const text = (text: string) => [{ type: "text", text }];
    const calls = [
      { pair: ["a", 1] },
      { pair: ["a", "b"] },
      { result: { content: [], structuredContent: { pair: [1] } } },
      { result: { content: text("No such city"), structuredContent: {}, isError: true } },
      { result: { content: text("Stale"), structuredContent: { content: 1 } } },
      { result: { content: text('{ "a": 1 }'), structuredContent: { a: 1 } } },
      { day: "soon" },
      { result: { content: [], structuredContent: { day: "soon" } } },
    ].map((input) => ({ name: "pair", input }));
    const results = await (await agent({ tools: await mcpTools(UNRULY), calls })).results();
    expect(results.map(({ status, output }) => [status, output])).toEqual([
      ["ok", { pair: ["a", 1] }],
      ["error", "Invalid input: pair[1] must be number"],
      ["error", expect.stringContaining("pair[0] must be string")],
      ["error", { content: "No such city" }],
      ["ok", { content: 1, _content: "Stale" }],
      ["ok", { a: 1 }],
      ["error", "Invalid input: day must have the format date"],
      ["ok", { day: "soon" }],
    ]);
  });

  test("compares with its structured content only the texts that are long enough to repeat it", async () => {
    const structuredContent = { list: Array(3000).fill(1e20) };
    const repeats = [JSON.stringify(structuredContent), `[${Array(3000).fill("1e20")}]`];
    const content = [...Array(100).fill("{ }"), ...repeats].map((text) => ({ type: "text", text }));
    const calls = [{ name: "pair", input: { result: { content, structuredContent } } }];
    const app = await agent({ tools: await mcpTools(UNRULY), calls });
    const parse = vi.spyOn(JSON, "parse");
    const [{ output }] = await app.results();
    const parsed = parse.mock.calls.map(([text]) => text);
    parse.mockRestore();
    expect(output).toEqual({ ...structuredContent, content: Array(100).fill("{ }").join("\n") });
    expect(parsed.includes("{ }")).toBe(false);
  });

  test.each([
    ["freeze", "is replaced", false],
    ["hang", "still answers pings and is kept", true],
  ])("after %s times out, the server %s", { timeout: 30_000 }, async (name, _, kept) => {
    const tools = await mcpTools({ ...UNRULY, cwd: scratch() });
    tools[name]!.timeoutMs = kept ? 3000 : 200;
    const app = await agent({ tools, calls: named("pid", name, "pid") });
    const [first, stuck, second] = await app.results();
    expect([stuck.status, second.status, second.output === first.output]).toEqual(["error", "ok", kept]);
    await app.close();
    await expectGone(Number(first.output));
  });

  test.each([
    [404, "Not found", 4],
    [400, "Bad Request: No valid session ID provided", 4],
    [500, "The session store is down", 0],
  ])("after HTTP %i, only calls that never ran are sent again", async (status, refusal, runs) => {
    const seen = { sessions: 0, runs: 0 };
    let live = "";
    const server = Bun.serve({
      hostname: "127.0.0.1",
      port: 0,
      async fetch(request) {
        if (request.method !== "POST") return new Response(null, { status: 405 });
        const { id, method, params } = await request.json();
        if (method === "initialize") live = `${++seen.sessions}`;
        else if (request.headers.get("mcp-session-id") !== live) return new Response(refusal, { status });
        if (id === undefined) return new Response(null, { status: 202 });
        if (method === "tools/call") seen.runs++;
        const result = {
          initialize: { ...params, serverInfo: { name: "forgetful", version: "1" } },
          "tools/list": { tools: [{ name: "count", inputSchema: { type: "object" } }] },
          "tools/call": { content: [] },
        }[method as string];
        return Response.json({ jsonrpc: "2.0", id, result: result ?? {} }, { headers: { "mcp-session-id": live } });
      },
    });
    onTestFinished(() => server.stop(true));
    const { count } = await mcpTools({ url: server.url.href });
    live = "expired";
    const calls = await Promise.allSettled([1, 2, 3, 4].map(() => count!.run({}, {} as never)));
    await count!.close?.();
    expect(calls.filter((call) => call.status === "fulfilled")).toHaveLength(runs);
    expect(seen).toEqual({ sessions: runs > 0 ? 2 : 1, runs });
  });

  test("a cancel reaches the server", async () => {
    const cwd = scratch();
    const app = await agent({ tools: await mcpTools({ ...UNRULY, cwd }), calls: named("hang") });
    const { id } = await app.run({ background: true });
    await pidIn(cwd);
    await app.post(`/v1/runs/${id}/cancel`);
    await vi.waitFor(() => expect(existsSync(join(cwd, "cancelled"))).toBe(true), 10_000);
  });

  test("over HTTP it sends its headers, notices a death mid-call, and connects again", async () => {
    async function start(port: number) {
      const child = spawn(command, [...UNRULY.args, `${port}`], { stdio: ["ignore", "pipe", "ignore"] });
      onTestFinished(() => void child.kill());
      return Number(`${await once(child.stdout, "data")}`);
    }
    const port = await start(0);
    const url = `http://127.0.0.1:${port}/mcp?key=private`;
    await expect(mcpTools({ url })).rejects.toThrow(
      /^mcpTools\(\) for http:[/\d.:]+ could not list its tools \(HTTP 401\)$/,
    );

    const restart: Hook = { name: "restart", match: "die", afterTool: async () => void (await start(port)) };
    const tools = await mcpTools({ url, headers: { "x-key": "open" } });
    const results = await (await agent({ tools, calls: named("pid", "die", "pid"), hooks: [restart] })).results();
    expect(results.map(({ status }) => status)).toEqual(["ok", "error", "ok"]);
  });

  test.each<[object, RegExp]>([
    [{ command: "/missing/server" }, /\/missing\/server.*ENOENT/],
    [{ command: "true" }, /could not list its tools/],
    [{ ...UNRULY, exclude: ["dye"] }, /did you mean "die"/],
    [{ ...UNRULY, url: "http://localhost" }, /unknown key "command"/],
    [{}, /command: Must be the program to start/],
  ])("a mistake stops startup (%#)", async (options, message) => {
    await expect(mcpTools(options as never)).rejects.toThrow(message);
  });
});

describe("mcpTools with a server that speaks only revision 2026-07-28", () => {
  const script = resolve("test/tools/mcp-stateless-server.ts");

  async function optionsFor(transport: string, cwd: string) {
    if (transport === "stdio") return { command, args: [script], cwd };
    const child = spawn(command, [script, transport], { cwd, stdio: ["ignore", "pipe", "ignore"] });
    onTestFinished(() => void child.kill());
    return {
      url: `http://127.0.0.1:${Number(`${await once(child.stdout, "data")}`)}/mcp`,
      headers: { "x-key": "open" },
    };
  }

  test.each(["stdio", "json", "sse"])("calls its tools and cancels them, over %s", async (transport) => {
    const cwd = scratch();
    const regions = ["eu", " Zürich"].map((region) => ({ name: "where", input: { region } }));
    const tools = await mcpTools(await optionsFor(transport, cwd));
    const app = await agent({ tools, calls: [...regions, ...named("list", "later", "hang")] });
    const { id } = await app.run({ background: true });
    await pidIn(cwd);
    const results = app.model.requests.at(-1)!.messages.filter(({ role }) => role === "tool");
    expect(results).toMatchObject(["eu", " Zürich", [1, 2], "now"].map((output) => ({ status: "ok", output })));
    await app.post(`/v1/runs/${id}/cancel`);
    await vi.waitFor(() => expect(existsSync(join(cwd, "cancelled"))).toBe(true), 10_000);
  });

  test.each([
    ["stdio", "ok"],
    ["sse", "error"],
  ])("its death over %s is an error, and only one that hookline started comes back", async (transport, status) => {
    const tools = await mcpTools(await optionsFor(transport, scratch()));
    const results = await (await agent({ tools, calls: named("die", "list") })).results();
    expect(results).toMatchObject([{ status: "error" }, { status }]);
  });
});

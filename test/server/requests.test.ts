import { Hono } from "hono";
import { describe, expect, test } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { stallingModel } from "../support/tools.ts";

const echo = ({ messages }) => messages.at(-1).content;

describe("a request body", () => {
  const json = '{\r\n  "input": "héllo"\r\n}\r\n';

  test.each([
    ["as a form, which is what curl -d says", json, "application/x-www-form-urlencoded"],
    ["with a BOM", `\ufeff${json}`, "text/plain"],
    ["in UTF-16", Buffer.from(`\ufeff${json}`, "utf16le"), "application/json"],
    ["in big-endian UTF-16", Buffer.from(`\ufeff${json}`, "utf16le").swap16(), "application/json; charset=utf-16"],
    ["with two content types", json, "application/json, text/plain"],
    ["as multipart", json, "multipart/form-data"],
    ["large, with a BOM", `\ufeff${" ".repeat(300_000)}${json}`, "text/plain"],
    ["in chunks", new Blob([json]).stream(), ""],
  ])("is read as JSON when sent %s", async (_, body, type) => {
    const { url } = await serveScript(echo);
    const response = await fetch(`${url}/v1/runs`, { method: "POST", body, headers: { "content-type": type } });
    expect((await response.json()).output).toBe("héllo");
  });

  test.each([
    ["", "empty"],
    ["{input: 1}", "not valid JSON"],
    ["[]", "expected object"],
    ["{}", "input: Must be a string"],
    ['{"input":""}', "input: "],
    ['{"input":[{"role":"system","content":"x"}]}', "input[0].role: "],
    ['{"input":"x","threadId":"a b","metadata":[]}', /threadId: .*metadata: /],
    ['{"input":"x","thread_id":"t"}', 'thread_id: unknown key "thread_id"; did you mean "threadId"?'],
    [`{"input":"x","metadata":{"a":${"[".repeat(63)}${"]".repeat(63)}}}`, "deeper than 64"],
    [`${"[".repeat(200_000)}${"]".repeat(200_000)}`, "deeper than 64"],
    [`{"input":"x","metadata":{"a":[${"0,".repeat(200_000)}]}}`, "not valid JSON"],
    [" ".repeat(300_000), "empty"],
  ])("that is wrong gets 400 naming the cause, and starts nothing: %#", async (body, message) => {
    const server = await serveScript([]);
    const error = {
      code: "invalid_request",
      message: expect.stringMatching(message instanceof RegExp ? message : RegExp.escape(message)),
    };
    expect(await server.post("/v1/runs/stream", body)).toMatchObject({ status: 400, body: { error } });
    expect((await server.get("/v1/runs")).data).toEqual([]);
  });

  test("leaves hooks the request's own headers", async () => {
    const beforeInbound = (_, { headers }) => ({ request: { input: headers.get("content-type") } });
    const server = await serveScript(echo, { hooks: [{ name: "look", beforeInbound }] });
    expect((await server.run({}, { "content-type": "text/plain" })).body.output).toBe("text/plain");
  });

  test("has the room of fileBodyBytes for files, and not for millions of values", async () => {
    const server = await serveScript(echo, { accepts: ["files"] });
    expect(await server.post("/v1/runs", `{"input":[${"0,".repeat(2 ** 21)}0]}`)).toMatchObject({
      status: 400,
      body: { error: { code: "invalid_request", message: "the body has more than 2097152 JSON values" } },
    });
  });

  test("may have 600,000 keys in one object, and a call's wider arguments stay text", async () => {
    const server = await serveScript(["ok"], { accepts: ["files", "tools"] });
    const wide = (width: number) => `{${Array.from({ length: width }, (_, i) => `"${i}":0`)}}`;
    const refusalOf = async (width: number) => (await server.post("/v1/runs", `{"input":${wide(width)}}`)).body.error;
    expect((await refusalOf(600_000)).message).toMatch(/^input: /);
    expect((await refusalOf(600_001)).message).toBe("an object in the body has more than 600000 keys");

    const input = [
      { type: "function_call", call_id: "c", name: "f", arguments: wide(600_001) },
      { type: "function_call_output", call_id: "c", output: "" },
    ];
    await server.post("/v1/responses", { model: "main", input });
    expect(typeof server.model.requests[0].messages[0].toolCalls[0].input).toBe("string");
  });

  test("that is not UTF-8 is refused rather than mangled", async () => {
    const { url } = await serveScript(echo);
    const response = await fetch(`${url}/v1/runs`, { method: "POST", body: Buffer.from(json, "latin1") });
    expect((await response.json()).error.message).toContain("UTF-8");
  });

  test.each(["with a length", "in chunks"])("over bodyBytes, %s, gets 413", async (how) => {
    const { url } = await serveScript(echo, {}, { limits: { bodyBytes: 100 } });
    const send = (length: number) => {
      const text = JSON.stringify({ input: "x".repeat(length - 12) });
      const chunked = new ReadableStream({ start: (c) => void [c.enqueue(Buffer.from(text)), c.close()] });
      return fetch(`${url}/v1/runs`, { method: "POST", body: how === "in chunks" ? chunked : text });
    };
    expect((await send(100)).status).toBe(200);
    const over = await send(101);
    expect([over.status, (await over.json()).error.code]).toEqual([413, "too_large"]);
  });
});

describe("x-hookline-ignored", () => {
  const ignored = async (pending) => {
    const { status, headers } = await pending;
    return [status, headers.get("x-hookline-ignored")];
  };

  test("names a query parameter that a route does not know, on every route", async () => {
    const server = await serveScript(echo);
    const routes = server.app.app.routes.filter(({ method }) => method !== "ALL");
    for (const route of new Set(routes.map(({ method, path }) => `${method} ${path.replace(/:\w+/g, "x")}`))) {
      const [method, path] = route.split(" ");
      const [status] = await ignored(server.request(method, path));
      expect(await ignored(server.request(method, `${path}?stauts=1&beta`)), route).toEqual([status, "stauts, beta"]);
    }
  });

  test("does not name what a route knows, but for a repeat, which does not count", async () => {
    const server = await serveScript(echo);
    await Promise.all([server.run(), server.run()]);
    expect(await ignored(server.request("GET", "/v1/runs?limit=1&status=completed"))).toEqual([200, null]);
    expect(await ignored(server.request("GET", "/v1/runs?limit=1&limit=x"))).toEqual([200, "limit[1]"]);
    expect((await server.get("/v1/runs?limit=1&limit=x")).data).toHaveLength(1);
  });

  test("names them beside a stream's ignored fields", async () => {
    const server = await serveScript(echo);
    const body = { messages: [{ role: "user", content: "hi" }], temperature: 1, stream: true };
    expect(await ignored(server.request("POST", "/v1/chat/completions?v=1", body))).toEqual([200, "temperature, v"]);
  });

  test("keeps a name as text, and stays short", async () => {
    const server = await serveScript(echo);
    const names = (query: string) => ignored(server.request("GET", `/healthz?${query}`));
    expect(await names("a%0D%0Ab:c=1&é,😀&%ff&__proto__=1")).toEqual([
      200,
      "a%0D%0Ab%3Ac, %C3%A9%2C%F0%9F%98%80, %25ff, __proto__",
    ]);
    const [, many] = await names(Array.from({ length: 50 }, (_, i) => `${i}${"x".repeat(100)}`).join("&"));
    expect(many).toMatch(/^(\d+x{62,63}\.\.\., ){20}and 30 more$/);
  });
});

test("the agent may be left out only when there is one, and an unknown one is 404", async () => {
  const server = await serveScript(echo, {}, { agents: { other: { model: stallingModel().model } } });
  expect(await server.run()).toMatchObject({
    status: 400,
    body: { error: { message: expect.stringContaining("main, other") } },
  });
  expect(await server.run({ agent: "mian" })).toMatchObject({
    status: 404,
    body: { error: { message: expect.stringContaining('"main"') } },
  });
  expect((await server.run({ agent: "constructor" })).status).toBe(404);
  for (const path of ["/nowhere", "/v1/runs/%00", "/v1/threads/none/items"])
    expect((await server.get(path)).error.code).toBe("not_found");
});

test("runs, threads and items are listed in pages, and runs by filter", async () => {
  const server = await serveScript((request) => (echo(request) === "3" ? { error: "no" } : "ok"));
  const ids = [];
  for (const n of [1, 2, 3, 4, 5])
    ids.unshift((await server.stream({ input: `${n}`, threadId: n % 2 ? "odd" : "even" })).runId);
  const all = async (path: string, cursor = "") => {
    const { data, nextCursor } = await server.get(`${path}limit=2${cursor}`);
    expect(data.length).toBeLessThanOrEqual(2);
    return nextCursor ? [...data, ...(await all(path, `&cursor=${nextCursor}`))] : data;
  };
  const runs = await all("/v1/runs?");
  expect(runs.map(({ id }) => id)).toEqual(ids);
  expect(runs[0]).not.toHaveProperty("items");
  expect((await all("/v1/runs?threadId=odd&status=completed&agent=main&")).map(({ id }) => id)).toEqual([
    ids[0],
    ids[4],
  ]);
  expect((await all("/v1/threads?")).map(({ id }) => id).sort()).toEqual(["even", "odd"]);
  expect((await all("/v1/threads/odd/items?")).map(({ text }) => text)).toEqual(["1", "ok", "3", "5", "ok"]);
  for (const query of ["limit=0", "cursor=x", "status=done"]) {
    expect((await server.get(`/v1/runs?${query}`)).error).toMatchObject({
      code: "invalid_request",
      details: { fields: [{ path: query.split("=")[0] }] },
    });
  }

  expect((await server.request("DELETE", "/v1/threads/odd")).status).toBe(204);
  expect((await server.request("DELETE", "/v1/threads/odd")).status).toBe(404);
  expect((await all("/v1/runs?")).map(({ threadId }) => threadId)).toEqual(["even", "even"]);
});

describe("limits", () => {
  test("activeRuns gives 503 until a run ends, however many requests come at once", async () => {
    const { model, release } = stallingModel();
    const server = await serve({ agents: { main: { model } }, limits: { activeRuns: 2 } });
    const answers = await Promise.all([1, 2, 3, 4].map(() => server.run({ background: true })));
    expect(answers.map(({ status }) => status).sort()).toEqual([202, 202, 503, 503]);
    const refused = answers.find(({ status }) => status === 503);
    expect([refused.body.error.code, refused.headers.get("retry-after")]).toEqual(["overloaded", "1"]);
    release();
    await server.events(answers.find(({ status }) => status === 202).body.id);
    expect((await server.run()).status).toBe(200);
  });

  test("runsPerMinute is counted for each tenant", async () => {
    const server = await serveScript(echo, {}, { auth: { apiKeys: { a: "a", b: "b" } }, limits: { runsPerMinute: 2 } });
    const answers = [];
    for (const key of "aaab") answers.push(await server.as(key).run());
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 429, 200]);
    expect(answers[2].body.error.code).toBe("rate_limited");
    expect(Number(answers[2].headers.get("retry-after"))).toBeGreaterThan(30);
  });
});

test("a path below a route keeps its error form and its CORS headers", async () => {
  const server = await serveScript(echo, {}, { auth: { apiKeys: { k: "t" } }, cors: ["https://a.example"] });
  const errorAt = async (path: string) => Object.keys((await (await server.request("GET", path)).json()).error);
  expect(await errorAt("/v1/responses/resp_1")).toEqual(["code", "message"]);
  expect(await errorAt("/v1/messages/batches")).toContain("type");
  const missing = await server.request("GET", "/console/x", undefined, { origin: "https://a.example" });
  expect([missing.status, missing.headers.get("access-control-allow-origin")]).toEqual([404, "https://a.example"]);
});

test("mounted in another app, it guards its own routes and no others", async () => {
  const { app } = await serveScript(echo, {}, { auth: { apiKeys: { k: "t" } } });
  const host = new Hono()
    .route("/ai", app.app)
    .route("/", app.app)
    .get("/mine", (c) => c.text("mine"));
  const run = (headers = {}) => host.request("/ai/v1/runs", { method: "POST", body: '{"input":"hi"}', headers });
  expect((await (await run()).json()).error.code).toBe("unauthorized");
  expect((await (await run({ authorization: "Bearer k" })).json()).output).toBe("hi");
  expect(await (await host.request("/mine")).text()).toBe("mine");
});

test("a stream's headers name the run while a hook still holds its first event", async () => {
  const held = Promise.withResolvers<void>();
  const { url } = await serveScript(echo, { hooks: [{ name: "hold", onEvent: () => held.promise }] });
  const response = await fetch(`${url}/v1/runs/stream`, { method: "POST", body: '{"input":"hi"}' });
  expect(response.headers.get("x-run-id")).toMatch(/^run_/);
  held.resolve();
  expect(await response.text()).toContain('"status":"completed"');
});

test("the middleware of an app that it is mounted in sees a refusal, though a parameter was ignored", async () => {
  const { app } = (await serveScript([])).app;
  const errors: unknown[] = [];
  const host = new Hono().use((c, next) => next().then(() => void errors.push(c.error?.message))).route("/", app);
  const response = await host.request("/v1/runs/none?colour=red");
  expect([response.headers.get("x-hookline-ignored"), errors]).toEqual(["colour", ["no such run"]]);
});

test("a middleware that has read the body is named as the cause", async () => {
  const { app } = (await serveScript([])).app;
  const host = new Hono().use((c, next) => c.req.json().then(next)).route("/", app);
  const response = await host.request("/v1/runs", { method: "POST", body: '{"input":"hi"}' });
  expect([response.status, (await response.json()).error.message]).toEqual([
    500,
    expect.stringContaining("middleware"),
  ]);
});

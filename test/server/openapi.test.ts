import { readFileSync } from "node:fs";
import { Validator } from "@seriousme/openapi-schema-validator";
import Ajv from "ajv/dist/2020.js";
import { anthropic, demoModel, mask, memoryStore, redact } from "hookline";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import * as z from "zod";
import { FILES } from "../../scripts/openapi.ts";
import { EVENT_TYPES } from "../../src/schema/events.ts";
import { serve, serveScript } from "../support/app.ts";
import * as mock from "../support/provider.ts";
import { calling, spyTool, stallingModel } from "../support/tools.ts";

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8").replaceAll("\r\n", "\n");
const committed = read("openapi.yaml");
const document = parse(committed);
const operations = Object.entries(document.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ path, method: method.toUpperCase(), ...operation })),
);

/** The document lets responses grow. Here they may not, so that a field which it does not list is found. */
const closed = JSON.parse(JSON.stringify(document.components), (_, value) =>
  value?.type === "object" && value.properties ? { additionalProperties: false, ...value } : value,
);
const formats = { "date-time": (text: string) => new Date(text).toISOString() === text };
const [strict, lenient] = [closed, document.components].map((components) => {
  const ajv = new Ajv({ strict: false, formats }).addSchema({ components }, "api");
  const compiled = new Map();
  return (schema: object, value: unknown) => {
    const text = JSON.stringify(schema).replaceAll('"#/', '"api#/');
    const validate = compiled.get(text) ?? ajv.compile(JSON.parse(text));
    compiled.set(text, validate);
    return validate(value) ? "fits" : `${ajv.errorsText(validate.errors)} in ${JSON.stringify(value)}`;
  };
});
const resolve = (node) =>
  node?.$ref
    ? node.$ref
        .split("/")
        .slice(1)
        .reduce((at, key) => at[key], document)
    : node;

test.each(Object.keys(FILES))("%s is what the table of routes gives (if not: npm run openapi)", (path) => {
  expect(read(path) === FILES[path]).toBe(true);
});

test("the server serves openapi.yaml", async () => {
  const server = await serveScript([]);
  expect(await (await server.request("GET", "/openapi.yaml")).text()).toBe(committed);
  expect(await server.get("/openapi.json")).toEqual(document);
});

test("it is valid OpenAPI 3.1", async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(document))).toEqual({ valid: true });
  expect(validator.version).toBe("3.1");
  for (const { path, parameters = [] } of operations) {
    const declared = parameters.map(resolve).filter((parameter) => parameter.in === "path");
    expect(declared.map(({ name }) => `{${name}}`)).toEqual(path.match(/\{\w+}/g) ?? []);
  }
});

test("it has exactly the app's routes", async () => {
  const { app } = await serveScript([]);
  const routes = app.app.routes
    .filter(({ method }) => method !== "ALL")
    .map(({ method, path }) => `${method} ${path.replace(/:(\w+)/g, "{$1}").replace(/\/$/, "")}`);
  expect(new Set(operations.map(({ method, path }) => `${method} ${path}`))).toEqual(new Set(routes));
});

test("its examples fit their schemas", () => {
  const { schemas, responses } = document.components;
  const examples = [
    ...Object.entries(schemas).flatMap(([name, { examples = [] }]) =>
      examples.map((value) => [{ $ref: `#/components/schemas/${name}` }, value]),
    ),
    ...Object.values(responses).flatMap(
      ({
        content: {
          "application/json": { schema, examples },
        },
      }) => Object.values(examples).map(({ value }) => [schema, value]),
    ),
  ];
  expect(examples.length).toBeGreaterThan(45);
  for (const [schema, value] of examples) expect(lenient(schema, value)).toBe("fits");
  expect(lenient({ $ref: "#/components/schemas/Frame" }, { type: "text.delta", id: "b1" })).not.toBe("fits");
  expect(lenient({ $ref: "#/components/schemas/Frame" }, { type: "custom", name: "no data" })).not.toBe("fits");
});

test("it lists the stop reason of a message that ends at a stop sequence", async () => {
  const usage = { inputTokens: 1, outputTokens: 1 };
  async function* stream() {
    yield [
      { type: "text", text: "Hi." },
      { type: "finish", reason: "stop", usage, stopSequence: "END" },
    ];
  }
  const server = await serve({ agents: { main: { model: { name: "m", stream }, accepts: ["settings"] } } });
  const body = { model: "main", messages: [{ role: "user", content: "hi" }], max_tokens: 9, stop_sequences: ["END"] };
  const message = await (await server.request("POST", "/v1/messages", body)).json();
  expect(message.stop_reason).toBe("stop_sequence");
  expect(lenient({ $ref: "#/components/schemas/AnthropicMessage" }, message)).toBe("fits");
});

test("real responses and frames fit it, for every operation and every type of frame", async () => {
  const tools = {
    look: spyTool((_, ctx) => ctx.emit("note", 1).then(() => "seen")),
    pay: spyTool(),
    locate: { description: "", input: z.object({}) },
  };
  const replies = {
    look: { reasoning: "Hm.", ...calling("look") },
    pay: calling("pay"),
    locate: calling("locate"),
    fail: { error: "down" },
  };
  const guard = {
    name: "guard",
    beforeInbound: ({ input }) => (input === "refuse" ? { block: "no" } : undefined),
    beforeRun: ({ input }) => ({ block: { block: "no" }, crash: "nonsense" })[input.at(-1).content],
    beforeTool: ({ name }) => (name === "pay" ? { ask: "sure?" } : undefined),
  };
  const { baseUrl, close } = await mock.startProvider(() => mock.message([{ type: "text", text: "Hi." }]));
  onTestFinished(close);
  const server = await serveScript(
    ({ messages }) => replies[messages.at(-1).content] ?? "Done.",
    { tools, toolDeltas: true, compaction: { maxTokens: 1, keepLast: 1 } },
    {
      hooks: [guard],
      auth: { apiKeys: { key: "acme" } },
      limits: { bodyBytes: 2000 },
      agents: {
        kept: { model: demoModel({ delayMs: 0 }), accepts: ["thread"] },
        masked: { model: demoModel({ delayMs: 0 }), accepts: ["files"], hooks: [mask()] },
        filtered: { model: demoModel(), hooks: [redact()] },
        relay: { model: anthropic({ model: "m", baseUrl, apiKey: "k" }), accepts: ["settings", "passthrough"] },
      },
    },
  );
  const seen = { operations: new Set(), statuses: new Set(), frames: new Set() };

  async function call(method: string, url: string, body?: object, headers?: object, to = server.as("key")) {
    const pathname = url.split("?")[0];
    const operation = operations.find(
      (each) => each.method === method && new RegExp(`^${each.path.replace(/\{\w+}/g, "[^/]+")}$`).test(pathname),
    );
    const response = await to.request(method, url, body, headers);
    const where = `${method} ${url}: ${response.status}`;
    const promised = resolve(operation.responses[response.status]);
    expect(promised, where).toBeDefined();
    seen.operations.add(operation.operationId);
    seen.statuses.add(response.status);
    const text = await response.text();
    if (response.ok) {
      for (const name of Object.keys(promised.headers ?? {})) expect(response.headers.has(name), name).toBe(true);
      if (body) expect(lenient(operation.requestBody.content["application/json"].schema, body)).toBe("fits");
    }
    if (!promised.content) return expect(text).toBe("");

    const type = response.headers.get("content-type").split(";")[0];
    expect(Object.keys(promised.content), where).toContain(type);
    const lines = () => [...text.matchAll(/^data: (\{.*)$/gm)].map(([, line]) => JSON.parse(line));
    const values = type === "text/event-stream" ? lines() : [type === "application/json" ? JSON.parse(text) : text];
    expect(values).not.toEqual([]);
    for (const value of values) expect(strict(promised.content[type].schema, value), where).toBe("fits");
    if (text.startsWith("id: ")) for (const frame of values) seen.frames.add(frame.type);
    return values.at(-1);
  }
  const run = (input: string, more?: object, headers?: object) =>
    call("POST", "/v1/runs", { agent: "main", input, ...more }, headers);
  const stream = (input: string, more?: object) => call("POST", "/v1/runs/stream", { agent: "main", input, ...more });

  for (const input of ["look", "pay", "fail", "block", "crash", "refuse", "", "x".repeat(3000)]) {
    await run(input);
    await stream(input);
    const messages = [{ role: "user", content: input }];
    await call("POST", "/v1/chat/completions", { model: "main", messages });
    const stream_options = { include_usage: true };
    await call("POST", "/v1/chat/completions", { model: "main", messages, stream: true, stream_options });
    for (const stream of [false, true]) {
      await call("POST", "/v1/responses", { model: "main", input, stream });
      await call("POST", "/v1/messages", { model: "main", messages, max_tokens: 9, stream });
    }
    await call("POST", "/v1/messages/count_tokens", { model: "main", messages });
    await call("POST", "/v1/embeddings", { model: "main", input });
    await call("POST", "/v1/ag-ui/main", { messages });
    await call("POST", "/v1/ai-sdk/main", { messages: [{ role: "user", parts: [{ type: "text", text: input }] }] });
  }
  await run("hi", { background: true }, { "idempotency-key": "k" });
  await run("other", {}, { "idempotency-key": "k" });
  for (const input of ["look", "look", "hi"]) await stream(input, { threadId: "t" });

  const messages = [{ role: "user", content: "hi" }];
  await call("POST", "/v1/messages", { model: "relay", messages, max_tokens: 9, stream: true });
  await call("GET", `/v1/runs/${(await call("GET", "/v1/runs")).data[0].id}/events`);

  const withImage = [{ role: "user", content: "See", files: [{ mediaType: "image/png", data: "AA==" }] }];
  for (const input of [withImage, "hi"]) await stream(input, { agent: "masked", threadId: "repaired" });

  for (const accept of ["application/json", "text/event-stream"]) {
    const { id, approvals } = await call("GET", `/v1/runs/${(await stream("pay")).runId}`);
    const decide = () =>
      call("POST", `/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" }, { accept });
    await decide().then(decide);
    await call("GET", `/v1/runs/${id}/trace`);
    await call("GET", `/v1/runs/${id}/events?after=999`);
  }
  const { runId } = await stream("pay");
  await call("POST", `/v1/runs/${runId}/cancel`);
  await call("GET", `/v1/runs/${runId}/events`);

  const [{ callId }] = (await call("GET", `/v1/runs/${(await stream("locate")).runId}`)).toolRequests;
  await call("POST", `/v1/runs/${(await call("GET", "/v1/runs?status=paused")).data[0].id}/results`, {
    results: [{ callId, output: "Paris" }],
  });
  await call("PATCH", "/v1/threads/t", { title: "Looking" });
  await call("DELETE", "/v1/users/ann");
  await call("DELETE", "/v1/ai-sdk/kept/t/stream");
  for (const { method, path } of operations.filter(({ method }) => method === "GET")) {
    await call(
      method,
      path
        .replace("{agent}/{chatId}", "kept/t")
        .replace("{user}", "ann")
        .replace("{id}", path.includes("models") ? "main" : "t"),
    );
  }
  await call("DELETE", "/v1/threads/t");
  await call("GET", "/v1/models/nobody");
  await call("POST", "/v1/chat/completions", {}, {}, server);

  const store = memoryStore();
  const stalling = stallingModel();
  const stopped = await serve({ store, agents: { main: { model: stalling.model, resume: true } } });
  const job = { input: "hi", threadId: "t", ifBusy: "join", background: true };
  const { id } = await call("POST", "/v1/runs", job, {}, stopped);
  await stalling.stalled;
  await call("POST", "/v1/runs", job, {}, stopped);
  await stopped.close();
  const next = await serve({ store, agents: { main: { model: server.model, resume: true } } });
  await call("GET", `/v1/runs/${id}/events`, undefined, {}, next);

  const limited = await serve({ agents: { main: { model: server.model } }, limits: { runsPerMinute: 1 } });
  for (const input of ["one", "two"]) await call("POST", "/v1/runs", { input }, {}, limited);
  await limited.app.close();
  await call("GET", "/healthz", undefined, {}, limited);

  expect(seen.operations).toEqual(new Set(operations.map(({ operationId }) => operationId)));
  expect(seen.statuses).toEqual(new Set(operations.flatMap(({ responses }) => Object.keys(responses).map(Number))));
  expect(seen.frames).toEqual(new Set([...EVENT_TYPES, "done", "error"]));
});

// What a caller can send: bodies, schemas and files.

import { calls, DONE, says } from "./provider.ts";
import {
  type Case,
  type Cases,
  completed,
  copies,
  countOf,
  has,
  key,
  list,
  MIB,
  nested,
  ok,
  refused,
  resultsOf,
  runOf,
  same,
  type Trial,
  wide,
  words,
} from "./trial.ts";

const CHAT = "/v1/chat/completions";
const user = (content: unknown) => ({ role: "user", content });
const text = (text: string, type = "text") => ({ type, text });
const chat = (...messages: unknown[]) => ({ model: "main", messages });

/** A body of just this many bytes, and the words that fill it. */
function sized(bytes: number, make: (filler: string) => object): [body: string, filler: string] {
  const filler = words(bytes - JSON.stringify(make("")).length);
  return [JSON.stringify(make(filler)), filler];
}

/** The request is answered, and the model was sent `part` this many times. */
async function arrives(t: Trial, path: string, body: unknown, part: string, count = 1): Promise<void> {
  has(ok(await t.post(path, body)), DONE);
  same(countOf(t.heard(), part), count);
}

/** Each route that starts a run, with a body whose text is in these parts. */
const STARTS: Record<string, (agent: string, parts: string[]) => [path: string, body: object]> = {
  runs: (agent, parts) => ["/v1/runs", { agent, input: parts.join("") }],
  stream: (agent, parts) => ["/v1/runs/stream", { agent, input: parts.join("") }],
  chat: (model, parts) => [CHAT, { model, messages: [user(parts.map((one) => text(one)))] }],
  messages: (model, parts) => ["/v1/messages", { model, messages: [user(parts.map((one) => text(one)))] }],
  responses: (model, parts) => ["/v1/responses", { model, input: [user(parts.map((one) => text(one, "input_text")))] }],
  "ai-sdk": (agent, parts) => [
    `/v1/ai-sdk/${agent}`,
    { messages: [{ role: "user", parts: parts.map((one) => text(one)) }] },
  ],
  "ag-ui": (agent, parts) => [`/v1/ag-ui/${agent}`, { messages: [user(parts.map((one) => text(one)))] }],
};

const ON_EACH_ROUTE = Object.entries(STARTS).flatMap(([route, start]): [string, Case][] => [
  [
    `${route}, at bodyBytes and a byte past it`,
    async (t) => {
      const [path] = start("plain", []);
      const [body, filler] = sized(4 * MIB, (filler) => start("plain", [filler])[1]);
      await arrives(t, path, body, filler.trim());
      refused(await t.post(path, `${body} `), 413, "larger than 4194304 bytes");
    },
  ],
  [`${route}, 100,000 parts`, (t) => arrives(t, ...start("plain", copies(100_000, "qz ")), "qz", 100_000)],
]);

const pastCall = (args: string) => [
  user("hi"),
  { role: "assistant", tool_calls: [{ id: "a", function: { name: "find", arguments: args } }] },
  { role: "tool", tool_call_id: "a", content: "found" },
];
const empties = (count: number) => `[${"{},".repeat(count - 1)}{}]`;
const turns = (count: number) => list(count, (i) => ({ role: (count - i) % 2 ? "user" : "assistant", content: "qz" }));

export const BODIES: Cases = {
  "3.9 MB of empty messages!": async (t) =>
    refused(await t.post("/v1/runs", `{"agent":"plain","input":${empties(1_300_000)}}`), 400, "10000"),
  "30 MB of empty messages!": async (t) =>
    refused(await t.post("/v1/runs", `{"input":${empties(10_000_000)}}`), 400, "more than 2097152 JSON values"),
  ...Object.fromEntries(ON_EACH_ROUTE),
  async "count_tokens, at bodyBytes and a byte past it"(t) {
    const [body] = sized(4 * MIB, (filler) => ({ model: "plain", messages: [user(filler)] }));
    const tokens = JSON.parse(ok(await t.post("/v1/messages/count_tokens", body))).input_tokens;
    same(tokens > MIB / 2 && tokens < 2 * MIB, true);
    refused(await t.post("/v1/messages/count_tokens", `${body} `), 413, "larger than 4194304 bytes");
  },
  async "a decision, at bodyBytes and a byte past it"(t) {
    const { id, approvals } = runOf(await t.run({}, calls("pay", {})), "paused");
    const path = `/v1/runs/${id}/approvals/${approvals[0].approvalId}`;
    const [body] = sized(4 * MIB, (reason) => ({ decision: "deny", reason }));
    refused(await t.post(path, `${body} `), 413, "larger than 4194304 bytes");
    same(resultsOf(completed(await t.post(path, body)))[0].status, "denied");
  },
  async "an edit of a list of 150,000 texts"(t) {
    const given = list(150_000, key);
    const { id, approvals } = runOf(await t.run({ agent: "asking" }, calls("measure", { list: given })), "paused");
    const path = `/v1/runs/${id}/approvals/${approvals[0].approvalId}`;
    const edit = (...list: string[][]) => t.post(path, { decision: "approve", input: { list: list.flat() } });
    refused(await edit(given, ["[REDACTED]"]), 400, "input.list[150000]");
    same(resultsOf(completed(await edit(["new"], given.toReversed())))[0].output, 150_001);
  },
  async "results, 1,000 and 1,001"(t) {
    const paused = runOf(await t.run({ tools: [{ name: "t" }] }, calls("t", ...copies(1000, {}))), "paused");
    const results = paused.toolRequests.map(({ callId }) => ({ callId, output: copies(1300, {}) }));
    refused(await t.post(`/v1/runs/${paused.id}/results`, { results: [...results, results[0]] }), 400, "1000");
    same(resultsOf(completed(await t.post(`/v1/runs/${paused.id}/results`, { results }))).length, 1000);
  },
  "a title of 4 MB": async (t) => refused(await t.send("PATCH", "/v1/threads/t", { title: words(4e6) }), 400, "200"),
  async "10,000 messages and 10,001"(t) {
    await arrives(t, "/v1/runs", { agent: "plain", input: turns(10_000) }, "qz", 10_000);
    refused(await t.run({ input: turns(10_001) }), 400, "10000");
    refused(await t.post(CHAT, chat(...turns(10_001))), 400, "10000");
  },
  async "at jsonDepth, past it, and 2,000,000 deep"(t) {
    completed(await t.run({ metadata: { a: nested(62) } }));
    refused(await t.run({ metadata: { a: nested(63) } }), 400, "deeper than 64 levels");
    refused(await t.post("/v1/runs", "[".repeat(2e6) + "]".repeat(2e6)), 400, "deeper than 64 levels");
  },
  async "a mistake in each of 900,000 calls"(t) {
    const input = copies(900, { role: "assistant", content: "", toolCalls: copies(1000, {}) });
    refused(await t.run({ input }), 400, "input[0].toolCalls[0]");
  },
  "400,000 unknown keys": async (t) => refused(await t.run(wide(400_000)), 400, key(0)),
  "400,000 keys of metadata, with an idempotency key": async (t) =>
    completed(
      await t.post("/v1/runs", { agent: "plain", input: "hi", metadata: wide(400_000) }, { "idempotency-key": t.user }),
    ),
  async "a message with 100,000 fields and with more"(t) {
    await arrives(t, CHAT, chat({ ...user("qz"), ...wide(99_998) }), "qz");
    refused(await t.post(CHAT, chat({ ...user("qz"), ...wide(100_001) })), 400, "100000");
  },
  async "under passthrough, 100,000 fields, texts in an unknown block, system parts and tools"(t) {
    const texts = copies(100_000, text("qz ada@example.com"));
    const tools = list(100_000, (i) => ({ type: "function", name: `qz${i}` }));
    for (const more of [
      { notes: list(100_000, (i) => ({ owner_id: `qz${i}` })) },
      { messages: [user([{ type: "new_block", content: texts }])] },
      { messages: [{ role: "system", content: texts }, user("hi")] },
      { tools: [{ type: "namespace", name: "all", tools }] },
    ])
      await arrives(t, CHAT, { ...chat(user("hi")), model: "through", ...more }, "qz", 100_000);
  },
  async "arguments of 1,000,000 values and of 10,000,000"(t) {
    await arrives(t, CHAT, chat(...pastCall(`{"a":[${"7,".repeat(1e6)}0]}`)), "7,7,7,7,7,", 200_000);
    refused(await t.post(CHAT, chat(...pastCall(empties(10_000_000)))), 413, "more than 2000000 values");
  },
  async "one key, one number and one gap of 30 MB"(t) {
    const body = (metadata: string) => `{"agent":"main","input":"hi","metadata":{${metadata}}}`;
    completed(await t.post("/v1/runs", body(`"${"k".repeat(30e6)}":1`)));
    completed(await t.post("/v1/runs", body(`"k":0.${"1".repeat(30e6)}`)));
    completed(await t.post("/v1/runs", body(" ".repeat(30e6))));
  },
  async "30 MB that is not JSON in its last byte"(t) {
    const body = JSON.stringify({ input: "é😀\n".repeat(3_750_000) });
    refused(await t.post("/v1/runs", `${body.slice(0, -1)}]`), 400, "not valid JSON");
  },
  async "30 MB of UTF-16, and chunks that pass the limit"(t) {
    const post = async (body: BodyInit) => {
      const response = await fetch(`${t.url}/v1/runs`, { method: "POST", body, headers: t.headers, keepalive: false });
      return { status: response.status, text: await response.text() };
    };
    const body = JSON.stringify({ agent: "main", input: "hi", metadata: { a: "é".repeat(15e6) } });
    completed(await post(Buffer.from(`\ufeff${body}`, "utf16le")));
    refused(await post(new Blob([words(33 * MIB)]).stream().pipeThrough(new TransformStream())), 413, "33554432");
  },
  async "twenty bodies of 1 MB at once"(t) {
    const body = JSON.stringify({ agent: "plain", input: "hi", metadata: { a: copies(100_000, { b: 0 }) } });
    for (const answer of await Promise.all(list(20, () => t.post("/v1/runs", body)))) completed(answer);
  },
};

const ref = { $ref: "#/$defs/a" };
const toolOf = (parameters: object) => ({ tools: [{ name: "t", parameters }] });
const fieldOf = (v: object, $defs?: object) => toolOf({ type: "object", properties: { v }, $defs });

/** Each of the calls is answered with an error that has these words. */
async function rejects(t: Trial, fields: object, inputs: object[], words: string): Promise<void> {
  const results = resultsOf(completed(await t.run(fields, calls("t", ...inputs))));
  same(results.length, inputs.length);
  for (const { output } of results) has(output, words);
}

/** The call is passed to the client as it is. */
async function accepts(t: Trial, fields: object, input: object): Promise<void> {
  same(runOf(await t.run(fields, calls("t", input)), "paused").toolRequests[0].input, input);
}

const MANY_REQUIRED = toolOf({ anyOf: copies(240, ref), $defs: { a: { required: list(10_000, key) } } });
const MANY_PROPERTIES = toolOf({
  allOf: copies(240, ref),
  $defs: { a: { properties: wide(9000, { type: "string" }) } },
});
const forks = list(40, (i) => ({ anyOf: copies(2, { $ref: `#/$defs/${i + 1}` }) }));

export const SCHEMAS: Cases = {
  "anyOf of 240 references to 10,000 required names!": (t) => rejects(t, MANY_REQUIRED, [{}], "anyOf"),
  "allOf of 240 references to 9,000 properties!": (t) => accepts(t, MANY_PROPERTIES, wide(9000, "")),
  "2^40 paths of references, and 100 calls!": (t) =>
    rejects(
      t,
      fieldOf({ $ref: "#/$defs/0" }, { ...forks, 40: false }),
      list(100, (v) => ({ v })),
      "v: ",
    ),
  async "those references, written for the other providers"(t) {
    for (const model of ["messages", "responses"]) {
      for (const tool of [MANY_REQUIRED, MANY_PROPERTIES]) completed(await t.run({ model, ...tool }));
    }
  },
  "work that doubles at each level of a value": (t) =>
    rejects(
      t,
      fieldOf(ref, { a: { type: "array", anyOf: copies(2, { items: ref }) } }),
      list(10, (i) => ({ v: nested(40, undefined, i) })),
      "too much work",
    ),
  async "512 tools and 513"(t) {
    const properties = wide(330, { type: "string" });
    const tools = list(513, (i) => ({ name: `t${i}`, parameters: { title: `${i}`, type: "object", properties } }));
    refused(await t.run({ tools }), 400, "512");
    await arrives(t, "/v1/runs", { agent: "main", input: "hi", tools: tools.slice(1) }, `"${key(329)}":`, 512);
  },
  async "at the longest and a character past it"(t) {
    const schema = (length: number) => JSON.parse(sized(length, (description) => ({ description }))[0]);
    await accepts(t, toolOf(schema(262_144)), {});
    refused(await t.run(toolOf(schema(262_145))), 400, "longer than 262144 characters");
  },
  async "10,000 subschemas and more"(t) {
    await accepts(t, toolOf({ properties: wide(9999, {}) }), {});
    refused(await t.run(toolOf({ properties: wide(10_000, {}) })), 400, "more than 10000 subschemas");
  },
  async "a pattern that backtracks, and one that is too long"(t) {
    await rejects(t, fieldOf({ pattern: "^(a+)+$" }), [{ v: `${"a".repeat(1e6)}b` }], "must match");
    refused(await t.run({ output: { schema: { pattern: "a".repeat(8193) } } }), 400, "longer than 8192 characters");
  },
  "50,000 unique items": (t) => accepts(t, fieldOf({ uniqueItems: true }), { v: list(50_000, (i) => ({ i })) }),
  "a format on 3 MB": (t) => rejects(t, fieldOf({ format: "uri" }), [{ v: `a://${"b".repeat(3e6)} ` }], "format uri"),
  async "an output schema with 40 levels of not"(t) {
    const a = nested(40, (not) => ({ type: "string", not }), { const: '"' });
    const schema = { type: "object", required: ["a"], properties: { a } };
    same(completed(await t.run({ output: { schema } }, says('{"a":"\\""}')), '{"a":"\\""}').object, { a: '"' });
  },
};

const file = (bytes: Buffer, mediaType = "image/png") => ({ mediaType, data: bytes.toString("base64") });
const withFiles = (files: object[]) => ({ role: "user", content: "See these.", files });

/** The files reach the model, and the last comes back from the store with the same bytes. */
async function stores(t: Trial, input: ReturnType<typeof withFiles>[], last: Buffer, fields = {}): Promise<void> {
  const { threadId } = completed(await t.run({ input, ...fields }));
  has(t.heard(), last.toString("base64"));
  const files = (await t.all(`/v1/threads/${threadId}/items?limit=1000`)).flatMap((item) => item.files ?? []);
  same(files.length, input.flatMap(({ files }) => files).length);
  same(last.equals(await (await t.request("GET", `/v1/files/${files.at(-1).id}`)).bytes()), true);
}

const largest = () => Buffer.alloc(24 * MIB - 120, "\x89PNG é");

export const FILES: Cases = {
  async "10,000 tiny files, beside another tenant's uploads!"(t) {
    const input = list(100, (i) => withFiles(list(100, (j) => file(Buffer.from(`${i} ${j}`)))));
    let isStoring = true;
    async function upload(): Promise<void> {
      while (isStoring) {
        const input = [withFiles([file(Buffer.alloc(300_000, crypto.randomUUID()))])];
        runOf(await t.other.post("/v1/runs", { agent: "steady", input }), "completed");
      }
    }
    const storing = stores(t, input, Buffer.from("99 99")).finally(() => (isStoring = false));
    await Promise.all([storing, ...list(5, (i) => Bun.sleep(i * 200).then(upload))]);
  },
  async "one file at fileBodyBytes, and a byte past it!"(t) {
    const input = [withFiles([file(largest())])];
    await stores(t, input, largest());
    const body = JSON.stringify({ agent: "main", input }).padEnd(32 * MIB + 1);
    refused(await t.post("/v1/runs", body), 413, "larger than 33554432 bytes");
  },
  "that file, for Messages": (t) => stores(t, [withFiles([file(largest())])], largest(), { model: "messages" }),
  async "that file, through a pause and a second turn"(t) {
    const paused = runOf(await t.run({ input: [withFiles([file(largest())])] }, calls("pay", {})), "paused");
    const path = `/v1/runs/${paused.id}/approvals/${paused.approvals[0].approvalId}`;
    completed(await t.post(path, { decision: "approve" }));
    completed(await t.run({ threadId: paused.threadId }));
    has(t.heard(), file(largest()).data);
  },
  async "that file, paused, read five times at once, cancelled and deleted"(t) {
    const { id, threadId } = runOf(await t.run({ input: [withFiles([file(largest())])] }, calls("pay", {})), "paused");
    for (const answer of await Promise.all(list(5, () => t.get(`/v1/runs/${id}`)))) runOf(answer, "paused");
    runOf(await t.post(`/v1/runs/${id}/cancel`, {}), "cancelled");
    same((await t.send("DELETE", `/v1/threads/${threadId}`)).status, 204);
  },
  async "that file, joined to a paused run, and one more request"(t) {
    const { id, threadId, approvals } = runOf(await t.run({}, calls("pay", {})), "paused");
    const join = (input: unknown) => t.run({ threadId, input, ifBusy: "join" });
    const bytes = largest().subarray(200);
    runOf(await join([withFiles([file(bytes)])]), "paused");
    refused(await join(words(1000)), 429, "fileBodyBytes");
    completed(await t.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" }));
    same(countOf(t.heard(), file(bytes).data), 1);
  },
  async "100 files in a message, and 101"(t) {
    const bytes = list(101, (i) => Buffer.alloc(240_000, `${i} `));
    const files = bytes.map((one) => file(one));
    refused(await t.run({ input: [withFiles(files)] }), 400, "100");
    await stores(t, [withFiles(files.slice(1))], bytes[100]);
  },
  async "a text file of 12 MB"(t) {
    const input = [withFiles([file(Buffer.from("é qz ".repeat(2e6)), "text/plain")])];
    await arrives(t, "/v1/runs", { agent: "main", input }, "é qz", 2e6);
  },
  async "a data URL of 7,000,000 escapes"(t) {
    const image = { type: "image_url", image_url: { url: `data:image/png,${"%41b".repeat(7e6)}` } };
    await arrives(t, CHAT, chat(user([image])), btoa("Ab".repeat(7e6)));
  },
  async "30 MB of base64 that is wrong at its end"(t) {
    const files = [{ mediaType: "image/png", data: `${"AAAA".repeat(7.5e6)}*` }];
    refused(await t.run({ input: [withFiles(files)] }), 400, "base64");
  },
};

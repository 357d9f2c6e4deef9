// What a model, a tool or a hook can do, and what the store can be made to hold.

import type { ResultKind } from "./config.ts";
import { calls, DONE, delta, says } from "./provider.ts";
import {
  type Cases,
  completed,
  copies,
  countOf,
  eventsOf,
  has,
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

const HI = { agent: "main", input: "hi" };
const ANY_OBJECT = { output: { schema: { type: "object" } } };
const alternating = (count: number) => (delta({ reasoning_content: "b " }) + delta({ content: "a " })).repeat(count);

/** The text of a stream's events of this type. */
async function streamed(t: Trial, reply: string, path: string, body: object, type: string): Promise<string> {
  t.model(reply);
  const events = eventsOf(await t.post(path, body), type);
  return events.map((event) => event.delta?.text ?? event.delta ?? event.text).join("");
}

export const REPLIES: Cases = {
  async "text at stepOutputBytes and past it"(t) {
    completed(await t.run({}, says(words(32 * MIB - 256))), words(32 * MIB - 256));
    refused(await t.run({}, says(words(32 * MIB + 1))), 502, "33554432");
  },
  async "a frame at modelFrameBytes and past it"(t) {
    completed(await t.run({}, delta({ content: words(16 * MIB - 100) })), words(16 * MIB - 100));
    refused(await t.run({}, delta({ content: words(16 * MIB) })), 502, "modelFrameBytes");
  },
  "a frame of 5,000,000 values!": async (t) =>
    refused(await t.run({}, `data: {"x":[${"{},".repeat(5e6)}1]}\n\n`), 502, "more than 1000000 values"),
  async "200,000 deltas, streamed"(t) {
    const reply = delta({ content: "a " }).repeat(200_000);
    same(await streamed(t, reply, "/v1/runs/stream", HI, "text.delta"), "a ".repeat(200_000));
  },
  "20,000,000 empty lines": async (t) => completed(await t.run({}, "\n".repeat(20e6) + says(DONE))),
  async "4 MB, streamed in each protocol"(t) {
    const [text, messages] = [words(4e6), [{ role: "user", content: "hi" }]];
    const gateway = { model: "main", stream: true };
    const parts = [{ role: "user", parts: [{ type: "text", text: "hi" }] }];
    const routes: [string, object, string][] = [
      ["/v1/responses", { ...gateway, input: "hi" }, "response.output_text.delta"],
      ["/v1/messages", { ...gateway, messages }, "content_block_delta"],
      ["/v1/ai-sdk/main", { messages: parts }, "text-delta"],
      ["/v1/ag-ui/main", { messages }, "TEXT_MESSAGE_CONTENT"],
    ];
    for (const route of routes) same(await streamed(t, says(text), ...route), text);
  },
  async "100,000 blocks, as a whole response"(t) {
    t.model(alternating(50_000));
    same(countOf(ok(await t.post("/v1/responses", { model: "main", input: "hi" })), /"text":"b "/), 50_000);
  },
  async "30,000 blocks, as a whole response under passthrough"(t) {
    t.model(alternating(15_000));
    const messages = [{ role: "user", content: "hi" }];
    const { choices } = JSON.parse(ok(await t.post("/v1/chat/completions", { model: "through", messages })));
    same(countOf(choices[0].message.reasoning_content, "b "), 15_000);
  },
  async "2,048 embeddings of 1,536 numbers"(t) {
    t.model(JSON.stringify({ data: copies(2048, { embedding: copies(1536, -0.012345678) }) }));
    const input = list(2048, (i) => `Text ${i} from ada@example.com. `.repeat(50));
    same(countOf(ok(await t.post("/v1/embeddings", { model: "through", input })), '"index"'), 2048);
  },
  async "5,000 calls"(t) {
    const results = resultsOf(completed(await t.run({}, calls("measure", ...copies(5000, { list: ["a"] })))));
    same(
      results.map(({ output }) => output),
      copies(5000, 1),
    );
  },
  async "arguments of 500,000 values, right and wrong"(t) {
    const measured = async (list: unknown[]) => resultsOf(completed(await t.run({}, calls("measure", { list }))))[0];
    same((await measured(copies(500_000, "a"))).output, 500_000);
    has((await measured(copies(500_000, 1))).output, "list[0]: Invalid input");
  },
  "arguments of 10,000,000 values": async (t) =>
    refused(await t.run({}, calls("measure", `{"list":[${"{},".repeat(1e7)}1]}`)), 502, "more than 1000000 values"),
  async "arguments that are 100,000 deep"(t) {
    const reply = calls("measure", `{"list":${"[".repeat(1e5)}${"]".repeat(1e5)}}`);
    has(resultsOf(completed(await t.run({}, reply)))[0].output, "deeper than 64");
  },
  async "a typed answer with 200,000 keys, and one with too many values"(t) {
    const object = wide(200_000);
    same(runOf(await t.run(ANY_OBJECT, says(JSON.stringify(object))), "completed").object, object);
    refused(await t.run(ANY_OBJECT, says(`{"a":[${"1,".repeat(1e6)}1]}`)), 502, "more than 1000000 values");
  },
};

async function given(t: Trial, kind: ResultKind, count: number) {
  return resultsOf(completed(await t.run({}, calls("give", { kind, count }))))[0].output;
}

/** The result begins as it should, and is cut to `toolResultBytes` with a marker. */
function isCut(output: unknown, start: string): void {
  same(String(output).slice(0, start.length), start);
  same(Math.round(String(output).length / 10_000), Math.round(MIB / 10_000));
  has(String(output).slice(-200), "truncated");
}

export const RESULTS: Cases = {
  async "text at toolResultBytes, and of 50 MB!"(t) {
    same(await given(t, "text", 209_715), words(MIB - 1));
    isCut(await given(t, "text", 10e6), "word word");
  },
  "200,000 rows": async (t) => isCut(await given(t, "rows", 200_000), '[{"id":1,"name":"row"},'),
  "200,000 keys": async (t) => isCut(await given(t, "wide", 200_000), '{"k0":0,"k1":1,'),
  async "at jsonDepth, past it, and 1,000 deep"(t) {
    same(await given(t, "deep", 64), nested(64));
    for (const depth of [65, 1000]) has(await given(t, "deep", depth), "deeper than 64");
  },
  async "thirty of 1 MB in one step"(t) {
    const run = completed(await t.run({}, calls("give", ...copies(30, { kind: "text", count: 200_000 }))));
    same(
      resultsOf(run).map(({ output }) => output),
      copies(30, words(1e6)),
    );
  },
  async "100,000 events from a tool"(t) {
    t.model(calls("emit", { count: 100_000 }));
    same(countOf(ok(await t.post("/v1/runs/stream", HI)), '"name":"tick"'), 100_000);
  },
  async "a client's, of 1,000,000 values"(t) {
    const { id, toolRequests } = runOf(await t.run({ tools: [{ name: "t" }] }, calls("t", {})), "paused");
    const results = [{ callId: toolRequests[0].callId, output: copies(1e6, {}) }];
    isCut(resultsOf(completed(await t.post(`/v1/runs/${id}/results`, { results })))[0].output, "[{},{},");
  },
};

const echo = (request: string) => says(JSON.parse(request).messages.at(-1).content);

/** The model is sent `part` only if there are no masks, and what it repeats comes back as it was written. */
async function hides(t: Trial, input: string, part: string): Promise<void> {
  completed(await t.run({ input }, echo), input);
  same(t.heard().includes(part), !t.masks);
}

const marked = (count: number, make: (i: number) => string) => list(count, (i) => `[[${make(i)}]]`).join(" ");

export const MASKS: Cases = {
  async "many values with one prefix, in linear time!"(t) {
    async function cpuPerChar(count: number): Promise<number> {
      const values = marked(count, (i) => `abcd${"x".repeat(i)}y`);
      const [input, before] = [values + "".padEnd(values.length, " abcd"), t.cpuMs()];
      completed(await t.run({ input }));
      same(t.heard().includes("abcdx"), !t.masks);
      return (t.cpuMs() - before) / input.length;
    }
    // 4.7 times the text. Noise only adds to a time, so the larger one has three tries.
    const most = 1.5 * (await cpuPerChar(900));
    if (!t.masks) return;
    for (let i = 0; i < 3; i++) if ((await cpuPerChar(1950)) < most) return;
    throw new Error("the time grows faster than the text");
  },
  "values that lie inside each other": (t) =>
    hides(
      t,
      marked(1500, (i) => "a".repeat(i + 6)),
      "aaaaaa",
    ),
  "50,000 addresses, repeated by the model": (t) =>
    hides(t, list(50_000, (i) => `user${i}@mail${i % 97}.com`).join(" "), "@mail"),
  async "50,000 passwords, repeated by the model"(t) {
    const input = list(50_000, (i) => `password="x${i.toString(36)}Kq9z${i}"`).join("\n");
    const { output } = runOf(await t.run({ input }, echo), "completed");
    same([countOf(output, "password="), countOf(output + t.heard(), "Kq9z")], [50_000, t.masks ? 0 : 100_000]);
  },
  async "a result of 200,000 addresses"(t) {
    isCut(await given(t, "addresses", 200_000), "ada@example.com");
    same(t.heard().includes("ada@"), !t.masks);
  },
  "1,000,000 starts of a placeholder": (t) => hides(t, `ada@example.com ${"<E".repeat(1e6)}`, "ada@"),
  "4 MB of near misses": (t) =>
    hides(t, `ada@example.com ${["a@", "1-", "eyJ ", "sk_ "].map((one) => "".padEnd(1e6, one)).join(" ")}`, "ada@"),
};

/** Reads a thread back in every way, and finds `part` this many times in each. Then goes on with it, and deletes it. */
async function readsBack(t: Trial, threadId: string, part: string, count: number): Promise<void> {
  same(countOf(JSON.stringify(await t.all(`/v1/threads/${threadId}/items?limit=1000`)), part), count);
  same(countOf(ok(await t.get(`/v1/ai-sdk/main/${threadId}/messages`)), part), count);
  same(countOf(ok(await t.get(`/v1/users/${t.user}/export`)), part) >= count, true);
  completed(await t.run({ threadId }));
  same(countOf(t.heard(), part), count);
  same((await t.send("DELETE", `/v1/threads/${threadId}`)).status, 204);
  same((await t.get(`/v1/threads/${threadId}`)).status, 404);
}

export const THREADS: Cases = {
  async "50,000 messages"(t) {
    const input = list(10_000, (i) => ({ role: i % 2 ? "user" : "assistant", content: "q z" }));
    for (let i = 0; i < 5; i++) completed(await t.run({ threadId: t.user, input }));
    await readsBack(t, t.user, "q z", 50_000);
  },
  async "five turns of 4 MB"(t) {
    for (let i = 0; i < 5; i++) completed(await t.run({ threadId: t.user, input: `${"é a ".repeat(8e5)}q z` }));
    await readsBack(t, t.user, "q z", 5);
  },
  async "a run of 120,000 items: whole, read, cancelled and replayed"(t) {
    t.model(alternating(60_000));
    const { runId } = eventsOf(await t.post("/v1/runs/stream", HI), "done")[0];
    const run = runOf(await t.get(`/v1/runs/${runId}`), "completed");
    same(run.items.length, 120_001);
    same(runOf(await t.post(`/v1/runs/${runId}/cancel`, {}), "completed"), run);
    same(eventsOf(await t.get(`/v1/runs/${runId}/events`), "text.delta").length, 60_000);
  },
  async "a list of ten runs with answers of 4 MB"(t) {
    for (let i = 0; i < 10; i++) runOf(await t.run({}, says(words(4e6))), "completed");
    const outputs = (await t.all(`/v1/runs?user=${t.user}`)).map(({ output }) => output);
    same(outputs, copies(10, words(4e6)));
  },
};

// Sixty requests are more than `activeRuns`.
export const HANGS: Cases = {
  async "a tokensPerDay function!"(t) {
    const answers = await Promise.all(list(60, () => t.as("tokensPerDay").run({})));
    for (const answer of answers) refused(answer, 503, "1000 ms");
    completed(await t.run({}));
  },
  async "an auth function, until its callers leave"(t) {
    const init = { method: "POST", body: JSON.stringify(HI), headers: { authorization: "Bearer large.auth" } };
    const signal = AbortSignal.timeout(1000);
    const left = Promise.allSettled(list(60, () => fetch(`${t.url}/v1/runs`, { ...init, signal })));
    while (!signal.aborted) completed(await t.run({}));
    same((await left).filter(({ status }) => status === "fulfilled").length, 0);
  },
  async "afterRun, as a user with five paused runs is erased!"(t) {
    const hung = t.as("afterRun");
    for (let i = 0; i < 5; i++) runOf(await hung.run({ agent: "hung" }, calls("pay", {})), "paused");
    const began = performance.now();
    same((await hung.send("DELETE", "/v1/users/afterRun")).status, 204);
    // The hook's timeout is a second, so five in a row cannot be done by then.
    if (performance.now() - began >= 5000) throw new Error("the timeouts came one after another");
    same(JSON.parse(ok(await hung.get("/v1/runs?user=afterRun"))).data, []);
  },
  beforeInbound: async (t) => refused(await t.as("beforeInbound").run({ agent: "hung" }), 500, "hook"),
  async "1,000 calls to a tool"(t) {
    const results = resultsOf(completed(await t.run({}, calls("hang", ...copies(1000, {})))));
    same(results.filter(({ output }) => String(output).includes("500 ms")).length, 1000);
  },
};

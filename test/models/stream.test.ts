import { execFile, execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ModelError } from "../../src/models/model.ts";
import { openaiCompatible } from "../../src/models/native.ts";
import { chunk, frame, type Reply, type Script, startUpstream } from "../support/upstream.ts";
import { collect, cutBytes, NO_WAITS, replay, request, serve } from "./support.ts";

const apiKey = `key-${randomUUID()}`;
const until = (check: () => void) => vi.waitFor(check, { timeout: 20_000, interval: 10 });
const refuse = (status: number, headers: Record<string, string> = { "retry-after": "0" }): Reply => ({
  status,
  headers,
});

async function connect(script: Script, fetch?: typeof globalThis.fetch) {
  const upstream = await serve(script);
  return { ...upstream, model: openaiCompatible({ baseUrl: upstream.baseUrl, model: "m", apiKey, fetch }) };
}

// Bun has a socket transport of its own, and every other runtime uses fetch. Everything here must hold for both.
describe.each([
  ["a socket", undefined],
  ["fetch", fetch],
])("over %s", (_, fetch) => {
  const setUp = (script: Script) => connect(script, fetch);

  test("a 429 and a 5xx are retried, twice at most", async () => {
    const lucky = await setUp([refuse(429), refuse(529), ["ok"]]);
    expect(await collect(lucky.model)).toMatchObject({ text: "ok", error: undefined });
    const { model, requests } = await setUp([refuse(500)]);
    const { error } = await collect(model);
    expect(error).toBeInstanceOf(ModelError);
    expect(error).toMatchObject({
      summary: "the provider answered 500",
      message: "the provider answered 500: status 500",
    });
    expect(requests).toHaveLength(3);
  });

  test.each<[string, Reply, string]>([
    ["a 400", refuse(400), "answered 400"],
    ["a 503 that says not to retry", refuse(503, { "x-should-retry": "false" }), "answered 503"],
    ["a redirect", refuse(307, { location: "/elsewhere" }), "answered 307"],
    ["a wait of an hour", refuse(429, { "retry-after": "3600" }), "answered 429"],
    ["a cut after output", ["a", { cut: true }], "connection to the provider broke"],
    ["an end with no finish", [{ end: true }], "without a finish"],
    ["a 200 with an error", { status: 200, body: { error: "no credit" } }, "not an event stream: no credit"],
    ["a 200 with a page", { status: 200, body: "<html>" }, "not an event stream: <html>"],
    ["a 204", { status: 204, body: "" }, "not an event stream"],
    ["too large a frame", [{ raw: `data: ${"x".repeat(2000)}` }, { stall: Infinity }], "modelFrameBytes"],
  ])("%s fails, and is not retried", async (_, reply, message) => {
    const { model, requests, stats } = await setUp([reply]);
    const { error, finish } = await collect(model, { maxFrameBytes: 1000 });
    expect([error?.message, finish, requests.length]).toEqual([expect.stringContaining(message), undefined, 1]);
    await until(() => expect(stats.active).toBe(0));
  });

  test("a connection that fails before any output is retried", async () => {
    const { model, close } = await setUp([[{ delta: { role: "assistant" } }, { cut: true }], ["ok"]]);
    expect(await collect(model, NO_WAITS)).toMatchObject({ text: "ok", error: undefined });
    await close();
    expect((await collect(model, NO_WAITS)).error?.summary).toBe("the provider could not be reached");
  });

  test("what arrived before a cut is still given to a reader that comes late", async () => {
    const begun = Promise.withResolvers<void>();
    const { model, stats } = await setUp([["a", { stall: begun.promise }, "b", { cut: true }]]);
    let text = "";
    const read = async () => {
      for await (const batch of model.stream(request())) {
        text += batch.map((event) => ("text" in event ? event.text : "")).join("");
        begun.resolve();
        await until(() => expect(stats.active).toBe(0));
      }
    };
    await expect(read()).rejects.toThrow("broke");
    expect(text).toBe("ab");
  });

  test.each<[string, Script]>([
    ["before the headers", () => new Promise(() => {})],
    ["in a silence", [["a", { stall: Infinity }]]],
    ["while waiting to retry", [refuse(429, { "retry-after": "59" })]],
  ])("an abort %s ends the call", async (_, script) => {
    const { model, requests, stats } = await setUp(script);
    const control = new AbortController();
    const result = collect(model, { signal: control.signal });
    await until(() => expect(requests).toHaveLength(1));
    control.abort(new Error("enough"));
    expect((await result).error).toBe(control.signal.reason);
    await until(() => expect(stats.active).toBe(0));
    expect(requests).toHaveLength(1);
  });

  test("a reader that stops holds the provider back, and one that returns closes it", async () => {
    const { model, stats } = await setUp([[{ endless: "x".repeat(1000) }]]);
    const batches = model.stream(request())[Symbol.asyncIterator]();
    await batches.next();
    for (let before = -1; before !== stats.sent; await sleep(200)) {
      before = stats.sent;
      expect(before).toBeLessThan(50_000);
    }
    await batches.return?.();
    await until(() => expect(stats.aborted).toBe(1));
  });

  test("connections are used again, even when the body ends after [DONE]", async () => {
    let finished = Promise.withResolvers<void>();
    const { baseUrl, stats } = await serve(() => [
      "a",
      { frames: ["[DONE]"] },
      { stall: finished.promise },
      { end: true },
    ]);
    // With one call at a time, each begins only when the last one's body has ended.
    const model = openaiCompatible({ baseUrl, model: "m", fetch, maxConcurrent: 1 });
    for (let i = 0; i < 10; i++) {
      expect((await collect(model)).text).toBe("a");
      finished.resolve();
      finished = Promise.withResolvers();
    }
    expect(stats.connections).toBeLessThan(10);
  });

  test.each<Reply>([
    { status: 401, body: { error: { message: `Wrong key: ${apiKey}.` } } },
    { status: 401, body: `Wrong key: ${`${apiKey} `.repeat(5000)}` },
    [{ frames: [{ error: `Wrong key: Bearer ${apiKey}` }] }],
  ])("an error does not repeat the key (%#)", async (reply) => {
    const { error } = await collect((await setUp([reply])).model);
    expect(error?.message).toMatch(/Wrong key: .*\[REDACTED]/);
    expect(`${error?.message}${error?.stack}`).not.toContain(apiKey.slice(0, 8));
  });
});

const NOW = Date.UTC(2030, 0, 1);

test.each([
  [{ "retry-after-ms": "9000", "retry-after": "3600" }],
  [{ "retry-after": "9" }],
  [{ "retry-after": new Date(NOW + 9000).toUTCString() }],
])("a retry comes when the provider asked: %j", async (headers) => {
  vi.useFakeTimers({ now: NOW, toFake: ["setTimeout", "clearTimeout", "Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const times: number[] = [];
  const answer = replay(cutBytes(frame(chunk({ content: "ok" }, "stop")), [1000]));
  const fetch = async () => (times.push(Date.now()) === 1 ? new Response("", { status: 429, headers }) : answer());
  const waiting = Promise.withResolvers<void>();
  const excuse = <T>(pending: Promise<T>) => Promise.all([pending, waiting.resolve()]).then(([value]) => value);
  const monitor = { idleMs: 1, alive() {}, using() {}, warn() {}, excuse };
  const result = collect(openaiCompatible({ baseUrl: "http://127.0.0.1:1", model: "m", fetch }), { monitor });
  await waiting.promise;
  await vi.advanceTimersByTimeAsync(9000);
  expect([(await result).text, times]).toEqual(["ok", [NOW, NOW + 9000]]);
});

test("an error's words are kept though the process was held up while they came", async () => {
  const body = new ReadableStream({
    async pull(out) {
      await sleep(1);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1050);
      await sleep(1);
      out.enqueue(new TextEncoder().encode("prompt is too long"));
      out.close();
    },
  });
  const fetch = async () => new Response(body, { status: 400 });
  const { error } = await collect(openaiCompatible({ baseUrl: "http://127.0.0.1:1", model: "m", fetch }));
  expect(error?.kind).toBe("overflow");
});

test("an unstreamed answer is not quoted in the error", async () => {
  const { model } = await connect([{ status: 200, body: { choices: [{ message: { content: "private" } }] } }]);
  expect((await collect(model)).error?.message).toBe("the provider's answer is not an event stream");
});

test("an answer in JSON lines, whose pieces no filter could recognise, is not quoted in the error", async () => {
  const fetch = async () => new Response('{"response":"pass"}\n{"response":"word"}\n');
  const { error } = await collect(openaiCompatible({ model: "m", baseUrl: "http://localhost", fetch }));
  expect(error?.message).toBe("the provider's answer is not an event stream");
});

test("endless frames with no output in them end the call", async () => {
  const raw = `: ${"x".repeat(1 << 20)}\n\n`;
  const { model } = await connect([Array.from({ length: 70 }, () => ({ raw }))]);
  expect((await collect(model, { maxFrameBytes: 1 << 21 })).error?.summary).toContain("too much that is not output");
});

/** No stream ends until all have begun. */
function allAtOnce(count: number): Script {
  const all = Promise.withResolvers<void>();
  return (_, index) => {
    if (index === count - 1) all.resolve();
    return ["a", { stall: all.promise }, "b"];
  };
}

test("1,000 streams are open at once", async () => {
  const { model } = await connect(allAtOnce(1000));
  const results = await Promise.all(Array.from({ length: 1000 }, () => collect(model)));
  expect(results.filter(({ text, finish }) => text === "ab" && finish)).toHaveLength(1000);
});

test("300 streams are open at once over https, and only if the certificate is trusted and for that host", async () => {
  const folder = mkdtempSync(join(tmpdir(), "hookline-tls-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [key, cert] = [join(folder, "key.pem"), join(folder, "cert.pem")];
  const flags = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split(" ");
  execFileSync("openssl", [...flags, "-keyout", key, "-out", cert], { stdio: "ignore" });
  const upstream = await startUpstream(allAtOnce(300), {
    key: readFileSync(key, "utf8"),
    cert: readFileSync(cert, "utf8"),
  });
  onTestFinished(upstream.close);

  const source = fileURLToPath(new URL("../../src/models/native.ts", import.meta.url));
  const program = `
    const model = (await import(${JSON.stringify(source)})).openaiCompatible({ baseUrl: process.env.URL, model: "m" });
    const request = { instructions: "", messages: [], tools: [], settings: {}, maxFrameBytes: 1000 };
    const call = () => Array.fromAsync(model.stream({ ...request, signal: new AbortController().signal }));
    const results = await Promise.allSettled(Array.from({ length: Number(process.env.CALLS) }, call));
    console.log(String(results.filter(({ status }) => status === "fulfilled").length));`;
  const finished = async (env: object) =>
    Number(
      (await promisify(execFile)(process.execPath, ["-e", program], { env: { URL: upstream.baseUrl, ...env } })).stdout,
    );
  expect(await finished({ CALLS: "1" })).toBe(0);
  const otherName = upstream.baseUrl.replace("127.0.0.1", "localhost");
  expect(await finished({ CALLS: "1", NODE_EXTRA_CA_CERTS: cert, URL: otherName })).toBe(0);
  expect(upstream.requests).toHaveLength(0);
  expect(await finished({ CALLS: "300", NODE_EXTRA_CA_CERTS: cert })).toBe(300);
});

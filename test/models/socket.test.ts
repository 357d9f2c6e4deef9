// @isolate: it sets a proxy, which Bun applies to every fetch of the process.
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { anthropic, openaiCompatible, openaiResponses } from "hookline";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { ResponseParser } from "../../src/models/transport/response-parser.ts";
import { anthropicMessage, block, collect, cutBytes, item, NO_WAITS, responsesMessage, serve } from "./support.ts";

const BODY = 'data: {"choices":[{"delta":{"content":"é\\r\\n"},"finish_reason":"stop"}]}\n\n';
const bytes = Buffer.byteLength(BODY);
const chunked = (...pieces: string[]) =>
  pieces.map((piece) => `${Buffer.byteLength(piece).toString(16)};x=1\r\n${piece}\r\n`).join("");
const CHUNKED = `HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n${chunked(BODY.slice(0, 20), BODY.slice(20))}0\r\nTrailer: 1\r\n\r\n`;

const RESPONSES = {
  "in chunks, with extensions and a trailer": CHUNKED,
  "with a length": `HTTP/1.1 200 OK\r\ncontent-length: ${bytes}\r\n\r\n${BODY}`,
  "that ends with its connection": `HTTP/1.0 200\n\n${BODY}`,
  "with folded headers": CHUNKED.replace("Transfer-Encoding:", "X-Note: a\r\n\tb\r\n \r\nTransfer-Encoding:\r\n"),
  "after an informational one": `HTTP/1.1 103 Early Hints\r\ncontent-length: 1\r\n\r\n${CHUNKED}`,
};

async function tcpServer(onSocket: (socket: Socket) => void) {
  const server = createServer((socket) => onSocket(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `http://localhost:${server.address().port}`;
}

/** A server that answers every request with exactly these bytes, and closes. */
const rawServer = (response: string | Buffer) => tcpServer((socket) => socket.once("data", () => socket.end(response)));

const ask = (url: string) => collect(openaiCompatible({ baseUrl: `${url}/v1`, model: "m" }), NO_WAITS);

afterEach(() => vi.unstubAllEnvs());

describe.each(Object.entries(RESPONSES))("a response %s", (_, response) => {
  test("is read from a socket", async () => {
    expect(await ask(await rawServer(response))).toMatchObject({ text: "é\r\n", error: undefined });
  });

  test("is the same however its bytes are cut", () => {
    const property = fc.property(fc.array(fc.integer({ min: 1, max: 60 }), { minLength: 1 }), (sizes) => {
      const parser = new ResponseParser();
      const body = cutBytes(response, sizes).map((read) => parser.feed(Buffer.from(read)));
      parser.end();
      expect([parser.status, parser.done, Buffer.concat(body).toString()]).toEqual([200, true, BODY]);
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

test.each([
  ["SSH-2.0-OpenSSH\r\n", "no status line"],
  ["HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n", "a bad content-length"],
  ["HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n-1\r\n", "a bad chunk size"],
  ["HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\nab\r\n", "longer than its size"],
  [`HTTP/1.1 200 OK\r\nx: ${"x".repeat(200_000)}`, "too long a head"],
  [`HTTP/1.1 200 OK\r\ncontent-length: ${bytes}\r\n\r\n${BODY.slice(0, 30)}`, "closed"],
])("a response that is broken is a model error that says how: %#", async (response, how) => {
  expect(await ask(await rawServer(response))).toMatchObject({
    finish: undefined,
    error: { message: expect.stringContaining(how) },
  });
});

describe.each([
  ["chat completions", openaiCompatible, [{ choices: [{ delta: { content: "a" }, finish_reason: "stop" }] }]],
  ["chat completions, up to [DONE]", openaiCompatible, [{ choices: [{ delta: { content: "a" } }] }, "[DONE]"]],
  ["Responses", openaiResponses, responsesMessage(item.text("a"))],
  ["Messages", anthropic, anthropicMessage("end_turn", block.text("a"))],
])("the last frame of %s", (_, create, frames) => {
  const stream = frames
    .map((frame) => `data: ${typeof frame === "string" ? frame : JSON.stringify(frame)}`)
    .join("\n\n");
  const read = async (raw: string) =>
    collect(create({ baseUrl: (await serve([[{ raw }, { end: true }]])).baseUrl, model: "m" }), NO_WAITS);

  test.each(["", "\n", "\r\n"])("is read with no blank line after it (%j)", async (end) => {
    expect(await read(stream + end)).toMatchObject({ text: "a", error: undefined, finish: { reason: "stop" } });
  });

  test("is as good as missing if it was cut short", async () => {
    const missing = await read(stream.slice(0, stream.lastIndexOf("data: ")));
    expect(await read(stream.slice(0, -2))).toEqual(missing);
  });
});

test("a response that was compressed unasked is read", async () => {
  const head = Buffer.from("HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n");
  expect((await ask(await rawServer(Buffer.concat([head, gzipSync(BODY)])))).text).toBe("é\r\n");
});

test("a request larger than the socket's buffers arrives whole", async () => {
  const { baseUrl, requests } = await serve([["ok"]]);
  const messages = [{ role: "user" as const, content: "é".repeat(8_000_000) }];
  expect((await collect(openaiCompatible({ baseUrl, model: "m" }), { messages })).text).toBe("ok");
  expect(requests[0].body.messages[0].content.length).toBe(8_000_000);
});

test.each([
  ["", 1],
  ["other.example, 127.0.0.2", 0],
])("with a proxy set and NO_PROXY=%j, fetch is used %i times", async (exempt, calls) => {
  const fetch = vi.spyOn(globalThis, "fetch").mockResolvedValue(new Response(BODY));
  onTestFinished(() => fetch.mockRestore());
  const server = Bun.serve({ hostname: "127.0.0.2", port: 0, fetch: () => new Response(BODY) });
  onTestFinished(() => server.stop(true));
  vi.stubEnv("http_proxy", server.url.origin).stubEnv("no_proxy", exempt).stubEnv("NO_PROXY", exempt);
  expect((await ask(server.url.origin)).text).toBe("é\r\n");
  expect(fetch).toHaveBeenCalledTimes(calls);
});

test("idle connections that have all gone stale cost a call one try", async () => {
  const sockets: Socket[] = [];
  let tries = 0;
  const answer = (socket: Socket) => socket.write(CHUNKED);
  const url = await tcpServer((socket) =>
    socket.once("data", () => {
      socket.once("data", () => {
        tries++;
        socket.destroy();
      });
      if (sockets.push(socket) === 4) sockets.forEach(answer);
      else if (sockets.length > 4) answer(socket);
    }),
  );
  const model = openaiCompatible({ baseUrl: url, model: "m" });
  await Promise.all([1, 2, 3, 4].map(() => collect(model)));
  expect(await collect(model)).toMatchObject({ text: "é\r\n", error: undefined });
  expect(tries).toBe(1);
});

test.each([
  ["X-Gzip", gzipSync(BODY)],
  ["utf-8", Buffer.from(BODY)],
  ["", Buffer.from(BODY)],
])("a response with the content-encoding %j is read", async (encoding, body) => {
  const head = Buffer.from(`HTTP/1.1 200 OK\r\ncontent-encoding: ${encoding}\r\n\r\n`);
  expect(await ask(await rawServer(Buffer.concat([head, body])))).toMatchObject({ text: "é\r\n", error: undefined });
});

test("the user's headers cannot say where the body ends", async () => {
  let sent = "";
  const baseUrl = await tcpServer((socket) =>
    socket.once("data", (data) => {
      sent = data.toString();
      socket.end(CHUNKED);
    }),
  );
  const headers = { "Content-Length": "3", "Transfer-Encoding": "chunked", Host: "gateway" };
  await collect(openaiCompatible({ baseUrl, model: "m", headers }));
  const length = sent.split("\r\n\r\n")[1].length;
  expect(sent.match(/^(host|content-length|transfer-encoding): .*/gim)).toEqual([
    "host: gateway",
    `content-length: ${length}`,
  ]);
});

test("an abort drops a connection whose TLS handshake is never answered", async () => {
  const abort = new AbortController();
  const closed = Promise.withResolvers();
  const url = await tcpServer((socket) => socket.on("data", () => abort.abort()).on("close", closed.resolve));
  const model = openaiCompatible({ baseUrl: url.replace("http", "https"), model: "m" });
  expect((await collect(model, { signal: abort.signal })).error).toBe(abort.signal.reason);
  await closed.promise;
}, 10_000);

test("a host name that ends in a dot still goes through the proxy", async () => {
  const fetch = vi.spyOn(globalThis, "fetch").mockResolvedValue(new Response(BODY));
  onTestFinished(() => fetch.mockRestore());
  const url = await rawServer(CHUNKED);
  vi.stubEnv("http_proxy", url).stubEnv("no_proxy", "").stubEnv("NO_PROXY", "");
  await ask(url.replace("localhost", "localhost."));
  expect(fetch).toHaveBeenCalledTimes(1);
});

// A scriptable model server on loopback. It speaks chat completions, and any other protocol through `raw` and `frames`.
//
//   const upstream = await startUpstream([[{ call: "order", input: { id: "7" } }], ["It ", "shipped."]]);
//   openaiCompatible({ baseUrl: upstream.baseUrl, model: "mock" });

import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** One write. After the last come a finish reason, usage and `[DONE]`, unless a step has ended the response. */
export type Step =
  /** A text delta. */
  | string
  | { reasoning: string }
  /** A whole call. A string `input` is sent as it is, so it can be malformed. */
  | { call: string; input?: unknown }
  /** Any `delta` object. */
  | { delta: object }
  /** One `data:` frame for each, named after its `type` if it has one. */
  | { frames: unknown[] }
  | { raw: string | Uint8Array }
  /** Silence for so many ms (`Infinity`: until the client leaves), or until a promise settles. */
  | { stall: number | Promise<unknown> }
  /** This text delta over and over, as fast as the client reads. */
  | { endless: string }
  /** Ends with this finish reason. */
  | { finish: string }
  /** Drops the connection. */
  | { cut: true }
  /** Ends the body cleanly, with no finish. */
  | { end: true };

/** A stream, or a plain response. */
export type Reply = Step[] | { status: number; headers?: Record<string, string>; body?: unknown };

export interface Recorded {
  path: string;
  headers: IncomingHttpHeaders;
  // biome-ignore lint/suspicious/noExplicitAny: tests reach into whatever was sent
  body: any;
}

/** The reply to each request in turn, the last one repeating; or a function that chooses. */
export type Script = Reply[] | ((request: Recorded, index: number) => Reply | Promise<Reply>);

export interface Upstream {
  /** Ends in `/v1`. */
  baseUrl: string;
  requests: Recorded[];
  /** `sent` counts deltas; `aborted`, responses that the client left; `active`, those still open. */
  stats: { sent: number; aborted: number; completed: number; active: number; connections: number };
  close(): Promise<void>;
}

export const USAGE = { inputTokens: 12, outputTokens: 7 };

export function frame(payload: unknown): string {
  const type = (payload as { type?: string } | null)?.type;
  return `${type ? `event: ${type}\n` : ""}data: ${typeof payload === "string" ? payload : JSON.stringify(payload)}\n\n`;
}

export function chunk(delta: object, finish: string | null = null): object {
  const choices = [{ index: 0, delta, finish_reason: finish }];
  return { id: "chatcmpl-1", object: "chat.completion.chunk", created: 1, model: "mock", choices };
}

function ending(reason: string): string {
  const usage = { prompt_tokens: USAGE.inputTokens, completion_tokens: USAGE.outputTokens };
  return [chunk({}, reason), { choices: [], usage }, "[DONE]"].map(frame).join("");
}

export async function startUpstream(
  script: Script = [["Hello"]],
  tls?: { key: string; cert: string },
): Promise<Upstream> {
  const requests: Recorded[] = [];
  const stats = { sent: 0, aborted: 0, completed: 0, active: 0, connections: 0 };

  async function handle(req: IncomingMessage, res: ServerResponse) {
    const request = { path: req.url ?? "", headers: req.headers, body: JSON.parse((await text(req)) || "null") };
    const index = requests.push(request) - 1;
    const left = new AbortController();
    let cut = false;
    stats.active++;
    res.on("close", () => {
      stats.active--;
      stats[res.writableEnded || cut ? "completed" : "aborted"]++;
      left.abort();
    });
    const reply = Array.isArray(script) ? script[Math.min(index, script.length - 1)]! : await script(request, index);
    if (!Array.isArray(reply)) {
      const { status, headers, body = { error: { message: `status ${status}` } } } = reply;
      res.writeHead(status, { "content-type": "application/json", ...headers });
      return void res.end(typeof body === "string" ? body : JSON.stringify(body));
    }

    let wake = () => {};
    res.on("drain", () => wake()).on("close", () => wake());
    async function write(bytes: string | Uint8Array, deltas = 0) {
      stats.sent += deltas;
      if (!res.write(bytes) && !left.signal.aborted) await new Promise<void>((resolve) => (wake = resolve));
    }
    const send = (delta: object) => write(frame(chunk(delta)), 1);

    res.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    let calls = 0;
    for (const step of reply) {
      if (left.signal.aborted) return;
      if (typeof step === "string") await send({ content: step });
      else if ("reasoning" in step) await send({ reasoning_content: step.reasoning });
      else if ("delta" in step) await send(step.delta);
      else if ("frames" in step) await write(step.frames.map(frame).join(""));
      else if ("raw" in step) await write(step.raw);
      else if ("finish" in step) return void res.end(ending(step.finish));
      else if ("end" in step) return void res.end();
      else if ("call" in step) {
        const { call: name, input = {} } = step;
        const call = { name, arguments: typeof input === "string" ? input : JSON.stringify(input) };
        await send({
          tool_calls: [{ index: calls, id: `call_${index}_${calls++}`, type: "function", function: call }],
        });
      } else if ("stall" in step) {
        if (typeof step.stall !== "number") await step.stall;
        else await sleep(Math.min(step.stall, 2 ** 31 - 1), null, { signal: left.signal }).catch(() => {});
      } else if ("endless" in step) {
        const block = frame(chunk({ content: step.endless })).repeat(100);
        while (!left.signal.aborted) await write(block, 100).then(() => new Promise(setImmediate));
      } else {
        // A reset could overtake what was written; closing our side first cannot.
        await sleep(50);
        cut = true;
        return void req.socket.end();
      }
    }
    if (!left.signal.aborted) res.end(ending(calls ? "tool_calls" : "stop"));
  }

  const listener = (req: IncomingMessage, res: ServerResponse) => handle(req, res).catch((error) => res.destroy(error));
  const server = tls ? createTlsServer(tls, listener) : createServer(listener);
  server.on("connection", () => stats.connections++);
  await new Promise<void>((resolve) => server.listen({ host: "127.0.0.1", port: 0, backlog: 8192 }, resolve));
  return {
    baseUrl: `${tls ? "https" : "http"}://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    requests,
    stats,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

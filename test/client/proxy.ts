import { connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";

export interface Exchange {
  /** Such as `GET /v1/runs/run_1/events`. */
  line: string;
  lastEventId: string | undefined;
  closed: boolean;
}

/** What to do with a response: pass it whole, or only so many bytes of it, and then cut the connection or go silent. */
export type Fate = undefined | { bytes: number | ((response: string) => number); stall?: boolean };

/** A TCP proxy in front of a test's server, which breaks the responses that `plan` picks. */
export async function cuttingProxy(
  target: string,
  plan: (exchange: Exchange, index: number) => Fate = () => undefined,
) {
  const exchanges: Exchange[] = [];
  const sockets = new Set<Socket>();
  const server = createServer((client) => {
    const upstream = connect(Number(new URL(target).port), "127.0.0.1");
    let exchange: Exchange | undefined;
    let fate: Fate;
    let response = "";
    let broken = false;
    for (const socket of [client, upstream]) {
      sockets.add(socket.setEncoding("latin1"));
      socket.on("error", () => {});
    }
    client.on("close", () => {
      if (exchange) exchange.closed = true;
      upstream.destroy();
    });
    upstream.on("close", () => broken || client.end());
    client.on("data", (text: string) => {
      const line = /^([A-Z]+ \S+) HTTP/.exec(text)?.[1];
      if (line) {
        exchange = { line, lastEventId: /^last-event-id: (\d+)/im.exec(text)?.[1], closed: false };
        fate = plan(exchange, exchanges.push(exchange) - 1);
        response = "";
      }
      // With no connection kept alive, a fetch has no stale one to blame, and never repeats a request by itself.
      upstream.write(line ? text.replace(/^connection: .*\r\n/im, "") : text, "latin1");
    });
    upstream.on("data", (chunk: string) => {
      if (broken) return;
      const sent = response.length;
      response += sent === 0 ? chunk.replace("\r\n", "\r\nconnection: close\r\n") : chunk;
      const limit = typeof fate?.bytes === "function" ? fate.bytes(response) : (fate?.bytes ?? -1);
      broken = limit >= 0 && limit <= response.length;
      client.write(response.slice(sent, broken ? limit : undefined), "latin1");
      // Bun's fetch throws away bytes that reach it together with the break.
      if (broken && !fate?.stall) setTimeout(() => client.end(), 20);
    });
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { url: `http://127.0.0.1:${(server.address() as { port: number }).port}`, exchanges };
}

/** Cuts just before this text, if it comes. */
export const cutAt = (text: string): Fate => ({ bytes: (response) => response.indexOf(text) });

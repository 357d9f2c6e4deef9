import type { AddressInfo } from "node:net";
import { ConfigError } from "../schema/errors.ts";
import type { App } from "../server/app.ts";
import { messageOf } from "../util/thrown.ts";

export interface Address {
  host: string;
  port: number;
}

export interface Listener {
  /** The real one, when 0 was asked for. */
  port: number;
  /** Takes no more connections, and resolves when the responses in progress have been sent. */
  stop(): Promise<unknown>;
}

type Listen = (address: Address, fetch: App["fetch"]) => Promise<Listener>;

/** The little of Deno that is used here. */
declare const Deno: {
  serve(
    options: { hostname: string; port: number; onListen(): void },
    handler: (request: Request) => Promise<Response>,
  ): { addr: { port: number }; shutdown(): Promise<void> };
};

/** Listens with the runtime's own server, or throws a `ConfigError`. */
export const listen: Listen = async (address, fetch) => {
  const { bun, deno } = process.versions;
  try {
    return await (bun ? onBun : deno ? onDeno : onNode)(address, fetch);
  } catch (error) {
    throw new ConfigError(`cannot listen on ${authority(address)}: ${await explain(error, address)}`);
  }
};

export function authority({ host, port }: Address): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`;
}

const onBun: Listen = async ({ host, port }, fetch) => {
  const server = Bun.serve({
    hostname: host,
    port,
    // Its second argument is the server, with which the routes lift the idle cut.
    fetch,
    // In development Bun shows errors to the client. Out of it, Bun would share a busy port unless told not to.
    development: false,
    reusePort: false,
    // The routes enforce `limits.bodyBytes`, with an error that a client can read.
    maxRequestBodySize: Number.MAX_SAFE_INTEGER,
  });
  return { port: server.port ?? port, stop: () => server.stop() };
};

const onDeno: Listen = async ({ host, port }, fetch) => {
  // Only `request.signal` tells of a client that leaves a blocking run. Deno warns once that it also aborts on success,
  // which the routes allow for, and nothing but a command line flag turns the warning off.
  const { warn } = console;
  console.warn = (...args) => {
    if (typeof args[0] !== "string" || !args[0].startsWith("Deno.serve: request.signal aborts")) warn(...args);
  };
  const server = Deno.serve({ hostname: host, port, onListen() {} }, (request) => fetch(request));
  return { port: server.addr.port, stop: () => server.shutdown() };
};

const onNode: Listen = async ({ host, port }, fetch) => {
  const { createAdaptorServer } = await import("@hono/node-server");
  const server = createAdaptorServer({ fetch: (request) => fetch(request), overrideGlobalObjects: false });
  await new Promise<void>((resolve, reject) => {
    // Node's own backlog of 511 would make a burst of clients wait a second to connect again.
    server.once("error", reject).listen({ host, port, backlog: 4096 }, resolve);
  });
  return { port: (server.address() as AddressInfo).port, stop: () => new Promise((resolve) => server.close(resolve)) };
};

/** Bun blames the port for every failure, so the host is tried with a port that cannot be at fault. */
async function explain(error: unknown, { host }: Address): Promise<string> {
  const { createServer } = await import("node:net");
  const probe = createServer();
  const hostIsUsable = await new Promise((resolve) => {
    probe.once("error", () => resolve(false)).listen({ host, port: 0 }, () => probe.close(() => resolve(true)));
  });
  if (!hostIsUsable) return "that is not an address of this machine. Choose another with --host";
  const { code } = error as NodeJS.ErrnoException;
  return code === "EADDRINUSE" ? "the port is already in use. Choose another with --port" : messageOf(error);
}

import type { AddressInfo } from "node:net";
import { ConfigError } from "../schema/errors.ts";
import type { App } from "../server/app.ts";
import { messageOf } from "../util/thrown.ts";

export interface Address {
  host: string;
  port: number;
}

interface Listener {
  /** The port that was bound, which differs from the one asked for if that was 0. */
  port: number;
  /** Takes no more connections, and resolves when the responses in progress have been sent. */
  stop(): Promise<unknown>;
}

type Listen = (address: Address, fetch: App["fetch"]) => Promise<Listener>;

/** The part of Deno's API that is used here. */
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

/** A host as a URL has it, which for an IPv6 address is in brackets. */
export const bracketed = (host: string): string => (host.includes(":") ? `[${host}]` : host);

export const authority = ({ host, port }: Address): string => `${bracketed(host)}:${port}`;

const onBun: Listen = async ({ host, port }, fetch) => {
  const server = Bun.serve({
    hostname: host,
    port,
    // Bun passes the server as the second argument, which the routes use to lift its idle timeout.
    fetch,
    // In development mode Bun shows errors to the client. Outside it, Bun shares a busy port unless told not to.
    development: false,
    reusePort: false,
    // The routes enforce `limits.bodyBytes`, with an error that a client can read.
    maxRequestBodySize: Number.MAX_SAFE_INTEGER,
  });
  return { port: server.port ?? port, stop: () => server.stop() };
};

const onDeno: Listen = async ({ host, port }, fetch) => {
  // `request.signal` is the only way to learn that a client has left a blocking run. On its first use Deno warns that
  // it also aborts on success, which the routes allow for. Only a command line flag turns the warning off, so it is
  // filtered out here.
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

/** Bun reports every failure as a busy port, so the host is tried with port 0 to learn which of them is at fault. */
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

import type { Client } from "@modelcontextprotocol/sdk/client/index.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { Session, SessionExpired } from "./session.ts";

export interface Connection {
  /** Makes a request in the live session. Opens one if there is none, once for however many callers. */
  send<T>(request: (client: Client) => Promise<T>, signal?: AbortSignal): Promise<T>;
  close(): Promise<void>;
}

const LEAST_PING_MS = 250;

export function connection(createTransport: () => Transport): Connection {
  const open = new Set<Session>();
  let current: Session | undefined;

  async function live(signal: AbortSignal | undefined): Promise<Session> {
    await current?.probing;
    // At shutdown, a call that was waiting must not start the server again.
    signal?.throwIfAborted();
    if (!current || current.retired) {
      const opened: Session = new Session(createTransport(), () => open.delete(opened));
      open.add(opened);
      current = opened;
    }
    const session = current;
    await session.ready;
    return session;
  }

  async function attempt<T>(request: (client: Client) => Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    const start = performance.now();
    const session = await live(signal);
    try {
      return await session.send(request);
    } catch (error) {
      // The next call waits for this ping on its own time, so after a timeout the ping gets only a share of that.
      const share = Math.max((performance.now() - start) / 4, LEAST_PING_MS);
      if (signal?.aborted) session.probe(isTimeout(signal.reason) ? share : Infinity, true);
      throw error;
    }
  }

  return {
    send: (request, signal) =>
      attempt(request, signal).catch((error) => {
        // After any other failure the request may have had its effect, so it is never sent again.
        if (error instanceof SessionExpired) return attempt(request, signal);
        throw error;
      }),
    async close() {
      await Promise.all([...open].map((session) => session.end()));
    },
  };
}

function isTimeout(reason: unknown): boolean {
  return reason instanceof Error && reason.name === "TimeoutError";
}

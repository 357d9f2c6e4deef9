import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport, StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { ErrorCode, McpError } from "@modelcontextprotocol/sdk/types.js";

export interface Connection {
  /** Makes a request in the current session. If there is none, one is opened, and concurrent callers share it. */
  send<T>(request: (client: Client) => Promise<T>, signal?: AbortSignal): Promise<T>;
  close(): Promise<void>;
}

const MIN_PING_MS = 250;

export function connection(createTransport: () => Transport): Connection {
  const open = new Set<Session>();
  let current: Session | undefined;

  async function liveSession(signal: AbortSignal | undefined): Promise<Session> {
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
    const session = await liveSession(signal);
    try {
      return await session.send(request);
    } catch (error) {
      // The next call waits for this ping, which counts against its timeout. So after a timeout, the ping gets only a
      // quarter of the time that this call took.
      const pingMs = Math.max((performance.now() - start) / 4, MIN_PING_MS);
      if (signal?.aborted) session.probe(isTimeout(signal.reason) ? pingMs : Infinity, true);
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

const TERMINATE_MS = 1000;
const PING_MS = 2000;
/** How long an expired session stays open, so that its pending calls can get their own refusals and be sent again. */
const EXPIRY_GRACE_MS = 5000;

/** The server refused a request because it no longer knows the session, so the request did not run. */
class SessionExpired extends Error {}

/** One session with a server. For a server that hookline starts, that is the life of one process. */
class Session {
  /** A retired session takes no new requests. */
  retired = false;
  readonly ready: Promise<void>;
  /** A ping that is under way, which may retire the session. */
  probing: Promise<void> | undefined;

  readonly #client = new Client({ name: "hookline", version: "1" });
  readonly #onClosed: () => void;
  #requests = 0;
  #grace: ReturnType<typeof setTimeout> | undefined;
  #closing: Promise<void> | undefined;

  constructor(transport: Transport, onClosed: () => void) {
    this.#onClosed = onClosed;
    this.#client.onclose = () => this.#retire();
    this.ready = this.#client.connect(transport).then(() => {
      // An HTTP transport never closes by itself: a dead server shows only as errors.
      this.#client.onerror = () => this.probe();
    });
    this.ready.catch(() => this.close());
  }

  async send<T>(request: (client: Client) => Promise<T>): Promise<T> {
    this.#requests++;
    try {
      return await request(this.#client);
    } catch (error) {
      if (!this.#isExpiry(error)) throw error;
      this.#expire();
      throw new SessionExpired(error.message);
    } finally {
      if (--this.#requests === 0 && this.retired) this.close();
    }
  }

  /** Finds out whether the server is still there. */
  probe(timeout = PING_MS, silenceIsFatal = false): void {
    if (this.retired) return;
    this.probing ??= this.#client
      .ping({ timeout: Math.min(timeout, PING_MS) })
      .then(undefined, (error: unknown) => {
        if (this.#isExpiry(error)) this.#expire();
        else if (!(error instanceof McpError)) this.close();
        else if (silenceIsFatal && error.code === ErrorCode.RequestTimeout) this.#retire();
      })
      .then(() => {
        this.probing = undefined;
      });
  }

  /** Fails every request that is under way. Never rejects. */
  close(): Promise<void> {
    this.retired = true;
    clearTimeout(this.#grace);
    this.#closing ??= Promise.resolve()
      .then(() => this.#client.close())
      .then(this.#onClosed, this.#onClosed);
    return this.#closing;
  }

  /** Tells an HTTP server to free the session, and closes it. A server that does not answer cannot delay shutdown. */
  async end(): Promise<void> {
    const { transport } = this.#client;
    if (!this.retired && transport instanceof StreamableHTTPClientTransport) {
      const timer = setTimeout(() => this.close(), TERMINATE_MS);
      await transport.terminateSession().catch(() => {});
      clearTimeout(timer);
    }
    await this.close();
  }

  /** Other runs' calls may yet be answered, so closing waits for them. */
  #retire(): void {
    this.retired = true;
    if (this.#requests === 0) this.close();
  }

  #expire(): void {
    if (!this.#closing) this.#grace ??= setTimeout(() => this.close(), EXPIRY_GRACE_MS);
    this.#retire();
  }

  /** For an unknown session the specification says 404. The reference server, and many modelled on it, answer 400. */
  #isExpiry(error: unknown): error is StreamableHTTPError {
    if (!(error instanceof StreamableHTTPError) || this.#client.transport?.sessionId === undefined) return false;
    return error.code === 404 || (error.code === 400 && /session|not initialized/i.test(error.message));
  }
}

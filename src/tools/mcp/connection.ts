import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport, StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { ErrorCode, McpError } from "@modelcontextprotocol/sdk/types.js";
import { CLIENT_INFO, StatelessClient } from "./stateless-client.ts";

type AnyClient = Client | StatelessClient;
type Request<T> = (client: Pick<StatelessClient, "request">) => Promise<T>;

export interface Connection {
  /** Makes a request in the current session. If there is none, one is opened, and concurrent callers share it. */
  send<T>(request: Request<T>, signal?: AbortSignal): Promise<T>;
  close(): Promise<void>;
}

const MIN_PING_MS = 250;

/** `isStateless` asks for a transport for revision 2026-07-28, which has no handshake. */
export function connection(createTransport: (isStateless: boolean) => Transport): Connection {
  const open = new Set<Session>();
  let current: Session | undefined;
  /** Counts the calls to `close`, so that an opening which one of them ended is not tried again. */
  let closings = 0;
  let opening: Promise<Session> | undefined;
  /** Which revision worked last. At first the handshake is tried, since any other request may crash an older server. */
  let wasStateless = false;

  async function liveSession(signal: AbortSignal | undefined): Promise<Session> {
    await current?.probing;
    // At shutdown, a call that was waiting must not start the server again.
    signal?.throwIfAborted();
    if (current && !current.retired) return current;
    opening ??= negotiate().finally(() => {
      opening = undefined;
    });
    return opening;
  }

  async function negotiate(): Promise<Session> {
    const closingsBefore = closings;
    try {
      return await openSession(wasStateless);
    } catch (error) {
      if (closings > closingsBefore || !mayBeWrongRevision(error)) throw error;
      return openSession(!wasStateless).catch((second) => Promise.reject(mayBeWrongRevision(second) ? error : second));
    }
  }

  async function openSession(isStateless: boolean): Promise<Session> {
    const client = isStateless ? new StatelessClient() : new Client(CLIENT_INFO);
    const session: Session = new Session(client, createTransport(isStateless), () => open.delete(session));
    open.add(session);
    await session.ready;
    wasStateless = isStateless;
    current = session;
    return session;
  }

  async function attempt<T>(request: Request<T>, signal: AbortSignal | undefined): Promise<T> {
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
      closings++;
      await Promise.all([...open].map((session) => session.end()));
    },
  };
}

/** A server refuses an opening that it does not know with any error at all, or by exiting. */
function mayBeWrongRevision(error: unknown): boolean {
  if (error instanceof StreamableHTTPError) return [400, 404, 405].includes(error.code ?? 0);
  if (error instanceof McpError) return error.code !== ErrorCode.RequestTimeout;
  return error instanceof Error && error.message.includes("protocol version is not supported");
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

  readonly #client: AnyClient;
  readonly #onClosed: () => void;
  #requests = 0;
  #grace: ReturnType<typeof setTimeout> | undefined;
  #closing: Promise<void> | undefined;

  constructor(client: AnyClient, transport: Transport, onClosed: () => void) {
    this.#client = client;
    this.#onClosed = onClosed;
    this.#client.onclose = () => this.#retire();
    this.ready = this.#client.connect(transport).then(() => {
      // An HTTP transport never closes by itself: a dead server shows only as errors.
      this.#client.onerror = () => this.probe();
    });
    this.ready.catch(() => this.close());
  }

  async send<T>(request: Request<T>): Promise<T> {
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

  /** Pings the server. A failed connection closes the session, but a timeout retires it only if `silenceIsFatal`. */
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

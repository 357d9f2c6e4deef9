import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport, StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { ErrorCode, McpError } from "@modelcontextprotocol/sdk/types.js";

const GOODBYE_MS = 1000;
const PING_MS = 2000;
/** How long the calls under way in an expired session have to learn of that themselves, and so be sent again. */
const EXPIRY_GRACE_MS = 5000;

/** The server refused a request because it no longer knows the session, so the request did not run. */
export class SessionExpired extends Error {}

/** One session with a server. For a server that hookline starts, that is the life of one process. */
export class Session {
  /** Whether it takes no new requests. */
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

  /** Lets an HTTP server free the session, but does not let it hold up shutdown. */
  async end(): Promise<void> {
    const { transport } = this.#client;
    if (!this.retired && transport instanceof StreamableHTTPClientTransport) {
      const timer = setTimeout(() => this.close(), GOODBYE_MS);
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

  /** The specification says 404. The reference server, and the many that were modelled on it, say 400. */
  #isExpiry(error: unknown): error is StreamableHTTPError {
    if (!(error instanceof StreamableHTTPError) || this.#client.transport?.sessionId === undefined) return false;
    return error.code === 404 || (error.code === 400 && /session|not initialized/i.test(error.message));
  }
}

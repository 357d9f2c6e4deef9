import type { Socket, SocketHandler } from "bun";
import { ENCODED_AT_ONCE, slicesOf } from "../../util/large-text.ts";
import { inSlices, type Steps } from "../../util/pace.ts";
import { decompressed, type HttpResponse, type Post, type Target } from "./response.ts";
import { ResponseParser } from "./response-parser.ts";

/** With more than this unread, the socket is paused, and TCP holds the provider back. */
const MAX_UNREAD_BYTES = 64 * 1024;
const MAX_IDLE_CONNECTIONS = 256;
const IDLE_SECONDS = 30;

/** A connection serves one exchange at a time, and between them waits in its pool. */
type Connection = Socket<{ pool: Set<Connection>; exchange: Exchange | undefined }>;

/** HTTP/1.1 over Bun's own sockets, which check the certificate and its host name as `fetch` does. */
export function postOverSocket({ url, headers }: Target): Post {
  const tls = url.protocol === "https:";
  const address = { hostname: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || (tls ? 443 : 80)), tls };
  const usualHead = headWith({});
  const pool = new Set<Connection>();

  function headWith(own: Target["headers"]): string {
    const fields = Object.entries({ host: url.host, ...headers, ...own }).map(
      ([name, value]) => `${name}: ${value}\r\n`,
    );
    return `POST ${url.pathname}${url.search} HTTP/1.1\r\n${fields.join("")}`;
  }

  function send(request: Buffer, signal: AbortSignal): Promise<HttpResponse> {
    const exchange = new Exchange(request, signal);
    const [idle] = pool;
    if (idle) exchange.begin(idle);
    else {
      Bun.connect({ ...address, socket: HANDLER, data: { pool, exchange } }).then(
        (connection) => exchange.hold(connection),
        (error) => exchange.fail(error),
      );
    }
    return exchange.response();
  }

  /** The body is encoded straight into its place, since joining it to the head would first copy all of it. */
  function startRequest(head: string, bodyBytes: number): Buffer {
    const start = `${head}content-length: ${bodyBytes}\r\n\r\n`;
    const request = Buffer.allocUnsafe(Buffer.byteLength(start) + bodyBytes);
    request.write(start);
    return request;
  }

  function* encodeLong(head: string, body: string): Steps<Buffer> {
    let left = 0;
    for (const slice of slicesOf(body)) {
      left += Buffer.byteLength(slice);
      yield;
    }
    const request = startRequest(head, left);
    for (const slice of slicesOf(body)) {
      left -= request.write(slice, request.length - left);
      yield;
    }
    return request;
  }

  return (body, signal, own) => {
    const head = own ? headWith(own) : usualHead;
    if (body.length > ENCODED_AT_ONCE) {
      return Promise.resolve(inSlices(encodeLong(head, body), signal)).then((request) => send(request, signal));
    }
    const bodyBytes = Buffer.byteLength(body);
    const request = startRequest(head, bodyBytes);
    request.write(body, request.length - bodyBytes);
    return send(request, signal);
  };
}

const HANDLER: SocketHandler<Connection["data"]> = {
  // With no `handshake` handler, this comes only once TLS has been agreed.
  open: (connection) => connection.data.exchange?.begin(connection),
  drain: (connection) => connection.data.exchange?.send(),
  data(connection, bytes) {
    if (connection.data.exchange) connection.data.exchange.receive(bytes);
    else connection.terminate();
  },
  timeout: (connection) => connection.terminate(),
  error: (connection, error) => connection.data.exchange?.fail(error),
  close(connection, error) {
    const { pool, exchange } = connection.data;
    pool.delete(connection);
    // Whatever lost this one unanswered, such as a gateway's restart, has probably lost the idle ones too.
    if (exchange?.status === 0) for (const idle of pool) idle.terminate();
    exchange?.closed(error ?? connection.getAuthorizationError());
  },
};

/** One request and its response. */
class Exchange implements HttpResponse {
  readonly #parser = new ResponseParser();
  readonly #signal: AbortSignal;
  #connection: Connection | undefined;
  #begun = false;
  #unsent: Buffer | undefined;
  #unread: Uint8Array[] = [];
  #unreadBytes = 0;
  #failure: { error: unknown } | undefined;
  #wake: (() => void) | undefined;

  constructor(request: Buffer, signal: AbortSignal) {
    this.#unsent = request;
    this.#signal = signal;
    signal.addEventListener("abort", this.close);
  }

  get status(): number {
    return this.#parser.status;
  }

  get isComplete(): boolean {
    return this.#parser.done;
  }

  readonly header = (name: string): string | undefined => this.#parser.header(name);

  headerNames(): string[] {
    return this.#parser.headerNames();
  }

  /** Resolves when the head has come. */
  async response(): Promise<HttpResponse> {
    while (this.status === 0) await this.#change();
    return decompressed(this);
  }

  /** What came before a failure is given before it. */
  read(): Promise<Uint8Array | undefined> {
    return new Promise((resolve, reject) => {
      this.#wake = () => {
        if (this.#unreadBytes > 0 || this.#parser.done) resolve(this.#takeUnread());
        else if (this.#failure) reject(this.#failure.error);
      };
      this.#wake();
    });
  }

  #takeUnread(): Uint8Array | undefined {
    this.#wake = undefined;
    const bytes = this.#unread.length > 1 ? Buffer.concat(this.#unread) : this.#unread[0];
    if (this.#unreadBytes > MAX_UNREAD_BYTES) this.#connection?.resume();
    this.#unread = [];
    this.#unreadBytes = 0;
    return bytes;
  }

  readonly close = (): void => {
    if (!this.#parser.done) this.fail(this.#signal.reason ?? new Error("the response was closed"));
  };

  /** Takes a new connection before TLS has been agreed, only so that an abort can drop it. */
  hold(connection: Connection): void {
    if (connection.data.exchange !== this) return;
    this.#connection = connection;
    if (this.#failure) this.#release(false);
  }

  begin(connection: Connection): void {
    connection.data.pool.delete(connection);
    connection.data.exchange = this;
    this.#connection = connection;
    this.#begun = true;
    connection.timeout(0);
    connection.ref();
    if (this.#failure) this.#release(false);
    else this.send();
  }

  send(): void {
    if (!this.#begun || !this.#unsent || !this.#connection) return;
    const sent = Math.max(0, this.#connection.write(this.#unsent));
    this.#unsent = sent < this.#unsent.length ? this.#unsent.subarray(sent) : undefined;
  }

  receive(bytes: Buffer): void {
    try {
      const body = this.#parser.feed(bytes);
      if (body.length > 0) this.#unread.push(body);
      this.#unreadBytes += body.length;
    } catch (error) {
      this.fail(error);
      return;
    }
    if (this.#parser.done) this.#release(this.#parser.reusable && !this.#unsent);
    else if (this.#unreadBytes > MAX_UNREAD_BYTES) this.#connection?.pause();
    this.#wake?.();
  }

  closed(error: unknown): void {
    if (!error) this.#parser.end();
    this.fail(error ?? new Error("the connection was closed"));
  }

  fail(error: unknown): void {
    this.#failure ??= { error };
    this.#release(false);
    this.#wake?.();
  }

  #change(): Promise<void> {
    if (this.#failure) return Promise.reject(this.#failure.error);
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  #release(reusable: boolean): void {
    const connection = this.#connection;
    this.#connection = undefined;
    this.#signal.removeEventListener("abort", this.close);
    if (!connection) return;
    connection.data.exchange = undefined;
    if (!reusable || connection.data.pool.size >= MAX_IDLE_CONNECTIONS) {
      connection.terminate();
      return;
    }
    connection.resume();
    connection.unref();
    connection.timeout(IDLE_SECONDS);
    connection.data.pool.add(connection);
  }
}

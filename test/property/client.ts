import { setTimeout as sleep } from "node:timers/promises";
import type { Run } from "hookline";
import type { Route } from "./case.ts";
import type { Outside } from "./faults.ts";
import type { Exchange, Scene } from "./scene.ts";
import type { Server } from "./server.ts";

/** Whatever takes longer than this is stuck. */
const PATIENCE_MS = 20_000;

interface Sent {
  as?: string;
  body?: object;
  headers?: Record<string, string>;
}

/** Talks to a case's server, keeps all that it is sent, and commits the faults that come from outside. */
export class Client {
  readonly #scene: Scene;
  readonly #server: Server;
  readonly #aside: Promise<unknown>[] = [];
  #connection = new AbortController();

  constructor(scene: Scene, server: Server) {
    this.#scene = scene;
    this.#server = server;
    scene.moments.outside = (kind, runId) => this.#commit(kind, runId);
    scene.sendJoin = () => {
      const joining = this.join();
      this.#aside.push(joining);
      // A run that is ending answers no join until it has ended.
      return Promise.race([joining, sleep(scene.case.joinsAt === "end" ? 5 : 300)]);
    };
  }

  /** Sends the request that joins, or repeats it. */
  async join(): Promise<void> {
    const { join, joinMark, text, wire, case: drawn } = this.#scene;
    const { signal } = this.#connection;
    const request = { threadId: join!.threadId, input: `${joinMark} ${text}`, mode: drawn.mode, background: true };
    const body = { ...request, ifBusy: "join", metadata: { joins: true } };
    try {
      const response = await this.#fetch("/v1/runs", { body, headers: { "idempotency-key": joinMark } }, signal);
      const answer = await response.text();
      wire.push(answer);
      if (response.headers.has("x-hookline-ignored")) join!.joined = JSON.parse(answer).id;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /** The same, once more and with its own connection, as a client would that had no answer. */
  async joinAgain(): Promise<void> {
    this.#connection = new AbortController();
    await this.join();
    await this.settle();
  }

  async read(path: string, as = "root"): Promise<{ status: number; text: string }> {
    const response = await this.#fetch(path, { as });
    const text = await response.text();
    this.#scene.wire.push(text);
    return { status: response.status, text };
  }

  async get(path: string) {
    return JSON.parse((await this.read(path)).text);
  }

  /** Sends a request that starts, resumes or ends a run, and then waits until no run is running. */
  async drive(route: Route, path: string, sent: Sent): Promise<Exchange> {
    this.#connection = new AbortController();
    const exchange = { route, status: 0, streamed: false, body: "", runId: null as string | null, left: false };
    try {
      const response = await this.#fetch(path, sent, this.#connection.signal);
      exchange.status = response.status;
      exchange.streamed = response.headers.get("content-type") === "text/event-stream";
      exchange.runId = response.headers.get("x-run-id");
      for await (const text of response.body!.pipeThrough(new TextDecoderStream())) exchange.body += text;
    } catch (error) {
      if (!this.#connection.signal.aborted) throw new Error(`${path}: ${error}, after ${exchange.body.slice(-300)}`);
      exchange.left = true;
    }
    this.#scene.exchanges.push(exchange);
    this.#scene.wire.push(route === "ag-ui" ? withoutOwnWords(exchange.body) : exchange.body);
    await this.settle();
    return exchange;
  }

  /** Waits until no run is running, and restarts the server if it is down. */
  async settle(): Promise<void> {
    const server = this.#server;
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(10)) {
      if (server.pending > 0) continue;
      await Promise.all(this.#aside.splice(0));
      server.outage = false;
      if (!server.isUp) await server.restart();
      // A job may meet its fault at any time, so this counts only if none came meanwhile.
      const { struck } = this.#scene.moments;
      const running: Run[] | undefined = (await this.get("/v1/runs?status=running")).data;
      if (running?.length === 0 && struck === this.#scene.moments.struck) return;
    }
    throw new Error("a run or a request never ended");
  }

  #commit(kind: Outside, runId = this.#scene.mainRunId): void {
    if (kind === "disconnect") this.#connection.abort();
    else if (kind === "shutdown") void this.#server.shutDown();
    else if (kind === "outage") {
      this.#server.outage = true;
      // A join, or the request of a resumable run, is not answered until the store is back.
      const { resume, defers, joinsAt } = this.#scene.case;
      if (resume || defers || joinsAt) this.#aside.push(sleep(50).then(() => (this.#server.outage = false)));
    } else if (kind === "kill") {
      this.#connection.abort();
      this.#server.kill();
    } else {
      const cancel = this.#fetch(`/v1/runs/${runId}/cancel`, { body: {} });
      this.#aside.push(cancel.then(async (response) => this.#scene.wire.push(await response.text())));
    }
  }

  #fetch(path: string, { as = "ann", body, headers }: Sent, signal?: AbortSignal): Promise<Response> {
    return fetch(this.#server.url + path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${as}`, ...headers },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])]),
    });
  }
}

/** An AG-UI snapshot gives a client back the questions that it sent, which is no leak but would look like one. */
const withoutOwnWords = (body: string) =>
  body.replace(/(?<=^data: )\{"type":"MESSAGES_SNAPSHOT".*(?=\n)/gm, (json) => {
    const { messages, ...snapshot } = JSON.parse(json);
    const isOwn = ({ role, id = "" }) => role === "user" && !id.startsWith("item_");
    return JSON.stringify({ ...snapshot, messages: messages.filter((message) => !isOwn(message)) });
  });

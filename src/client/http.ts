import type { JsonObject } from "../schema/json.ts";
import type { ClientResult, Decision } from "../schema/requests.ts";
import type { DecisionRecord, Run } from "../schema/runs.ts";
import type { Awaitable } from "../util/async.ts";

export interface HttpOptions {
  /** Where the server is, with any prefix that it is mounted under and without `/v1`. In a page it may be relative. */
  baseUrl: string | URL;
  /** Sent as `Authorization: Bearer`. */
  apiKey?: string;
  /** Sent with every request. A function is asked each time, so a token can be renewed between reconnections. */
  headers?: HeadersInit | (() => Awaitable<HeadersInit>);
  /** The default is the global `fetch`. `createApp`'s own `fetch` works too, with no socket. */
  fetch?: (request: Request) => Awaitable<Response>;
}

export interface Reconnect {
  /** How many times in a row to try again without getting anything new. The default is 6, and 16 for a resumable run. */
  attempts: number;
  /** The first wait, which doubles up to 20 times itself. The default is 250. */
  delayMs: number;
  /** A connection that is silent for this long is taken as cut. The server pings every 5 s. The default is 30,000. */
  idleMs: number;
}

export interface RequestOptions {
  method?: "POST" | "PATCH" | "DELETE";
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string | undefined>;
  /** If this is a function, it is called each time that the request is sent. */
  body?: object | (() => Promise<object>);
  signal?: AbortSignal;
}

/** A POST that has been prepared but not sent. */
export interface Post {
  path: string;
  options: RequestOptions;
  /** Only for a decision. If the approval turns out to be decided, tells whether it was by this request. */
  isRecordedIn?(run: Run): boolean;
}

/** Each method resolves only for a 2xx response. Otherwise it throws a `HooklineError`, or the signal's reason. */
export interface Http {
  /** Whether any request has succeeded, which shows that the address is right. */
  hasSucceeded(): boolean;
  /** How to reconnect for a run, or before there is one. A run that outlives its server gets more attempts. */
  reconnectFor(runId?: string): Reconnect;
  send(path: string, options?: RequestOptions): Promise<Response>;
  text(path: string, options?: RequestOptions): Promise<string>;
  blob(path: string, options?: RequestOptions): Promise<Blob>;
  json<T>(path: string, options?: RequestOptions): Promise<T>;
}

/** A client remembers this many resumable runs: those that it last heard of. */
const MAX_RESUMABLE = 10_000;

/** By default these take about 13 s, and about a minute. */
const ATTEMPTS = 6;
const RESUMABLE_ATTEMPTS = 16;

export function createHttp(
  { baseUrl, apiKey, headers: shared, fetch: send = fetch }: HttpOptions,
  { attempts, delayMs = 250, idleMs = 30_000 }: Partial<Reconnect>,
): Http {
  const base = readBaseUrl(baseUrl);
  let succeeded = false;
  const resumable = new Set<string | null>();

  async function request(
    path: string,
    { method, query, headers: own, body, signal }: RequestOptions = {},
  ): Promise<Response> {
    const url = new URL(path, base);
    for (const [name, value] of defined(query)) url.searchParams.set(name, value);
    const headers = new Headers(typeof shared === "function" ? await shared() : shared);
    if (apiKey) headers.set("authorization", `Bearer ${apiKey}`);
    if (body) headers.set("content-type", "application/json");
    for (const [name, value] of defined(own)) headers.set(name, value);

    const json = body && JSON.stringify(typeof body === "function" ? await body() : body);
    const outgoing = new Request(url, { method, headers, body: json, signal });
    const response = await overNetwork(() => send(outgoing), signal);
    if (!response.ok) throw await readRefusal(response);
    succeeded = true;
    if (response.headers.get("x-hookline-resumable") === "true") noteResumable(response.headers.get("x-run-id"));
    return response;
  }

  function noteResumable(runId: string | null): void {
    resumable.delete(runId);
    resumable.add(runId);
    if (resumable.size > MAX_RESUMABLE) resumable.delete(resumable.values().next().value ?? null);
  }

  async function overNetwork<T>(step: () => Awaitable<T>, signal: AbortSignal | undefined): Promise<T> {
    signal?.throwIfAborted();
    try {
      return await step();
    } catch (cause) {
      signal?.throwIfAborted();
      throw connectionError(`no answer from ${base.origin}`, { cause });
    }
  }

  const read = (response: Response, options?: RequestOptions) => overNetwork(() => response.text(), options?.signal);

  return {
    hasSucceeded: () => succeeded,
    reconnectFor: (runId = "") => ({
      attempts: attempts ?? (resumable.has(runId) ? RESUMABLE_ATTEMPTS : ATTEMPTS),
      delayMs,
      idleMs,
    }),
    send: request,
    text: async (path, options) => read(await request(path, options), options),
    async blob(path, options) {
      const response = await request(path, options);
      return overNetwork(() => response.blob(), options?.signal);
    },
    async json(path, options) {
      const response = await request(path, options);
      const text = await read(response, options);
      try {
        return JSON.parse(text);
      } catch {
        throw badResponse(response, "JSON");
      }
    },
  };
}

function readBaseUrl(given: string | URL): URL {
  const page = (globalThis as { location?: { href: string } }).location?.href;
  const url = given !== undefined && URL.canParse(given, page) ? new URL(given, page) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new TypeError('baseUrl must be an http or https URL, such as "http://localhost:8787"');
  }
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return url;
}

function defined(record: RequestOptions["query"] = {}): [name: string, value: string][] {
  return Object.entries(record).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
}

export function pathTo(collection: string, id: string, rest = ""): string {
  return `v1/${collection}/${encodeURIComponent(id)}${rest}`;
}

export function runPath(runId: string, rest = ""): string {
  return pathTo("runs", runId, rest);
}

export function post(path: string, body: RequestOptions["body"], idempotencyKey?: string): Post {
  return { path, options: { method: "POST", body, headers: { "idempotency-key": idempotencyKey } } };
}

export function postResults(runId: string, results: ClientResult[]): Post {
  return post(runPath(runId, "/results"), { results });
}

export function postDecision(runId: string, approvalId: string, decision: Decision): Post {
  const isThis = (made: DecisionRecord) =>
    made.approvalId === approvalId &&
    made.decision === decision.decision &&
    (!made.edited || decision.input !== undefined);
  return {
    ...post(runPath(runId, `/approvals/${encodeURIComponent(approvalId)}`), decision),
    isRecordedIn: ({ decisions }) => decisions.some(isThis),
  };
}

/** What became of an approval that no longer waits. */
type ApprovalOutcome = "decided" | "expired" | "withdrawn";

/** Whether a repeated answer may have been refused only because its first attempt was taken. */
export function mayHaveBeenTaken({ code, details }: HooklineError): boolean {
  return code === "already_decided" && (details?.outcome ?? "decided") === "decided";
}

interface Facts {
  code: string;
  message: string;
  label?: string;
  hook?: string;
  runId?: string;
  status?: number;
  details?: JsonObject;
  run?: Run;
  cause?: unknown;
}

/** A refusal, a run that failed, or a server that could not be reached. An abort throws its signal's reason instead. */
export class HooklineError extends Error {
  override readonly name = "HooklineError";
  /** The server's code, or one of the client's own: `connection_error` and `bad_response`. */
  readonly code: string;
  /** A run's failure in words, such as `run event hook error`. */
  readonly label: string | undefined;
  /** The hook that failed. */
  readonly hook: string | undefined;
  readonly runId: string | undefined;
  /** The HTTP status, if that is how the failure came. */
  readonly status: number | undefined;
  /** For a decision that came too late, `outcome` says why. */
  readonly details: (JsonObject & { outcome?: ApprovalOutcome }) | undefined;
  /** The failed run, if the server answered with it. */
  readonly run: Run | undefined;

  constructor(facts: Facts) {
    super(facts.message, "cause" in facts ? { cause: facts.cause } : undefined);
    this.code = facts.code;
    this.label = facts.label;
    this.hook = facts.hook;
    this.runId = facts.runId;
    this.status = facts.status;
    this.details = facts.details;
    this.run = facts.run;
  }
}

export function requireSuccess(run: Run): Run {
  if (run.error) throw new HooklineError({ ...run.error, runId: run.id, run });
  return run;
}

export function connectionError(message: string, facts: Pick<Facts, "runId" | "cause">): HooklineError {
  return new HooklineError({ code: "connection_error", message, ...facts });
}

export function badResponse({ status }: Response, expected: string): HooklineError {
  const message = `expected ${expected} from hookline, but got something else with HTTP ${status}`;
  return new HooklineError({ code: "bad_response", message, status });
}

/** The error for a response that is not a success. It may be from a proxy, and so not be in hookline's form. */
async function readRefusal(response: Response): Promise<HooklineError> {
  const body = await response.json().catch(() => null);
  if (typeof body?.error?.code !== "string") return badResponse(response, "an answer");
  const { error, run } = body;
  const { label, hook, runId = run?.id } = error.details ?? {};
  return new HooklineError({ label, hook, ...error, runId, run, status: response.status });
}

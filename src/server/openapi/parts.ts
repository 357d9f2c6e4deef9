import { ERROR_STATUS, type ErrorCode } from "../../schema/errors.ts";
import { ItemQuery, RunQuery, ThreadId } from "../../schema/requests.ts";
import { inlineSchema, type SchemaName, schemaRef } from "./schemas.ts";

// The pieces that operations are made of.

const text = { type: "string" };
const day = { type: "string", format: "date" };
const frameId = { type: "integer", minimum: 0 };

const parameter = (place: "path" | "query" | "header", name: string, description: string, schema: object = text) => ({
  name,
  in: place,
  ...(place === "path" && { required: true }),
  description,
  schema,
});

const filter = (name: keyof typeof RunQuery.shape, description: string) =>
  parameter("query", name, description, inlineSchema(RunQuery.shape[name]));

export const PARAMETERS = {
  RunId: parameter("path", "id", "The run."),
  ThreadId: parameter("path", "id", "The thread.", inlineSchema(ThreadId)),
  ApprovalId: parameter("path", "approvalId", "One of the run's `approvals`."),
  FileId: parameter("path", "id", "The `id` of one of an item's `files`."),
  User: parameter("path", "user", "The caller's own user, or for an admin any."),
  ChatId: parameter("path", "chatId", "The `id` that `useChat` sends.", inlineSchema(ThreadId)),
  Agent: parameter("path", "agent", "The agent's name."),
  Model: parameter("path", "id", "The agent's name."),
  Limit: filter("limit", "The most entries in the page."),
  Cursor: filter("cursor", "The `nextCursor` of the page before."),
  ItemCursor: parameter(
    "query",
    "cursor",
    "The `nextCursor` of the page before.",
    inlineSchema(ItemQuery.shape.cursor),
  ),
  OfUser: filter("user", "Only this user's."),
  By: parameter("query", "by", "What to add up by.", { enum: ["user", "agent", "model", "day"], default: "day" }),
  From: parameter("query", "from", "The first UTC day to count.", day),
  To: parameter("query", "to", "The last UTC day to count.", day),
  Internal: parameter("query", "internal", "Also list the agents that only other agents run.", { type: "boolean" }),
  OfThread: filter("threadId", "Only this thread's runs."),
  OfAgent: filter("agent", "Only this agent's runs."),
  OfStatus: filter("status", "Only runs with this status."),
  After: parameter("query", "after", "Start after the frame with this id.", frameId),
  LastEventId: parameter("header", "Last-Event-ID", "The same as `after`, and wins over it.", frameId),
  IdempotencyKey: parameter("header", "Idempotency-Key", "A repeat gets the first request's run, or its replay.", {
    type: "string",
    minLength: 1,
    maxLength: 255,
  }),
  OnThread: parameter(
    "header",
    "x-thread-id",
    "Use this stored thread's history, and take only the last user message from the body.",
    inlineSchema(ThreadId),
  ),
};

export const parameters = (...names: (keyof typeof PARAMETERS)[]): object[] =>
  names.map((name) => ({ $ref: `#/components/parameters/${name}` }));

export const HEADERS = {
  "x-run-id": { description: "The run.", schema: text },
  "x-thread-id": { description: "The run's thread.", schema: text },
  "x-should-retry": { description: "`false` if a repeat could run tools again, or cannot succeed.", schema: text },
  "x-vercel-ai-ui-message-stream": { description: "The protocol's version.", schema: { const: "v1" } },
  "Retry-After": { description: "Seconds to wait.", schema: { type: "integer" } },
};

export const headers = (...names: (keyof typeof HEADERS)[]): object =>
  Object.fromEntries(names.map((name) => [name, { $ref: `#/components/headers/${name}` }]));

export const RUN_HEADERS: object = headers("x-run-id", "x-thread-id");

export const json = (name: SchemaName): object => ({ "application/json": { schema: schemaRef(name) } });

/** The schema is that of each event's `data`. */
export const events = (name: SchemaName): object => ({ "text/event-stream": { schema: schemaRef(name) } });

export const plain = (type: string): object => ({ [type]: { schema: text } });

export const body = (name: SchemaName): object => ({ required: true, content: json(name) });

type Status = (typeof ERROR_STATUS)[ErrorCode];

const MEANINGS: Record<ErrorCode, string> = {
  invalid_request: "the request is malformed; `details.fields` names each wrong field",
  unsupported: "the request has something that the agent does not accept, or the model cannot take",
  unauthorized: "the key is missing or not valid",
  forbidden: "these credentials may not decide this approval, or read the metrics",
  forbidden_origin: "the Origin or Host is not allowed",
  inbound_blocked: "a hook refused the request",
  not_found: "there is no such agent, run, thread, file or wait for this caller",
  thread_busy: "the thread has an unfinished run, named in `details.runId`",
  mode_not_allowed: "the agent does not serve this mode",
  no_event_log: "a blocking run was asked for as a stream",
  already_decided: "the approval or tool request no longer waits",
  too_large: "the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`",
  idempotency_mismatch: "the Idempotency-Key was used with a different request",
  over_budget: "the tenant or the user is past `limits.tokensPerDay`",
  auth_unavailable: "credentials cannot be checked just now, as when a JWKS server is down",
  rate_limited: "the tenant is over `limits.runsPerMinute`",
  hook_error: "a hook failed before there was a run",
  secret_mismatch: "the paused run was sealed with another secret",
  internal_error: "the server failed",
  overloaded: "the server is at `limits.activeRuns`, or is shutting down",
  store_error: "the store failed",
};

const codesOf = (status: number) =>
  (Object.keys(MEANINGS) as ErrorCode[]).filter((code) => ERROR_STATUS[code] === status);

/** Lists the error codes that have this status. */
export const meaningOf = (status: number): string =>
  codesOf(status)
    .map((code) => `- \`${code}\`: ${MEANINGS[code]}.`)
    .join("\n");

export const retryHeaders = (status: number): object | undefined =>
  status === 429 || status === 503 ? headers("Retry-After") : undefined;

function refusal(status: Status): object {
  const examples = codesOf(status).map((code) => [code, { value: { error: { code, message: MEANINGS[code] } } }]);
  return {
    description: meaningOf(status),
    headers: retryHeaders(status),
    content: { "application/json": { schema: schemaRef("ErrorResponse"), examples: Object.fromEntries(examples) } },
  };
}

export const REFUSALS: object = Object.fromEntries(
  Object.values(ERROR_STATUS).map((status) => [`Error${status}`, refusal(status)]),
);

export const refusals = (...statuses: Status[]): object =>
  Object.fromEntries(statuses.map((status) => [status, { $ref: `#/components/responses/Error${status}` }]));

/** `KEYED` lists the error statuses of any route that needs a key, and `STARTING` those of one that starts a run. */
export const KEYED: readonly Status[] = [401, 403, 500, 503];
export const STARTING: readonly Status[] = [...KEYED, 400, 404, 409, 413, 422, 429];

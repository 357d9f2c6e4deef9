import { ERROR_STATUS, type ErrorCode } from "../../schema/errors.ts";
import { ThreadId } from "../../schema/requests.ts";
import { inlineSchema, schemaRef } from "./schemas.ts";

// The headers and refusals that routes share. Their schemas are in schemas.ts.

const text = { type: "string" };

interface Header {
  description: string;
  schema: object;
}

export const REQUEST_HEADERS = {
  "Last-Event-ID": { description: "The same as `after`, and wins over it.", schema: { type: "integer", minimum: 0 } },
  "x-ai-sdk-version": {
    description: "The page's version of `ai`, such as `7.1.5`. What older versions cannot take is left out.",
    schema: text,
  },
  "Idempotency-Key": {
    description: "A repeat gets the first request's run, or its replay.",
    schema: { ...text, minLength: 1, maxLength: 255 },
  },
  "x-thread-id": {
    description: "Use this stored thread's history, and take only the last user message from the body.",
    schema: inlineSchema(ThreadId) as object,
  },
} satisfies Record<string, Header>;

export type RequestHeader = keyof typeof REQUEST_HEADERS;

export const RESPONSE_HEADERS = {
  "x-run-id": { description: "The run.", schema: text },
  "x-thread-id": { description: "The run's thread.", schema: text },
  "x-hookline-resumable": {
    description: "Whether the run outlives its server, or will once it is decided.",
    schema: { type: "boolean" },
  },
  "x-hookline-joined": {
    description: "Whether this request's input joined a run that another request started.",
    schema: { type: "boolean" },
  },
  "x-should-retry": { description: "`false` if a repeat could run tools again, or cannot succeed.", schema: text },
  "x-vercel-ai-ui-message-stream": { description: "The protocol's version.", schema: { const: "v1" } },
  "Retry-After": { description: "Seconds to wait.", schema: { type: "integer" } },
} satisfies Record<string, Header>;

export type ResponseHeader = keyof typeof RESPONSE_HEADERS;

export function headerRefs(names: readonly ResponseHeader[] = []): object | undefined {
  if (names.length === 0) return undefined;
  return Object.fromEntries(names.map((name) => [name, { $ref: `#/components/headers/${name}` }]));
}

export const retryHeaders = (status: number): ResponseHeader[] =>
  status === 429 || status === 503 ? ["Retry-After"] : [];

const MEANINGS: Record<ErrorCode, string> = {
  invalid_request: "the request is malformed; `details.fields` names each wrong field",
  unsupported: "the request has something that the agent does not accept, or the model cannot take",
  unauthorized: "the key is missing or not valid",
  forbidden: "these credentials may not decide this approval, join this run, or act as an admin",
  forbidden_origin: "the Origin or Host is not allowed",
  inbound_blocked: "a hook refused the request",
  not_found: "there is no such agent, run, thread, file or wait for this caller",
  thread_busy: "the thread has an unfinished run, named in `details.runId`",
  mode_not_allowed: "the agent does not serve this mode",
  no_event_log: "a blocking run was asked for as a stream",
  already_decided: "the approval or tool request no longer waits",
  too_large: "the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`",
  idempotency_mismatch: "the Idempotency-Key was used with a different request",
  over_budget: "the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`",
  auth_unavailable: "credentials cannot be checked just now, as when a JWKS server is down",
  rate_limited: "the tenant is over `limits.runsPerMinute`",
  hook_error: "a hook failed before there was a run",
  secret_mismatch: "the paused run was sealed with another secret",
  internal_error: "the server failed",
  overloaded:
    "the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted `limits.admissionMs`",
  store_error: "the store failed",
};

const codesOf = (status: number) =>
  (Object.keys(MEANINGS) as ErrorCode[]).filter((code) => ERROR_STATUS[code] === status);

/** Lists the error codes that have this status. */
export const meaningOf = (status: number): string =>
  codesOf(status)
    .map((code) => `- \`${code}\`: ${MEANINGS[code]}.`)
    .join("\n");

function refusal(status: number): object {
  const examples = codesOf(status).map((code) => [code, { value: { error: { code, message: MEANINGS[code] } } }]);
  return {
    description: meaningOf(status),
    headers: headerRefs(retryHeaders(status)),
    content: { "application/json": { schema: schemaRef("ErrorResponse"), examples: Object.fromEntries(examples) } },
  };
}

export const REFUSALS: object = Object.fromEntries(
  Object.values(ERROR_STATUS).map((status) => [`Error${status}`, refusal(status)]),
);

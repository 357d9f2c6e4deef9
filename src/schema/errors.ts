import * as z from "zod";
import { JsonObject } from "./json.ts";

/** Every reason to refuse a request, and its HTTP status. */
export const ERROR_STATUS = {
  invalid_request: 400,
  unsupported: 400,
  unauthorized: 401,
  forbidden: 403,
  forbidden_origin: 403,
  inbound_blocked: 403,
  not_found: 404,
  thread_busy: 409,
  mode_not_allowed: 409,
  no_event_log: 409,
  already_decided: 409,
  too_large: 413,
  idempotency_mismatch: 422,
  rate_limited: 429,
  over_budget: 429,
  hook_error: 500,
  secret_mismatch: 500,
  internal_error: 500,
  overloaded: 503,
  store_error: 503,
  auth_unavailable: 503,
} as const;

export type ErrorCode = keyof typeof ERROR_STATUS;

export type ErrorStatus = (typeof ERROR_STATUS)[ErrorCode];

export const ApiError = z.lazy(() =>
  z.object({ code: z.string(), message: z.string(), details: JsonObject.optional() }).meta({ id: "Error" }),
);
export type ApiError = z.infer<typeof ApiError>;

/** A request that will not be served. Its message goes to the client, so it never quotes a model or a tool. */
export class Refusal extends Error {
  readonly code: ErrorCode;
  readonly details: JsonObject | undefined;

  constructor(code: ErrorCode, message: string, details?: JsonObject) {
    super(message);
    this.code = code;
    this.details = details;
  }
}

/** A refusal that names one field, as a failed schema does. */
export function wrongField(path: string, message: string, code: ErrorCode = "invalid_request"): Refusal {
  return new Refusal(code, `${path}: ${message}`, { fields: [{ path, message }] });
}

/** A mistake that stops startup. The message is complete in itself: the CLI prints it with no stack. */
export class ConfigError extends Error {
  override readonly name = "ConfigError";
}

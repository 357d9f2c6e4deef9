import type { Context } from "hono";
import { ERROR_STATUS, type Refusal } from "../../../schema/errors.ts";
import { refuse } from "../../respond.ts";

/** A refusal, or why a run gave no answer, in no protocol's words. */
export interface WireError {
  status: number;
  code: string;
  message: string;
  /** The field that is wrong. */
  param?: string;
  details?: object;
  /** The request was taken, and it is its run that went wrong. */
  isOfRun?: boolean;
}

/** The body of an error in one protocol. */
export type ErrorForm = (error: WireError) => { error: object };

const OPENAI_TYPES: Partial<Record<number, string>> = {
  401: "authentication_error",
  403: "permission_error",
  429: "rate_limit_error",
  500: "server_error",
  503: "server_error",
};

export const openAiError: ErrorForm = ({ status, code, message, param, details, isOfRun }) => {
  const refusal = code === "over_budget" ? "insufficient_quota" : (OPENAI_TYPES[status] ?? "invalid_request_error");
  return { error: { message, type: isOfRun ? "run_error" : refusal, code, param: param || null, details } };
};

const ANTHROPIC_TYPES: Partial<Record<number, string>> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  409: "conflict_error",
  413: "request_too_large",
  429: "rate_limit_error",
  500: "api_error",
  502: "api_error",
  503: "overloaded_error",
};

export const anthropicError: ErrorForm = ({ status, code, message, details }) => ({
  type: "error",
  error: { type: ANTHROPIC_TYPES[status] ?? "invalid_request_error", message, code, details },
});

/** Anthropic's clients ask for the models on OpenAI's routes, and expect their own forms. */
export const isAnthropic = (c: Context): boolean => c.req.header("anthropic-version") !== undefined;

export function refuseIn(form: ErrorForm, refusal: Refusal, runExists = false): Response {
  const { code, message, details } = refusal;
  const [field] = (details?.fields ?? []) as { path: string }[];
  const response = refuse(refusal, form({ status: ERROR_STATUS[code], code, message, param: field?.path, details }));
  // A budget comes back only with the next day, and a client would go on asking long before that.
  if (runExists || !details?.retryAfter || code === "over_budget") response.headers.set("x-should-retry", "false");
  return response;
}

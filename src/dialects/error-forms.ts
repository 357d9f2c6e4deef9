import type { ProviderRefusal } from "../schema/events.ts";
import type { Protocol } from "../schema/terms.ts";

// How an error is written for a client of OpenAI's or Anthropic's API.

/** A refusal, or the reason why a run gave no answer, before it is written in any dialect. */
export interface WireError {
  status: number;
  code: string;
  message: string;
  /** The field that is wrong. */
  param?: string;
  details?: object;
  /** The request was taken, and it is its run that went wrong. */
  isOfRun?: boolean;
  /** For a provider's refusal that is relayed: its own words for it, of which `type` is only for its own protocol. */
  relayed?: ProviderRefusal["fields"];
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

export const openAiError: ErrorForm = ({ status, code, message, param, details, isOfRun, relayed }) => {
  if (relayed) {
    const { type = OPENAI_TYPES[status] ?? (status >= 500 ? "server_error" : "invalid_request_error") } = relayed;
    return { error: { message, type, param: relayed.param ?? null, code: relayed.code ?? null } };
  }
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
  504: "timeout_error",
  529: "overloaded_error",
};

export const anthropicError: ErrorForm = ({ status, code, message, details, relayed }) => {
  const type = relayed?.type ?? ANTHROPIC_TYPES[status] ?? (status >= 500 ? "api_error" : "invalid_request_error");
  return { type: "error", error: relayed ? { type, message, code: relayed.code } : { type, message, code, details } };
};

/**
 * A provider's refusal as its caller is to get it. `message` is that of the run's error. Between two protocols it gets the
 * status and the words by which the caller's own clients know to wait, or to shorten the history.
 */
export function relayedError(
  { status, fields }: ProviderRefusal,
  message: string,
  to: Protocol,
  isNative: boolean,
): WireError {
  const { kind, type, ...others } = fields;
  const said = message.replace(/^(?:model error: )?the provider (?:answered \d+|reported an error): /, "");
  const error = {
    status,
    code: others.code ?? "model_error",
    message: said,
    relayed: isNative && type ? { type, ...others } : others,
  };
  if (isNative) return error;
  if (kind === "overflow") {
    const wording = to === "messages" && !/prompt is too long/.test(said) ? `prompt is too long: ${said}` : said;
    return {
      status: 400,
      code: OVERFLOW_CODE,
      message: wording,
      relayed: to === "messages" ? {} : { code: OVERFLOW_CODE },
    };
  }
  const isOverloaded = status === 503 || status === 529;
  return isOverloaded ? { ...error, status: to === "messages" ? 529 : 503 } : error;
}

const OVERFLOW_CODE = "context_length_exceeded";

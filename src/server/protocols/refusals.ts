import type { Context, MiddlewareHandler } from "hono";
import { anthropicError, type ErrorForm, openAiError } from "../../dialects/error-forms.ts";
import { ERROR_STATUS, type Refusal } from "../../schema/errors.ts";
import type { Env } from "../env.ts";
import { refuse } from "../respond.ts";

// A refusal in the form that a provider's client reads.

/** Anthropic's clients ask for the models on OpenAI's routes, and expect their own forms. */
export const isAnthropic = (c: Context): boolean => c.req.header("anthropic-version") !== undefined;

export type ErrorFormName = "openai" | "anthropic" | "either";

/** Comes before auth, so that its refusals too are in this form. */
export function useErrorForm(name: ErrorFormName): MiddlewareHandler<Env> {
  return (c, next) => {
    const isForAnthropic = name === "anthropic" || (name === "either" && isAnthropic(c));
    c.set("refuse", (refusal) => refuseIn(isForAnthropic ? anthropicError : openAiError, refusal));
    return next();
  };
}

export function refuseIn(form: ErrorForm, refusal: Refusal, runExists = false): Response {
  const { code, message, details } = refusal;
  const [field] = (details?.fields ?? []) as { path: string }[];
  const response = refuse(refusal, form({ status: ERROR_STATUS[code], code, message, param: field?.path, details }));
  // A budget comes back only with the next day, and a client would go on asking long before that.
  if (runExists || !details?.retryAfter || code === "over_budget") response.headers.set("x-should-retry", "false");
  return response;
}

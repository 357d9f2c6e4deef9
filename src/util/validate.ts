import type * as z from "zod";
import type { Awaitable } from "./async.ts";
import { invalidFields, SUGGEST } from "./mistakes.ts";

/** Parses what a caller sent, or throws a `Refusal` that names each wrong field. */
export function validate<T>(schema: z.ZodType<T>, value: unknown): T {
  // Giving zod any options makes a parse half as slow again, so only what has failed is parsed with them.
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw invalidFields((schema.safeParse(value, SUGGEST).error ?? parsed.error).issues);
}

/** `validate` for a request's body, which may be large. */
export function validateBody<T>(schema: z.ZodType<T>, body: unknown): Awaitable<T> {
  return validate(schema, body);
}

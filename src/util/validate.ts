import * as z from "zod";
import { isRecord } from "../schema/json.ts";
import type { Awaitable } from "./async.ts";
import { isHeavy, isWide } from "./large-json.ts";
import { invalidFields, MAX_MISTAKES, SUGGEST } from "./mistakes.ts";
import { inSlices, isStepDue, type Steps } from "./pace.ts";

/** Parses a small value that a caller sent, or throws a `Refusal` that names each wrong field, under `path` if given. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, path?: string): T {
  // Giving zod any options makes a parse half as slow again, so only what has failed is parsed with them.
  const parsed = schema.safeParse(value);
  return parsed.success ? parsed.data : dataOf(schema.safeParse(value, SUGGEST), path);
}

/** `validate` for a value of any size. A wide object in it is not copied, and may be changed. */
export function* validateInSteps<T>(schema: z.ZodType<T>, value: unknown, path?: string): Steps<T> {
  return isHeavy(value) ? dataOf(yield* safeParseInSteps(schema, value), path) : validate(schema, value, path);
}

/** `validate` for a request's body, which may be large. */
export function validateBody<T>(schema: z.ZodType<T>, body: unknown): Awaitable<T> {
  return isHeavy(body) ? inSlices(validateInSteps(schema, body)) : validate(schema, body);
}

function dataOf<T>({ success, data, error }: z.ZodSafeParseResult<T>, path: string | undefined): T {
  if (success) return data;
  throw invalidFields(error.issues.map((issue) => (path ? { ...issue, path: [path, ...issue.path] } : issue)));
}

/** `safeParse`, in steps. Of the mistakes in a long array it finds only the first. */
export function* safeParseInSteps<T>(schema: z.ZodType<T>, value: unknown): Steps<z.ZodSafeParseResult<T>> {
  return z.safeParse(yield* lighten(schema, value), value, ONCE) as z.ZodSafeParseResult<T>;
}

// zod parses a value in one piece, and goes on after any number of mistakes. So the long arrays in a heavy value are
// parsed here first, an element at a time, and zod is then given a schema in which their results stand for them.
// Every rule and message is still zod's own.

type Schema = z.core.$ZodType;
type Payload = z.core.ParsePayload;

/** For a schema that only converts its value: the same conversion in steps, for a heavy one. It may throw. */
export const STEPWISE: WeakMap<Schema, (value: unknown) => Steps<unknown>> = new WeakMap();

/** Such a schema is used once, so compiling a parser for it would cost more than it saves. */
const ONCE = { ...SUGGEST, jitless: true };

const run = (schema: Schema, value: unknown, context: z.core.ParseContextInternal): Payload =>
  schema._zod.run({ value, issues: [] }, context) as Payload;

/** A schema that makes of this value what `schema` would, in one short step. */
function* lighten(schema: Schema, value: unknown): Steps<Schema> {
  if (!isHeavy(value)) return schema;
  yield;
  const convert = STEPWISE.get(schema);
  if (convert) return giving({ value: yield* convert(value), issues: [] });
  const { def } = (schema as z.core.$ZodTypes)._zod;
  const changed = (fields: object) => z.clone(schema, z.core.util.mergeDefs(def, fields));
  switch (def.type) {
    case "optional":
    case "nullable":
    case "default":
      return changed({ innerType: yield* lighten(def.innerType, value) });
    case "lazy":
      return yield* lighten((schema as z.core.$ZodLazy)._zod.innerType, value);
    case "pipe": {
      const first = run(yield* lighten(def.in, value), value, ONCE);
      return changed({ in: giving(first), out: yield* lighten(def.out, first.value) });
    }
    case "union": {
      const options: Schema[] = [];
      for (const option of def.options) options.push(yield* lighten(option, value));
      return changed({ options });
    }
    case "array": {
      // zod refuses an array that is too long without reading it.
      if (!Array.isArray(value) || z.core.util.sizeCaps(def.checks).some(([max]) => value.length > max)) return schema;
      return giving(yield* parseElements(def.element, value)).check(
        ...((def.checks ?? []) as z.core.$ZodCheck<unknown>[]),
      );
    }
    case "record":
      return isRecord(value) && isAny(def.valueType) ? giving({ value: withoutProto(value), issues: [] }) : schema;
    case "object": {
      if (!isRecord(value)) return schema;
      const shape: Record<string, Schema> = {};
      for (const [key, field] of Object.entries(def.shape)) shape[key] = yield* lighten(field, value[key]);
      if (!isAny(def.catchall) || !isWide(value)) return changed({ shape });
      const known = changed({ shape, catchall: undefined });
      return z.pipe(
        known,
        z.transform((fields) => Object.assign(withoutProto(value), fields)),
      );
    }
    default:
      return schema;
  }
}

function* parseElements(element: Schema, items: readonly unknown[]): Steps<Payload> {
  const value: unknown[] = [];
  const issues: Payload["issues"] = [];
  for (let i = 0; i < items.length && issues.length < MAX_MISTAKES; i++) {
    const item = items[i];
    const parsed = isHeavy(item) ? run(yield* lighten(element, item), item, ONCE) : run(element, item, SUGGEST);
    value.push(parsed.value);
    for (const issue of parsed.issues) issues.push({ ...issue, path: [i, ...(issue.path ?? [])] });
    if (isStepDue()) yield;
  }
  // The array's own checks read its length.
  return { value: issues.length > 0 ? items : value, issues };
}

/** A schema whose result is already known. */
function giving({ value, issues }: Payload): z.ZodType {
  return z.transform((_, payload) => {
    payload.issues.push(...issues);
    return value;
  });
}

const isAny = (schema: Schema | undefined): boolean => schema?._zod.def.type === "unknown";

/** zod leaves this key out of its copies, where a later assignment could make it a prototype. */
function withoutProto(object: object): object {
  Reflect.deleteProperty(object, "__proto__");
  return object;
}

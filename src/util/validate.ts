import * as z from "zod";
import { isRecord } from "../schema/json.ts";
import type { Awaitable } from "./async.ts";
import { isHeavy, isWide } from "./large-json.ts";
import { invalidFields, MAX_MISTAKES, ONCE, SUGGEST } from "./mistakes.ts";
import { inSlices, isStepDue, type Steps } from "./pace.ts";

/** Parses a small value that a caller sent, or throws a `Refusal` that names each wrong field, under `path` if given. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, path?: string): T {
  return dataOf(safeParse(schema, value), path);
}

/** `validate` for a value of any size. A wide object in it is not copied, and may be changed. */
export function* validateInSteps<T>(schema: z.ZodType<T>, value: unknown, path?: string): Steps<T> {
  return dataOf(yield* safeParseInSteps(schema, value), path);
}

/** `validate` for a request's body, which may be large. */
export function validateBody<T>(schema: z.ZodType<T>, body: unknown): Awaitable<T> {
  return isHeavy(body) ? inSlices(validateInSteps(schema, body)) : validate(schema, body);
}

/** Giving zod any options makes a parse half as slow again, so only what has failed is parsed with them. */
function safeParse<T>(schema: z.ZodType<T>, value: unknown): z.ZodSafeParseResult<T> {
  const parsed = schema.safeParse(value);
  return parsed.success ? parsed : schema.safeParse(value, SUGGEST);
}

function dataOf<T>({ success, data, error }: z.ZodSafeParseResult<T>, path?: string): T {
  if (success) return data;
  throw invalidFields(error.issues.map((issue) => (path ? { ...issue, path: [path, ...issue.path] } : issue)));
}

/** `safeParse` for a value of any size. Of the mistakes in a long array it finds only the first few. */
export function* safeParseInSteps<T>(schema: z.ZodType<T>, value: unknown): Steps<z.ZodSafeParseResult<T>> {
  if (!isHeavy(value)) return safeParse(schema, value);
  return z.safeParse(yield* lighten(schema, value, SUGGEST), value, ONCE) as z.ZodSafeParseResult<T>;
}

/**
 * Does the long part of parsing a heavy value with a user's schema, and gives a schema whose `safeParseAsync` does the
 * rest. If the user's code in that part throws or is async, all is left to the schema itself.
 */
export function* parseAhead(schema: z.ZodType, value: unknown): Steps<z.ZodType> {
  try {
    return (yield* lighten(schema, value, USER_SCHEMA)) as z.ZodType;
  } catch {
    return schema;
  }
}

// zod parses a value in one piece, and goes on after any number of mistakes. So the long arrays in a heavy value are
// parsed here first, an element at a time, and zod is then given a schema in which their results stand for them.
// Every rule and message is still zod's own. This reads zod's internals, so test/util/large.test.ts compares each case
// below with a parse of the whole, and checks that it is sliced.

type Schema = z.core.$ZodType;
type Payload = z.core.ParsePayload;
type Context = z.core.ParseContextInternal;

/** For a schema that only converts its value: the same conversion in steps, for a heavy one. It may throw. */
export const STEPWISE: WeakMap<Schema, (value: unknown) => Steps<unknown>> = new WeakMap();

/** The context for a user's schema, which may have checks of its own on any part. */
const USER_SCHEMA: Context = { async: true };

function run(schema: Schema, value: unknown, context: Context): Payload {
  const parsed = schema._zod.run({ value, issues: [] }, context);
  if (!(parsed instanceof Promise)) return parsed;
  parsed.catch(() => {});
  throw new z.core.$ZodAsyncError();
}

/** The context for a schema that `lighten` has made, and that is therefore used once. */
const once = (context: Context): Context => (context === USER_SCHEMA ? USER_SCHEMA : ONCE);

/** Gives a schema that has the same result for this value as `schema` has, but takes only one short step. */
function* lighten(schema: Schema, value: unknown, context: Context): Steps<Schema> {
  if (schema._zod.def.type === "string" || isAny(schema) || !isHeavy(value)) return schema;
  yield;
  const convert = STEPWISE.get(schema);
  if (convert) return withResult({ value: yield* convert(value), issues: [] });
  const { def } = (schema as z.core.$ZodTypes)._zod;
  const changed = (fields: object) => z.clone(schema, z.core.util.mergeDefs(def, fields));
  const checks = (def.checks ?? []) as z.core.$ZodCheck<unknown>[];
  switch (def.type) {
    case "optional":
    case "nullable":
    case "default":
      return changed({ innerType: yield* lighten(def.innerType, value, context) });
    case "lazy": {
      const inner = yield* lighten((schema as z.core.$ZodLazy)._zod.innerType, value, context);
      return checks.length > 0 ? z.lazy(() => inner).check(...checks) : inner;
    }
    case "pipe": {
      const first = run(yield* lighten(def.in, value, context), value, once(context));
      if (first.issues.length > 0) return changed({ in: withResult(first) });
      return changed({ in: withResult(first), out: yield* lighten(def.out, first.value, context) });
    }
    case "union": {
      const options: Schema[] = [];
      for (const option of def.options) {
        const light = yield* lighten(option, value, context);
        // A discriminated union must still be able to read each option's tag.
        options.push("discriminator" in def && !light._zod.propValues ? option : light);
      }
      return changed({ options });
    }
    case "array": {
      // zod refuses an array that is too long without reading it.
      if (!Array.isArray(value) || z.core.util.sizeCaps(def.checks).some(([max]) => value.length > max)) return schema;
      return withResult(yield* parseElements(def.element, value, context)).check(...checks);
    }
    case "record":
      if (!isRecord(value)) return schema;
      if (context !== USER_SCHEMA)
        return isAny(def.valueType) ? withResult({ value: withoutProto(value), issues: [] }) : schema;
      // A record with a fixed set of keys is read whole, and one of any values has nothing to parse.
      if (def.keyType._zod.values || isAny(def.valueType)) return schema;
      return withResult(yield* parseEntries(def, value)).check(...checks);
    case "object": {
      if (!isRecord(value)) return schema;
      const shape: Record<string, Schema> = {};
      for (const [key, field] of Object.entries(def.shape)) shape[key] = yield* lighten(field, value[key], context);
      if (context === USER_SCHEMA || !isAny(def.catchall) || !isWide(value)) return changed({ shape });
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

function* parseElements(element: Schema, items: readonly unknown[], context: Context): Steps<Payload> {
  const value: unknown[] = [];
  const issues: Payload["issues"] = [];
  for (let i = 0; i < items.length && issues.length < MAX_MISTAKES; i++) {
    const item = items[i];
    const parsed = isHeavy(item)
      ? run(yield* lighten(element, item, context), item, once(context))
      : run(element, item, context);
    value.push(parsed.value);
    for (const issue of parsed.issues) issues.push({ ...issue, path: [i, ...(issue.path ?? [])] });
    if (isStepDue()) yield;
  }
  // The array's own checks read its length.
  return { value: issues.length > 0 ? items : value, issues: context === USER_SCHEMA ? fatal(issues) : issues };
}

function* parseEntries(def: z.core.$ZodRecordDef, record: Record<string, unknown>): Steps<Payload> {
  const withValues = (valueType: Schema) => new z.ZodRecord({ ...def, valueType, checks: [] });
  const light = withValues(def.valueType);
  const value = {};
  const issues: Payload["issues"] = [];
  for (const key of Object.keys(record)) {
    const child = record[key];
    const schema = isHeavy(child) ? withValues(yield* lighten(def.valueType, child, USER_SCHEMA)) : light;
    const parsed = run(schema, { [key]: child }, USER_SCHEMA);
    Object.assign(value, parsed.value);
    if (issues.push(...parsed.issues) >= MAX_MISTAKES) break;
    if (isStepDue()) yield;
  }
  return { value, issues: fatal(issues) };
}

/** A user's checks on the whole must not be shown parts that were never parsed. */
const fatal = (issues: Payload["issues"]): Payload["issues"] => issues.map((issue) => ({ ...issue, continue: false }));

/** A schema whose result is already known. */
function withResult({ value, issues }: Payload): z.ZodType {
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

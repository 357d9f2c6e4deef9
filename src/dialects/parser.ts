import * as z from "zod";
import { type Refusal, wrongField } from "../schema/errors.ts";
import { fileForm, fileKind, type MessageFile } from "../schema/files.ts";
import { isRecord, type Json, JsonObject, sameJson } from "../schema/json.ts";
import type { ModelSettings } from "../schema/messages.ts";
import type { Author, Part } from "../schema/parts.ts";
import type { RunRequest } from "../schema/requests.ts";
import type { AgentInfo } from "../schema/runs.ts";
import type { Acceptable } from "../schema/terms.ts";
import { isHeavy } from "../util/large-json.ts";
import { isStepDue, mapEach, type Steps } from "../util/pace.ts";
import { safeParseInSteps, validate, validateInSteps } from "../util/validate.ts";
import type { SentMessage } from "./history.ts";
import { otherPart } from "./wire.ts";

// What the request parsers have in common. A parser turns a client's request into messages of parts and a run's
// options.

/** What a request holds, in no dialect. */
export interface ParsedRequest extends Omit<RunRequest, "agent" | "input" | "instructions"> {
  history: readonly SentMessage[];
}

/**
 * What a parser asks of the server. Each field that it meets is honoured, refused, or ignored and named as such.
 * Only `pass` may be given a name of the caller's, since the others write to the log.
 */
export interface ParseContext {
  readonly agent: AgentInfo;
  /** The route's clients count on its ignoring what the agent does not accept. */
  readonly isLenient: boolean;
  /** The agent accepts `passthrough`, so what hookline does not know is kept rather than refused. */
  readonly isPassthrough: boolean;
  /** Its model also speaks this protocol, so what is kept will reach the provider. */
  readonly isNative: boolean;
  /** What the request called each setting, where that is not `settings.<key>`. */
  readonly settingNames: Map<string, string>;
  accepts(word: Acceptable): boolean;
  /** Refuses a field that was sent, unless the agent accepts it. */
  require(word: Acceptable, field: string): void;
  /** Whether to honour a field that was sent. If not, a lenient route ignores it, and any other refuses it. */
  takes(word: Acceptable, field: string): boolean;
  /** Whether the calls and results in a history may be worth reading. If not, they are ignored or refused. */
  takesCalls(): boolean;
  /** `word` is what the agent would have to accept for the field to be honoured, if anything would do. */
  ignore(field: string, word?: Acceptable): void;
  /** For what only a provider of this protocol could use. It is named as ignored, unless it is to reach one. */
  pass(field: string): void;
  /** For `ctx.unseen`: a tool whose result is left out of the history, or a field that brings the model content. */
  noteUnseen(type: "tool" | "field", name: string): void;
  logOnce(level: "info" | "warn", message: string): void;
  /**
   * A call's input. Arguments that are not JSON within the server's limits stay text, as a model's do. With
   * `isLoose`, a number may be rounded, and what is not JSON at all counts as `{}`.
   */
  readArguments(text: string, isLoose?: boolean): Steps<Json>;
  /** The words that stand in a message for a file that was left out. */
  fileNote(file: Pick<MessageFile, "mediaType" | "name">): string;
}

/** What a field asks of the run. */
type RunOptions = Pick<ParsedRequest, "settings" | "output" | "tools" | "toolChoice">;

interface IdleValues {
  /** Values that ask for nothing, such as `n: 1`. */
  idle?: readonly Json[];
  /** Under passthrough the field goes to the provider after all, if the agent accepts this. */
  passesWith?: Acceptable;
  /** What it brings the model is in no block of the reply either. */
  isUnseen?: boolean;
}

/** What becomes of a field of a request. The table in docs/reference/gateway.md says the same in words. */
type FieldRule = IdleValues &
  (
    | { handling: "honoured"; word: "settings" | "output" | "tools"; schema: z.ZodType<RunOptions> }
    /** It does not change the answer, so it is only named. */
    | { handling: "ignored" }
    | { handling: "refused"; why: string }
    /** An object, whose keys are fields of their own. */
    | { handling: "nested"; fields: FieldRules }
  );

export type FieldRules = Readonly<Record<string, FieldRule>>;

export function honoured<T>(
  word: "settings" | "output" | "tools",
  schema: z.ZodType<T>,
  toOptions: (value: T) => RunOptions,
  ...idle: Json[]
): FieldRule {
  return { handling: "honoured", word, schema: schema.transform(toOptions), idle };
}

export function setting<Key extends keyof ModelSettings>(key: Key, schema: z.ZodType<ModelSettings[Key]>): FieldRule {
  return honoured("settings", schema, (value) => ({ settings: { [key]: value } }));
}

export const ignored = (...idle: Json[]): FieldRule => ({ handling: "ignored", idle });

export const refused = (why: string, ...idle: Json[]): FieldRule => ({ handling: "refused", why, idle });

/** For a field that only the provider can honour. */
export const forProvider = (rule: FieldRule): FieldRule => ({ ...rule, passesWith: "passthrough" });

/** For a field that has the provider use content or tools which no hook has seen. */
export const hosted = (rule: FieldRule): FieldRule => ({ ...rule, passesWith: "hostedTools" });

/** The same, where the reply does not show that content. */
export const unseen = (rule: FieldRule): FieldRule => ({ ...hosted(rule), isUnseen: true });

export const nested = (fields: FieldRules): FieldRule => ({ handling: "nested", fields });

export const unsupported = (path: string, why: string): Refusal => wrongField(path, why, "unsupported");

/** Checks the value that a request has at `path`, against a schema that reads a fixed number of fields. */
export const readAt = <T>(path: string, schema: z.ZodType<T>, value: unknown): T => validate(schema, value, path);

/** The same for a schema with a list or loose fields in it, which reads as much as the caller has sent. */
export const readAllAt = <T>(path: string, schema: z.ZodType<T>, value: unknown): Steps<T> =>
  validateInSteps(schema, value, path);

/** For a schema that converts nothing: gives the value itself, since zod's copy has other key orders and no `__proto__`. */
export function* checkAllAt<T>(path: string, schema: z.ZodType<T, T>, value: unknown): Steps<T> {
  yield* readAllAt(path, schema, value);
  return value as T;
}

const MAX_FIELDS = 100_000;

/**
 * Refuses a message or a part with too many fields. A part keeps a copy of them, which the engine makes in one piece.
 * A call's `input` is data, and is not copied.
 */
export function* requireFewFields(path: string, value: unknown): Steps<void> {
  if (typeof value !== "object" || value === null || !isHeavy(value)) return;
  if (Array.isArray(value)) {
    yield* mapEach(value, (item) => requireFewFields(path, item));
    return;
  }
  yield;
  const keys = Object.keys(value);
  if (keys.length > MAX_FIELDS) throw wrongField(path, `A message or a part may have ${MAX_FIELDS} fields at most`);
  yield* mapEach(keys, (key) => requireFewFields(path, key === "input" ? null : (value as JsonObject)[key]));
}

/** Handles every field of `body` but those in `own`, which the parser reads itself. A null counts as not sent. */
export function* readFields(
  context: ParseContext,
  body: object,
  fields: FieldRules,
  own: object = {},
  base = "",
): Steps<RunOptions> {
  let options: RunOptions = {};
  for (const key of Object.keys(body)) {
    if (isStepDue()) yield;
    const value = (body as JsonObject)[key] as Json;
    if (value === null || Object.hasOwn(own, key) || (key === "__proto__" && !context.isPassthrough)) continue;
    const field = Object.hasOwn(fields, key) ? fields[key] : undefined;
    const more = yield* readField(context, base + key.slice(0, 64), field, value);
    if (more)
      options = { ...options, ...more, ...(more.settings && { settings: { ...options.settings, ...more.settings } }) };
  }
  return options;
}

function* readField(
  context: ParseContext,
  name: string,
  field: FieldRule | undefined,
  value: Json,
): Steps<RunOptions | undefined> {
  if (field?.idle?.some((idle) => sameJson(idle, value))) return undefined;
  if (context.isPassthrough && (!field || field.passesWith)) {
    context.require(field?.passesWith ?? "passthrough", name);
    context.pass(name);
    if (field?.isUnseen && context.isNative) context.noteUnseen("field", name);
    return undefined;
  }
  switch (field?.handling) {
    case "honoured": {
      if (!context.takes(field.word, name)) return undefined;
      // A value that hookline cannot read, such as a new kind of format, is the provider's to judge.
      const options = context.isNative
        ? (yield* safeParseInSteps(field.schema, value)).data
        : yield* readAllAt(name, field.schema, value);
      for (const key in options?.settings) context.settingNames.set(key, name);
      return options;
    }
    case "nested":
      return yield* readFields(context, yield* readAllAt(name, JsonObject, value), field.fields, {}, `${name}.`);
    case "ignored":
      context.pass(name);
      return undefined;
    case "refused":
      // On a lenient route, an agent that takes no settings ignores even those that cannot be had.
      if (!context.isLenient || context.isPassthrough || context.accepts("settings"))
        throw unsupported(name, field.why);
      context.ignore(name);
      return undefined;
    default:
      if (!context.isLenient) throw unsupported(name, "This field is not known");
      context.logOnce("info", "a request had a field that is not known, which was ignored");
      return undefined;
  }
}

/** For the OpenAPI document: the fields that are honoured, each with what the agent must accept. */
export function shapeOf(fields: FieldRules): z.ZodRawShape {
  const entries = Object.entries(fields).flatMap(([name, field]): [string, z.ZodType][] => {
    if (field.handling === "nested") return [[name, z.looseObject(shapeOf(field.fields)).nullish()]];
    if (field.handling !== "honoured") return [];
    return [[name, field.schema.nullish().describe(`If the agent accepts \`${field.word}\`.`)]];
  });
  return Object.fromEntries(entries);
}

export const MAX_TOOLS = 512;

export const Effort = z.string().max(32);
export const Tokens = z.int().positive();

/** Anything with a `type`, by which its parser then knows how to check it. */
export const HasType = z.looseObject({ type: z.string() });
export type HasType = z.infer<typeof HasType>;

export const Content = z.union([z.string(), z.array(HasType)], "Must be a string, or an array of parts");
export type Content = z.infer<typeof Content>;

export const HasText = z.object({ text: z.string("A text part must have text") });

export const NO_FILES_HERE = "Only a user's message or a tool's result may have files";

export const unknownType = (path: string, what: string, type: string): Refusal =>
  unsupported(path, `${what} of type ${JSON.stringify(type.slice(0, 64))} is not supported`);

/** Lets a block, an item or a tool of a kind that hookline does not know go to the provider, or else refuses it. */
export function passUnknown(context: ParseContext, path: string, what: string, type: string): void {
  if (!context.isPassthrough) throw unknownType(path, what, type);
  context.pass(type);
}

/** Reads a block that is no text, call or file that hookline knows. */
export function* readOther(
  context: ParseContext,
  path: string,
  dialect: string,
  block: HasType,
  author: Author,
): Steps<Part> {
  yield* checkLinks(context, path, block);
  return yield* otherPart(dialect, block, author);
}

/** The provider would fetch what a URL or an id names, and no hook would have seen it. */
export function* checkLinks(context: ParseContext, path: string, value: unknown, outer = ""): Steps<void> {
  if (Array.isArray(value)) yield* mapEach(value, (item) => checkLinks(context, path, item, outer));
  if (!isRecord(value)) return;
  for (const key in value) {
    const child = value[key];
    if (typeof child === "object" && key !== "tools") yield* checkLinks(context, path, child, key);
    const form = typeof child === "string" && child !== "" && fileForm(child, key, value, outer);
    if (form) context.require("files", path);
    if (form === "link" && !String(child).startsWith("data:")) context.require("hostedTools", path);
    if (isStepDue()) yield;
  }
}

/** Whether to read a block as a file. Under passthrough, one that is not inline, or of a type that no hook reads, is not. */
export function isReadFile(context: ParseContext, url: unknown): boolean {
  if (!context.isPassthrough) return true;
  const [, type] = /^data:([^;,]{0,255})/i.exec(typeof url === "string" ? url : "") ?? [];
  return (
    type !== undefined &&
    (type === "" || type === "application/octet-stream" || fileKind(type.toLowerCase()) !== undefined)
  );
}

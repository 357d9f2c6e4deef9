import * as z from "zod";
import type { RequestExtras } from "../models/model.ts";
import type { JsonObject } from "../schema/json.ts";
import { isRecord, type Json, toJson } from "../schema/json.ts";
import { Message, ModelSettings, ToolChoice } from "../schema/messages.ts";
import { Input, inputMessages, RunRequest } from "../schema/requests.ts";
import { toJsonInSteps } from "../util/large-json.ts";
import { formatPath } from "../util/mistakes.ts";
import { STEPWISE } from "../util/validate.ts";

// What each point may return. Objects are strict, so `{ block, respond }` or a misspelt key is a hook error.
// Each is built when its point is first used.

/** A snapshot, so that the hook cannot change the value later. */
const snapshot = (take: (value: unknown) => Json) =>
  z.unknown().transform((value, { issues }): Json => {
    try {
      if (value !== undefined) return take(value);
    } catch {
      // A cycle or a BigInt.
    }
    issues.push({ code: "custom", input: value });
    return z.NEVER;
  });

const json = snapshot(toJson);
STEPWISE.set(json, toJsonInSteps);

/** For what a tool will be given: JSON would turn `NaN` or `Infinity` into `null`. */
const finiteJson = snapshot((value) =>
  JSON.parse(
    JSON.stringify(value, (_key, part: unknown) => {
      if (typeof part === "number" && !Number.isFinite(part)) throw new RangeError();
      return part;
    }),
  ),
);

const reason = z.string().min(1);
const block = z.strictObject({ block: reason });

export const beforeInbound = z.lazy(() =>
  z.union([block, z.strictObject({ request: json.pipe(RunRequest as z.ZodType<RunRequest, Json>) })]),
);

export const beforeRun = z.lazy(() =>
  z.union([
    block,
    z.strictObject({ respond: z.string() }),
    z.strictObject({
      input: Input.transform(inputMessages).optional(),
      instructions: z.string().optional(),
      settings: ModelSettings.optional(),
      model: z.string().optional(),
      tools: z.array(z.string()).optional(),
    }),
  ]),
);

export const aroundRun = z.lazy(() =>
  z.strictObject({
    output: z.string(),
    stopReason: z.unknown().optional(),
    usage: z.unknown().optional(),
  }),
);

export const transformContext = z.lazy(() => json.pipe(z.array(Message) as z.ZodType<Message[], Json>));

/** What `aroundModel` passes to `next`. Its messages are checked apart, and only those that the hook changed. */
export const modelRequest = z.lazy(() =>
  z.strictObject({
    instructions: z.string(),
    messages: z.custom<Message[]>(Array.isArray),
    tools: z.array(
      z.object({
        name: z.string(),
        description: z.string(),
        parameters: z.custom<JsonObject>(isRecord),
        strict: z.boolean().optional(),
      }),
    ),
    toolChoice: ToolChoice.optional(),
    settings: ModelSettings,
    output: z.object({ schema: z.custom<JsonObject>(isRecord), isRetry: z.boolean().optional() }).optional(),
    embeddingFields: z.custom<JsonObject>(isRecord).optional(),
    signal: z.instanceof(AbortSignal).optional(),
    maxFrameBytes: z.number().positive().optional(),
    maxRetryWaitMs: z.number().optional(),
    extras: z
      .custom<RequestExtras>(
        (value) =>
          isRecord(value) && Array.isArray(value.texts) && value.texts.every((one) => typeof one?.text === "string"),
      )
      .optional(),
  }),
);

/** What it returns in place of a reply, or what its generator returns. */
export const aroundModel = block.optional();

export const findSecrets = z.lazy(() => z.array(z.object({ start: z.int(), end: z.int() })));

export const transformToolInput = z.lazy(() => z.strictObject({ input: finiteJson }));

export const beforeTool = z.lazy(() =>
  z.union([
    block,
    z.strictObject({ respond: json }),
    z.strictObject({
      ask: z.string(),
      by: z.literal("user").optional(),
      wait: z.boolean().optional(),
      rememberAs: reason.optional(),
    }),
  ]),
);

export const afterTool = z.lazy(() =>
  z.union([block, z.strictObject({ respond: json }), z.strictObject({ output: json })]),
);

export const shouldStopAfterTurn = z.boolean();

export const afterAnswer = z.lazy(() =>
  z.union([
    block,
    z.strictObject({ respond: z.string() }),
    z.strictObject({ retry: reason }),
    z.strictObject({ output: z.string() }),
  ]),
);

type Issues = readonly z.core.$ZodIssue[];

/** Where a return value is wrong, unless it is wrong as a whole. */
export function wrongKey(issues: Issues, base: readonly PropertyKey[] = []): string | undefined {
  const issue = issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0];
  const path = [...base, ...(issue?.path ?? [])];
  if (issue?.code === "unrecognized_keys") path.push(issue.keys[0] ?? "");
  if (issue?.code !== "invalid_union") return formatPath(path) || undefined;
  // The form that was meant is the one that knows the most of the value's keys.
  const unknownKeys = (form: Issues) =>
    form.flatMap((one) => (one.code === "unrecognized_keys" ? one.keys : [])).length;
  return wrongKey(issue.errors.toSorted((a, b) => unknownKeys(a) - unknownKeys(b))[0] ?? [], path);
}

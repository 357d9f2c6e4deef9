import * as z from "zod";
import { type Json, toJson } from "../schema/json.ts";
import { Message, ModelSettings } from "../schema/messages.ts";
import { Input, inputMessages, RunRequest } from "../schema/requests.ts";

// What each point may return. Objects are strict, so `{ block, respond }` or a misspelt key is a hook error.
// Each is built when its point is first used.

/** A snapshot, so that the hook cannot change the value later. Throws on what JSON cannot hold. */
const json = z
  .unknown()
  .refine((value) => value !== undefined)
  .transform(toJson);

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

export const transformToolInput = z.lazy(() => z.strictObject({ input: json }));

export const beforeTool = z.lazy(() =>
  z.union([block, z.strictObject({ respond: json }), z.strictObject({ ask: z.string() })]),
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

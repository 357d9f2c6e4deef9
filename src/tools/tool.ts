import * as z from "zod";
import type { RunContext, TextSpan, ToolAnnotations } from "../hooks/types.ts";
import type { MessageFile } from "../schema/files.ts";
import type { Json, JsonObject } from "../schema/json.ts";
import { TimeoutMs } from "../schema/options.ts";
import type { Awaitable } from "../util/async.ts";
import { parseOptions } from "../util/mistakes.ts";

export interface Tool<Input = unknown> {
  /** Tells the model when to use the tool. */
  description: string;
  /** Checks the model's arguments, and any hook's rewrite of them. */
  input: z.ZodType<Input>;
  /** The JSON Schema that the model is shown. The default is made from `input`. */
  parameters?: JsonObject;
  /** Hooks find these on each call. The model is not shown them. */
  annotations?: ToolAnnotations;
  /** Replaces `limits.toolMs` for this tool. */
  timeoutMs?: number;
  /** Running it twice with one `ctx.callId` does no harm, so a resumed run repeats a call that was under way. */
  idempotent?: boolean;
  /** Returns JSON. A throw becomes a result with status `error`, and the run goes on. */
  run(input: Input, ctx: ToolContext): unknown;
  /** Called once when the server closes. */
  close?(): Awaitable<void>;
}

/** A tool with no `run`. The run pauses at a call, and the client sends its result. */
export interface ClientTool<Input = unknown> extends Omit<Tool<Input>, "run"> {
  run?: undefined;
}

export type AnyTool = Tool | ClientTool;

export interface ToolContext extends RunContext {
  readonly callId: string;
  /** Aborted when the run is cancelled or fails, or the call times out. */
  readonly signal: AbortSignal;
  /** Whether an `afterTool` or `onError` hook will see this call. If not, attaching is wasted work. */
  readonly observed: boolean;
  /** Adds JSON to `result.metadata`, which hooks see, and events, items, the store, logs and the model never do. */
  attach(key: string, value: unknown): void;
  /** Shows the model an image beside the result. It is never published or stored, and reaches hooks as `result.files`. */
  showFile(file: MessageFile): void;
  /** Where a text holds what the run's hooks guard. A tool that cuts its own output should cut outside these. */
  findSecrets(text: string): Promise<TextSpan[]>;
}

/** Throw this from a tool for a result with status `error` and exactly this output. */
export class ToolFailure extends Error {
  readonly output: Json;

  constructor(message: string, output: Json) {
    super(message);
    this.output = output;
  }
}

const method = z.custom<() => unknown>((value) => typeof value === "function", "Must be a function");

export const ToolShape: z.ZodType<unknown> = z.strictObject({
  description: z.string(),
  input: z.custom((value) => value instanceof z.ZodType, "Must be a zod 4 schema, such as z.object({})"),
  parameters: z.record(z.string(), z.unknown()).optional(),
  annotations: z
    .strictObject({
      title: z.string(),
      readOnlyHint: z.boolean(),
      destructiveHint: z.boolean(),
      idempotentHint: z.boolean(),
      openWorldHint: z.boolean(),
    })
    .partial()
    .optional(),
  timeoutMs: TimeoutMs.optional(),
  idempotent: z.boolean().optional(),
  run: method.optional(),
  close: method.optional(),
});

/** Defines a tool. The type of `run`'s input is inferred from the schema. With no `run`, the client runs it. */
export function tool<Input>(definition: Tool<Input>): Tool<Input>;
export function tool<Input>(definition: ClientTool<Input>): ClientTool<Input>;
export function tool(definition: AnyTool): AnyTool {
  parseOptions(ToolShape, definition, "tool()");
  return definition;
}

import * as z from "zod";
import { type Model, ModelError, type ModelEvent, type ModelRequest, type Price } from "../models/model.ts";
import { PriceShape } from "../models/prices.ts";
import type { FinishReason } from "../schema/events.ts";
import type { Json } from "../schema/json.ts";
import type { Usage } from "../schema/usage.ts";
import type { Awaitable } from "../util/async.ts";
import { parseOptions } from "../util/mistakes.ts";

/** One reply of the model. A string is its text, and an array of strings is its text as deltas. */
export type ScriptStep = string | readonly string[] | ScriptedReply;

export interface ScriptedReply {
  reasoning?: string | readonly string[];
  text?: string | readonly string[];
  calls?: readonly ScriptedCall[];
  /** Fail with this message, after whatever else is given. */
  error?: string;
  finishReason?: FinishReason;
  /** The default is 1 token in and 1 out. It may have the other counts, and a `cost`, too. */
  usage?: Usage;
}

export interface ScriptedCall {
  name: string;
  input?: Json;
  /** The arguments as raw text, in place of `input`: for fragments, or what is not JSON. */
  arguments?: string | readonly string[];
}

/** The replies in order, or a function that makes each one. */
export type Script = readonly ScriptStep[] | ((request: ModelRequest, call: number) => Awaitable<ScriptStep>);

export interface ScriptedModel extends Model {
  /** What it has been sent so far. */
  readonly requests: ModelRequest[];
}

interface ScriptedModelOptions {
  /** In US dollars for a million tokens. By default it has none. */
  price?: Price | undefined;
}

const Options = z.strictObject({ price: PriceShape.optional() });

/** A model that says what it is told to, one delta to a batch. It fails if it is called after its script has ended. */
export function scriptedModel(script: Script, options: ScriptedModelOptions): ScriptedModel;
export function scriptedModel(script: Script): ScriptedModel;
export function scriptedModel(script: Script, options: ScriptedModelOptions = {}): ScriptedModel {
  // As the callback of `map`, it is also given an index.
  const { price } = parseOptions(Options, typeof options === "number" ? {} : options, "scriptedModel()");
  const requests: ModelRequest[] = [];
  return {
    name: "scripted",
    ...(price && { price }),
    requests,
    async *stream(request) {
      const call = requests.push(request) - 1;
      const step = typeof script === "function" ? await script(request, call) : script[call];
      if (step === undefined) throw new ModelError(`the script has no reply for call ${call + 1}`);
      const reply = typeof step === "string" || Array.isArray(step) ? { text: step } : (step as ScriptedReply);
      for (const event of eventsOf(reply)) yield [event];
    },
  };
}

function* eventsOf(reply: ScriptedReply): Generator<ModelEvent> {
  const { calls = [], usage = { inputTokens: 1, outputTokens: 1 } } = reply;
  for (const text of pieces(reply.reasoning)) yield { type: "reasoning", text };
  for (const text of pieces(reply.text)) yield { type: "text", text };
  for (const [index, call] of calls.entries()) {
    yield { type: "call", name: call.name };
    for (const text of pieces(call.arguments ?? JSON.stringify(call.input ?? {})))
      yield { type: "arguments", index, text };
  }
  if (reply.error !== undefined) throw new ModelError("the provider sent an error", reply.error);
  yield { type: "finish", reason: reply.finishReason ?? (calls.length > 0 ? "tool_calls" : "stop"), usage };
}

function pieces(text: string | readonly string[] = []): readonly string[] {
  return typeof text === "string" ? [text] : text;
}

import type * as z from "zod";
import { ModelError, type ModelEvent, type ModelMessage, valueCounter } from "../../models/model.ts";
import { type DeltaEvent, FinishReason, type NativeEvent, type RunEvent } from "../../schema/events.ts";
import { copy, type Json, type JsonObject, nestsDeeper, parseJson, spacingOf } from "../../schema/json.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import { copyInSteps, isHeavy, parseInSteps, toJsonInSteps } from "../../util/large-json.ts";
import { TextBuilder } from "../../util/large-text.ts";
import { formatMistakes, listMistakes, type Mistake } from "../../util/mistakes.ts";
import { inSlices, type Steps } from "../../util/pace.ts";
import { messageOf } from "../../util/thrown.ts";
import { parseAhead } from "../../util/validate.ts";
import type { Finish } from "../entrance/entrance.ts";
import type { AbortScope } from "../run/abort.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { RunState, Step, StepCall } from "../run/state.ts";

export const newBlockId = (state: RunState): string => `b${++state.blocks}`;

interface Reply {
  message: ModelMessage;
  step: Step;
}

/** Gathers one reply of the model, raw, and turns its pieces into events with the server's own ids. */
export class ReplyBuilder {
  readonly #run: ActiveRun;
  readonly #plan: ResolvedPlan;
  /** Whether arguments are published as they arrive. A text filter must see them whole. */
  readonly #streamsArguments: boolean;
  readonly #calls: {
    callId: string;
    name: string;
    known: boolean;
    isFreeform: boolean;
    text: string;
    native?: JsonObject;
  }[] = [];
  /** The first call that has not had its native fields. */
  #nextNative = 0;
  readonly #content = new TextBuilder();
  #blockType: DeltaEvent["type"] | undefined;
  #blockId = "";

  constructor(run: ActiveRun, plan: ResolvedPlan) {
    this.#run = run;
    this.#plan = plan;
    this.#streamsArguments = run.agent.toolDeltas === true && !run.hooks.enforces("onText");
  }

  take(batch: readonly ModelEvent[]): RunEvent[] {
    const events: RunEvent[] = [];
    for (const piece of batch) {
      const event = this.#take(piece);
      if (event) events.push(event);
    }
    return events;
  }

  finish(finish: Finish): Awaitable<Reply> {
    // A reply that was cut short may end in half a call, so none of its calls is made.
    const isCut = finish.reason === "length" || finish.reason === "content_filter";
    if (isCut || this.#calls.length === 0) return this.#reply(finish, []);
    return andThen(inSlices(this.#readCalls(), this.#run.abort.signal), (calls) => this.#reply(finish, calls));
  }

  #reply({ reason: given, usage, state, stopSequence }: Finish, calls: StepCall[]): Reply {
    // A model of the user's own may give any word, and it is published with no filter.
    const reason = FinishReason.options.includes(given) ? given : "other";
    const toolCalls = calls.map(({ callId, name, originalInput }) => ({ callId, name, input: originalInput }));
    const finishReason: FinishReason = calls.length > 0 ? "tool_calls" : reason === "tool_calls" ? "stop" : reason;
    // No filter sees this either, so it counts only if the run asked for it.
    const isStopped =
      finishReason === "stop" && stopSequence && this.#plan.settings.stopSequences?.includes(stopSequence);
    return {
      message: {
        role: "assistant",
        content: this.#content.text,
        ...(calls.length > 0 && { toolCalls }),
        ...(state !== undefined && { state }),
      },
      step: { finishReason, ...(isStopped && { stopSequence }), usage, calls },
    };
  }

  #take(piece: ModelEvent): RunEvent | undefined {
    switch (piece.type) {
      case "text":
        this.#content.add(piece.text);
        // A typed answer is published only when it is whole and valid.
        return this.#plan.output ? undefined : this.#delta("text.delta", piece.text);
      case "reasoning":
        return this.#delta("reasoning.delta", piece.text);
      case "call": {
        // A name is the model's text, which no filter sees. Only the names of the plan's tools are published.
        const known = this.#plan.tools.has(piece.name);
        const call = { callId: this.#run.services.newCallId(), name: known ? piece.name : "unknown" };
        this.#calls.push({ ...call, known, isFreeform: piece.freeform === true, text: "" });
        this.#blockType = undefined;
        return { type: "tool.start", ...call };
      }
      case "arguments": {
        const call = this.#calls[piece.index];
        if (!call || piece.text === "") return undefined;
        call.text += piece.text;
        return this.#streamsArguments ? { type: "tool.delta", callId: call.callId, text: piece.text } : undefined;
      }
      case "native":
        return piece.dialect === this.#plan.native?.dialect ? this.#native(piece) : undefined;
      case "finish":
        return undefined;
    }
  }

  #native({ edge, of, fields }: Extract<ModelEvent, { type: "native" }>): NativeEvent | undefined {
    if (of === "call") {
      // They are published with its request, if the hooks let it through. A hook may also have left the call out.
      const { name, ...native } = fields;
      const call = this.#calls[this.#nextNative];
      if (!call || (call.known && call.name !== name)) return undefined;
      call.native = native;
      this.#nextNative++;
      return undefined;
    }
    const type = `native.${edge}` as const;
    const isBlock = of === "text" || of === "reasoning";
    this.#blockType = isBlock && edge === "start" ? `${of}.delta` : undefined;
    if (this.#blockType) this.#blockId = newBlockId(this.#run.state);
    return isBlock ? { type, of, id: this.#blockId, fields } : { type, of, fields };
  }

  #delta(type: DeltaEvent["type"], text: string): DeltaEvent | undefined {
    if (text === "") return undefined;
    if (this.#blockType !== type) {
      this.#blockType = type;
      this.#blockId = newBlockId(this.#run.state);
    }
    return { type, id: this.#blockId, text };
  }

  *#readCalls(): Steps<StepCall[]> {
    const count = valueCounter("the input of the reply's calls");
    const calls: StepCall[] = [];
    let unknown: string | undefined;
    for (const { callId, name, known, isFreeform, text, native } of this.#calls) {
      const parsed = yield* readReplyJson(text.trim() || "{}", this.#run.services.limits.jsonDepth, count);
      const isCallers = isCallersToCheck(this.#run, name);
      // The caller gets a string as it is. JSON in quotes must keep them, or it would arrive as an object that no gate saw.
      const isText =
        !("value" in parsed) ||
        (isCallers && typeof parsed.value === "string" && !isFreeform && !takesText(this.#plan, name));
      const call: StepCall = { callId, name, originalInput: isText ? text : parsed.value };
      if (!known) call.invalid = unknown ??= unknownTool(this.#plan);
      // The caller could read JSON that is too deep or not exact, of which the gates would see only the text.
      else if ("problem" in parsed && !(isCallers && parsed.problem === NOT_JSON))
        call.invalid = `Invalid input: the arguments are ${parsed.problem}.`;
      if (native) Object.assign(call, { native, spacing: "value" in parsed ? spacingOf(text) : undefined });
      calls.push(call);
    }
    return calls;
  }
}

function isCallersToCheck({ state, agent }: ActiveRun, tool: string): boolean {
  return state.plan.native !== undefined && !agent.tools.has(tool);
}

/** A free-form tool is a function to a provider of another protocol, whose calls are then not marked as free-form. */
function takesText({ toolSpecs }: ResolvedPlan, tool: string): boolean {
  return toolSpecs.some(({ name, parameters }) => name === tool && parameters.type === "string");
}

function unknownTool({ tools }: ResolvedPlan): string {
  const names = [...tools.keys()].join(", ");
  return `Unknown tool. ${names ? `The tools are: ${names}.` : "There are no tools."}`;
}

/** Models that are only asked for JSON, rather than held to it, like to fence it. */
const FENCED = /^```(?:json)?\s*\n([\s\S]*)\n```$/;

/** Publishes a typed answer if it is valid. If not, it gives what is wrong, which is for the model alone. */
export async function publishTyped(run: ActiveRun, plan: ResolvedPlan, text: string): Promise<string | undefined> {
  const { state, exit, abort } = run;
  const { jsonDepth, toolMs } = run.services.limits;
  const unfenced = text.trim().replace(FENCED, "$1");
  const json = await inSlices(readReplyJson(unfenced, jsonDepth, valueCounter("the answer")), abort.signal);
  if ("problem" in json) return `it is ${json.problem}`;
  const checked = plan.output ? await parseWith(plan.output.check, json.value, abort, toolMs) : json;
  if ("problem" in checked) return checked.problem;
  await exit.publishJson(newBlockId(state), await inSlices(toJsonInSteps(checked.value)));
  await exit.endReply();
  return undefined;
}

export type Parsed<T> = { value: T } | { problem: string; mistakes?: Mistake[] };

const NOT_JSON = "not JSON";
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
/** Up to this length, a text that is both malformed and too deep is called malformed. */
const SHORT_TEXT = 32_768;

/** `readJson`, in steps. `count` is told of the values, and may throw a `ModelError`. */
function* readReplyJson(text: string, depth: number, count: (values: number) => void): Steps<Parsed<Json>> {
  let problem = NOT_JSON;
  const reject = (why: string): never => {
    problem = why;
    throw new SyntaxError();
  };
  try {
    const value = yield* parseInSteps(text, {
      measure(values, deepest) {
        if (deepest > depth && text.length > SHORT_TEXT) reject(`nested deeper than ${depth}`);
        count(values);
      },
      parse(piece) {
        const parsed = readJson(piece, depth);
        return "value" in parsed ? parsed.value : reject(parsed.problem);
      },
    });
    return { value };
  } catch (error) {
    if (error instanceof ModelError) throw error;
    return { problem };
  }
}

/** Reads the JSON that a model wrote. A problem completes "the text is …". */
export function readJson(text: string, depth: number): Parsed<Json> {
  const value = parseJson(text);
  if (value === undefined) return { problem: NOT_JSON };
  if (nestsDeeper(value, depth)) return { problem: `nested deeper than ${depth}` };
  const numbers = hasLargeNumber(value) ? (text.match(STRING_OR_NUMBER) ?? []) : [];
  if (numbers.some(isInexact)) return { problem: "not exact: a number is too large to keep, so send it as a string" };
  return { value };
}

function hasLargeNumber(value: Json): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (typeof value !== "object" || value === null) return false;
  return (Array.isArray(value) ? value : Object.values(value)).some(hasLargeNumber);
}

/** `JSON.parse` would round this integer, or make it Infinity, and say nothing. */
function isInexact(token: string): boolean {
  if (token.startsWith('"')) return false;
  const number = Number(token);
  return !Number.isFinite(number) || (/^-?\d+$/.test(token) && BigInt(token) !== BigInt(number));
}

/** A schema may have async checks, which are the user's own code: they get `timeoutMs`, and are not waited for after an abort. */
export async function parseWith(
  schema: z.ZodType,
  value: Json,
  abort: AbortScope,
  timeoutMs: number,
): Promise<Parsed<unknown>> {
  const { promise: givenUp, reject } = Promise.withResolvers<never>();
  const timer = setTimeout(reject, timeoutMs, "checking it timed out.");
  abort.waiting.add(reject);
  try {
    const parsed = await Promise.race([
      isHeavy(value) ? parseHeavy(schema, value, abort.signal) : schema.safeParseAsync(copy(value)),
      givenUp,
    ]);
    if (parsed.success) return { value: parsed.data };
    const mistakes = listMistakes(parsed.error.issues);
    return { problem: formatMistakes(mistakes), mistakes };
  } catch (thrown) {
    abort.signal.throwIfAborted();
    return { problem: messageOf(thrown) };
  } finally {
    clearTimeout(timer);
    abort.waiting.delete(reject);
  }
}

/** Parses in slices, and stops at the first mistakes in a long array or record. */
async function parseHeavy(schema: z.ZodType, value: Json, signal: AbortSignal): Promise<z.ZodSafeParseResult<unknown>> {
  const copied = await inSlices(copyInSteps(value), signal);
  const rest = await inSlices(parseAhead(schema, copied), signal);
  return rest.safeParseAsync(copied);
}

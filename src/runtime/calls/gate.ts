import { decide } from "../../hooks/dispatch.ts";
import type { Ask, FinalToolCall, ToolCall } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { newApprovalId } from "../../schema/ids.ts";
import { isPlain, isRecord, type Json, type JsonObject } from "../../schema/json.ts";
import type { AnyTool, Tool } from "../../tools/tool.ts";
import type { Awaitable } from "../../util/async.ts";
import { copyInSteps, frozenCopy, slicedIfHeavy } from "../../util/large-json.ts";
import { inSlices, type Steps } from "../../util/pace.ts";
import { parseWith } from "../loop/reply.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { CallResult, PendingApproval, PendingRequest, SavedInput, StepCall } from "../run/state.ts";

/** What is to become of a call. */
export type Gate =
  | { type: "run"; tool: Tool; input: unknown }
  /** It cannot run. That is a failed call, which `afterTool` and `onError` see. */
  | { type: "invalid"; input: unknown; message: string }
  /** A hook or a person has answered in the tool's place. */
  | { type: "answered"; result: CallResult }
  /** The run must wait: for a person's decision, or for the client to run it. */
  | { type: "ask"; approval: PendingApproval }
  | { type: "request"; request: PendingRequest }
  /** The client has run it. */
  | { type: "returned"; input: Json; result: NonNullable<PendingRequest["result"]> };

type Checked = { type: "valid"; input: unknown; source: Json } | Extract<Gate, { type: "invalid" }>;

/** Rewrites a call's input, validates it, and lets `beforeTool` judge what is left. */
export async function gate(run: ActiveRun, plan: ResolvedPlan, call: StepCall): Promise<Gate> {
  const { name, originalInput, approval, request } = call;
  const { runId, from: parentRunId } = run.hooks.context;
  run.abort.signal.throwIfAborted();
  if (request?.result) return { type: "returned", input: request.input, result: request.result };
  if (approval && approval.decision?.decision !== "approve") return denied(approval.decision?.reason);
  const tool = plan.tools.get(name);
  if (!tool || call.invalid) return { type: "invalid", input: originalInput, message: call.invalid ?? "Unknown tool." };

  const final = approval ? await approvedInput(run, tool, approval) : await rewrittenInput(run, tool, call);
  if (final.type === "invalid") return final;
  const { result, ask } = await judge(run, call, final.input);
  if (result) return { type: "answered", result };

  if (ask && !approval) {
    if (parentRunId) return denied("The call needs approval, which a sub-agent cannot wait for.");
    const saved = await inSlices(saveInput(final.input, final.source));
    return { type: "ask", approval: { approvalId: newApprovalId(runId), reason: ask.ask, by: ask.by, ...saved } };
  }
  if (tool.run) return { type: "run", tool, input: final.input };
  if (parentRunId) return denied("The call needs a client to run it, which a sub-agent cannot wait for.");
  return { type: "request", request: { input: (await inSlices(saveInput(final.input, final.source))).input } };
}

/** The call as `beforeTool`, `afterTool` and `onError` see it. */
export function frozenCall(
  run: ActiveRun,
  { callId, name, originalInput, approval }: StepCall,
  input: unknown,
): Awaitable<FinalToolCall> {
  const call = { callId, name, input, originalInput, ...annotationsOf(run, name) };
  if (!approval?.decision) return slicedIfHeavy(call, frozenCopy(call));
  const { decision, by = null, reason = null, at = new Date().toISOString() } = approval.decision;
  const { approvalId } = approval;
  return slicedIfHeavy(call, frozenCopy({ ...call, approval: { approvalId, callId, decision, by, reason, at } }));
}

function annotationsOf({ agent }: ActiveRun, name: string): Pick<ToolCall, "annotations"> {
  const annotations = agent.tools.get(name)?.annotations;
  return annotations ? { annotations: { ...annotations } } : {};
}

export function denied(reason: string | undefined): Extract<Gate, { type: "answered" }> {
  return { type: "answered", result: { status: "denied", output: reason || "The call was denied." } };
}

async function rewrittenInput(
  run: ActiveRun,
  tool: AnyTool,
  { callId, name, originalInput }: StepCall,
): Promise<Checked> {
  const original = await check(run, tool, originalInput);
  if (original.type === "invalid") return original;
  const { value: source } = await decide(run.hooks.at("transformToolInput", name), originalInput, {
    verdict: verdicts.transformToolInput,
    args: async (input, { ctx }) => [
      { callId, name, input: await inSlices(copyInSteps(input)), ...annotationsOf(run, name) },
      ctx,
    ],
    apply: ({ input }) => ({ value: input }),
  });
  return source === originalInput ? original : check(run, tool, source);
}

async function approvedInput(run: ActiveRun, tool: AnyTool, saved: PendingApproval): Promise<Checked> {
  if (saved.source === undefined) return { type: "valid", input: saved.input, source: saved.input };
  const again = await check(run, tool, saved.source);
  return again.type === "valid" ? { ...again, input: restoreInput(saved, again.input) } : again;
}

async function check({ abort, services }: ActiveRun, tool: AnyTool, source: Json): Promise<Checked> {
  const parsed = await parseWith(tool.input, source, abort, tool.timeoutMs ?? services.limits.toolMs);
  if ("value" in parsed) return { type: "valid", input: parsed.value, source };
  return { type: "invalid", input: source, message: `Invalid input: ${parsed.problem}` };
}

/**
 * Runs `beforeTool`. An `ask` does not end the chain, since a later hook may still block. The first ask gives the reason,
 * and the user may decide only if every ask allows it.
 */
async function judge(run: ActiveRun, call: StepCall, input: unknown): Promise<{ result?: CallResult; ask?: Ask }> {
  let ask: Ask | undefined;
  const { decision: result } = await decide(run.hooks.at("beforeTool", call.name), undefined, {
    verdict: verdicts.beforeTool,
    args: async (_, { ctx }) => [await frozenCall(run, call, input), ctx],
    apply(verdict, value, { trace }): { value: undefined } | { decision: CallResult } {
      if ("block" in verdict) return { decision: { status: "blocked", output: verdict.block } };
      if ("respond" in verdict) return { decision: { status: "ok", output: verdict.respond } };
      if (!call.approval) trace.decisions++;
      ask = ask ? { ask: ask.ask, by: ask.by && verdict.by } : verdict;
      return { value };
    },
  });
  return { result, ask };
}

// An approved call must get the input that it would have had with no approval. A tool's schema can make what JSON cannot hold, such as
// Infinity or a Date, and it can draw a default that would differ a second time. So what JSON can hold is saved as it
// was parsed, and only the rest is taken from a second parse.

/** `source` is what the tool's schema made `input` from. */
function* saveInput(input: unknown, source: Json): Steps<SavedInput> {
  return isJson(input)
    ? { input: yield* copyInSteps(input as Json) }
    : { input: source, source, parsed: encode(input) };
}

/** `reparsed` is `source`, parsed again. Format 1 saved nothing else. */
function restoreInput({ parsed }: SavedInput, reparsed: unknown): unknown {
  return parsed === undefined ? reparsed : decode(parsed as JsonObject, reparsed);
}

function isJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object" || value === null) return ["string", "boolean", "object"].includes(typeof value);
  if (Array.isArray(value)) return value.findIndex((item) => !isJson(item)) < 0;
  if (!isPlain(value)) return false;
  for (const key in value) if (!isJson(value[key])) return false;
  return true;
}

function encode(value: unknown): JsonObject {
  if (isJson(value)) return { json: value as Json };
  if (typeof value === "number") return { number: Object.is(value, -0) ? "-0" : String(value) };
  if (typeof value === "bigint") return { bigint: String(value) };
  if (value instanceof Date) return { date: String(value.getTime()) };
  if (!isPlain(value)) return {};
  if (Array.isArray(value)) return { array: Array.from(value, encode) };
  return { entries: Object.entries(value).map(([key, child]) => [key, encode(child)]) };
}

function decode(saved: JsonObject, reparsed: unknown): unknown {
  const { json, number, bigint, date, array, entries } = saved;
  const child = (key: string | number) =>
    isRecord(reparsed) || Array.isArray(reparsed) ? (reparsed as Record<string, unknown>)[key] : undefined;
  if (json !== undefined) return json;
  if (number) return Number(number);
  if (bigint) return BigInt(bigint as string);
  if (date) return new Date(Number(date));
  if (array) return (array as JsonObject[]).map((item, i) => decode(item, child(i)));
  if (!entries) return reparsed;
  return Object.fromEntries((entries as [string, JsonObject][]).map(([key, item]) => [key, decode(item, child(key))]));
}

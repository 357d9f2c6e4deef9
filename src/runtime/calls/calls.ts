import { rewriteMessage } from "../../hooks/messages.ts";
import { isAdmissibleReceipt, RECEIPT_KEY } from "../../hooks/receipt.ts";
import type { Approval, ToolRequest } from "../../schema/events.ts";
import type { MessageFile } from "../../schema/files.ts";
import { newRunId } from "../../schema/ids.ts";
import { copy, isRecord, type Json, toJson } from "../../schema/json.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { StoreError } from "../../store/store.ts";
import { type Tool, ToolFailure } from "../../tools/tool.ts";
import { type Awaitable, isPromise, Mutex } from "../../util/async.ts";
import { withSniffedType } from "../../util/file-type.ts";
import { nestsDeeperInSteps, slicedIfHeavy, toJsonInSteps } from "../../util/large-json.ts";
import { createPacer, inSlices, type Steps } from "../../util/pace.ts";
import { isInstance, messageOf, thrownAsJson } from "../../util/thrown.ts";
import { type DelegatingContext, onlyDelegates, SUB_AGENT } from "../config/agent-tool.ts";
import { type Agent, asSubAgentOf } from "../config/agents.ts";
import { cutForModel } from "../cut.ts";
import { withEdit } from "../entrance/history.ts";
import type { Exit } from "../exit/exit.ts";
import type { InputTurn } from "../exit/stored-input.ts";
import { ParentSlot } from "../process/admission.ts";
import { Cancelled, PARENT_STOPPED } from "../run/abort.ts";
import type { ResolvedPlan } from "../run/plan.ts";
import { planFor } from "../run/plan.ts";
import type { ActiveRun } from "../run/run.ts";
import type { CallResult, StepCall } from "../run/state.ts";
import { logAsked } from "./asks.ts";
import { denied, frozenCall, type Gate, gate } from "./gate.ts";
import { type Execution, failedWith, review } from "./review.ts";
import { saveInput } from "./saved-input.ts";

/** What a run must pause for, as published. */
export interface Waits {
  approvals: Approval[];
  toolRequests: ToolRequest[];
}

/**
 * Gates the calls that have no result yet, in order, and runs them side by side.
 * Gives what the run must wait for. If that is nothing, every call has its result.
 */
export async function runCalls(
  run: ActiveRun,
  plan: ResolvedPlan,
  calls: readonly StepCall[],
): Promise<Waits | undefined> {
  const { abort } = run;
  const pace = createPacer(abort.signal);
  const gated: [StepCall, Gate][] = [];
  for (const call of calls) {
    if (call.result) continue;
    gated.push([call, await gate(run, plan, call)]);
    await pace();
  }

  if (run.checkpointer) await inSlices(noteStarts(gated), abort.signal);
  // Progress is committed before any tool starts. If the client runs them all, none starts here, and a commit follows soon.
  if (gated.some(([, { type }]) => type !== "request" && type !== "returned")) await run.commitProgress();
  // These results come before any tool starts, since a hook may abort the run at one of them.
  for (const [call, verdict] of gated) {
    if (verdict.type !== "answered") continue;
    await publishResult(run, call, verdict.result);
    await pace();
  }
  await run.saveThreadState();
  // The first failure aborts the others, and they are all waited for so that hooks hear what each one did.
  const takeTurn = gated.length > FEW_CALLS ? createSerialPacer() : undefined;
  const running: Promise<void>[] = [];
  for (const [call, verdict] of gated) {
    running.push(carryOut(run, call, verdict, takeTurn).catch((error) => abort.fail(error)));
    if (takeTurn) await takeTurn();
  }
  await Promise.all(running);
  abort.signal.throwIfAborted();

  const waits: Waits = { approvals: [], toolRequests: [] };
  for (const [call, verdict] of gated) {
    if (call.result || (await announceWait(run, call, verdict, waits))) continue;
    await publishResult(run, call, denied(undefined).result);
    await pace();
  }
  return calls.some((call) => !call.result) ? waits : undefined;
}

/** Marks the calls that are about to start, and saves what another process would need to go on with each. */
function* noteStarts(gated: readonly [StepCall, Gate][]): Steps<void> {
  for (const [call, verdict] of gated) {
    if (verdict.type === "defer") call.deferredTo ??= newRunId();
    if (verdict.type !== "run" || call.started) continue;
    const runId = onlyDelegates(verdict.tool) ? newRunId() : undefined;
    const input = runId || verdict.tool.idempotent ? yield* saveInput(verdict.input, verdict.source) : undefined;
    call.started = { input, runId };
  }
}

/** Up to this many calls start in one turn of the event loop. */
const FEW_CALLS = 16;

/** A pacer that releases its callers one at a time, so that they do not all resume in one turn of the event loop. */
function createSerialPacer(): () => Awaitable<void> {
  const [mutex, pace] = [new Mutex(), createPacer()];
  // It is async so that each released caller gets to work, and that time is counted, before the next is released.
  return () => mutex.take(async () => pace());
}

async function carryOut(
  run: ActiveRun,
  call: StepCall,
  verdict: Gate,
  takeTurn?: () => Awaitable<void>,
): Promise<void> {
  // An earlier call of this step may have aborted the run just now.
  run.abort.signal.throwIfAborted();
  if (verdict.type === "ask" || verdict.type === "request" || verdict.type === "answered") return;
  if (verdict.type === "defer") return publishResult(run, call, await run.services.defer(run, call, verdict.approval));
  // Hooks get a frozen copy from before the tool ran, because the tool is free to change its input.
  const copying = frozenCall(run, call, verdict.input);
  const shown = isPromise(copying) ? await copying : copying;
  run.abort.signal.throwIfAborted();
  const { callId, name } = call;
  if (verdict.type === "returned") {
    const returned = { ...verdict.result, callId, name, input: verdict.input };
    return publishResult(run, call, await run.services.reviews.review(run, () => shown, returned, true));
  }
  const execution =
    verdict.type === "run" ? await execute(run, call, verdict.tool, verdict.input) : failedWith(verdict.message);
  // Any number of tools may end at the same moment.
  if (takeTurn) await takeTurn();
  await publishResult(run, call, await review(run.hooks, shown, execution));
}

/** Publishes a call's wait and adds it to `waits`. False if a hook suppressed it, so that nobody could answer it. */
async function announceWait(run: ActiveRun, call: StepCall, verdict: Gate, waits: Waits): Promise<boolean> {
  const { exit, abort } = run;
  const { callId, name } = call;
  if (verdict.type === "ask") {
    const { approvalId, input, reason, by, rememberAs } = verdict.approval;
    const approval = { approvalId, callId, name, input, reason, altered: false, ...(by && { by }) };
    const shown = await exit.publishWait({ type: "approval.request", ...approval, ...(rememberAs && { rememberAs }) });
    logAsked(run, call, verdict.approval, shown?.reason);
    abort.signal.throwIfAborted();
    if (!shown) return false;
    call.approval = verdict.approval;
    waits.approvals.push({
      ...approval,
      name: shown.name,
      input: shown.input,
      reason: shown.reason,
      altered: shown.altered,
      ...(rememberAs && shown.rememberAs && { rememberAs: shown.rememberAs }),
    });
  } else if (verdict.type === "request") {
    const { native, spacing } = call;
    const request = {
      callId,
      name,
      input: verdict.request.input,
      ...(native && { native }),
      ...(spacing && { spacing }),
    };
    const shown = await exit.publishWait({ type: "tool.request", ...request });
    abort.signal.throwIfAborted();
    if (!shown) return false;
    call.request = verdict.request;
    waits.toolRequests.push({
      ...request,
      name: shown.name,
      input: shown.input,
      ...(native && { native: shown.native }),
    });
  }
  return true;
}

async function publishResult(run: ActiveRun, call: StepCall, { pendingRunId, ...result }: CallResult): Promise<void> {
  const { exit, hooks, services } = run;
  const { status, output } = result;
  const { callId, name, editedInput } = call;
  const cut = await cutForModel(hooks, output, services.limits.toolResultBytes);
  const kept = { ...result, output: withEdit(cut, editedInput) };
  const edit = editedInput !== undefined && { editedInput };
  const pending = pendingRunId && { pendingRunId };
  // What hooks have learnt from a result is stored before the result is.
  await run.saveThreadState();
  if (run.mustHandOver) run.abort.signal.throwIfAborted();
  await run.atomically(async () => {
    call.result = kept;
    await exit.publishOne({ type: "tool.result", callId, name, status, output, ...edit, ...pending });
    if (call.deferredTo) call.deferredTo = undefined;
    run.abort.signal.throwIfAborted();
    run.notePublished();
  });
  await exit.flush();
}

/** How long a tool has, once it is told to stop, to clean up and attach a record of what it did. */
const GRACE_MS = 1000;

/** Runs a tool once. Never rejects: whatever goes wrong is the call's result. */
async function execute(run: ActiveRun, call: StepCall, tool: Tool, input: unknown): Promise<Execution> {
  const { callId, name } = call;
  const { hooks, abort, log } = run;
  const { limits } = run.services;
  const timeoutMs = tool.timeoutMs ?? limits.toolMs;
  const controller = new AbortController();
  const { signal } = controller;
  const attached = new Map<string, Json>();
  const files: MessageFile[] = [];
  let open = true;
  run.state.hasRunTools = true;

  const { from: _, resumed: __, ...facts } = hooks.context;
  const ctx: DelegatingContext = {
    ...facts,
    callId,
    signal,
    observed: hooks.has("afterTool", name) || hooks.has("onError", name),
    attach: (key, value) => void attached.set(key, toJson(value)),
    emit: (event, data) =>
      open && !abort.signal.aborted ? run.core.emitter.emit(event, data, true) : Promise.resolve(),
    showFile: (file) => void (open && files.push(withSniffedType(requireFile(file)))),
    // A hook that fails here has aborted the run. The tool still gets an answer, so that it can attach its record.
    findSecrets: (text) => hooks.findSecrets(text).catch(() => [{ start: 0, end: text.length }]),
    [SUB_AGENT]: (agent, task) => runSubAgent(run, call, agent, task, signal),
  };

  let interruption: string | undefined;
  const overdue = Promise.withResolvers<void>();
  const interrupt = (why: string, name: "AbortError" | "TimeoutError") => {
    if (interruption) return;
    interruption = why;
    controller.abort(new DOMException(why, name));
    clearTimeout(timer);
    timer = setTimeout(overdue.resolve, GRACE_MS);
  };
  const onAbort = () => interrupt("The call was cancelled.", "AbortError");
  let timer = setTimeout(interrupt, timeoutMs, `The call timed out after ${timeoutMs} ms.`, "TimeoutError");
  abort.waiting.add(onAbort);
  const close = () => {
    open = false;
    clearTimeout(timer);
    abort.waiting.delete(onAbort);
  };

  let output: Json = null;
  let message: string | undefined;
  try {
    const returned = await Promise.race([tool.run(input, ctx), overdue.promise]);
    // The tool has done its work, so the time that it takes to read a large result is not held against it.
    close();
    if (interruption) output = message = interruption;
    else output = await slicedIfHeavy(returned, toJsonInSteps(returned));
    const lost = lostInJson(Array.isArray(returned) ? returned[0] : returned);
    if (lost) log.write("warn", `tool "${name}" returned a ${lost.name}, which is {} as JSON`, { tool: name });
  } catch (thrown) {
    close();
    message = interruption ?? messageOf(thrown);
    // An object stays one, so that the filters see its strings as they are, and under their keys.
    output = isInstance(thrown, ToolFailure) ? await outputOf(thrown) : (interruption ?? thrownAsJson(thrown));
    if (!abort.signal.aborted) log.thrown("warn", `tool "${name}" failed`, thrown, { tool: name });
  }
  if (await slicedIfHeavy(output, nestsDeeperInSteps(output, limits.jsonDepth))) {
    output = message = `The result nests deeper than ${limits.jsonDepth}.`;
  }

  if (!isAdmissibleReceipt(attached.get(RECEIPT_KEY))) attached.delete(RECEIPT_KEY);
  const status = message === undefined ? "ok" : "error";
  const metadata = Object.fromEntries(attached);
  return { result: { status, output, metadata, ...(files.length > 0 && !interruption && { files }) }, message };
}

async function outputOf(failure: ToolFailure): Promise<Json> {
  try {
    return await slicedIfHeavy(failure.output, toJsonInSteps(failure.output));
  } catch {
    return messageOf(failure);
  }
}

/** Runs an agent for one call, in a thread of its own, and gives its output. What it throws is the call's error. */
async function runSubAgent(
  run: ActiveRun,
  call: StepCall,
  name: string,
  task: string,
  signal: AbortSignal,
): Promise<string> {
  const { services, state, record, abort, exit, meter } = run;
  const { callId, started } = call;
  const { agentDepth } = services.limits;
  if (run.depth >= agentDepth) throw new Error(`Sub-agents may go no deeper than agentDepth (${agentDepth}).`);
  const agent = asSubAgentOf(run.agent, services.agents.get(name) as Agent);
  const request = { agent: name, input: task, metadata: copy(state.metadata) };
  const parent = { run, asShown: asParentShowed(exit, callId, task) };
  const start = { agent, request, auth: state.auth, headers: new Headers(), mode: record.run.mode, parent, signal };

  run.slot ??= new ParentSlot();
  const child = await services.admission
    .admitSubAgent(run.slot, signal, async () => {
      const runId = started?.runId;
      const known = runId && run.hooks.context.resumed && (await services.rejoin(runId, parent));
      return known || services.createRun({ ...start, runId, plan: await planFor(agent, request), streamed: false });
    })
    .catch((error) => {
      if (error instanceof StoreError) abort.fail(error);
      throw error;
    });
  exit.noteSubAgent(callId, ("record" in child ? child.record : child).run.id);

  const { id, status, output, usage, error } = "record" in child ? await outcomeOf(run, child, signal) : child.run;
  if (run.checkpointer) run.checkpointer.countSubAgent(id, usage);
  else meter.addSubAgent(usage);
  if (status === "completed") return output;
  throw new Error(error ? `The sub-agent failed: ${error.message}` : `The sub-agent's run was ${status}.`);
}

/** Waits for a sub-agent, and stops it if its call is stopped. If either run is handed over, so is the other. */
async function outcomeOf(parent: ActiveRun, child: ActiveRun, signal: AbortSignal): Promise<RunSummary> {
  const stop = () => {
    const handedOver = parent.mustHandOver && child.checkpointer && parent.abort.cause;
    child.abort.stop(handedOver || new Cancelled(PARENT_STOPPED));
  };
  if (signal.aborted) stop();
  signal.addEventListener("abort", stop);
  const outcome = await child.stopped;
  if (outcome.status !== "running") return outcome;
  parent.abort.fail(child.exit.broken?.cause ?? child.abort.cause);
  throw parent.abort.signal.reason;
}

/** The task is the parent model's own text, so the sub-agent may store no more of it than the parent's hooks let out. */
function asParentShowed({ published }: Exit, callId: string, task: string): (turn: InputTurn) => InputTurn {
  const entry = published.findLast(({ item }) => item.type === "tool_call" && item.callId === callId);
  const call = entry?.hidden ? undefined : entry?.item;
  const shown = call?.type === "tool_call" && isRecord(call.input) ? call.input.input : undefined;
  if (shown === task) return (turn) => turn;
  return ([message]) =>
    message?.role !== "tool" && message?.content === task && typeof shown === "string"
      ? [rewriteMessage(message, { content: shown })]
      : [];
}

/** The class of what a tool returns when its author has forgotten a conversion or an `await`. */
function lostInJson(value: unknown): { name: string } | undefined {
  return [Map, Set, Promise, Response].find((kind) => isInstance<object>(value, kind) && !("toJSON" in value));
}

/** Bytes or a data URL would otherwise be sent to the provider as if they were base64. */
function requireFile(file: MessageFile): MessageFile {
  const isBase64 = typeof file?.data === "string" && /^[\w+/=\s-]*$/.test(file.data.slice(0, 64));
  if (isBase64 && typeof file.mediaType === "string") return file;
  throw new TypeError("showFile takes { mediaType, data }, with the data as a string in base64");
}

// What the API shows of one stored run, put back into the order in which it happened.

import type { Client } from "../../client/client.ts";
import { HooklineError } from "../../client/http.ts";
import { entries } from "../../client/pending.ts";
import type { StreamEvent } from "../../client/stream.ts";
import { occasionIn } from "../../runtime/audit/run-audit.ts";
import type { AuditAction, AuditEntry } from "../../schema/audit.ts";
import type { EventOf } from "../../schema/events.ts";
import { auditId, isJoinedItem, itemId } from "../../schema/ids.ts";
import type { Json } from "../../schema/json.ts";
import type { Item, Run } from "../../schema/runs.ts";
import type { HookTrace, Trace } from "../../schema/trace.ts";
import type { Usage } from "../../schema/usage.ts";

export interface Recording {
  run: Run;
  trace: Trace;
  verdicts: Verdict[];
  /** Its trace has decisions that the audit log lacks, and the transcript does not say whose they were. */
  isUnlogged: boolean;
  /** It failed or was cancelled, so nothing says how far it got after its last item. */
  isAborted: boolean;
  /** Empty if it was not stored, or if the run was started for an outcome. */
  input: Item[];
  /** The inputs that joined it before its first step. */
  joined: Item[][];
  replies: Reply[];
  /** By id: those of the replies, and those that the input brought. */
  calls: Map<string, StoredCall>;
  /** It had steps, or calls, that no reply stands for, such as a withheld answer or one that a crash cut. */
  hasLostSteps: boolean;
  /** It used tokens outside its finished steps: for a summary, or for a reply that was cut. */
  hasOtherUsage: boolean;
}

/** An audit entry, with the call or the step that it is about. */
export interface Verdict {
  entry: AuditEntry;
  callId?: string;
  step?: number;
}

export interface Reply {
  step: number | undefined;
  usage?: Usage;
  /** A block has its deltas if the run was streamed, and is otherwise in one piece. */
  blocks: { type: "text" | "reasoning"; deltas: string[] }[];
  calls: StoredCall[];
  /** The inputs that joined the run before its next step. */
  joined: Item[][];
  /** Why it is not whole: the run aborted, a hook withheld it, or an `aroundModel` hook blocked it. */
  loss?: "cut" | "withheld" | "blocked";
}

export interface StoredCall {
  callId: string;
  name: string;
  /** Absent if a hook suppressed the call. */
  input?: Json;
  /** Its input is as `transformToolInput` left it, and not the model's own. */
  isRewritten?: boolean;
  result?: Extract<Item, { type: "tool_result" }>;
  /** The run paused while the call had no result. */
  hasWaited?: boolean;
  /** A reply in the caller's own history follows it, so the hooks had its result in an earlier run. */
  isOld?: boolean;
  /** The `custom` events between the call and its result. */
  emitted: EventOf<"custom">[];
  subAgent?: Recording;
  /** The run in which it waited for approval, if this one did not wait. */
  deferred?: Recording;
}

/** The stored verdicts on a call. The asks for one that did not wait are in its own run. */
export function verdictsOn({ calls, verdicts }: Recording, callId: string): Verdict[] {
  const asks = calls.get(callId)?.deferred?.verdicts.filter(({ entry }) => entry.action === "ask") ?? [];
  return [...verdicts, ...asks].filter((verdict) => verdict.callId === callId);
}

const PAGE = 1000;

/** Reads a run and those that it started. Gives nothing if it has been deleted. */
export async function readRecording(client: Client, runId: string): Promise<Recording | undefined> {
  try {
    // The run may be going on, and the trace and the log must have at least what its items show.
    const run = await client.getRun(runId);
    const trace = await client.getTrace(runId);
    const [log, frames, children] = await Promise.all([
      mayHaveEntries(run, trace) ? readLog(client, runId) : [],
      run.mode === "stream" && run.status !== "running" && run.transcript !== false ? readFrames(client, runId) : [],
      readChildren(client, run, trace),
    ]);
    return toRecording(run, trace, log, frames, children);
  } catch (error) {
    return ifDeleted(error);
  }
}

/** Gives undefined for the error of a run that has been deleted, and throws any other. */
export function ifDeleted(error: unknown): undefined {
  if (!(error instanceof HooklineError && error.code === "not_found")) throw error;
}

/**
 * Saves reading the audit log of a run in which no hook acted. A completed run's trace counts every verdict, except
 * those that its parent made and those on input that joined it.
 */
function mayHaveEntries({ status, items, decisions, parentRunId }: Run, { hooks, partial }: Trace): boolean {
  const hasActed = (one: HookTrace) => one.rewrites + one.suppressions + one.decisions + one.failures > 0;
  if (status !== "completed" || partial || parentRunId !== null) return true;
  return hooks.some(hasActed) || decisions.length > 0 || items.some(isJoinedItem);
}

async function readLog(client: Client, runId: string): Promise<AuditEntry[]> {
  return (await Array.fromAsync(entries((cursor) => client.listAudit({ runId, limit: PAGE, cursor })))).reverse();
}

async function readFrames(client: Client, runId: string): Promise<StreamEvent[]> {
  const frames: StreamEvent[] = [];
  try {
    for await (const frame of client.events(runId)) frames.push(frame);
  } catch (error) {
    // The stream of a failed run ends in its failure.
    if (!(error instanceof HooklineError && error.label !== undefined)) throw error;
  }
  return frames;
}

/** By call id, the runs that the calls started. */
async function readChildren(client: Client, { items }: Run, { spans }: Trace): Promise<Map<string, Recording>> {
  const ids = new Map<string, string>();
  for (const span of spans) if (span.type === "tool" && span.runId) ids.set(span.callId, span.runId);
  for (const item of items)
    if (item.type === "tool_result" && item.pendingRunId) ids.set(item.callId, item.pendingRunId);
  const children = new Map<string, Recording>();
  for (const [callId, runId] of ids) {
    const child = await readRecording(client, runId);
    if (child) children.set(callId, child);
  }
  return children;
}

function toRecording(
  run: Run,
  stored: Trace,
  log: AuditEntry[],
  frames: StreamEvent[],
  children: Map<string, Recording>,
): Recording {
  // Release 0.2.0 had a point of its own for `mask()`, and did not count its rewrites. Any call may have had one.
  const hooks = stored.hooks.map((one) =>
    one.point === "mask" ? { ...one, point: "aroundModel", rewrites: one.calls, matches: undefined } : one,
  );
  const trace = { ...stored, hooks };
  const timeline = readTimeline(run.id, frames);
  const isAborted = run.status === "failed" || run.status === "cancelled";
  const parts = splitItems(run.items, timeline);
  const { calls, replies } = parts;
  const steps = trace.spans.filter((span) => span.type === "step");
  const stepCount = steps.at(-1)?.step;
  const waiting = addWaitingCalls(run, parts, stepCount);
  const hasLostCalls = waiting > 1 || trace.spans.some((span) => span.type === "tool" && !calls.has(span.callId));

  const waited = new Set(trace.spans.map((span) => span.type === "tool" && span.waitedMs !== undefined && span.callId));
  for (const call of calls.values()) {
    call.hasWaited = waited.has(call.callId);
    const child = children.get(call.callId);
    if (child) call[call.result?.pendingRunId || child.calls.has(call.callId) ? "deferred" : "subAgent"] = child;
  }
  // A run that was paused before its server had an audit log has only its later entries there.
  const hasLostAsks = log.filter(({ action }) => action === "ask").length < run.decisions.length;
  const isLogged =
    !hasLostAsks && (log.length > 0 || [...calls.values()].some(({ deferred }) => deferred?.verdicts.length));
  const decided = isLogged ? placeEntries(run, log, calls, timeline) : inferDecisions(run, hooks, calls);
  const verdicts = [...(decided ?? []), ...countsIn(run, hooks, log)];

  mergeNonAnswers(replies, verdicts);
  settleLastReply(run, replies, verdicts, isAborted);
  const last = replies.at(-1);
  const hasLostSteps = !isAborted && (stepCount ?? 0) !== replies.length;
  if (!hasLostSteps) for (const [i, reply] of replies.entries()) reply.step ??= i + 1;
  else if (last) last.step ??= stepCount ?? leastSteps(verdicts, replies);
  const usages = new Map(steps.map(({ step, usage }) => [step, usage]));
  for (const reply of replies) reply.usage = usages.get(reply.step ?? 0) ?? undefined;

  const subAgents = [...calls.values()].map(({ subAgent }) => subAgent?.run.usage);
  const counted = [...usages.values(), ...subAgents].reduce((sum, usage) => sum + (usage?.inputTokens ?? 0), 0);
  return {
    ...parts,
    run,
    trace,
    verdicts,
    isUnlogged: decided === undefined,
    isAborted,
    hasLostSteps:
      hasLostSteps || hasLostCalls || timeline.wasResumed || (isAborted && (stepCount ?? 0) > replies.length + 1),
    hasOtherUsage: run.usage.inputTokens > counted,
  };
}

/** The fewest steps that the run can have had, for when a hook kept them out of the trace. */
function leastSteps(verdicts: readonly Verdict[], replies: readonly Reply[]): number {
  const after = ({ entry, step = 0 }: Verdict) => (entry.action === "retry" && entry.enforced ? step + 1 : step);
  return verdicts.reduce((least, verdict) => Math.max(least, after(verdict)), replies.length);
}

/** What only a streamed run's frames say. */
interface Timeline {
  /** By the id of an item: its step, or null if it was published between two, and so is a hook's answer. */
  steps: Map<string, number | null>;
  deltas: Map<string, string[]>;
  emitted: Map<string, EventOf<"custom">[]>;
  /** By approval id, the id of its call. */
  approvals: Map<string, string>;
  wasResumed: boolean;
}

function readTimeline(runId: string, frames: readonly StreamEvent[]): Timeline {
  const timeline: Timeline = {
    steps: new Map(),
    deltas: new Map(),
    emitted: new Map(),
    approvals: new Map(),
    wasResumed: frames.some(({ type }) => type === "run.resumed"),
  };
  const { steps, deltas, emitted, approvals } = timeline;
  const hasSteps = frames.some(({ type }) => type === "step.start");
  const open = new Set<string>();
  let step: number | null = null;
  for (const frame of frames) {
    if (frame.type === "step.start") step = frame.step;
    else if (frame.type === "step.end") step = null;
    else if (frame.type === "approval.request") approvals.set(frame.approvalId, frame.callId);
    else if (frame.type === "tool.result") {
      if (step !== null) steps.set(itemId(runId, `r${frame.callId}`), step);
      open.delete(frame.callId);
    } else if (frame.type === "tool.call") {
      if (step !== null) steps.set(itemId(runId, `c${frame.callId}`), step);
      open.add(frame.callId);
      emitted.set(frame.callId, []);
    } else if (frame.type === "custom") emitted.get(open.values().next().value ?? "")?.push(frame);
    else if (frame.type === "text.delta" || frame.type === "reasoning.delta") {
      const id = itemId(runId, frame.id);
      if (hasSteps) steps.set(id, step);
      if (!deltas.has(id)) deltas.set(id, []);
      deltas.get(id)?.push(frame.text);
    }
  }
  return timeline;
}

const isInput = ({ id }: Item): boolean => /^item_[^_]+_in\d/.test(id);

/** The ids of the items of one joined input differ only in their last segment. */
const joinOf = ({ id }: Item): string => id.slice(0, id.lastIndexOf("_"));

const newReply = (step?: number): Reply => ({ step, blocks: [], calls: [], joined: [] });

function splitItems(items: readonly Item[], timeline: Timeline) {
  const input: Item[] = [];
  const joined: Item[][] = [];
  const replies: Reply[] = [];
  const calls = new Map<string, StoredCall>();
  /** The reply that the next block or call may belong to. A result or a joined input ends it. */
  let open: Reply | undefined;
  const replyFor = ({ id }: Item): Reply => {
    const step = timeline.steps.get(id) ?? undefined;
    if (step !== undefined && replies.at(-1)?.step === step) open = replies.at(-1);
    if (!open || (step !== undefined && open.step !== step)) {
      open = newReply(step);
      replies.push(open);
    }
    return open;
  };

  for (const item of items) {
    const isOwn = !isInput(item);
    if (!isOwn) input.push(item);
    else if (isJoinedItem(item)) {
      const groups = replies.at(-1)?.joined ?? joined;
      const group = groups.at(-1);
      if (group?.[0] && joinOf(group[0]) === joinOf(item)) group.push(item);
      else groups.push([item]);
      open = undefined;
      continue;
    }

    if (item.type === "tool_call" || item.type === "tool_result") {
      const { callId, name } = item;
      const call = calls.get(callId) ?? { callId, name, emitted: timeline.emitted.get(callId) ?? [] };
      // A result with no call is that of a call which a hook suppressed.
      if (isOwn && !calls.has(callId)) replyFor(item).calls.push(call);
      calls.set(callId, call);
      if (item.type === "tool_call") call.input = item.input;
      else [call.result, open] = [item, undefined];
    } else if (isOwn && timeline.steps.get(item.id) !== null) {
      const streamed = timeline.deltas.get(item.id);
      const deltas = streamed?.join("") === item.text ? streamed : [item.text];
      replyFor(item).blocks.push({ type: item.type === "message" ? "text" : "reasoning", deltas });
    }
  }

  // A call in the input is old if a later reply follows it there: an assistant's message, or another group of calls.
  let isFollowed = false;
  for (const [i, item] of [...input.entries()].reverse()) {
    const call = item.type === "tool_call" && calls.get(item.callId);
    if (call) call.isOld = isFollowed;
    isFollowed ||= call ? input[i - 1]?.type !== "tool_call" : item.type === "message" && item.role === "assistant";
  }
  return { input, joined, replies, calls };
}

/** A step that is being withheld has no items yet, but the run shows the calls that wait. Gives how many it adds. */
function addWaitingCalls(
  { approvals, toolRequests }: Run,
  { replies, calls }: Pick<Recording, "replies" | "calls">,
  stepCount = Number.POSITIVE_INFINITY,
): number {
  const unlisted = [...approvals, ...toolRequests].filter(({ callId }) => !calls.has(callId));
  const last = replies.at(-1);
  const isOpen = last?.joined.length === 0 && (last.calls.length === 0 || last.calls.some(({ result }) => !result));
  if (unlisted.length > 0 && !isOpen && replies.length < stepCount) replies.push(newReply());
  for (const { callId, name, input } of unlisted) {
    const call = { callId, name, input, isRewritten: true, emitted: [] };
    calls.set(callId, call);
    replies.at(-1)?.calls.push(call);
  }
  return unlisted.length;
}

/**
 * Merges into the next reply each one that has no calls and yet did not end the run, since it would end the replay. Its
 * calls were hidden by a hook, or its JSON was invalid.
 */
function mergeNonAnswers(replies: Reply[], verdicts: readonly Verdict[]): void {
  const retried = verdicts.flatMap(({ entry, step }) => (entry.action === "retry" && entry.enforced ? step : []));
  for (let i = replies.length - 2; i >= 0; i--) {
    const { step, blocks, calls, joined } = replies[i] as Reply;
    if (calls.length + joined.length > 0 || retried.includes(step)) continue;
    replies[i + 1]?.blocks.unshift(...blocks);
    replies.splice(i, 1);
  }
}

/** Adds the reply that ended the run if that left no item, and takes away one that was a hook's. */
function settleLastReply(run: Run, replies: Reply[], verdicts: readonly Verdict[], isAborted: boolean): void {
  const did = (action: AuditAction, ...points: string[]) =>
    verdicts.some(({ entry }) => entry.enforced && entry.action === action && points.includes(entry.point));
  const last = replies.at(-1);
  const isAnswer = last !== undefined && last.calls.length === 0;
  const add = (loss: Reply["loss"]) => replies.push({ ...newReply(), loss });

  // These end in a step with calls, so if it seems to have none, a hook has hidden them.
  const endsInCalls =
    run.status === "paused" || run.stopReason === "max_steps" || did("respond", "shouldStopAfterTurn");
  if (isAborted || (endsInCalls && isAnswer)) {
    if (isAnswer) last.loss = "cut";
  } else if (run.stopReason === "hook") {
    // A blocking run has no frames to show that its last text is the hook's answer, so it was taken for a reply.
    if (isAnswer && last.joined.length === 0 && run.mode === "blocking") replies.pop();
  } else if (run.status === "blocked" && !did("block", "afterAnswer")) {
    if (!did("block", "aroundModel")) return;
    if (isAnswer && last.joined.length === 0) last.loss = "blocked";
    else add("blocked");
  } else if (run.status !== "paused" && run.stopReason !== "max_steps" && !isAnswer) {
    add(run.status === "blocked" && run.mode === "blocking" ? "withheld" : undefined);
  }
}

/** Says what each entry of a run is about. An ask names its approval, and so is traced to its call. */
function placeEntries(run: Run, log: AuditEntry[], calls: Map<string, StoredCall>, timeline: Timeline): Verdict[] {
  const approvals = new Map(timeline.approvals);
  for (const { approvalId, callId } of [...run.decisions, ...run.approvals]) approvals.set(approvalId, callId);
  const verdicts = log.map((entry) => placeEntry(entry, approvals));
  // An approval that was withdrawn or suppressed is not listed with its call, so the call is found by how it ended.
  for (const verdict of verdicts) {
    const { action, hook, tool } = verdict.entry;
    if (action !== "ask" || calls.has(verdict.callId ?? "")) continue;
    const isTaken = (callId: string) =>
      verdicts.some((other) => other.callId === callId && other.entry.action === "ask" && other.entry.hook === hook);
    const candidates = [...calls.values()].filter(
      ({ callId, name, result }) => name === tool && (result?.status ?? "denied") === "denied" && !isTaken(callId),
    );
    verdict.callId = candidates.length === 1 ? candidates[0]?.callId : undefined;
  }
  return verdicts;
}

/** Says which call or step an entry is about. `approvals` has the call of each approval of the entry's run. */
export function placeEntry(entry: AuditEntry, approvals: ReadonlyMap<string, string>): Verdict {
  const occasion = occasionIn(entry);
  if (occasion === "") return { entry };
  if (entry.point !== "beforeTool" && entry.point !== "afterTool")
    return /^\d+$/.test(occasion) ? { entry, step: Number(occasion) } : { entry };
  const approvalId = `approval_${entry.runId?.slice("run_".length)}_${occasion}`;
  return { entry, callId: approvals.get(approvalId) ?? occasion };
}

/** An entry that the log would have, if it had been kept when the run was made. */
function entryFor(
  run: Run,
  { name: hook, point, enforced }: HookTrace,
  action: AuditAction,
  occasion = "",
): AuditEntry {
  const { id: runId, threadId, agent, user, createdAt: at } = run;
  const id = auditId(runId, `${action}${occasion}`);
  return { id, at, action, hook, point, enforced: enforced ?? true, agent, user, runId, threadId };
}

/** The rewrites, suppressions and failures that the trace has and the log lacks. */
function countsIn(run: Run, hooks: readonly HookTrace[], log: readonly AuditEntry[]): Verdict[] {
  return hooks.flatMap((one) => {
    const counts = [
      ["rewrite", one.rewrites],
      ["suppress", one.suppressions],
      ["error", one.failures],
    ] as const;
    const isLogged = (action: AuditAction) =>
      log.some((entry) => entry.action === action && entry.hook === one.name && entry.point === one.point);
    return counts
      .filter(([action, count]) => count > 0 && !isLogged(action))
      .map(([action]) => ({ entry: { ...entryFor(run, one, action), rules: one.matches } }));
  });
}

/**
 * The decisions of a run that has no audit entries. They can be inferred only if one hook made them all, and each shows
 * in the run. Otherwise it gives undefined.
 */
function inferDecisions(run: Run, hooks: readonly HookTrace[], calls: Map<string, StoredCall>): Verdict[] | undefined {
  const [decider, ...others] = hooks.filter(({ decisions }) => decisions > 0);
  const asked = new Set([...run.decisions, ...run.approvals].map(({ callId }) => callId));
  const signs = [...calls.values()].flatMap(({ callId, name, result, isOld }) => {
    const isBlocked = result?.status === "blocked" && !isOld;
    const actions = [asked.has(callId) && ("ask" as const), isBlocked && ("block" as const)];
    return actions.filter((action) => action !== false).map((action) => ({ action, callId, tool: name }));
  });
  if (!decider) return signs.length === 0 && run.status !== "blocked" ? [] : undefined;
  if (others.length > 0 || decider.enforced === false) return undefined;
  if (decider.point !== "beforeTool" && decider.point !== "afterTool") {
    if (run.status !== "blocked" || decider.decisions > 1) return undefined;
    const step = decider.point === "beforeRun" ? 0 : undefined;
    return [{ entry: { ...entryFor(run, decider, "block"), reason: run.reason }, step }];
  }
  if (signs.length !== decider.decisions) return undefined;
  return signs.map(({ action, callId, tool }) => ({
    entry: { ...entryFor(run, decider, action, callId), tool },
    callId,
  }));
}

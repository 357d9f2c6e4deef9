// Stands between the runtime and each of the module's hooks. If what a hook has read puts its verdict in doubt, the
// runtime is given the hook's stored verdict in its place, so that the run keeps its course.

import { isEnforced, isMask, isObserver, POINTS } from "../../hooks/chain.ts";
import type {
  Block,
  Hook,
  HookContext,
  NextModelCall,
  Point,
  RunSetup,
  TextContext,
  TextFilter,
  ToolCall,
} from "../../hooks/types.ts";
import type { ModelEvent, ModelRequest } from "../../models/model.ts";
import type { AuditEntry } from "../../schema/audit.ts";
import { isRecord, sameJson } from "../../schema/json.ts";
import { type Input, inputMessages, type RunRequest } from "../../schema/requests.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import { andThen } from "../../util/async.ts";
import { withOnlyMarks, withoutMarks } from "./evidence.ts";
import { HookCall, watchContext, watchFields } from "./hook-call.ts";
import { type Verdict, verdictsOn } from "./recording.ts";

/** The hook as a replay calls it. It has no observers. */
export function witnessed(hook: Hook): Hook {
  const wrapped: Record<string, unknown> = { ...hook };
  for (const point of POINTS) {
    if (!hook[point] || isObserver(point)) delete wrapped[point];
    else {
      // The name is taken from `this`, because a sub-agent's hook may have been renamed.
      wrapped[point] = function (this: Hook, ...args: unknown[]) {
        const call = new HookCall(hook, this.name, point, args.pop() as HookContext);
        if (point === "onText") return filter(call);
        return point === "aroundModel"
          ? aroundModel(call, ...(args as [ModelRequest, NextModelCall]))
          : judge(call, args);
      };
    }
  }
  for (const name of ["findSecrets", "readBeforeCut"] as const) {
    const method: ((text: string, ctx: HookContext) => unknown) | undefined = hook[name];
    if (!method) continue;
    wrapped[name] = function (this: Hook, text: string, ctx: HookContext) {
      return method.call(hook, text, watchContext(ctx, this.name).ctx);
    };
  }
  return wrapped as unknown as Hook;
}

const TOOL_POINTS: readonly Point[] = ["transformToolInput", "beforeTool", "afterTool"];

/** Calls a hook at any point that returns one verdict. */
async function judge(call: HookCall, args: unknown[]): Promise<unknown> {
  const { playback, evidence, name, point } = call;
  const callId = TOOL_POINTS.includes(point) ? (args[0] as ToolCall).callId : undefined;
  const stored = () => storedVerdict(call, callId);
  if (callId !== undefined && mustSkip(call, callId)) return stored();

  const shown = call.show(args);
  let verdict: unknown;
  try {
    verdict = await call.invoke(...shown);
  } catch (thrown) {
    if (playback.isOver) return undefined;
    // One message may have been sent as a string or as a list, and a hook may expect only one of those.
    if (point === "beforeInbound") call.raise(typeof (args[0] as RunRequest).input === "string" && "sent");
    if (!call.doubt || call.signal.aborted) throw thrown;
    if (!evidence.hooksThat("error", point).includes(name)) evidence.dissenters.add(name);
  }
  const { doubt } = call;

  if (call.hadRewritten && changesOnlyPlan(point, verdict, args[0])) {
    evidence.inputRewriters.delete(name);
    if (doubt === "marked" || doubt === "rewritten" || doubt === "sent") return settle(call, verdict, args, shown);
  }
  if (!doubt) return settle(call, verdict, args, shown);

  const [now, before] = [decisionIn(verdict), decisionIn(stored())];
  const isStricter = now !== undefined && now !== before && (before === undefined || before === "ask");
  if (isStricter && (await restsOnKeptText(call, now, args))) return settle(call, verdict, args, shown);

  call.leaveOut(doubt);
  if (now !== before && doubt !== "withheld") evidence.dissenters.add(name);
  if (point === "onEvent" && (verdict === null || !sameJson(args[0], verdict ?? shown[0])))
    evidence.hasUnfilteredEvents = true;
  if (!call.hadRewritten) return stored();
  if (point === "beforeRun" || point === "transformContext") evidence.isContextInDoubt = true;
  if (point !== "transformToolInput") return stored();
  evidence.obscuredCalls.add(callId as string);
  // Without the rewrite the call might not fit its tool, and would then reach no other hook.
  return verdict;
}

/** The kind of decision that a verdict is, if it is one. */
function decisionIn(verdict: unknown): string | undefined {
  if (verdict === true) return "respond";
  return isRecord(verdict) ? ["block", "ask", "respond", "retry"].find((key) => key in verdict) : undefined;
}

/**
 * Whether a decision on text with a filter's marks is due to the rest of that text, which the run had too. The hook
 * must repeat it without the marks, and not for the marks alone, as one that looks for an allowed address would.
 */
async function restsOnKeptText(call: HookCall, decision: string, args: unknown[]): Promise<boolean> {
  if (call.doubt !== "marked" || call.hasUsedState) return false;
  try {
    const [without, only] = [await call.invoke(...withoutMarks(args)), await call.invoke(...withOnlyMarks(args))];
    return decisionIn(without) === decision && decisionIn(only) !== decision && call.doubt === "marked";
  } catch {
    return false;
  }
}

/** Whether a verdict of `beforeInbound` or `beforeRun` changes the run but leaves its input as it was. */
function changesOnlyPlan(point: Point, verdict: unknown, given: unknown): boolean {
  if (!isRecord(verdict) || "block" in verdict || "respond" in verdict) return false;
  const changed = point === "beforeRun" ? verdict : point === "beforeInbound" && verdict.request;
  const { input } = given as RunSetup;
  return isRecord(changed) && (changed.input === undefined || sameJson(input, changed.input));
}

/** A verdict that counts, as the runtime is to have it. */
function settle(call: HookCall, verdict: unknown, [given]: unknown[], [shown]: unknown[]): unknown {
  const { point } = call;
  if (point === "onEvent") return verdict === undefined ? shown : verdict;
  if (!isRecord(verdict)) return verdict;
  if (point === "beforeTool" && "ask" in verdict) return asAsked(call, (given as ToolCall).callId, verdict);
  if (point !== "beforeInbound" || !isRecord(verdict.request)) return verdict;

  // Only the replay has chosen between a string and a list, so a change from one to the other is no rewrite.
  const { input, metadata } = given as RunRequest;
  const request = { ...verdict.request };
  if (sameJson(inputMessages(input), inputMessages(request.input as Input))) request.input = input;
  if (request.metadata === (shown as RunRequest).metadata) request.metadata = metadata;
  return { ...verdict, request };
}

/** Whether a hook is not to be asked about a call, since the stored run did not ask it, or may not have. */
function mustSkip(call: HookCall, callId: string): boolean {
  const { playback, evidence, name, point } = call;
  const stored = playback.recording.calls.get(callId);
  if (!stored || point === "afterTool") return false;
  if (point === "beforeTool" && playback.waived.has(callId)) return true;
  const doubt = evidence.ofGate(name, stored, playback.reply);
  if (!doubt || !evidence.disqualifies(name, doubt)) return false;
  call.leaveOut(doubt);
  return true;
}

const NO_REASON = "(This verdict was not replayed.)";

/** The decision that the hook returned at this moment of the stored run, if it made one. */
function storedVerdict(call: HookCall, callId?: string): unknown {
  const { playback, name, point } = call;
  const { recording, state, isJoining, isAtLastReply } = playback;
  const isNow = ({ step }: Verdict) => !isJoining && (step === undefined ? isAtLastReply : step === state.steps);
  const verdicts = callId === undefined ? recording.verdicts.filter(isNow) : verdictsOn(recording, callId);
  const entries = verdicts.map(({ entry }) => entry);
  const wasAsked = entries.some(({ action, enforced }) => action === "ask" && enforced);
  // Only the replay has asked about this call, so the stored run has no verdict from after an approval.
  if (point === "beforeTool" && !wasAsked && playback.waived.has(callId as string)) return undefined;
  // A call that was asked about can only have been blocked or answered once it was approved.
  const isApproved = state.openStep?.calls.find((one) => one.callId === callId)?.approval?.decision !== undefined;
  const isDue = ({ action, enforced }: AuditEntry) =>
    point !== "beforeTool" || action === "ask" || !enforced || !wasAsked || isApproved;
  const own = entries.filter((entry) => entry.hook === name && entry.point === point && isDue(entry));
  const find = (action: string) => own.find((entry) => entry.action === action);

  const refusal = find("block") ?? find("retry");
  if (refusal) return { [refusal.action]: refusal.reason ?? NO_REASON };
  if (find("respond")) {
    if (point === "shouldStopAfterTurn") return true;
    if (point === "aroundModel") return undefined;
    const given = callId === undefined ? recording.run.output : (recording.calls.get(callId)?.result?.output ?? null);
    return point === "aroundRun" ? { output: given } : { respond: given };
  }
  const ask = find("ask");
  return ask && asAsked(call, callId as string, { ask: ask.reason ?? NO_REASON, wait: false });
}

/**
 * Fits an ask to the stored run. It is dropped if a remembered approval answered it, or may have, and it keeps
 * `wait: false` only if the store has the call's own run.
 */
function asAsked(call: HookCall, callId: string, { wait, ...ask }: Record<string, unknown>): object | undefined {
  const { playback, evidence, name } = call;
  const { recording } = playback;
  const stored = verdictsOn(recording, callId).map(({ entry }) => entry);
  const askers = stored.flatMap((entry) => (entry.action === "ask" ? entry.hook : []));
  const { result, hasWaited, deferred } = recording.calls.get(callId) ?? {};
  if (!askers.includes(name)) {
    if (ask.rememberAs !== undefined) {
      if (stored.some((entry) => entry.action === "approve" && entry.hook === name)) return undefined;
      // Beside another hook's ask, a remembered one leaves no entry.
      if (askers.length > 0 && evidence.disqualifies(name, "remembered")) return void call.leaveOut("remembered");
    }
    // An ask is logged only once the step's other calls have run.
    if (recording.isAborted && !result && !hasWaited) return void call.leaveOut("unreached");
  }
  return deferred ? { ...ask, wait } : ask;
}

/** The run goes on with the stored reply whatever the hook yields, so only a block or a failure must be kept back. */
async function* aroundModel(
  call: HookCall,
  request: ModelRequest,
  next: NextModelCall,
): AsyncGenerator<ModelEvent[], Block | undefined> {
  const { playback, evidence, hook, name } = call;
  const { recording, reply } = playback;
  // Masks and hooks like `confine` judge only the messages, and not the reply or the caller's settings.
  const judgesOnlyMessages = isMask(hook) || hook.confines;
  call.raise(evidence.did("respond", "aroundModel") ? "cached" : evidence.ofContext(hook, request.messages));
  // Under passthrough a request also had `extras`.
  if (!isMask(hook)) call.raise(playback.agent.accepts.includes("passthrough") && "sent");
  // A mask blocks an image, and one that a tool showed the model is not stored.
  if (isMask(hook) && reply?.loss === "blocked") call.raise(recording.replies.length > 1 && "attached");

  let asked: ModelRequest | undefined;
  // Once the hook has passed the request on, it is the runtime that reads it.
  const isUnstored = (key: string) => !judgesOnlyMessages && call.maySend(key);
  const shown = watchFields(request, (key) => (isUnstored(key) ? () => call.raise(!asked && "sent") : undefined));
  let readsReply = false;
  let verdict: unknown;
  const watchedNext: NextModelCall = (changed) => {
    asked = changed;
    readsReply = !judgesOnlyMessages && !playback.wasModelSpared;
    if (readsReply && reply?.loss === "blocked") call.raise("withheld");
    return next(changed);
  };
  try {
    verdict = await call.invoke(shown, watchedNext);
    if (verdict === undefined) yield* next(request);
    else if (isIterable(verdict)) verdict = yield* verdict;
  } catch (thrown) {
    if (readsReply) call.raise(evidence.ofReply());
    if (call.doubt) call.leaveOut(call.doubt);
    if (!call.doubt || call.signal.aborted) throw thrown;
    yield [{ type: "finish", reason: "stop", usage: NO_USAGE }];
    return storedVerdict(call) as Block | undefined;
  }

  // A hook that has left the request as it was, or blocks after `next`, must be judging the reply.
  if (readsReply && (asked === shown || verdict !== undefined)) call.raise(evidence.ofReply());
  if (!call.doubt) return verdict as Block | undefined;
  call.leaveOut(call.doubt);
  const stored = storedVerdict(call) as Block | undefined;
  if (decisionIn(verdict) !== decisionIn(stored) && call.doubt !== "withheld") evidence.dissenters.add(name);
  if (!stored && verdict !== undefined) yield* next(request);
  return stored;
}

function isIterable(value: unknown): value is AsyncGenerator<ModelEvent[], unknown> {
  return typeof value === "object" && value !== null && (Symbol.asyncIterator in value || Symbol.iterator in value);
}

/** A filter always has its effect, since what a replay prints must pass it. A doubt only keeps its rewrite from being reported. */
function filter(call: HookCall): unknown {
  const { evidence, name } = call;
  const { channel, length } = call.ctx as TextContext;
  // A reason that is filtered for the audit log is no part of the run.
  if (channel === "notice" && length === undefined) return call.invoke();
  let [text, output] = ["", ""];
  /** A filter that holds text back is taken to give the same result however the text is cut. */
  let holds = false;

  /** Says whether the filter's rewrite, or its failure, counts. */
  function weigh(made: string | undefined, sliceable: boolean | undefined): void {
    const dependsOnCuts = length === undefined && !sliceable && !holds;
    call.raise(dependsOnCuts && !evidence.hasModelsDeltas(name) ? "deltas" : evidence.ofFiltering(name, text, made));
    if (call.doubt) {
      call.leaveOut(call.doubt);
      evidence.isTextInDoubt ||= isEnforced(call.hook);
    } else evidence.trustFilter(name, text);
  }

  /** Weighs a failure of `work` before passing it on. It is synchronous if `work` is. */
  function attempt<T>(work: () => T, sliceable?: boolean): T {
    const fail = (thrown: unknown): never => {
      weigh(undefined, sliceable);
      throw thrown;
    };
    try {
      const result = work();
      return result instanceof Promise ? (result.catch(fail) as T) : result;
    } catch (thrown) {
      return fail(thrown);
    }
  }

  return andThen(
    attempt(() => call.invoke(), true),
    (made) => {
      if (made === undefined && !call.doubt) evidence.declined(name, channel);
      const own = made as Partial<TextFilter> | undefined;
      if (typeof own?.push !== "function" || typeof own.flush !== "function") return made;
      const { sliceable } = own;
      return {
        sliceable,
        push(piece) {
          text += piece;
          return andThen(
            attempt(() => (own as TextFilter).push(piece), sliceable),
            (released) => {
              output += released;
              holds ||= released === "";
              return released;
            },
          );
        },
        flush: () =>
          andThen(
            attempt(() => (own as TextFilter).flush(), sliceable),
            (rest) => {
              holds ||= rest !== "";
              if (output + rest !== text) weigh(output + rest, sliceable);
              return rest;
            },
          ),
      } satisfies TextFilter;
    },
  );
}

// A hook's verdict in a replay counts only if the hook had what it would have had in the run. What was stored has passed
// the old hooks, and some of what they read was never stored. This file says where that is so.

import type { Channel, Hook, Point } from "../../hooks/types.ts";
import type { Agent } from "../../runtime/config/agents.ts";
import type { AuditAction, AuditEntry } from "../../schema/audit.ts";
import { isPlain } from "../../schema/json.ts";
import type { Input } from "../../schema/requests.ts";
import { type Recording, type Reply, type StoredCall, verdictsOn } from "./recording.ts";

/** Doubts under which no verdict counts. Each completes a sentence that begins with a hook's name. */
const UNKNOWN = {
  metadata: "read ctx.metadata, which no route shows",
  headers: "read ctx.headers, which are not stored",
  identity: "read a role or claims, which no route shows",
  request: "read an option of the request, which is not stored",
  withheld: "read an input, a result or an answer that a hook kept from the store",
  observer: "read a state that its observer may have changed",
  unreached: "may not have been called before the run stopped",
  cached: "wraps a model call that a hook answered",
};

/** Doubts under which only a new hook's verdict counts, since an old one's may differ though the hook has not changed. */
const INEXACT = {
  marked: "read text of which a filter had replaced a part",
  rewritten: "read text that a hook had rewritten before it was stored",
  deltas: "depends on how a reply was cut into deltas, which is not known",
  context: "was not given the whole context, since a summary, a draft or a hidden item is not shown",
  sent: "may depend on instructions, tools or settings that the caller sent, which are not stored",
  attached: "may depend on what a tool attached to its result, which is not stored",
  remembered: "asked what may have been approved for the whole thread",
  model: "read ctx.model or ctx.provider, and another model may have answered",
  state: "read a state that calls which were not replayed may have changed",
};

export const DOUBTS = { ...UNKNOWN, ...INEXACT };
export type Doubt = keyof typeof DOUBTS;

/** What a thread's earlier runs leave in doubt. */
export class ThreadDoubts {
  /** Hooks were called in ways that were not replayed, so any `threadState` may differ. */
  hasLostCalls = false;
  /** The model was given a summary, or an item that no route shows. */
  hasLostContext = false;
  /** By hook, why its own `threadState` may differ. */
  readonly hooks = new Map<string, Doubt>();
}

/** What filters usually leave in place of a match, such as `[REDACTED]`, `<hidden>` or `***`. */
const MARKS = /\[[A-Za-z][^[\]"\n]{0,40}\]|<[A-Za-z][^<>"\n]{0,40}>|[*#•█]{3,}/g;

/** Whether some string or key of a value passes the test. */
function hasText(value: unknown, test: (text: string) => boolean): boolean {
  if (typeof value === "string") return test(value);
  if (Array.isArray(value)) return value.some((one) => hasText(one, test));
  return isPlain(value) && Object.entries(value).some(([key, one]) => test(key) || hasText(one, test));
}

function mapText(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((one) => mapText(one, change));
  if (!isPlain(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, one]) => [key, mapText(one, change)]));
}

export const withoutMarks = <T>(value: T): T => mapText(value, (text) => text.replace(MARKS, "")) as T;

/** Reduces each text to its marks. A text that has none stays whole. */
export const withOnlyMarks = <T>(value: T): T => mapText(value, (text) => text.match(MARKS)?.join(" ") ?? text) as T;

const hasMark = (value: unknown): boolean => hasText(value, (text) => text.search(MARKS) >= 0);

/** A mask puts back what it took out, so what was stored is as the other hooks saw it. */
export const isMask = (hook: Hook): boolean => Boolean(hook.aroundModel && hook.findSecrets);

/**
 * What one stored run can prove, and which of the replay's verdicts on it have been left out. Each `of…` method gives
 * the doubt that a hook incurs by reading one kind of thing, or undefined if the replay has that thing as the run had it.
 */
export class Evidence {
  /** By hook, the first reason for which one of its verdicts was left out. */
  readonly doubts = new Map<string, Doubt>();
  /** Those of these hooks that decided otherwise than in the stored run. */
  readonly dissenters = new Set<string>();
  /** The hooks that rewrote the input, until one is seen to change only the plan. */
  readonly inputRewriters: Set<string>;
  /** The calls whose input an `onEvent` hook may have changed, or whose rewrite could not be repeated. */
  readonly obscuredCalls = new Set<string>();
  /** The filters that have changed a text beyond doubt, each with whether the store has such a text just as it was. */
  readonly trustedFilters = new Map<string, boolean>();
  /** A filter's doubtful rewrite took effect, so later hooks get text that they may not have had in the stored run. */
  isTextInDoubt = false;
  /** A stored rewrite of the input or the context could not be repeated, so the model's context is not as it was. */
  isContextInDoubt = false;
  /** A change by an `onEvent` hook was left out, so what the replay has published has not passed that hook. */
  hasUnfilteredEvents = false;
  /** An `onEvent` hook may have kept some calls or results from the routes. */
  readonly hidesCalls: boolean;
  /** `ctx.sentTexts` may have had a caller's instructions, which a sub-agent shares. */
  readonly lacksSentTexts: boolean;
  readonly #recording: Recording;
  readonly #agent: Agent;
  readonly #thread: ThreadDoubts;
  /** As `point hook`: where a verdict was left out, and where the verdict on the last reply counts. */
  readonly #leftOut = new Set<string>();
  readonly #judgedLast = new Set<string>();
  /** The hooks that the stored run called, or undefined if its trace may be incomplete. */
  readonly #oldHooks: Set<string> | undefined;
  /** The filters that rewrote the run's text, in their order, and the channels that each has been seen to leave alone. */
  readonly #filters: Map<string, Set<Channel>>;
  /** Whether those left marks, so that a text without one is as it was. */
  readonly #areMarked: boolean;
  readonly #hasLostCalls: boolean;

  constructor(recording: Recording, agent: Agent, thread: ThreadDoubts, parent?: Evidence) {
    const { run, trace, input, replies, hasLostSteps, hasOtherUsage } = recording;
    this.#recording = recording;
    this.#agent = agent;
    this.#thread = thread;
    this.lacksSentTexts = parent?.lacksSentTexts ?? agent.accepts.includes("instructions");
    const isTraced = !trace.partial && run.error?.code !== "interrupted" && run.error?.code !== "store_error";
    const names = trace.hooks.map(({ name }) => name);
    this.#oldHooks = isTraced ? new Set(names) : undefined;
    this.inputRewriters = new Set(this.hooksThat("rewrite", "beforeInbound", "beforeRun"));

    if (this.did("rewrite", "transformToolInput") || this.did("rewrite", "onEvent"))
      for (const { callId, isRewritten } of recording.calls.values()) if (isRewritten) this.obscuredCalls.add(callId);

    const own = this.hooksThat("rewrite", "onText");
    const traced = trace.hooks.filter(({ name, point }) => point === "onText" && own.includes(name));
    const filters = [...(parent ? parent.#filters.keys() : []), ...traced.map(({ name }) => name), ...own];
    this.#filters = new Map(filters.map((name) => [name, new Set()]));
    const leaveMarks = (own.length === 1 || traced.every(({ matches }) => matches)) && hasMark(run.items);
    this.#areMarked = (own.length === 0 || leaveMarks) && (!parent || parent.#areMarked);

    this.hidesCalls = this.#mayHaveDoneToCalls("suppress") || this.#mayHaveDoneToCalls("rewrite");
    this.#hasLostCalls = hasLostSteps || this.hidesCalls;
    // A history that a caller sends may continue another thread, whose states it then inherits.
    const hasHistory = input.some((item) => item.type !== "message" || item.role === "assistant");
    // Sub-agents that ran side by side took their turns with the thread's states in no known order.
    const hasRace = replies.some(({ calls }) => calls.filter(({ subAgent }) => subAgent).length > 1);
    thread.hasLostCalls ||= this.#hasLostCalls || hasHistory || hasRace;
    if (!parent)
      thread.hasLostContext ||=
        this.#mayHaveDoneToCalls("rewrite") || (agent.compaction !== undefined && hasOtherUsage);
  }

  /** The hooks that did this to the stored run, with effect. */
  hooksThat(action: AuditAction, ...points: string[]): string[] {
    return this.#recording.verdicts.flatMap(({ entry }) =>
      entry.enforced && entry.action === action && points.includes(entry.point) ? (entry.hook ?? []) : [],
    );
  }

  did(action: AuditAction, ...points: string[]): boolean {
    return this.hooksThat(action, ...points).length > 0;
  }

  /** Whether the stored run is known not to have called this hook. */
  isNew(hook: string): boolean {
    return this.#oldHooks?.has(hook) === false;
  }

  /** Whether this doubt keeps the hook's verdict from counting. */
  disqualifies(hook: string, doubt: Doubt): boolean {
    return doubt in UNKNOWN || !this.isNew(hook);
  }

  /** Notes that a verdict was left out. Whatever the hook has put in its states is then in doubt too. */
  leaveOut(hook: string, point: Point, doubt: Doubt): void {
    this.#leftOut.add(`${point} ${hook}`);
    this.#judgedLast.delete(`${point} ${hook}`);
    for (const doubts of [this.doubts, this.#thread.hooks]) if (!doubts.has(hook)) doubts.set(hook, doubt);
  }

  wasLeftOut({ hook, point }: AuditEntry): boolean {
    return this.#leftOut.has(`${point} ${hook}`);
  }

  /** Notes that a hook is called for the run's last reply. Its verdict counts unless it is then left out. */
  judgeLastReply(hook: string, point: Point): void {
    this.#judgedLast.add(`${point} ${hook}`);
  }

  hasJudgedLastReply({ hook, point }: AuditEntry): boolean {
    return this.#judgedLast.has(`${point} ${hook}`);
  }

  /** Notes that a filter has changed this text, and that no doubt applies. */
  trustFilter(hook: string, text: string): void {
    const isStored = this.trustedFilters.get(hook) || hasText(this.#recording.run.items, (stored) => stored === text);
    this.trustedFilters.set(hook, isStored);
  }

  ofState(hook: string): Doubt | undefined {
    const { trace } = this.#recording;
    const observed = trace.hooks.some(
      ({ name, point }) => name === hook && (point === "onError" || point === "onPause"),
    );
    return this.doubts.get(hook) ?? (observed ? "observer" : this.#hasLostCalls ? "state" : undefined);
  }

  ofThreadState(hook: string): Doubt | undefined {
    return this.#thread.hooks.get(hook) ?? this.ofState(hook) ?? (this.#thread.hasLostCalls ? "state" : undefined);
  }

  /** Notes that a filter leaves a channel alone, and so will have done in the stored run. */
  declined(hook: string, channel: Channel): void {
    this.#filters.get(hook)?.add(channel);
  }

  /** For a hook that reads a value which has passed the filters on its way to the store. */
  ofFiltered(value: unknown, channel?: Channel): Doubt | undefined {
    if (!this.isTextInDoubt) {
      if ([...this.#filters.values()].every((declined) => channel && declined.has(channel))) return undefined;
      if (this.#areMarked) return hasMark(value) ? "marked" : undefined;
    }
    return hasText(value, Boolean) ? "rewritten" : undefined;
  }

  /** Whether any hook may have changed what is stored of a call's input. */
  get mayHaveAlteredCalls(): boolean {
    return this.#filters.size > 0 || this.#eventChangers.length > 0;
  }

  /** Whether a result is not the tool's own, since the tool never ran or its result was not stored. */
  neverReturned({ callId, result }: StoredCall): boolean {
    if (!result || result.status === "denied" || result.pendingRunId) return true;
    return this.#decided(callId, "beforeTool");
  }

  /** For a hook that reads the run's own input, or one that `isJoining`. */
  ofInput(input: Input, isJoining: boolean): Doubt | undefined {
    const { input: stored, joined, calls } = this.#recording;
    // A run that was started for a call's outcome showed it to these hooks before the filters.
    if (!isJoining && stored.length === 0) return joined.length > 0 ? "rewritten" : "withheld";
    const messages = typeof input === "string" ? [{ content: input, files: undefined, toolCalls: undefined }] : input;
    const past = messages.flatMap(({ toolCalls = [] }) => toolCalls);
    // A result in a caller's history was stored as `afterTool` left it, perhaps in an earlier run.
    const isReviewed = (call: StoredCall | undefined) => call && (call.isOld || this.ofResult(call));
    if (this.inputRewriters.size > 0 || past.some(({ callId }) => isReviewed(calls.get(callId)))) return "rewritten";
    // A file's text is in base64 here, so any is taken to have a mark.
    const texts = messages.map(({ content, files }) => [content, files && "[file]"]);
    return this.ofFiltered(past.map(Object.values)) ?? this.ofFiltered(texts, "input");
  }

  /** Why it is not known that the stored run asked a hook about a call of this reply. */
  ofGate(hook: string, call: StoredCall, reply: Reply | undefined): Doubt | undefined {
    const { callId, name, input, result, deferred, hasWaited } = call;
    const { verdicts, isAborted } = this.#recording;
    if (input === undefined || (result?.pendingRunId !== undefined && !deferred)) return "withheld";
    // No result is published and nothing waits until every call of the step has been judged.
    if (isAborted && !reply?.calls.some((one) => one.result || one.hasWaited)) return "unreached";
    // A call's own run may fail before it has logged the ask.
    if (result?.status === "error" && /^Approval could not be asked for/i.test(String(result.output)))
      return "unreached";
    // An ask that cannot be traced to its call may be about this one.
    if (verdicts.some(({ entry, callId }) => !callId && entry.hook === hook && entry.tool === name)) return "unreached";
    // Only its result would say whether it was invalid, and so never came to the hooks.
    const wasGated = verdictsOn(this.#recording, callId).some(({ entry }) => entry.point === "beforeTool");
    return this.hidesCalls && !result && !hasWaited && !wasGated ? "context" : undefined;
  }

  /** `afterAnswer` and `aroundRun` see an answer as it was published, which is as it was stored unless they replaced it. */
  ofAnswer(output: string, reply: Reply | undefined): Doubt | undefined {
    const { run, hasLostSteps } = this.#recording;
    if (reply?.loss === "withheld") return "withheld";
    if (this.hidesCalls && hasLostSteps) return "context";
    const points = ["afterAnswer", "aroundRun"];
    const wasReplaced = this.did("rewrite", ...points) || this.did("respond", ...points);
    // Without the frames of its steps, one answer is not told from the next.
    const mayBeMixed = this.did("suppress", "onEvent") && (wasReplaced || this.did("retry", "afterAnswer"));
    if (mayBeMixed || (wasReplaced && run.mode === "blocking")) return "rewritten";
    const stored = reply?.blocks.flatMap(({ type, deltas }) => (type === "text" ? deltas : [])).join("") ?? "";
    return output !== stored && (this.ofFiltered(stored) || this.#eventChangers.length > 0) ? "rewritten" : undefined;
  }

  /** For a hook that reads `attempt`. Joined input restarts the count, and lost answers may have come before or after it. */
  ofAttempt(): Doubt | undefined {
    const { hasLostSteps, replies } = this.#recording;
    return hasLostSteps && (this.hidesCalls || replies.some(({ joined }) => joined.length > 0)) ? "context" : undefined;
  }

  /** For an `onEvent` hook that reads a delta of this reply. */
  ofDelta(text: string, reply: Reply | undefined): Doubt | undefined {
    const isStored = this.#recording.run.mode === "stream" && reply?.blocks.some(({ deltas }) => deltas.includes(text));
    return isStored ? undefined : "deltas";
  }

  ofResult({ callId, result }: StoredCall): Doubt | undefined {
    if (this.#decided(callId, "afterTool") || result?.status === "blocked") return "withheld";
    const isCut = typeof result?.output === "string" && /\n\[truncated: cut to \d+ bytes\]$/.test(result.output);
    const isRewritten = this.did("rewrite", "afterTool") || this.#mayHaveDoneToCalls("rewrite");
    return isCut || isRewritten ? "rewritten" : undefined;
  }

  /** For a hook that is shown these messages. */
  ofContext(hook: Hook, messages: unknown): Doubt | undefined {
    const { input, joined, replies } = this.#recording;
    if (input.length + joined.length === 0) return "withheld";
    const groups = [...joined, ...replies.flatMap((reply) => reply.joined)];
    const hasOutcome = groups.some((items) => items.some(({ type }) => type === "tool_result"));
    const hasHooksInput = input.some((item) => item.type === "message" && item.author === "hook");
    if (this.#hasLostCalls || this.#thread.hasLostContext || hasOutcome || hasHooksInput) return "context";
    if (this.isContextInDoubt || this.#eventChangers.length > 0) return "rewritten";
    const filtered = this.ofFiltered(messages);
    // A filter's mark has nothing for a mask to find, or for a hook like `confine` to trust.
    if (filtered && !(filtered === "marked" && (isMask(hook) || hook.confines))) return filtered;
    // A hook like `confine` trusts the instructions, and those that a caller sent are not stored.
    const maySend = this.#agent.accepts.some((word) => word === "instructions" || word === "passthrough");
    return hook.confines && maySend ? "sent" : undefined;
  }

  /** For a hook that reads the model's reply. */
  ofReply(): Doubt | undefined {
    const isMasking = (name: string) => this.#agent.chain.hooks.some((hook) => hook.name === name && isMask(hook));
    if (this.#filters.size > 0 || !this.hooksThat("rewrite", "aroundModel").every(isMasking)) return "rewritten";
    return this.hasModelsDeltas() ? undefined : "deltas";
  }

  /** Whether the stored deltas are the model's own. Any filter but `reader` may have cut them anew. */
  hasModelsDeltas(reader?: string): boolean {
    const { run, trace } = this.#recording;
    const mayCut = trace.hooks.some(
      ({ name, point, enforced }) => point === "onText" && name !== reader && enforced !== false,
    );
    // A typed answer is published whole.
    return run.mode === "stream" && !mayCut && run.object === undefined && !this.#agent.output;
  }

  /** For a filter that has made `output` of `text`, or has failed at it. It may have met what a later hook put there. */
  ofFiltering(hook: string, text: string, output = ""): Doubt | undefined {
    const mayHaveChangedItems = (name: string) => this.#sees(name, /^(?:tool|text|reasoning)\./);
    if (this.isTextInDoubt || this.#eventChangers.some(mayHaveChangedItems)) return "rewritten";
    const names = [...this.#filters.keys()];
    if (names.length === 0) return undefined;
    if (!this.#areMarked) return names.at(-1) === hook ? undefined : "rewritten";
    return (text.match(MARKS) ?? []).every((mark) => output.includes(mark)) ? undefined : "rewritten";
  }

  get #eventChangers(): string[] {
    return [...this.hooksThat("rewrite", "onEvent"), ...this.hooksThat("suppress", "onEvent")];
  }

  /** Whether a hook blocked or answered a call at this point of the stored run. */
  #decided(callId: string, point: string): boolean {
    return this.#recording.verdicts.some(
      ({ entry, callId: about }) =>
        about === callId && entry.point === point && entry.enforced && ["block", "respond"].includes(entry.action),
    );
  }

  /** Whether an `onEvent` hook that is shown calls or results did this to some event of the stored run. */
  #mayHaveDoneToCalls(action: AuditAction): boolean {
    return this.hooksThat(action, "onEvent").some((name) => this.#sees(name, /^tool\.(?:call|result)/));
  }

  /** Whether an `onEvent` hook may have been shown such an event, going by the module's hook of that name. */
  #sees(hook: string, types: RegExp): boolean {
    return this.#agent.chain.hooks.find(({ name }) => name === hook)?.events?.some((type) => types.test(type)) ?? true;
  }
}

// Plays one stored run on the real runtime. The model, the tools and the store are stand-ins that give back what was
// stored, and a hook of the replay's own, which comes before all others, keeps the run to its stored replies.

import * as z from "zod";
import { MAX_PLAYS } from "../../hooks/around-model.ts";
import { filterForLog } from "../../hooks/text-filters.ts";
import type { Auth, Hook, HookContext, HookEvent, NextModelCall } from "../../hooks/types.ts";
import type { Model, ModelEvent, ModelRequest } from "../../models/model.ts";
import { runCalls } from "../../runtime/calls/calls.ts";
import { type Agent, asSubAgentOf } from "../../runtime/config/agents.ts";
import { ModelTable } from "../../runtime/config/model-table.ts";
import { messagesOf, toTurns } from "../../runtime/entrance/history.ts";
import { joinId, packInput } from "../../runtime/join/offer.ts";
import { passHooks } from "../../runtime/join/request.ts";
import { type Outcome, runAgent } from "../../runtime/loop/loop.ts";
import { applyAnswers } from "../../runtime/pause/answers.ts";
import { takeEdit } from "../../runtime/pause/paused.ts";
import { Cancelled } from "../../runtime/run/abort.ts";
import { drive } from "../../runtime/run/ending.ts";
import { planFor, resolvePlan } from "../../runtime/run/plan.ts";
import { ActiveRun, type CoreOptions, RunCore } from "../../runtime/run/run.ts";
import { sentTextsOf } from "../../runtime/run/sent.ts";
import {
  announceStart,
  beforeInbound,
  newRecord,
  refusingOnFailure,
  type Start,
  sharedBy,
  takeInput,
} from "../../runtime/run/start.ts";
import {
  initialState,
  type Joined,
  type PendingApproval,
  type RunState,
  type StepCall,
} from "../../runtime/run/state.ts";
import type { Services } from "../../runtime/services.ts";
import { Refusal } from "../../schema/errors.ts";
import { newApprovalId, newCallId } from "../../schema/ids.ts";
import { isEmpty, type Json, jsonText } from "../../schema/json.ts";
import { MAX_TIMER_MS } from "../../schema/options.ts";
import type { Input, InputMessage, RunRequest } from "../../schema/requests.ts";
import type { Item } from "../../schema/runs.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import { noHistory } from "../../store/common.ts";
import { MemoryAudit } from "../../store/memory/audit.ts";
import type { History, RunRecord, Store } from "../../store/store.ts";
import { type AnyTool, type ToolContext, ToolFailure } from "../../tools/tool.ts";
import { inSlices } from "../../util/pace.ts";
import { type Comparisons, compare } from "./compare.ts";
import { Evidence, type ThreadDoubts } from "./evidence.ts";
import { placeEntry, type Recording, type Reply, type StoredCall, type Verdict } from "./recording.ts";

/** Who a run was for. No route shows a role or claims, so those are known only if the module's keys tell them. */
export interface Identity {
  auth: Auth;
  isKnown: boolean;
}

/** What the runs of one thread share, with their sub-agents. */
export interface ThreadReplay {
  /** Its agents have witnessed hooks, and its store keeps only the thread's states. */
  services: Services;
  identityOf(user: string | null): Identity;
  doubts: ThreadDoubts;
  comparisons: Comparisons;
}

/** The replay's hook and tools wait only for the module's hooks, which have timeouts of their own. */
const NO_TIMEOUT = MAX_TIMER_MS;

/** By `ctx.signal`, the playback that a hook is being called for. */
const playbacks = new WeakMap<AbortSignal, Playback>();

export const playbackOf = ({ signal }: HookContext): Playback => playbacks.get(signal) as Playback;

/** The replay's own hook, which goes first in every agent's chain. */
export const REPLAY_HOOK: Hook = {
  name: "hookline:replay",
  timeoutMs: NO_TIMEOUT,
  events: [
    "step.start",
    "step.end",
    "tool.call",
    "tool.result",
    "approval.request",
    "custom",
    "output.ready",
    "run.cancelled",
  ],
  eventModes: ["stream", "blocking"],
  onEvent: (event, ctx) => playbackOf(ctx).onEvent(event),
  aroundModel: (request, next, ctx) => playbackOf(ctx).giveReply(request, next),
  beforeTool: ({ callId }, ctx) => void playbackOf(ctx).gated.add(callId),
  afterTool: ({ callId }, { output }, ctx) => playbackOf(ctx).giveResult(callId, output),
};

export class Playback {
  readonly recording: Recording;
  readonly agent: Agent;
  readonly identity: Identity;
  readonly evidence: Evidence;
  /** The calls that have reached `beforeTool`, and those whose stored results have reached `afterTool`. */
  readonly gated = new Set<string>();
  readonly reviewed = new Set<string>();
  /** The calls that the replay has approved with no stored decision to go by, so that the run goes on. */
  readonly waived = new Set<string>();
  /** Whether the run's own input has reached `beforeRun`. */
  hasBegun = false;
  /** The hooks are being shown an input that joined the run. */
  isJoining = false;
  /** The stored run has nothing more to play. */
  isOver = false;
  /** Something other than a hook has failed it, such as a file that could not be read. */
  hasFailed = false;
  readonly #thread: ThreadReplay;
  readonly #parent: Playback | undefined;
  readonly #services: Services;
  readonly #log = new MemoryAudit();
  /** By approval id, the id of its call. */
  readonly #approvals = new Map<string, string>();
  /** The names of the `custom` events that the replay has published. */
  readonly #emitted = new Set<string>();
  /** How many of each call's stored decisions have been given. */
  readonly #decided = new Map<string, number>();
  #core!: RunCore;
  #run: ActiveRun | undefined;
  /** How many replies have begun, and how often hooks have asked for the current one. */
  #replies = 0;
  #plays = 0;
  /** The reply's calls whose stored ids the runtime has yet to take. */
  #unnamed: StoredCall[] = [];

  constructor(thread: ThreadReplay, recording: Recording, agent: Agent, parent?: Playback) {
    this.recording = recording;
    this.identity = thread.identityOf(recording.run.user);
    this.evidence = new Evidence(recording, agent, thread.doubts, parent?.evidence);
    this.#thread = thread;
    this.#parent = parent;
    this.agent = this.#withStandIns(agent);
    const store: Store = {
      ...thread.services.store,
      write: async (_, __, { audit = [] }) => {
        this.#log.add(audit);
        return true;
      },
      addAudit: async (records) => this.#log.add(records),
    };
    this.#services = {
      ...thread.services,
      store,
      newCallId: () => this.#unnamed.shift()?.callId ?? newCallId(),
      defer: (_, call, approval) => this.#defer(call, approval),
    };
  }

  get state(): RunState {
    return this.#core.state;
  }

  /** The reply that is being played. */
  get reply(): Reply | undefined {
    return this.recording.replies[this.#replies - 1];
  }

  /** In the stored run, an `aroundModel` hook blocked this step before the model was called. */
  get wasModelSpared(): boolean {
    return this.reply?.loss === "blocked" && !this.recording.hasOtherUsage;
  }

  /** No route shows metadata. The trace says if the run had none, but input that joined it came with its own. */
  get lacksMetadata(): boolean {
    return !this.recording.trace.noMetadata || this.isJoining;
  }

  get isAtLastReply(): boolean {
    return this.#replies === this.recording.replies.length;
  }

  /** The entries that the replay has made, oldest first. */
  get verdicts(): Verdict[] {
    const { data } = this.#log.page(this.identity.auth.tenant, { limit: Number.POSITIVE_INFINITY });
    return data
      .reverse()
      .flatMap((entry) => (entry.hook === REPLAY_HOOK.name ? [] : placeEntry(entry, this.#approvals)));
  }

  /** What the replay has published, and so what has passed the module's hooks. */
  get published(): Item[] {
    return this.evidence.hasUnfilteredEvents ? [] : (this.#run?.exit.items() ?? []);
  }

  /** A stored text as the module's filters leave it, or nothing if one fails. */
  filter(text: string): Promise<string | undefined> {
    return filterForLog(this.#core.hooks.filtersAside(), text).catch(() => undefined);
  }

  /** Plays the run after its thread's `history`, and compares its verdicts with the stored ones. */
  async play(history: History): Promise<void> {
    const { run, input: items, joined, calls } = this.recording;
    const [first = [], ...later] = joined;
    const isForOutcome = items.length === 0 && first.length > 0;
    const model = run.requestedModel;
    const isServed = model && this.agent.accepts.includes("model") && this.agent.models.find(model, undefined);
    const options = { ...(isServed && { model }), ...(run.replaces && { replace: run.replaces }) };
    const start = await this.#startFor(isForOutcome ? first : items, options);
    const state = initialState(start.auth, start.plan, start.request);
    if (isForOutcome) Object.assign(state, { inbox: [await this.#asJoined(first)], isForOutcome });
    const clients = [...calls.values()].filter(({ name }) => !this.agent.tools.get(name)?.run);
    const sent = { input: start.request.input, results: clients.map(({ result }) => ({ output: result?.output })) };
    const parent = this.#parent && (this.#parent.#run as ActiveRun);
    const record = this.#open(start, state, parent ? sharedBy(parent) : { sentTexts: sentTextsOf(sent) });

    const admitted = isForOutcome ? start.request : await unlessRefused(beforeInbound(this.#core, start));
    if (admitted) {
      await this.#drive(record, async (active) => {
        await active.core.threadState.load(history.states);
        await announceStart(active);
        await this.#join(isForOutcome ? later : joined);
        const from = { request: start.request, parent: parent && { run: parent, asShown: <T>(turn: T) => turn } };
        this.hasBegun = true;
        let outcome = await takeInput(active, from, history, admitted.input);
        while (outcome.status === "paused") {
          await this.#answerWaits();
          outcome = await runAgent(active);
        }
        return outcome;
      });
    }
    await compare(this, this.#thread.comparisons);
    if (run.status !== "paused") this.#thread.doubts.hasLostCalls ||= this.recording.isAborted || !this.isAtLastReply;
  }

  /** Plays the run of a call that did not wait, as `join/deferred.ts` does. */
  async #playDeferred(
    parent: ActiveRun,
    { callId, name, originalInput }: StepCall,
    asked: PendingApproval,
  ): Promise<void> {
    const { auth, plan, metadata } = parent.state;
    const approval = { ...asked, approvalId: newApprovalId(this.recording.run.id) };
    const calls = [{ callId, name, originalInput, approval }];
    const state: RunState = {
      ...initialState(auth, plan, { metadata }),
      turns: [{ messages: [] }],
      openStep: { finishReason: "tool_calls", usage: NO_USAGE, calls },
      deferred: { threadId: parent.hooks.context.threadId, changes: {} },
      hookStates: parent.hooks.saveStates(),
    };
    const record = this.#open({ agent: this.agent, auth, mode: this.recording.run.mode }, state, sharedBy(parent));
    await this.#drive(record, async (run) => {
      await announceStart(run);
      await run.exit.publish([{ type: "tool.call", callId, name, input: originalInput }]);
      run.exit.acceptDraft();
      this.gated.add(callId);
      while (await runCalls(run, resolvePlan(this.agent, plan), calls)) {
        // It was decided at some later time, when the thread's states may have been others.
        this.#thread.doubts.hasLostCalls ||= this.recording.run.decisions.length > 0;
        await this.#answerWaits();
      }
      return { status: "completed", stopReason: "end" };
    });
    await compare(this, this.#thread.comparisons);
  }

  #open(
    { agent, auth, mode }: Pick<Start, "agent" | "auth" | "mode">,
    state: RunState,
    shared: CoreOptions,
  ): RunRecord {
    const { id: runId, threadId, parentRunId } = this.recording.run;
    const made = newRecord({ agent, auth, mode, runId, request: { threadId } });
    const record = { ...made, run: { ...made.run, parentRunId } };
    this.#core = new RunCore(this.#services, agent, record, state, shared);
    playbacks.set(this.#core.abort.signal, this);
    return record;
  }

  async #drive(record: RunRecord, body: (run: ActiveRun) => Promise<Outcome>): Promise<void> {
    const run = new ActiveRun(this.#core, record, { streamed: false, hints: {} });
    this.#run = run;
    const { error } = await drive(run, () => body(run)).stopped;
    this.hasFailed = error !== null && error.hook === undefined && error.code !== "invalid_output";
  }

  /** Ends the replay of the run, once the hooks that are not enforced have seen all of it. */
  async #end(): Promise<never> {
    const { hooks, abort } = this.#core;
    await hooks.catchUp();
    this.isOver = true;
    abort.stop(new Cancelled("the stored run ends here"));
    throw abort.signal.reason;
  }

  /** The request that would have stored these items as its input. */
  async #startFor(items: readonly Item[], options: Pick<RunRequest, "model" | "replace"> = {}): Promise<Start> {
    const { agent } = this;
    const { run, replies } = this.recording;
    const messages = await inputOf(this.#services.store, items);
    const [{ role, content, ...more } = { role: "user", content: "" }] = messages;
    const isPlain = messages.length === 1 && role === "user" && content !== "" && isEmpty(more);
    const input: Input = isPlain ? content : messages.length > 0 ? messages : [{ role: "user", content: "" }];

    const called = new Set(replies.flatMap(({ calls }) => calls.map(({ name }) => name)));
    // This is what a call to no tool is stored as.
    called.delete("unknown");
    const names = agent.accepts.includes("tools") ? [...called].filter((name) => !agent.tools.has(name)) : [];
    const own = await planFor(agent, { input: "", ...options });
    const callerTools = names.map((name) => ({ name, description: "", parameters: {} }));
    const isTyped = run.object !== undefined || (agent.output !== undefined && run.status !== "completed");
    const metadata = this.#parent?.state.metadata;
    const plan = { ...own, callerTools, output: isTyped && !agent.output ? {} : null };
    const request = { agent: agent.name, threadId: run.threadId, input, metadata: { ...metadata }, ...options };
    return { agent, plan, request, auth: this.identity.auth, mode: run.mode, streamed: false, headers: new Headers() };
  }

  #withStandIns(agent: Agent): Agent {
    const { run } = this.recording;
    const standIn = ({ name, provider }: Pick<Model, "name" | "provider">): Model => ({
      name,
      provider,
      stream: () => this.#stream(),
    });
    const models = Object.fromEntries([
      ...agent.models.names.map((key) => [key, standIn(agent.models.require(key, undefined))]),
      ...agent.models.patterns.map((key) => [key, (name: string) => standIn({ name })]),
    ]);
    const tools = new Map([...agent.tools].map(([name, tool]) => [name, this.#standInFor(tool)]));
    const isTyped = run.object !== undefined || run.status !== "completed";
    return {
      ...agent,
      model: standIn(agent.model),
      models: new ModelTable(models),
      tools,
      // A stored answer has been through the schema already, and through the filters since.
      output: agent.output && isTyped ? { ...agent.output, check: z.unknown() } : undefined,
      compaction: undefined,
    };
  }

  /** A tool keeps its schema, since hooks see what that makes of the input. Input that a filter has made invalid passes as it is. */
  #standInFor({ description, annotations, input: schema, run }: AnyTool): AnyTool {
    const leniently = async (value: unknown) => {
      const parsed = await schema.safeParseAsync(value);
      return parsed.success ? parsed.data : value;
    };
    const input = this.evidence.mayHaveAlteredCalls ? z.unknown().transform(leniently) : schema;
    const tool = { description, annotations, input, timeoutMs: NO_TIMEOUT };
    return run ? { ...tool, run: (_: unknown, ctx: ToolContext) => this.#runTool(ctx) } : tool;
  }

  /** What the module's `aroundModel` hooks get from the model. */
  async *#stream(): AsyncGenerator<ModelEvent[]> {
    const reply = this.reply as Reply;
    if (this.wasModelSpared || ++this.#plays > MAX_PLAYS) await this.#end();
    yield* this.#batchesOf(reply);
  }

  *#batchesOf({ blocks, calls, usage = NO_USAGE, loss }: Reply): Generator<ModelEvent[]> {
    for (const { type, deltas } of blocks) for (const text of deltas) yield [{ type, text }];
    if (loss === "cut") return;
    const { stopReason } = this.recording.run;
    const last = stopReason === "max_tokens" ? "length" : stopReason === "content_filter" ? stopReason : "stop";
    const reason = calls.length > 0 ? "tool_calls" : this.isAtLastReply ? last : "stop";
    yield [
      ...calls.flatMap(({ name, input = {} }, index): ModelEvent[] => [
        { type: "call", name },
        { type: "arguments", index, text: JSON.stringify(input) },
      ]),
      { type: "finish", reason, usage },
    ];
  }

  /** The run goes on with the stored reply, which has been through the old hooks, whatever the new ones make of it. */
  async *giveReply(request: ModelRequest, next: NextModelCall): AsyncGenerator<ModelEvent[]> {
    const reply = this.reply as Reply;
    if (reply.loss !== "cut") for await (const _ of next(request));
    if (reply.loss === "blocked") await this.#end();
    await this.#join(reply.joined);
    this.#unnamed = [...reply.calls];
    yield* this.#batchesOf(reply);
    if (reply.loss === "cut") await this.#end();
  }

  /** Moves on to each stored reply, and keeps from the hooks the events that the stored run cannot vouch for. */
  async onEvent(event: HookEvent): Promise<null | undefined> {
    const { replies, calls, isAborted } = this.recording;
    const { state } = this;
    if (event.type === "run.cancelled") return null;
    if (event.type === "approval.request") this.#approvals.set(event.approvalId, event.callId);
    // A call whose result is not stored is given none, only so that the step's other calls can be played.
    if (event.type === "tool.result" && !calls.get(event.callId)?.result) return null;
    if (event.type === "tool.call") this.#keepInvalid(event.callId);
    if (event.type === "custom") this.#emitted.add(event.name);
    const isPastEnd =
      event.type === "step.start" ||
      (event.type === "step.end" && isAborted) ||
      (event.type === "output.ready" && (isAborted || this.reply?.loss !== undefined));
    if (isPastEnd && this.isAtLastReply) return this.#end().catch(() => null);
    if (event.type !== "step.start") return undefined;

    this.#plays = 0;
    state.steps = replies[this.#replies++]?.step ?? state.steps;
    // The answers that were sent back are not stored if they were withheld.
    if (this.isAtLastReply && !replies.some(({ joined }) => joined.length > 0))
      state.attempts = Math.max(state.attempts, this.evidence.hooksThat("retry", "afterAnswer").length);
    return undefined;
  }

  /** A call that was invalid stays so, though the schema of a caller's tool is not stored. */
  #keepInvalid(callId: string): void {
    const { status, output } = this.recording.calls.get(callId)?.result ?? {};
    if (status !== "error" || typeof output !== "string" || !/^(?:Invalid input: |Unknown tool\. )/i.test(output))
      return;
    const call = this.state.openStep?.calls.find((one) => one.callId === callId);
    if (call) call.invalid = output;
  }

  async #runTool({ callId, emit }: ToolContext): Promise<Json> {
    const { result, emitted = [], subAgent } = this.recording.calls.get(callId) ?? {};
    const { services, doubts } = this.#thread;
    const isPlayable = subAgent && !subAgent.isUnlogged && !(subAgent.isAborted && subAgent.run.items.length === 0);
    const agent = isPlayable && services.agents.get(subAgent.run.agent);
    if (agent) {
      await new Playback(this.#thread, subAgent, asSubAgentOf(this.agent, agent), this).play(noHistory());
      this.#run?.meter.addSubAgent(subAgent.run.usage);
    } else if (subAgent) doubts.hasLostCalls = true;
    // Hooks emit their own events again.
    for (const { name, data } of emitted.filter((event) => !this.#emitted.has(event.name))) await emit(name, data);
    if (result?.status === "error") throw new ToolFailure(jsonText(result.output), result.output);
    return result?.output ?? null;
  }

  /** Gives the module's `afterTool` hooks the stored result. If that is not the tool's own, it ends the chain instead. */
  giveResult(callId: string, given: Json): { block: string } | { respond: Json } | { output: Json } {
    const call = this.recording.calls.get(callId);
    const { status, output = null } = call ? (call.result ?? {}) : { output: given, status: undefined };
    if (call && !call.isOld && !this.evidence.neverReturned(call)) {
      this.reviewed.add(callId);
      return { output };
    }
    const wasRefused = status === "blocked" || status === "denied";
    return wasRefused ? { block: jsonText(output) || status } : { respond: output };
  }

  /** Plays the run in which a call awaited approval, and gives the call its stored result. */
  async #defer(call: StepCall, approval: PendingApproval) {
    const { deferred, result } = this.recording.calls.get(call.callId) as StoredCall;
    const agent = this.#thread.services.agents.get(this.agent.name) as Agent;
    const playback = new Playback(this.#thread, deferred as Recording, agent, this);
    await playback.#playDeferred(this.#run as ActiveRun, call, approval);
    return { status: result?.status ?? "ok", output: result?.output ?? null, pendingRunId: result?.pendingRunId };
  }

  /** Gives a pause its stored decisions and results. A call that nobody was asked about is approved, so as to go on. */
  async #answerWaits(): Promise<void> {
    const { state, hooks } = this.#core;
    const { run, calls, isAborted } = this.recording;
    const waiting = state.openStep?.calls.filter(({ result }) => !result) ?? [];
    if ((isAborted || run.status === "paused") && waiting.some(({ callId }) => !calls.get(callId)?.result))
      await this.#end();
    await hooks.catchUp();
    hooks.update({ resumed: true });

    for (const call of waiting) {
      const { callId, approval, request } = call;
      const { status, output = null, editedInput } = calls.get(callId)?.result ?? {};
      if (request) request.result = status === "error" ? { error: jsonText(output) } : { output };
      if (request || !approval) continue;

      const nth = this.#decided.get(callId) ?? 0;
      this.#decided.set(callId, nth + 1);
      const [stored, ...later] = run.decisions.filter((one) => one.callId === callId).slice(nth);
      const decision = stored?.decision ?? (status === "denied" ? "deny" : "approve");
      const reason = decision === "deny" && typeof output === "string" ? output : (stored?.reason ?? undefined);
      // A user's edit of their own call is judged afresh. No route marks one, so it is inferred from what followed.
      const isSelf = approval.by === "user" && stored?.by === run.user && (later.length > 0 || status === "denied");
      const answer = { approvalId: approval.approvalId, decision, reason };
      applyAnswers(state, [answer], stored?.by ?? null, stored?.at ?? run.createdAt, isSelf);
      if (!stored) this.waived.add(callId);
      if (stored?.edited && editedInput !== undefined) {
        const isTaken = await unlessRefused(takeEdit(this.#core, call, approval.input, editedInput));
        if (!isTaken) this.waived.add(callId);
      }
    }
  }

  /** Adds stored inputs to the run's inbox. One that a person sent first passes the hooks, as in `join/request.ts`. */
  async #join(inputs: readonly Item[][]): Promise<void> {
    const { state, threadState, hooks } = this.#core;
    for (const items of inputs) {
      if (!items.some((item) => item.type === "tool_result" && item.outcomeOf)) {
        const start = await this.#startFor(items);
        const shared = { threadState, secrets: hooks.secrets, sentTexts: sentTextsOf(start.request) };
        const { record } = this.#run as ActiveRun;
        const core = new RunCore(this.#services, this.agent, record, initialState(start.auth, start.plan), shared);
        playbacks.set(core.abort.signal, this);
        const loan = { threadId: record.run.threadId, changes: {} };
        const pass = (input: Input) => refusingOnFailure(core, {}, () => passHooks(core, start, input, loan));
        this.isJoining = true;
        await unlessRefused(beforeInbound(core, start).then(({ input }) => pass(input)));
        this.isJoining = false;
        await core.audit.commitBeside();
      }
      state.inbox = [...(state.inbox ?? []), await this.#asJoined(items)];
    }
  }

  /** An entry for the inbox. It publishes no items, since the stored ones have not passed the module's filters. */
  async #asJoined(items: readonly Item[]): Promise<Joined> {
    const turns = (await toTurns(this.#services.store, items)).map(({ messages }) => ({ messages, bodies: [] }));
    const id = await joinId(items[0]?.id ?? "");
    return inSlices(packInput({ id, turns, files: [], emitted: [], secrets: [], changes: {} }));
  }
}

async function unlessRefused<T>(pending: Promise<T>): Promise<T | undefined> {
  try {
    return await pending;
  } catch (error) {
    if (error instanceof Refusal) return undefined;
    throw error;
  }
}

/** Stored items as the messages of a request. */
async function inputOf(store: Store, items: readonly Item[]): Promise<InputMessage[]> {
  const input: InputMessage[] = [];
  for (const turn of await toTurns(store, items)) {
    const [message, ...results] = messagesOf([turn]);
    if (!message || message.role === "tool") continue;
    const { role, content, files } = message;
    const toolCalls = message.toolCalls?.map((call, i) => {
      const { status, output } = results[i] as Extract<(typeof results)[number], { role: "tool" }>;
      return { ...call, ...(status === "error" ? { error: jsonText(output) } : { output }) };
    });
    input.push({ role, content, ...(files && { files }), ...(toolCalls && { toolCalls }) });
  }
  return input;
}

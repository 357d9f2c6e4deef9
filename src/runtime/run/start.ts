import { decide, type Effect } from "../../hooks/dispatch.ts";
import { HookFailure } from "../../hooks/errors.ts";
import { restoreParts } from "../../hooks/messages.ts";
import { filterString } from "../../hooks/text-filters.ts";
import type { Block, RunSetup } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { ModelError } from "../../models/model.ts";
import { Refusal } from "../../schema/errors.ts";
import { newRunId, newThreadId } from "../../schema/ids.ts";
import { isEmpty } from "../../schema/json.ts";
import { givenParts, type Part, withParts, writtenBy } from "../../schema/parts.ts";
import type { Input } from "../../schema/requests.ts";
import { type InputMessage, inputMessages, type RunRequest } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { hasEnded, type Mode } from "../../schema/terms.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import type { AuditRecord, Creation, History, RunRecord, StoredBlob } from "../../store/store.ts";
import { type Awaitable, andThen, lazy } from "../../util/async.ts";
import { copyInSteps, sameInSteps } from "../../util/large-json.ts";
import { inSlices, mapInSteps, type Steps } from "../../util/pace.ts";
import { reviewInput } from "../calls/review.ts";
import type { Agent } from "../config/agents.ts";
import { answeredCallIds, loadHistory, withoutRepeatedCalls, withoutRetries } from "../entrance/history.ts";
import type { InputTurn } from "../exit/stored-input.ts";
import { blocked, type Outcome, runAgent } from "../loop/loop.ts";
import { acquireRun } from "../process/acquire.ts";
import { clientLeft, shuttingDown } from "../process/admission.ts";
import type { Allowance } from "../process/budgets.ts";
import type { Starter } from "../requests.ts";
import type { Services } from "../services.ts";
import { Cancelled, describeHookFailure, Interrupted } from "./abort.ts";
import type { CheckpointLog } from "./checkpoint-log.ts";
import { drive } from "./ending.ts";
import { readInput } from "./input.ts";
import { modelOf, nativeFor } from "./plan.ts";
import { ActiveRun, type CoreOptions, RunCore } from "./run.ts";
import { type Sent, sentTextsOf } from "./sent.ts";
import { initialState, type Joined, type Plan, type RunHints, type RunState, type Turn, writeTurn } from "./state.ts";

const checkpointing = lazy(() => import("./checkpoint-log.ts"));
const outcomes = lazy(() => import("../join/outcome.ts"));
const storedTurns = lazy(() => import("../passthrough/stored-turns.ts"));

/** The run that starts a sub-agent, and what may be stored of a turn of the sub-agent's input. */
export interface Parent {
  run: ActiveRun;
  asShown(turn: InputTurn): InputTurn;
}

/** A request that has been checked against its agent, or a sub-agent's task. */
export interface Start
  extends Pick<Starter, "auth" | "streamed" | "headers" | "signal" | "messageId" | "branchOf" | "ownMessages"> {
  agent: Agent;
  plan: Plan;
  request: RunRequest;
  mode: Mode;
  idempotency?: RunRecord["idempotency"];
  sent?: RunState["sent"];
  /** False if the store is to get none of the run's text. */
  keepsText?: boolean;
  parent?: Parent;
  /** Given for a sub-agent that is resumable with its parent, which has stored this id. */
  runId?: string;
  /** `Starter.keep`, sealed. */
  kept?: StoredBlob;
  /** For texts to embed: what the run does with them, in place of storing them and running the agent. */
  embed?(run: ActiveRun, admitted: Input): Promise<Outcome>;
  /** Ends the unfinished run that has the thread. */
  makeRoom?: (runId: string) => Promise<RunSummary>;
  /** Has the input join that run instead. */
  joining?: Joining;
  /** The run is only for the model to read this. Nothing is inbound, and `request.input` just shows it to `beforeRun`. */
  outcome?: Joined;
}

/** What `join/request.ts` does for a request with `ifBusy: "join"`. */
export interface Joining {
  joinRun(inbound: RunCore, start: Start, admitted: Input, runId: string): Promise<RunRecord | null>;
  findJoined(services: Services, start: Start): Promise<RunRecord | null>;
}

/** What comes of a request: a run of its own, the run that already has its idempotency key, or one that it has joined. */
export type Started = ActiveRun | (RunRecord & { isJoined?: true });

export async function createRun(services: Services, start: Start, allowance?: Allowance): Promise<Started> {
  const { agent, plan, request, auth, mode, streamed, outcome, sent = null } = start;
  if (!agent.modes.includes(mode)) {
    const advice = request.background ? `; send mode: "${agent.modes[0]}"` : "";
    throw new Refusal("mode_not_allowed", `agent "${agent.name}" serves only ${agent.modes.join(", ")} runs${advice}`);
  }
  const parent = start.parent?.run;
  const proposed = newRecord(start);
  const state = initialState(auth, plan, request);
  state.sent = sent;
  if (outcome) Object.assign(state, { inbox: [outcome], isForOutcome: true, isUnattended: true });
  const shared = parent ? sharedBy(parent) : { sentTexts: sentTextsOf(sentWith(start)) };
  const core = new RunCore(services, agent, proposed, state, shared);
  const { input } = core.hooks.has("beforeInbound") && !outcome ? await beforeInbound(core, start) : request;

  let checkpoints: CheckpointLog | undefined;
  let checkpoint: string | undefined;
  if (parent ? start.runId : isResumable(agent, proposed, state)) {
    proposed.resume = { attempt: 0, stalled: 0 };
    state.start = { input: await inSlices(writeInput(request.input, input)), branchOf: start.branchOf };
    ({ log: checkpoints, first: checkpoint } = await (await checkpointing()).beginLog(core, proposed));
  }

  const insert = (audit?: AuditRecord[]) => {
    // Hooks and a busy thread may have taken long, and stores find a day's runs by the order that they were created in.
    proposed.run.createdAt = new Date().toISOString();
    return acquireRun(services, proposed, () =>
      services.store.create(auth, proposed, {
        parentThreadId: parent?.rootThreadId,
        newThread: request.threadId === undefined,
        summarised: agent.compaction !== undefined,
        checkpoint,
        audit,
      }),
    );
  };
  // A resumed run does not call `beforeInbound` again, so its rewrites are logged with the checkpoint that has its input.
  const create = () => (checkpoint ? core.audit.offer(insert, ({ outcome }) => outcome === "created") : insert());
  // An earlier request with this key may have joined a run while the hooks had this one.
  const repeated = start.joining && (await start.joining.findJoined(services, start));
  if (repeated) return repeated;
  let creation = await create();
  while (creation.outcome === "busy" && start.makeRoom && hasEnded((await start.makeRoom(creation.runId)).status)) {
    creation = await create();
  }
  while (creation.outcome === "busy" && start.joining) {
    const joined = await start.joining.joinRun(core, start, input, creation.runId);
    if (joined) return { ...joined, idempotency: proposed.idempotency, isJoined: true };
    creation = await create();
  }
  if (creation.outcome === "repeated") return creation.record;
  if (creation.outcome !== "created") throw refusalOf(creation);

  const { owner, history } = creation;
  const run = new ActiveRun(core, { ...proposed, owner }, { streamed, hints: hintsFrom(history), parent, checkpoints });
  run.allowance = allowance;
  keepWith(run, start);
  return drive(run, () => begin(run, start, history, input));
}

/** What a sub-agent has in common with its parent. */
export function sharedBy({ core, hooks }: ActiveRun): CoreOptions {
  return { threadState: core.threadState, secrets: hooks.secrets, sentTexts: hooks.sentTexts };
}

export function hintsFrom({ carry }: History): RunHints {
  return { ...carry, places: undefined, responses: undefined };
}

/** A run is resumable if someone can come back for it. Nobody can for a gateway's, whose answer is its response. */
export function isResumable(agent: Agent, { run }: RunRecord, { onDisconnect, plan, deferred }: RunState): boolean {
  if (deferred) return true;
  return agent.resume === true && onDisconnect === "continue" && run.transcript !== false && !plan.native;
}

/** What `beforeInbound` took out of the input is not kept, even under the seal. */
function* writeInput(sent: Input, admitted: Input): Steps<object> {
  const messages = inputMessages(admitted);
  const whole = admitted === sent ? messages : yield* restoreInputParts(inputMessages(sent), messages);
  return yield* writeTurn({ messages: whole as Turn["messages"] });
}

/** What the caller sent with a request that starts a run or continues one. */
export function sentWith({ request, ownMessages, plan }: Start): Sent {
  const { native } = plan;
  return ownMessages
    ? { messages: ownMessages, native }
    : { input: request.input, instructions: request.instructions, native };
}

/** Stores the request's sealed text with the run, in place of any that an earlier request stored. */
export function keepWith({ hints, exit }: ActiveRun, { kept, plan }: Start, answered = ""): void {
  hints.kept = kept?.digest;
  if (plan.native?.stored) hints.places = { ...hints.places, [answered]: plan.native.stored.places };
  if (kept) exit.keepBlobs([kept]);
}

function refusalOf(creation: Exclude<Creation, { outcome: "created" | "repeated" }>): Refusal {
  if (creation.outcome === "busy") return threadBusy(creation.runId);
  if (creation.outcome === "foreign") return new Refusal("not_found", "no such thread");
  return new Refusal("not_found", "replace: no such run in this thread, or it is already replaced");
}

export function keyMismatch(): Refusal {
  return new Refusal("idempotency_mismatch", "this Idempotency-Key was used with a different request");
}

export function threadBusy(runId: string): Refusal {
  return new Refusal("thread_busy", `the thread has an unfinished run, ${runId}`, { runId });
}

/** A run from its first event. `admitted` is its input as `beforeInbound` left it. */
async function begin(run: ActiveRun, start: Start, history: History, admitted: Input): Promise<Outcome> {
  const { threadState } = run.core;
  if (history.states.length > 0) await threadState.load(history.states);
  if (start.branchOf) await threadState.inherit(start.auth, start.branchOf);
  if (start.outcome) await run.restoreAllowance();
  await announceStart(run);
  return start.embed ? start.embed(run, admitted) : takeInput(run, start, history, admitted);
}

export function announceStart(run: ActiveRun): Awaitable<unknown> {
  const { agent, state, exit, hooks, core } = run;
  const { runId, threadId, model } = hooks.context;
  return run.atomically(() => {
    state.start &&= { ...state.start, isAnnounced: true };
    return exit.publish([
      { type: "run.start", runId, threadId, agent: agent.name, model },
      ...core.emitter.connect(exit),
    ]);
  });
}

/** Shows the input to `beforeRun`, stores it, and runs the agent on the context that it makes with the history. */
export async function takeInput(
  run: ActiveRun,
  { request, parent }: Pick<Start, "request" | "parent">,
  history: History,
  admitted: Input,
): Promise<Outcome> {
  const { agent, state, exit, hooks, core, services } = run;
  const sent = inputMessages(request.input);
  let setup: Setup = { input: admitted === request.input ? sent : inputMessages(admitted), plan: state.plan };
  if (hooks.has("beforeRun")) setup = await beforeRun(core, setup.input);
  const { decision } = setup;
  if (decision && "block" in decision) return blocked(decision.block);
  if (setup.plan !== state.plan) state.asked = changedFields(state.plan, setup.plan);
  state.plan = setup.plan;

  let input = state.isForOutcome ? [] : sent;
  if (input === sent && setup.input !== sent) input = await inSlices(rereadInput(run, sent, setup.input));
  requireTakenFiles(run, input);
  const isFirst = !history.summary && history.items.length === 0;
  // The input is stored without waiting for the history, unless its calls need ids that the history does not have.
  const early = !isFirst && input.some(({ toolCalls }) => toolCalls) && (await loadHistory(services.store, history));
  const authored = parent ? input.map((message) => writtenBy("model", message)) : input;
  const turns = await reviewInput(run, authored, early ? answeredCallIds(early) : new Set());
  // What hooks know of this input is stored before the input is, so that no crash leaves one without the other.
  if (core.threadState.isUsed) await run.saveThreadState();
  run.abort.signal.throwIfAborted();
  await run.atomically(async () => {
    const isStored = run.record.run.transcript !== false;
    const items = isStored ? await exit.publishInput(parent ? turns.map(parent.asShown) : turns) : [];
    const added = turns.map((messages, i): Turn => ({ messages, published: items[i] }));
    const stored = nativeFor(agent, state.plan)?.stored;
    if (stored && (!isFirst || stored.follows)) {
      state.turns = await (await storedTurns()).afterStoredTurns(run, history, added, [sent, input]);
    } else {
      if (state.plan.native && request.threadId === undefined) for (const [i, turn] of added.entries()) turn.sent = i;
      const earlier = isFirst ? undefined : early || (await loadHistory(services.store, history));
      if (earlier) run.checkpointer?.log.noteHistory(earlier, agent.compaction !== undefined);
      const kept = earlier && state.plan.native ? withoutRetries(earlier, added) : earlier;
      state.turns = kept ? withoutRepeatedCalls([...kept, ...added]) : added;
    }
    if (state.start) Object.assign(state, { start: undefined, respond: decision?.respond });
  });
  // Input that joins is put to the model, which a hook that has answered does not want.
  if (run.record.run.replaces && !decision && history.items.some((item) => "pendingRunId" in item))
    await (await outcomes()).rejoinOutcomes(run, history);
  return runAgent(run, decision?.respond);
}

/** The fields of `before` that `after` has changed. */
function changedFields(before: Plan, after: Plan): Partial<Plan> {
  return Object.fromEntries(Object.entries(before).filter(([key, value]) => value !== after[key as keyof Plan]));
}

/** The input that hooks returned, with the parts that the caller's messages and results had. */
function* restoreInputParts(sent: readonly InputMessage[], returned: readonly InputMessage[]): Steps<InputMessage[]> {
  const callsOf = (input: readonly InputMessage[]) => input.flatMap(({ toolCalls = [] }) => toolCalls);
  const resultParts = new Map<string, readonly Part[] | undefined>();
  yield* mapInSteps(callsOf(sent), (call) => resultParts.set(call.callId, givenParts(call)));
  yield* mapInSteps(callsOf(returned), (call) => withParts(call, resultParts.get(call.callId)));
  return yield* restoreParts(sent, returned);
}

/** A hook may have added files, which are checked as a caller's are, whatever the agent accepts. */
export function* rereadInput(
  { agent }: Pick<RunCore, "agent">,
  sent: readonly InputMessage[],
  returned: InputMessage[],
): Steps<InputMessage[]> {
  const input = yield* restoreInputParts(sent, returned);
  try {
    return yield* readInput(input, { agent: { ...agent, accepts: ["files"] } });
  } catch (error) {
    throw new ModelError("a hook left the input unfit for a model", (error as Error).message);
  }
}

/** The model is known only after `beforeRun`. A file that it cannot take fails the run before it is stored. */
function requireTakenFiles({ agent, state }: ActiveRun, input: readonly InputMessage[]): void {
  const files = input.findLast(({ role }) => role === "user")?.files;
  if (!files) return;
  const model = modelOf(agent, state.plan);
  const refused = files.find(({ mediaType }) => model.takesFile?.(mediaType) === false);
  if (refused) throw new ModelError(`the model "${model.name}" cannot take a file`, refused.mediaType);
}

type RecordFacts = Pick<Start, "agent" | "auth" | "mode" | "messageId" | "idempotency" | "keepsText" | "runId"> & {
  request: Pick<RunRequest, "threadId" | "model" | "replace" | "metadata">;
  parent?: Pick<Parent, "run">;
};

export function newRecord(start: RecordFacts): RunRecord {
  const { agent, request, auth, mode, parent, messageId, idempotency = null, keepsText } = start;
  const user = auth.user ?? null;
  const isUnstored = keepsText === false || parent?.run.record.run.transcript === false;
  return {
    run: {
      id: start.runId ?? newRunId(),
      threadId: request.threadId ?? newThreadId(),
      parentRunId: parent?.run.record.run.id ?? null,
      agent: agent.name,
      user,
      model: null,
      ...(request.model !== undefined && { requestedModel: request.model }),
      mode,
      status: "running",
      stopReason: null,
      output: "",
      usage: NO_USAGE,
      approvals: [],
      toolRequests: [],
      decisions: [],
      error: null,
      ...(messageId !== undefined && { messageId }),
      ...(request.replace !== undefined && { replaces: request.replace }),
      ...(isUnstored && { transcript: false as const }),
      createdAt: new Date().toISOString(),
      endedAt: null,
    },
    tenant: auth.tenant,
    owner: parent ? parent.run.record.owner : user,
    epoch: 1,
    lastFrame: 0,
    idempotency,
    decided: [],
    expiresAt: null,
    sealed: null,
    trace: { hooks: [], spans: [], ...(isEmpty(request.metadata) && { noMetadata: true }) },
    counted: false,
    carry: {},
  };
}

/** Gives the request as `beforeInbound` leaves it, or refuses it. None of it is stored unless these hooks let it through. */
export function beforeInbound(core: RunCore, { request, headers, signal, embed, parent }: Start): Promise<RunRequest> {
  const { hooks, state } = core;
  return refusingOnFailure(core, { signal, parent }, async () => {
    const { value, decision } = await decide(hooks.at("beforeInbound"), request, {
      verdict: verdicts.beforeInbound,
      args: (value, handler) =>
        andThen(inSlices(copyInSteps(value)), (copied) => [
          copied,
          handler.contextWith({
            headers: handler.isEnforced ? headers : new Headers(headers),
            ...(embed && { purpose: "embedding" }),
          }),
        ]),
      async apply(verdict, value, handler): Promise<Effect<RunRequest, Block>> {
        if ("block" in verdict) return { decision: verdict };
        const { input, metadata, ...rest } = verdict.request;
        for (const [key, given] of Object.entries(rest)) {
          const isSame = await inSlices(sameInSteps(given, value[key as keyof typeof rest]));
          if (!isSame) throw handler.fail(`changed ${key}, where it may change only input and metadata`);
        }
        const { metadata: _, ...kept } = value;
        return { value: { ...kept, input, ...(metadata && { metadata }) } };
      },
      onValue({ metadata = {} }) {
        state.metadata = metadata;
        hooks.update({ metadata });
      },
    });
    if (decision === undefined) return value;
    throw new Refusal("inbound_blocked", await filterString(hooks.at("onText"), "notice", decision.block));
  });
}

/** Calls hooks for a request that has no run of its own, so that whatever stops them is the request's refusal. */
export async function refusingOnFailure<T>(
  { hooks, abort, services, audit }: RunCore,
  { signal, parent }: Pick<Start, "signal" | "parent">,
  work: () => Promise<T>,
): Promise<T> {
  const leave = () => abort.stop(new Cancelled("the client disconnected"));
  // A client that has left cannot learn the run's id, and so could not stop it.
  signal?.addEventListener("abort", leave);
  services.detached.add(abort);
  try {
    return await work();
  } catch (error) {
    if (abort.cause instanceof Cancelled) throw clientLeft();
    if (error instanceof Interrupted) throw shuttingDown();
    const isBlocked = error instanceof Refusal && error.code === "inbound_blocked";
    // A sub-agent's own thread is never made, so its reason goes when the conversation does.
    if (isBlocked || abort.cause instanceof HookFailure) await audit.commitRefused(parent?.run.rootThreadId);
    if (!(abort.cause instanceof HookFailure)) throw error;
    const { message, label, hook = "" } = await describeHookFailure(hooks.at("onText"), abort.cause);
    throw new Refusal("hook_error", message, { label, hook });
  } finally {
    services.detached.delete(abort);
    signal?.removeEventListener("abort", leave);
  }
}

interface Setup {
  input: InputMessage[];
  plan: Plan;
  decision?: Block | { respond: string };
}

/** Gives the input and the plan as `beforeRun` leaves them. */
export async function beforeRun({ hooks, agent, state }: RunCore, input: InputMessage[]): Promise<Setup> {
  const setup: Setup = { input, plan: state.plan };
  const { value, decision } = await decide(hooks.at("beforeRun"), setup, {
    verdict: verdicts.beforeRun,
    args: ({ input, plan: { instructions, settings } }, { ctx }) =>
      andThen(inSlices(copyInSteps({ input, instructions, settings } satisfies RunSetup)), (copied) => [copied, ctx]),
    apply(verdict, { input, plan }, handler): Effect<Setup, NonNullable<Setup["decision"]>> {
      if ("block" in verdict || "respond" in verdict) return { decision: verdict };
      const { instructions = plan.instructions, settings = plan.settings, model = plan.model, tools } = verdict;
      if (model !== null && !agent.models.find(model, plan.protocol)) throw handler.invalid("model");
      // Any name could be that of a tool which the caller has not brought this time.
      const mayBeTool = (name: string) => agent.tools.has(name) || agent.accepts.includes("tools");
      if (tools && !tools.every(mayBeTool)) throw handler.invalid("tools");
      const changed = { ...plan, instructions, settings, model, ...(tools && { offered: tools }) };
      return { value: { input: verdict.input ?? input, plan: changed } };
    },
    onValue({ plan }) {
      const { name, provider } = modelOf(agent, plan);
      hooks.update({ model: name, provider });
    },
  });
  return { ...value, decision };
}

import { isEnforced } from "../hooks/chain.ts";
import type { Auth } from "../hooks/types.ts";
import type { Model } from "../models/model.ts";
import { missingPrice } from "../models/prices.ts";
import { Refusal, wrongField } from "../schema/errors.ts";
import type { ModelSettings } from "../schema/messages.ts";
import type { RunRequest } from "../schema/requests.ts";
import { inputMessages } from "../schema/requests.ts";
import { hasStoredAnswer, type Run } from "../schema/runs.ts";
import { isConfined, owns, type Scope } from "../schema/scope.ts";
import type { Mode } from "../schema/terms.ts";
import { hasEnded } from "../schema/terms.ts";
import type { RunRecord } from "../store/store.ts";
import { type Awaitable, lazy, sleep } from "../util/async.ts";
import { fingerprint } from "../util/digest.ts";
import { forEachConcurrently, inSlices } from "../util/pace.ts";
import type { Agent } from "./config/agents.ts";
import { findAgent } from "./config/agents.ts";
import type { WaitAnswer } from "./pause/answers.ts";
import { hasWaited, isDecision, isOwnRun, requireAnswerable, tooLate } from "./pause/answers.ts";
import { answerPaused, cancelPaused, expirePaused } from "./pause/paused.ts";
import { shuttingDown } from "./process/admission.ts";
import {
  driverHandle,
  followerHandle,
  noTranscript,
  type RunHandle,
  readOwnRun,
  readRun,
  requireEventLog,
  Watch,
  whenStopped,
  withItems,
} from "./readers/follow.ts";
import { replayHandle } from "./readers/replay.ts";
import { Cancelled } from "./run/abort.ts";
import { omittedTools, readInput } from "./run/input.ts";
import { modelOf, nativeFor, planFor, type Route } from "./run/plan.ts";
import { ActiveRun, RunCore } from "./run/run.ts";
import type { Sent } from "./run/sent.ts";
import type { Start, Started } from "./run/start.ts";
import { beforeInbound, createRun, threadBusy } from "./run/start.ts";
import { initialState, type Plan } from "./run/state.ts";
import type { Services } from "./services.ts";

// What a request can do to runs and threads. Each throws a `Refusal` if its caller may not.

const joining = lazy(() => import("./join/request.ts"));
const continuation = lazy(() => import("./pause/continuation.ts"));

export interface Starter extends Route {
  auth: Auth;
  /** Whether the caller wants frames rather than the finished run. */
  streamed: boolean;
  headers: Headers;
  idempotencyKey?: string;
  /** Aborted if the client leaves. */
  signal?: AbortSignal;
  /**
   * The client keeps the history, and sends it again with every request. An old file that cannot be taken is then left
   * out rather than refused, and a history that ends in the results that a paused run waits for goes on with that run.
   */
  resent?: boolean;
  /** The client's own id for its last message, by which an edit of that message finds the run. */
  messageId?: string;
  /** Text to store with the run, sealed, for `Runtime.kept` to give back. */
  keep?: string;
  /** The threads that this request's history was copied from, the newest first. Its thread inherits their state. */
  branchOf?: readonly string[];
  /** The messages that the request itself had, if its input has stored ones too, or only the newest. */
  ownMessages?: Sent["messages"];
  /** If the thread has an unfinished run, cancel that rather than refuse this one. A refused request cancels nothing. */
  supersede?: boolean;
  /** The caller will go on from what is stored of this run, so even `transcript: "on-request"` keeps its text. */
  willContinue?: boolean;
  /** What the route has left out of the history, or has passed to the provider, that the hooks are to be told of. */
  unseen?: Plan["unseen"];
  /** Hears of each setting that the model's protocol has no field for. Without this, such a setting is refused. */
  onUnused?(setting: keyof ModelSettings): void;
}

export interface Answerer {
  auth: Auth;
  /** Whether the caller wants frames rather than the run at its next end or pause. */
  streamed: boolean;
}

export const CANCEL_REASON = "cancelled by request";

/** Starts a run for a request, goes on with the one that it answers, or finds the one that it repeats. */
export async function start(services: Services, body: RunRequest, starter: Starter): Promise<RunHandle> {
  const { resent } = starter;
  const prepared = await prepare(services, body, starter);
  const { idempotency } = prepared;

  const first = idempotency && (await findRepeated(services, prepared, idempotency.key));
  if (first) await admitRepeat(services, prepared, first);
  const started = first || (await (resent ? continueOrCreate(services, prepared, body) : create(services, prepared)));
  if (started instanceof ActiveRun) return driverHandle(started);
  if (started.idempotency?.fingerprint !== idempotency?.fingerprint)
    throw new Refusal("idempotency_mismatch", "this Idempotency-Key was used with a different request");
  if (!hasStoredAnswer(started.run)) throw noTranscript();
  const isJoined = "isJoined" in started;
  return resent ? replayHandle(services, started) : { ...followerHandle(services, started, 0), isJoined };
}

/** The run that an earlier request with this key started or joined, with that request's fingerprint. */
async function findRepeated(services: Services, start: Start, key: string): Promise<RunRecord | null> {
  return (await services.store.runByKey(start.auth, key)) ?? start.joining?.findJoined(services, start) ?? null;
}

export function create(services: Services, start: Start): Awaitable<Started> {
  return services.admission.admitNew(start.auth, start.signal, (allowance) => createRun(services, start, allowance));
}

/** Only a request that really goes on with a paused run is spared the checks of a new one. */
async function continueOrCreate(services: Services, start: Start, { input }: RunRequest): Promise<Started> {
  const { continueRun } = await continuation();
  const next = await services.admission.admit(() => continueRun(services, start, inputMessages(input)));
  return next instanceof ActiveRun ? next : create(services, next);
}

/** Checks a request against its agent, and makes its plan. Nothing has been stored, and no hook called. */
export async function prepare(services: Services, body: RunRequest, starter: Starter): Promise<Start> {
  const { auth, streamed, headers, signal, resent, messageId, branchOf, supersede, idempotencyKey: key } = starter;
  const agent = findAgent(services.agents, body.agent);
  const mode = modeOf(body, streamed);
  if (body.ifBusy === "join" && body.replace !== undefined)
    throw wrongField("ifBusy", "Input cannot both join a run and replace one");
  const unseen = [...(starter.unseen ?? []), ...omittedTools(agent, body.input)];
  let plan = await planFor(agent, body, starter);
  if (unseen.length > 0) plan = { ...plan, unseen };
  // If `beforeRun` may yet pick another model, the files are checked against the one that it leaves.
  // Settings are then the hook's to fit, since it is given them.
  const isSettled = agent.models.isEmpty || !agent.chain.points[mode].beforeRun.some(({ hook }) => isEnforced(hook));
  if (isSettled && !nativeFor(agent, plan)) checkSettings(modelOf(agent, plan), body, plan.settings, starter);
  const unpriced = isSettled && services.limits.costPerDay && missingPrice(modelOf(agent, plan));
  if (unpriced) throw wrongField("model", unpriced);
  const rules = { agent, model: isSettled ? modelOf(agent, plan) : undefined, resent };
  const request: RunRequest = {
    ...body,
    agent: agent.name,
    input: typeof body.input === "string" ? body.input : await inSlices(readInput(body.input, rules)),
    ...(body.background && { onDisconnect: "continue" }),
  };
  if (body.replace !== undefined) request.threadId ??= (await readOwnRun(services, auth, body.replace)).run.threadId;

  // A chat's edit replaces the run that has its message id. On a repeat that is another run, so it is no part of the key.
  const asked = messageId === undefined ? body : { ...body, replace: undefined };
  const idempotency =
    key === undefined
      ? null
      : {
          key: ownKey(auth, key),
          fingerprint: await fingerprint({ ...asked, agent: agent.name, native: starter.native?.fields }),
        };
  const isAskedFor = starter.willContinue || request.threadId !== undefined || !starter.protocol;
  const keepsText = isAskedFor || agent.transcript !== "on-request";
  const mayPause = resent && hasClientTools(agent, body);
  const sent = mayPause ? await (await continuation()).describeSent(inputMessages(body.input), plan, keepsText) : null;
  const makeRoom = supersede ? (runId: string) => cancel(services, auth, runId) : undefined;
  const kept = starter.keep === undefined || !keepsText ? undefined : await services.sealer.sealBlob(starter.keep);
  return {
    agent,
    plan,
    request,
    auth,
    headers,
    signal,
    mode,
    streamed,
    idempotency,
    keepsText,
    sent,
    messageId,
    kept,
    branchOf,
    ownMessages: starter.ownMessages,
    makeRoom,
    joining: body.ifBusy === "join" ? await joining() : undefined,
  };
}

function checkSettings(model: Model, { settings }: RunRequest, planned: ModelSettings, { onUnused }: Starter): void {
  const { name, unusedSettings = [] } = model;
  for (const setting of unusedSettings) {
    if (settings?.[setting] === undefined) continue;
    if (!onUnused) throw wrongField(`settings.${setting}`, `The model "${name}" has no such setting`, "unsupported");
    onUnused(setting);
  }
  // The run that learnt of these refusals went on without the settings, so later requests do too.
  for (const setting of model.refusedSettings?.(planned) ?? [])
    if (settings?.[setting] !== undefined) onUnused?.(setting);
}

function modeOf({ mode, background }: RunRequest, streamed: boolean): Mode {
  if (streamed && mode === "blocking") throw wrongField("mode", "A blocking run has no stream; post it to /v1/runs");
  return mode ?? (streamed || background ? "stream" : "blocking");
}

/** A header cannot hold a line feed, so no key of the tenant's can be mistaken for one of a user's. */
function ownKey(auth: Auth, key: string): string {
  return isConfined(auth) ? `${auth.user}\n${key}` : key;
}

function hasClientTools(agent: Agent, { tools = [] }: RunRequest): boolean {
  return tools.length > 0 || [...agent.tools.values()].some((tool) => !tool.run);
}

/** A repeat starts nothing, but it is given a run, so `beforeInbound` decides whether its caller may have one. */
async function admitRepeat(services: Services, start: Start, first: RunRecord): Promise<void> {
  const { agent, plan, request, auth } = start;
  await beforeInbound(new RunCore(services, agent, first, initialState(auth, plan, request)), start);
}

/** Takes all of the answers or none. */
export async function answer(
  services: Services,
  runId: string,
  answers: readonly WaitAnswer[],
  { auth, streamed }: Answerer,
): Promise<RunHandle> {
  for (;;) {
    const record = await readAnswered(services, auth, runId, answers);
    requireAnswerable(record, answers, auth);
    if (streamed) requireEventLog(record);
    if (Date.now() >= (record.expiresAt ?? 0)) {
      await services.admission.admit(() => expirePaused(services, record));
      continue;
    }
    const answering = { answers, by: auth.user ?? null, isSelf: isOwnRun(auth, record), streamed };
    const next = await services.admission.admit(() => answerPaused(services, record, answering));
    if (next)
      return next instanceof ActiveRun ? driverHandle(next) : followerHandle(services, next, next.lastFrame - 1);
  }
}

/**
 * Reads the run that these answers are for. An approver can no longer read a run once it stops waiting, but is still
 * told what became of an approval that it names.
 */
export async function readAnswered(
  { store }: Services,
  auth: Auth,
  runId: string,
  answers: readonly WaitAnswer[],
): Promise<RunRecord> {
  const readable = await store.run(auth, runId);
  if (readable) return readable;
  const record = auth.role === "approver" && (await store.run({ tenant: auth.tenant }, runId, { skipSeal: true }));
  const late = record && answers.filter(isDecision).find(({ approvalId }) => hasWaited(record, approvalId));
  throw late ? tooLate(record, late.approvalId) : new Refusal("not_found", "no such run");
}

/** Gives the run once it has ended. It may be paused, driven here or driven elsewhere, and may change between those. */
export async function cancel(services: Services, scope: Scope, runId: string): Promise<Run> {
  for (;;) {
    const record = await readOwnRun(services, scope, runId);
    if (hasEnded(record.run.status)) return withItems(services, record);
    const active =
      record.run.status === "paused" ? await cancelPaused(services, record, CANCEL_REASON) : services.live.get(runId);
    if (active) {
      active.abort.stop(new Cancelled(CANCEL_REASON));
      const run = await active.stopped;
      if (hasEnded(run.status)) return run;
    } else if (record.run.status === "running") {
      await services.store.requestCancel(runId);
      // Nobody hears the request if the run is between two processes, and this may be the one that takes it up.
      const isHere = () => services.live.has(runId);
      const latest = await whenStopped(services, scope.tenant, new Watch(services, runId), isHere);
      if (latest.run.status !== "running" || isHere()) continue;
      // This server is closing, and the run's next process may never hear of the request.
      if (latest.resume) throw shuttingDown();
      return withItems(services, latest);
    }
  }
}

/** A paused run is cancelled first, so that its hooks and followers hear of its end. A running one is refused. */
export async function deleteThread(services: Services, scope: Scope, threadId: string): Promise<void> {
  for (;;) {
    const deletion = await services.store.deleteThread(scope, threadId);
    if (deletion.outcome === "deleted") return;
    if (deletion.outcome === "missing") throw new Refusal("not_found", "no such thread");
    const record = await readRun(services, scope, deletion.runId);
    if (record.run.status === "running") throw threadBusy(deletion.runId);
    if (record.run.status === "paused") await (await cancelPaused(services, record, "the thread was deleted"))?.stopped;
  }
}

/** Only a user and an admin may know that the user exists. */
export function requireUser(scope: Scope, user: string): void {
  if (!owns(scope, user)) throw new Refusal("not_found", "no such user");
}

/** Deletes a user's threads a slice at a time, cancelling any run that is unfinished. If it is cut off, it can be repeated. */
export async function eraseUser(services: Services, scope: Scope, user: string): Promise<void> {
  requireUser(scope, user);
  const { tenant } = scope;
  for (; ; await sleep(0)) {
    if (services.admission.closing) throw shuttingDown();
    const erasure = await services.store.eraseUser(tenant, user);
    if (erasure.outcome === "deleted") return services.log("info", "user erased", { tenant });
    if (erasure.outcome === "busy") await cancelOwned(services, tenant, user, erasure.runId);
  }
}

/** Cancels `busyRunId` and the other unfinished runs in a user's threads side by side, since each waits for its hooks. */
async function cancelOwned(services: Services, tenant: string, user: string, busyRunId: string): Promise<void> {
  const { store, admission } = services;
  const runIds = new Set([busyRunId]);
  for (const status of ["running", "paused"] as const) {
    const { data } = await store.runs({ tenant }, { user, status, limit: 1000 });
    // Oldest first, so that no parent goes on without its sub-agent.
    for (const { id } of data.toReversed()) runIds.add(id);
  }
  await forEachConcurrently(runIds, async (runId) => {
    // The lists also have what the user started in other people's threads.
    const isOwned = runId === busyRunId || (await store.run({ tenant }, runId))?.owner === user;
    if (!isOwned || admission.closing) return;
    await cancel(services, { tenant }, runId).catch((error) => {
      // Another request may have deleted it meanwhile.
      if (!(error instanceof Refusal && error.code === "not_found")) throw error;
    });
  });
}

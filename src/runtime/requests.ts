import { isEnforced } from "../hooks/chain.ts";
import type { Auth } from "../hooks/types.ts";
import type { Model } from "../models/model.ts";
import { missingPrice } from "../models/prices.ts";
import { wrongField } from "../schema/errors.ts";
import type { ModelSettings } from "../schema/messages.ts";
import type { RunRequest } from "../schema/requests.ts";
import { inputMessages } from "../schema/requests.ts";
import { isConfined } from "../schema/scope.ts";
import type { Mode } from "../schema/terms.ts";
import { hasStoredAnswer } from "../schema/terms.ts";
import type { RunRecord } from "../store/store.ts";
import { type Awaitable, lazy } from "../util/async.ts";
import { fingerprint } from "../util/digest.ts";
import { inSlices } from "../util/pace.ts";
import type { Agent } from "./config/agents.ts";
import { findAgent } from "./config/agents.ts";
import { driverHandle, followerHandle, noTranscript, type RunHandle, readOwnRun } from "./readers/follow.ts";
import { omittedTools, readInput } from "./run/input.ts";
import { modelOf, nativeFor, planFor, type Route } from "./run/plan.ts";
import { ActiveRun, RunCore } from "./run/run.ts";
import type { Sent } from "./run/sent.ts";
import type { Start, Started } from "./run/start.ts";
import { beforeInbound, createRun, keyMismatch } from "./run/start.ts";
import { initialState, type Plan } from "./run/state.ts";
import type { Services } from "./services.ts";

// From a request to its run: checking it against its agent, and finding a run that it repeats or goes on with.

const control = lazy(() => import("./control.ts"));
const joining = lazy(() => import("./join/request.ts"));
const replay = lazy(() => import("./readers/replay.ts"));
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

/** Starts a run for a request, goes on with the one that it answers, or finds the one that it repeats. */
export async function start(services: Services, body: RunRequest, starter: Starter): Promise<RunHandle> {
  const { resent } = starter;
  const prepared = await prepare(services, body, starter);
  const { idempotency } = prepared;

  const first = idempotency && (await findRepeated(services, prepared, idempotency.key));
  if (first) await admitRepeat(services, prepared, first);
  const started = first || (await (resent ? continueOrCreate(services, prepared, body) : create(services, prepared)));
  if (started instanceof ActiveRun) return driverHandle(started);
  if (started.idempotency?.fingerprint !== idempotency?.fingerprint) throw keyMismatch();
  if (!hasStoredAnswer(started.run)) throw noTranscript();
  if (resent) return (await replay()).replayHandle(services, started);
  return { ...followerHandle(services, started, 0), isJoined: "isJoined" in started };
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
  // If `beforeRun` may yet pick another model, the files are checked after it has, and the settings are left to it.
  const isSettled = agent.models.isEmpty || !agent.chain.points[mode].beforeRun.some(({ hook }) => isEnforced(hook));
  const model = isSettled ? modelOf(agent, plan) : undefined;
  if (model && body.settings && !nativeFor(agent, plan)) checkSettings(model, body.settings, plan.settings, starter);
  const unpriced = model && services.limits.costPerDay && missingPrice(model);
  if (unpriced) throw wrongField("model", unpriced);
  const request: RunRequest = {
    ...body,
    agent: agent.name,
    input:
      typeof body.input === "string" ? body.input : await inSlices(readInput(body.input, { agent, model, resent })),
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
  const makeRoom = supersede ? async (runId: string) => (await control()).cancel(services, auth, runId) : undefined;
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

function checkSettings(model: Model, asked: ModelSettings, planned: ModelSettings, { onUnused }: Starter): void {
  const { name, unusedSettings = [] } = model;
  for (const setting of unusedSettings) {
    if (asked[setting] === undefined) continue;
    if (!onUnused) throw wrongField(`settings.${setting}`, `The model "${name}" has no such setting`, "unsupported");
    onUnused(setting);
  }
  // The run that learnt of these refusals went on without the settings, so later requests do too.
  for (const setting of model.refusedSettings?.(planned) ?? []) if (asked[setting] !== undefined) onUnused?.(setting);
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

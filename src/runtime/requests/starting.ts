import type { Auth } from "../../hooks/types.ts";
import type { Model } from "../../models/model.ts";
import { Refusal, wrongField } from "../../schema/errors.ts";
import type { ModelSettings } from "../../schema/messages.ts";
import { inputMessages, type RunRequest } from "../../schema/requests.ts";
import { isConfined } from "../../schema/scope.ts";
import type { Mode } from "../../schema/terms.ts";
import type { RunRecord } from "../../store/store.ts";
import { lazy } from "../../util/async.ts";
import { fingerprint } from "../../util/digest.ts";
import { type Agent, findAgent } from "../config/agents.ts";
import { readOwnRun } from "../readers/follow.ts";
import { driverHandle, onlookerHandle, type RunHandle } from "../readers/handle.ts";
import { readInput } from "../run/attachments.ts";
import { createCore } from "../run/core.ts";
import { beforeInbound } from "../run/opening.ts";
import { modelOf, planFor } from "../run/plan.ts";
import { createRun, type Start } from "../run/start.ts";
import { initialState } from "../run/state.ts";
import type { Services } from "../services.ts";
import { sealKept } from "../threads/kept-text.ts";
import { cancel } from "./operations.ts";

const continuation = lazy(() => import("../pause/continuation.ts"));

export interface Starter {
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
  /** Text to store with the run, sealed, for `Runtime.keptText` to give back. */
  keep?: string;
  /** If the thread has an unfinished run, cancel that rather than refuse this one. A refused request cancels nothing. */
  supersede?: boolean;
  /** Hears of each setting that the model's protocol has no field for. Without this, such a setting is refused. */
  onUnused?(setting: keyof ModelSettings): void;
}

/** Starts a run for a request, goes on with the one that it answers, or finds the one that it repeats. */
export async function start(services: Services, body: RunRequest, starter: Starter): Promise<RunHandle> {
  const { store, admission } = services;
  const { auth, resent } = starter;
  const prepared = await prepare(services, body, starter);
  const { idempotency } = prepared;

  const first = idempotency && (await store.runByKey(auth, idempotency.key));
  if (first) await screenRepeat(services, prepared, first);
  const started =
    first ||
    (await admission.admit(async () => {
      await admission.charge(auth);
      const next = resent
        ? await (await continuation()).continueRun(services, prepared, inputMessages(body.input))
        : prepared;
      return "stopped" in next ? next : createRun(services, next);
    }));
  if ("stopped" in started) return driverHandle(started);
  if (started.idempotency?.fingerprint === idempotency?.fingerprint) return onlookerHandle(services, started, 0);
  throw new Refusal("idempotency_mismatch", "this Idempotency-Key was used with a different request");
}

/** Checks a request against its agent, and makes its plan. Nothing has been stored, and no hook called. */
async function prepare(services: Services, body: RunRequest, starter: Starter): Promise<Start> {
  const { auth, streamed, headers, signal, resent, messageId, supersede, idempotencyKey: key } = starter;
  const agent = findAgent(services.agents, body.agent);
  const mode = modeOf(body, streamed);
  const plan = await planFor(agent, body);
  // If `beforeRun` may yet pick another model, the files are checked against the one that it leaves.
  // Settings are then the hook's to fit, since it is given them.
  const isSettled = agent.models.size === 0 || agent.chain.points[mode].beforeRun.length === 0;
  if (isSettled) checkSettings(modelOf(agent, plan), body, plan.settings, starter);
  const request: RunRequest = {
    ...body,
    agent: agent.name,
    input: readInput(body.input, { agent, model: isSettled ? modelOf(agent, plan) : undefined, resent }),
    ...(body.background && { onDisconnect: "continue" }),
  };
  if (body.replace !== undefined) request.threadId ??= (await readOwnRun(services, auth, body.replace)).run.threadId;

  // A chat's edit replaces whichever run has its message, and for a repeat that is the edit's own.
  const asked = messageId === undefined ? body : { ...body, replace: undefined };
  const idempotency =
    key === undefined
      ? null
      : { key: ownKey(auth, key), fingerprint: await fingerprint({ ...asked, agent: agent.name }) };
  const sent =
    resent && hasClientTools(agent, body) ? await (await continuation()).describeSent(inputMessages(body.input)) : null;
  const makeRoom = supersede ? (runId: string) => cancel(services, auth, runId) : undefined;
  const kept = starter.keep === undefined ? undefined : await sealKept(services, starter.keep);
  return { agent, plan, request, auth, headers, signal, mode, streamed, idempotency, sent, messageId, kept, makeRoom };
}

function checkSettings(model: Model, { settings }: RunRequest, planned: ModelSettings, { onUnused }: Starter): void {
  const { name, unusedSettings = [] } = model;
  for (const setting of unusedSettings) {
    if (settings?.[setting] === undefined) continue;
    if (!onUnused) throw wrongField(`settings.${setting}`, `The model "${name}" has no such setting`, "unsupported");
    onUnused(setting);
  }
  // The run that found these out did without them, so a later request is not refused for them either.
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
async function screenRepeat(services: Services, start: Start, first: RunRecord): Promise<void> {
  const { agent, plan, request, auth } = start;
  const state = initialState(auth, plan, request);
  await beforeInbound(
    services,
    createCore(services, { chain: agent.chain, model: modelOf(agent, plan), record: first, state }),
    start,
  );
}

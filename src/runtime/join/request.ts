// A request with `ifBusy: "join"` whose thread has an unfinished run.

import { filterString } from "../../hooks/text-filters.ts";
import { Refusal } from "../../schema/errors.ts";
import { newCallId } from "../../schema/ids.ts";
import { type Input, type InputMessage, inputMessages } from "../../schema/requests.ts";
import { isConfined } from "../../schema/scope.ts";
import { hasEnded } from "../../schema/terms.ts";
import { type RunRecord, SKIP_SEAL } from "../../store/store.ts";
import { inSlices } from "../../util/pace.ts";
import { reviewInput } from "../calls/review.ts";
import { filterTurns } from "../exit/stored-input.ts";
import { requireEventLog } from "../readers/follow.ts";
import { RunCore } from "../run/run.ts";
import { beforeRun, keyMismatch, refusingOnFailure, rereadInput, type Start } from "../run/start.ts";
import type { Joined } from "../run/state.ts";
import { type Loan, ThreadState } from "../run/thread-state.ts";
import type { Services } from "../services.ts";
import { readStoredJoin, runThatTook } from "./inbox.ts";
import { cannotJoin, joinId, offerInput, packInput } from "./offer.ts";

/**
 * Gives the run once it has taken the request's input. Gives null if it has ended, so that the request may start its own.
 * `inbound` has the hooks that let the request in, and `admitted` is its input as they left it.
 */
export async function joinRun(
  inbound: RunCore,
  start: Start,
  admitted: Input,
  runId: string,
): Promise<RunRecord | null> {
  const { services, hooks } = inbound;
  const { agent, auth, signal, streamed, idempotency } = start;
  const record = await services.store.run(auth, runId, SKIP_SEAL);
  if (!record || hasEnded(record.run.status)) return null;
  if (isConfined(auth) && record.run.user !== auth.user) {
    throw new Refusal("forbidden", "a run acts as the user who started it, so only they or an admin may join it");
  }
  if (record.run.agent !== agent.name) throw cannotJoin(runId, `is of the agent "${record.run.agent}"`);
  if (streamed) requireEventLog(record);

  // The hooks see the input here, so that a refusal or a failure is this request's alone.
  const loan: Loan = { threadId: record.run.threadId, changes: {} };
  const state = { ...inbound.state, hookStates: hooks.saveStates() };
  const threadState = new ThreadState(services, record, loan);
  const { secrets, sentTexts } = hooks;
  const core = new RunCore(services, agent, record, state, { threadState, secrets, sentTexts });
  await threadState.load();
  const input = await refusingOnFailure(core, { signal }, () => passHooks(core, start, admitted, loan));
  const emitted = [...inbound.emitter.early, ...input.emitted];
  const offer = { ...input, emitted, unseen: start.plan.unseen };
  const joined = await offerInput(services, { tenant: auth.tenant, runId }, offer, signal);
  if (!joined) return null;
  // What the run has taken may be the input of another request with this key, which was in the hooks at the same time.
  const taken = idempotency && (await readStoredJoin(services.store, runId, input.id));
  if (taken && taken.fingerprint !== idempotency.fingerprint) throw keyMismatch();
  await Promise.all([inbound, core].map(({ audit }) => audit.commitBeside(record)));
  return joined;
}

/** Takes the input through every hook that a run's own input passes. The run keeps its plan, whatever `beforeRun` returns. */
export async function passHooks(
  core: RunCore,
  { request, idempotency }: Start,
  admitted: Input,
  loan: Loan,
): Promise<Joined> {
  const { hooks, abort, services } = core;
  const sent = inputMessages(request.input);
  const { input: left, decision } = await beforeRun(core, admitted === request.input ? sent : inputMessages(admitted));
  if (decision && "block" in decision) {
    throw new Refusal("inbound_blocked", await filterString(hooks.at("onText"), "notice", decision.block));
  }
  if (decision) throw cannotJoin(hooks.context.runId, "cannot be given what a hook answers itself");
  const input = left === sent ? sent : await inSlices(rereadInput(core, sent, left));

  const turns = await reviewInput({ core, hooks, abort, services }, input.map(withNewCallIds), new Set());
  const { bodies, ends, blobs } = await filterTurns(hooks.at("onText"), turns);
  await core.threadState.save();
  abort.signal.throwIfAborted();
  return inSlices(
    packInput({
      id: await joinId(idempotency?.key ?? crypto.randomUUID()),
      fingerprint: idempotency?.fingerprint,
      turns: turns.map((messages, i) => ({ messages, bodies: bodies.slice(ends[i - 1] ?? 0, ends[i]) })),
      files: blobs.values(),
      emitted: core.emitter.early,
      secrets: hooks.secrets.list,
      changes: loan.changes,
    }),
  );
}

/** The thread's history is not loaded here, so only a new id is sure to be free. */
function withNewCallIds(message: InputMessage): InputMessage {
  const toolCalls = message.toolCalls?.map((call) => ({ ...call, callId: newCallId() }));
  return toolCalls ? { ...message, toolCalls } : message;
}

/** The run that a request with this idempotency key has joined, as if that request had started it. */
export async function findJoined(
  { store }: Services,
  { auth, request, idempotency }: Start,
): Promise<(RunRecord & { isJoined: true }) | null> {
  const thread = idempotency && request.threadId !== undefined && (await store.thread(auth, request.threadId));
  if (!thread) return null;
  const id = await joinId(idempotency.key);
  const record = await runThatTook(store, auth.tenant, thread.user, id);
  if (!record) return null;
  const { fingerprint = "" } = (await readStoredJoin(store, record.run.id, id)) ?? {};
  return { ...record, idempotency: { ...idempotency, fingerprint }, isJoined: true };
}

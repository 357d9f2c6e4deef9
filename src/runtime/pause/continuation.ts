import type { ToolRequest } from "../../schema/events.ts";
import { callersId, readWireCallId, wireCallId } from "../../schema/ids.ts";
import type { Json, JsonObject } from "../../schema/json.ts";
import { type InputMessage, inputMessages, type PastCall } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { owns } from "../../schema/scope.ts";
import type { RunRecord, Store } from "../../store/store.ts";
import { fingerprint } from "../../util/digest.ts";
import { sameInSteps } from "../../util/large-json.ts";
import { slicesOf } from "../../util/large-text.ts";
import { inSlices, isStepDue, mapEach, type Steps } from "../../util/pace.ts";
import { blocked, runAgent } from "../loop/loop.ts";
import { keyOfWait, takeHistory } from "../passthrough/resent.ts";
import { takeResults } from "../passthrough/thread.ts";
import { readResult } from "../run/input.ts";
import { modelOf } from "../run/plan.ts";
import { coreOf, resumePaused } from "../run/resume.ts";
import type { ActiveRun } from "../run/run.ts";
import { beforeInbound, beforeRun, keepWith, rereadInput, type Start, sentWith } from "../run/start.ts";
import { type Plan, type RunState, unsealState } from "../run/state.ts";
import type { Services } from "../services.ts";
import { madeItems } from "../threads/items.ts";
import { afterAnswers, applyAnswers } from "./answers.ts";
import { cancelPaused } from "./paused.ts";

// A client that keeps its own history answers a call by sending all of that again, with the result at its end.
// The run is found by the call's id, which only its own client was given, and never by the text.

/** How much of its first message tells one conversation from another. */
const OPENING_LENGTH = 16_384;

/**
 * What a paused run keeps in order to recognise this history when it is resent. Under passthrough the model is given
 * the resent history, so that need not be the same as before unless the run keeps a transcript.
 */
export async function describeSent(
  input: readonly InputMessage[],
  { native }: Plan,
  keepsText: boolean,
): Promise<NonNullable<RunState["sent"]>> {
  const sent = { messages: input.length, fingerprint: native && !keepsText ? "" : await fingerprint(input) };
  if (!native) return sent;
  return { ...sent, opening: await fingerprint([native.dialect, input[0]?.content.slice(-OPENING_LENGTH)]) };
}

/**
 * If a request is a paused run's history plus the results that it waits for, goes on with that run under the request's
 * plan. If not, gives what a fresh run is to start from. `sent` is its input exactly as it came.
 */
export async function continueRun(
  services: Services,
  start: Start,
  sent: readonly InputMessage[],
): Promise<ActiveRun | Start> {
  const paused = await findPaused(services, start, sent);
  if (!paused) return start;
  const state = await unsealState(services.sealer, paused);
  const results =
    state && canTakeMode(state, paused, start) && (await resultsFor(services, paused, state, sent, start));
  // A fresh run still has the paused one's history, so its hooks need what they had learnt from that.
  const fresh = { ...start, branchOf: [paused.run.threadId, ...(start.branchOf ?? [])] };
  // Under passthrough the paused run holds nothing that its caller cannot send again, so it is ended at once.
  if (!results && start.plan.native) await abandon(services, paused);
  if (!results) return { ...fresh, makeRoom: start.makeRoom ?? (() => abandon(services, paused)) };

  const { agent, request, auth, mode, streamed } = start;
  const record = afterAnswers({ ...paused, run: { ...paused.run, mode } });
  const earlier = state.plan;
  const added = sent.length - (state.sent?.messages ?? 0);
  const shownIds = new Map(paused.run.toolRequests.map((call) => [call.callId, shownId(paused.run, call, start)]));
  const { metadata = {}, onDisconnect = "cancel" } = request;
  Object.assign(state, {
    auth,
    metadata,
    onDisconnect,
    sent: start.sent,
    plan: start.plan,
    needsHistory: undefined,
  } satisfies Partial<RunState>);
  const core = await coreOf(services, { ...paused, run: record.run }, state, sentWith(start));
  const { input } = await beforeInbound(core, start);

  const active = await resumePaused(core, record, streamed, async (run) => {
    keepWith(run, start, results.at(-1)?.callId);
    if (start.branchOf) await core.threadState.inherit(auth, start.branchOf);
    const setup = await beforeRun(core, inputMessages(input));
    const { plan, decision } = setup;
    if (decision && "block" in decision) return blocked(decision.block);
    const left = asHooksLeft(results, shownIds, setup.input);
    const answers = await inSlices(mapEach(left, (one) => readResult(one, "", agent, true)));
    applyAnswers(state, answers, auth.user ?? null, new Date().toISOString());
    state.plan = { ...plan, stepsBefore: await stepsBefore(run, earlier.stepsBefore) };
    state.attempts = state.invalidAnswers = 0;
    if (plan.native) {
      const given = inputMessages(request.input);
      const whole = setup.input === given ? given : await inSlices(rereadInput(run, given, setup.input));
      run.takeHistory = (calls) =>
        request.threadId === undefined
          ? takeHistory(run, { input: whole, added, shownIds }, calls)
          : takeResults(run, whole, shownIds);
    }
    // No provider gets another's state.
    if (plan.model !== earlier.model || modelOf(agent, plan).protocol !== modelOf(agent, earlier).protocol)
      for (const turn of state.turns) for (const message of turn.messages) delete message.state;
    return runAgent(run, decision?.respond);
  });
  return active ?? fresh;
}

/**
 * The step that `maxSteps` counts from. Each request starts the count again, but after the first that finds its budget
 * spent no other does, or a client that kept asking for calls could spend without end.
 */
async function stepsBefore({ services, state, abort, log }: ActiveRun, earlier: number): Promise<number> {
  if (!services.limits.tokensPerDay) return state.steps;
  const { pastBudget } = state;
  try {
    const allowance = await services.admission.allowance(state.auth, abort.signal, "tokensPerDay");
    state.pastBudget = (await services.budgets.refusal(allowance)) !== undefined;
  } catch (error) {
    abort.signal.throwIfAborted();
    log.thrown("error", "the budget could not be checked, and counts as spent", error);
    state.pastBudget = true;
  }
  return pastBudget && state.pastBudget ? earlier : state.steps;
}

/**
 * A run goes on in the mode of the request, so each response has the hooks that a fresh run would give it.
 * One that withholds a draft must stay blocking, or the draft would be stored with no hook to accept it.
 */
function canTakeMode({ draft }: RunState, { run }: RunRecord, { agent, mode }: Start): boolean {
  return mode === run.mode || (draft === null && agent.modes.includes(mode));
}

/** Cancels the paused run, which frees its thread for a fresh one. */
async function abandon(services: Services, paused: RunRecord): Promise<RunSummary> {
  const cancelled = await cancelPaused(services, paused, "the client went on with another history");
  return cancelled?.stopped ?? paused.run;
}

function shownId({ id }: RunSummary, call: ToolRequest, { plan }: Start): string {
  return plan.native ? callersId(id, call) : wireCallId(id, call.callId);
}

const callsIn = (input: readonly InputMessage[]) =>
  new Map(input.flatMap(({ toolCalls = [] }) => toolCalls).map((call) => [call.callId, call]));

/** The results as `beforeInbound` and `beforeRun` left them, so that a rewrite holds here as it would in a fresh run. */
function asHooksLeft(
  results: readonly PastCall[],
  shownIds: ReadonlyMap<string, string>,
  input: readonly InputMessage[],
): PastCall[] {
  const calls = callsIn(input);
  return results.map((sent) => ({ ...(calls.get(shownIds.get(sent.callId) ?? "") ?? sent), callId: sent.callId }));
}

/** The caller's own run that the last call in a history belongs to, if that waits for nothing but its client. */
async function findPaused({ store }: Services, start: Start, sent: readonly InputMessage[]) {
  const { agent, request, auth, plan } = start;
  // Results that a new message follows start a fresh run, for which the paused one matters only if it has the thread,
  // or is to be ended.
  const reply = plan.native ? sent.findLast(({ role }) => role === "assistant") : sent.at(-1);
  const last = request.threadId === undefined ? reply : sent.findLast(({ toolCalls }) => toolCalls);
  const runId = last?.toolCalls && request.replace === undefined && (await runOfCalls(store, start, last.toolCalls));
  const record = runId ? await store.run(auth, runId) : null;
  if (!record || !owns(auth, record.owner)) return null;
  const { run, expiresAt } = record;
  const isSame =
    run.agent === agent.name && run.user === (auth.user ?? null) && run.threadId === (request.threadId ?? run.threadId);
  return isSame && run.toolRequests.length > 0 && run.approvals.length === 0 && Date.now() < (expiresAt ?? 0)
    ? record
    : null;
}

/** How many of a reply's calls are tried, the last first. A client may send them back in another order. */
const MAX_CALLS_TRIED = 8;

async function runOfCalls(store: Store, start: Start, calls: readonly PastCall[]): Promise<string | undefined> {
  const { agent, request, auth, plan, sent } = start;
  const named = readWireCallId(calls.at(-1)?.callId ?? "");
  if (named || !plan.native || !sent) return named?.runId;
  const { threadId } = request;
  if (threadId !== undefined) return (await store.runs(auth, { threadId, limit: 1 })).data[0]?.id;
  for (const { callId } of calls.slice(-MAX_CALLS_TRIED).reverse()) {
    const key = await keyOfWait({ agent: agent.name, user: auth.user ?? null }, sent, callId);
    const runId = await store.waiting(auth.tenant, key);
    if (runId) return runId;
  }
  return undefined;
}

/** Whether a call came back as it was asked for, but for defaults that its client has filled in. */
function* isEcho(asked: Json, echoed: Json): Steps<boolean> {
  if (yield* sameInSteps(asked, echoed)) return true;
  if (typeof asked !== "object" || typeof echoed !== "object" || !asked || !echoed) return false;
  if (Array.isArray(asked) ? asked.length !== (echoed as Json[]).length : Array.isArray(echoed)) return false;
  for (const [key, value] of Object.entries(asked)) {
    if (!Object.hasOwn(echoed, key) || !(yield* isEcho(value, (echoed as JsonObject)[key] as Json))) return false;
    if (isStepDue()) yield;
  }
  return true;
}

/** The results, if `sent` is what the client last sent, then what it was answered, and nothing else. */
async function resultsFor(
  { store }: Services,
  { run }: RunRecord,
  { sent: before }: RunState,
  sent: readonly InputMessage[],
  start: Start,
): Promise<PastCall[] | null> {
  const { request, plan, keepsText } = start;
  if (!before || (before.opening === undefined) !== (plan.native === undefined)) return null;
  // A run keeps the text of all its requests, or of none.
  if (keepsText === (run.transcript === false)) return null;
  // A client that names a stored thread sends only what is new.
  const hasHistory = request.threadId === undefined;
  if (hasHistory && before.fingerprint && (await fingerprint(sent.slice(0, before.messages))) !== before.fingerprint)
    return null;
  const added = hasHistory ? sent.slice(before.messages) : sent;
  if (added.some(({ role }) => role !== "assistant")) return null;

  const calls = callsIn(added);
  const results: PastCall[] = [];
  // With no transcript, there is nothing to compare an echo with.
  const isCompared = !plan.native && run.transcript !== false;
  for (const asked of run.toolRequests) {
    const call = calls.get(shownId(run, asked, start));
    if (call?.name !== asked.name || (isCompared && !(await inSlices(isEcho(asked.input, call.input))))) return null;
    results.push({ ...call, callId: asked.callId });
  }
  if (results.length < calls.size) return null;
  if (!isCompared) return results;

  // A protocol joins the text of a response's steps in its own way, and some clients send none of it back.
  const squash = (texts: string[]) => inSlices(withoutSpace(texts.join("")));
  const echoed = await squash(added.map(({ content }) => content));
  if (echoed === "") return results;
  const items = await madeItems(store, run.id);
  const said = items.flatMap((item) => (item.type === "message" && item.role === "assistant" ? [item.text] : []));
  return (await squash(said)).endsWith(echoed) ? results : null;
}

function* withoutSpace(text: string): Steps<string> {
  let squashed = "";
  for (const slice of slicesOf(text)) {
    squashed += slice.replace(/\s+/g, "");
    yield;
  }
  return squashed;
}

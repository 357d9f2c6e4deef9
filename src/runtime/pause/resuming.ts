import { filterString } from "../../hooks/text-filters.ts";
import { Refusal } from "../../schema/errors.ts";
import type { DecisionRecord } from "../../schema/runs.ts";
import type { RunRecord } from "../../store/store.ts";
import { agentOrStandIn } from "../config/agents.ts";
import type { Outcome } from "../loop/outcome.ts";
import { requireSettled, takeHold } from "../process/recovery.ts";
import { readCarry } from "../run/carry.ts";
import { createCore, type RunCore } from "../run/core.ts";
import { drive } from "../run/ending.ts";
import { Cancelled } from "../run/failures.ts";
import { createLiveRun, type LiveRun } from "../run/live-run.ts";
import { modelOf } from "../run/plan.ts";
import { proceed } from "../run/proceed.ts";
import { delegateOf } from "../run/start.ts";
import { blankState, type RunState, readState } from "../run/state.ts";
import type { Driven, Services } from "../services.ts";
import { runItems } from "../threads/items.ts";
import { afterAnswers, applyAnswers, isDecision, type WaitAnswer } from "./answers.ts";

// Nobody drives a paused run. Each change to one is a compare-and-swap on its record, so among any number of
// requests on any number of instances exactly one makes it. These give null if another got there first.

export interface Answering {
  answers: readonly WaitAnswer[];
  /** The user who answers. Null at expiry, or if the caller has none. */
  by: string | null;
  streamed: boolean;
}

/** Records answers. Gives the run if they were the last that it waited for, or its new record if not. */
export async function answerPaused(
  services: Services,
  paused: RunRecord,
  { answers, by, streamed }: Answering,
): Promise<Driven | RunRecord | null> {
  const { id, agent, approvals } = paused.run;
  if (!services.agents.has(agent)) throw new Refusal("not_found", `the run's agent, "${agent}", is no longer served`);
  const state = await unseal(services, paused);
  const at = new Date().toISOString();
  applyAnswers(state, answers, by, at);
  // Whoever decides is not the run's client, and by leaving must not cut an approved tool short.
  if (answers.some(isDecision)) state.onDisconnect = "continue";

  const core = coreOf(services, paused, state);
  const decisions: DecisionRecord[] = [];
  for (const { approvalId, decision, reason } of answers.filter(isDecision)) {
    const callId = approvals.find((approval) => approval.approvalId === approvalId)?.callId ?? "";
    decisions.push({ approvalId, callId, decision, by, reason: await filterReason(services, core, reason), at });
  }
  const next = afterAnswers(
    { ...paused, run: { ...paused.run, decisions: [...paused.run.decisions, ...decisions] } },
    answers,
  );

  let claimed: Driven | RunRecord | null;
  if (next.run.status === "running") {
    claimed = await resume(services, { record: next, state, core, streamed }, (run) =>
      proceed(services, run, delegateOf(services, run)),
    );
  } else {
    // An answer has not passed the hooks, so until the run goes on it is kept under the seal.
    const waiting = { ...next, sealed: await services.sealer.seal(id, JSON.stringify(state)) };
    await requireSettled(services, waiting);
    claimed = (await services.store.claim(waiting)) ? waiting : null;
  }
  for (const { approvalId, callId, decision } of claimed ? decisions : []) {
    core.log.write("info", "approval decided", { tenant: paused.tenant, approvalId, callId, decision, by });
  }
  return claimed;
}

/** If a filter fails on it, that is logged, and fails the run if this is the decision that resumes it. */
async function filterReason({ observed }: Services, { hooks, halt }: RunCore, reason = ""): Promise<string | null> {
  observed.add(halt);
  try {
    return reason ? await filterString(hooks.at("onText"), "notice", reason) : null;
  } catch {
    // A shutdown has stopped waiting for the filter, and must not be followed by a run.
    if (!halt.cause) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
    return null;
  } finally {
    observed.delete(halt);
  }
}

/** Denies the approvals that still wait. A run that waits for its client, or cannot go on, is cancelled instead. */
export async function expirePaused(services: Services, record: RunRecord): Promise<Driven | RunRecord | null> {
  const { approvals, toolRequests } = record.run;
  if (toolRequests.length > 0) return cancelPaused(services, record, "the client's results did not come in time");
  const reason = "The approval expired before anyone decided.";
  const answers = approvals.map(({ approvalId }) => ({ approvalId, decision: "deny" as const, reason }));
  try {
    return await answerPaused(services, record, { answers, by: null, streamed: false });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (services.admission.closing) return null;
    return cancelPaused(services, record, `the approval expired, and ${error.message}`);
  }
}

/** Works without the right secret too: the hooks then hear of the cancel without their state. */
export async function cancelPaused(services: Services, paused: RunRecord, reason: string): Promise<Driven | null> {
  const state = await unseal(services, paused).catch((error) =>
    error instanceof Refusal ? blankState(paused) : Promise.reject(error),
  );
  const resumption = { record: afterAnswers(paused), state, core: coreOf(services, paused, state), streamed: false };
  return resume(services, resumption, () => Promise.reject(new Cancelled(reason)));
}

export interface Resumption {
  /** As it is to be claimed. */
  record: RunRecord;
  state: RunState;
  core: RunCore;
  streamed: boolean;
}

/** Claims a paused run, and drives it through `body`. */
export async function resume(
  services: Services,
  resumption: Resumption,
  body: (run: LiveRun) => Promise<Outcome>,
): Promise<Driven | null> {
  const { record } = resumption;
  await requireSettled(services, record);
  const items = await runItems(services.store, record.run.id);
  if (!(await takeHold(services, record, () => services.store.claim(record)))) return null;
  const agent = agentOrStandIn(services, record.run.agent);
  const run = createLiveRun(services, { ...resumption, agent, carry: readCarry(record.carry), items });
  return drive(services, run, async () => {
    await run.exit.publish(run.emitter.connect(run.exit));
    return body(run);
  });
}

export function coreOf(services: Services, record: RunRecord, state: RunState): RunCore {
  const agent = agentOrStandIn(services, record.run.agent);
  return createCore(services, { chain: agent.chain, model: modelOf(agent, state.plan), record, state, resumed: true });
}

export async function unseal({ sealer }: Services, { run, sealed }: RunRecord): Promise<RunState> {
  return readState(await sealer.unseal(run.id, sealed ?? ""));
}

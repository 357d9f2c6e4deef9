import type { RunEnd } from "../../hooks/types.ts";
import { isDelta, isTerminal } from "../../schema/events.ts";
import { addUsage, NO_USAGE, type Usage, usageSince } from "../../schema/usage.ts";
import { type ResumeCount, type RunRecord, SKIP_SEAL, type Spend, type Store } from "../../store/store.ts";
import { forEachConcurrently } from "../../util/pace.ts";
import { agentOrStandIn } from "../config/agents.ts";
import { Transcript } from "../exit/transcript.ts";
import { afterAnswers } from "../pause/answers.ts";
import { storedFrames } from "../readers/follow.ts";
import { Unresumable, WrongSecret } from "../run/checkpoint-log.ts";
import { Meter } from "../run/meter.ts";
import { resumeInterrupted } from "../run/resume.ts";
import { type ActiveRun, RunCore } from "../run/run.ts";
import type { Parent } from "../run/start.ts";
import { blankState } from "../run/state.ts";
import { ThreadState } from "../run/thread-state.ts";
import type { PendingRecovery, Services } from "../services.ts";
import { runItems } from "../threads/items.ts";
import { adoption } from "./acquire.ts";

/** After this many resumes with no finished step between them, the run itself may be what stops the server. */
const MAX_STALLED_RESUMES = 3;

/** Resumes the runs that are pending recovery, if they are resumable, and ends the rest in the store. */
export async function settlePending(services: Services): Promise<void> {
  const { pendingRecovery } = services;
  // The oldest come first, so that queued jobs keep their order.
  const inOrder = [...pendingRecovery].sort(([a], [b]) => (a < b ? -1 : 1));
  await forEachConcurrently(inOrder, async ([runId, pending]) => {
    const isSettled = await settle(services, runId, pending);
    if (isSettled && pendingRecovery.get(runId) === pending) pendingRecovery.delete(runId);
  });
}

/** Resumes or ends one run. Gives false if it must be looked at again. */
async function settle(services: Services, runId: string, pending: PendingRecovery): Promise<boolean> {
  const { store, live, admission } = services;
  if (Date.now() < (pending.waitsUntil ?? 0)) return false;
  let record = await store.run({ tenant: pending.tenant }, runId);
  // Other instances that lack the secret may have tried the run since this one did.
  if (pending.waitsUntil !== undefined && record?.resume?.waitsUntil) pending.epoch = record.epoch;
  if (record?.epoch !== pending.epoch || live.get(runId)?.record.epoch === pending.epoch) return true;
  if (record.run.status === "paused" && pending.origin === "lost") {
    // The pause was committed after all, but the client and the hooks have been told that the run failed.
    record = afterAnswers(record);
    if (!(await store.claim(record))) return true;
    pending.epoch = record.epoch;
  }
  if (record.run.status !== "running") return true;

  const { parentRunId } = record.run;
  if (record.resume) {
    if (admission.closing) return false;
    // If the claim was not this instance's after all, the run has another writer, who must be left alone.
    if (pending.origin === "uncertain" && !(await store.write(runId, record.epoch, {}))) return true;
    if (parentRunId === null || record.isDeferred) {
      // A write that this process gave up on must not arrive after the checkpoints have been read.
      const taken = pending.origin === "adopted" ? record : await store.takeOver(runId, record.epoch);
      if (!taken) return true;
      pending.epoch = taken.epoch;
      await admission.admitAgain(() => resumeOrEnd(services, taken, pending));
      return true;
    }
    // A sub-agent is taken up by its parent, on whichever instance that goes on.
    const parent = await store.run({ tenant: record.tenant }, parentRunId, SKIP_SEAL);
    if (parent?.run.status === "running") return false;
  }
  await end(services, record, pending);
  return true;
}

/** `Services.rejoin`. */
export async function rejoin(services: Services, runId: string, parent: Parent): Promise<ActiveRun | RunRecord | null> {
  const { store, pendingRecovery } = services;
  const { tenant } = parent.run.record;
  for (;;) {
    const record = await store.run({ tenant }, runId);
    if (record?.run.status !== "running") return record;
    const pending = pendingRecovery.get(runId) ?? adoption(record);
    const taken = await store.takeOver(runId, record.epoch);
    if (!taken) continue;
    // If the store fails now, the run is this instance's, and must be ended should its parent not come back for it.
    pendingRecovery.set(runId, { ...pending, epoch: taken.epoch });
    const active = await resumeOrEnd(services, taken, pending, parent);
    if (active) return active;
  }
}

/** Gives null if the run did not go on. */
async function resumeOrEnd(
  services: Services,
  taken: RunRecord,
  pending: PendingRecovery,
  parent?: Parent,
): Promise<ActiveRun | null> {
  const { id, agent: name } = taken.run;
  const { attempt, stalled, isQueued } = taken.resume as ResumeCount;
  const agent = services.agents.get(name);
  let record = taken;
  try {
    if (!agent) throw new Unresumable(`its agent, "${name}", is no longer served`);
    if (!parent && !agent.resume && !taken.isDeferred)
      throw new Unresumable(`its agent, "${name}", no longer has resume: true`);
    if (stalled >= MAX_STALLED_RESUMES && !isQueued) {
      throw new Unresumable(`it was resumed ${stalled} times without finishing a step`);
    }
    // The attempt is counted before anything that could stop the process again.
    const { usage, spends, counted } = withUnrecorded(taken, pending.unrecorded);
    // The list of the sub-agents that have been counted comes from the same place as the usage.
    const { subAgents } = (usage === taken.run.usage ? taken.resume : pending.unrecorded) ?? {};
    const resume = { attempt: attempt + 1, stalled: isQueued ? stalled : stalled + 1, isQueued, subAgents };
    record = { ...taken, run: { ...taken.run, usage }, counted, resume };
    if (!(await services.store.write(id, record.epoch, { record, spends }))) return null;
    return await resumeInterrupted(services, record, parent);
  } catch (error) {
    if (!(error instanceof Unresumable)) throw error;
    const waitsUntil = pending.waitsUntil ?? taken.resume?.waitsUntil ?? Date.now() + services.limits.approvalMs;
    if (error instanceof WrongSecret && !parent && Date.now() < waitsUntil) {
      await waitForSecret(services, { ...record, resume: { ...record.resume, attempt, stalled, waitsUntil } }, pending);
      return null;
    }
    const message = `${pending.failure.message}, and the run cannot go on: ${error.message}`;
    await end(services, record, { ...pending, failure: { ...pending.failure, message } });
    return null;
  }
}

/** Leaves a run for any server that has its secret, for as long as a paused one would wait. The attempt is not counted. */
async function waitForSecret(services: Services, record: RunRecord, { failure }: PendingRecovery): Promise<void> {
  const { store, pendingRecovery, log } = services;
  const { id: runId } = record.run;
  if (!(await store.write(runId, record.epoch, { record }))) return;
  await store.decline?.(runId, record.epoch);
  pendingRecovery.set(runId, { ...adoption(record), failure, origin: "left", waitsUntil: record.resume?.waitsUntil });
  log("error", "run waits for the HOOKLINE_SECRET or key file that sealed it", { runId });
}

async function end(services: Services, record: RunRecord, pending: PendingRecovery): Promise<void> {
  const ended = await endStored(services.store, record, pending);
  // A lost run's `afterRun` was called when the store failed.
  if (ended && pending.origin !== "lost") await reportInterruption(services, record, ended);
}

/** Adds the block that was still growing, and any unread input, to the run's items, and closes its frames with an error frame. */
async function endStored(
  store: Store,
  record: RunRecord,
  { failure, unrecorded }: PendingRecovery,
): Promise<RunEnd | null> {
  const { id: runId, mode, decisions } = record.run;
  const { transcript, lastFrame, usage: framed } = await foldFrames(store, record);
  const stored = await runItems(store, runId);
  const known = new Set(stored.map(({ id }) => id));
  const items = transcript.entries.filter(({ item }) => !known.has(item.id));
  const unread = record.receipts ? await (await import("../join/inbox.ts")).unreadItems(store, record, known) : [];
  for (const item of unread) items.push({ item, hidden: false });
  const lines = mode === "stream" ? [JSON.stringify({ type: "error", runId, ...failure })] : [];

  const { usage, spends } = totalUsage(record, unrecorded, framed);
  const end = { status: "failed", stopReason: "error", output: transcript.answer, usage } as const;
  const run = { ...record.run, ...end, error: failure, endedAt: new Date().toISOString() };
  const trace = { ...record.trace, partial: true as const };
  const written = await store.write(runId, record.epoch, {
    ...(lines.length > 0 && { frames: { first: lastFrame + 1, lines } }),
    items,
    spends,
    record: { ...record, run, trace, counted: true, lastFrame: lastFrame + lines.length },
  });
  return written ? { ...end, decisions, items: [...stored, ...items.map(({ item }) => item)] } : null;
}

/** A run's stored frames, folded again, and the tokens of the steps that they show the end of. */
async function foldFrames(store: Store, { run, resume }: RunRecord) {
  const discarded = new Set<string>();
  for await (const frames of resume?.attempt ? storedFrames(store, run.id, 0) : []) {
    for (const frame of frames) if (frame.type === "run.resumed") for (const id of frame.discarded) discarded.add(id);
  }

  const transcript = new Transcript(run.id, { answer: run.output });
  let usage = NO_USAGE;
  let lastFrame = 0;
  let afterResult = false;
  for await (const frames of storedFrames(store, run.id, 0)) {
    lastFrame += frames.length;
    for (const frame of frames) {
      if (isTerminal(frame) || (isDelta(frame) && discarded.has(frame.id))) continue;
      // `step.start` may have been suppressed, but text after a result is always a later step's.
      if (frame.type === "step.start" || (frame.type === "text.delta" && afterResult)) transcript.accept();
      afterResult = frame.type === "tool.result" || (afterResult && frame.type !== "text.delta");
      if (frame.type === "step.end") usage = addUsage(usage, frame.usage);
      transcript.add(frame, false);
    }
  }
  transcript.endBlock();
  return { transcript, lastFrame, usage };
}

/** What a run's record and the ledger should have of the tokens that this process counted before its store failed. */
function withUnrecorded(
  { run, counted }: RunRecord,
  unrecorded: PendingRecovery["unrecorded"],
): { usage: Usage; spends: Spend[]; counted: boolean } {
  const total = ({ inputTokens, outputTokens }: Usage) => inputTokens + outputTokens;
  // A write that the store said had failed may have been committed, and then the record and the ledger have its tokens.
  const isAhead = (usage: Usage) => total(usage) > total(run.usage);
  if (!unrecorded || !isAhead(unrecorded.usage)) return { usage: run.usage, spends: [], counted };
  const spends = unrecorded.writes
    .flatMap((write) => (isAhead(write.record.run.usage) ? write.spends : []))
    .map((spend) => ({ ...spend, runs: counted ? 0 : spend.runs }));
  return { usage: unrecorded.usage, spends, counted: counted || spends.some(({ runs }) => runs > 0) };
}

/** What a run used in all, as far as can be known, and what the ledger lacks of that. */
function totalUsage(
  record: RunRecord,
  unrecorded: PendingRecovery["unrecorded"],
  framed: Usage,
): { usage: Usage; spends: Spend[] } {
  const { usage: recorded, model } = record.run;
  const { usage, spends, counted } = withUnrecorded(record, unrecorded);
  if (usage !== recorded) return { usage, spends: [...spends, ...new Meter({ ...record, counted }).takeSpends(true)] };
  const meter = new Meter(record);
  const lacking = usageSince(framed, recorded);
  if (lacking.inputTokens > 0) meter.addStep(model, lacking);
  return { usage: meter.usage, spends: meter.takeSpends(true) };
}

/** The run's metadata and `ctx.state` died with it, so `afterRun` hears without them. */
async function reportInterruption(services: Services, record: RunRecord, end: RunEnd): Promise<void> {
  const { tenant, run } = record;
  services.metrics.runStopped("failed");
  services.log("warn", "run interrupted", {
    runId: run.id,
    tenant,
    user: run.user,
    agent: run.agent,
    model: run.model,
  });
  const agent = agentOrStandIn(services, run.agent);
  if (agent.chain.points[run.mode].afterRun.length === 0) return;
  // The run has been ended, so this is the only time that its hooks can be told, whether or not their state can be read.
  const threadState = new ThreadState(services, await rootOf(services.store, record).catch(() => record));
  await threadState.load().catch(() => {});
  void new RunCore(services, agent, record, blankState(record), { threadState }).notifyDetached("afterRun", end);
}

/** A sub-agent's topmost ancestor, whose thread state it shares. */
async function rootOf(store: Store, record: RunRecord): Promise<RunRecord> {
  const { parentRunId } = record.run;
  const parent = parentRunId === null ? null : await store.run({ tenant: record.tenant }, parentRunId, SKIP_SEAL);
  return parent ? rootOf(store, parent) : record;
}

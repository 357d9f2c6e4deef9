import type { RunEnd } from "../../hooks/types.ts";
import { type Frame, isTerminal } from "../../schema/events.ts";
import { addUsage, NO_USAGE, type Usage } from "../../schema/usage.ts";
import { type RunRecord, type Spend, type Store, StoreError } from "../../store/store.ts";
import { createPacer, forEachConcurrently } from "../../util/pace.ts";
import { agentOrStandIn } from "../config/agents.ts";
import { Transcript } from "../exit/transcript.ts";
import { afterAnswers } from "../pause/answers.ts";
import { failureOf, Interrupted } from "../run/abort.ts";
import { Meter } from "../run/meter.ts";
import { RunCore } from "../run/run.ts";
import { blankState } from "../run/state.ts";
import { ThreadState } from "../run/thread-state.ts";
import type { PendingRecovery, Services } from "../services.ts";
import { runItems } from "../threads/items.ts";

/** Creates or claims a run. If the store fails it may have done so all the same, and then nobody would drive the run. */
export async function acquireRun<T>(services: Services, record: RunRecord, attempt: () => Promise<T>): Promise<T> {
  try {
    return await attempt();
  } catch (error) {
    const failure = failureOf(new StoreError());
    services.pendingRecovery.set(record.run.id, {
      tenant: record.tenant,
      epoch: record.epoch,
      failure,
      origin: "uncertain",
    });
    throw error;
  }
}

/**
 * The store may have committed a pause and said that it had not. The client and the hooks are then told that the run
 * failed, and until `recover` has made that so, nothing here may claim it. `claim` is the record as it would be claimed.
 */
export async function requireRecovered({ live, pendingRecovery }: Services, claim: RunRecord): Promise<void> {
  const pausing = live.get(claim.run.id);
  if (pausing?.record.epoch === claim.epoch - 1) await pausing.stopped;
  if (pendingRecovery.get(claim.run.id)?.origin === "lost") throw new StoreError("a failed run is still to be ended");
}

/** Ends, in the store, the runs that died with their process or with the store. No tool or model is called again. */
export async function recover(services: Services): Promise<void> {
  const { store, pendingRecovery } = services;
  const interrupted = failureOf(new Interrupted("the server stopped in the middle of the run"));
  for (let adopted = await store.adopt(); adopted.length > 0; adopted = await store.adopt()) {
    for (const { run, tenant, epoch } of adopted)
      pendingRecovery.set(run.id, { tenant, epoch, failure: interrupted, origin: "adopted" });
  }
  await forEachConcurrently(pendingRecovery, async ([runId, pending]) => {
    await endPending(services, runId, pending);
    if (pendingRecovery.get(runId) === pending) pendingRecovery.delete(runId);
  });
}

async function endPending(services: Services, runId: string, pending: PendingRecovery): Promise<void> {
  const { store, live } = services;
  let record = await store.run({ tenant: pending.tenant }, runId);
  if (record?.epoch !== pending.epoch || live.get(runId)?.record.epoch === pending.epoch) return;
  if (record.run.status === "paused" && pending.origin === "lost") {
    // The pause was committed after all, but the client and the hooks have been told that the run failed.
    record = afterAnswers(record);
    if (!(await store.claim(record))) return;
    pending.epoch = record.epoch;
  }
  if (record.run.status !== "running") return;
  const ended = await endStored(store, record, pending);
  // A lost run's `afterRun` was called when the store failed.
  if (ended && pending.origin !== "lost") await reportInterruption(services, record, ended);
}

/** Adds the block that was still growing to the run's items, and closes its frames with an error frame. */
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
async function foldFrames(store: Store, { run }: RunRecord) {
  const transcript = new Transcript(run.id, { answer: run.output });
  let usage = NO_USAGE;
  let lastFrame = 0;
  let afterResult = false;
  const pace = createPacer();
  for (let page = await store.frames(run.id, 0); page.lines.length > 0; page = await store.frames(run.id, lastFrame)) {
    lastFrame = page.first + page.lines.length - 1;
    for (const frame of page.lines.map((line): Frame => JSON.parse(line))) {
      if (isTerminal(frame)) continue;
      // `step.start` may have been suppressed, but text after a result is always a later step's.
      if (frame.type === "step.start" || (frame.type === "text.delta" && afterResult)) transcript.accept();
      afterResult = frame.type === "tool.result" || (afterResult && frame.type !== "text.delta");
      if (frame.type === "step.end") usage = addUsage(usage, frame.usage);
      transcript.add(frame, false);
    }
    await pace();
  }
  transcript.endBlock();
  return { transcript, lastFrame, usage };
}

/** What a run used in all, as far as can be known, and what the ledger lacks of that. */
function totalUsage(
  record: RunRecord,
  unrecorded: PendingRecovery["unrecorded"],
  framed: Usage,
): { usage: Usage; spends: Spend[] } {
  const { usage: recorded, model } = record.run;
  const total = ({ inputTokens, outputTokens }: Usage) => inputTokens + outputTokens;
  // A write that the store said had failed may have been committed, and then the record is up to date.
  if (unrecorded && total(unrecorded.usage) > total(recorded)) {
    const spends = unrecorded.spends.map((spend) => ({ ...spend, runs: record.counted ? 0 : spend.runs }));
    const counted = record.counted || spends.some(({ runs }) => runs > 0);
    return { usage: unrecorded.usage, spends: [...spends, ...new Meter({ ...record, counted }).takeSpends(true)] };
  }
  const meter = new Meter(record);
  const inputTokens = framed.inputTokens - recorded.inputTokens;
  const outputTokens = Math.max(0, framed.outputTokens - recorded.outputTokens);
  if (inputTokens > 0) meter.addStep(model, { inputTokens, outputTokens });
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

/** The run at the top of a sub-agent's line, whose thread's state it shares. */
async function rootOf(store: Store, record: RunRecord): Promise<RunRecord> {
  const { parentRunId } = record.run;
  const parent = parentRunId === null ? null : await store.run({ tenant: record.tenant }, parentRunId);
  return parent ? rootOf(store, parent) : record;
}

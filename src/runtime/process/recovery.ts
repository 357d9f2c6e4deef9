import type { RunEnd } from "../../hooks/types.ts";
import { type Frame, isTerminal } from "../../schema/events.ts";
import { addUsage, NO_USAGE, type Usage } from "../../schema/usage.ts";
import { type RunRecord, type Spend, type Store, StoreError } from "../../store/store.ts";
import { agentOrStandIn } from "../config/agents.ts";
import { Transcript } from "../exit/transcript.ts";
import { afterAnswers } from "../pause/answers.ts";
import { createCore, observeApart } from "../run/core.ts";
import { failureOf, Interrupted } from "../run/failures.ts";
import { Meter } from "../run/meter.ts";
import { blankState } from "../run/state.ts";
import type { Services, Unsettled } from "../services.ts";
import { runItems } from "../threads/items.ts";

/** Creates or claims a run. If the store fails it may have done so all the same, and then nobody would drive the run. */
export async function takeHold<T>(services: Services, record: RunRecord, attempt: () => Promise<T>): Promise<T> {
  try {
    return await attempt();
  } catch (error) {
    const failure = failureOf(new StoreError());
    services.unsettled.set(record.run.id, { tenant: record.tenant, epoch: record.epoch, failure, origin: "uncertain" });
    throw error;
  }
}

/**
 * The store may have committed a pause and said that it had not. The client and the hooks are then told that the run
 * failed, and until `recover` has made that so, nothing here may claim it. `claim` is the record as it would be claimed.
 */
export async function requireSettled({ live, unsettled }: Services, claim: RunRecord): Promise<void> {
  const pausing = live.get(claim.run.id);
  if (pausing?.record.epoch === claim.epoch - 1) await pausing.stopped;
  if (unsettled.get(claim.run.id)?.origin === "lost") throw new StoreError("a failed run is still to be ended");
}

/** Ends, in the store, the runs that died with their process or with the store. No tool or model is called again. */
export async function recover(services: Services): Promise<void> {
  const { store, unsettled } = services;
  const interrupted = failureOf(new Interrupted("the server stopped in the middle of the run"));
  for (let adopted = await store.adopt(); adopted.length > 0; adopted = await store.adopt()) {
    for (const { run, tenant, epoch } of adopted)
      unsettled.set(run.id, { tenant, epoch, failure: interrupted, origin: "adopted" });
  }
  const settled = await Promise.allSettled(
    [...unsettled].map(async ([runId, debt]) => {
      await endUnsettled(services, runId, debt);
      if (unsettled.get(runId) === debt) unsettled.delete(runId);
    }),
  );
  for (const result of settled) if (result.status === "rejected") throw result.reason;
}

async function endUnsettled(services: Services, runId: string, debt: Unsettled): Promise<void> {
  const { store, live } = services;
  let record = await store.run({ tenant: debt.tenant }, runId);
  if (record?.epoch !== debt.epoch || live.get(runId)?.record.epoch === debt.epoch) return;
  if (record.run.status === "paused" && debt.origin === "lost") {
    // The pause was committed after all, but the client and the hooks have been told that the run failed.
    record = afterAnswers(record);
    if (!(await store.claim(record))) return;
    debt.epoch = record.epoch;
  }
  if (record.run.status !== "running") return;
  const ended = await endStored(store, record, debt);
  // Of a lost run, `afterRun` has heard already.
  if (ended && debt.origin !== "lost") reportInterruption(services, record, ended);
}

/** Adds the block that was still growing to the run's items, and closes its frames with an error frame. */
async function endStored(store: Store, record: RunRecord, { failure, owed }: Unsettled): Promise<RunEnd | null> {
  const { id: runId, mode, decisions } = record.run;
  const { transcript, lastFrame, usage: framed } = await foldFrames(store, record);
  const stored = await runItems(store, runId);
  const known = new Set(stored.map(({ id }) => id));
  const items = transcript.entries.filter(({ item }) => !known.has(item.id));
  const lines = mode === "stream" ? [JSON.stringify({ type: "error", runId, ...failure })] : [];

  const { usage, spends } = unrecorded(record, owed, framed);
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
  }
  transcript.endBlock();
  return { transcript, lastFrame, usage };
}

/** What a run used in all, as far as can be known, and what the ledger lacks of that. */
function unrecorded(record: RunRecord, owed: Unsettled["owed"], framed: Usage): { usage: Usage; spends: Spend[] } {
  const { usage: recorded, model } = record.run;
  const total = ({ inputTokens, outputTokens }: Usage) => inputTokens + outputTokens;
  // A write that the store said had failed may have been committed, and then the record is up to date.
  if (owed && total(owed.usage) > total(recorded)) {
    const spends = owed.spends.map((spend) => ({ ...spend, runs: record.counted ? 0 : spend.runs }));
    const counted = record.counted || spends.some(({ runs }) => runs > 0);
    return { usage: owed.usage, spends: [...spends, ...new Meter({ ...record, counted }).takeSpends(true)] };
  }
  const meter = new Meter(record);
  const inputTokens = framed.inputTokens - recorded.inputTokens;
  const outputTokens = Math.max(0, framed.outputTokens - recorded.outputTokens);
  if (inputTokens > 0) meter.addStep(model, { inputTokens, outputTokens });
  return { usage: meter.usage, spends: meter.takeSpends(true) };
}

/** The run's metadata and hook state died with it, so `afterRun` hears without them. */
function reportInterruption(services: Services, record: RunRecord, end: RunEnd): void {
  const { tenant, run } = record;
  services.metrics.runStopped("failed");
  services.log("warn", "run interrupted", {
    runId: run.id,
    tenant,
    user: run.user,
    agent: run.agent,
    model: run.model,
  });
  const { chain, model } = agentOrStandIn(services, run.agent);
  observeApart(services, createCore(services, { chain, model, record, state: blankState(record) }), "afterRun", end);
}

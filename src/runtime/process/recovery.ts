import { observe } from "../../hooks/dispatch.ts";
import type { RunEnd } from "../../hooks/types.ts";
import { type Failure, type Frame, isTerminal } from "../../schema/events.ts";
import { type RunRecord, type Store, StoreError } from "../../store/store.ts";
import { agentOrStandIn } from "../config/agents.ts";
import { Transcript } from "../exit/transcript.ts";
import { failureOf, Interrupted } from "../run/failures.ts";
import { LiveRun } from "../run/live-run.ts";
import { initialState } from "../run/state.ts";
import type { Services, Unsettled } from "../services.ts";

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
      await settle(services, runId, debt);
      if (unsettled.get(runId) === debt) unsettled.delete(runId);
    }),
  );
  for (const result of settled) if (result.status === "rejected") throw result.reason;
}

async function settle(services: Services, runId: string, debt: Unsettled): Promise<void> {
  const { store, live } = services;
  let record = await store.run(debt.tenant, runId);
  if (record?.epoch !== debt.epoch || live.get(runId)?.run.record.epoch === debt.epoch) return;
  if (record.run.status === "paused" && debt.origin === "lost") {
    // The pause was committed after all, but the client and the hooks have been told that the run failed.
    record = resumed(record);
    if (!(await store.claim(record))) return;
    debt.epoch = record.epoch;
  }
  if (record.run.status !== "running") return;
  const ended = await endStored(store, record, debt.failure);
  if (ended && debt.origin === "adopted") void reportInterruption(services, record, ended);
}

/** A paused run's record as whoever takes it up must claim it. */
export function resumed(paused: RunRecord): RunRecord {
  return {
    ...paused,
    run: { ...paused.run, status: "running", approvals: [] },
    epoch: paused.epoch + 1,
    decided: [...paused.decided, ...paused.run.approvals.map(({ approvalId }) => approvalId)],
    expiresAt: null,
    sealed: null,
  };
}

/** Folds the stored frames again, to add the block that was still growing, and closes them with an error frame. */
async function endStored(store: Store, record: RunRecord, failure: Failure): Promise<RunEnd | null> {
  const { id: runId, mode } = record.run;
  const transcript = new Transcript(runId, { answer: record.run.output });
  const usage = { inputTokens: 0, outputTokens: 0 };
  let lastFrame = 0;
  let afterResult = false;
  for (let page = await store.frames(runId, 0); page.lines.length > 0; page = await store.frames(runId, lastFrame)) {
    lastFrame = page.first + page.lines.length - 1;
    for (const frame of page.lines.map((line): Frame => JSON.parse(line))) {
      if (isTerminal(frame)) continue;
      // `step.start` may have been suppressed, but text after a result is always a later step's.
      if (frame.type === "step.start" || (frame.type === "text.delta" && afterResult)) transcript.beginAnswer();
      afterResult = frame.type === "tool.result" || (afterResult && frame.type !== "text.delta");
      if (frame.type === "step.end") {
        usage.inputTokens += frame.usage.inputTokens;
        usage.outputTokens += frame.usage.outputTokens;
      }
      transcript.add(frame, false);
    }
  }
  transcript.endBlock();

  const stored = await store.runItems(runId);
  const known = new Set(stored.map(({ id }) => id));
  const items = transcript.entries.filter(({ item }) => !known.has(item.id));
  const lines = mode === "stream" ? [JSON.stringify({ type: "error", runId, ...failure })] : [];
  const end = {
    status: "failed",
    stopReason: "error",
    usage: usage.inputTokens > record.run.usage.inputTokens ? usage : record.run.usage,
  } as const;
  const run = { ...record.run, ...end, output: transcript.answer, error: failure, endedAt: new Date().toISOString() };
  const written = await store.write(runId, record.epoch, {
    ...(lines.length > 0 && { frames: { first: lastFrame + 1, lines } }),
    items,
    record: { ...record, run, lastFrame: lastFrame + lines.length },
  });
  return written ? { ...end, items: [...stored, ...items.map(({ item }) => item)] } : null;
}

/** The run's metadata and hook state died with it, so `afterRun` hears without them. */
async function reportInterruption(services: Services, record: RunRecord, end: RunEnd): Promise<void> {
  services.metrics.runStopped("failed");
  services.log("warn", "run interrupted", { runId: record.run.id, agent: record.run.agent });
  const state = initialState({ tenant: record.tenant, canApprove: true });
  const run = new LiveRun(services, { agent: agentOrStandIn(services, record.run.agent), record, state });
  run.exit.shut();
  await observe(run.hooks.at("afterRun"), end);
}

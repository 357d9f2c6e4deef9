// The one way in which a process takes up a run that it did not start: after a decision, a result or a crash.

import { isDelta } from "../../schema/events.ts";
import type { InputMessage } from "../../schema/requests.ts";
import type { RunRecord } from "../../store/store.ts";
import { lazy } from "../../util/async.ts";
import { inSlices } from "../../util/pace.ts";
import { type Agent, agentOrStandIn, asSubAgentOf } from "../config/agents.ts";
import { type Outcome, runAgent } from "../loop/loop.ts";
import { acquireRun, requireRecovered } from "../process/acquire.ts";
import { storedFrames } from "../readers/follow.ts";
import type { Services } from "../services.ts";
import { runItems } from "../threads/items.ts";
import { Cancelled } from "./abort.ts";
import { beginLog, CheckpointLog } from "./checkpoint-log.ts";
import { drive } from "./ending.ts";
import { ActiveRun, type ActiveRunOptions, RunCore } from "./run.ts";
import { type Sent, sentTextsOf } from "./sent.ts";
import { announceStart, hintsFrom, isResumable, type Parent, sharedBy, takeInput } from "./start.ts";
import { type RunState, readTurn, type Turn } from "./state.ts";

const deferring = lazy(() => import("../join/deferred.ts"));

type Body = (run: ActiveRun) => Promise<Outcome | undefined>;

/** What it takes to call the hooks of a stored run. `sent` came with the request that goes on with it. */
export async function coreOf(
  services: Services,
  record: RunRecord,
  state: RunState,
  sent: Sent = {},
): Promise<RunCore> {
  const pausing = services.pausing.get(record.run.id);
  const threadState = pausing?.writer.epoch === record.epoch && !state.deferred ? pausing : undefined;
  const agent = agentOrStandIn(services, record.run.agent);
  const core = new RunCore(services, agent, record, state, {
    resumed: true,
    threadState,
    sentTexts: sentTextsOf(sent),
  });
  if (!threadState) await core.threadState.load();
  return core;
}

/**
 * Claims a paused run as `next`, and goes on with it. Gives null if another request got there first. With a `body` it
 * does that instead, and is not resumable, since no checkpoint could say what the body had still to do.
 */
export async function resumePaused(
  core: RunCore,
  next: RunRecord,
  streamed: boolean,
  body?: Body,
): Promise<ActiveRun | null> {
  const { services, agent, state } = core;
  const resumable = !body && isResumable(agent, next, state);
  const record = { ...next, resume: resumable ? { attempt: next.resume?.attempt ?? 0, stalled: 0 } : undefined };
  await requireRecovered(services, record);
  const items = record.run.transcript === false ? [] : await runItems(services.store, record.run.id);
  const begun = resumable ? await beginLog(core, record) : undefined;
  if (!(await acquireRun(services, record, () => claim(core, record, begun?.first)))) return null;
  core.threadState.writer = record;
  return takeUp(core, record, { streamed, items, checkpoints: begun?.log }, body ?? goOn);
}

/** Replaces a paused run's record, in one commit with what the audit log is to have of that. */
export function claim({ services, audit }: RunCore, record: RunRecord, checkpoint?: string): Promise<boolean> {
  return audit.offer((entries) => services.store.claim(record, checkpoint, undefined, entries), Boolean);
}

/** Goes on with a running run that this instance has just taken from its last writer. It may throw `Unresumable`. */
export async function resumeInterrupted(services: Services, taken: RunRecord, parent?: Parent): Promise<ActiveRun> {
  const { store, agents } = services;
  const { id } = taken.run;
  const checkpoints = new CheckpointLog(services, taken.run);
  const { state, answer, spans, lastFrame: settled } = await checkpoints.read();
  const { lastFrame, discarded } = await framesSince(services, id, settled);
  for (const block of discarded) state.blocks = Math.max(state.blocks, Number.parseInt(block.slice(1), 10));
  const record = { ...taken, lastFrame, trace: { ...taken.trace, spans: [...spans] }, spanPages: undefined };
  const items = await runItems(store, id);

  let core: RunCore;
  if (parent) {
    const agent = asSubAgentOf(parent.run.agent, agents.get(record.run.agent) as Agent);
    core = new RunCore(services, agent, record, state, { ...sharedBy(parent.run), resumed: true });
    for (const { value, rule } of state.secrets) core.hooks.secrets.add(value, rule);
  } else core = await coreOf(services, record, state);

  return takeUp(core, record, { streamed: false, items, answer, checkpoints, parent: parent?.run }, async (run) => {
    const attempt = record.resume?.attempt ?? 0;
    run.log.write("info", "run resumed", { attempt });
    if (state.ending) run.abort.ignoreStops();
    if (state.start && !state.start.isAnnounced) await announceStart(run);
    await run.atomically(() => run.exit.publishResumed({ type: "run.resumed", attempt, discarded }));
    run.abort.signal.throwIfAborted();
    if (!state.ending && !state.deferred && !parent && record.run.model === null) await run.restoreAllowance();
    return goOn(run, parent);
  });
}

function takeUp(core: RunCore, record: RunRecord, options: Omit<ActiveRunOptions, "hints">, body: Body): ActiveRun {
  const run = new ActiveRun(core, record, { ...options, hints: { ...record.carry } });
  return drive(run, async () => {
    await run.exit.publish(core.emitter.connect(run.exit));
    return body(run);
  });
}

/** Does whatever the run's state says is left to do. */
async function goOn(run: ActiveRun, parent?: Parent): Promise<Outcome | undefined> {
  const { agent, state, core, services, record } = run;
  if (state.ending) return undefined;
  if (state.cancelReason !== undefined) throw new Cancelled(state.cancelReason);
  if (state.deferred) return (await deferring()).runDeferred(run);
  if (!state.start) return runAgent(run, state.respond);

  const { input: written, branchOf } = state.start;
  const history = await services.store.history(record.run, agent.compaction !== undefined);
  Object.assign(run.hints, hintsFrom(history));
  if (branchOf) await core.threadState.inherit(state.auth, branchOf);
  const input = (await inSlices(readTurn(written as Turn))).messages as InputMessage[];
  // `beforeInbound` may have rewritten it. Passing a copy has it checked as any rewritten input is.
  return takeInput(run, { request: { input }, parent }, history, [...input]);
}

/** The id of a run's last frame, and the blocks that it had begun since its last checkpoint. */
async function framesSince({ store }: Services, runId: string, settled: number) {
  const discarded = new Set<string>();
  let lastFrame = settled;
  for await (const frames of storedFrames(store, runId, settled)) {
    lastFrame += frames.length;
    for (const frame of frames) if (isDelta(frame)) discarded.add(frame.id);
  }
  return { lastFrame, discarded: [...discarded] };
}

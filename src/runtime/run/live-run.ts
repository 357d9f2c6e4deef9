import type { Item, RunSummary } from "../../schema/runs.ts";
import type { Trace } from "../../schema/trace.ts";
import type { RunRecord } from "../../store/store.ts";
import type { Agent } from "../config/agents.ts";
import { Exit } from "../exit/exit.ts";
import type { Progress } from "../exit/journal.ts";
import { Pipe } from "../readers/feed.ts";
import type { Services } from "../services.ts";
import { type Carry, saveCarry } from "./carry.ts";
import type { RunCore } from "./core.ts";
import { Cancelled } from "./failures.ts";
import { Meter } from "./meter.ts";
import type { RunState } from "./state.ts";

/** Where a run stands among sub-agents. */
export interface Lineage {
  /** How many sub-agents deep it is. */
  depth: number;
  /** The thread of the run at the top. */
  rootThreadId: string;
}

export interface LiveRunOptions {
  agent: Agent;
  record: RunRecord;
  state: RunState;
  core: RunCore;
  carry: Carry;
  lineage?: Lineage;
  /** What the run stored before it was paused. Given only when it is resumed. */
  items?: readonly Item[];
  /** Whether the request that drives it will read its frames. */
  streamed: boolean;
}

/**
 * A run while this process drives it: from its start or a resume, to its end or a pause.
 * Only the files of this folder are given the whole. They hand each part of the run the pieces that it needs.
 */
export interface LiveRun extends RunCore, Pick<LiveRunOptions, "agent" | "record" | "state" | "carry"> {
  readonly lineage: Lineage;
  readonly exit: Exit;
  readonly meter: Meter;
  readonly pipe: Pipe | undefined;
  leave(): void;
  trace(): Trace;
  /** The record as it stands, and what the ledger is owed. `ending` is given when the run ends or pauses. */
  progress(ending?: Partial<RunSummary>): Progress;
}

export function createLiveRun({ store, limits }: Services, options: LiveRunOptions): LiveRun {
  const { agent, record, state, core, carry, items, streamed } = options;
  const { halt, hooks } = core;
  const leave = () => {
    if (state.onDisconnect === "cancel") halt.stop(new Cancelled("the client disconnected"));
  };
  const pipe = streamed ? new Pipe(leave) : undefined;
  const earlier = items && { items, draft: state.draft, pausedAt: state.pausedAt };
  const exit = new Exit({ store, record, hooks, halt, toolResultBytes: limits.toolResultBytes, pipe, earlier });
  const meter = new Meter(record);
  const trace = () => ({ hooks: hooks.trace(), spans: exit.spans() });

  function progress(ending?: Partial<RunSummary>): Progress {
    const spends = meter.takeSpends(Boolean(ending?.endedAt));
    const run = { ...record.run, usage: meter.usage, model: meter.model, ...ending };
    return { spends, record: { ...record, run, trace: trace(), counted: meter.counted, carry: saveCarry(carry) } };
  }

  const lineage = options.lineage ?? { depth: 0, rootThreadId: record.run.threadId };
  return { ...core, agent, record, state, carry, lineage, exit, meter, pipe, leave, trace, progress };
}

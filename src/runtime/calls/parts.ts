import type { AnyTool } from "../../tools/tool.ts";
import type { Limits } from "../config/limits.ts";
import type { Exit } from "../exit/exit.ts";
import type { RunCore } from "../run/core.ts";
import type { Reviews } from "./past-calls.ts";

/** What it takes to carry out a step's calls. Each file here takes those that it needs. */
export interface CallParts extends RunCore {
  tools: ReadonlyMap<string, AnyTool>;
  limits: Limits;
  reviews: Reviews;
  exit: Pick<Exit, "publish" | "publishWait" | "flush">;
  /** Commits the run's progress. Halts the run if the store is not taking its writes, or it is no longer ours. */
  checkpoint(): PromiseLike<void> | void;
  /** Runs a sub-agent and gives its output. What it throws is the call's error. */
  delegate(delegation: Delegation): Promise<string>;
}

export interface Delegation {
  /** The parent's call. */
  callId: string;
  agent: string;
  task: string;
  signal: AbortSignal;
}

import { copy, isRecord } from "../../schema/json.ts";
import { StoreError } from "../../store/store.ts";
import { type Agent, under } from "../config/agents.ts";
import { Cancelled } from "../run/failures.ts";
import type { LiveRun } from "../run/live-run.ts";
import { createRun } from "../run/start.ts";
import type { Driven } from "../services.ts";

export interface Delegation {
  /** The parent's call. */
  callId: string;
  agent: string;
  task: string;
  signal: AbortSignal;
}

/** Runs an agent for one of `parent`'s tool calls, and gives its output. What it throws is the call's error. */
export async function runSubAgent(parent: LiveRun, { callId, agent, task, signal }: Delegation): Promise<string> {
  const { services, state, mode } = parent;
  const { agentDepth } = services.limits;
  if (parent.depth >= agentDepth) throw new Error(`Sub-agents may go no deeper than agentDepth (${agentDepth}).`);

  const { run, stopped } = (await createRun(services, {
    agent: under(parent.agent, services.agents.get(agent) as Agent),
    request: { agent, input: task, metadata: copy(state.metadata) },
    auth: state.auth,
    headers: new Headers(),
    mode,
    streamed: false,
    parent,
    showInput: asParentShowed(parent, callId, task),
  }).catch((error) => {
    if (error instanceof StoreError) parent.halt(error);
    throw error;
  })) as Driven;
  const cancel = () => run.stop(new Cancelled("the parent run's call was stopped"));
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);

  const { status, output, usage, error } = await stopped;
  parent.addUsage(usage);
  if (status === "completed") return output;
  throw new Error(error ? `The sub-agent failed: ${error.message}` : `The sub-agent's run was ${status}.`);
}

/** The task is the parent model's own text, so the sub-agent may store no more of it than the parent's hooks let out. */
function asParentShowed(parent: LiveRun, callId: string, task: string): (content: string) => string | undefined {
  const call = parent.transcript.visibleItems().findLast((item) => item.type === "tool_call" && item.callId === callId);
  const shown = call?.type === "tool_call" && isRecord(call.input) ? call.input.input : undefined;
  if (shown === task) return (content) => content;
  return (content) => (content === task && typeof shown === "string" ? shown : undefined);
}

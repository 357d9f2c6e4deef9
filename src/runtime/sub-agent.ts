import { copy } from "../schema/json.ts";
import { type Agent, under } from "./agents.ts";
import { Cancelled } from "./halts.ts";
import type { LiveRun } from "./live-run.ts";
import type { Driven } from "./services.ts";
import { startRun } from "./start.ts";

/** Runs an agent for one of `parent`'s tool calls, and gives its output. What it throws is the call's error. */
export async function runSubAgent(parent: LiveRun, name: string, input: string, signal: AbortSignal): Promise<string> {
  const { services, state, mode } = parent;
  const { agentDepth } = services.limits;
  if (parent.depth >= agentDepth) throw new Error(`Sub-agents may go no deeper than agentDepth (${agentDepth}).`);

  const { run, stopped } = (await startRun(services, {
    agent: under(parent.agent, services.agents.get(name) as Agent),
    request: { agent: name, input, metadata: copy(state.metadata) },
    auth: state.auth,
    headers: new Headers(),
    mode,
    streamed: false,
    parent,
  })) as Driven;
  const cancel = () => run.stop(new Cancelled("the parent run's call was stopped"));
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);

  const { status, output, usage, error } = await stopped;
  parent.addUsage(usage);
  if (status === "completed") return output;
  throw new Error(error ? `The sub-agent failed: ${error.message}` : `The sub-agent's run was ${status}.`);
}

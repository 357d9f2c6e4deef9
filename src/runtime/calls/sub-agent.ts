import type { Auth } from "../../hooks/types.ts";
import { copy, isRecord } from "../../schema/json.ts";
import type { RunRequest } from "../../schema/requests.ts";
import type { Mode } from "../../schema/terms.ts";
import { type RunRecord, StoreError } from "../../store/store.ts";
import { type Agent, under } from "../config/agents.ts";
import type { MaskMemory } from "../entrance/masking.ts";
import type { Exit } from "../exit/exit.ts";
import type { InputTurn } from "../exit/input.ts";
import { Lane } from "../process/admission.ts";
import { Cancelled } from "../run/failures.ts";
import type { Halt } from "../run/halt.ts";
import type { Lineage } from "../run/live-run.ts";
import type { Meter } from "../run/meter.ts";
import { planFor } from "../run/plan.ts";
import type { Plan, RunState } from "../run/state.ts";
import type { Driven, Services } from "../services.ts";
import type { CallParts } from "./parts.ts";

/** What a sub-agent's run is told of the run that started it. */
export interface Parent {
  record: RunRecord;
  lineage: Lineage;
  masks: MaskMemory;
  /** What may be stored of a turn of the sub-agent's input. */
  asShown(turn: InputTurn): InputTurn;
}

export interface ParentParts extends Omit<Parent, "asShown"> {
  agent: Agent;
  state: Pick<RunState, "auth" | "metadata">;
  halt: Halt;
  exit: Pick<Exit, "published" | "noteSubAgent">;
  meter: Pick<Meter, "addSubAgent">;
}

interface SubAgentStart {
  agent: Agent;
  plan: Plan;
  request: RunRequest;
  auth: Auth;
  headers: Headers;
  mode: Mode;
  streamed: false;
  parent: Parent;
}

/** Runs agents for one run's calls, each in a thread of its own. */
export function delegator(
  { agents, admission, limits }: Pick<Services, "agents" | "admission" | "limits">,
  parts: ParentParts,
  createRun: (start: SubAgentStart) => Promise<Driven>,
): CallParts["delegate"] {
  const { record, lineage, masks, state, halt, exit, meter } = parts;
  const lane = new Lane();

  return async ({ callId, agent: name, task, signal }) => {
    const { agentDepth } = limits;
    if (lineage.depth >= agentDepth) throw new Error(`Sub-agents may go no deeper than agentDepth (${agentDepth}).`);
    const agent = under(parts.agent, agents.get(name) as Agent);
    const request = { agent: name, input: task, metadata: copy(state.metadata) };
    const parent = { record, lineage, masks, asShown: asParentShowed(exit, callId, task) };
    const start = { agent, request, auth: state.auth, headers: new Headers(), mode: record.run.mode, parent, signal };

    const child = await admission
      .admitSubAgent(lane, signal, async () =>
        createRun({ ...start, plan: await planFor(agent, request), streamed: false }),
      )
      .catch((error) => {
        if (error instanceof StoreError) halt.fail(error);
        throw error;
      });
    exit.noteSubAgent(callId, child.record.run.id);
    const cancel = () => child.halt.stop(new Cancelled("the parent run's call was stopped"));
    if (signal.aborted) cancel();
    signal.addEventListener("abort", cancel);

    const { status, output, usage, error } = await child.stopped;
    meter.addSubAgent(usage);
    if (status === "completed") return output;
    throw new Error(error ? `The sub-agent failed: ${error.message}` : `The sub-agent's run was ${status}.`);
  };
}

/** The task is the parent model's own text, so the sub-agent may store no more of it than the parent's hooks let out. */
function asParentShowed({ published }: ParentParts["exit"], callId: string, task: string): Parent["asShown"] {
  const entry = published.findLast(({ item }) => item.type === "tool_call" && item.callId === callId);
  const call = entry?.hidden ? undefined : entry?.item;
  const shown = call?.type === "tool_call" && isRecord(call.input) ? call.input.input : undefined;
  if (shown === task) return (turn) => turn;
  return ([message]) =>
    message?.role !== "tool" && message?.content === task && typeof shown === "string"
      ? [{ role: message.role, content: shown }]
      : [];
}

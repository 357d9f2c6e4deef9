import type { Auth } from "../../hooks/types.ts";
import { ModelError } from "../../models/model.ts";
import { Refusal } from "../../schema/errors.ts";
import { type InputMessage, inputMessages, type RunRequest } from "../../schema/requests.ts";
import type { RunSummary } from "../../schema/runs.ts";
import { hasEnded, type Mode } from "../../schema/terms.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import type { Creation, History, RunRecord, StoredBlob } from "../../store/store.ts";
import type { CallParts } from "../calls/parts.ts";
import { reviewInput } from "../calls/past-calls.ts";
import { delegator, type Parent } from "../calls/sub-agent.ts";
import type { Agent } from "../config/agents.ts";
import { loadHistory, withoutRepeatedCalls } from "../entrance/history.ts";
import { blocked, type Outcome } from "../loop/outcome.ts";
import { takeHold } from "../process/recovery.ts";
import type { Driven, Services } from "../services.ts";
import { readInput } from "./attachments.ts";
import { readCarry } from "./carry.ts";
import { createCore } from "./core.ts";
import { drive } from "./ending.ts";
import { newRunId, newThreadId } from "./ids.ts";
import { createLiveRun, type LiveRun } from "./live-run.ts";
import { beforeInbound, beforeRun, type Inbound } from "./opening.ts";
import { modelOf } from "./plan.ts";
import { proceed } from "./proceed.ts";
import { initialState, type Plan, type RunState } from "./state.ts";

export interface Start extends Inbound {
  agent: Agent;
  plan: Plan;
  auth: Auth;
  mode: Mode;
  /** Whether the caller will read the run's frames. */
  streamed: boolean;
  idempotency?: RunRecord["idempotency"];
  sent?: RunState["sent"];
  parent?: Parent;
  messageId?: string;
  /** `Starter.keep`, sealed. */
  kept?: StoredBlob;
  /** Ends the unfinished run that has the thread. */
  makeRoom?: (runId: string) => Promise<RunSummary>;
}

/** Starts a run, or gives the record of the run that already has its idempotency key. */
export async function createRun(services: Services, start: Start): Promise<Driven | RunRecord> {
  const { agent, plan, request, auth, mode, streamed, parent, sent = null } = start;
  if (!agent.modes.includes(mode)) {
    const advice = request.background ? `; send mode: "${agent.modes[0]}"` : "";
    throw new Refusal("mode_not_allowed", `agent "${agent.name}" serves only ${agent.modes.join(", ")} runs${advice}`);
  }
  const proposed = newRecord(start);
  const state = { ...initialState(auth, plan, request), sent };
  const core = createCore(services, { chain: agent.chain, model: modelOf(agent, plan), record: proposed, state });
  const { input } = await beforeInbound(services, core, start);
  state.metadata = core.hooks.context.metadata;

  const create = () =>
    takeHold(services, proposed, () =>
      services.store.create(auth, proposed, {
        parentThreadId: parent?.lineage.rootThreadId,
        newThread: request.threadId === undefined,
        replace: request.replace,
        summarised: agent.compaction !== undefined,
      }),
    );
  let creation = await create();
  while (creation.outcome === "busy" && start.makeRoom && hasEnded((await start.makeRoom(creation.runId)).status)) {
    creation = await create();
  }
  if (creation.outcome === "repeated") return creation.record;
  if (creation.outcome !== "created") throw refusalOf(creation);

  const { owner, history } = creation;
  const carry = parent ? { masks: parent.masks } : readCarry(history.carry);
  const lineage = parent && { ...parent.lineage, depth: parent.lineage.depth + 1 };
  const run = createLiveRun(services, { agent, record: { ...proposed, owner }, state, core, carry, lineage, streamed });
  keepWith(run, start);
  return drive(services, run, () => begin(services, run, { history, sent: request.input, input, parent }));
}

/** What a request asks to have kept takes the place of what any earlier one did. */
export function keepWith({ carry, exit }: LiveRun, { kept }: Start): void {
  carry.kept = kept?.digest;
  if (kept) exit.keepSealed(kept);
}

function refusalOf(creation: Exclude<Creation, { outcome: "created" | "repeated" }>): Refusal {
  if (creation.outcome === "busy") return threadBusy(creation.runId);
  if (creation.outcome === "foreign") return new Refusal("not_found", "no such thread");
  return new Refusal("not_found", "replace: no such run in this thread, or it is already replaced");
}

export function threadBusy(runId: string): Refusal {
  return new Refusal("thread_busy", `the thread has an unfinished run, ${runId}`, { runId });
}

/** How a run's calls start sub-agents. */
export function delegateOf(services: Services, run: LiveRun): CallParts["delegate"] {
  const { agent, record, state, lineage, carry, halt, exit, meter } = run;
  const parts = { agent, record, state, lineage, masks: carry.masks, halt, exit, meter };
  return delegator(services, parts, (start) => createRun(services, start) as Promise<Driven>);
}

interface Opening {
  history: History;
  /** The input as the caller sent it, and as `beforeInbound` left it. */
  sent: RunRequest["input"];
  input: RunRequest["input"];
  parent: Parent | undefined;
}

/** A run from its first event. */
async function begin(services: Services, run: LiveRun, { history, sent, input, parent }: Opening): Promise<Outcome> {
  const { agent, state, exit, hooks, emitter } = run;
  const { runId, threadId, model } = hooks.context;
  await exit.publish([{ type: "run.start", runId, threadId, agent: agent.name, model }, ...emitter.connect(exit)]);

  const opened = await beforeRun(run, agent, { input: inputMessages(input), plan: state.plan });
  const { decision } = opened;
  if (decision && "block" in decision) return blocked(decision.block);
  state.plan = opened.plan;

  const messages = opened.input === sent ? opened.input : rereadInput(run, opened.input);
  requireTakenFiles(run, messages);
  const turns = await reviewInput(hooks, services.reviews, messages);
  const items = await exit.publishInput(parent ? turns.map(parent.asShown) : turns);
  const added = turns.map((messages, i) => ({ messages, published: items[i] }));
  state.turns = withoutRepeatedCalls([...(await loadHistory(services.store, history)), ...added]);
  return proceed(services, run, delegateOf(services, run), decision?.respond);
}

/** A hook may have added files, which are checked as a caller's are, whatever the agent accepts. */
function rereadInput({ agent }: LiveRun, input: InputMessage[]): InputMessage[] {
  try {
    return inputMessages(readInput(input, { agent: { ...agent, accepts: ["files"] } }));
  } catch (error) {
    throw new ModelError("a hook left the input unfit for a model", (error as Error).message);
  }
}

/** Only now is the model known. A file that it cannot take fails the run before it is stored. */
function requireTakenFiles({ agent, state }: LiveRun, input: readonly InputMessage[]): void {
  const model = modelOf(agent, state.plan);
  const question = input.findLast(({ role }) => role === "user");
  const refused = question?.files?.find(({ mediaType }) => model.takesFile?.(mediaType) === false);
  if (refused) throw new ModelError(`the model "${model.name}" cannot take a file`, refused.mediaType);
}

function newRecord({ agent, request, auth, mode, parent, messageId, idempotency = null }: Start): RunRecord {
  const user = auth.user ?? null;
  return {
    run: {
      id: newRunId(),
      threadId: request.threadId ?? newThreadId(),
      parentRunId: parent?.record.run.id ?? null,
      agent: agent.name,
      user,
      model: null,
      mode,
      status: "running",
      stopReason: null,
      output: "",
      usage: NO_USAGE,
      approvals: [],
      toolRequests: [],
      decisions: [],
      error: null,
      ...(messageId !== undefined && { messageId }),
      createdAt: new Date().toISOString(),
      endedAt: null,
    },
    tenant: auth.tenant,
    owner: parent ? parent.record.owner : user,
    epoch: 1,
    lastFrame: 0,
    idempotency,
    decided: [],
    expiresAt: null,
    sealed: null,
    trace: { hooks: [], spans: [] },
    counted: false,
    carry: {},
  };
}

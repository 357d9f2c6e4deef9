import { decide } from "../../hooks/dispatch.ts";
import { HookFailure } from "../../hooks/errors.ts";
import { filterString } from "../../hooks/text-filters.ts";
import type { Auth } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import { Refusal } from "../../schema/errors.ts";
import { copy } from "../../schema/json.ts";
import { inputMessages, type RunRequest } from "../../schema/requests.ts";
import type { Mode } from "../../schema/terms.ts";
import type { RunRecord } from "../../store/store.ts";
import type { Agent } from "../config/agents.ts";
import { takeHold } from "../process/recovery.ts";
import type { Driven, Services } from "../services.ts";
import { describeHookFailure } from "./failures.ts";
import { newRunId, newThreadId } from "./ids.ts";
import { begin, drive, type Opening } from "./lifecycle.ts";
import { LiveRun } from "./live-run.ts";
import { initialState } from "./state.ts";

export interface Start extends Pick<Opening, "showInput"> {
  agent: Agent;
  request: RunRequest;
  auth: Auth;
  headers: Headers;
  mode: Mode;
  /** Whether the caller will read the run's frames. */
  streamed: boolean;
  idempotency?: RunRecord["idempotency"];
  parent?: LiveRun;
}

/** Starts a run, or gives the record of the run that already has its idempotency key. */
export async function createRun(services: Services, start: Start): Promise<Driven | RunRecord> {
  const { agent, auth, mode, streamed, parent } = start;
  if (!agent.modes.includes(mode)) {
    throw new Refusal("mode_not_allowed", `agent "${agent.name}" serves only ${agent.modes.join(", ")} runs`);
  }
  const record = newRecord(start);
  const state = initialState(auth, start.request);
  const run = new LiveRun(services, { agent, record, state, streamed, parent });
  const { input } = run.hooks.has("beforeInbound") ? await beforeInbound(run, start) : start.request;

  const newThread = start.request.threadId === undefined;
  const create = () => services.store.create(record, parent?.rootThreadId ?? null, newThread);
  const creation = await takeHold(services, record, create);
  if (creation.outcome === "repeated") return creation.record;
  if (creation.outcome === "busy") throw threadBusy(creation.runId);
  const opening = { history: creation.history, input: inputMessages(input), showInput: start.showInput };
  return drive(run, () => begin(run, opening));
}

export function threadBusy(runId: string): Refusal {
  return new Refusal("thread_busy", `the thread has an unfinished run, ${runId}`, { runId });
}

/** Nothing is stored unless these hooks let the request through. */
async function beforeInbound(run: LiveRun, { request, headers }: Start): Promise<RunRequest> {
  try {
    const { value, decision } = await decide(run.hooks.at("beforeInbound"), request, {
      verdict: verdicts.beforeInbound,
      args: (value, handler) => [copy(value), handler.contextWith({ headers, metadata: value.metadata ?? {} })],
      apply(verdict, value, handler) {
        if ("block" in verdict) return { decision: verdict.block };
        const { input, metadata, ...rest } = verdict.request;
        const changed = Object.entries(rest).find(([key, given]) => given !== value[key as keyof typeof rest]);
        if (changed) throw handler.fail(`changed ${changed[0]}, where it may change only input and metadata`);
        return { value: { ...value, input, metadata } };
      },
    });
    if (decision !== undefined)
      throw new Refusal("inbound_blocked", await filterString(run.filters, "notice", decision));
    run.setMetadata(value.metadata ?? {});
    return value;
  } catch (error) {
    if (!(run.cause instanceof HookFailure)) throw error;
    const { message, label, hook = "" } = await describeHookFailure(run.filters, run.cause);
    throw new Refusal("hook_error", message, { label, hook });
  }
}

function newRecord({ agent, request, auth, mode, parent, idempotency = null }: Start): RunRecord {
  return {
    run: {
      id: newRunId(),
      threadId: request.threadId ?? newThreadId(),
      parentRunId: parent?.id ?? null,
      agent: agent.name,
      mode,
      status: "running",
      stopReason: null,
      output: "",
      usage: { inputTokens: 0, outputTokens: 0 },
      approvals: [],
      error: null,
      createdAt: new Date().toISOString(),
      endedAt: null,
    },
    tenant: auth.tenant,
    epoch: 1,
    lastFrame: 0,
    idempotency,
    decided: [],
    expiresAt: null,
    sealed: null,
    trace: { hooks: [], spans: [] },
  };
}

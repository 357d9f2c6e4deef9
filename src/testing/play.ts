import type { Auth } from "../hooks/types.ts";
import type { Model } from "../models/model.ts";
import type { AgentConfig, CheckedConfig } from "../runtime/config/config.ts";
import type { WaitAnswer } from "../runtime/pause/answers.ts";
import type { LogEntry } from "../runtime/process/log.ts";
import type { RunHandle } from "../runtime/readers/follow.ts";
import { createRuntime, type Runtime } from "../runtime/runtime.ts";
import type { Approval, Frame, ToolRequest } from "../schema/events.ts";
import { isRecord, toJson } from "../schema/json.ts";
import { RunRequest } from "../schema/requests.ts";
import type { Run } from "../schema/runs.ts";
import type { Mode } from "../schema/terms.ts";
import { memoryStore } from "../store/memory/store.ts";
import type { Store } from "../store/store.ts";
import type { Awaitable } from "../util/async.ts";
import { parseOptions } from "../util/mistakes.ts";
import { messageOf } from "../util/thrown.ts";

type Requested = Omit<RunRequest, "threadId" | "replace" | "background" | "onDisconnect" | "ifBusy" | "mode">;

export interface PlayOptions extends Partial<Requested>, Pick<Auth, "user" | "role" | "claims"> {
  /** The default is `stream`. */
  mode?: Mode;
  /** What hooks see as `ctx.auth.tenant`. The default is `default`. */
  tenant?: string;
  /** What `beforeInbound` sees as `ctx.headers`. */
  headers?: Record<string, string>;
  /** Decides each approval. Without it, the run is left paused. */
  approve?(approval: Approval): Awaitable<boolean>;
  /** The user whom those decisions are recorded as coming from. */
  approver?: string;
  /** Gives the output of each call to a client tool, or throws its error. Without it, the run is left paused. */
  runTool?(request: ToolRequest): unknown;
}

/** The test doubles that replace a configuration's models, log and store. */
interface Doubles {
  model(agent: string): Model;
  logs: LogEntry[];
  store?: Store;
}

interface Played {
  /** What a client would have been sent. None for a blocking run. */
  frames: Frame[];
  run: Run;
}

/** Makes one run on a runtime of its own, which touches none of the configuration's models, store or log. */
export async function play(config: CheckedConfig, doubles: Doubles, options: PlayOptions): Promise<Played> {
  const { model, logs, store = memoryStore() } = doubles;
  const runtime = await createRuntime({
    ...config,
    agents: mapValues(config.agents, (agent, name) => withModel(agent, model(name))),
    store,
    log: { ...config.log, write: (entry) => logs.push(entry) },
  });
  try {
    return await drive(runtime, options);
  } finally {
    await runtime.close(0);
  }
}

export function mapValues<From, To>(
  record: Record<string, From>,
  map: (value: From, key: string) => To,
): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value, key)]));
}

function withModel({ tools = {}, models = {}, compaction, ...agent }: AgentConfig, model: Model): AgentConfig {
  return {
    ...agent,
    model,
    models: mapValues(models, (own) => (typeof own === "function" ? () => model : model)),
    compaction: compaction && { ...compaction, model },
    // The tools are the caller's, who may want them for another run, so the runtime must not close them.
    tools: mapValues(tools, (tool) => Object.assign(Object.create(tool), { close: undefined })),
  };
}

/** Makes one run, and answers what it waits for. */
export async function drive(runtime: Runtime, options: PlayOptions & Pick<RunRequest, "threadId">): Promise<Played> {
  const { mode = "stream", tenant = "default", user, role, claims, headers, ...others } = options;
  const { approve, approver, runTool, ...rest } = others;
  const request = parseOptions(RunRequest, { ...rest, input: rest.input ?? "hello" });
  const auth = {
    tenant,
    ...(user && { user }),
    ...(role && { role }),
    ...(claims && { claims }),
    canApprove: role !== "user",
  };
  const streamed = mode === "stream";
  const frames: Frame[] = [];
  const finish = async (handle: RunHandle) => {
    const feed = streamed ? handle.feed() : undefined;
    for (let batch = await feed?.next(); batch; batch = await feed?.next()) frames.push(...batch.frames);
    return handle.result();
  };

  let run = await finish(await runtime.start(request, { auth, streamed, headers: new Headers(headers) }));
  const admin = { tenant, user: approver, canApprove: true };
  for (;;) {
    const answers = await answersFor(run, { approve, runTool });
    if (answers.length === 0) return { frames, run };
    run = await finish(await runtime.answer(run.id, answers, { auth: admin, streamed }));
  }
}

async function answersFor({ approvals, toolRequests }: Run, { approve, runTool }: PlayOptions): Promise<WaitAnswer[]> {
  const answers: WaitAnswer[] = [];
  for (const approval of approve ? approvals : []) {
    const given: unknown = await approve?.(approval);
    // A denial in the form that the client takes would be truthy.
    if ((isRecord(given) ? given.decision : given) === "deny") throw new TypeError("approve must return true or false");
    answers.push({ approvalId: approval.approvalId, decision: given ? "approve" : "deny" });
  }
  for (const request of runTool ? toolRequests : []) {
    try {
      answers.push({ callId: request.callId, output: toJson(await runTool?.(request)) });
    } catch (thrown) {
      answers.push({ callId: request.callId, error: messageOf(thrown) });
    }
  }
  return answers;
}

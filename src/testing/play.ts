import type { Model } from "../models/model.ts";
import type { AgentConfig, CheckedConfig } from "../runtime/config/config.ts";
import type { LogEntry } from "../runtime/process/log.ts";
import type { RunHandle } from "../runtime/readers/handle.ts";
import { createRuntime, type Runtime } from "../runtime/runtime.ts";
import type { Approval, Frame } from "../schema/events.ts";
import { RunRequest } from "../schema/requests.ts";
import type { Run } from "../schema/runs.ts";
import type { Mode } from "../schema/terms.ts";
import { memoryStore } from "../store/memory.ts";
import type { Store } from "../store/store.ts";
import type { Awaitable } from "../util/awaitable.ts";
import { parseOptions } from "../util/mistakes.ts";

export interface PlayOptions extends Partial<Pick<RunRequest, "agent" | "input" | "metadata">> {
  /** The default is `stream`. */
  mode?: Mode;
  /** What hooks see as `ctx.auth.tenant`. The default is `default`. */
  tenant?: string;
  /** What `beforeInbound` sees as `ctx.headers`. */
  headers?: Record<string, string>;
  /** Decides each approval. Without it, the run is left paused. */
  approve?(approval: Approval): Awaitable<boolean>;
}

/** What takes the place of a configuration's own parts. */
export interface Doubles {
  model(agent: string): Model;
  logs: LogEntry[];
  store?: Store;
}

export interface Played {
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
    models: mapValues(models, () => model),
    compaction: compaction && { ...compaction, model },
    // The tools are the caller's, who may want them for another run, so the runtime must not close them.
    tools: mapValues(tools, (tool) => Object.assign(Object.create(tool), { close: undefined })),
  };
}

async function drive(runtime: Runtime, options: PlayOptions): Promise<Played> {
  const { mode = "stream", tenant = "default", headers, approve, input = "hello", ...rest } = options;
  const request = parseOptions(RunRequest, { input, ...rest });
  const caller = { auth: { tenant, canApprove: true }, streamed: mode === "stream" };
  const frames: Frame[] = [];
  const finish = async (handle: RunHandle) => {
    const feed = caller.streamed ? handle.feed() : undefined;
    for (let batch = await feed?.next(); batch; batch = await feed?.next()) frames.push(...batch.frames);
    return handle.result();
  };

  let run = await finish(await runtime.start(request, { ...caller, headers: new Headers(headers) }));
  while (approve && run.approvals.length > 0) {
    const decisions = [];
    for (const approval of run.approvals) {
      const decision = (await approve(approval)) ? ("approve" as const) : ("deny" as const);
      decisions.push({ approvalId: approval.approvalId, decision });
    }
    run = await finish(await runtime.answer(run.id, decisions, caller));
  }
  return { frames, run };
}

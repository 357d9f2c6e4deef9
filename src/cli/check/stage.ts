// Runs a module's real hooks against stand-ins. The search for leaks and the drill are both built on this.

import { format } from "node:util";
import * as z from "zod";
import { isEnforced } from "../../hooks/chain.ts";
import type { Model, ToolSpec } from "../../models/model.ts";
import { agentTool, subAgentOf } from "../../runtime/config/agent-tool.ts";
import type { Agent, Agents } from "../../runtime/config/agents.ts";
import type { CheckedConfig } from "../../runtime/config/config.ts";
import type { LogEntry } from "../../runtime/process/log.ts";
import { Refusal } from "../../schema/errors.ts";
import type { JsonObject } from "../../schema/json.ts";
import type { Mode } from "../../schema/terms.ts";
import { memoryStore } from "../../store/memory/store.ts";
import type { RunRecord, Store } from "../../store/store.ts";
import { mapValues, play } from "../../testing/play.ts";
import { type ScriptedReply, scriptedModel } from "../../testing/scripted-model.ts";
import type { Tool } from "../../tools/tool.ts";
import { forEachConcurrently } from "../../util/pace.ts";
import { type Scene, shellResult } from "./probes.ts";

export const SINKS = ["stream", "response", "store", "log", "provider"] as const;
export type Sink = (typeof SINKS)[number];

/** An extra tool to probe with, for an agent that has none or whose hooks let none of its own run. */
export const SPARE_TOOL: ToolSpec = { name: "stand_in", description: "", parameters: { type: "object" } };

/**
 * An agent to probe. If it has no route, `via` is the chain of tool calls that leads to it from an agent that has one.
 */
export interface Target {
  agent: Agent;
  via: readonly { agent: Agent; tool: string; to: string }[];
}

/**
 * Each agent that has a route, and each internal agent once for every such agent that leads to it, since it inherits
 * that agent's hooks.
 */
export function targetsOf(agents: Agents): Target[] {
  const served = [...agents.values()].filter((agent) => !agent.internal);
  const internal = new Map([...agents].filter(([, agent]) => agent.internal));
  return served.flatMap((root) => reachableFrom(root, internal));
}

/** An agent, and each of `agents` that it can run, by the shortest way. */
export function reachableFrom(root: Agent, agents: Agents): Target[] {
  const targets: Target[] = [{ agent: root, via: [] }];
  for (const { agent, via } of targets) {
    for (const [tool, definition] of agent.tools) {
      const next = agents.get(subAgentOf(definition) ?? "");
      if (!next || targets.some((target) => target.agent === next)) continue;
      targets.push({ agent: next, via: [...via, { agent, tool, to: next.name }] });
    }
  }
  return targets;
}

/** Whether the target's provider is meant to be kept from secrets, by a `mask` of its own or one that it inherits. */
export function isMasked({ agent, via }: Target): boolean {
  return [agent, ...via.map((hop) => hop.agent)].some(({ chain }) =>
    chain.hooks.some((hook) => isEnforced(hook) && hook.aroundModel && hook.findSecrets),
  );
}

export interface Setting {
  config: CheckedConfig;
  target: Target;
  mode: Mode;
  metadata: JsonObject | undefined;
}

interface Attempt {
  /** Everything that reached each sink. */
  seen: Record<Sink, unknown[]>;
  /** Whether the run got far enough for the model or the tool to produce the scene's text. */
  planted: boolean;
  /** Says which hook failed, or that the request was refused. */
  trouble: string | undefined;
}

/** Plays a scene through the real hooks and runtime. The models, the tools, the store and the log are stand-ins. */
export async function attempt({ config, target, mode, metadata }: Setting, scene: Scene): Promise<Attempt> {
  const { agent, via } = target;
  const logs: LogEntry[] = [];
  const result: Attempt = {
    seen: { stream: [], response: [], store: [], log: logs, provider: [] },
    planted: false,
    trouble: undefined,
  };
  const { seen } = result;
  const input = scene.input ?? "hello";

  const run: Tool["run"] = (_, ctx) => {
    result.planted ||= scene.tool !== undefined;
    return scene.tool ? scene.tool(ctx) : shellResult();
  };
  const agents = mapValues(config.agents, (real, name) => {
    const names = [...Object.keys(real.tools ?? {}), SPARE_TOOL.name];
    // The real tool's schema is not used either, since its refinements are the tool's own code.
    const tools: Record<string, Tool> = Object.fromEntries(
      names.map((tool) => [tool, { description: "", input: z.unknown(), parameters: {}, run }]),
    );
    const hop = via.find((step) => step.agent.name === name);
    if (hop) tools[hop.tool] = agentTool({ agent: hop.to, description: "" });
    return { ...real, tools, compaction: undefined };
  });

  function firstReply(name: string): ScriptedReply | undefined {
    const hop = via.find((step) => step.agent.name === name);
    if (hop) return { calls: [{ name: hop.tool, input: { input } }] };
    result.planted ||= scene.tool === undefined;
    return scene.reply;
  }
  const model = (name: string): Model =>
    scriptedModel(({ instructions, messages }, call) => {
      if (name === agent.name) seen.provider.push(instructions, messages);
      return (call === 0 && firstReply(name)) || "Done.";
    });

  try {
    const request = { agent: (via[0]?.agent ?? agent).name, input: via.length > 0 ? "hello" : input, metadata };
    const doubles = { model, logs, store: spyStore(seen.store) };
    const { frames, run: answered } = await play({ ...config, agents }, doubles, {
      ...request,
      mode,
      approve: () => true,
    });
    seen.stream.push(frames);
    seen.response.push(answered);
    result.trouble = hookFailure(seen.store);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    seen.response.push(error.message, error.details);
    result.trouble = `the request was refused (${error.code})`;
  }
  return result;
}

/** A store that records everything written to it, even what is later replaced or is shown by no route. */
export function spyStore(written: unknown[]): Store {
  const store = memoryStore();
  return {
    ...store,
    create(record, parentThreadId) {
      written.push(record);
      return store.create(record, parentThreadId);
    },
    claim(record) {
      written.push(record);
      return store.claim(record);
    },
    write(runId, epoch, change) {
      const frames = change.frames?.lines.map((line) => JSON.parse(line));
      written.push(frames, change.items, change.record);
      return store.write(runId, epoch, change);
    },
  };
}

/** Finds a hook's failure in the stored records, which also have the failures of sub-agents. */
export function hookFailure(written: unknown[]): string | undefined {
  const hook = written.map((entry) => (entry as Partial<RunRecord> | undefined)?.run?.error?.hook).find(Boolean);
  return hook && `hook "${hook}" failed`;
}

/** Runs overlap, because a hook may wait on a program or a service in each of a thousand of them. */
const CONCURRENCY = 16;

/** `items.map(work)`, with a few under way at a time. */
export async function mapConcurrently<T, R>(items: readonly T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  const keep = async ([i, item]: [number, T]) => {
    results[i] = await work(item);
  };
  await forEachConcurrently(items.entries(), keep, CONCURRENCY);
  return results;
}

/**
 * Collects what hooks print during `work`. In a server it would be part of the log, and here it would bury the report.
 */
export async function captureConsole<T>(work: () => Promise<T>): Promise<[T, string[]]> {
  const lines: string[] = [];
  const { log, info, debug, warn, error } = console;
  const keep = (...args: unknown[]) => void lines.push(format(...args));
  Object.assign(console, { log: keep, info: keep, debug: keep, warn: keep, error: keep });
  try {
    return [await work(), lines];
  } finally {
    Object.assign(console, { log, info, debug, warn, error });
  }
}

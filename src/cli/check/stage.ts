import * as z from "zod";
import { isEnforced } from "../../hooks/chain.ts";
import type { Model, ToolSpec } from "../../models/model.ts";
import { agentTool } from "../../runtime/config/agent-tool.ts";
import type { Agent } from "../../runtime/config/agents.ts";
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
import type { Scene } from "./probes.ts";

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

export interface Attempt {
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
    return scene.tool ? scene.tool(ctx) : { exitCode: 0, stdout: "", stderr: "" };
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
    const doubles = { model, logs, store: recording(seen.store) };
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
export function recording(written: unknown[]): Store {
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

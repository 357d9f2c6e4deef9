import type { ModelRequest } from "../models/model.ts";
import { type AgentConfig, type Config, type ConfigSource, readConfig } from "../runtime/config/config.ts";
import type { LogEntry } from "../runtime/process/log.ts";
import { isTerminal, type RunEvent, type TerminalFrame } from "../schema/events.ts";
import type { Item, Run } from "../schema/runs.ts";
import { type PlayOptions, play } from "./play.ts";
import { type Script, scriptedModel } from "./scripted-model.ts";

/** What a startup module exports, or just the parts of one agent, such as `{ hooks, tools }`. */
export type TestConfig = ConfigSource | Omit<AgentConfig, "model">;

export type TestRunOptions = PlayOptions;

export interface TestRunResult {
  /** The events as they were published. A blocking run has none. */
  events: RunEvent[];
  /** The frame that ended the stream. Null for a blocking run. */
  terminal: TerminalFrame | null;
  /** The text deltas, joined. */
  text: string;
  /** The items as they were stored. */
  items: Item[];
  /** As `GET /v1/runs/:id` would answer. */
  run: Run;
  logs: LogEntry[];
  /** What the model was sent. */
  requests: ModelRequest[];
}

/**
 * Makes one run with the configuration's hooks and tools, a model that follows `script`, and no port or database.
 * A run that fails is a result. A request that a server would refuse rejects, with the `code` that it would answer.
 */
export async function testRun(
  config: TestConfig,
  script: Script,
  options: TestRunOptions = {},
): Promise<TestRunResult> {
  const given = await (typeof config === "function" ? config() : config);
  // A budget in dollars refuses a model that has no price.
  const needsPrice = "agents" in given && given.limits?.costPerDay !== undefined;
  const model = scriptedModel(script, needsPrice ? { price: { input: 0, output: 0 } } : {});
  const whole: Config = "agents" in given ? given : { agents: { test: { ...given, model } } };
  const logs: LogEntry[] = [];
  const { frames, run } = await play(await readConfig(whole), { model: () => model, logs }, options);
  const events = frames.filter((frame): frame is RunEvent => !isTerminal(frame));
  return {
    events,
    terminal: frames.findLast(isTerminal) ?? null,
    text: events.map((event) => (event.type === "text.delta" ? event.text : "")).join(""),
    items: run.items,
    run,
    logs,
    requests: model.requests,
  };
}

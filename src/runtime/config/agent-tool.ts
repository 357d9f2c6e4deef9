import * as z from "zod";
import { type AnyTool, type Tool, type ToolContext, tool } from "../../tools/tool.ts";
import { parseOptions } from "../../util/mistakes.ts";

export interface AgentToolOptions {
  /** The name of another agent in the startup module. */
  agent: string;
  description: string;
  /** Replaces `limits.toolMs` for the sub-agent's whole run. */
  timeoutMs?: number;
}

/** On a tool, the agent that it runs. On a tool's context, the means to run one. */
export const SUB_AGENT: unique symbol = Symbol.for("hookline.subAgent");

export interface DelegatingContext extends ToolContext {
  [SUB_AGENT](agent: string, input: string): Promise<string>;
}

const Options = z.lazy(() =>
  z.strictObject({ agent: z.string(), description: z.string(), timeoutMs: z.number().optional() }),
);

/** Runs another agent as a tool, in a thread of its own, and gives its output as published. */
export function agentTool(options: AgentToolOptions): Tool<{ input: string }> {
  const { agent, ...rest } = parseOptions(Options, options, "agentTool()");
  const definition = tool({
    ...rest,
    input: z.object({ input: z.string().min(1).describe("The whole task. The agent sees nothing else.") }),
    run: ({ input }, ctx) => (ctx as DelegatingContext)[SUB_AGENT](agent, input),
  });
  Object.assign(definition.run, { [SUB_AGENT]: agent });
  return Object.assign(definition, { [SUB_AGENT]: agent });
}

export function subAgentOf(candidate: AnyTool): string | undefined {
  return (candidate as { [SUB_AGENT]?: string })[SUB_AGENT];
}

/** Whether a tool does nothing but run a sub-agent. A copy of one with another `run` may do more. */
export function onlyDelegates({ run }: Tool): boolean {
  return SUB_AGENT in run;
}

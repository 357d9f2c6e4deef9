import type { Context } from "hono";
import * as z from "zod";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import { ThreadId } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { unknownName } from "../../util/mistakes.ts";
import { check } from "../body.ts";
import type { Env } from "../env.ts";

// What the protocols' requests have in common: an agent, a history, and perhaps a stored thread.

export const MOST_MESSAGES = 10_000;

const ThreadHeader = z.object({ "x-thread-id": ThreadId.optional() });

export function threadOf(c: Context<Env>): string | undefined {
  return check(ThreadHeader, { "x-thread-id": c.req.header("x-thread-id") })["x-thread-id"];
}

export function requireAgent({ agents }: Runtime, name: string): AgentInfo {
  const agent = agents.find((agent) => agent.name === name);
  if (agent) return agent;
  const names = agents.map((agent) => agent.name);
  throw new Refusal("not_found", unknownName("agent", name, names));
}

/** Whether a call by this name is for the client to run, if the hooks let it through. */
export function isClientTool(agent: AgentInfo | undefined, name: string): boolean {
  const own = agent?.tools.find((tool) => tool.name === name);
  return own ? own.client === true : agent?.accepts?.includes("tools") === true;
}

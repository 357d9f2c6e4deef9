import type { Context } from "hono";
import * as z from "zod";
import type { RunHandle } from "../../runtime/readers/handle.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { Refusal } from "../../schema/errors.ts";
import { type InputMessage, ThreadId } from "../../schema/requests.ts";
import type { AgentInfo } from "../../schema/runs.ts";
import { unknownName } from "../../util/mistakes.ts";
import { check } from "../body.ts";
import type { Env } from "../env.ts";
import { startRun } from "../respond.ts";

// What the protocols' requests have in common: a history that the client holds, of which only the text is taken.

export const MOST_MESSAGES = 10_000;

export const Part = z.object({ type: z.string(), text: z.string().optional() });
type Part = z.infer<typeof Part>;

export const Content = z.union([z.string(), z.array(Part)], "Must be a string, or an array of parts").nullish();

export const ClientTools = z.array(z.unknown()).nullish().describe("Must be empty: an agent has only its own tools.");

export interface ChatMessage {
  role: string;
  content?: z.infer<typeof Content>;
}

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

/** A refusal that names one field, as a failed schema does. */
export function wrongField(path: string, message: string, code: Refusal["code"] = "invalid_request"): Refusal {
  return new Refusal(code, `${path}: ${message}`, { fields: [{ path, message }] });
}

export function refuseClientTools(path: string, tools: object | null | undefined): void {
  if (Object.keys(tools ?? {}).length === 0) return;
  throw wrongField(path, "Client tools are not supported; give the agent its tools on the server", "unsupported");
}

/** Starts a run on a fresh thread from the whole history, or on the `x-thread-id` thread from its last user message. */
export function startChat(
  c: Context<Env>,
  runtime: Runtime,
  agent: string | undefined,
  messages: readonly ChatMessage[],
  streamed: boolean,
): Promise<RunHandle> {
  const threadId = threadOf(c);
  const system: string[] = [];
  const history: InputMessage[] = [];
  for (const [i, { role, content }] of messages.entries()) {
    if (role === "system" || role === "developer") system.push(textOf(content, i));
    else if (role === "user" || role === "assistant") history.push({ role, content: textOf(content, i) });
  }
  const question = history.findLast(({ role }) => role === "user");
  if (!question?.content) throw wrongField("messages", "Must have a user message, the last of them with text");

  const input = threadId === undefined ? history.filter(({ content }) => content !== "") : [question];
  const request = {
    agent,
    input,
    ...(threadId !== undefined && { threadId }),
    ...(system.length > 0 && { metadata: { system: system.join("\n\n") } }),
  };
  return startRun(c, runtime, request, streamed);
}

function textOf(content: ChatMessage["content"], index: number): string {
  if (typeof content === "string") return content;
  const path = `messages[${index}]`;
  const texts = (content ?? []).flatMap(({ type, text }: Part) => {
    if (type === "refusal") return [];
    if (type !== "text") throw wrongField(path, "Files, images and audio are not supported; send text", "unsupported");
    if (text === undefined) throw wrongField(path, "A text part must have text");
    return [text];
  });
  return texts.join("\n");
}

import { decide } from "../../hooks/dispatch.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { ModelMessage } from "../../models/model.ts";
import { jsonText } from "../../schema/json.ts";
import type { Message } from "../../schema/messages.ts";
import type { LiveRun } from "../run/live-run.ts";
import type { Turn } from "../run/state.ts";

export function messagesOf(turns: readonly Turn[]): ModelMessage[] {
  return turns.flatMap((turn) => turn.messages);
}

/** The conversation as hooks see it: without the providers' state. */
export function withoutState(messages: readonly ModelMessage[]): Message[] {
  return messages.map(({ state: _, ...message }) => message);
}

/** What the next model call is sent, after `transformContext`. */
export async function contextForCall(run: LiveRun): Promise<ModelMessage[]> {
  const messages = messagesOf(run.state.turns);
  if (!run.hooks.has("transformContext")) return messages;
  const { value } = await decide(run.hooks.at("transformContext"), withoutState(messages), {
    verdict: verdicts.transformContext,
    apply: (value) => ({ value }),
  });
  const states = new Map(
    messages.flatMap((message) => ("state" in message ? [[identity(message), message.state]] : [])),
  );
  return value.map((message) => {
    const state = states.get(identity(message));
    return state === undefined ? message : { ...message, state };
  });
}

/** What an assistant's message is known by after a hook has had it: its first call, or else its text. */
function identity(message: Message): string | undefined {
  if (message.role !== "assistant") return undefined;
  return message.toolCalls?.[0]?.callId ?? `text:${message.content}`;
}

/** At four characters a token, with a few tokens of framing for each message. */
export function estimateTokens(instructions: string, messages: readonly Message[]): number {
  let characters = instructions.length;
  for (const message of messages) {
    if (message.role === "tool") characters += jsonText(message.output).length;
    else characters += message.content.length + (message.toolCalls ? JSON.stringify(message.toolCalls).length : 0);
  }
  return Math.ceil(characters / 4) + 4 * messages.length;
}

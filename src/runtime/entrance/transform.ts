import { decide } from "../../hooks/dispatch.ts";
import type { Handler } from "../../hooks/handler.ts";
import type { ModelCallContext } from "../../hooks/types.ts";
import * as verdicts from "../../hooks/verdicts.ts";
import type { ModelMessage } from "../../models/model.ts";
import { copy } from "../../schema/json.ts";
import type { Message } from "../../schema/messages.ts";
import { withoutState } from "./history.ts";

/** Passes messages through `transformContext`. Hooks never see the provider's state, which is put back afterwards. */
export async function transformContext(
  handlers: readonly Handler[],
  messages: ModelMessage[],
  purpose: ModelCallContext["purpose"],
): Promise<ModelMessage[]> {
  if (handlers.length === 0) return messages;
  const { value } = await decide(handlers, withoutState(messages), {
    verdict: verdicts.transformContext,
    args: (value, handler) => [copy(value), handler.contextWith({ purpose })],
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

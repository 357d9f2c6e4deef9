import type { Message } from "../../schema/messages.ts";
import type { Item } from "../../schema/runs.ts";
import type { Turn } from "../run/state.ts";

const NO_RESULT = "This call has no recorded result. It may or may not have run.";

/**
 * Turns stored items back into what a model can be sent, and repairs them: a call with no result gets an error,
 * and a result with no call is left out. Otherwise one crash or suppressed event would spoil a thread for good.
 */
export function toTurns(items: readonly Item[]): Turn[] {
  const results = new Map(items.flatMap((item) => (item.type === "tool_result" ? [[callKey(item), item]] : [])));
  const turns: Turn[] = [];
  /** The assistant's turn that the next call would belong to. */
  let open: { runId: string; message: Extract<Message, { content: string }>; messages: Message[] } | undefined;

  const begin = (runId: string, role: "user" | "assistant", content: string) => {
    const message = { role, content };
    const messages = [message];
    turns.push({ messages });
    return { runId, message, messages };
  };

  for (const item of items) {
    if (item.type === "tool_result") open = undefined;
    else if (item.type === "message" && item.text !== "") {
      const turn = begin(item.runId, item.role, item.text);
      open = item.role === "assistant" ? turn : undefined;
    } else if (item.type === "tool_call") {
      const { runId, callId, name, input } = item;
      const { status, output } = results.get(callKey(item)) ?? { status: "error", output: NO_RESULT };
      if (open?.runId !== runId) open = begin(runId, "assistant", "");
      open.message.toolCalls ??= [];
      open.message.toolCalls.push({ callId, name, input });
      open.messages.push({ role: "tool", callId, name, status, output });
    }
  }
  return turns;
}

function callKey({ runId, callId }: { runId: string; callId: string }): string {
  return `${runId} ${callId}`;
}

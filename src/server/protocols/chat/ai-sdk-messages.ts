import type { Runtime } from "../../../runtime/runtime.ts";
import { Refusal } from "../../../schema/errors.ts";
import { type Frame, isTerminal } from "../../../schema/events.ts";
import type { Item, Run } from "../../../schema/runs.ts";
import type { Scope } from "../../../schema/scope.ts";
import { type Part, Reply, type UiMessage } from "./ai-sdk-reply.ts";

// A stored run as `useChat` holds it. Its frames are told again in the same voice, so the two cannot drift apart.

const isInput = ({ id }: Item) => /_in\d+(_\d+)?$/.test(id);

/**
 * A run's input, and then its reply unless it is still running: that is for `…/stream` to send.
 * A run that was stopped before its input had passed the hooks is no part of the conversation.
 */
export async function messagesOf(
  runtime: Runtime,
  scope: Scope,
  run: Run,
  urlOf: (fileId: string) => string,
): Promise<UiMessage[]> {
  const agent = runtime.agents.find(({ name }) => name === run.agent);
  const input = run.items.filter(isInput);
  const question = input.findLast((item) => item.type === "message" && item.role === "user");
  const messages: UiMessage[] = [];
  let earlier: Item[] = [];
  const endEarlier = () => {
    if (!earlier[0]) return;
    const reply = new Reply({ run, agent: undefined });
    reply.tell([...framesOf(earlier), { type: "done", runId: run.id, status: "completed" }]);
    messages.push({ id: earlier[0].id, role: "assistant", parts: reply.message.parts });
    earlier = [];
  };
  for (const item of input) {
    if (item.type !== "message" || item.role !== "user") {
      earlier.push(item);
      continue;
    }
    endEarlier();
    const parts: Part[] = (item.files ?? []).map(({ id, mediaType, name }) => ({
      type: "file",
      mediaType,
      filename: name ?? undefined,
      url: urlOf(id),
    }));
    if (item.text !== "" || parts.length === 0) parts.push({ type: "text", text: item.text });
    messages.push({ id: (item === question && run.messageId) || item.id, role: "user", parts });
  }
  endEarlier();
  if (input.length === 0 || run.status === "running") return messages;

  const reply = new Reply({ run, agent });
  const feed = run.mode === "stream" ? (await runtime.follow(scope, run.id, 0))?.feed : undefined;
  if (!feed) reply.tell([...framesOf(run.items.filter((item) => !isInput(item))), ...lastFrames(run)]);
  try {
    for (let isOver = false; feed && !isOver; ) {
      const batch = await feed.next();
      if (!batch) throw new Refusal("overloaded", "the server is shutting down", { retryAfter: 1 });
      reply.tell(batch.frames);
      isOver = isTerminal(batch.frames.at(-1));
    }
  } finally {
    feed?.close();
  }
  reply.addDecisions(run);
  return [...messages, reply.message];
}

/** For items that no stream carried: those of a blocking run, or of a history that a caller sent. */
function* framesOf(items: readonly Item[]): Generator<Frame> {
  let step = 0;
  for (const [i, item] of items.entries()) {
    const isAfterResults = items[i - 1]?.type === "tool_result" && item.type !== "tool_result";
    if (i === 0 || isAfterResults) yield { type: "step.start", step: ++step };
    if (item.type === "tool_call") yield { ...item, type: "tool.call" };
    else if (item.type === "tool_result") yield { ...item, type: "tool.result" };
    else yield { type: item.type === "message" ? "text.delta" : "reasoning.delta", id: item.id, text: item.text };
  }
}

function* lastFrames(run: Run): Generator<Frame> {
  const { id: runId, status, error, stopReason, output, object, usage, reason } = run;
  for (const approval of run.approvals) yield { type: "approval.request", ...approval };
  for (const request of run.toolRequests) yield { type: "tool.request", ...request };
  if (status === "completed" || status === "blocked") {
    yield { type: "run.complete", runId, status, stopReason: stopReason ?? "end", output, object, usage, reason };
  }
  if (error) yield { type: "error", runId, ...error };
  else if (status !== "running" && status !== "failed") yield { type: "done", runId, status };
}

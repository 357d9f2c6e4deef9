import { Chat, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, isDataUIPart, type UIMessage } from "ai";
import { useEffect, useState } from "react";
import { headers, read, request } from "./session.ts";

export type Message = UIMessage<{ runId: string; status: string }>;

/** A call that the chat did not wait for, and the run in which it awaits approval. Only its outcome has a `status`. */
export interface LaterCall {
  toolCallId?: string;
  runId: string;
  status?: string;
}

export function callsIn(messages: readonly Message[], kind: "pending" | "outcome"): LaterCall[] {
  const type = `data-hookline-${kind}` as const;
  const parts = messages.flatMap(({ parts }) => parts).filter(isDataUIPart);
  return parts.flatMap((part) => (part.type === type ? [{ ...(part.data as LaterCall), toolCallId: part.id }] : []));
}

const api = "/v1/ai-sdk/support";
const POLL_MS = 1000;

/** Older versions of `ai` fail on an approval's reason, so a page gets the reason only if it states its version. */
const chatHeaders = { ...headers, "x-ai-sdk-version": "7.0.187" };

class KeptChat extends Chat<Message> {
  #loads = 0;

  /** Only the latest load counts, and none while a reply is coming in. */
  async load(): Promise<void> {
    const turn = ++this.#loads;
    const messages = await read<Message[]>(`${api}/${this.id}/messages`);
    // The history leaves out a reply that is still running, so the page keeps what it has of that.
    if (messages?.at(-1)?.role === "user" && this.lastMessage?.metadata?.status === "running") return;
    if (messages && turn === this.#loads && this.status === "ready") this.messages = messages;
  }

  /** The reply may have ended before it could be resumed, and then only the history has it. */
  async catchUp(): Promise<void> {
    await this.resumeStream();
    if (this.status === "ready") await this.load();
  }

  /** `stop` only stops reading, as a reload does. */
  async cancel(): Promise<void> {
    await this.stop();
    await request(`${api}/${this.id}/stream`, { method: "DELETE" });
    await this.load();
  }
}

/** `useChat`, on a chat that the server keeps: it loads, resumes, reconnects, follows a supervisor's decision, and really stops. */
export function useKeptChat(id: string, onFinish: () => void) {
  const [chat] = useState(
    () => new KeptChat({ id, onFinish, transport: new DefaultChatTransport({ api, headers: chatHeaders }) }),
  );
  const [isLoaded, setLoaded] = useState(false);
  const helpers = useChat({ chat });

  useEffect(() => {
    void chat.load().then(async () => {
      setLoaded(true);
      if (chat.lastMessage?.role === "user") await chat.catchUp();
    });
    return () => void chat.stop();
  }, [chat]);

  const { runId, status } = helpers.messages.at(-1)?.metadata ?? {};
  const isReading = helpers.status === "submitted" || helpers.status === "streaming";
  const isWaiting = !isReading && (status === "paused" || status === "running");
  // The chat has news once one of these runs is no longer paused: its last, or that of a call which it did not wait for.
  const pending = isReading ? [] : callsIn(helpers.messages, "pending").map((call) => call.runId);
  const watched = [...(isWaiting ? [runId] : []), ...pending].join();
  useEffect(() => {
    if (!watched) return;
    async function check() {
      const runs = await Promise.all(watched.split(",").map((id) => read<{ status: string }>(`/v1/runs/${id}`)));
      const hasMoved = runs.some((run) => run?.status !== "paused") || status === "running";
      if (hasMoved && (chat.status === "ready" || chat.status === "error")) await chat.catchUp();
    }
    // While the server is away a check fails, and the next tries again.
    const timer = setInterval(() => check().catch(() => {}), POLL_MS);
    return () => clearInterval(timer);
  }, [chat, watched, status]);

  // The stream has ended, and its run has not.
  const isReconnecting = isWaiting && status === "running";
  return { ...helpers, isLoaded, isReconnecting, stop: () => chat.cancel() };
}

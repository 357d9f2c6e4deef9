import { Chat, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, type UIMessage } from "ai";
import { useEffect, useState } from "react";
import { headers, read, request } from "./session.ts";

export type Message = UIMessage<{ runId: string; status: string }>;

const api = "/v1/ai-sdk/support";
const POLL_MS = 1000;

class KeptChat extends Chat<Message> {
  #loads = 0;

  /** Only the latest load counts, and none while a reply is coming in. */
  async load(): Promise<void> {
    const turn = ++this.#loads;
    const messages = await read<Message[]>(`${api}/${this.id}/messages`);
    if (messages && turn === this.#loads && this.status === "ready") this.messages = messages;
  }

  /** The reply may have ended before it could be resumed, and then only the history has it. */
  async catchUp(): Promise<void> {
    await this.resumeStream();
    if (this.lastMessage?.metadata?.status !== "running") await this.load();
  }

  /** `stop` only stops reading, as a reload does. */
  async cancel(): Promise<void> {
    await this.stop();
    await request(`${api}/${this.id}/stream`, { method: "DELETE" });
    await this.load();
  }
}

/** `useChat`, on a chat that the server keeps: it loads, resumes, follows a supervisor's decision, and really stops. */
export function useKeptChat(id: string, onFinish: () => void) {
  const [chat] = useState(() => new KeptChat({ id, onFinish, transport: new DefaultChatTransport({ api, headers }) }));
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
  useEffect(() => {
    if (status !== "paused") return;
    const timer = setInterval(async () => {
      const run = await read<{ status: string }>(`/v1/runs/${runId}`);
      if (run?.status !== "paused" && chat.status === "ready") await chat.catchUp();
    }, POLL_MS);
    return () => clearInterval(timer);
  }, [chat, runId, status]);

  return { ...helpers, isLoaded, stop: () => chat.cancel() };
}

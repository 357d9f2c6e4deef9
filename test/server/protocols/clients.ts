import { HttpAgent } from "@ag-ui/client";
import Anthropic from "@anthropic-ai/sdk";
import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import OpenAI from "openai6";

// Each protocol's real client, pointed at the agent `main`.

type Headers = Record<string, string>;

export const openaiClient = (url: string, defaultHeaders: Headers = {}, options: object = {}) =>
  new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", defaultHeaders, ...options });

export const anthropicClient = (url: string, defaultHeaders: Headers = {}, options: object = {}) =>
  new Anthropic({ baseURL: url, apiKey: "none", defaultHeaders, ...options });

/** What `useChat` wraps, with plain state in place of React's. */
export class Chat extends AbstractChat<never> {
  constructor(url: string, headers: Headers = {}, options: object = {}) {
    const state = {
      status: "ready",
      error: undefined,
      messages: [],
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
      snapshot: (value) => structuredClone(value),
    };
    super({ transport: new DefaultChatTransport({ api: `${url}/v1/ai-sdk/main`, headers }), state, ...options });
  }

  get parts() {
    return this.lastMessage?.role === "assistant" ? this.lastMessage.parts : [];
  }

  get calls() {
    return this.parts.filter((part) => part.type.startsWith("tool-"));
  }

  get asked() {
    return this.calls.filter((part) => part.state === "approval-requested").map((part) => part.approval.id);
  }

  get readyToResume() {
    return lastAssistantMessageIsCompleteWithApprovalResponses({ messages: this.messages });
  }
}

/** `run` gives the events of one run. It rejects if the client's own verifier does. */
export function agUiClient(url: string, headers: Headers = {}) {
  const agent = new HttpAgent({ url: `${url}/v1/ag-ui/main`, headers });
  const run = async (parameters: object = {}) => {
    const events = [];
    await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
    return events;
  };
  const say = (content: string, parameters?: object) => {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return run(parameters);
  };
  return { agent, run, say };
}

export const resolved = (interruptId: string, payload: object = { approved: true }) => ({
  interruptId,
  status: "resolved",
  payload,
});

/** What a client made of one question: the answer, everything that it holds, and the error that it raised. */
export interface Outcome {
  text: string;
  seen: string;
  error?: string;
}

const caught = (error: Error): Outcome => ({ text: "", seen: JSON.stringify(error), error: error.message });

const question = (content: string) => ({ model: "main", messages: [{ role: "user" as const, content }] });

/** The same question by every protocol. */
export const CLIENTS: Record<string, (url: string, text: string, headers?: Headers) => Promise<Outcome>> = {
  async "OpenAI, streamed"(url, text, headers) {
    const chunks = [];
    const stream = openaiClient(url, headers, { maxRetries: 0 }).chat.completions.stream(question(text));
    const final = stream.on("chunk", (chunk) => chunks.push(structuredClone(chunk))).finalChatCompletion();
    return final.then(
      ({ choices: [{ message }] }) => ({
        text: message.content ?? "",
        seen: JSON.stringify(chunks),
        error: message.refusal ?? undefined,
      }),
      (error) => ({ ...caught(error), seen: JSON.stringify([chunks, error]) }),
    );
  },
  async "OpenAI, blocking"(url, text, headers) {
    const completion = openaiClient(url, headers, { maxRetries: 0 }).chat.completions.create(question(text));
    return completion.then(
      ({ choices: [{ message }] }) => ({
        text: message.content,
        seen: JSON.stringify(message),
        error: message.refusal ?? undefined,
      }),
      caught,
    );
  },
  async Responses(url, text, headers) {
    const events = [];
    const stream = openaiClient(url, headers, { maxRetries: 0 }).responses.stream({ model: "main", input: text });
    const final = stream.on("event", (event) => events.push(event)).finalResponse();
    return final.then(
      ({ output }) => {
        const parts = output.flatMap(({ content = [] }) => content);
        const error = parts.find(({ type }) => type === "refusal")?.refusal;
        return { text: parts.flatMap(({ text = [] }) => text).join("\n\n"), seen: JSON.stringify(events), error };
      },
      (error) => ({ ...caught(error), seen: JSON.stringify([events, error]) }),
    );
  },
  async Messages(url, text, headers) {
    const events = [];
    const stream = anthropicClient(url, headers, { maxRetries: 0 }).messages.stream({
      ...question(text),
      max_tokens: 99,
    });
    const final = stream.on("streamEvent", (event) => events.push(structuredClone(event))).finalMessage();
    return final.then(
      ({ content, stop_details }) => ({
        text: content.flatMap(({ text = [] }) => text).join("\n\n"),
        seen: JSON.stringify(events),
        error: stop_details?.explanation,
      }),
      (error) => ({ ...caught(error), seen: JSON.stringify([events, error]) }),
    );
  },
  async "AI SDK"(url, text, headers) {
    const chat = new Chat(url, headers);
    await chat.sendMessage({ text });
    const texts = chat.parts.filter((part) => part.type === "text").map((part) => part.text);
    return { text: texts.join("\n\n"), seen: JSON.stringify(chat.parts), error: chat.error?.message };
  },
  async "AG-UI"(url, text, headers) {
    const { agent, say } = agUiClient(url, headers);
    return say(text).then((events) => {
      const texts = agent.messages.filter(({ role, content }) => role === "assistant" && content);
      const { message, outcome, metadata } = events.at(-1);
      const error = outcome?.type === "cancelled" ? metadata.message : message;
      return { text: texts.map(({ content }) => content).join("\n\n"), seen: JSON.stringify(events), error };
    }, caught);
  },
};

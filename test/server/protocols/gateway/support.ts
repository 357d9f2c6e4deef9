import type { AgentConfig, Config } from "hookline";
import type { Script } from "hookline/testing";
import { serveScript } from "../../../support/app.ts";
import { anthropicClient, openaiClient } from "../clients.ts";

export const EVERYTHING = ["instructions", "settings", "model", "tools", "output", "files", "thread"] as const;

export const serveGateway = (script: Script, agent: Partial<AgentConfig> = {}, config: Partial<Config> = {}) =>
  serveScript(script, { accepts: [...EVERYTHING], ...agent }, config);

/** What a client made of one response. `echo` is what it would send back of it. */
export interface Reply {
  id: string;
  text: string;
  reasoning: string;
  calls: { id: string; name: string; input: unknown }[];
  stop: string;
  tokens: [input: number, output: number];
  echo: object[];
}

export interface Wire {
  path: string;
  /** A request with this history and these tools. */
  body(history: object[], tools?: string[]): object;
  result(id: string, output: string | object[]): object;
  /** A result's content: this text, and a file. */
  parts(text: string, mediaType: string, data: string): object[];
  send(url: string, body: object, stream: boolean, headers?: Record<string, string>): Promise<Reply>;
  stops: { calls: string; length: string; blocked: string };
}

export const user = (content: unknown) => ({ role: "user", content });

const parameters = { type: "object" };
const textOf = (parts: object[], type: string, key = "text") =>
  parts.flatMap((part) => (part.type === type ? part[key] : [])).join("\n\n");

/** The three protocols, each through its own SDK, in the same terms. */
export const WIRES: Record<string, Wire> = {
  "chat completions": {
    path: "/v1/chat/completions",
    body: (messages, tools = []) => ({
      model: "main",
      messages,
      tools: tools.map((name) => ({ type: "function", function: { name, parameters } })),
    }),
    result: (tool_call_id, content) => ({ role: "tool", tool_call_id, content }),
    parts: (text, type, data) => [
      { type: "text", text },
      { type: "image_url", image_url: { url: `data:${type};base64,${data}` } },
    ],
    async send(url, body, stream, headers) {
      const { completions } = openaiClient(url, headers).chat;
      const { id, choices, usage } = await (stream
        ? completions.stream({ ...body, stream_options: { include_usage: true } }).finalChatCompletion()
        : completions.create(body));
      const [{ message, finish_reason: stop }] = choices;
      const calls = (message.tool_calls ?? []).map(({ id, function: { name, arguments: text } }) => ({
        id,
        name,
        input: JSON.parse(text),
      }));
      const [text, reasoning] = [message.content ?? "", message.reasoning_content ?? ""];
      return {
        id,
        text,
        reasoning,
        calls,
        stop,
        tokens: [usage.prompt_tokens, usage.completion_tokens],
        echo: [message],
      };
    },
    stops: { calls: "tool_calls", length: "length", blocked: "content_filter" },
  },
  Responses: {
    path: "/v1/responses",
    body: (input, tools = []) => ({
      model: "main",
      input,
      tools: tools.map((name) => ({ type: "function", name, parameters })),
    }),
    result: (call_id, output) => ({ type: "function_call_output", call_id, output }),
    parts: (text, type, data) => [
      { type: "input_text", text },
      { type: "input_image", image_url: `data:${type};base64,${data}` },
    ],
    async send(url, body, stream, headers) {
      const { responses } = openaiClient(url, headers);
      const response = await (stream ? responses.stream(body).finalResponse() : responses.create(body));
      const { id, output, usage, status, incomplete_details } = response;
      const parts = output.flatMap(({ content = [], summary = [] }) => [...content, ...summary]);
      const calls = output
        .filter(({ type }) => type === "function_call")
        .map(({ call_id, name, arguments: text }) => ({ id: call_id, name, input: JSON.parse(text) }));
      const [text, reasoning] = [textOf(parts, "output_text"), textOf(parts, "summary_text")];
      const stop = incomplete_details?.reason ?? status;
      return { id, text, reasoning, calls, stop, tokens: [usage.input_tokens, usage.output_tokens], echo: output };
    },
    stops: { calls: "completed", length: "max_output_tokens", blocked: "content_filter" },
  },
  Messages: {
    path: "/v1/messages",
    body: (messages, tools = []) => ({
      model: "main",
      max_tokens: 100,
      messages,
      tools: tools.map((name) => ({ name, input_schema: parameters })),
    }),
    result: (tool_use_id, content) => user([{ type: "tool_result", tool_use_id, content }]),
    parts: (text, media_type, data) => [
      { type: "text", text },
      { type: "image", source: { type: "base64", media_type, data } },
    ],
    async send(url, body, stream, headers) {
      const { messages } = anthropicClient(url, headers);
      const message = await (stream ? messages.stream(body).finalMessage() : messages.create(body));
      const { id, content, stop_reason: stop, usage } = message;
      const calls = content
        .filter(({ type }) => type === "tool_use")
        .map(({ id, name, input }) => ({ id, name, input }));
      const [text, reasoning] = [textOf(content, "text"), textOf(content, "thinking", "thinking")];
      const tokens = [usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens];
      return { id, text, reasoning, calls, stop, tokens, echo: [{ role: "assistant", content }] };
    },
    stops: { calls: "tool_use", length: "max_tokens", blocked: "refusal" },
  },
};

/** A model's request as one line for each message. */
export const outline = ({ messages }) =>
  messages.map(({ role, content, toolCalls, output }) =>
    [`${role}:`, content ?? output, ...(toolCalls ?? []).map(({ name }) => `${name}()`)].filter(Boolean).join(" "),
  );

import { type AgentConfig, anthropic, type Config, mask, openaiCompatible, openaiResponses, redact } from "hookline";
import { expect, onTestFinished } from "vitest";
import { serve } from "../../../support/app.ts";
import * as mock from "../../../support/provider.ts";
import { startUpstream, type Upstream } from "../../../support/upstream.ts";
import { anthropicClient, openaiClient } from "../clients.ts";

export const ACCEPTS = [
  "instructions",
  "settings",
  "model",
  "tools",
  "output",
  "files",
  "thread",
  "passthrough",
  "hostedTools",
] as const;

export const MODELS = { chat: openaiCompatible, responses: openaiResponses, messages: anthropic };

export const PROTOCOLS = Object.keys(MODELS) as mock.Protocol[];

export const ADDRESS = "ada.lovelace@corp-mail.com";
export const TOKEN = ["ghp", "Zx81Qw7Lm2Vb9Kd4Rt6Yp0Hs3Nc5Jf1Ag8Ue"].join("_");

/** The hooks that `init --gateway` writes. */
export const GUARDS = () => [mask({ files: "pass", spread: "strong" }), redact({ keepSent: true })];

interface Options extends mock.ProviderOptions {
  agent?: Partial<AgentConfig>;
  config?: Partial<Config>;
  /** The protocol of every model. The default is the caller's. */
  upstream?: mock.Protocol;
}

/** The gateway in front of a mock provider, which gives `replies` in turn and then repeats the last. */
export async function servePassthrough(replies: mock.ProviderScript | mock.Json[], options: Options = {}) {
  const script = typeof replies === "function" ? replies : (_, i: number) => replies[Math.min(i, replies.length - 1)];
  const provider = await mock.startProvider(script, options);
  onTestFinished(provider.close);
  return { provider, ...(await serveBefore(provider, options)) };
}

export async function serveBefore(
  provider: Pick<mock.Provider | Upstream, "baseUrl" | "requests">,
  { agent, config, upstream }: Options = {},
) {
  const make = (model: string, protocol: string) =>
    MODELS[upstream ?? protocol]({ model, baseUrl: provider.baseUrl, apiKey: "the-servers-key" });
  const models = { "*": (model, { protocol = "chat" }) => make(model, protocol) };
  const server = await serve({
    ...config,
    agents: { gateway: { model: make("m", "chat"), models, accepts: [...ACCEPTS], ...agent }, ...config?.agents },
  });
  return {
    ...server,
    /** The body of each request that the provider got. */
    sent: () => provider.requests.map(({ body }) => body),
    ask: ask.bind(null, server.url),
  };
}

/** The gateway in front of a provider that answers every request with these frames. */
export async function serveFrames(protocol: mock.Protocol, frames: unknown[], options: Options = {}) {
  const provider = await startUpstream([
    [{ frames: protocol === "chat" ? [...frames, "[DONE]"] : frames }, { end: true }],
  ]);
  onTestFinished(provider.close);
  return {
    ...(await serveBefore(provider, options)),
    askProvider: (body: mock.Json) => ask(new URL(provider.baseUrl).origin, protocol, body),
  };
}

/** Asks through the protocol's own SDK, and gives the response that it put together. */
async function ask(
  url: string,
  protocol: mock.Protocol,
  body: mock.Json,
  stream = true,
  headers: Record<string, string> = {},
): Promise<mock.Json> {
  const [openai, claude] = [openaiClient, anthropicClient].map((client) => client(url, headers, { maxRetries: 0 }));
  if (protocol === "messages")
    return stream ? claude.messages.stream(body).finalMessage() : claude.messages.create(body);
  if (protocol === "chat") {
    const { completions } = openai.chat;
    return stream
      ? completions.stream({ stream_options: { include_usage: true }, ...body }).finalChatCompletion()
      : completions.create(body);
  }
  if (!stream) return openai.responses.create(body);
  const events = await Array.fromAsync(openai.responses.stream(body));
  return (events.at(-1) as mock.Json).response;
}

export const runsOf = async (server) => (await server.get("/v1/runs")).data;

/** A provider's cache holds only while the history in each body, under `key`, begins with all of the one before it. */
export function expectEachBeginsAsTheLast(bodies: mock.Json[], key: string) {
  expect(bodies.length).toBeGreaterThan(1);
  const texts = bodies.map((body) => JSON.stringify(body[key]).slice(0, -1));
  for (const [i, text] of texts.slice(1).entries()) expect(text.slice(0, texts[i].length)).toBe(texts[i]);
}

/** A body without what hookline sets for itself. */
export function unstreamed({ stream: _, stream_options: __, ...body }: mock.Json): mock.Json {
  return body;
}

const parameters = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };

/** The mock derives a reasoning item's id from its words, and refuses two items with one id. */
let thoughts = 0;

/** Each protocol in the same terms. */
export const TERMS = {
  messages: {
    key: "messages",
    body: (messages, more = {}) => ({ model: "m", max_tokens: 999, messages, ...more }),
    tool: (name) => ({ name, description: "d", input_schema: parameters }),
    format: (schema) => ({ output_config: { format: { type: "json_schema", schema } } }),
    says: (text) => mock.message([{ type: "text", text }]),
    calls: (name, input, thought = "Hm.") => mock.message([mock.thinking(thought), mock.toolUse(name, input)]),
    echo: ({ content }) => [{ role: "assistant", content }],
    callsIn: ({ content }) => content.filter(({ type }) => type === "tool_use"),
    result: (id, content) => ({ role: "user", content: [{ type: "tool_result", tool_use_id: id, content }] }),
    textIn: ({ content }) => content.map(({ text = "" }) => text).join(""),
  },
  responses: {
    key: "input",
    body: (input, more = {}) => ({ model: "m", store: false, input, ...more }),
    tool: (name) => ({ type: "function", name, description: "d", parameters }),
    format: (schema) => ({ text: { format: { type: "json_schema", name: "n", schema } } }),
    says: (text) => mock.response([mock.outputMessage(text)]),
    calls: (name, input, thought = `Thought ${++thoughts}.`) =>
      mock.response([mock.reasoning(thought), mock.functionCall(name, input)]),
    echo: ({ output }) => output,
    callsIn: ({ output }) =>
      output
        .filter(({ type }) => type === "function_call")
        .map((call) => ({ id: call.call_id, name: call.name, input: JSON.parse(call.arguments) })),
    result: (call_id, output) => ({ type: "function_call_output", call_id, output }),
    textIn: ({ output }) =>
      output.flatMap(({ type, content }) => (type === "message" ? content.map(({ text }) => text) : [])).join(""),
  },
  chat: {
    key: "messages",
    body: (messages, more = {}) => ({ model: "m", messages, ...more }),
    tool: (name) => ({ type: "function", function: { name, description: "d", parameters } }),
    format: (schema) => ({ response_format: { type: "json_schema", json_schema: { name: "n", schema } } }),
    says: (content) => mock.completion({ content }),
    calls: (name, input) => mock.completion({ content: null, tool_calls: [mock.toolCall(name, input)] }),
    echo: ({ choices: [{ message }] }) => [
      { role: "assistant", content: message.content, tool_calls: message.tool_calls },
    ],
    callsIn: ({ choices: [{ message }] }) =>
      (message.tool_calls ?? []).map(({ id, function: called }) => ({
        id,
        name: called.name,
        input: JSON.parse(called.arguments),
      })),
    result: (tool_call_id, content) => ({ role: "tool", tool_call_id, content }),
    textIn: ({ choices }) => choices[0].message.content ?? "",
  },
};

/** A block of text, as Messages has it. */
export const text = (text: string, more = {}) => ({ type: "text", text, ...more });

export const user = (content: unknown) => ({ role: "user", content });

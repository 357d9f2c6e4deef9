import type { Runtime } from "../../runtime/runtime.ts";
import { lazy } from "../../util/async.ts";
import { findTarget, listModels, readModel, requireAgent } from "../protocols/models.ts";
import { type Route, type RouteContext, type RouteResponse, RUN_HEADERS, route, STARTING } from "../route.ts";

// The protocols of other people's clients. Each parses its own form of request, and encodes the same feed. A server
// loads one only when it is first asked for.

const gateway = lazy(() => import("../protocols/gateway.ts"));
const embeddings = lazy(() => import("../protocols/embeddings.ts"));
const aiSdk = lazy(() => import("../protocols/ai-sdk.ts"));
const agUi = lazy(() => import("../protocols/ag-ui.ts"));

const messagesRequest = async () => (await import("../../dialects/messages/parser.ts")).MessagesRequest;

function agentOfModel(c: RouteContext<string, unknown, { model?: string }>, runtime: Runtime): string {
  return findTarget(runtime, c.req.valid("json").model).agent.name;
}

/** A body that has been checked, as it was sent: zod's copy would lack fields that a provider may be waiting for. */
const asSent = <Body>(c: RouteContext<string, unknown, Body>): Promise<Body> => c.req.json();

/** What the routes have in common that stand in for a provider's. */
const asProvider = (json: RouteResponse["json"], events: RouteResponse["events"]) =>
  ({
    method: "post",
    description:
      "Only the caller's own tool calls are shown. Fields that had no effect are named in `x-hookline-ignored`.",
    headers: ["x-thread-id", "Idempotency-Key"],
    responses: {
      200: {
        description: "The answer or, with `stream`, the protocol's events, which may end with an error.",
        headers: [...RUN_HEADERS, "x-should-retry"],
        json,
        events,
      },
      409: {
        description:
          "- `approval_required`: the run is paused; `details` names it and its approvals.\n- `cancelled`: it was cancelled.",
      },
      500: { description: "- A failure's code: the run failed, other than in its model." },
      502: {
        description: "- `model_error`: the run's model failed.\n- `invalid_output`: its answer did not fit the schema.",
      },
    },
    refusals: STARTING,
  }) satisfies Partial<Route>;

const AGENT = { agent: "The agent's name." };
const CHAT = { ...AGENT, chatId: "The `id` that `useChat` sends. The agent must accept `thread`." };

const UI_STREAM: RouteResponse = {
  description: "Parts, of which the last is `finish` or `error`, and then `[DONE]`.",
  headers: [...RUN_HEADERS, "x-vercel-ai-ui-message-stream"],
  events: "ProtocolEvent",
};

export const PROTOCOL_ROUTES: Route[] = [
  route({
    ...asProvider("ChatCompletion", "ChatCompletionChunk"),
    path: "/v1/chat/completions",
    operationId: "createChatCompletion",
    summary: "Run an agent as an OpenAI chat completion",
    body: async () => (await import("../../dialects/chat/parser.ts")).ChatRequest,
    agentOf: agentOfModel,
    errorForm: "openai",
    handle: async (c, runtime) => (await gateway()).createChatCompletion(c, runtime, await asSent(c)),
  }),
  route({
    ...asProvider("OpenAiResponse", "ProtocolEvent"),
    path: "/v1/responses",
    operationId: "createResponse",
    summary: "Run an agent as an OpenAI response",
    body: async () => (await import("../../dialects/responses/parser.ts")).ResponsesRequest,
    agentOf: agentOfModel,
    errorForm: "openai",
    handle: async (c, runtime) => (await gateway()).createResponse(c, runtime, await asSent(c)),
  }),
  route({
    ...asProvider("AnthropicMessage", "ProtocolEvent"),
    path: "/v1/messages",
    operationId: "createMessage",
    summary: "Run an agent as an Anthropic message",
    body: messagesRequest,
    agentOf: agentOfModel,
    errorForm: "anthropic",
    handle: async (c, runtime) => (await gateway()).createMessage(c, runtime, await asSent(c)),
  }),
  route({
    method: "post",
    path: "/v1/messages/count_tokens",
    operationId: "countMessageTokens",
    summary: "Estimate the tokens of an Anthropic request",
    description: "No model is asked, and the agent's own instructions and tools are not counted.",
    body: messagesRequest,
    agentOf: agentOfModel,
    responses: { 200: { description: "The estimate.", json: "TokenCount" } },
    refusals: [404],
    errorForm: "anthropic",
    handle: async (c, runtime) => (await gateway()).countTokens(c, runtime, c.req.valid("json")),
  }),
  route({
    method: "post",
    path: "/v1/embeddings",
    operationId: "createEmbeddings",
    summary: "Embed texts, through an agent's hooks",
    description: "The agent must accept `passthrough`. Other fields go to the provider, whose refusal is relayed.",
    body: async () => (await embeddings()).EmbeddingsRequest,
    responses: {
      200: { description: "The provider's vectors.", headers: RUN_HEADERS, json: "Embeddings" },
      502: { description: "- `model_error`: the model failed, or the provider refused the server's key." },
    },
    refusals: [404, 409, 429],
    errorForm: "openai",
    handle: async (c, runtime) => (await embeddings()).createEmbeddings(c, runtime, c.req.valid("json")),
  }),
  route({
    method: "get",
    path: "/v1/models",
    operationId: "listModels",
    summary: "List what a protocol's `model` may be",
    description: "With an `anthropic-version` header, the answer and its errors are in Anthropic's form.",
    responses: { 200: { description: "The agents, and the keys of their `models`.", json: "ModelList" } },
    errorForm: "either",
    handle: listModels,
  }),
  route({
    method: "get",
    path: "/v1/models/:id",
    operationId: "getModel",
    summary: "Read an agent, or a key of its `models`, as a model",
    params: { id: "An agent's name, or a name that its `models` has." },
    responses: { 200: { description: "The model.", json: "Model" } },
    errorForm: "either",
    handle: (c, runtime) => readModel(c, runtime, c.req.param("id")),
  }),
  route({
    method: "post",
    path: "/v1/ai-sdk/:agent",
    operationId: "streamUiMessage",
    summary: "Run an agent as an AI SDK UI message stream",
    description: "If a message answers approvals or client tools, their run goes on. Otherwise a new one starts.",
    params: AGENT,
    headers: ["x-thread-id", "Idempotency-Key", "x-ai-sdk-version"],
    guard: (c, runtime) => requireAgent(runtime, c.req.param("agent")),
    body: async () => (await import("../../dialects/ai-sdk/parser.ts")).UiChatRequest,
    agentOf: (c) => c.req.param("agent"),
    responses: { 200: UI_STREAM },
    refusals: STARTING,
    handle: async (c, runtime) => (await aiSdk()).chat(c, runtime, c.req.param("agent"), c.req.valid("json")),
  }),
  route({
    method: "get",
    path: "/v1/ai-sdk/:agent/:chatId/messages",
    operationId: "listUiMessages",
    summary: "Read a chat's history",
    description: "A reply that is still running is left out: the stream has it.",
    params: CHAT,
    responses: { 200: { description: "The messages, oldest first.", json: "UiMessages" } },
    refusals: [400],
    handle: async (c, runtime) => (await aiSdk()).readStoredChat(c, runtime),
  }),
  route({
    method: "get",
    path: "/v1/ai-sdk/:agent/:chatId/stream",
    operationId: "resumeUiMessage",
    summary: "Follow a chat's reply from its start",
    params: CHAT,
    headers: ["x-ai-sdk-version"],
    responses: { 200: UI_STREAM, 204: { description: "There is no reply to replay." } },
    refusals: [400],
    handle: async (c, runtime) => (await aiSdk()).resumeStream(c, runtime),
  }),
  route({
    method: "delete",
    path: "/v1/ai-sdk/:agent/:chatId/stream",
    operationId: "stopUiMessage",
    summary: "Cancel a chat's unfinished run",
    params: CHAT,
    responses: { 204: { description: "The run is cancelled, or there was none." } },
    refusals: [400],
    handle: async (c, runtime) => (await aiSdk()).stopStream(c, runtime),
  }),
  route({
    method: "post",
    path: "/v1/ag-ui/:agent",
    operationId: "streamAgUiRun",
    summary: "Run an agent over AG-UI",
    description: "With `resume` or the results of client tools, the paused run goes on. Otherwise a new one starts.",
    params: AGENT,
    headers: ["x-thread-id", "Idempotency-Key"],
    guard: (c, runtime) => requireAgent(runtime, c.req.param("agent")),
    body: async () => (await import("../../dialects/ag-ui/parser.ts")).AgUiRequest,
    agentOf: (c) => c.req.param("agent"),
    responses: {
      200: {
        description:
          "Events, ending with `RUN_FINISHED` or `RUN_ERROR`. A resume that does not fit gets only the latter.",
        headers: RUN_HEADERS,
        events: "ProtocolEvent",
      },
    },
    refusals: STARTING,
    handle: async (c, runtime) => (await agUi()).runAgent(c, runtime, c.req.param("agent"), c.req.valid("json")),
  }),
];

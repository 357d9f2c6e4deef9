import {
  body,
  events,
  headers,
  json,
  KEYED,
  meaningOf,
  parameters,
  RUN_HEADERS,
  refusals,
  retryHeaders,
  STARTING,
} from "./parts.ts";
import type { SchemaName } from "./schemas.ts";

const tags = ["Protocols"];

/** How a blocking run can end without an answer. */
const RUN_ERRORS: Partial<Record<number, string>> = {
  409: "- `approval_required`: the run is paused; `details` names it and its approvals.\n- `cancelled`: it was cancelled.",
  500: "- A failure's code: the run failed, other than in its model.",
  502: "- `model_error`: the run's model failed.\n- `invalid_output`: its answer did not fit the schema.",
};

const errors = (form: SchemaName, ...statuses: number[]) =>
  Object.fromEntries(
    statuses.map((status) => [
      status,
      {
        description: [meaningOf(status), RUN_ERRORS[status]].filter(Boolean).join("\n"),
        headers: { ...headers("x-should-retry"), ...retryHeaders(status) },
        content: json(form),
      },
    ]),
  );

const FIELDS =
  "Only the caller's own tool calls are shown. Known fields that had no effect are named in the response header `x-hookline-ignored`.";

interface Forms {
  request: SchemaName;
  answer: SchemaName;
  event: SchemaName;
  error: SchemaName;
}

const runRoute = (operationId: string, summary: string, { request, answer, event, error }: Forms) => ({
  post: {
    operationId,
    tags,
    summary,
    description: FIELDS,
    parameters: parameters("OnThread", "IdempotencyKey"),
    requestBody: body(request),
    responses: {
      200: {
        description: "The answer or, with `stream`, the protocol's events, which may end with an error.",
        headers: { ...RUN_HEADERS, ...headers("x-should-retry") },
        content: { ...json(answer), ...events(event) },
      },
      ...errors(error, ...STARTING, 502),
    },
  },
});

export const PROTOCOL_PATHS: object = {
  "/v1/chat/completions": runRoute("createChatCompletion", "Run an agent as an OpenAI chat completion", {
    request: "ChatCompletionRequest",
    answer: "ChatCompletion",
    event: "ChatCompletionChunk",
    error: "OpenAiError",
  }),
  "/v1/responses": runRoute("createResponse", "Run an agent as an OpenAI response", {
    request: "ResponsesRequest",
    answer: "OpenAiResponse",
    event: "ProtocolEvent",
    error: "OpenAiError",
  }),
  "/v1/messages": runRoute("createMessage", "Run an agent as an Anthropic message", {
    request: "MessagesRequest",
    answer: "AnthropicMessage",
    event: "ProtocolEvent",
    error: "AnthropicError",
  }),
  "/v1/messages/count_tokens": {
    post: {
      operationId: "countMessageTokens",
      tags,
      summary: "Estimate the tokens of an Anthropic request",
      description: "No model is asked, and the agent's own instructions and tools are not counted.",
      requestBody: body("MessagesRequest"),
      responses: {
        200: { description: "The estimate.", content: json("TokenCount") },
        ...errors("AnthropicError", ...KEYED, 400, 404, 413),
      },
    },
  },
  "/v1/models": {
    get: {
      operationId: "listModels",
      tags,
      summary: "List what a protocol's `model` may be",
      description: "With an `anthropic-version` header, the answer and its errors are in Anthropic's form.",
      responses: {
        200: { description: "The agents, and the keys of their `models`.", content: json("ModelList") },
        ...errors("OpenAiError", ...KEYED),
      },
    },
  },
  "/v1/models/{id}": {
    get: {
      operationId: "getModel",
      tags,
      summary: "Read an agent, or a key of its `models`, as a model",
      parameters: parameters("Model"),
      responses: {
        200: { description: "The model.", content: json("Model") },
        ...errors("OpenAiError", ...KEYED, 404),
      },
    },
  },
};

const UI_STREAM = {
  description: "Parts, of which the last is `finish` or `error`, and then `[DONE]`.",
  headers: { ...RUN_HEADERS, ...headers("x-vercel-ai-ui-message-stream") },
  content: events("ProtocolEvent"),
};

/** An operation on a chat that the server stores. An agent that does not accept `thread` refuses it. */
const storedChat = (operation: object, responses: object) => ({
  ...operation,
  tags,
  parameters: parameters("Agent", "ChatId"),
  responses: { ...responses, ...refusals(...KEYED, 400, 404) },
});

export const CHAT_PATHS: object = {
  "/v1/ai-sdk/{agent}": {
    post: {
      operationId: "streamUiMessage",
      tags,
      summary: "Run an agent as an AI SDK UI message stream",
      description: "If a message answers approvals or client tools, their run goes on. Otherwise a new one starts.",
      parameters: parameters("Agent", "OnThread", "IdempotencyKey"),
      requestBody: body("UiChatRequest"),
      responses: {
        200: UI_STREAM,
        ...refusals(...STARTING),
      },
    },
  },
  "/v1/ai-sdk/{agent}/{chatId}/messages": {
    get: storedChat(
      {
        operationId: "listUiMessages",
        summary: "Read a chat's history",
        description: "A reply that is still running is left out: the stream has it.",
      },
      { 200: { description: "The messages, oldest first.", content: json("UiMessages") } },
    ),
  },
  "/v1/ai-sdk/{agent}/{chatId}/stream": {
    get: storedChat(
      { operationId: "resumeUiMessage", summary: "Follow a chat's reply from its start" },
      { 200: UI_STREAM, 204: { description: "No run is running, or waits for the page to run a call." } },
    ),
    delete: storedChat(
      { operationId: "stopUiMessage", summary: "Cancel a chat's unfinished run" },
      { 204: { description: "The run is cancelled, or there was none." } },
    ),
  },
  "/v1/ag-ui/{agent}": {
    post: {
      operationId: "streamAgUiRun",
      tags,
      summary: "Run an agent over AG-UI",
      description: "With `resume` or the results of client tools, the paused run goes on. Otherwise a new one starts.",
      parameters: parameters("Agent", "OnThread", "IdempotencyKey"),
      requestBody: body("AgUiRequest"),
      responses: {
        200: {
          description:
            "Events, ending with `RUN_FINISHED` or `RUN_ERROR`. A resume that does not fit gets only the latter.",
          headers: RUN_HEADERS,
          content: events("ProtocolEvent"),
        },
        ...refusals(...STARTING),
      },
    },
  },
};

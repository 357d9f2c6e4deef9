import {
  body,
  events,
  headers,
  json,
  KEYED,
  meaningOf,
  parameters,
  RUN_HEADERS,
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

const running = (operationId: string, summary: string, { request, answer, event, error }: Forms) => ({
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
  "/v1/chat/completions": running("createChatCompletion", "Run an agent as an OpenAI chat completion", {
    request: "ChatCompletionRequest",
    answer: "ChatCompletion",
    event: "ChatCompletionChunk",
    error: "OpenAiError",
  }),
  "/v1/responses": running("createResponse", "Run an agent as an OpenAI response", {
    request: "ResponsesRequest",
    answer: "OpenAiResponse",
    event: "ProtocolEvent",
    error: "OpenAiError",
  }),
  "/v1/messages": running("createMessage", "Run an agent as an Anthropic message", {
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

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

const tags = ["Protocols"];

/** How a blocking completion can end without an answer. */
const RUN_ERRORS: Partial<Record<number, string>> = {
  409: "- `approval_required`: the run is paused; `details` names it and its approvals.\n- `cancelled`: it was cancelled.",
  500: "- A failure's code: the run failed, other than in its model.",
  502: "- `model_error`: the run's model failed.",
};

const openAiErrors = (...statuses: number[]) =>
  Object.fromEntries(
    statuses.map((status) => [
      status,
      {
        description: [meaningOf(status), RUN_ERRORS[status]].filter(Boolean).join("\n"),
        headers: { ...headers("x-should-retry"), ...retryHeaders(status) },
        content: json("OpenAiError"),
      },
    ]),
  );

export const PROTOCOL_PATHS: object = {
  "/v1/chat/completions": {
    post: {
      operationId: "createChatCompletion",
      tags,
      summary: "Run an agent as an OpenAI chat completion",
      description: "The agent's tool calls are not shown. Keys that are not listed are ignored.",
      parameters: parameters("OnThread", "IdempotencyKey"),
      requestBody: body("ChatCompletionRequest"),
      responses: {
        200: {
          description: "The completion or, with `stream`, chunks that end with `[DONE]` or with an error.",
          headers: { ...RUN_HEADERS, ...headers("x-should-retry") },
          content: { ...json("ChatCompletion"), ...events("ChatCompletionChunk") },
        },
        ...openAiErrors(...STARTING, 502),
      },
    },
  },
  "/v1/models": {
    get: {
      operationId: "listModels",
      tags,
      summary: "List the agents as OpenAI models",
      responses: { 200: { description: "The agents.", content: json("ModelList") }, ...refusals(...KEYED) },
    },
  },
  "/v1/models/{id}": {
    get: {
      operationId: "getModel",
      tags,
      summary: "Read an agent as an OpenAI model",
      parameters: parameters("Model"),
      responses: {
        200: { description: "The agent.", content: json("Model") },
        ...refusals(...KEYED),
        ...openAiErrors(404),
      },
    },
  },
};

import { body, events, headers, parameters, RUN_HEADERS, refusals, STARTING } from "./parts.ts";

const tags = ["Protocols"];

export const CHAT_PATHS: object = {
  "/v1/ai-sdk/{agent}": {
    post: {
      operationId: "streamUiMessage",
      tags,
      summary: "Run an agent as an AI SDK UI message stream",
      description: "If the last message answers approvals, their run goes on. Otherwise a new one starts.",
      parameters: parameters("Agent", "OnThread", "IdempotencyKey"),
      requestBody: body("UiChatRequest"),
      responses: {
        200: {
          description: "Parts, of which the last is `finish` or `error`, and then `[DONE]`.",
          headers: { ...RUN_HEADERS, ...headers("x-vercel-ai-ui-message-stream") },
          content: events("ProtocolEvent"),
        },
        ...refusals(...STARTING),
      },
    },
  },
  "/v1/ag-ui/{agent}": {
    post: {
      operationId: "streamAgUiRun",
      tags,
      summary: "Run an agent over AG-UI",
      description: "With `resume`, the paused run goes on. Otherwise a new one starts.",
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

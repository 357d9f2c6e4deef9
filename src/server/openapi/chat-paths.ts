import { body, events, headers, json, KEYED, parameters, RUN_HEADERS, refusals, STARTING } from "./parts.ts";

const tags = ["Protocols"];

const UI_STREAM = {
  description: "Parts, of which the last is `finish` or `error`, and then `[DONE]`.",
  headers: { ...RUN_HEADERS, ...headers("x-vercel-ai-ui-message-stream") },
  content: events("ProtocolEvent"),
};

/** The routes of a chat that the server keeps. An agent that does not accept `thread` refuses them. */
const kept = (operation: object, responses: object) => ({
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
    get: kept(
      {
        operationId: "listUiMessages",
        summary: "Read a chat's history",
        description: "A reply that is still running is left out: the stream has it.",
      },
      { 200: { description: "The messages, oldest first.", content: json("UiMessages") } },
    ),
  },
  "/v1/ai-sdk/{agent}/{chatId}/stream": {
    get: kept(
      { operationId: "resumeUiMessage", summary: "Follow a chat's reply from its start" },
      { 200: UI_STREAM, 204: { description: "No run is running, or waits for the page to run a call." } },
    ),
    delete: kept(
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

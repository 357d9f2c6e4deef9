import { body, events, json, KEYED, meaningOf, parameters, plain, RUN_HEADERS, refusals, STARTING } from "./parts.ts";
import { type SchemaName, schemaRef } from "./schemas.ts";

const FRAMES = `Server-sent events. Each has an integer \`id\` that rises within the run, an \`event\` that is its type, and \
one line of JSON:

\`\`\`
id: 4
event: text.delta
data: {"type":"text.delta","id":"b1","text":"Hello"}
\`\`\`

Hooks may rewrite or suppress any event. Exactly one terminal frame, \`done\` or \`error\`, ends the stream: without it \
the stream was cut. A \`: ping\` comment is sent after 5 s of silence.`;

const stream = { description: FRAMES, headers: RUN_HEADERS, content: events("Frame") };

const FAILED_RUN = {
  500: {
    description: `A blocking run failed, other than in its model. Or, with no \`run\`:\n${meaningOf(500)}`,
    content: { "application/json": { schema: { anyOf: [schemaRef("FailedRun"), schemaRef("ErrorResponse")] } } },
  },
  502: {
    description: "A blocking run's model failed, or its answer did not fit.",
    headers: RUN_HEADERS,
    content: json("FailedRun"),
  },
};

/** The responses of the routes that resume a paused run. */
const RESUMED = {
  200: {
    description: "The run when it next ends or pauses or, with `Accept: text/event-stream`, the rest of its frames.",
    headers: RUN_HEADERS,
    content: { ...json("Run"), ...events("Frame") },
  },
  ...refusals(...KEYED, 400, 404, 409, 413),
  ...FAILED_RUN,
};

const answers = (description: string, name: SchemaName) => ({ 200: { description, content: json(name) } });

/** A route that needs no key and holds no run data. */
const publicRoute = (operationId: string, summary: string, content: object, more?: object) => ({
  get: {
    operationId,
    tags: ["Server"],
    summary,
    security: [],
    responses: { 200: { description: `${summary}.`, content }, ...refusals(403), ...more },
  },
});

const consoleFile = (operationId: string, summary: string, type: string) =>
  publicRoute(operationId, summary, plain(type), {
    ...refusals(404),
    503: { description: "The console has not been built.", content: plain("text/plain") },
  });

export const PATHS: object = {
  "/v1/runs": {
    post: {
      operationId: "createRun",
      tags: ["Runs"],
      summary: "Run an agent and wait",
      parameters: parameters("IdempotencyKey"),
      requestBody: body("RunRequest"),
      responses: {
        200: { description: "The run has ended or paused.", headers: RUN_HEADERS, content: json("Run") },
        202: { description: "A `background` run has started.", headers: RUN_HEADERS, content: json("Run") },
        ...refusals(...STARTING),
        ...FAILED_RUN,
      },
    },
    get: {
      operationId: "listRuns",
      tags: ["Runs"],
      summary: "List runs",
      parameters: parameters("OfThread", "OfAgent", "OfStatus", "OfUser", "Limit", "Cursor"),
      responses: { ...answers("Runs, newest first.", "RunPage"), ...refusals(...KEYED, 400) },
    },
  },
  "/v1/runs/stream": {
    post: {
      operationId: "streamRun",
      tags: ["Runs"],
      summary: "Run an agent and stream its events",
      parameters: parameters("IdempotencyKey"),
      requestBody: body("RunRequest"),
      responses: { 200: stream, ...refusals(...STARTING) },
    },
  },
  "/v1/runs/{id}": {
    get: {
      operationId: "getRun",
      tags: ["Runs"],
      summary: "Read a run",
      parameters: parameters("RunId"),
      responses: { ...answers("The run.", "Run"), ...refusals(...KEYED, 404) },
    },
  },
  "/v1/runs/{id}/trace": {
    get: {
      operationId: "getTrace",
      tags: ["Runs"],
      summary: "See what a run's hooks did, and where its time went",
      parameters: parameters("RunId"),
      responses: { ...answers("The trace so far.", "Trace"), ...refusals(...KEYED, 404) },
    },
  },
  "/v1/runs/{id}/events": {
    get: {
      operationId: "followRun",
      tags: ["Runs"],
      summary: "Replay and follow a run's events",
      description: "Hooks are not run again. Asked from after a `paused` frame, it waits for the run to go on.",
      parameters: parameters("RunId", "After", "LastEventId"),
      responses: {
        200: stream,
        204: { description: "The run has ended, and no frame is left." },
        ...refusals(...KEYED, 400, 404, 409),
      },
    },
  },
  "/v1/runs/{id}/cancel": {
    post: {
      operationId: "cancelRun",
      tags: ["Runs"],
      summary: "Cancel a run",
      description: "A run that has already ended is left as it is.",
      parameters: parameters("RunId"),
      responses: { ...answers("The run.", "Run"), ...refusals(...KEYED, 404) },
    },
  },
  "/v1/runs/{id}/approvals/{approvalId}": {
    post: {
      operationId: "decideApproval",
      tags: ["Runs"],
      summary: "Approve or deny a call",
      description: "The run goes on once nothing else waits. Leaving does not stop it.",
      parameters: parameters("RunId", "ApprovalId"),
      requestBody: body("Decision"),
      responses: RESUMED,
    },
  },
  "/v1/runs/{id}/results": {
    post: {
      operationId: "sendResults",
      tags: ["Runs"],
      summary: "Give the results of calls that the client ran",
      description: "All are taken or none. The run goes on once nothing else waits.",
      parameters: parameters("RunId"),
      requestBody: body("Results"),
      responses: RESUMED,
    },
  },
  "/v1/threads": {
    get: {
      operationId: "listThreads",
      tags: ["Threads"],
      summary: "List threads",
      parameters: parameters("OfUser", "Limit", "Cursor"),
      responses: { ...answers("Threads.", "ThreadPage"), ...refusals(...KEYED, 400) },
    },
  },
  "/v1/threads/{id}": {
    get: {
      operationId: "getThread",
      tags: ["Threads"],
      summary: "Read a thread's title and owner",
      parameters: parameters("ThreadId"),
      responses: { ...answers("The thread.", "Thread"), ...refusals(...KEYED, 404) },
    },
    patch: {
      operationId: "renameThread",
      tags: ["Threads"],
      summary: "Set a thread's title",
      parameters: parameters("ThreadId"),
      requestBody: body("Rename"),
      responses: { ...answers("The thread.", "Thread"), ...refusals(...KEYED, 400, 404, 413) },
    },
    delete: {
      operationId: "deleteThread",
      tags: ["Threads"],
      summary: "Delete a thread, with its runs, items and frames",
      description: "A paused run is cancelled first. A running one makes this `thread_busy`.",
      parameters: parameters("ThreadId"),
      responses: { 204: { description: "It is deleted." }, ...refusals(...KEYED, 404, 409) },
    },
  },
  "/v1/threads/{id}/items": {
    get: {
      operationId: "listItems",
      tags: ["Threads"],
      summary: "Read a thread's history",
      parameters: parameters("ThreadId", "Limit", "ItemCursor"),
      responses: { ...answers("Items, oldest first.", "ItemPage"), ...refusals(...KEYED, 400, 404) },
    },
  },
  "/v1/files/{id}": {
    get: {
      operationId: "getFile",
      tags: ["Threads"],
      summary: "Download a file of a thread",
      parameters: parameters("FileId"),
      responses: {
        200: { description: "The file as an attachment. Text is as the filters left it.", content: plain("*/*") },
        ...refusals(...KEYED, 404),
      },
    },
  },
  "/v1/me": {
    get: {
      operationId: "getMe",
      tags: ["People"],
      summary: "Read the caller's identity",
      responses: { ...answers("Who the credentials name.", "Me"), ...refusals(...KEYED) },
    },
  },
  "/v1/usage": {
    get: {
      operationId: "getUsage",
      tags: ["People"],
      summary: "Add up runs and tokens",
      parameters: parameters("By", "From", "To", "OfUser"),
      responses: { ...answers("What the caller may see, in order of key.", "UsageReport"), ...refusals(...KEYED, 400) },
    },
  },
  "/v1/users/{user}": {
    delete: {
      operationId: "eraseUser",
      tags: ["People"],
      summary: "Erase a user's threads",
      description: "Unfinished runs are cancelled. The tenant's totals stay, without the user's name.",
      parameters: parameters("User"),
      responses: { 204: { description: "They are erased." }, ...refusals(...KEYED, 404) },
    },
  },
  "/v1/users/{user}/export": {
    get: {
      operationId: "exportUser",
      tags: ["People"],
      summary: "Export a user's threads, runs, files and usage",
      parameters: parameters("User"),
      responses: {
        200: {
          description:
            "Lines of `{ type, [type]: … }`: `thread`, `run`, `file`, `usage`, and `error` if it was cut short.",
          content: plain("application/x-ndjson"),
        },
        ...refusals(...KEYED, 404),
      },
    },
  },
  "/v1/agents": {
    get: {
      operationId: "listAgents",
      tags: ["Server"],
      summary: "List the agents, with their tools and hooks",
      parameters: parameters("Internal"),
      responses: { ...answers("Every agent that has routes.", "AgentPage"), ...refusals(...KEYED, 400) },
    },
  },
  "/metrics": {
    get: {
      operationId: "getMetrics",
      tags: ["Server"],
      summary: "Read this process's metrics",
      responses: {
        200: { description: "Prometheus's text format.", content: plain("text/plain") },
        ...refusals(...KEYED),
      },
    },
  },
  "/healthz": publicRoute("getHealth", "Whether the server takes runs", json("Health"), refusals(503)),
  "/readyz": publicRoute("getReadiness", "Whether the store can be written", json("Health"), refusals(503)),
  "/openapi.yaml": publicRoute("getOpenApiYaml", "This document, as YAML", plain("application/yaml")),
  "/openapi.json": publicRoute("getOpenApiJson", "This document, as JSON", {
    "application/json": { schema: { type: "object" } },
  }),
  "/console": consoleFile("getConsole", "The web console", "text/html"),
  "/console/console.js": consoleFile("getConsoleScript", "The console's script", "text/javascript"),
  "/console/console.css": consoleFile("getConsoleStyles", "The console's styles", "text/css"),
  "/console/icon.svg": consoleFile("getConsoleIcon", "The console's icon", "image/svg+xml"),
};

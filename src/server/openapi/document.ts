import { stringify } from "yaml";
import { HEADERS, PARAMETERS, REFUSALS } from "./parts.ts";
import { PATHS } from "./paths.ts";
import { CHAT_PATHS, PROTOCOL_PATHS } from "./protocol-paths.ts";
import { componentSchemas } from "./schemas.ts";

const DESCRIPTION = `Runs LLM agents. Nothing that a model or a tool produces reaches a client unless it passed the hooks.

A body is read as JSON whatever its content type. The API grows by addition, so clients must tolerate new event types, \
item types, fields and enum values.`;

const TAGS = [
  { name: "Runs", description: "Start, follow, approve and cancel runs." },
  { name: "Threads", description: "Conversations, as they were published." },
  { name: "People", description: "Who is calling, what they have spent, and their data." },
  { name: "Protocols", description: "The same runs, for existing chat clients." },
  { name: "Server", description: "What the server serves, and how it is doing." },
];

/** The OpenAPI document, in both of its notations. */
export function writeDocument(): { json: string; yaml: string } {
  const json = JSON.stringify({
    openapi: "3.1.0",
    info: { title: "hookline", version: "1", description: DESCRIPTION, license: { name: "MIT", identifier: "MIT" } },
    servers: [
      { url: ".", description: "Wherever this document is served." },
      { url: "http://localhost:8787", description: "The default of `hookline serve`." },
    ],
    security: [{ apiKey: [] }, {}],
    tags: TAGS,
    paths: { ...PATHS, ...PROTOCOL_PATHS, ...CHAT_PATHS },
    components: {
      securitySchemes: {
        apiKey: {
          type: "http",
          scheme: "bearer",
          description: "Needed if the server has `auth`. It names the tenant, and perhaps a user and a role.",
        },
      },
      parameters: PARAMETERS,
      headers: HEADERS,
      responses: REFUSALS,
      schemas: componentSchemas(),
    },
  });
  const commentBefore = "# Written by `npm run openapi`, from src/schema and src/server/openapi.\n";
  return { json, yaml: commentBefore + stringify(JSON.parse(json), { lineWidth: 120 }) };
}

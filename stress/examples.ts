import type { Run } from "../src/schema/runs.ts";
import type { Route } from "../test/property/case.ts";
import { PROTOCOLS, type Said } from "../test/property/routes.ts";

// Good bodies for the bad requests to start from. Those of the OpenAPI document use few of the fields.

const HISTORY: Said[] = [
  { role: "user", content: "Where am I?" },
  { role: "assistant", content: "", calls: [{ callId: "old", name: "locate", input: {}, output: "Paris" }] },
  { role: "user", content: "What is this?", file: { name: "a.txt", data: "aGVsbG8=" } },
];

const schema = { type: ["object", "string"], properties: { a: { type: "string", pattern: "^a+$" } } };
const options = { instructions: "Be brief.", settings: { temperature: 1, stopSequences: ["x"] }, metadata: { a: 1 } };

/** For each route that starts a run, a part of its path and the fields that it has besides a history and tools. */
const FIELDS: Record<Route, [path: RegExp, fields: object]> = {
  native: [/runs(\/stream)?$/, { ...options, model: "fast", toolChoice: "auto", output: { schema }, threadId: "t" }],
  chat: [
    /completions/,
    { max_tokens: 9, stop: "x", response_format: { type: "json_schema", json_schema: { schema } } },
  ],
  responses: [/responses/, { instructions: "Be brief.", text: { format: { type: "json_schema", schema } } }],
  messages: [/v1\/messages/, { system: "Be brief.", max_tokens: 9, tool_choice: { type: "auto" } }],
  "ai-sdk": [/ai-sdk/, { ...options, id: "chat", trigger: "regenerate-message", messageId: "m2" }],
  "ag-ui": [/ag-ui/, { threadId: "chat", runId: "r", forwardedProps: options }],
};

/** `run` is paused for an approval. */
export function examplesFor(path: string, run: Run): object[] {
  const [route, [, fields] = []] = Object.entries(FIELDS).find(([, [pattern]]) => pattern.test(path)) ?? [];
  if (!route) return [];
  const bodies = [true, false].map((stream) => ({ ...PROTOCOLS[route].body(HISTORY, stream), ...fields }));

  const id = run.approvals[0]?.approvalId ?? "";
  const part = { type: "tool-pay", toolCallId: "c", state: "approval-responded", approval: { id, approved: false } };
  const namingRun = {
    native: { input: "Again.", replace: run.id, background: true, mode: "blocking" },
    responses: { input: [{ type: "item_reference", id: run.id }], previous_response_id: run.id },
    "ai-sdk": { messages: [{ role: "assistant", parts: [part] }] },
    "ag-ui": { messages: [], resume: [{ interruptId: id, status: "resolved", payload: { approved: false } }] },
  }[route];
  return namingRun ? [...bodies, namingRun] : bodies;
}

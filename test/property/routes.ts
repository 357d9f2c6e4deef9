import type { Route } from "./case.ts";

/** A message of a client's history, in no protocol's words. */
export interface Said {
  role: "user" | "assistant";
  content: string;
  file?: { name: string; data: string };
  /** A call that the client ran. */
  calls?: { callId: string; name: string; input: unknown; output: string }[];
}

interface Protocol {
  path(stream: boolean): string;
  body(history: Said[], stream: boolean): object;
  /** For a protocol that has approvals, the body that decides one. */
  decide?(approval: { approvalId: string; callId: string }, approved: boolean, reason: string): object;
  /** Whether a stream's frame, given as its JSON, ends it. */
  isTerminal(frame): boolean;
}

const TOOL = { name: "locate", description: "The client's own" };
const parameters = { type: "object" };
const dataUrl = ({ data }: { data: string }) => `data:text/plain;base64,${data}`;
const functionCall = ({ name, input }) => ({ name, arguments: JSON.stringify(input) });
const toolCalls = (calls) => calls.map((call) => ({ id: call.callId, type: "function", function: functionCall(call) }));
const oneOf =
  (...types: string[]) =>
  ({ type }) =>
    types.includes(type);

export const PROTOCOLS: Record<Route, Protocol> = {
  native: {
    path: (stream) => (stream ? "/v1/runs/stream" : "/v1/runs"),
    body: (history) => ({
      tools: [{ ...TOOL, parameters }],
      input: history.map(({ file, calls, ...message }) => ({
        ...message,
        ...(file && { files: [{ mediaType: "text/plain", ...file }] }),
        ...(calls && { toolCalls: calls }),
      })),
    }),
    isTerminal: oneOf("done", "error"),
  },

  chat: {
    path: () => "/v1/chat/completions",
    body: (history, stream) => ({
      stream,
      tools: [{ type: "function", function: { ...TOOL, parameters } }],
      messages: history.flatMap(({ role, content, file, calls }): object[] => {
        const attached = file && { type: "file", file: { filename: file.name, file_data: dataUrl(file) } };
        if (!calls) return [{ role, content: attached ? [{ type: "text", text: content }, attached] : content }];
        const results = calls.map(({ callId, output }) => ({ role: "tool", tool_call_id: callId, content: output }));
        return [{ role, content, tool_calls: toolCalls(calls) }, ...results];
      }),
    }),
    isTerminal: ({ error, choices }) => Boolean(error ?? choices?.[0]?.finish_reason),
  },

  responses: {
    path: () => "/v1/responses",
    body: (history, stream) => ({
      stream,
      tools: [{ type: "function", ...TOOL, parameters }],
      input: history.flatMap(({ role, content, file, calls }): object[] => {
        const attached = file && { type: "input_file", filename: file.name, file_data: dataUrl(file) };
        if (!calls) return [{ role, content: attached ? [{ type: "input_text", text: content }, attached] : content }];
        return [
          ...calls.map((call) => ({ type: "function_call", call_id: call.callId, ...functionCall(call) })),
          ...calls.map(({ callId, output }) => ({ type: "function_call_output", call_id: callId, output })),
        ];
      }),
    }),
    isTerminal: oneOf("response.completed", "response.incomplete", "response.failed"),
  },

  messages: {
    path: () => "/v1/messages",
    body: (history, stream) => ({
      stream,
      tools: [{ ...TOOL, input_schema: parameters }],
      messages: history.flatMap(({ role, content, file, calls }): object[] => {
        const source = file && { type: "base64", media_type: "text/plain", data: file.data };
        const attached = source && { type: "document", title: file.name, source };
        if (!calls) return [{ role, content: attached ? [{ type: "text", text: content }, attached] : content }];
        const results = calls.map(({ callId, output }) => ({
          type: "tool_result",
          tool_use_id: callId,
          content: output,
        }));
        return [
          { role, content: calls.map(({ callId, name, input }) => ({ type: "tool_use", id: callId, name, input })) },
          { role: "user", content: results },
        ];
      }),
    }),
    isTerminal: oneOf("message_stop", "error"),
  },

  "ai-sdk": {
    path: () => "/v1/ai-sdk/main",
    body: (history) => ({
      tools: [{ ...TOOL, parameters }],
      messages: history.map(({ role, content, file, calls }, i) => ({
        id: `m${i}`,
        role,
        parts: calls?.map(({ callId, name, ...call }) => {
          return { type: `tool-${name}`, toolCallId: callId, state: "output-available", ...call };
        }) ?? [
          { type: "text", text: content },
          ...(file ? [{ type: "file", mediaType: "text/plain", filename: file.name, url: dataUrl(file) }] : []),
        ],
      })),
    }),
    decide({ approvalId: id, callId: toolCallId }, approved, reason) {
      const part = { type: "tool-pay", toolCallId, state: "approval-responded", approval: { id, approved, reason } };
      return { messages: [{ role: "assistant", parts: [part] }] };
    },
    isTerminal: oneOf("finish", "error"),
  },

  "ag-ui": {
    path: () => "/v1/ag-ui/main",
    body: (history) => ({
      tools: [{ ...TOOL, parameters }],
      messages: history.flatMap(({ role, content, file, calls }): object[] => {
        const attached = file && { type: "binary", mimeType: "text/plain", filename: file.name, data: file.data };
        if (!calls) return [{ role, content: attached ? [{ type: "text", text: content }, attached] : content }];
        const results = calls.map(({ callId, output }) => ({ role: "tool", toolCallId: callId, content: output }));
        return [{ role, toolCalls: toolCalls(calls) }, ...results];
      }),
    }),
    decide: ({ approvalId: interruptId }, approved, reason) => ({
      messages: [],
      resume: [{ interruptId, status: "resolved", payload: { approved, reason } }],
    }),
    isTerminal: oneOf("RUN_FINISHED", "RUN_ERROR"),
  },
};

/** The JSON of each frame of a stream, in any of the protocols. */
export function framesOf(body: string) {
  return Array.from(body.matchAll(/^data: (\{.*)\n/gm), ([, json]) => JSON.parse(json!));
}

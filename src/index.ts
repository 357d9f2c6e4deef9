export { type ConfineOptions, confine } from "./builtins/confine/confine.ts";
export type { NamedPattern } from "./builtins/detector/detector.ts";
export { type MaskOptions, mask } from "./builtins/mask/mask.ts";
export { type ModerateOptions, type ModerateVerdict, moderate } from "./builtins/moderate.ts";
export { type HttpHookOptions, httpHook } from "./builtins/program/http-hook.ts";
export { type RedactOptions, redact } from "./builtins/redact/redact.ts";
export { HookError } from "./hooks/errors.ts";
export { HookSet } from "./hooks/hook-set.ts";
export { mapRequestText } from "./hooks/map-text.ts";
export {
  type AgentOutline,
  type Answer,
  type Auth,
  type Channel,
  defineHook,
  type ExecutionReceipt,
  type FinalToolCall,
  type Hook,
  type HookContext,
  type HookEvent,
  type InboundContext,
  type Matcher,
  type ModelCallContext,
  type ModelReply,
  type NextModelCall,
  type Pause,
  type Point,
  type RunEnd,
  type RunErrorInfo,
  type RunResult,
  type RunSetup,
  type TextContext,
  type TextFilter,
  type ToolAnnotations,
  type ToolCall,
  type ToolResult,
} from "./hooks/types.ts";
export { type AiSdkModel, fromAiSdk } from "./models/ai-sdk.ts";
export { type DemoModelOptions, demoModel } from "./models/demo.ts";
export { fallback } from "./models/fallback.ts";
export {
  type Model,
  ModelError,
  type ModelEvent,
  type ModelRequest,
  type Price,
  type ToolSpec,
} from "./models/model.ts";
export {
  type AnthropicOptions,
  anthropic,
  type OpenAICompatibleOptions,
  type OpenAIResponsesOptions,
  openaiCompatible,
  openaiResponses,
} from "./models/native.ts";
export { type AgentToolOptions, agentTool } from "./runtime/config/agent-tool.ts";
export type { Limits } from "./runtime/config/config.ts";
export { type AgentConfig, type Config, defineConfig } from "./runtime/config/config.ts";
export type { Identity, Tenant } from "./runtime/config/identity.ts";
export type { ModelFactory } from "./runtime/config/model-table.ts";
export type { LogEntry } from "./runtime/process/log.ts";
export type { Approval, EventType, Frame, RunEvent, TerminalFrame, ToolRequest } from "./schema/events.ts";
export type { MessageFile } from "./schema/files.ts";
export type { Json, JsonObject } from "./schema/json.ts";
export type { Message, ModelSettings } from "./schema/messages.ts";
export { type Author, type Part, partsOf } from "./schema/parts.ts";
export type { RunRequest } from "./schema/requests.ts";
export type { DecisionRecord, Item, Run } from "./schema/runs.ts";
export type { Mode } from "./schema/terms.ts";
export type { Usage } from "./schema/usage.ts";
export { type App, createApp } from "./server/app.ts";
export { type MemoryStoreOptions, memoryStore } from "./store/memory/store.ts";
export type { Store } from "./store/store.ts";
export { type ClientTool, type Tool, type ToolContext, ToolFailure, tool } from "./tools/tool.ts";

// `hookline/kit`: what a hook needs of hookline. The built-in hooks import nothing else, but for `hookline/spawn`.

export { matchesTool } from "./hooks/chain.ts";
export { HookError } from "./hooks/errors.ts";
export { isTextFile, KEY_LINE, mapRequestText, type Rewrite } from "./hooks/map-text.ts";
export type {
  AgentOutline,
  Block,
  Channel,
  FinalToolCall,
  Hook,
  HookContext,
  HookEvent,
  Matcher,
  ModelCallContext,
  ModelReply,
  NextModelCall,
  RunEnd,
  Secret,
  TextContext,
  TextFilter,
  TextSpan,
  ToolCall,
  ToolResult,
  Verdict,
} from "./hooks/types.ts";
export type { ModelEvent, ModelRequest } from "./models/model.ts";
export { ConfigError } from "./schema/errors.ts";
export type { Json, JsonObject } from "./schema/json.ts";
export type { Message } from "./schema/messages.ts";
export { type Part, partsOf } from "./schema/parts.ts";
export type { Item } from "./schema/runs.ts";
export type { Usage } from "./schema/usage.ts";
export type { Awaitable } from "./util/async.ts";
export { parseOptions, unknownName } from "./util/mistakes.ts";
export { createPacer, type Pacer } from "./util/pace.ts";
export { beforeCut } from "./util/safe-cut.ts";

// `hookline/kit`: what a hook needs beyond the root import. The built-in hooks import nothing else of hookline's.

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
export { HttpHeaders, HttpUrl, TimeoutMs } from "./schema/options.ts";
export { type Part, partsOf } from "./schema/parts.ts";
export type { Item } from "./schema/runs.ts";
export type { Usage } from "./schema/usage.ts";
export type { Awaitable } from "./util/async.ts";
export { canonicalJson } from "./util/digest.ts";
export { decodeText, isHighSurrogate, isLowSurrogate } from "./util/encoding.ts";
export { parseOptions, unknownName } from "./util/mistakes.ts";
export { createPacer, type Pacer } from "./util/pace.ts";
export { beforeCut } from "./util/safe-cut.ts";

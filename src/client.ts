export { type Client, type ClientOptions, createClient } from "./client/client.ts";
export { HooklineError } from "./client/error.ts";
export type { RunStream, StreamEvent } from "./client/stream.ts";
export type { Approval, RunEvent } from "./schema/events.ts";
export type { Decision, RunRequest } from "./schema/requests.ts";
export type { AgentInfo, Item, Page, Run, RunSummary, Thread } from "./schema/runs.ts";
export type { Trace } from "./schema/trace.ts";
export type { Usage } from "./schema/usage.ts";

import type { ModelEvent, ModelRequest, ToolSpec } from "../models/model.ts";
import type { Approval, EventOf, EventType, StopReason } from "../schema/events.ts";
import type { MessageFile } from "../schema/files.ts";
import type { Json, JsonObject } from "../schema/json.ts";
import type { Message, ModelSettings } from "../schema/messages.ts";
import type { InputMessage, RunRequest } from "../schema/requests.ts";
import type { DecisionRecord, Item } from "../schema/runs.ts";
import type { Auth } from "../schema/scope.ts";
import type { Mode, RunStatus, ToolStatus } from "../schema/terms.ts";
import type { Usage } from "../schema/usage.ts";
import type { Awaitable } from "../util/async.ts";

/**
 * A plain object with a name and any of the points below. Hooks run in the order that they were registered, each
 * seeing the last one's rewrite. Returning nothing changes nothing, and a decision ends the chain.
 *
 * A hook that throws, rejects, times out or returns anything else fails the run, unless it is an observer.
 */
export interface Hook<Type extends EventType = EventType> {
  /** Unique among an agent's hooks. */
  name: string;
  /**
   * With `false`, the hook is called as usual, but nothing that it returns, emits or throws has any effect, and no text
   * waits for it. What it would have done is in the trace and the audit log.
   */
  enforce?: boolean;
  /** Limits the tool points, and `onError` for tools, to these tools. A string is an exact name. */
  match?: Matcher;
  /** The entries of `match` that may fit no tool. Startup refuses any other such name, and warns of such a pattern. */
  optionalMatch?: Matcher;
  /** Limits `onEvent` to these types. */
  events?: readonly Type[];
  /** The modes in which `onEvent` runs. The default is `["stream"]`. */
  eventModes?: readonly Mode[];
  /** How long one call may take. The default is 30,000. */
  timeoutMs?: number;
  /** Puts this hook's `aroundModel` inside those of all hooks without this option, so that it sees what they added. */
  innermost?: boolean;
  /** Puts this hook's `onText` after those of all hooks without this option, so that it sees the text as they leave it. */
  filtersLast?: boolean;
  /**
   * Says that this hook keeps untrusted text from driving tools, so that `mask` need not warn at startup. An approver is
   * always shown this hook's ask.
   */
  confines?: boolean;
  /** A `threadState` that was sealed under an unknown secret starts empty. Without this, reading it fails the hook. */
  optionalThreadState?: boolean;
  /** The sets of rules that the hook has on, for the startup banner to list. */
  presets?: readonly string[];
  /** Says where a text holds what this hook would replace. The runtime asks before it cuts a long text, and cuts elsewhere. */
  findSecrets?(text: string, ctx: HookContext): Awaitable<readonly TextSpan[]>;
  /** With `findSecrets`: is shown the start of a long result before that is cut to text, where a value has no label from its place. */
  readBeforeCut?(output: Json, ctx: HookContext): Awaitable<void>;
  /** Is shown every agent at startup, so that it can check the names in its options. A throw stops startup, and what it returns is logged as warnings. */
  checkAgents?(agents: readonly AgentOutline[]): readonly string[] | undefined | void;

  /** Before a run exists, on every protocol. A block answers 403, and only the audit log hears of it. */
  beforeInbound?(request: RunRequest, ctx: InboundContext): Verdict<{ request: RunRequest } | Block>;
  /** Before the first model call, and for each input that joins. `respond` answers in the model's place. */
  beforeRun?(run: RunSetup, ctx: HookContext): Verdict<RunChanges | { respond: string } | Block>;
  /** Wraps a blocking run, the first registered outermost. Time spent in `next` does not count towards the timeout. */
  aroundRun?(next: () => Promise<RunResult>, ctx: HookContext): Verdict<RunResult | { output: string }>;
  /** Before each model call, a summary's too. What it returns is sent in that call alone. */
  transformContext?(messages: Message[], ctx: ModelCallContext): Verdict<Message[]>;
  /**
   * Wraps each model call, after `transformContext`. It may change the request or the reply, call `next` again, or
   * answer without it. It, or its generator, may return `{ block }`. The timeout is for each batch, and time
   * spent waiting for `next` does not count.
   */
  aroundModel?(
    request: ModelRequest,
    next: NextModelCall,
    ctx: ModelCallContext,
  ): Verdict<AsyncIterable<ModelEvent[]> | Iterable<ModelEvent[]> | Block>;
  /** Before any `beforeTool`. The new input is validated against the tool's schema. */
  transformToolInput?(call: ToolCall, ctx: HookContext): Verdict<{ input: unknown }>;
  /** Sees the final input, frozen. `ask` pauses the run for approval, unless a later hook decides. */
  beforeTool?(call: FinalToolCall, ctx: HookContext): Verdict<Block | { respond: unknown } | Ask>;
  /** After a call has run or failed. `block` withholds the result from the model and the client. */
  afterTool?(
    call: FinalToolCall,
    result: ToolResult,
    ctx: HookContext,
  ): Verdict<{ output: unknown } | { respond: unknown } | Block>;
  /** After a step's tools have all finished. `true` ends the run. */
  shouldStopAfterTurn?(messages: Message[], ctx: HookContext): Verdict<boolean>;
  /** When the model has answered. `retry` sends it back with feedback, three times at most. */
  afterAnswer?(
    answer: Answer,
    ctx: HookContext,
  ): Verdict<{ output: string } | { respond: string } | { retry: string } | Block>;
  /** Observes a pause for approval, once it is stored and can be decided. If it fails, that is logged. */
  onPause?(pause: Pause, ctx: HookContext): unknown;
  /** Observes the failure of a tool, the model or a hook. If it fails itself, that is logged. */
  onError?(error: RunErrorInfo, ctx: HookContext): unknown;
  /** Observes the end of a run, however it ends. If it fails, that is logged. */
  afterRun?(run: RunEnd, ctx: HookContext): unknown;
  /** Sees each event after the text filters. May rewrite it, in place too, or suppress it with `null`. */
  onEvent?(event: HookEvent<Type>, ctx: HookContext): Verdict<HookEvent<Type> | null>;
  /** Makes a filter for one block or string, in both modes. Returning nothing leaves that text alone. */
  onText?(ctx: TextContext): Verdict<TextFilter>;
}

export type Point = Exclude<
  keyof Hook,
  | "name"
  | "enforce"
  | "match"
  | "optionalMatch"
  | "events"
  | "eventModes"
  | "timeoutMs"
  | "innermost"
  | "filtersLast"
  | "confines"
  | "presets"
  | "findSecrets"
  | "readBeforeCut"
  | "checkAgents"
  | "optionalThreadState"
>;

/** An agent, as `checkAgents` is shown it. */
export interface AgentOutline {
  readonly name: string;
  /** Whether the hook is one of this agent's. If not, it may still guard the agent as a sub-agent. */
  readonly hasHook: boolean;
  /** Whether one of this agent's hooks has `confines`. */
  readonly confined: boolean;
  /** Whether it runs only as a sub-agent. */
  readonly internal: boolean;
  /** Whether callers may bring tools of their own, whose names are not known yet. */
  readonly acceptsTools: boolean;
  /** `agent` is the sub-agent that a tool runs. */
  readonly tools: readonly (ToolSpec & { readonly agent?: string })[];
}

/** Calls the next `aroundModel` hook, or the model. Nothing is sent until the first batch is asked for. */
export type NextModelCall = (request: ModelRequest) => ModelReply;

export interface ModelReply extends AsyncIterable<ModelEvent[]> {
  /** The same reply with each batch changed. A hook that returns this costs less for each batch than a generator. */
  map(mapper: BatchMapper): AsyncIterable<ModelEvent[]>;
}

export type BatchMapper = (batch: ModelEvent[]) => Awaitable<ModelEvent[]>;

/** A stretch of a text, as `text.slice` takes it. */
export interface TextSpan {
  readonly start: number;
  readonly end: number;
}

export type Verdict<T> = Awaitable<T | undefined> | Awaitable<void>;

export type Matcher = string | RegExp | readonly (string | RegExp)[];

export interface Block {
  /** The reason. Must not be empty. */
  block: string;
}

export interface Ask {
  /** The reason, for whoever decides. */
  ask: string;
  /** The run's own user may decide, if every hook that asks says so. */
  by?: "user";
  /** Lets the decider approve, with this call, this hook's later asks in the thread that have the same text here. */
  rememberAs?: string;
  /** With `false`, the call waits in a run of its own while the conversation goes on, if every hook that asks says so. */
  wait?: boolean;
}

export type { Auth };

/** What hooks and tools are told about their run. */
export interface RunContext {
  readonly agent: string;
  /** The name of the model that the run is using now. */
  readonly model: string;
  /** Who serves that model, such as `openai`, if that is known. */
  readonly provider: string | undefined;
  readonly mode: Mode;
  readonly runId: string;
  readonly threadId: string;
  readonly auth: Auth;
  /** The caller's own, so untrusted. */
  readonly metadata: JsonObject;
  /** Aborted when the run is cancelled or fails. */
  readonly signal: AbortSignal;
  /** Publishes a `custom` event. Await it to go at the client's pace. Not for `onEvent` or `onText`. */
  emit(name: string, data?: unknown): Promise<void>;
}

export interface HookContext extends RunContext {
  /** The parent run's id for a sub-agent, else null. */
  readonly from: string | null;
  /** Whether the run has been resumed, after a pause or in another process. */
  readonly resumed: boolean;
  /** Whether `hookline replay` is playing a stored run. A hook should then judge as usual, and change nothing outside. */
  readonly replayed: boolean;
  /** This hook's own JSON object for this run, kept across a pause, and with `resume` across a restart. */
  state: Record<string, unknown>;
  /**
   * This hook's own JSON object for the thread, of 256 kB at most, which sub-agents share. It is sealed at rest, and a
   * change is committed before the next model call or tool starts. In `beforeInbound` it is empty and frozen.
   */
  threadState: Record<string, unknown>;
  /** Commits any change to `threadState` now. */
  readonly saveThreadState: () => Promise<void>;
  /** What the hooks of this run and its sub-agents have told one another is secret. */
  readonly secrets: Secrets;
  /**
   * The texts that the caller sent with the request that drives this run, before any hook: its instructions, messages
   * and text files, and each string, key and number of its calls and results. It is the same list each time, and a
   * sub-agent has its parent's. It is empty for a line of the log, for a notice of a run that has no transcript, and
   * once another user has resumed the run.
   */
  readonly sentTexts: () => Promise<readonly string[]>;
  /** 32 bytes made from the store's secret: the same for the same arguments, on every instance and after a restart. */
  readonly deriveKey: (purpose: string, ...scope: (string | null)[]) => Promise<Uint8Array>;
  /** Counts a match in the run's trace. No filter sees the trace, so `rule` must be a name and never the text. */
  readonly countMatch: (rule: string) => void;
  /** Counts in the trace a real value that this hook has put into a call. `tool` must be one that the model was offered. */
  readonly countRestoration: (tool: string) => void;
}

/** Values that one hook knows to be secret, and that another could not tell from their text. They are stored only sealed. */
export interface Secrets {
  /** It only ever grows, so a reader need only look at the entries after those that it has seen. */
  readonly list: readonly Secret[];
  add(value: string, rule: string): void;
}

export interface Secret {
  readonly value: string;
  /** The rule that found it, such as `email`. */
  readonly rule: string;
}

export interface InboundContext extends HookContext {
  readonly headers: Headers;
  /** Set if the messages are texts to embed, and no conversation. */
  readonly purpose?: "embedding";
}

export interface ModelCallContext extends HookContext {
  /** Whether the model is asked for the run's next step, for a summary of these messages, or for a vector of each. */
  readonly purpose: "step" | "compaction" | "embedding";
  /**
   * What the model reads or has read, though no message holds it: the tools whose results were left out of a client's
   * history, and the fields that have a provider add content of its own, such as `conversation`. The names are the caller's.
   */
  readonly unseen: readonly { readonly type: "tool" | "field"; readonly name: string }[];
}

export type Channel = "input" | "text" | "reasoning" | "toolInput" | "toolOutput" | "custom" | "notice";

export interface TextContext extends HookContext {
  readonly channel: Channel;
  /** In JSON, the key under which this string stands. */
  readonly key?: string;
  /** In JSON, what names this string: its key, or for the value in a pair such as `{ name, value }`, that name. */
  readonly label?: string;
  /** For a text that is whole before it is filtered, rather than streamed: its length before any filter. */
  readonly length?: number;
}

/** Each method gives the text that may go out now. What a filter holds when a run fails or is cancelled is dropped. */
export interface TextFilter {
  push(text: string): Awaitable<string>;
  flush(): Awaitable<string>;
  /** Says that the result is the same however the text is cut, so that a long one may be pushed a slice at a time. */
  readonly sliceable?: boolean;
}

/** A `tool.*` event returned with `hidden: true` stays in the thread for the model, but no route shows it. */
export type HookEvent<Type extends EventType = EventType> = EventOf<Type> & { hidden?: boolean };

export interface RunSetup {
  input: InputMessage[];
  instructions: string;
  settings: ModelSettings;
}

export interface RunChanges extends Partial<RunSetup> {
  /** A name that the agent's `models` has. */
  model?: string;
  /** The names of the tools to offer. A call to any other is a call to an unknown tool. */
  tools?: readonly string[];
}

export interface RunResult {
  output: string;
  /** Null at a pause. */
  stopReason: StopReason | null;
  usage: Usage;
}

export interface ToolCall {
  readonly callId: string;
  readonly name: string;
  readonly input: unknown;
  /** What the tool says of itself, if anything. */
  readonly annotations?: ToolAnnotations;
}

/** A tool's hints about itself, as MCP has them. They are only as trustworthy as whoever wrote the tool. */
export interface ToolAnnotations {
  readonly title?: string;
  /** It changes nothing. */
  readonly readOnlyHint?: boolean;
  /** It may delete or overwrite, and not only add. */
  readonly destructiveHint?: boolean;
  /** A second call with the same input has no further effect. */
  readonly idempotentHint?: boolean;
  /** It deals with the outside world, as a web search does. */
  readonly openWorldHint?: boolean;
}

export interface FinalToolCall extends ToolCall {
  /** The model's input, before any rewrite. */
  readonly originalInput: Json;
  /** The decision, once a person has approved the call. */
  readonly approval?: DecisionRecord;
}

export interface ToolResult {
  readonly status: ToolStatus;
  readonly output: Json;
  /** What the tool attached. Only `afterTool` and `onError` ever see it, and each hook gets its own copy. */
  readonly metadata: ToolMetadata;
  /** Images for the model alone, from an MCP tool or a caller's. A hook that changes the result drops them. */
  readonly files?: MessageFile[];
}

export interface ToolMetadata {
  execution_receipt?: ExecutionReceipt;
  [key: string]: unknown;
}

/** What a shell call really did, from the record of its spawn. */
export interface ExecutionReceipt {
  schema_version: 1;
  command: string;
  cwd: string;
  state: "completed" | "interrupted";
  scope: "local";
  exit_code: number | null;
  stdout: string;
  stderr: string;
  stdout_truncated: boolean;
  stderr_truncated: boolean;
  output_kind: "separate" | "combined";
}

export interface Answer {
  /** The answer as published. */
  output: string;
  /** From 1. */
  attempt: number;
}

export interface RunErrorInfo {
  source: "tool" | "model" | "hook";
  /** Unfiltered. */
  message: string;
  call?: FinalToolCall;
  result?: ToolResult;
}

export interface Pause {
  /** As published. */
  approvals: Approval[];
}

export interface RunEnd {
  status: RunStatus;
  stopReason: StopReason;
  output: string;
  /** For typed output, `output` parsed. */
  object?: Json;
  decisions: DecisionRecord[];
  items: Item[];
  usage: Usage;
}

/** Gives a hook its types: with `events: ["text.delta"]`, `onEvent` receives just that event. */
export function defineHook<Type extends EventType = EventType>(hook: Hook<Type>): Hook {
  return hook as unknown as Hook;
}

// One call into a hook of the module. Whatever the replay may not have as the stored run had it is watched, in the
// hook's arguments and in its `ctx`, so that a verdict is put in doubt only by what the hook really read.

import type {
  Answer,
  FinalToolCall,
  Hook,
  HookContext,
  HookEvent,
  Point,
  RunResult,
  RunSetup,
  ToolCall,
  ToolResult,
} from "../../hooks/types.ts";
import { isDelta } from "../../schema/events.ts";
import { copy, isPlain } from "../../schema/json.ts";
import type { Input, RunRequest } from "../../schema/requests.ts";
import type { Acceptable } from "../../schema/terms.ts";
import type { Doubt, Evidence } from "./evidence.ts";
import { type Playback, playbackOf } from "./playback.ts";

type OnRead = () => void;

/** A shallow copy of an object. For each field, `onRead` may give a function to call whenever that field is used. */
export function watchFields<T extends object>(
  object: T,
  onRead: (key: string, value: unknown) => OnRead | undefined,
): T {
  const watched = { ...object };
  for (const [key, given] of Object.entries(object)) {
    const tell = onRead(key, given);
    if (!tell) continue;
    let value: unknown = given;
    Object.defineProperty(watched, key, {
      get() {
        tell();
        return value;
      },
      set(next) {
        tell();
        value = next;
      },
    });
  }
  return watched;
}

/** For an object of which only some keys are known: calls `tell` when any other key is looked for. */
function watchAbsent<T extends object>(object: T, tell: OnRead): T {
  const look = (key: PropertyKey) => {
    if (typeof key === "string" && !(key in object)) tell();
  };
  return new Proxy(object, {
    get(_, key) {
      look(key);
      return Reflect.get(object, key);
    },
    has(_, key) {
      look(key);
      return key in object;
    },
    getOwnPropertyDescriptor(_, key) {
      look(key);
      return Reflect.getOwnPropertyDescriptor(object, key);
    },
    ownKeys() {
      tell();
      return Reflect.ownKeys(object);
    },
  });
}

interface WatchedContext {
  ctx: HookContext;
  /** A hook may keep what it has read, so this holds for as long as the context does. */
  doubt?: Doubt;
  /** It has used one of its states, so a further call would change what it does next. */
  hasState?: boolean;
}

const contexts = new WeakMap<HookContext, WatchedContext>();

/** A hook's `ctx` in a replay. */
export function watchContext(ctx: HookContext, hook: string): WatchedContext {
  const known = contexts.get(ctx);
  if (known) return known;
  const playback = playbackOf(ctx);
  const { evidence, recording, identity } = playback;
  const raise = (doubt: Doubt | false | undefined) => {
    if (doubt && evidence.disqualifies(hook, doubt)) watched.doubt ??= doubt;
  };
  const isNamed = (key: string) => key === "tenant" || key === "user";
  let auth: HookContext["auth"] | undefined;

  function get(_: HookContext, key: string | symbol): unknown {
    if (key === "replayed") return true;
    if (key === "metadata") return watchAbsent(ctx.metadata, () => raise(playback.lacksMetadata && "metadata"));
    if (key === "auth" && !identity.isKnown) {
      const whole = { role: undefined, claims: undefined, ...ctx.auth };
      auth ??= watchFields(whole, (field) => (isNamed(field) ? undefined : () => raise("identity")));
      return auth;
    }
    watched.hasState ||= key === "state" || key === "threadState";
    if (key === "headers") raise(ctx.from === null && "headers");
    else if (key === "state") raise(evidence.ofState(hook));
    else if (key === "threadState") raise(evidence.ofThreadState(hook));
    else if (key === "sentTexts") raise(evidence.lacksSentTexts && "sent");
    else if (key === "model" || key === "provider") {
      const { model, requestedModel } = recording.run;
      // The functions in `models` are not called, so who serves their models is not known.
      const isUnknown = requestedModel !== undefined && ctx[key] === undefined;
      raise((isUnknown || (model ?? ctx.model) !== ctx.model) && "model");
    }
    return Reflect.get(ctx, key);
  }
  const watched: WatchedContext = {
    ctx: new Proxy(ctx, { get, set: (_, key, value) => Reflect.set(ctx, key, value) }),
  };
  contexts.set(ctx, watched);
  return watched;
}

export class HookCall {
  readonly hook: Hook;
  readonly name: string;
  readonly point: Point;
  readonly playback: Playback;
  readonly evidence: Evidence;
  readonly signal: AbortSignal;
  readonly #context: WatchedContext;
  #doubt: Doubt | undefined;

  constructor(hook: Hook, name: string, point: Point, ctx: HookContext) {
    this.hook = hook;
    this.name = name;
    this.point = point;
    this.playback = playbackOf(ctx);
    this.evidence = this.playback.evidence;
    this.signal = ctx.signal;
    this.#context = watchContext(ctx, name);
    if (this.playback.isAtLastReply) this.evidence.judgeLastReply(name, point);
  }

  get doubt(): Doubt | undefined {
    return this.#context.doubt ?? this.#doubt;
  }

  get ctx(): HookContext {
    return this.#context.ctx;
  }

  get hasUsedState(): boolean {
    return this.#context.hasState === true;
  }

  /** Whether the stored run has a rewrite by this hook at this point. */
  get hadRewritten(): boolean {
    return this.evidence.hooksThat("rewrite", this.point).includes(this.name);
  }

  /** Puts the verdict in doubt, if this doubt applies to the hook. */
  raise(doubt: Doubt | false | undefined): void {
    // Any other doubt is graver than a mark.
    const isFirst = this.#doubt === undefined || this.#doubt === "marked";
    if (doubt && isFirst && this.evidence.disqualifies(this.name, doubt)) this.#doubt = doubt;
  }

  leaveOut(doubt: Doubt): void {
    this.evidence.leaveOut(this.name, this.point, doubt);
  }

  /** Whether the agent accepts this option of a request, in which case the caller may have sent it. */
  maySend(field: string): boolean {
    return this.playback.agent.accepts.some((word) => word === ACCEPTED_AS.get(field));
  }

  /** The hook's arguments, with whatever is in doubt watched. */
  show(args: unknown[]): unknown[] {
    return (SHOW[this.point] as (call: HookCall, ...args: unknown[]) => unknown[])(this, ...args);
  }

  /** Watches the fields for which `doubtOf` gives a doubt. */
  watch<T extends object>(object: T, doubtOf: (key: string, value: unknown) => Doubt | false | undefined): T {
    return watchFields(object, (key, value) => {
      const doubt = doubtOf(key, value);
      return doubt ? () => this.raise(doubt) : undefined;
    });
  }

  invoke(...args: unknown[]): unknown {
    return (this.hook[this.point] as (...args: unknown[]) => unknown).call(this.hook, ...args, this.ctx);
  }
}

/** The options of a request that no route shows. */
const UNSTORED = ["background", "onDisconnect", "ifBusy", "mode"];
/** More of those, each with what an agent must accept to be sent it. */
const ACCEPTED_AS = new Map<string, Acceptable>([
  ["instructions", "instructions"],
  ["settings", "settings"],
  ["tools", "tools"],
  ["toolChoice", "tools"],
  ["output", "output"],
]);

/** How the arguments are watched, at each point that returns one verdict. */
const SHOW: Partial<Record<Point, (call: HookCall, ...args: never[]) => unknown[]>> = {
  beforeInbound(call, request: RunRequest) {
    const metadata = watchAbsent(request.metadata ?? {}, () => call.raise(call.playback.lacksMetadata && "metadata"));
    const shown = call.watch({ ...request, metadata }, (key, value) => key === "input" && ofInput(call, value));
    // These are not enumerable, so a hook that only copies the request does not read them.
    for (const field of [...UNSTORED, ...[...ACCEPTED_AS.keys()].filter((key) => call.maySend(key))])
      Object.defineProperty(shown, field, { get: () => call.raise("request"), enumerable: false });
    return [shown];
  },

  beforeRun(call, setup: RunSetup) {
    return [call.watch(setup, (key, value) => (key === "input" ? ofInput(call, value) : call.maySend(key) && "sent"))];
  },

  aroundRun(call, next: () => Promise<RunResult>) {
    const show = (result: RunResult) =>
      call.watch(result, (key) => key === "output" && call.evidence.ofAnswer(result.output, call.playback.reply));
    return [() => next().then(show)];
  },

  transformContext: showMessages,
  shouldStopAfterTurn: showMessages,
  transformToolInput: (call, toolCall: ToolCall) => [showCall(call, toolCall)],
  beforeTool: (call, toolCall: FinalToolCall) => [showCall(call, toolCall)],

  afterTool(call, toolCall: FinalToolCall, result: ToolResult) {
    const { evidence, recording } = call.playback;
    const stored = recording.calls.get(toolCall.callId);
    const whole = stored && evidence.ofResult(stored);
    const doubtOf = (value: unknown) => evidence.ofFiltered(value, "toolOutput");
    const isRecordOutput = isPlain(result.output) && !doubtOf(Object.keys(result.output));
    const output = isRecordOutput ? call.watch(result.output as object, (_, value) => doubtOf(value)) : result.output;
    const metadata = watchAbsent(result.metadata, () => call.raise("attached"));
    const shown = call.watch({ ...result, output, metadata }, (key) => {
      if (key === "output") return whole ?? (!isRecordOutput && doubtOf(result.output));
      return key === "status" && whole === "withheld" && whole;
    });
    return [showCall(call, toolCall), shown];
  },

  afterAnswer(call, answer: Answer) {
    const { evidence, reply } = call.playback;
    return [
      call.watch(answer, (key) => (key === "output" ? evidence.ofAnswer(answer.output, reply) : evidence.ofAttempt())),
    ];
  },

  onEvent(call, event: HookEvent) {
    const { playback, evidence } = call;
    const given = copy(event);
    if (given.type === "tool.call" && call.hadRewritten) {
      const obscure = () => {
        evidence.obscuredCalls.add(given.callId);
        call.raise("rewritten");
      };
      return [watchFields(given, (key) => (key === "input" ? obscure : undefined))];
    }
    const isRewritten =
      evidence.did("rewrite", "onEvent") || ("callId" in given && evidence.obscuredCalls.has(given.callId));
    return [
      call.watch(given, (key, value) => {
        if (!["text", "input", "output", "object", "reason", "data"].includes(key)) return undefined;
        if (isRewritten) return "rewritten";
        if (isDelta(given)) return evidence.ofDelta(given.text, playback.reply);
        return evidence.ofFiltered(value);
      }),
    ];
  },
};

function ofInput({ playback }: HookCall, input: unknown): Doubt | undefined {
  return playback.evidence.ofInput(input as Input, playback.isJoining);
}

function showMessages(call: HookCall, messages: unknown): unknown[] {
  call.raise(call.evidence.ofContext(call.hook, messages));
  return [messages];
}

/** A call's arguments are watched one by one, so a redacted note does not put a rule about the amount in doubt. */
function showCall(call: HookCall, toolCall: ToolCall & Partial<FinalToolCall>): ToolCall {
  const { evidence, agent } = call.playback;
  const { callId, name, input, originalInput = input } = toolCall;
  const doubtOf = (value: unknown) => evidence.ofFiltered(value, "toolInput");
  const whole = evidence.obscuredCalls.has(callId) ? "rewritten" : doubtOf([input, originalInput]);
  if (!whole) return toolCall;

  const original = isPlain(originalInput) ? originalInput : undefined;
  const declared = agent.toolSpecs.find((spec) => spec.name === name)?.parameters.properties;
  const isIntact = (key: string) => (isPlain(declared) && Object.hasOwn(declared, key)) || !doubtOf(key);
  const byField =
    original && isPlain(input) && !evidence.obscuredCalls.has(callId) && Object.keys(original).every(isIntact);
  if (!byField) return call.watch(toolCall, (key) => (key === "input" || key === "originalInput") && whole);
  const show = (fields: object) => call.watch(fields, (key, value) => doubtOf([value, original[key]]));
  return {
    ...toolCall,
    input: show(input),
    ...(toolCall.originalInput !== undefined && { originalInput: show(original) }),
  };
}

// Stands between the runtime and each of the module's hooks, and watches what the hook reads. If that puts a verdict in
// doubt, the runtime is given the hook's stored verdict in its place, so that the run keeps its course.

import { isEnforced, isObserver, POINTS } from "../../hooks/chain.ts";
import type {
  Answer,
  Block,
  FinalToolCall,
  Hook,
  HookContext,
  HookEvent,
  NextModelCall,
  Point,
  RunResult,
  RunSetup,
  TextContext,
  TextFilter,
  ToolCall,
  ToolResult,
} from "../../hooks/types.ts";
import type { ModelEvent, ModelRequest } from "../../models/model.ts";
import { isDelta } from "../../schema/events.ts";
import { copy, isPlain, isRecord, sameJson } from "../../schema/json.ts";
import { type Input, inputMessages, type RunRequest } from "../../schema/requests.ts";
import type { Acceptable } from "../../schema/terms.ts";
import { NO_USAGE } from "../../schema/usage.ts";
import { andThen } from "../../util/async.ts";
import { type Doubt, isMask, withOnlyMarks, withoutMarks } from "./evidence.ts";
import type { Playback } from "./playback.ts";

/** By `ctx.signal`, the playback that a hook is being called for. */
export const playbacks = new WeakMap<AbortSignal, Playback>();

export const playbackOf = ({ signal }: HookContext): Playback => playbacks.get(signal) as Playback;

/** The hook as a replay calls it. It has no observers. */
export function witnessed(hook: Hook): Hook {
  const wrapped: Record<string, unknown> = { ...hook };
  for (const point of POINTS) {
    if (!hook[point] || isObserver(point)) delete wrapped[point];
    else {
      // A sub-agent's hook may have been renamed, so the name is that of `this`.
      wrapped[point] = function (this: Hook, ...args: unknown[]) {
        const call = new HookCall(hook, this.name, point, args.pop() as HookContext);
        if (point === "onText") return filter(call);
        return point === "aroundModel"
          ? aroundModel(call, ...(args as [ModelRequest, NextModelCall]))
          : judge(call, args);
      };
    }
  }
  const { findSecrets } = hook;
  if (findSecrets) {
    wrapped.findSecrets = function (this: Hook, text: string, ctx: HookContext) {
      return findSecrets.call(hook, text, watchContext(ctx, this.name).ctx);
    };
  }
  return wrapped as unknown as Hook;
}

type OnRead = () => void;

/** A shallow copy that tells when a field is used. `onRead` gives what to tell, for each field that matters. */
function watchFields<T extends object>(object: T, onRead: (key: string, value: unknown) => OnRead | undefined): T {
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

/** An object of which only some keys are known. It tells when any other is looked for. */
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
function watchContext(ctx: HookContext, hook: string): WatchedContext {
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

/** One call into a hook. */
class HookCall {
  readonly hook: Hook;
  readonly name: string;
  readonly point: Point;
  readonly playback: Playback;
  readonly signal: AbortSignal;
  readonly #context: WatchedContext;
  #doubt: Doubt | undefined;

  constructor(hook: Hook, name: string, point: Point, ctx: HookContext) {
    this.hook = hook;
    this.name = name;
    this.point = point;
    this.playback = playbackOf(ctx);
    this.signal = ctx.signal;
    this.#context = watchContext(ctx, name);
    if (this.playback.isAtLastReply) this.playback.judgedLast.add(`${point} ${name}`);
  }

  get doubt(): Doubt | undefined {
    return this.#context.doubt ?? this.#doubt;
  }

  get ctx(): HookContext {
    return this.#context.ctx;
  }

  /** Whether the stored run has a rewrite by this hook at this point. */
  get hadRewritten(): boolean {
    return this.playback.evidence.hooksThat("rewrite", this.point).includes(this.name);
  }

  raise(doubt: Doubt | false | undefined): void {
    // Any other doubt is graver than a mark.
    const isFirst = this.#doubt === undefined || this.#doubt === "marked";
    if (doubt && isFirst && this.playback.evidence.disqualifies(this.name, doubt)) this.#doubt = doubt;
  }

  /**
   * Whether a decision on text with a filter's marks is due to the rest of that text, which the run had too. The hook
   * must repeat it without the marks, and not for the marks alone, as one that looks for an allowed address would.
   */
  async restsOnKeptText(decision: string, args: unknown[]): Promise<boolean> {
    if (this.doubt !== "marked" || this.#context.hasState) return false;
    try {
      const [without, only] = [await this.invoke(...withoutMarks(args)), await this.invoke(...withOnlyMarks(args))];
      return decisionIn(without) === decision && decisionIn(only) !== decision && this.doubt === "marked";
    } catch {
      return false;
    }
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

/** Calls a hook at any point that returns one verdict. */
async function judge(call: HookCall, args: unknown[]): Promise<unknown> {
  const { playback, name, point } = call;
  const { evidence } = playback;
  const callId = TOOL_POINTS.includes(point) ? (args[0] as ToolCall).callId : undefined;
  const stored = () => playback.storedVerdict(name, point, callId);
  if (callId !== undefined && playback.followsLog(name, callId, point)) return stored();

  const shown = (SHOW[point] as (call: HookCall, ...args: unknown[]) => unknown[])(call, ...args);
  let verdict: unknown;
  try {
    verdict = await call.invoke(...shown);
  } catch (thrown) {
    if (playback.isOver) return undefined;
    // One message may have been sent as a string or as a list, and a hook may expect only one of those.
    if (point === "beforeInbound") call.raise(typeof (args[0] as RunRequest).input === "string" && "sent");
    if (!call.doubt || call.signal.aborted) throw thrown;
    if (!evidence.hooksThat("error", point).includes(name)) evidence.dissenters.add(name);
  }
  const { doubt } = call;

  if (call.hadRewritten && changesOnlyPlan(point, verdict, args[0])) {
    evidence.inputRewriters.delete(name);
    if (doubt === "marked" || doubt === "rewritten" || doubt === "sent") return settle(call, verdict, args, shown);
  }
  if (!doubt) return settle(call, verdict, args, shown);

  const [now, before] = [decisionIn(verdict), decisionIn(stored())];
  const isStricter = now !== undefined && now !== before && (before === undefined || before === "ask");
  if (isStricter && (await call.restsOnKeptText(now, args))) return settle(call, verdict, args, shown);

  playback.leaveOut(name, point, doubt);
  if (now !== before && doubt !== "withheld") evidence.dissenters.add(name);
  if (point === "onEvent" && (verdict === null || !sameJson(args[0], verdict ?? shown[0])))
    playback.hasUnfilteredEvents = true;
  if (!call.hadRewritten) return stored();
  if (point === "beforeRun" || point === "transformContext") evidence.isContextInDoubt = true;
  if (point !== "transformToolInput") return stored();
  evidence.obscuredCalls.add(callId as string);
  // Without the rewrite the call might not fit its tool, and would then reach no other hook.
  return verdict;
}

/** The kind of decision that a verdict is, if it is one. */
function decisionIn(verdict: unknown): string | undefined {
  if (verdict === true) return "respond";
  return isRecord(verdict) ? ["block", "ask", "respond", "retry"].find((key) => key in verdict) : undefined;
}

function changesOnlyPlan(point: Point, verdict: unknown, given: unknown): boolean {
  if (!isRecord(verdict) || "block" in verdict || "respond" in verdict) return false;
  const changed = point === "beforeRun" ? verdict : point === "beforeInbound" && verdict.request;
  const { input } = given as RunSetup;
  return isRecord(changed) && (changed.input === undefined || sameJson(input, changed.input));
}

/** A verdict that counts, as the runtime is to have it. */
function settle(
  { playback, name, point }: HookCall,
  verdict: unknown,
  [given]: unknown[],
  [shown]: unknown[],
): unknown {
  if (point === "onEvent") return verdict === undefined ? shown : verdict;
  if (!isRecord(verdict)) return verdict;
  if (point === "beforeTool" && "ask" in verdict) return playback.asAsked(name, (given as ToolCall).callId, verdict);
  if (point !== "beforeInbound" || !isRecord(verdict.request)) return verdict;

  // Only the replay has chosen between a string and a list, so a change from one to the other is no rewrite.
  const { input, metadata } = given as RunRequest;
  const request = { ...verdict.request };
  if (sameJson(inputMessages(input), inputMessages(request.input as Input))) request.input = input;
  if (request.metadata === (shown as RunRequest).metadata) request.metadata = metadata;
  return { ...verdict, request };
}

const TOOL_POINTS: readonly Point[] = ["transformToolInput", "beforeTool", "afterTool"];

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

function maySend({ playback }: HookCall, field: string): boolean {
  return playback.agent.accepts.some((word) => word === ACCEPTED_AS.get(field));
}

/** For each point, the hook's arguments with whatever is in doubt watched. */
const SHOW: Partial<Record<Point, (call: HookCall, ...args: never[]) => unknown[]>> = {
  beforeInbound(call, request: RunRequest) {
    const metadata = watchAbsent(request.metadata ?? {}, () => call.raise(call.playback.lacksMetadata && "metadata"));
    const shown = call.watch({ ...request, metadata }, (key, value) => key === "input" && ofInput(call, value));
    // These are not enumerable, so a hook that only copies the request does not read them.
    for (const field of [...UNSTORED, ...[...ACCEPTED_AS.keys()].filter((key) => maySend(call, key))])
      Object.defineProperty(shown, field, { get: () => call.raise("request"), enumerable: false });
    return [shown];
  },

  beforeRun(call, setup: RunSetup) {
    return [call.watch(setup, (key, value) => (key === "input" ? ofInput(call, value) : maySend(call, key) && "sent"))];
  },

  aroundRun(call, next: () => Promise<RunResult>) {
    const show = (result: RunResult) =>
      call.watch(
        result,
        (key) => key === "output" && call.playback.evidence.ofAnswer(result.output, call.playback.reply),
      );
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
    const { playback } = call;
    const { evidence } = playback;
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
  call.raise(call.playback.evidence.ofContext(call.hook, messages));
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

/** The run goes on with the stored reply whatever the hook yields, so only a block or a failure must be kept back. */
async function* aroundModel(
  call: HookCall,
  request: ModelRequest,
  next: NextModelCall,
): AsyncGenerator<ModelEvent[], Block | undefined> {
  const { playback, hook, name } = call;
  const { evidence, recording, reply } = playback;
  call.raise(evidence.did("respond", "aroundModel") ? "cached" : evidence.ofContext(hook, request.messages));
  // Under passthrough a request also had `extras`.
  if (!isMask(hook)) call.raise(playback.agent.accepts.includes("passthrough") && "sent");
  // A mask blocks an image, and one that a tool showed the model is not stored.
  if (isMask(hook) && reply?.loss === "blocked") call.raise(recording.replies.length > 1 && "attached");

  let asked: ModelRequest | undefined;
  // A mask only finds less in less text. What the runtime reads of a request that is passed on does not count.
  const isUnstored = (key: string) => !isMask(hook) && !hook.confines && maySend(call, key);
  const shown = watchFields(request, (key) => (isUnstored(key) ? () => call.raise(!asked && "sent") : undefined));
  let readsReply = false;
  let verdict: unknown;
  const watchedNext: NextModelCall = (changed) => {
    asked = changed;
    readsReply = !isMask(hook) && !hook.confines && !playback.wasModelSpared;
    if (readsReply && reply?.loss === "blocked") call.raise("withheld");
    return next(changed);
  };
  try {
    verdict = await call.invoke(shown, watchedNext);
    if (verdict === undefined) yield* next(request);
    else if (isIterable(verdict)) verdict = yield* verdict;
  } catch (thrown) {
    if (readsReply) call.raise(evidence.ofReply());
    if (call.doubt) playback.leaveOut(name, "aroundModel", call.doubt);
    if (!call.doubt || call.signal.aborted) throw thrown;
    yield [{ type: "finish", reason: "stop", usage: NO_USAGE }];
    return playback.storedVerdict(name, "aroundModel") as Block | undefined;
  }

  // A hook that has left the request as it was, or blocks after `next`, must be judging the reply.
  if (readsReply && (asked === shown || verdict !== undefined)) call.raise(evidence.ofReply());
  if (!call.doubt) return verdict as Block | undefined;
  playback.leaveOut(name, "aroundModel", call.doubt);
  const stored = playback.storedVerdict(name, "aroundModel") as Block | undefined;
  if (decisionIn(verdict) !== decisionIn(stored) && call.doubt !== "withheld") evidence.dissenters.add(name);
  if (!stored && verdict !== undefined) yield* next(request);
  return stored;
}

function isIterable(value: unknown): value is AsyncGenerator<ModelEvent[], unknown> {
  return typeof value === "object" && value !== null && (Symbol.asyncIterator in value || Symbol.iterator in value);
}

/** A filter always has its effect, since what a replay prints must pass it. A doubt only keeps its rewrite from being reported. */
function filter(call: HookCall): unknown {
  const { playback, name } = call;
  const { evidence } = playback;
  const { channel, length } = call.ctx as TextContext;
  // A reason that is filtered for the audit log is no part of the run.
  if (channel === "notice" && length === undefined) return call.invoke();
  let [text, output] = ["", ""];
  /** A filter that holds text back is taken to give the same result however the text is cut. */
  let holds = false;

  function weigh(made: string | undefined, sliceable: boolean | undefined): void {
    const dependsOnCuts = length === undefined && !sliceable && !holds;
    call.raise(dependsOnCuts && !evidence.hasModelsDeltas(name) ? "deltas" : evidence.ofFiltering(name, text, made));
    if (call.doubt) {
      playback.leaveOut(name, "onText", call.doubt);
      evidence.isTextInDoubt ||= isEnforced(call.hook);
    } else playback.trustFilter(name, text);
  }

  /** Stays synchronous unless `work` is not. */
  function attempt<T>(work: () => T, sliceable?: boolean): T {
    const fail = (thrown: unknown): never => {
      weigh(undefined, sliceable);
      throw thrown;
    };
    try {
      const result = work();
      return result instanceof Promise ? (result.catch(fail) as T) : result;
    } catch (thrown) {
      return fail(thrown);
    }
  }

  return andThen(
    attempt(() => call.invoke(), true),
    (made) => {
      if (made === undefined && !call.doubt) evidence.declined(name, channel);
      const own = made as Partial<TextFilter> | undefined;
      if (typeof own?.push !== "function" || typeof own.flush !== "function") return made;
      const { sliceable } = own;
      return {
        sliceable,
        push(piece) {
          text += piece;
          return andThen(
            attempt(() => (own as TextFilter).push(piece), sliceable),
            (released) => {
              output += released;
              holds ||= released === "";
              return released;
            },
          );
        },
        flush: () =>
          andThen(
            attempt(() => (own as TextFilter).flush(), sliceable),
            (rest) => {
              holds ||= rest !== "";
              if (output + rest !== text) weigh(output + rest, sliceable);
              return rest;
            },
          ),
      } satisfies TextFilter;
    },
  );
}

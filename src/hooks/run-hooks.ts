import type { EventType } from "../schema/events.ts";
import { copy, type Json, toJson } from "../schema/json.ts";
import type { HookTrace } from "../schema/trace.ts";
import { copyInSteps } from "../util/large-json.ts";
import { inSlices } from "../util/pace.ts";
import type { Chain, Link } from "./chain.ts";
import { isEnforced, isExitPoint, matchesTool } from "./chain.ts";
import { parseVerdict } from "./dispatch.ts";
import type { HookFailure } from "./errors.ts";
import type { HandlerHost, Ruling, RunFacts, StateHolder } from "./handler.ts";
import { Handler } from "./handler.ts";
import { Backlog } from "./trial.ts";
import type { Hook, HookContext, Point, Secret, Secrets, TextSpan } from "./types.ts";
import * as verdicts from "./verdicts.ts";

/** Each hook's `ctx.state`, by hook name. */
export type SavedStates = [name: string, state: HookContext["state"]][];

interface RunHooksOptions
  extends Pick<HandlerHost, "context" | "abort" | "threadState" | "secrets" | "sentTexts" | "hasTranscript" | "keys"> {
  chain: Chain;
  /** What the hooks kept and did before a pause. */
  states: SavedStates;
  trace: readonly HookTrace[];
  /** Hears of every failure as it happens, before the error is thrown. */
  onFailure(handler: Handler, failure: HookFailure): void;
  onRuling(handler: Handler, ruling: Ruling): void;
}

/** An agent's chain, bound to one run. A handler is made when its hook is first called. */
export class RunHooks implements HandlerHost {
  readonly context: RunFacts;
  readonly abort: HandlerHost["abort"];
  readonly threadState: HandlerHost["threadState"];
  readonly secrets: Secrets;
  readonly sentTexts: HookContext["sentTexts"];
  readonly hasTranscript: boolean;
  readonly keys: HandlerHost["keys"];
  /** An enforced `onText` hook has failed. */
  hasFilterFailed = false;
  /** An enforced `onText` or `onEvent` hook has failed. */
  hasExitFailed = false;
  /** The trace has counts that the audit log should be given now. Whoever takes them clears this. */
  hasDueCounts = false;
  readonly #options: RunHooksOptions;
  readonly #points: Chain["points"]["stream"];
  readonly #events: Chain["events"]["stream"];
  readonly #handlers: (Handler | undefined)[];
  readonly #trace: HookTrace[];
  #states: Map<string, StateHolder> | undefined;
  #backlogs: Map<Hook, Backlog> | undefined;

  constructor(options: RunHooksOptions) {
    const { chain, context } = options;
    this.context = context;
    this.abort = options.abort;
    this.threadState = options.threadState;
    this.secrets = options.secrets;
    this.sentTexts = options.sentTexts;
    this.hasTranscript = options.hasTranscript;
    this.keys = options.keys;
    this.#options = options;
    this.#points = chain.points[context.mode];
    this.#events = chain.events[context.mode];
    this.#handlers = new Array(chain.links.length);
    this.#trace = options.trace.map(copyTrace);
  }

  has(point: Point, tool?: string): boolean {
    const links = this.#points[point];
    return tool === undefined ? links.length > 0 : links.some(({ hook }) => matchesTool(hook.match, tool));
  }

  /** Whether a hook at this point has any effect. */
  enforces(point: Point): boolean {
    return this.#points[point].some(({ hook }) => isEnforced(hook));
  }

  /** The enforced text filters, for a text that is no part of the run. They cannot fail it, or change its trace or states. */
  filtersAside(): Handler[] {
    const links = this.#points.onText.filter(({ hook }) => isEnforced(hook));
    return links.map((link) => new Handler(link, blankTrace(link), this.#hostAside(link)));
  }

  /** The handlers of a point, in order. With `tool`, only those whose `match` accepts it. */
  at(point: Point, tool?: string): Handler[] {
    const handlers: Handler[] = [];
    for (const link of this.#points[point]) {
      if (tool === undefined || matchesTool(link.hook.match, tool)) handlers.push(this.handler(link));
    }
    return handlers;
  }

  eventLinks(type: EventType): readonly Link[] {
    return this.#events[type];
  }

  handler(link: Link): Handler {
    return this.#handlers[link.index] ?? this.#bind(link);
  }

  /** Whether a hook sees what a model is sent. If so, nothing may be cut before it has. */
  get guardsModel(): boolean {
    return this.enforces("transformContext") || this.enforces("aroundModel");
  }

  /** Whether a hook that sees what a model is sent has no `findSecrets`, and so cannot say where a cut would be safe. */
  get guardsModelBlindly(): boolean {
    const links = [...this.#points.transformContext, ...this.#points.aroundModel];
    return links.some(({ hook }) => isEnforced(hook) && !hook.findSecrets);
  }

  /** Asks every hook that has `findSecrets`, or only those of them that are `among` these. */
  async findSecrets(text: string, among?: readonly Hook[]): Promise<TextSpan[]> {
    const found: TextSpan[][] = [];
    for (const link of this.#options.chain.finders) {
      if (among && !among.includes(link.hook)) continue;
      const handler = this.handler(link);
      // The question may come while an event is being published, so waiting for another to go out would never end.
      const ctx = handler.contextWith({
        emit: async (name: string, data?: unknown) => void handler.ctx.emit(name, data),
      });
      const spans = await handler.call(link.hook, link.hook.findSecrets, text, ctx);
      found.push(parseVerdict(handler, verdicts.findSecrets, spans));
    }
    return found.flat();
  }

  /** Gives each hook that has `readBeforeCut` a copy of the start of a result. */
  async readBeforeCut(output: Json): Promise<void> {
    for (const link of this.#options.chain.finders) {
      if (!link.hook.readBeforeCut) continue;
      const handler = this.handler(link);
      await handler.call(link.hook, link.hook.readBeforeCut, await inSlices(copyInSteps(output)), handler.ctx);
    }
  }

  /** Changes `ctx` for every hook at once, those that have already been called too. */
  update(changes: Partial<Pick<HookContext, "metadata" | "model" | "provider" | "resumed">>): void {
    Object.assign(this.context, changes);
    for (const handler of this.#handlers) if (handler) Object.assign(handler.ctx, handler.view(changes));
  }

  failed(handler: Handler, failure: HookFailure): void {
    if (handler.isEnforced) {
      this.hasFilterFailed ||= failure.point === "onText";
      this.hasExitFailed ||= isExitPoint(failure.point);
    }
    this.#options.onFailure(handler, failure);
  }

  countIsDue(): void {
    this.hasDueCounts = true;
  }

  decided(handler: Handler, ruling: Ruling): void {
    this.#options.onRuling(handler, ruling);
  }

  backlogOf(hook: Hook): Backlog {
    this.#backlogs ??= new Map();
    const backlog = this.#backlogs.get(hook) ?? new Backlog();
    this.#backlogs.set(hook, backlog);
    return backlog;
  }

  /** Whether a hook that is not enforced has yet to see some of the run. */
  get isBehind(): boolean {
    return this.#backlogs !== undefined && [...this.#backlogs.values()].some(({ isBusy }) => isBusy);
  }

  async catchUp(): Promise<void> {
    await Promise.all(Array.from(this.#backlogs?.values() ?? [], (backlog) => backlog.catchUp()));
  }

  stateOf(hook: string): StateHolder {
    this.#states ??= new Map(this.#options.states.map(([name, state]) => [name, { state: copy(state) }]));
    let holder = this.#states.get(hook);
    if (!holder) {
      holder = { state: {} };
      this.#states.set(hook, holder);
    }
    return holder;
  }

  /** Copies of the hooks' states. A hook whose state is not JSON fails here. */
  saveStates(): SavedStates {
    if (!this.#states) return this.#options.states;
    return Array.from(this.#states, ([name, { state }]) => {
      try {
        return [name, toJson(state) as HookContext["state"]];
      } catch {
        const handler = this.#handlers.find((handler) => handler?.hook.name === name);
        const failure = handler?.fail("kept something that is not JSON in ctx.state");
        if (handler?.isEnforced !== false) throw failure;
        return [name, {}];
      }
    });
  }

  trace(): HookTrace[] {
    return this.#trace.map(copyTrace);
  }

  /** The trace itself rather than a copy. The hooks go on changing it. */
  get liveTrace(): readonly Readonly<HookTrace>[] {
    return this.#trace;
  }

  /** A host that gives its handler copies of the hook's states, and ignores its verdicts and failures. */
  #hostAside(link: Link): HandlerHost {
    let threadState: StateHolder | undefined;
    return {
      ...this.#options,
      threadState: {
        of: () => (threadState ??= { state: copy(this.threadState.of(this.handler(link)).state) }),
        save() {},
      },
      stateOf: (hook) => ({ state: copy(this.stateOf(hook).state) }),
      backlogOf: (hook) => this.backlogOf(hook),
      countIsDue() {},
      decided() {},
      failed() {},
    };
  }

  #bind(link: Link): Handler {
    const { point } = link;
    const { name } = link.hook;
    let trace = this.#trace.find((entry) => entry.name === name && entry.point === point);
    if (!trace) {
      trace = blankTrace(link);
      this.#trace.push(trace);
    }
    const handler = new Handler(link, trace, this);
    // A paused run may meet a module in which the hook has been turned on or off.
    if (!handler.isEnforced) trace.enforced = false;
    else if (trace.enforced === false) delete trace.enforced;
    this.#handlers[link.index] = handler;
    return handler;
  }
}

function blankTrace({ hook: { name }, point }: Link): HookTrace {
  return { name, point, calls: 0, rewrites: 0, suppressions: 0, decisions: 0, failures: 0, ms: 0 };
}

function copyTrace(entry: HookTrace): HookTrace {
  const ms = Math.max(0, Math.round(entry.ms * 1000) / 1000);
  const copy = { ...entry, ms };
  if (entry.matches) copy.matches = { ...entry.matches };
  if (entry.restorations) copy.restorations = { ...entry.restorations };
  return copy;
}

/** `ctx.secrets`. */
export class SecretList implements Secrets {
  readonly list: Secret[] = [];
  #seen: Set<string> | undefined;

  constructor(saved: readonly Secret[]) {
    for (const { value, rule } of saved) this.add(value, rule);
  }

  add(value: string, rule: string): void {
    if (typeof value !== "string" || typeof rule !== "string") throw new TypeError("ctx.secrets.add takes two strings");
    const key = `${rule.length} ${rule}${value}`;
    this.#seen ??= new Set();
    if (value === "" || this.#seen.has(key)) return;
    this.#seen.add(key);
    this.list.push(Object.freeze({ value, rule }));
  }
}

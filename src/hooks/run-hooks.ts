import type { EventType } from "../schema/events.ts";
import type { HookTrace } from "../schema/trace.ts";
import { type Chain, type Link, matchesTool } from "./chain.ts";
import { Context, type StateHolder } from "./context.ts";
import type { HookFailure } from "./errors.ts";
import { Handler, type Supervisor } from "./handler.ts";
import { type ChainPoint, isExitPoint } from "./points.ts";
import type { HookContext } from "./types.ts";

/** Each hook's `ctx.state`, by hook name. */
export type SavedStates = [name: string, state: HookContext["state"]][];

export interface RunHooksOptions {
  chain: Chain;
  context: Omit<HookContext, "state">;
  states: SavedStates;
  halt: Pick<Supervisor, "waiting" | "lingering">;
  /** What the hooks did before a pause. */
  trace: readonly HookTrace[];
  /** Hears of every failure as it happens, before the error is thrown. */
  onFailure(failure: HookFailure): void;
}

/** An agent's chain, bound to one run. A handler is made when its hook is first called. */
export class RunHooks implements Supervisor {
  readonly waiting: Supervisor["waiting"];
  readonly lingering: Supervisor["lingering"];
  readonly #options: RunHooksOptions;
  readonly #points: Chain["points"]["stream"];
  readonly #events: Chain["events"]["stream"];
  readonly #handlers: (Handler | undefined)[];
  readonly #trace: HookTrace[];
  readonly #states: Map<string, StateHolder>;
  readonly #failedPoints = new Set<ChainPoint>();

  constructor(options: RunHooksOptions) {
    this.waiting = options.halt.waiting;
    this.lingering = options.halt.lingering;
    this.#options = options;
    this.#points = options.chain.points[options.context.mode];
    this.#events = options.chain.events[options.context.mode];
    this.#handlers = options.chain.links.map(() => undefined);
    this.#trace = options.trace.map(copyTrace);
    this.#states = new Map(options.states.map(([name, state]) => [name, { state }]));
  }

  has(point: ChainPoint, tool?: string): boolean {
    return this.#links(point, tool).length > 0;
  }

  /** The handlers of a point, in order. With `tool`, only those whose `match` accepts it. */
  at(point: ChainPoint, tool?: string): Handler[] {
    return this.#links(point, tool).map((link) => this.handler(link));
  }

  eventLinks(type: EventType): readonly Link[] {
    return this.#events[type];
  }

  handler(link: Link): Handler {
    return this.#handlers[link.index] ?? this.#bind(link);
  }

  /** What every hook's `ctx` is made from, and a tool's. */
  get context(): RunHooksOptions["context"] {
    return this.#options.context;
  }

  /** Changes `ctx` for every hook at once, those that have already been called too. */
  update(changes: Partial<Pick<HookContext, "metadata" | "model" | "provider">>): void {
    Object.assign(this.#options.context, changes);
    for (const handler of this.#handlers) if (handler) Object.assign(handler.ctx, changes);
  }

  hasFailed(point: ChainPoint): boolean {
    return this.#failedPoints.size > 0 && this.#failedPoints.has(point);
  }

  failed(failure: HookFailure): void {
    this.#failedPoints.add(failure.point);
    this.#options.onFailure(failure);
  }

  /** A hook whose state is not JSON fails here. */
  saveStates(): SavedStates {
    for (const handler of this.#handlers) {
      try {
        JSON.stringify(handler?.ctx.state);
      } catch {
        throw handler?.fail("kept something that is not JSON in ctx.state");
      }
    }
    return [...this.#states].map(([name, { state }]) => [name, state]);
  }

  trace(): HookTrace[] {
    return this.#trace.map(copyTrace);
  }

  #links(point: ChainPoint, tool: string | undefined): readonly Link[] {
    const links = this.#points[point];
    return tool === undefined ? links : links.filter(({ hook }) => matchesTool(hook.match, tool));
  }

  #bind(link: Link): Handler {
    const { point } = link;
    const { name } = link.hook;
    let trace = this.#trace.find((entry) => entry.name === name && entry.point === point);
    if (!trace) {
      trace = { name, point, calls: 0, rewrites: 0, suppressions: 0, decisions: 0, failures: 0, ms: 0 };
      this.#trace.push(trace);
    }
    const handler = new Handler(link, this.#context(link), trace, this);
    this.#handlers[link.index] = handler;
    return handler;
  }

  #context({ hook, point }: Link): HookContext {
    const { context } = this.#options;
    const holder = this.#states.get(hook.name) ?? { state: {} };
    this.#states.set(hook.name, holder);
    return new Context(context, holder, isExitPoint(point) ? refuseEmit : context.emit);
  }
}

function refuseEmit(): never {
  throw new TypeError("ctx.emit cannot be used in onEvent or onText");
}

function copyTrace(entry: HookTrace): HookTrace {
  const ms = Math.max(0, Math.round(entry.ms * 1000) / 1000);
  return entry.matches ? { ...entry, ms, matches: { ...entry.matches } } : { ...entry, ms };
}

import type { EventType } from "../schema/events.ts";
import type { HookTrace } from "../schema/trace.ts";
import { type Chain, type Link, matchesTool } from "./chain.ts";
import { Context, type StateHolder } from "./context.ts";
import type { HookFailure } from "./errors.ts";
import { Handler, type Supervisor } from "./handler.ts";
import { isExitPoint } from "./points.ts";
import type { HookContext, Point } from "./types.ts";

/** Each hook's `ctx.state`, by hook name. */
export type SavedStates = [name: string, state: HookContext["state"]][];

export interface RunHooksOptions {
  chain: Chain;
  context: Omit<HookContext, "state">;
  states: SavedStates;
  waiting: Supervisor["waiting"];
  /** What the hooks did before a pause. */
  trace: readonly HookTrace[];
  /** Hears of every failure as it happens, before the error is thrown. */
  onFailure(failure: HookFailure): void;
}

/** An agent's chain, bound to one run. A handler is made when its hook is first called. */
export class RunHooks implements Supervisor {
  readonly waiting: Supervisor["waiting"];
  readonly #options: RunHooksOptions;
  readonly #points: Chain["points"]["stream"];
  readonly #events: Chain["events"]["stream"];
  readonly #handlers: (Handler | undefined)[];
  readonly #trace: HookTrace[];
  readonly #states: Map<string, StateHolder>;

  constructor(options: RunHooksOptions) {
    this.waiting = options.waiting;
    this.#options = options;
    this.#points = options.chain.points[options.context.mode];
    this.#events = options.chain.events[options.context.mode];
    this.#handlers = options.chain.links.map(() => undefined);
    this.#trace = options.trace.map(copyTrace);
    this.#states = new Map(options.states.map(([name, state]) => [name, { state }]));
  }

  has(point: Point, tool?: string): boolean {
    return this.#links(point, tool).length > 0;
  }

  /** The handlers of a point, in order. With `tool`, only those whose `match` accepts it. */
  at(point: Point, tool?: string): Handler[] {
    return this.#links(point, tool).map((link) => this.handler(link));
  }

  eventLinks(type: EventType): readonly Link[] {
    return this.#events[type];
  }

  handler(link: Link): Handler {
    return this.#handlers[link.index] ?? this.#bind(link);
  }

  failed(failure: HookFailure): void {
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

  #links(point: Point, tool: string | undefined): readonly Link[] {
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

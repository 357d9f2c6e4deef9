import type { HookContext } from "./types.ts";

/** Holds one hook's `ctx.state`, so that all of its contexts have the same one, even if it is replaced. */
export interface StateHolder {
  state: HookContext["state"];
}

/** A class, because an object literal with accessors costs many times as much to make, and to read in a hot hook. */
export class Context implements HookContext {
  readonly agent: HookContext["agent"];
  readonly model: HookContext["model"];
  readonly provider: HookContext["provider"];
  readonly mode: HookContext["mode"];
  readonly runId: HookContext["runId"];
  readonly threadId: HookContext["threadId"];
  readonly auth: HookContext["auth"];
  readonly metadata: HookContext["metadata"];
  readonly signal: HookContext["signal"];
  readonly from: HookContext["from"];
  readonly resumed: HookContext["resumed"];
  readonly emit: HookContext["emit"];
  readonly #holder: StateHolder;

  constructor(run: Omit<HookContext, "state">, holder: StateHolder, emit = run.emit) {
    this.agent = run.agent;
    this.model = run.model;
    this.provider = run.provider;
    this.mode = run.mode;
    this.runId = run.runId;
    this.threadId = run.threadId;
    this.auth = run.auth;
    this.metadata = run.metadata;
    this.signal = run.signal;
    this.from = run.from;
    this.resumed = run.resumed;
    this.emit = emit;
    this.#holder = holder;
  }

  get state(): HookContext["state"] {
    return this.#holder.state;
  }

  set state(state: HookContext["state"]) {
    this.#holder.state = state;
  }
}

import type { HookContext } from "./types.ts";

/** Holds one hook's `ctx.state`, so that all of its contexts have the same one, even if it is replaced. */
export interface StateHolder {
  state: HookContext["state"];
}

/** A class, because an object literal with accessors costs many times as much to make, and to read in a hot hook. */
class Context {
  readonly #holder: StateHolder;

  constructor(holder: StateHolder) {
    this.#holder = holder;
  }

  get state(): HookContext["state"] {
    return this.#holder.state;
  }

  set state(state: HookContext["state"]) {
    this.#holder.state = state;
  }
}

export function createContext<Extra extends object>(
  fields: Omit<HookContext, "state">,
  holder: StateHolder,
  extra: Extra,
): HookContext & Extra {
  return Object.assign(new Context(holder), fields, extra);
}

import { isEnforced, isMask, isObserver } from "../../hooks/chain.ts";
import { HookFailure } from "../../hooks/errors.ts";
import type { Handler, StateHolder } from "../../hooks/handler.ts";
import { REMEMBERED } from "../../hooks/hook-set.ts";
import { copy, isRecord, sameJson } from "../../schema/json.ts";
import type { Scope } from "../../schema/scope.ts";
import type { RunRecord, StoredThreadState } from "../../store/store.ts";
import { FORMAT_2_MASKS } from "../../store/store.ts";
import type { Awaitable } from "../../util/async.ts";
import { Mutex } from "../../util/async.ts";
import { toBase64 } from "../../util/encoding.ts";
import { createPacer } from "../../util/pace.ts";
import type { Sealer } from "../seal.ts";
import type { Services } from "../services.ts";
import { asStoreFailure, Superseded } from "./abort.ts";

const MAX_BYTES = 256_000;
/** As many as `mask()` remembers. */
const MAX_FORMAT_2_MASKS = 2048;

const UNREADABLE = "has a threadState that was sealed under another secret; set HOOKLINE_SECRET_PREVIOUS to that";

/** A row has one sealed text, and then any earlier ones that would not open when it was written. */
const SEPARATOR = " ";

type State = StateHolder["state"];

/** The state of `FORMAT_2_MASKS`. */
type Format2Masks = {
  masks?: string[];
  /** In base64, the keys that may have signed them under earlier secrets. */
  keys?: string[];
};

/** One hook's row, opened. */
interface Row {
  json: string | undefined;
  /** Whether it should be sealed again, because the previous secret or more than one text went into it. */
  isStale: boolean;
  /** The sealed texts that no secret opens. */
  unopened: string[];
}

/** A thread's states, lent to hooks that run beside its own run. What they change is kept here, for that run to merge. */
export interface Loan {
  threadId: string;
  /** By hook. It is replaced, never changed. */
  changes: Record<string, State>;
}

/** The state of a hook that has used it in this run, or that a branch has inherited. */
interface LoadedState extends StateHolder {
  /** Its JSON as the store has it. */
  saved: string;
  /** The handler that had it last, which fails if it cannot be stored. */
  handler?: Handler;
  /** Whether that handler has had it since the last save. */
  isPending?: boolean;
}

interface ChangedState {
  hook: string;
  loaded?: LoadedState;
  json: string;
}

/**
 * Every hook's `ctx.threadState` for one thread. A run and its sub-agents share one of these. A state is parsed when its
 * hook first reads it, and is written only when its JSON has changed or the previous secret sealed it. What no secret
 * opens is kept as it is, in case its secret is restored.
 */
export class ThreadState {
  /** Goes up whenever a hook reads or replaces its state. */
  uses = 0;
  /** False as long as there can be nothing to save. */
  isUsed = false;
  readonly #services: Services;
  readonly #loan: Loan | undefined;
  /** What the store had, by hook. A stale row is sealed again at the next save, whether or not it is read. */
  readonly #rows = new Map<string, Row>();
  readonly #loaded = new Map<string, LoadedState>();
  readonly #writes = new Mutex();
  /** Every save that is asked for during a write shares the one write that follows it. */
  #nextSave: Awaitable<void> | undefined;
  /** The run in whose name changes are written. The store refuses them once it has lost the thread. */
  writer: RunRecord;

  constructor(services: Services, writer: RunRecord, loan?: Loan) {
    this.#services = services;
    this.#loan = loan;
    this.writer = writer;
  }

  /** Takes the states that the thread has in the store. Without `stored`, it reads them. */
  async load(stored?: readonly StoredThreadState[]): Promise<void> {
    const { tenant, run } = this.writer;
    const { threadId } = this.#loan ?? run;
    const states = stored ?? (await this.#services.store.threadStates({ tenant }, threadId));
    for (const state of states) {
      const row = await this.#unseal(threadId, state);
      if (this.#loan) row.isStale = false;
      this.#rows.set(state.hook, row);
      this.isUsed ||= row.isStale;
    }
    if (this.#loan) this.merge(this.#loan.changes);
  }

  /** Lays the changes of a loan over these states. */
  merge(changes: Loan["changes"]): void {
    for (const [hook, changed] of Object.entries(changes)) mergeInto(this.#open(hook).state, copy(changed));
  }

  /** Adds the states of threads whose history this one continues. Where two have the same key, the first wins. */
  async inherit(scope: Scope, threadIds: readonly string[]): Promise<void> {
    const inherited = new Map<string, State>();
    let masks: Format2Masks | undefined;
    const pace = createPacer();
    // The last comes first, so that each state is laid over the others once and nothing is copied again.
    for (const threadId of [...new Set(threadIds)].reverse()) {
      if (threadId === this.writer.run.threadId) continue;
      await pace();
      const states = await this.#services.store.threadStates(scope, threadId);
      for (const state of states) {
        const { hook } = state;
        const { json, unopened } = await this.#unseal(threadId, state);
        // This thread would have no sign that a state is missing, so the copy of the history must not be stored.
        if (unopened.length > 0 && this.#isRequired(hook))
          throw new HookFailure(hook, "beforeRun", { what: UNREADABLE });
        if (json === undefined) continue;
        if (hook === FORMAT_2_MASKS) masks = joinMasks(masks ?? {}, JSON.parse(json));
        // A person approved those calls for that thread alone.
        else if (hook !== REMEMBERED) inherited.set(hook, mergeInto(inherited.get(hook) ?? {}, JSON.parse(json)));
      }
    }
    for (const [hook, state] of inherited) {
      const own = this.#open(hook);
      own.state = mergeInto(state, own.state);
    }
    if (!masks) return;
    const own = this.#open(FORMAT_2_MASKS);
    own.state = joinMasks(masks, own.state);
  }

  of(handler: Handler): StateHolder {
    const { name, optionalThreadState } = handler.hook;
    if (this.#rows.get(name)?.unopened.length && !optionalThreadState) {
      const failure = handler.fail(UNREADABLE);
      // That has aborted the run, unless the hook has no effect there. An abort that is thrown is not logged as a second failure.
      throw handler.ctx.signal.reason ?? failure;
    }
    const loaded = this.#open(name);
    // Format 2 named no hook, so its values go to any mask.
    if (!loaded.handler && isMask(handler.hook)) this.#giveFormat2Masks(name, loaded.state);
    // An observer's failure is only logged, so it must not take the blame for what another point may have changed.
    if (!loaded.isPending || !isObserver(handler.point)) loaded.handler = handler;
    loaded.isPending = true;
    this.uses++;
    return loaded;
  }

  /** A state of the runtime's own, under a name that no hook may have. Whoever uses it keeps it small. */
  reserved(name: string): State {
    return this.#open(name).state;
  }

  /** Commits the states that have changed. One that cannot be stored fails its hook, and goes back to what it was. */
  save(): Awaitable<void> {
    if (!this.isUsed) return undefined;
    if (this.#nextSave) return this.#nextSave;
    const waits = this.#writes.isBusy;
    const saving = this.#writes.take(() => {
      if (waits) this.#nextSave = undefined;
      const changed = [...this.#loaded].flatMap(([hook, loaded]): ChangedState | [] => {
        const json = serialise(loaded);
        loaded.isPending = false;
        return json === loaded.saved && !this.#rows.get(hook)?.isStale ? [] : { hook, loaded, json };
      });
      for (const [hook, { json, isStale }] of this.#rows)
        if (isStale && !this.#loaded.has(hook)) changed.push({ hook, json: json as string });
      return changed.length > 0
        ? this.#write(changed).catch((error) => Promise.reject(asStoreFailure(error)))
        : undefined;
    });
    if (waits) this.#nextSave = saving;
    return saving;
  }

  async #write(changed: readonly ChangedState[]): Promise<void> {
    const { store, sealer } = this.#services;
    const { tenant, run, epoch } = this.writer;
    if (this.#loan) return this.#keepOnLoan(this.#loan, changed);
    const states: StoredThreadState[] = [];
    for (const { hook, json } of changed) {
      const sealed = await sealer.seal(stateOwner(tenant, run.threadId, hook), json);
      states.push({ hook, state: [sealed, ...(this.#rows.get(hook)?.unopened ?? [])].join(SEPARATOR) });
    }
    if (!(await store.saveThreadStates(run.id, epoch, states))) throw new Superseded();
    for (const { hook, loaded, json } of changed) {
      if (loaded) loaded.saved = json;
      const row = this.#rows.get(hook);
      if (row) row.isStale = false;
    }
  }

  #keepOnLoan(loan: Loan, changed: readonly ChangedState[]): void {
    for (const { hook, loaded, json } of changed) {
      const lent = JSON.parse(this.#storedJson(hook));
      loan.changes = { ...loan.changes, [hook]: changedKeys(lent, JSON.parse(json)) };
      if (loaded) loaded.saved = json;
    }
  }

  #storedJson(hook: string): string {
    return this.#rows.get(hook)?.json ?? "{}";
  }

  #open(hook: string): LoadedState {
    this.isUsed = true;
    const saved = this.#storedJson(hook);
    const loaded = this.#loaded.get(hook) ?? { saved, state: JSON.parse(saved) };
    this.#loaded.set(hook, loaded);
    return loaded;
  }

  /**
   * Format 2 kept one memory for all masks, under no hook's name. A mask is given it if it has no stored state yet, or
   * if this run has inherited more of it. A mask that could not convert it all is given the keys again.
   */
  #giveFormat2Masks(hook: string, state: State): void {
    const inherited = this.#loaded.get(FORMAT_2_MASKS)?.state;
    const isNew = inherited || this.#rows.get(hook)?.json === undefined;
    if (!isNew && !state.masks) return;
    const { masks, keys }: Format2Masks = inherited ?? JSON.parse(this.#storedJson(FORMAT_2_MASKS));
    if (isNew && masks) state.masks = masks;
    if (keys) state.keys = keys;
  }

  async #unseal(threadId: string, stored: StoredThreadState): Promise<Row> {
    const row = await openRow(this.#services.sealer, this.writer.tenant, threadId, stored);
    const { hook } = stored;
    if (row.unopened.length > 0) this.#services.log("warn", `a hook ${UNREADABLE}`, { threadId, hook });
    return hook === FORMAT_2_MASKS ? this.#withPreviousKey(row) : row;
  }

  /** Only a mask can convert format 2's masks, and none may run before the previous secret is dropped. */
  async #withPreviousKey(row: Row): Promise<Row> {
    const key = await this.#services.sealer.derivePreviousKey("mask", "memory", this.writer.tenant);
    if (!key || row.json === undefined) return row;
    const json = JSON.stringify(joinMasks(JSON.parse(row.json), { keys: [toBase64(key)] }));
    return { ...row, json, isStale: row.isStale || json !== row.json };
  }

  /** Whether some agent has a hook of this name that cannot do without its state. */
  #isRequired(name: string): boolean {
    const hooks = [...this.#services.agents.values()].flatMap(({ chain }) => chain.hooks);
    return hooks.some((hook) => hook.name === name && isEnforced(hook) && !hook.optionalThreadState);
  }
}

const stateOwner = (tenant: string, threadId: string, hook: string): string =>
  JSON.stringify(["threadState", tenant, threadId, hook]);

/** Where several of a row's texts open, the newest is laid over the others. */
export async function openRow(
  sealer: Sealer,
  tenant: string,
  threadId: string,
  { hook, state }: StoredThreadState,
): Promise<Row> {
  const row: Row = { json: undefined, isStale: false, unopened: [] };
  if (hook === FORMAT_2_MASKS && state.startsWith("[")) return { ...row, json: `{"masks":${state}}` };
  for (const sealed of state.split(SEPARATOR)) {
    const opened = await sealer.open(stateOwner(tenant, threadId, hook), sealed);
    if (!opened) row.unopened.push(sealed);
    else if (row.json === undefined) [row.json, row.isStale] = [opened.text, opened.isStale];
    else [row.json, row.isStale] = [JSON.stringify(mergeInto(JSON.parse(opened.text), JSON.parse(row.json))), true];
  }
  return row;
}

function serialise(loaded: LoadedState): string {
  let fault = "kept something that is not a JSON object in ctx.threadState";
  try {
    const json = JSON.stringify(loaded.state);
    if (json === loaded.saved) return json;
    if (json.startsWith("{")) {
      if (new TextEncoder().encode(json).length <= MAX_BYTES) return json;
      fault = `kept more than ${MAX_BYTES / 1000} kB in ctx.threadState`;
    }
  } catch {
    // It has a cycle or a BigInt.
  }
  // Inherited states may be too large together. Their hook has not seen them yet, and may still trim them.
  if (!loaded.handler) return loaded.saved;
  loaded.state = JSON.parse(loaded.saved);
  loaded.handler.fail(fault);
  return loaded.saved;
}

/** Lays `over` on `base`, which it changes. Objects under the same key are merged in the same way. */
function mergeInto(base: State, over: State): State {
  for (const [key, next] of Object.entries(over)) {
    const old = Object.hasOwn(base, key) ? base[key] : undefined;
    const value = isRecord(old) && isRecord(next) ? mergeInto(old, next) : next;
    // Assigning to `__proto__` would set the prototype.
    Object.defineProperty(base, key, { value, enumerable: true, writable: true, configurable: true });
  }
  return base;
}

/** What `mergeInto` must lay on `before` to make `after`, but for keys that are gone. */
function changedKeys(before: State, after: State): State {
  const changed = Object.entries(after).filter(([key, value]) => !sameJson(value, before[key]));
  return Object.fromEntries(
    changed.map(([key, value]) => {
      const old = before[key];
      return [key, isRecord(old) && isRecord(value) ? changedKeys(old, value) : value];
    }),
  );
}

/** Adds a thread's masks of format 2 after `older`, and keeps the newest. */
function joinMasks(older: Format2Masks, newer: Format2Masks): Format2Masks {
  const union = (field: keyof Format2Masks) => [...new Set([...(older[field] ?? []), ...(newer[field] ?? [])])];
  return { masks: union("masks").slice(-MAX_FORMAT_2_MASKS), keys: union("keys") };
}

import { isObserver } from "../../hooks/chain.ts";
import { HookError, type HookFailure } from "../../hooks/errors.ts";
import type { Handler, Ruling } from "../../hooks/handler.ts";
import { filterForLog } from "../../hooks/text-filters.ts";
import type { AuditEntry } from "../../schema/audit.ts";
import type { RunEvent } from "../../schema/events.ts";
import { auditId, newAuditId } from "../../schema/ids.ts";
import type { HookTrace } from "../../schema/trace.ts";
import type { AuditRecord, RunRecord } from "../../store/store.ts";
import { isHighSurrogate } from "../../util/encoding.ts";
import { isInstance, messageOf } from "../../util/thrown.ts";
import type { RunCore } from "../run/run.ts";
import type { Step } from "../run/state.ts";

const MAX_REASON = 500;

/** What a verdict tells the audit log. Its time and its run's fields are added here. */
export interface Note extends Pick<AuditEntry, "action" | "hook" | "point" | "enforced"> {
  tool?: string;
  by?: string | null;
  /** What it was about: a call, an approval or a step. A hook that repeats a verdict on one occasion gets one entry. */
  occasion: string;
}

type Entry = Note & Pick<AuditEntry, "at" | "reason" | "count" | "rules">;

/** An entry that waits for an event, with its unfiltered reason. */
interface Awaited {
  entry: Entry;
  reason: string | undefined;
}

/** Entries wait under the id of the call whose result they wait for, or under one of these. */
const NEXT_EVENT = "next event";
const END_OF_BLOCK = "end of block";

/** Which waiting entries an event shows. A block is shown by the end of the run, or by the repair of its context. */
function keyOf(event: RunEvent): string | undefined {
  if (event.type === "tool.result") return event.callId;
  return event.type === "run.complete" || event.type === "context.repaired" ? END_OF_BLOCK : undefined;
}

type Counts = Pick<HookTrace, "rewrites" | "suppressions" | "matches">;

/**
 * One run's entries for the audit log, from a hook's verdict until a commit takes them.
 *
 * A verdict that an event shows is given to the commit which has that event, with the reason that the event has. Any other
 * reason passes the text filters first. Rewrites and suppressions are read off the trace, when a handler says that they are due.
 */
export class RunAudit {
  readonly #core: RunCore;
  readonly #record: RunRecord;
  #ready: Entry[] = [];
  #awaited: Map<string | undefined, Awaited[]> | undefined;
  readonly #filtering: Promise<void>[] = [];
  #noted: Set<string> | undefined;
  /** How much of each trace has been taken. */
  #taken: Map<Readonly<HookTrace>, Counts> | undefined;

  constructor(core: RunCore, record: RunRecord) {
    this.#core = core;
    this.#record = record;
  }

  ruled({ hook, point, isEnforced: enforced, trace }: Handler, { action, reason, call }: Ruling): void {
    const { state, hooks } = this.#core;
    // A hook on trial may be any number of model calls behind the run.
    const occasion = call?.callId ?? String(!enforced && point === "aroundModel" ? trace.calls : state.steps);
    const tool = call && this.#hasTool(call.name) ? call.name : undefined;
    const entry = this.#entryFor({ action, hook: hook.name, point, enforced, tool, occasion });
    if (!entry) return;
    // A result from a client's history is not published, and a run with no transcript stores none.
    const isShown = call ? hooks.hasTranscript && isCallOf(state.openStep, call.callId) : action === "block";
    if (enforced && isShown) this.#await(call?.callId ?? END_OF_BLOCK, entry, reason);
    else this.#filterSoon(entry, reason);
  }

  /** Logs a hook's first failure at each point, and says whether this was it. */
  failed({ isEnforced: enforced }: Handler, { hook, point, what, cause }: HookFailure): boolean {
    const entry = this.#entryFor({ action: "error", hook, point, enforced, occasion: "" });
    if (!entry) return false;
    // An observer may fail after its thread has been deleted, so nothing that it says is kept.
    const said = isInstance(cause, HookError) && !isObserver(point) ? messageOf(cause) : undefined;
    this.#filterSoon({ ...entry, reason: `The hook ${what}.` }, said);
    return true;
  }

  /** Adds an entry whose reason has yet to pass the filters. */
  addRaw(note: Note, reason: string): void {
    const entry = this.#entryFor(note);
    if (entry) this.#filter(entry, reason);
  }

  /** Adds an entry whose reason has passed the filters. */
  add(note: Note, reason: string | undefined): void {
    const entry = this.#entryFor(note);
    if (entry) this.#release(entry, reason);
  }

  /** Hears of each event but the deltas, as its frame is added. `shown` is null if a hook suppressed or hid it. */
  published(raw: RunEvent, shown: RunEvent | null): void {
    if (!this.#awaited?.size) return;
    for (const key of [NEXT_EVENT, keyOf(raw)]) {
      for (const { entry, reason } of this.#awaited.get(key) ?? []) {
        if (reason !== undefined && reason === reasonIn(raw)) this.#release(entry, shown ? reasonIn(shown) : undefined);
        else this.#filter(entry, reason);
      }
      this.#awaited.delete(key);
    }
  }

  get isBusy(): boolean {
    return Boolean(this.#awaited?.size) || this.#filtering.length > 0 || this.#core.hooks.isBehind;
  }

  /** For a run that goes on elsewhere: a verdict that no event has shown has had no effect, and will be asked for again. */
  forgetUnshown(): void {
    this.#awaited = undefined;
  }

  /** Makes every entry ready, since no more events are coming. Never rejects. */
  async drain(): Promise<void> {
    await this.#core.hooks.catchUp();
    for (const { entry, reason } of [...(this.#awaited?.values() ?? [])].flat()) this.#filter(entry, reason);
    this.#awaited = undefined;
    while (this.#filtering.length > 0) await this.#filtering.pop();
  }

  /** Gives what is ready to a commit. Counts go only with one that is being made anyway, for its frames or its record. */
  take(commit: "none" | "frames" | "record"): AuditRecord[] | undefined {
    if (commit === "record" || (commit === "frames" && this.#core.hooks.hasDueCounts)) this.#count();
    if (this.#ready.length === 0) return undefined;
    return this.#ready.splice(0).map((entry) => recordOf(this.#record, entry));
  }

  /** For a commit that has the run's record but leaves out its last frames, and so must leave out their verdicts too. */
  takeCounts(): AuditRecord[] | undefined {
    const verdicts = this.#ready.splice(0);
    const counts = this.take("record");
    this.#ready = verdicts;
    return counts;
  }

  /** Gives what is ready to a commit that the store may turn down, and keeps it for the next unless `isMade`. */
  async offer<T>(commit: (records: AuditRecord[]) => Promise<T>, isMade: (result: T) => boolean): Promise<T> {
    this.#count();
    const entries = this.#ready.splice(0);
    const records = entries.map((entry) => recordOf(this.#record, entry));
    const result = await commit(records);
    if (isMade(result)) this.committed(records);
    else this.#ready = entries.concat(this.#ready);
    return result;
  }

  /** Counts and logs entries that the store has taken. */
  committed(records: readonly AuditRecord[]): void {
    const { metrics, log } = this.#core.services;
    for (const record of records) {
      const { action, hook, point, enforced, tool, by, count, runId, tenant, agent, user } = record;
      metrics.verdict(record);
      // A failure and a person's decision have lines of their own, and the run's last line has the counts.
      if (action === "error" || by !== undefined || count !== undefined) continue;
      log("info", "hook verdict", { runId, action, hook, point, enforced, ...(tool && { tool }), agent, tenant, user });
    }
  }

  /** Commits the entries of hooks that were called beside the run `record`, by a request that does not write it. Never rejects. */
  async commitBeside(record: RunRecord = this.#record): Promise<void> {
    await this.drain();
    this.#count();
    // Many requests may join a run at the same step, and their entries must not share an id.
    const apart = (entry: Entry) => (entry.occasion ? { ...entry, occasion: crypto.randomUUID() } : entry);
    const records = this.#ready.splice(0).map((entry) => recordOf(record, apart(entry)));
    if (records.length === 0) return;
    await this.#core.services.store.addAudit(records).then(() => this.committed(records), this.#logLoss);
  }

  /** Commits the entries of a request that the hooks have refused, under the thread that it `named`. Never rejects. */
  async commitRefused(named: string = this.#record.run.threadId): Promise<void> {
    const { store, refusals } = this.#core.services;
    const { auth } = this.#core.state;
    await this.drain();
    try {
      // The request may name any thread, and is logged under one only if that is there for its sender.
      const threadId = (await store.thread(auth, named))?.id ?? null;
      const request = { runId: null, threadId, user: auth.user ?? null };
      for (const entry of this.#ready.splice(0)) {
        const record = { ...recordOf(this.#record, entry), ...request, id: newAuditId() };
        await store.addAudit([refusals.admit(record)]);
        this.committed([record]);
      }
    } catch (error) {
      this.#logLoss(error);
    }
  }

  readonly #logLoss = (error: unknown): void =>
    this.#core.log.write("error", "an audit entry was not stored", { reason: messageOf(error) });

  /** A caller's history may have any text for a tool's name, and no filter sees that. */
  #hasTool(name: string): boolean {
    const { agent, state } = this.#core;
    return agent.tools.has(name) || state.plan.callerTools.some((tool) => tool.name === name);
  }

  /** Adds the time to a note. Gives nothing if the run has had the same note before. */
  #entryFor(note: Note): Entry | undefined {
    const suffix = idSuffixOf(note);
    this.#noted ??= new Set();
    if (this.#noted.has(suffix)) return undefined;
    this.#noted.add(suffix);
    return { ...note, at: new Date().toISOString() };
  }

  #await(key: string, entry: Entry, reason: string | undefined): void {
    this.#awaited ??= new Map();
    const waiting = this.#awaited.get(key) ?? [];
    waiting.push({ entry, reason });
    this.#awaited.set(key, waiting);
  }

  /** A filter may depend on the metadata, so it is not called until every `beforeInbound` hook has had its chance to change that. */
  #filterSoon(entry: Entry, reason: string | undefined): void {
    if (entry.point === "beforeInbound") this.#await(NEXT_EVENT, entry, reason);
    else this.#filter(entry, reason);
  }

  /** If a filter fails, the entry goes without this reason. A filter is not shown the reason for its own failure. */
  #filter(entry: Entry, reason: string | undefined): void {
    const { hooks, log } = this.#core;
    const isOther = ({ hook }: Handler) => entry.point !== "onText" || hook.name !== entry.hook;
    const filters = reason ? hooks.filtersAside().filter(isOther) : [];
    if (!reason || filters.length === 0) {
      this.#release(entry, reason);
      return;
    }
    const filtering = filterForLog(filters, reason).catch((failure) => {
      log.write("warn", "an audit entry has no reason, since a filter failed at it", { hook: failure.hook });
      return undefined;
    });
    this.#filtering.push(filtering.then((filtered) => this.#release(entry, filtered)));
  }

  #release(entry: Entry, reason: string | undefined): void {
    this.#ready.push(reason ? { ...entry, reason: shortened(reason) } : entry);
  }

  /** Adds what the hooks have rewritten and suppressed since this was last done. */
  #count(): void {
    const { hooks } = this.#core;
    hooks.hasDueCounts = false;
    for (const trace of hooks.liveTrace) if (trace.rewrites + trace.suppressions > 0) this.#addCounts(trace);
  }

  #addCounts(trace: Readonly<HookTrace>): void {
    const before = this.#taken?.get(trace) ?? storedCounts(this.#record, trace);
    const { name: hook, point, enforced = true, rewrites, suppressions, matches } = trace;
    this.#taken ??= new Map();
    this.#taken.set(trace, { rewrites, suppressions, matches: matches && { ...matches } });
    const add = (action: Note["action"], count: number, rules?: AuditEntry["rules"]) => {
      if (count === 0 && !rules) return;
      this.#ready.push({ at: new Date().toISOString(), action, hook, point, enforced, occasion: "", count, rules });
    };
    // Matches are kept back until the hook's first rewrite.
    const counted = before?.rewrites ? before.matches : undefined;
    add("rewrite", rewrites - (before?.rewrites ?? 0), rewrites > 0 ? matchesSince(counted, matches) : undefined);
    add("suppress", suppressions - (before?.suppressions ?? 0));
  }
}

const callIds = new WeakMap<Step, Set<string>>();

/** Each of a step's calls may be blocked, so they are not searched for each verdict. */
function isCallOf(step: Step | null, callId: string): boolean {
  if (!step) return false;
  const ids = callIds.get(step) ?? new Set(step.calls.map((call) => call.callId));
  callIds.set(step, ids);
  return ids.has(callId);
}

/** What the log had of a hook's trace when this process took the run up. */
function storedCounts({ trace }: RunRecord, { name, point }: Readonly<HookTrace>): Counts | undefined {
  return trace.hooks.find((one) => one.name === name && one.point === point);
}

function shortened(reason: string): string {
  if (reason.length <= MAX_REASON) return reason;
  return `${reason.slice(0, MAX_REASON - (isHighSurrogate(reason.charCodeAt(MAX_REASON - 2)) ? 2 : 1))}…`;
}

function reasonIn(event: RunEvent): string | undefined {
  if (event.type === "run.complete") return event.reason;
  return event.type === "tool.result" && typeof event.output === "string" ? event.output : undefined;
}

function matchesSince(before: Counts["matches"] = {}, now: Counts["matches"]): Counts["matches"] {
  if (!now) return undefined;
  const earlier = new Map(Object.entries(before));
  const added = Object.entries(now).map(([rule, count]) => [rule, count - (earlier.get(rule) ?? 0)] as const);
  const some = added.filter(([, count]) => count > 0);
  return some.length > 0 ? Object.fromEntries(some) : undefined;
}

/** A hook that rewrites makes one of these for every run, so it is built field by field. */
function recordOf({ tenant, run }: RunRecord, entry: Entry): AuditRecord {
  const { at, action, hook, point, enforced, tool, reason, by, count, rules } = entry;
  const { id: runId, threadId, agent, user } = run;
  const id = auditId(runId, idSuffixOf(entry));
  const record: AuditRecord = { tenant, id, at, action, hook, point, enforced, agent, user, runId, threadId };
  if (tool !== undefined) record.tool = tool;
  if (reason !== undefined) record.reason = reason;
  if (by !== undefined) record.by = by;
  if (count !== undefined) record.count = count;
  if (rules !== undefined) record.rules = rules;
  return record;
}

const DIGEST_LENGTH = 7;

/** The `occasion` of a run's entry, which its id ends with. */
export const occasionIn = ({ id }: AuditEntry): string =>
  id.slice(id.indexOf("_", "audit_".length) + 1 + DIGEST_LENGTH);

/** What tells an entry from the others of its run, in any process. The digest is FNV-1a, of names that the run knows. */
function idSuffixOf({ action, hook, point, enforced, tool = "", occasion }: Note): string {
  let digest = 0x811c9dc5;
  const names = `${action} ${point} ${enforced} ${tool} ${hook}`;
  for (let i = 0; i < names.length; i++) digest = Math.imul(digest ^ names.charCodeAt(i), 0x01000193);
  return (digest >>> 0).toString(36).padStart(DIGEST_LENGTH, "0") + occasion;
}

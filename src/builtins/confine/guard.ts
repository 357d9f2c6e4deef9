import {
  createPacer,
  type FinalToolCall,
  type HookContext,
  type ModelCallContext,
  type ModelEvent,
  type ModelRequest,
  type NextModelCall,
  type TextContext,
  type TextFilter,
} from "../../kit.ts";
import { isObject } from "../common.ts";
import { argumentsOf } from "../tool-names.ts";
import type { Policy } from "./confine.ts";
import { LinkFilter } from "./link-filter.ts";
import { type Markup, newMarkup } from "./markup.ts";
import { Provenance, resultOf } from "./provenance.ts";

/** `ctx.state`. */
interface RunNotes {
  /** Whether the thread was untainted when the model last wrote. Absent until the run's first model call. */
  isClean?: boolean;
  /** The calls to untrusted tools that have passed since then, while the thread was untainted. */
  awaited?: [callId: string, tool: string][];
  /** The tools on offer that have none of their `targets` among their arguments. */
  misnamed?: string[];
  /** Whether the provider may run tools of its own, which can taint the thread in the middle of a reply. */
  mayBeHosted?: boolean;
  /** A client may join a run's replies, so each channel goes on where it stopped. An untainted one keeps only its end. */
  text?: Markup | string;
  reasoning?: Markup | string;
}

/** As much of an untainted text as could be the start of a link that a tainted one completes. */
const UNTAINTED_END = 256;

/** What each `confine()` knows of a run and its sub-agents, by the `ctx.secrets` that those share. */
const watchers = new WeakMap<object, Set<Provenance>>();

/** A sub-agent's task is as tainted as its parent's thread. If no `confine()` has watched that, it counts as tainted. */
function followParent(thread: Provenance, { from, secrets }: HookContext): void {
  const all = watchers.get(secrets) ?? new Set();
  watchers.set(secrets, all.add(thread));
  if (from === null || thread.isParent(from)) return;
  // The outermost comes first, and has watched every run above this one.
  const outer = [...all].find((other) => other.isParent(from));
  if (outer?.outer === undefined) thread.outer = outer;
  const taintedBy = outer ? outer.taintedBy : "the task of an agent that is not confined";
  if (taintedBy) thread.taint(taintedBy);
}

/** What `confine()` does at each of its points. */
export class Guard {
  readonly #policy: Policy;
  /** By `ctx.threadState`, which is one object for a run and its sub-agents. */
  readonly #threads = new WeakMap<object, Provenance>();

  constructor(policy: Policy) {
    this.#policy = policy;
  }

  async aroundModel(
    request: ModelRequest,
    next: NextModelCall,
    ctx: ModelCallContext,
  ): Promise<AsyncIterable<ModelEvent[]> | undefined> {
    if (ctx.purpose === "embedding") return undefined;
    const thread = this.#threadOf(ctx);
    const notes: RunNotes = ctx.state;
    followParent(thread, ctx);
    await thread.readRequest(request, ctx);
    if (ctx.purpose === "compaction") return undefined;

    // An earlier hook may have given the model a result in another form.
    const [, reshaped] = notes.awaited?.find(([callId]) => !thread.hasRead(ctx.runId, callId)) ?? [];
    if (reshaped) thread.taint(resultOf(reshaped));
    notes.awaited = undefined;
    notes.isClean = !thread.taintedBy;
    notes.misnamed = this.#misnamed(request);
    notes.mayBeHosted = request.extras !== undefined;
    if (thread.taintedBy) notes.text ??= endOfAnswer(request);
    if (!notes.mayBeHosted) return undefined;

    const readHosted = async (batch: ModelEvent[]) => {
      await thread.readReply(batch, createPacer(ctx.signal));
      if (notes.isClean && thread.taintedBy) {
        notes.isClean = false;
        // What the model says next is stored at once, and must not outlast a crash without its taint.
        await ctx.saveThreadState();
      }
      return batch;
    };
    return next(request).map((batch) => (batch.some(({ type }) => type === "native") ? readHosted(batch) : batch));
  }

  async beforeTool(call: FinalToolCall, ctx: HookContext): Promise<{ ask: string } | { block: string } | undefined> {
    const { trusted, harmless, targets, subAgents, otherwise } = this.#policy;
    const thread = this.#threadOf(ctx);
    const notes: RunNotes = ctx.state;
    const { taintedBy } = thread;
    if (subAgents.has(call.name)) thread.noteParent(ctx.runId);
    if (!taintedBy && !trusted.has(call.name)) {
      notes.awaited ??= [];
      notes.awaited.push([call.callId, call.name]);
    }
    if (taintedBy && call.approval && isObject(call.input)) {
      const { input } = call;
      thread.noteApproved(targets.get(call.name)?.flatMap((argument) => valuesOf(input, argument)) ?? []);
    }
    // While an approved call waited, another of its step may have tainted the thread. The model had not read that.
    if (!taintedBy || harmless.has(call.name) || (call.approval && notes.isClean)) return undefined;

    const objection = await this.#objectionTo(call, thread, ctx);
    if (!objection) return undefined;
    const reason = `This thread has read ${taintedBy}, which an outsider could have written, and ${objection}.`;
    return otherwise === "ask" ? { ask: reason } : { block: reason };
  }

  onText(ctx: TextContext): TextFilter | undefined {
    const thread = this.#threadOf(ctx);
    const open = (markup: Markup) =>
      new LinkFilter(markup, this.#policy.hosts, (link) => thread.hasLink(link), ctx.countMatch);
    if (ctx.length !== undefined) return thread.taintedBy ? open(newMarkup()) : undefined;

    const notes: RunNotes = ctx.state;
    if (!thread.taintedBy && !notes.mayBeHosted) return undefined;
    const channel = ctx.channel as "text" | "reasoning";
    function resume(): LinkFilter {
      const earlier = notes[channel] ?? "";
      const markup = typeof earlier === "string" ? LinkFilter.after(earlier) : earlier;
      notes[channel] = markup;
      return open(markup);
    }
    if (thread.taintedBy) return resume();

    let filter: LinkFilter | undefined;
    return {
      sliceable: true,
      push(text) {
        if (thread.taintedBy) filter ??= resume();
        if (filter) return filter.push(text);
        notes[channel] = `${notes[channel] ?? ""}${text}`.slice(-UNTAINTED_END);
        return text;
      },
      flush: () => filter?.flush() ?? "",
    };
  }

  /** Why a call may not simply run in a tainted thread. It never quotes a value, which an outsider may have written. */
  async #objectionTo(call: FinalToolCall, thread: Provenance, ctx: HookContext): Promise<string | undefined> {
    const { name, input, originalInput } = call;
    const targets = this.#policy.targets.get(name);
    if (!targets) return `"${name}" is not harmless, and has no targets`;
    const { misnamed }: RunNotes = ctx.state;
    if (!isObject(input) || Object.getPrototypeOf(input) !== Object.prototype || misnamed?.includes(name)) {
      return `the input of "${name}" has no place for ${targets.map((one) => `"${one}"`).join(" or ")}`;
    }

    const pace = createPacer(ctx.signal);
    // A schema that renames arguments would otherwise make every target absent.
    const isReshaped = isObject(originalInput) && Object.keys(input).some((key) => !Object.hasOwn(originalInput, key));
    const untrusted: string[] = [];
    for (const argument of targets) {
      const given = valuesOf(input, argument);
      for (const value of given.length === 0 && isReshaped ? valuesOf(originalInput, argument) : given) {
        await pace();
        const text = typeof value === "number" ? String(value) : value;
        if (typeof text === "string" && this.#policy.hosts.hasTarget(text, argument)) continue;
        if (typeof text === "string" && (await thread.trusts(text, pace))) continue;
        untrusted.push(`"${argument}"`);
        break;
      }
    }
    if (untrusted.length === 0) return undefined;
    return `${untrusted.join(" and ")} of "${name}" ${untrusted.length > 1 ? "have values" : "has a value"} on no allowed host and in no trusted text`;
  }

  /** Startup cannot check the tools that a caller brings. */
  #misnamed({ tools }: ModelRequest): string[] {
    return tools.flatMap(({ name, parameters }) => {
      const targets = this.#policy.targets.get(name);
      const listed = Object.keys((targets && argumentsOf(parameters)) ?? {});
      return listed.length > 0 && !targets?.some((target) => listed.includes(target)) ? name : [];
    });
  }

  #threadOf({ threadState }: HookContext): Provenance {
    const thread = this.#threads.get(threadState) ?? new Provenance(this.#policy, threadState);
    this.#threads.set(threadState, thread);
    return thread;
  }
}

/** The end of what the model has said since the last question. */
function endOfAnswer({ messages }: ModelRequest): string {
  const since = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  return since
    .map((one) => (one.role === "assistant" ? one.content.slice(-UNTAINTED_END) : ""))
    .join("")
    .slice(-UNTAINTED_END);
}

/** Each value of an argument. A client may read its name in any case, as Go's JSON decoder does. */
function valuesOf(input: object, argument: string): unknown[] {
  const fold = (name: string) => name.toUpperCase().toLowerCase();
  return Object.entries(input).flatMap(([key, value]) => (fold(key) === fold(argument) ? (value ?? []) : []));
}

import type { Auth } from "../../../runtime/config/config.ts";
import { itemId, wireCallId } from "../../../runtime/run/ids.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../../schema/errors.ts";
import type { FileInfo, MessageFile } from "../../../schema/files.ts";
import { jsonText } from "../../../schema/json.ts";
import type { AgentInfo, Item, RunSummary } from "../../../schema/runs.ts";
import { toBase64 } from "../../../util/base64.ts";
import type { Entry } from "../history.ts";
import type { Asked } from "../intake.ts";
import { answeredIn, OUTPUT_BLOCK } from "./exchange.ts";
import { REFUSAL_BLOCK, readOutputItemId, runOfResponse } from "./responses-ids.ts";
import type { Reference } from "./responses-request.ts";

/** Reads what a Responses request names by id in place of sending it. It sees only what was published. */
export class StoredResponses {
  readonly #runtime: Runtime;
  readonly #auth: Auth;
  readonly #items = new Map<string, Map<string, Item>>();

  constructor(runtime: Runtime, auth: Auth) {
    this.#runtime = runtime;
    this.#auth = auth;
  }

  async resolve(history: readonly (Entry | Reference)[]): Promise<Entry[]> {
    const entries: Entry[] = [];
    for (const entry of history) {
      const resolved = entry.role === "reference" ? await this.#referred(entry) : entry;
      if (resolved) entries.push(resolved);
    }
    return entries;
  }

  async #referred({ path, id }: Reference): Promise<Entry | undefined> {
    const { prefix, runId, part = "" } = readOutputItemId(id) ?? {};
    if (id.startsWith("rs_") || part === REFUSAL_BLOCK) return undefined;
    const run = await this.#ownRun(runId, path, "item");
    if (part === OUTPUT_BLOCK) return { path, role: "assistant", text: run.output };

    const items = this.#items.get(run.id) ?? byId(await this.#runtime.madeItems(this.#auth, run.id));
    this.#items.set(run.id, items);
    const item = items.get(itemId(run.id, prefix === "fc" ? `c${part}` : part));
    if (item?.type === "message") return { path, role: "assistant", text: item.text };
    if (item?.type !== "tool_call") throw missing(path, "item");
    const { name, input } = run.toolRequests.find(({ callId }) => callId === part) ?? item;
    return { path, role: "assistant", text: "", calls: [{ callId: wireCallId(run.id, part), name, input }] };
  }

  /** The run of the response that a request continues from. */
  previous(id: string): Promise<RunSummary> {
    return this.#ownRun(runOfResponse(id), PREVIOUS, "response");
  }

  /** Even an admin, who may read any run, does not continue another user's conversation. */
  async #ownRun(runId: string | undefined, path: string, what: string): Promise<RunSummary> {
    const run = await this.#runtime.summary(this.#auth, runId ?? "").catch((error) => {
      if (!(error instanceof Refusal && error.code === "not_found")) throw error;
    });
    if (!run || run.user !== (this.#auth.user ?? null) || run.parentRunId !== null) throw missing(path, what);
    return run;
  }

  /** What to add to the run's own thread, if the response is the last thing on it. `sent` is what the request holds. */
  async onThread(
    run: RunSummary,
    sent: readonly Entry[],
  ): Promise<Pick<Asked, "history" | "threadId" | "allNew"> | undefined> {
    const { id, threadId, toolRequests } = run;
    const answered = answeredIn(sent, id);
    const waiting = new Set(toolRequests.map(({ callId }) => callId));
    if ([...answered].some((callId) => !waiting.has(callId)) || run.replacedBy) return undefined;
    const [latest] = (await this.#runtime.runs(this.#auth, { threadId, limit: 1 })).data;
    if (latest?.id !== id) return undefined;

    // Some clients send the calls again with their results.
    const repeated = repeatedIn(sent);
    const calls = toolRequests
      .map((call) => ({ ...call, callId: wireCallId(id, call.callId) }))
      .filter(({ callId }) => !repeated.has(callId));
    return { threadId, allNew: true, history: [{ path: PREVIOUS, role: "assistant", text: "", calls }, ...sent] };
  }

  /**
   * The history for a branch from a response that others have followed: its thread as far as the calls that `sent`
   * answers, or else to the end of its run. As in any history, the agent's own calls are left out.
   */
  async branch(run: RunSummary, sent: readonly Entry[], agent: AgentInfo): Promise<Entry[]> {
    const answered = answeredIn(sent, run.id);
    const all = await this.#threadThrough(run);
    const end = all.findLastIndex(
      (item) =>
        item.runId === run.id && (answered.size === 0 || (item.type === "tool_call" && answered.has(item.callId))),
    );
    if (end < 0) throw missing(PREVIOUS, "response");
    const items = all.slice(0, end + 1);

    const idOf = (item: { runId: string; callId: string }) => wireCallId(item.runId, item.callId);
    const isCallers = (name: string) => {
      const own = agent.tools.find((tool) => tool.name === name);
      return own ? own.client : agent.accepts?.includes("tools");
    };
    const results = items.flatMap((item) => (item.type === "tool_result" ? idOf(item) : []));
    const closed = new Set([...results, ...[...answered].map((callId) => wireCallId(run.id, callId))]);
    const repeated = repeatedIn(sent);
    const kept = new Set<string>();
    const entries: Entry[] = [];
    const path = PREVIOUS;
    for (const item of items) {
      if (item.type === "message") {
        const files = await Promise.all((item.files ?? []).map((file) => this.#file(file)));
        entries.push({ path, role: item.role, text: item.text, files });
      } else if (item.type === "tool_call") {
        const call = { callId: idOf(item), name: item.name, input: item.input };
        if (!isCallers(call.name) || !closed.has(call.callId) || repeated.has(call.callId)) continue;
        kept.add(call.callId);
        entries.push({ path, role: "assistant", text: "", calls: [call] });
      } else if (item.type === "tool_result" && kept.has(idOf(item))) {
        const { status, output } = item;
        entries.push({
          path,
          role: "tool",
          callId: idOf(item),
          ...(status === "ok" ? { output } : { error: jsonText(output) }),
        });
      }
    }
    return [...entries, ...sent];
  }

  /** A thread's items, as far as the page on which this run's have ended. */
  async #threadThrough({ id, threadId }: RunSummary): Promise<Item[]> {
    const items: Item[] = [];
    let isReached = false;
    for (let cursor: string | undefined; ; ) {
      const { data, nextCursor } = await this.#runtime.items(this.#auth, threadId, { limit: 1000, cursor });
      items.push(...data);
      isReached ||= data.some(({ runId }) => runId === id);
      if (nextCursor === null || (isReached && items.at(-1)?.runId !== id)) return items;
      cursor = nextCursor;
    }
  }

  async #file({ id }: FileInfo): Promise<MessageFile> {
    const { mediaType, name, data } = await this.#runtime.file(this.#auth, id);
    return { mediaType, ...(name !== null && { name }), data: toBase64(data) };
  }
}

const PREVIOUS = "previous_response_id";

const missing = (path: string, what: string) => wrongField(path, `No such ${what}`, "not_found");

const byId = (items: readonly Item[]) => new Map(items.map((item) => [item.id, item]));

function repeatedIn(sent: readonly Entry[]): Set<string> {
  return new Set(
    sent.flatMap((entry) => (entry.role === "assistant" && entry.calls) || []).map(({ callId }) => callId),
  );
}

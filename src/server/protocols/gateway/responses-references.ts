import type { Auth } from "../../../runtime/config/config.ts";
import { itemId, wireCallId } from "../../../runtime/run/ids.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import { Refusal, wrongField } from "../../../schema/errors.ts";
import type { Item, RunSummary } from "../../../schema/runs.ts";
import type { Entry } from "../history.ts";
import { OUTPUT_BLOCK } from "./exchange.ts";
import { REFUSAL_BLOCK, readOutputItemId } from "./responses-ids.ts";
import type { Reference } from "./responses-request.ts";

/** The caller, and the runtime through which it reads its earlier responses. */
export interface Access {
  runtime: Runtime;
  auth: Auth;
}

/** Even an admin, who may read any run, does not continue another user's conversation. */
export async function ownRun({ runtime, auth }: Access, runId: string | undefined): Promise<RunSummary | undefined> {
  const run = await runtime.summary(auth, runId ?? "").catch((error) => {
    if (!(error instanceof Refusal && error.code === "not_found")) throw error;
  });
  return run && run.user === (auth.user ?? null) && run.parentRunId === null ? run : undefined;
}

/** Replaces each reference with the item that it names, as that was published. */
export async function resolveReferences(access: Access, history: readonly (Entry | Reference)[]): Promise<Entry[]> {
  const itemsByRun = new Map<string, Map<string, Item>>();
  const seen = new Set<string>();

  async function resolve({ path, id }: Reference): Promise<Entry | undefined> {
    const { prefix, runId, part = "" } = readOutputItemId(id) ?? {};
    if (id.startsWith("rs_") || part === REFUSAL_BLOCK) return undefined;
    // Otherwise a small request could name one long answer thousands of times.
    if (seen.has(id)) throw wrongField(path, "This item is already in the input");
    seen.add(id);
    const run = await ownRun(access, runId);
    if (!run) throw wrongField(path, "No such item", "not_found");
    if (part === OUTPUT_BLOCK) return { path, role: "assistant", text: run.output };

    const items =
      itemsByRun.get(run.id) ??
      new Map((await access.runtime.madeItems(access.auth, run.id)).map((item) => [item.id, item]));
    itemsByRun.set(run.id, items);
    const item = items.get(itemId(run.id, prefix === "fc" ? `c${part}` : part));
    if (item?.type === "message") return { path, role: "assistant", text: item.text };
    if (item?.type !== "tool_call") throw wrongField(path, "No such item", "not_found");
    const { name, input } = run.toolRequests.find(({ callId }) => callId === part) ?? item;
    return { path, role: "assistant", text: "", calls: [{ callId: wireCallId(run.id, part), name, input }] };
  }

  const entries: Entry[] = [];
  for (const entry of history) {
    const resolved = entry.role === "reference" ? await resolve(entry) : entry;
    if (resolved) entries.push(resolved);
  }
  return entries;
}

import type { Config } from "hookline";
import { createClient } from "hookline/client";
import { replayRuns } from "../../../src/cli/replay/threads.ts";
import { readConfig } from "../../../src/runtime/config/config.ts";

/** What `hookline replay` finds for each run, oldest first, without a process of its own. */
export async function replayed(url: string, config: Config, { key = "", ...selection } = {}) {
  const client = createClient({ baseUrl: url, apiKey: key });
  const source = { client, me: await client.me() };
  const outcomes = await Array.fromAsync(replayRuns(await readConfig(config), source, selection));
  return outcomes.reverse().map(({ runId, added, removed, doubts, dissenters, skipped }) => ({
    runId,
    added: added.map(({ entry }) => entry),
    removed: removed.map(({ entry }) => entry),
    doubts: Object.fromEntries(doubts),
    dissenters: [...dissenters],
    skipped,
    /** Such as `+limit block`. */
    changes: [
      ...added.map(({ entry }) => `+${entry.hook} ${entry.action}`),
      ...removed.map(({ entry }) => `-${entry.hook} ${entry.action}`),
    ],
  }));
}

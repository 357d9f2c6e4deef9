import type { Watchers } from "../watchers.ts";
import type { Sql } from "./connection.ts";
import type { Lease } from "./lease.ts";
import type { Pool } from "./pool.ts";

/** A notice on the first is the sender's id and then run ids, with spaces between. One on the second is a run id. */
export const CHANGED = "hookline_changed";
export const CANCEL = "hookline_cancel";

/** A notice holds less than 8,000 bytes. */
const NOTICE_SIZE = 2000;
const POLL_MS = 1000;

export function changeNotices(instance: string, runIds: readonly string[]): string[] {
  const notices: string[] = [];
  for (const runId of runIds) {
    const last = notices.at(-1);
    if (last === undefined || last.length > NOTICE_SIZE) notices.push(`${instance} ${runId}`);
    else notices[notices.length - 1] = `${last} ${runId}`;
  }
  return notices;
}

interface Listening {
  listener: Sql;
  pool: Pool;
  lease: Lease;
  leaseMs: number;
  watchers: Watchers;
  onCancel(runId: string): void;
}

/** Keeps the lease, and hears of other instances' work: at once by notice, or else by polling. Returns the undo. */
export async function listen({ listener, pool, lease, leaseMs, watchers, onCancel }: Listening): Promise<() => void> {
  await listener.listen(CANCEL, onCancel);
  await listener.listen(CHANGED, (notice) => {
    const [sender, ...runIds] = notice.split(" ");
    if (sender !== lease.instance) runIds.forEach(watchers.notify);
  });

  let versions = new Map<string, string | null>();
  async function poll(): Promise<void> {
    const runIds = watchers.runIds();
    if (runIds.length === 0) return;
    const rows = await pool.query<{ id: string; version: string | null }>(
      `SELECT watched AS id, (
        SELECT concat_ws(' ', epoch, status, octet_length(record), replaced_by_id,
          (SELECT max(first) FROM hookline_frames WHERE run = runs.seq),
          (SELECT max(seq) FROM hookline_items WHERE run = runs.seq))
        FROM hookline_runs AS runs WHERE id = watched
      ) AS version FROM json_array_elements_text($1::text::json) AS watched`,
      JSON.stringify(runIds),
    );
    for (const { id, version } of rows) if (versions.get(id) !== version) watchers.notify(id);
    versions = new Map(rows.map(({ id, version }) => [id, version]));
  }

  // A failure needs no handling but the next try, and a follower whose own read failed meanwhile is woken again.
  const forget = () => versions.clear();
  const renew = () => lease.renew().then((runIds) => runIds.map((runId) => onCancel(runId)));
  const timers = [
    setInterval(() => poll().catch(forget), POLL_MS),
    setInterval(() => renew().catch(forget), Math.min(POLL_MS, leaseMs / 4)),
  ];
  return () => timers.forEach(clearInterval);
}

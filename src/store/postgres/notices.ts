// How instances tell each other of changes, cancellations and input: by notification, with polling as the fallback.

import type { Watchers } from "../common.ts";
import type { Lease } from "./lease.ts";
import type { Pool, Sql } from "./pool.ts";
import { toKey } from "./sql.ts";

/** A notice on this channel is the sender's id and then the ids of the runs that it has changed, with spaces between. */
export const CHANGED = "hookline_changed";
/** A notice on these is a run's id. A message is too large for a notice, so it waits in a table. */
const CANCEL = "hookline_cancel";
const MAIL = "hookline_mail";

/** A message that is older than this is dropped, since its sender has sent it again. */
const MAIL_CUTOFF = "now() - interval '10 seconds'";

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

/**
 * Renews the lease, and learns of other instances' changes and cancellations, by notification or else by polling.
 * Returns a function that stops both.
 */
export async function listen(
  listener: Sql,
  pool: Pool,
  lease: Lease,
  watchers: Watchers,
  onCancel: (runId: string) => void,
): Promise<() => void> {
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

  // After a failure the next poll wakes every follower, because their own reads may have failed too.
  const forget = () => versions.clear();
  const renew = () => lease.renew().then((runIds) => runIds.map((runId) => onCancel(runId)));
  const timers = [
    setInterval(() => poll().catch(forget), POLL_MS),
    setInterval(() => renew().catch(forget), Math.min(POLL_MS, lease.durationMs / 4)),
  ];
  return () => timers.forEach(clearInterval);
}

export async function requestCancel(pool: Pool, runId: string): Promise<void> {
  await pool.query(
    `UPDATE hookline_runs SET cancel_requested = true WHERE id = $1 AND status = 'running'
    RETURNING pg_notify('${CANCEL}', id)`,
    toKey(runId),
  );
}

export async function sendMail(pool: Pool, runId: string, sealed: string): Promise<void> {
  await pool.queryLarge(
    sealed.length,
    `INSERT INTO hookline_mail (run, sealed) SELECT seq, $2 FROM hookline_runs WHERE id = $1
    RETURNING pg_notify('${MAIL}', $1)`,
    runId,
    sealed,
  );
}

/** Takes the messages for this instance's runs. */
export async function listenForMail(
  listener: Sql,
  pool: Pool,
  isWriting: (runId: string) => boolean,
  onMessage: (runId: string, sealed: string) => void,
): Promise<void> {
  async function take(runId: string): Promise<void> {
    const rows = await pool.query<{ sealed: string }>(
      `WITH taken AS (DELETE FROM hookline_mail WHERE run = (SELECT seq FROM hookline_runs WHERE id = $1) RETURNING *)
      SELECT sealed FROM taken WHERE sent_at > ${MAIL_CUTOFF} ORDER BY sent_at`,
      runId,
    );
    for (const { sealed } of rows) onMessage(runId, sealed);
  }
  await listener.listen(MAIL, (runId) => void (isWriting(runId) && take(runId).catch(() => {})));
}

export function dropOldMail(pool: Pool): Promise<unknown> {
  return pool.query(`DELETE FROM hookline_mail WHERE sent_at < ${MAIL_CUTOFF}`);
}

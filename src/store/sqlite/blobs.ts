import type { Bytes } from "../../util/encoding.ts";
import { escapeText } from "../rows.ts";
import type { StoredBlob } from "../store.ts";
import type { Connection } from "./connection.ts";

export function saveBlob(db: Connection, run: number, blob: StoredBlob): void {
  const digest = escapeText(blob.digest);
  const known = db.value<number>(
    `SELECT blobs.id FROM runs CROSS JOIN blobs ON blobs.tenant = runs.tenant AND blobs.owner IS runs.owner
    WHERE seq = ? AND digest = ?`,
    run,
    digest,
  );
  // A driver may bind no bytes as NULL.
  const insert = `INSERT INTO blobs (tenant, owner, digest, bytes)
    SELECT tenant, owner, ?, ifnull(?, x'') FROM runs WHERE seq = ? RETURNING id`;
  const id = known ?? db.all<{ id: number }>(insert, digest, blob.bytes, run)[0]?.id ?? null;
  db.run("INSERT OR IGNORE INTO run_blobs VALUES (?, ?, ?)", run, digest, id);
}

export function readBlob(db: Connection, run: number, digest: string): Bytes | null {
  const sql = "SELECT bytes FROM run_blobs JOIN blobs ON id = blob WHERE run = ? AND run_blobs.digest = ?";
  return db.value(sql, run, escapeText(digest));
}

/** Also deletes the blobs that no other run wrote. */
export function releaseBlobs(db: Connection, run: number): void {
  const released = db.all<{ blob: number }>("DELETE FROM run_blobs WHERE run = ? RETURNING blob", run);
  for (const { blob } of released) {
    db.run("DELETE FROM blobs WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM run_blobs WHERE blob = ?1)", blob);
  }
}

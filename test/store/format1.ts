import { copyFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { fileURLToPath } from "node:url";

/** Copies the database that release 0.1.0 wrote. Its runs are 1 (completed), 2 (failed) and 3 (paused). */
export function copyRelease(path: string, sql = ""): void {
  copyFileSync(fileURLToPath(new URL("../release/0.1.0/sqlite.db", import.meta.url)), path);
  const db = new DatabaseSync(path);
  db.exec(sql);
  db.close();
}

/** SQL that adds copies of run 1, each with its items and in a thread of its own. */
export const moreRuns = (count: number): string => `
  WITH RECURSIVE numbers (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${99 + count})
  INSERT INTO runs SELECT n, 'run_' || n, tenant, 't' || n, NULL, 1, agent, status, NULL, created_at, ended_at, NULL,
    json_set(record, '$.run.id', 'run_' || n, '$.run.threadId', 't' || n, '$.idempotency', NULL)
  FROM numbers CROSS JOIN runs WHERE seq = 1;
  INSERT INTO items (run, hidden, item)
  SELECT runs.seq, hidden, item FROM runs CROSS JOIN items WHERE runs.seq >= 100 AND run = 1 ORDER BY 1, items.seq;`;

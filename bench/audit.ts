// Times a page of the audit log among a thousand entries and among a million, on SQLite and on Postgres.
// Usage: bun bench/audit.ts

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { postgresStore } from "../src/postgres.ts";
import { AuditAction, type AuditQuery } from "../src/schema/audit.ts";
import { sqliteStore } from "../src/sqlite.ts";
import type { Store } from "../src/store/store.ts";
import { at, entry, TENANT } from "../test/store/fixtures.ts";
import { startPostgres } from "../test/support/postgres.ts";

const SIZES = [1000, 1_000_000];
const BATCH = 1000;
const LIMIT = 50;

/** The first thousand entries fill each of these pages, but for the last two. */
const QUERIES: Record<string, Partial<AuditQuery>> = {
  newest: {},
  oldest: { to: at(500) },
  hook: { hook: "hook1" },
  action: { action: "block" },
  user: { user: "user1" },
  run: { runId: "run_7" },
  "no match": { hook: "hook1", agent: "nobody" },
};

const nth = (n: number) =>
  entry({
    at: at(n),
    runId: `run_${n >> 2}`,
    threadId: `thread_${n >> 4}`,
    hook: `hook${n % 4}`,
    action: AuditAction.options[n % 9],
    user: `user${n % 7}`,
    reason: "Refunds over 100 need a supervisor.",
  });

async function medianMs(store: Store, query: Partial<AuditQuery>): Promise<number> {
  const times: number[] = [];
  for (let i = 0; i < 201; i++) {
    const began = performance.now();
    await store.audit(TENANT, { ...query, limit: LIMIT });
    times.push(performance.now() - began);
  }
  return Number(times.sort((a, b) => a - b)[100]?.toFixed(2));
}

async function measure(store: Store): Promise<void> {
  await store.open(() => {});
  const table: Record<string, Record<number, number>> = {};
  let written = 0;
  for (const size of SIZES) {
    for (; written < size; written += BATCH)
      await store.addAudit(Array.from({ length: BATCH }, (_, i) => nth(written + i)));
    for (const [name, query] of Object.entries(QUERIES))
      table[name] = { ...table[name], [size]: await medianMs(store, query) };
  }
  await store.close();
  console.log(`${store.kind}: ms for a page of ${LIMIT}, by the number of entries`);
  console.table(table);
}

process.env.HOOKLINE_SECRET = crypto.randomUUID();
const folder = mkdtempSync(join(tmpdir(), "hookline-"));
const postgres = await startPostgres();
try {
  await measure(sqliteStore(join(folder, "db")));
  await measure(postgresStore(await postgres.freshDatabase()));
} finally {
  await postgres.close();
  rmSync(folder, { recursive: true });
}

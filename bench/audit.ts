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

/** Each of these but the last two gives a full page, even in the smaller store. */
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

/** The stores take turns, so that whatever else the machine is doing slows both alike. */
async function mediansMs(stores: Store[], query: Partial<AuditQuery>): Promise<number[]> {
  const times = stores.map((): number[] => []);
  for (let round = 0; round < 201; round++) {
    for (const [i, store] of stores.entries()) {
      const began = performance.now();
      await store.audit(TENANT, { ...query, limit: LIMIT });
      times[i]?.push(performance.now() - began);
    }
  }
  return times.map((each) => Number(each.sort((a, b) => a - b)[100]?.toFixed(2)));
}

async function measure(storeFor: (size: number) => Store | Promise<Store>): Promise<void> {
  const stores: Store[] = [];
  for (const size of SIZES) {
    const store = await storeFor(size);
    await store.open(() => {});
    for (let written = 0; written < size; written += BATCH)
      await store.addAudit(Array.from({ length: BATCH }, (_, i) => nth(written + i)));
    stores.push(store);
  }
  const table: Record<string, object> = {};
  for (const [name, query] of Object.entries(QUERIES))
    table[name] = Object.fromEntries((await mediansMs(stores, query)).map((ms, i) => [SIZES[i], ms]));
  for (const store of stores) await store.close();
  console.log(`${stores[0]?.kind}: ms for a page of ${LIMIT}, by the number of entries`);
  console.table(table);
}

process.env.HOOKLINE_SECRET = crypto.randomUUID();
const folder = mkdtempSync(join(tmpdir(), "hookline-"));
const postgres = await startPostgres();
try {
  await measure((size) => sqliteStore(join(folder, `${size}.db`)));
  await measure(async () => postgresStore(await postgres.freshDatabase()));
} finally {
  await postgres.close();
  rmSync(folder, { recursive: true });
}

// Writes frames for three runs until it is stopped, printing each run's id and last committed frame.
// Once its runs are taken from it, it starts one more and prints "fenced".
import { postgresStore } from "../../src/postgres.ts";
import { sqliteStore } from "../../src/sqlite.ts";
import { say, start } from "./fixtures.ts";

const target = process.argv[2]!;
const store = target.startsWith("postgres:") ? postgresStore(target, { leaseMs: 1000 }) : sqliteStore(target);
await store.open(() => {});
await Promise.all(
  [1, 2, 3].map(async () => {
    const record = await start(store);
    try {
      for (let id = 1; await say(store, record, id, id); id++) console.log(record.run.id, id);
    } catch {
      // A write that was on its way when the process froze may come too late.
    }
  }),
);
await start(store);
console.log("fenced");

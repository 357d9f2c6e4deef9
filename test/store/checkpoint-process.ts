// Commits until a checkpoint is due, waits for it, and in the end prints how many frames were lost.
import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { sqliteStore } from "../../src/sqlite.ts";
import { openLog } from "../../src/store/sqlite/file/checkpoints.ts";
import { allFrames, say, start } from "./fixtures.ts";

const path = process.argv[2]!;
const megabytes = (name: string) => statSync(name).size / 2 ** 20;
const store = sqliteStore(path);
await store.open(() => {});
const record = await start(store);
let id = 0;
const commit = () => say(store, record, ++id, "x".repeat(20_000));
const log = openLog(`${path}-wal`);

while (megabytes(`${path}-wal`) < 12) await commit();
// With no commit, only the other thread can do this.
while (megabytes(path) < 4) await sleep(10);
while (log.isPast(2500)) await Promise.all([commit(), sleep(10)]);
// Closes in the middle of the next checkpoint.
while (!log.isPast(2800)) await commit();
await store.close();

await store.open(() => {});
console.log(String(id - (await allFrames(store, record.run.id)).length));
await store.close();

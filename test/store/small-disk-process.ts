// Fills the small disk that is mounted at a folder, frees room in one way after another, and prints what happened.
import { appendFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createApp, demoModel } from "hookline";
import { sqliteStore } from "../../src/sqlite.ts";
import {
  ADMIN,
  ALL,
  end,
  eraseAll,
  finished,
  message,
  pruneAll,
  start,
  TENANT,
  withStatus,
  write,
} from "./fixtures.ts";

const [path, filler] = ["db", "filler"].map((name) => join(process.argv[2]!, name)) as [string, string];
const store = sqliteStore(path);
await store.open(() => {});
const text = "x".repeat(50_000);
const succeeds = (work: Promise<unknown>) =>
  work.then(
    () => true,
    () => false,
  );

/** Writes until the store refuses, and gives how many runs it took. */
async function fill(user: string): Promise<number> {
  let runs = 0;
  while (await succeeds(finished(store, text, { user }))) runs++;
  return runs;
}

function fillWithFile(): void {
  try {
    for (;;) appendFileSync(filler, "x".repeat(4096));
  } catch {
    // It is full.
  }
}

// One thread that is larger than the reserve.
for (let i = 0; i < 200; i++) {
  const record = await start(store, { threadId: "huge" });
  await write(store, record, { items: [message(record, text), message(record, text)] });
  await end(store, record);
}
for (let i = 0; i < 30; i++) await finished(store, text, { user: "ann" });
const cutShort = await start(store, { user: "cy" });
await fill("bob");
fillWithFile();

const report: Record<string, unknown> = { readyWhenFull: await succeeds(store.probe()) };
await store.eraseUser(TENANT, "cy");
const last = { items: [message(cutShort, text), message(cutShort, text)], record: withStatus(cutShort, "failed") };
report.endedForErasure = await succeeds(write(store, cutShort, last));
report.deleted = (await store.deleteThread(ADMIN, "huge")).outcome;
report.refilled = (await fill("bob")) > 100;
report.erased = (await eraseAll(store, "ann")).outcome;
await fill("bob");
await pruneAll(store, Date.now() + 1);
report.pruned = (await store.threads(ADMIN, ALL)).data.length < 5;
report.readyAfter = await succeeds(store.probe());

rmSync(filler);
await fill("bob");
await store.close();
await store.open(() => {});
await fill("bob");
await store.close();
fillWithFile();
const app = await createApp({
  store,
  agents: { demo: { model: demoModel() } },
  limits: { retentionMs: 1 },
  log: { level: "error" },
});
while ((await store.threads(ADMIN, ALL)).data.length > 0) await new Promise((resolve) => setTimeout(resolve, 20));
report.writesAfterRetention = await succeeds(finished(store, text));
await app.close();
console.log(JSON.stringify(report));

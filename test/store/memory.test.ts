import { describe, expect, it, vi } from "vitest";
import { memoryStore } from "../../src/store/memory/store.ts";
import { ADMIN, ALL, blobOf, changed, end, finished, newRun, start } from "./fixtures.ts";
import { storeSuite } from "./suite.ts";

describe("as a store", () => storeSuite(memoryStore));

it("forgets the longest idle threads whole, and never an unfinished one", async () => {
  const store = memoryStore({ maxRuns: 3 });
  await start(store, { threadId: "running" });
  await end(store, await start(store, { threadId: "paused" }), "paused");
  for (const threadId of ["a", "b", "a", "c"]) await finished(store, "x", { threadId, key: crypto.randomUUID() });
  expect((await store.threads(ADMIN, ALL)).data.map(({ id }) => id)).toEqual(["c", "a", "paused", "running"]);
  expect((await store.threadItems(ADMIN, "a", ALL))?.data).toHaveLength(2);
});

it("forgets the oldest runs of a thread that fills the store alone", async () => {
  const store = memoryStore({ maxRuns: 2 });
  for (let i = 0; i < 100; i++) await finished(store, `${i}`, { threadId: "t", key: `${i}` });
  expect(await store.runByKey(ADMIN, "0")).toBeNull();
  expect(await store.create(ADMIN, newRun({ threadId: "t" }))).toMatchObject({
    history: { items: [{ text: "98" }, { text: "99" }] },
  });
});

it("is bounded by size too, but keeps the run that just ended", async () => {
  const store = memoryStore({ maxBytes: 50_000 });
  for (let i = 0; i < 10; i++) await finished(store, "x".repeat(10_000));
  expect((await store.runs(ADMIN, ALL)).data).toHaveLength(2);
  const huge = await finished(store, "x".repeat(100_000));
  expect((await store.runs(ADMIN, ALL)).data).toMatchObject([{ id: huge.run.id }]);
});

it("counts a blob towards its size once, however many runs wrote it", async () => {
  const store = memoryStore({ maxBytes: 50_000 });
  for (let i = 0; i < 10; i++) await changed(store, { blobs: [blobOf("x".repeat(20_000))] });
  expect((await store.runs(ADMIN, ALL)).data).toHaveLength(10);
  for (let i = 0; i < 10; i++) await changed(store, { blobs: [blobOf(`${i}`.repeat(20_000))] });
  expect((await store.runs(ADMIN, ALL)).data).toHaveLength(2);
});

it("counts thread state towards its size, one copy for each hook, and forgets it with the thread", async () => {
  const store = memoryStore({ maxBytes: 50_000 });
  const states = [{ hook: "mask", state: "x".repeat(20_000) }];
  const ids = async () => (await store.threads(ADMIN, ALL)).data.map(({ id }) => id);
  for (const threadId of ["a", "b", "c", "d"]) {
    const { run } = await finished(store, "x", { threadId });
    for (let i = 0; i < 10; i++) await store.saveThreadStates(run.id, 1, states);
  }
  expect(await ids()).toEqual(["d", "c"]);
  const { run } = await finished(store, "x", { threadId: "a" });
  expect(await store.threadStates(ADMIN, "a")).toEqual([]);
  await store.saveThreadStates(run.id, 1, [{ hook: "mask", state: "x".repeat(100_000) }]);
  expect(await ids()).toEqual(["a"]);
});

it("takes its secret from HOOKLINE_SECRET, and otherwise makes one", async () => {
  const secret = crypto.randomUUID();
  vi.stubEnv("HOOKLINE_SECRET", secret);
  expect(await memoryStore().secret()).toBe(secret);
  vi.stubEnv("HOOKLINE_SECRET", "");
  expect(await memoryStore().secret()).not.toBe(await memoryStore().secret());
});

it("names a misspelt option", () => {
  expect(() => memoryStore({ maxRun: 1 } as never)).toThrow('did you mean "maxRuns"');
});

// The store of a Durable Object, on workerd.
import { join } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { LARGE_COLUMNS } from "../../src/store/sqlite/schema.ts";
import type { Store } from "../../src/store/store.ts";
import { suiteCleanUps } from "../support/app.ts";
import { startWorker, type Worker } from "../support/workerd.ts";
import { pack, unpack } from "./durable-worker.ts";
import {
  ADMIN,
  allFrames,
  at,
  blobOf,
  changed,
  entry,
  eraseAll,
  itemsOf,
  line,
  message,
  newRun,
  spend,
  start,
  today,
  withStatus,
  write,
} from "./fixtures.ts";
import { storeSuite } from "./suite.ts";

const source = `export { StoreObject, worker as default } from ${JSON.stringify(join(import.meta.dirname, "durable-worker.ts"))};`;
const onTestFinished = suiteCleanUps();
let worker: Worker;
beforeAll(async () => {
  worker = await startWorker({ source, objects: { STORE: "StoreObject" }, onTestFinished });
});

type Remote = Store & { sql(sql: string): Promise<object[]>; nextDue(retentionMs?: number): Promise<string> };

/** The store of a new object. Calls that are made together are sent together, and begin in the same order there. */
function remoteStore(): Remote {
  const path = `/${crypto.randomUUID()}`;
  const listeners: (((value: string) => void) | undefined)[] = [];
  const waiting: ({ call: [string, object] } & PromiseWithResolvers<unknown>)[] = [];
  let sending = Promise.resolve();

  async function send() {
    const batch = waiting.splice(0);
    const response = await worker.request("POST", path, pack(batch.map(({ call }) => call)));
    const { results, heard } = unpack(await response.text());
    for (const [listener, value] of heard) listeners[listener]?.(value);
    for (const [i, { value, error }] of results.entries())
      error ? batch[i].reject(new Error(error)) : batch[i].resolve(value);
  }
  function call(method: string, ...args: unknown[]) {
    const result = Promise.withResolvers();
    // As an object, so that an undefined argument does not become null.
    if (waiting.push({ call: [method, { ...args }], ...result }) === 1)
      sending = sending.then(() => new Promise(setImmediate)).then(send);
    return result.promise;
  }
  const own = {
    kind: "sqlite",
    open: (onCancel) => call("open", listeners.push(onCancel) - 1),
    watch(runId, onChange) {
      const listener = listeners.push(onChange) - 1;
      void call("watch", runId, listener);
      return () => delete listeners[listener];
    },
  };
  return new Proxy(own, {
    get: (_, method: string) => (method === "then" ? undefined : (own[method] ?? call.bind(null, method))),
  }) as never;
}

async function open() {
  const store = remoteStore();
  await store.open(() => {});
  return store;
}

describe("as a store", () => storeSuite(remoteStore));

it("keeps a value of any kind that is too large for a row, and no piece of one that has gone", async () => {
  const store = await open();
  // A piece ends inside a character of each width.
  const text = `a${"é€😀".repeat(250_000)}`;
  const record = { ...newRun({ user: "ann", threadId: "t" }), resume: { attempt: 0, stalled: 0 } };
  const { id } = record.run;
  const [blob, item] = [blobOf(text), message(record, text)];
  const summary = { text, runId: id, itemId: item.item.id };
  const states = [{ hook: "h", state: text }];
  const progress = { ...record, run: { ...record.run, output: text } };
  const change = { blobs: [blob], items: [item], frames: { first: 1, lines: [line(text)] }, summary, record: progress };
  const isSame = (a: unknown, b: unknown) => pack(a) === pack(b);
  const pieces = async () => (await store.sql("SELECT DISTINCT id FROM overflow")).length;

  await store.create(ADMIN, record, { checkpoint: text });
  await write(store, record, change);
  await store.saveThreadStates(id, 1, states);
  expect(isSame(await store.checkpoints(id, 0), [text])).toBe(true);
  expect(await pieces()).toBe(7);

  // Each of these takes the place of another.
  await store.saveThreadStates(id, 1, states);
  const paused = withStatus(progress, "paused", { sealed: text });
  await write(store, record, { blobs: [blob], summary, record: paused });
  expect(await pieces()).toBe(7);
  expect(isSame(await store.run(ADMIN, id), paused)).toBe(true);
  expect(isSame(await store.blob(id, blob.digest), blob.bytes)).toBe(true);
  expect(isSame([await itemsOf(store, id), await allFrames(store, id)], [[item.item], [line(text)]])).toBe(true);
  expect(await store.run(ADMIN, text)).toBeNull();

  await store.claim(withStatus(record, "cancelled", { epoch: 2 }));
  const next = newRun({ threadId: "t" });
  const { history } = await store.create(ADMIN, next, { summarised: true });
  expect(isSame([history.summary, history.states], [summary, states])).toBe(true);
  await write(store, next, { record: withStatus(next, "completed") });
  await eraseAll(store, "ann");
  for (const table of ["overflow", ...Object.keys(LARGE_COLUMNS)])
    expect(await store.sql(`SELECT 1 FROM ${table}`)).toEqual([]);
});

it("keeps values at the very edge of a piece", async () => {
  const store = await open();
  const blobs = [-1, 0, 1, 36].map((more) => blobOf("x".repeat(2 ** 20 + more)));
  const { run } = await changed(store, { blobs });
  for (const { digest, bytes } of blobs) expect(Buffer.compare(await store.blob(run.id, digest), bytes)).toBe(0);
});

it("knows when a sweep is next due", async () => {
  const store = await open();
  const due = async (retentionMs?: number, auditMs?: number) => Number(await store.nextDue({ retentionMs, auditMs }));
  expect(await due(1)).toBe(Infinity);

  const slow = await start(store, { createdAt: at(1000) });
  expect(await due()).toBeLessThanOrEqual(Date.now());
  await write(store, slow, { record: { ...slow, run: { ...slow.run, status: "completed", endedAt: at(9000) } } });
  await changed(store, {}, { createdAt: at(2000) });
  expect([await due(), await due(500)]).toEqual([Infinity, 2501]);

  await changed(store, { spends: [spend({ user: "ann" })] }, { user: "ann" });
  await eraseAll(store, "ann");
  expect(await due()).toBe(Date.parse(today()) + 86_400_000);
  const waiting = await start(store);
  await write(store, waiting, { record: withStatus(waiting, "paused", { expiresAt: 7000 }) });
  expect(await due()).toBe(7000);
  await store.addAudit([entry({ at: at(3000) })]);
  expect([await due(), await due(undefined, 500)]).toEqual([7000, 3501]);
});

it("refuses an object that a later release wrote", async () => {
  const store = await open();
  await store.sql("INSERT INTO migrations VALUES (99)");
  await expect(store.open(() => {})).rejects.toThrow("written by a newer hookline");
});

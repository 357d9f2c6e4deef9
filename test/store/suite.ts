import fc from "fast-check";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import type { RunRecord, Store } from "../../src/store/store.ts";
import {
  ADMIN,
  ALL,
  allFrames,
  at,
  end,
  everyPage,
  finished,
  itemsOf,
  line,
  message,
  newRun,
  OTHER,
  pruneAll,
  say,
  start,
  withStatus,
  write,
} from "./fixtures.ts";
import { auditSuite } from "./suite-audit.ts";
import { checkpointSuite } from "./suite-checkpoints.ts";
import { historySuite } from "./suite-history.ts";
import { largeSuite } from "./suite-large.ts";
import { peopleSuite } from "./suite-people.ts";
import { stateSuite } from "./suite-states.ts";

export const eventually = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 20_000, interval: 20 });

const ids = (records: RunRecord[]) => records.map(({ run }) => run.id);

/** What every store must do. `make` gives an empty one. */
export function storeSuite(make: () => Store | Promise<Store>): void {
  let store: Store;
  let cancels: string[];
  const open = () => store.open((runId) => cancels.push(runId));

  beforeEach(async () => {
    cancels = [];
    store = await make();
    await open();
  });
  afterEach(() => store.close());

  historySuite(() => store);
  largeSuite(() => store);
  peopleSuite(() => store);
  stateSuite(() => store);
  checkpointSuite(() => store);
  auditSuite(() => store);

  it("gives back a run to its tenant alone", async () => {
    const record = await start(store, { key: "k", threadId: "t" });
    expect(await store.run(ADMIN, record.run.id)).toEqual(record);
    expect(await store.runByKey(ADMIN, "k")).toEqual(record);

    expect(await store.run(OTHER, record.run.id)).toBeNull();
    expect(await store.runByKey(OTHER, "k")).toBeNull();
    expect(await store.runs(OTHER, ALL)).toEqual({ data: [], nextCursor: null });
    expect(await store.threads(OTHER, ALL)).toEqual({ data: [], nextCursor: null });
    expect(await store.threadItems(OTHER, "t", ALL)).toBeNull();
    expect(await store.deleteThread(OTHER, "t")).toEqual({ outcome: "missing" });
    await start(store, { tenant: "other", key: "k", threadId: "t" });
  });

  it("has nothing for an unknown run", async () => {
    expect(await store.run(ADMIN, "no\0ne")).toBeNull();
    expect(await store.frames("no\0ne", 0)).toEqual({ first: 1, lines: [] });
    expect(await itemsOf(store, "no\0ne")).toEqual([]);
    expect(await say(store, newRun(), 1, "a")).toBe(false);
    expect(await store.claim({ ...newRun(), epoch: 2 })).toBe(false);
  });

  it("creates one of eight runs that race with one key", async () => {
    for (const threadId of [() => "same", () => crypto.randomUUID()]) {
      const key = crypto.randomUUID();
      const records = Array.from({ length: 8 }, () => newRun({ key, threadId: threadId() }));
      const results = await Promise.all(records.map((record) => store.create(ADMIN, record)));
      const record = records[results.findIndex(({ outcome }) => outcome === "created")];
      expect(results.filter(({ outcome }) => outcome !== "created")).toEqual(
        Array(7).fill({ outcome: "repeated", record }),
      );
    }
    expect((await store.threads(ADMIN, ALL)).data).toHaveLength(2);
  });

  it("keeps a thread to one unfinished run", async () => {
    const records = Array.from({ length: 8 }, () => newRun({ threadId: "t" }));
    const results = await Promise.all(records.map((record) => store.create(ADMIN, record)));
    const winner = records[results.findIndex(({ outcome }) => outcome === "created")]!;
    const busy = { outcome: "busy", runId: winner.run.id };
    expect(results.filter(({ outcome }) => outcome !== "created")).toEqual(Array(7).fill(busy));

    await end(store, winner, "paused");
    expect(await store.create(ADMIN, newRun({ threadId: "t" }))).toEqual(busy);
    expect(await store.deleteThread(ADMIN, "t")).toEqual(busy);
    await store.claim(withStatus(winner, "cancelled", { epoch: 2 }));
    await start(store, { threadId: "t" });
  });

  it("shows hidden items to the next run alone", async () => {
    const items = [];
    for (let i = 0; i < 3; i++) {
      const record = newRun({ threadId: "t" });
      expect(await store.create(ADMIN, record)).toEqual({
        outcome: "created",
        owner: null,
        history: { summary: null, items: items.map(({ item }) => item), carry: {}, states: [] },
      });
      const own = [message(record, "a"), message(record, "hidden", true), message(record, "b"), message(record, "c")];
      await write(store, record, { items: own.slice(0, 3) });
      await finished(store, "another thread");
      await write(store, record, { items: own.slice(3), record: withStatus(record, "completed") });
      expect(await itemsOf(store, record.run.id)).toEqual([own[0]!.item, own[2]!.item, own[3]!.item]);
      items.push(...own);
    }
    const shown = items.filter(({ hidden }) => !hidden).map(({ item }) => item);
    expect(await everyPage((query) => store.threadItems(ADMIN, "t", query))).toEqual(shown);
  });

  it("replays frames from any id, however they were batched", async () => {
    const batches = fc.array(fc.array(fc.constantFrom(1, 40, 3000, 100_000), { maxLength: 5 }), { maxLength: 8 });
    const property = fc.asyncProperty(batches, async (sizes) => {
      const record = await start(store);
      const lines: string[] = [];
      for (const batch of sizes) {
        const texts = batch.map((size, i) => `${lines.length + i}`.padEnd(size, "é"));
        expect(await say(store, record, lines.length + 1, ...texts)).toBe(true);
        lines.push(...texts.map(line));
      }
      for (const step of [() => {}, () => end(store, record)]) {
        await step();
        for (let after = 0; after <= lines.length + 1; after++) {
          expect(await allFrames(store, record.run.id, after)).toEqual(lines.slice(after));
        }
      }
      expect((await store.frames(record.run.id, 999_999_999_999_999)).lines).toEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: 10 });
  });

  it("serves a long run in bounded pages", async () => {
    const record = await start(store);
    const texts = Array.from({ length: 40_000 }, (_, i) => `${i}`.padEnd(80));
    await write(store, record, { frames: { first: 1, lines: texts.map(line) } });
    expect((await store.frames(record.run.id, 0)).lines.join("").length).toBeLessThan(1_000_000);
    expect((await allFrames(store, record.run.id)).join()).toBe(texts.map(line).join());
  });

  it("keeps apart the runs that share a commit, and refuses only the stale one", async () => {
    const records = await Promise.all(Array.from({ length: 50 }, () => start(store)));
    for (let id = 1; id <= 3; id++) {
      const writes = records.map((record, i) => say(store, { ...record, epoch: i === 7 ? 9 : 1 }, id, `${i}.${id}`));
      expect(await Promise.all(writes)).toEqual(records.map((_, i) => i !== 7));
    }
    for (const [i, { run }] of records.entries()) {
      expect(await allFrames(store, run.id)).toEqual(i === 7 ? [] : [1, 2, 3].map((id) => line(`${i}.${id}`)));
    }
  });

  it("keeps NUL, lone surrogates and long names exactly", async () => {
    const long = Array.from({ length: 300 }, () => crypto.randomUUID()).join();
    const odd = ["a", "a\0", "a\0b", "a\ud800", "a\udc00", "a\ufffd", "a\\u0000", "'\"\n\u2028😀", "NULL", "", long];
    for (const text of odd) {
      const record = await finished(store, text, { tenant: text, agent: text, key: text, output: text, threadId: "t" });
      const stored = withStatus(record, "completed");
      expect(await store.runByKey({ tenant: text }, text)).toEqual(stored);
      expect((await store.runs({ tenant: text }, { ...ALL, agent: text })).data).toEqual([stored.run]);
      expect((await store.runs({ tenant: text }, ALL)).data).toEqual([stored.run]);
      expect(await allFrames(store, record.run.id)).toEqual([line(text)]);
      expect((await store.threadItems({ tenant: text }, "t", ALL))?.data).toMatchObject([{ text }]);
    }
  });

  it("lets one of eight claims resume a paused run, and shuts out the old writer", async () => {
    const record = await start(store);
    const resumed = { ...record, epoch: 2, lastFrame: 1 };
    expect(await store.claim(resumed)).toBe(false);
    const paused = withStatus(record, "paused", { sealed: "state", lastFrame: 1 });
    await write(store, record, { frames: { first: 1, lines: [line("a")] }, record: paused });
    expect(await store.run(ADMIN, record.run.id)).toEqual(paused);
    expect(await say(store, record, 2, "late")).toBe(false);

    const claims = await Promise.all(Array.from({ length: 8 }, () => store.claim(resumed)));
    expect(claims.filter(Boolean)).toHaveLength(1);
    expect(await say(store, record, 2, "stale")).toBe(false);
    expect(await say(store, resumed, 2, "b")).toBe(true);
    await end(store, resumed);
    expect(await say(store, resumed, 3, "late")).toBe(false);
    expect(await store.claim({ ...resumed, epoch: 3 })).toBe(false);
    expect(await allFrames(store, record.run.id)).toEqual([line("a"), line("b")]);
  });

  it("finds the paused runs that have expired, also after a claim that leaves one paused", async () => {
    const [early, late] = [await start(store), await start(store, { tenant: "other" })];
    await write(store, early, { record: withStatus(early, "paused", { expiresAt: 1000 }) });
    await write(store, late, { record: withStatus(late, "paused", { expiresAt: 2000 }) });
    const decided = withStatus(early, "paused", { expiresAt: 1000, epoch: 2, decided: ["a"] });
    expect(await store.claim(decided)).toBe(true);

    expect(await store.expired(999, 10)).toEqual([]);
    expect(await store.expired(1000, 10)).toEqual([decided]);
    expect(await store.expired(2000, 1)).toHaveLength(1);
    expect(await store.claim(withStatus(decided, "running", { epoch: 3 }))).toBe(true);
    expect(ids(await store.expired(2000, 10))).toEqual([late.run.id]);
  });

  it("lists runs by every combination of filters, newest first", async () => {
    const runs = [];
    for (let i = 0; i < 18; i++) {
      const record = await start(store, { threadId: `t${i % 3}`, agent: `a${i % 2}` });
      const status = i > 15 ? "running" : i % 5 ? "completed" : "failed";
      if (status !== "running") await end(store, record, status);
      runs.unshift(withStatus(record, status).run);
    }
    let listed = 0;
    for (const threadId of [undefined, "t1", "none"]) {
      for (const agent of [undefined, "a0", "none"]) {
        for (const status of [undefined, "completed", "running", "paused"] as const) {
          const expected = runs.filter(
            (run) =>
              run.threadId === (threadId ?? run.threadId) &&
              run.agent === (agent ?? run.agent) &&
              run.status === (status ?? run.status),
          );
          expect(await everyPage((query) => store.runs(ADMIN, { ...query, threadId, agent, status }))).toEqual(
            expected,
          );
          listed += expected.length;
        }
      }
    }
    expect(listed).toBeGreaterThan(50);
  });

  it("lists threads by their latest run, without those of sub-agents", async () => {
    for (const [i, threadId] of ["a", "b", "c", "a"].entries())
      await finished(store, "x", { threadId, createdAt: at(i) });
    await finished(store, "x", { threadId: "sub" }, { parentThreadId: "a" });
    expect(await everyPage((query) => store.threads(ADMIN, query))).toEqual([
      { id: "a", title: null, user: null, createdAt: at(0), updatedAt: at(3) },
      { id: "c", title: null, user: null, createdAt: at(2), updatedAt: at(2) },
      { id: "b", title: null, user: null, createdAt: at(1), updatedAt: at(1) },
    ]);
  });

  it("deletes a thread with those of its sub-agents", async () => {
    const kept = await start(store);
    await say(store, kept, 1, "kept");
    const gone = [
      await finished(store, "x", { threadId: "t", key: "k" }),
      await finished(store, "x", { threadId: "t" }),
      await finished(store, "x", { threadId: "child" }, { parentThreadId: "t" }),
      await start(store, { threadId: "grandchild" }, { parentThreadId: "child" }),
    ];
    const foreign = await finished(store, "x", { tenant: "other" }, { parentThreadId: "t" });
    expect(await store.deleteThread(ADMIN, "t")).toEqual({ outcome: "busy", runId: gone[3]!.run.id });
    await end(store, gone[3]!);
    expect(await store.deleteThread(ADMIN, "t")).toEqual({ outcome: "deleted" });

    for (const { run } of gone) {
      expect(await store.run(ADMIN, run.id)).toBeNull();
      expect(await allFrames(store, run.id)).toEqual([]);
      expect(await itemsOf(store, run.id)).toEqual([]);
      expect(await store.threadItems(ADMIN, run.threadId, ALL)).toBeNull();
    }
    expect(await store.run(OTHER, foreign.run.id)).not.toBeNull();
    await say(store, kept, 2, "on");
    expect(await allFrames(store, kept.run.id)).toEqual([line("kept"), line("on")]);
    expect(await store.create(ADMIN, newRun({ threadId: "t", key: "k" }))).toEqual({
      outcome: "created",
      owner: null,
      history: { summary: null, items: [], carry: {}, states: [] },
    });
  });

  it("prunes the threads that were last active before a time", async () => {
    const createdAt = at(1000);
    const running = await start(store, { threadId: "running", createdAt });
    const waiting = await start(store, { threadId: "paused", createdAt });
    const paused = withStatus(waiting, "paused", { sealed: "state" });
    await write(store, waiting, { record: paused });
    const slow = await start(store, { threadId: "slow", createdAt });
    await write(store, slow, { record: { ...slow, run: { ...slow.run, status: "completed", endedAt: at(3000) } } });
    await finished(store, "x", { threadId: "revived", createdAt });
    const old = await Promise.all(Array.from({ length: 450 }, () => finished(store, "x", { createdAt })));
    await finished(store, "y", { threadId: "revived", createdAt: at(2000) });
    const threads = async () => (await store.threads(ADMIN, ALL)).data.map(({ id }) => id);

    expect(await pruneAll(store, 2000)).toEqual([paused]);
    expect(await threads()).toEqual(["revived", "slow", "paused", "running"]);
    expect((await store.threadItems(ADMIN, "revived", ALL))?.data).toHaveLength(2);
    expect(await allFrames(store, old[0]!.run.id)).toEqual([]);
    await end(store, running);
    await store.claim(withStatus(waiting, "cancelled", { epoch: 2 }));
    expect(await pruneAll(store, 4000)).toEqual([]);
    expect(await threads()).toEqual([]);
  });

  it("prunes past any number of threads that must stay", async () => {
    const records = await Promise.all(Array.from({ length: 450 }, () => start(store, { createdAt: at(1000) })));
    await Promise.all(records.map((record, i) => i % 2 && end(store, record, "paused")));
    const { run } = await finished(store, "x", { createdAt: at(1000) });
    expect((await pruneAll(store, 2000)).length).toBeGreaterThan(0);
    expect(await store.run(ADMIN, run.id)).toBeNull();
    expect((await store.threads(ADMIN, ALL)).data).toHaveLength(450);
  });

  it("records a running run's progress, and keeps its writer", async () => {
    const record = await start(store);
    const progress = { ...record, run: { ...record.run, model: "m", output: "so far" }, counted: true, lastFrame: 1 };
    expect(await write(store, record, { frames: { first: 1, lines: [line("a")] }, record: progress })).toBe(true);
    expect(await store.run(ADMIN, record.run.id)).toEqual(progress);
    expect(await say(store, record, 2, "b")).toBe(true);
    await store.close();
    await open();
    expect(await store.adopt()).toEqual([{ ...progress, epoch: 2 }]);
  });

  it("can be probed", () => expect(store.probe()).resolves.toBeUndefined());

  it("tells a watcher of each change once it can be read, until it is undone", async () => {
    const record = await start(store);
    const seen = { frames: 0, status: "" };
    const undone = vi.fn();
    store.watch(record.run.id, undone)();
    const undo = store.watch(record.run.id, async () => {
      const [lines, stored] = await Promise.all([allFrames(store, record.run.id), store.run(ADMIN, record.run.id)]);
      Object.assign(seen, { frames: lines.length, status: stored?.run.status });
    });
    await say(store, record, 1, "a");
    await eventually(() => expect(seen.frames).toBe(1));
    await end(store, record, "paused");
    await eventually(() => expect(seen.status).toBe("paused"));
    await store.claim({ ...record, epoch: 2 });
    await eventually(() => expect(seen.status).toBe("running"));
    undo();
    expect(undone).not.toHaveBeenCalled();
  });

  it("passes a request to cancel to the writer of a running run", async () => {
    const [done, running] = [await finished(store, "x"), await start(store)];
    await store.requestCancel(done.run.id);
    await store.requestCancel(running.run.id);
    await eventually(() => expect(cancels).toContain(running.run.id));
    expect(cancels).not.toContain(done.run.id);
  });

  it("commits what waits on closing, and adopts what was left running", async () => {
    const secret = await store.secret();
    await end(store, await start(store), "paused");
    const record = await start(store);
    expect(await store.adopt()).toEqual([]);
    const written = say(store, record, 1, "a");
    await store.close();
    expect(await written).toBe(true);

    await open();
    const adopted = { ...record, epoch: 2 };
    expect((await Promise.all([store.adopt(), store.adopt()])).flat()).toEqual([adopted]);
    expect(await store.run(ADMIN, record.run.id)).toEqual(adopted);
    expect(await say(store, record, 2, "stale")).toBe(false);
    expect(await say(store, adopted, 2, "b")).toBe(true);
    expect(await allFrames(store, record.run.id)).toEqual([line("a"), line("b")]);
    expect(await store.secret()).toBe(secret);
  });
}

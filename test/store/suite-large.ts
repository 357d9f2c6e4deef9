import { expect, it } from "vitest";
import type { Store } from "../../src/store/store.ts";
import {
  ADMIN,
  ALL,
  allFrames,
  asUser,
  blobOf,
  changed,
  end,
  itemsOf,
  line,
  message,
  newRun,
  say,
  spend,
  start,
  withStatus,
  write,
} from "./fixtures.ts";

const MiB = 2 ** 20;

export const times = <T>(length: number, make: (i: number) => T): T[] => Array.from({ length }, (_, i) => make(i));

/** The part of `storeSuite` about changes, histories and threads that are too large to handle in one piece. */
export function largeSuite(store: () => Store): void {
  it("commits many files in parts, with the record last, and gives each back", async () => {
    const record = await start(store());
    const blobs = times(1500, (i) => blobOf(`file ${i}`.padEnd(i === 7 ? 20_000 : 0)));
    let commits = 0;
    const stop = store().watch(record.run.id, () => commits++);
    const writing = write(store(), record, { blobs, record: withStatus(record, "completed") });
    expect((await store().run(ADMIN, record.run.id))?.run.status).toBe("running");
    expect(await writing).toBe(true);
    stop();
    expect(commits).toBeGreaterThan(4);
    const read = await Promise.all(blobs.map(({ digest }) => store().blob(record.run.id, digest)));
    expect(read.map((bytes) => Buffer.from(bytes!).toString())).toEqual(
      blobs.map(({ bytes }) => Buffer.from(bytes).toString()),
    );
  });

  it("keeps an empty file beside a huge item", async () => {
    const blob = blobOf("");
    const { run } = await changed(store(), { blobs: [blob], items: [message(newRun(), "x".repeat(5 * MiB))] });
    expect(await store().blob(run.id, blob.digest)).toHaveLength(0);
  });

  it("keeps huge values exactly, while other runs write and a follower reads", async () => {
    const [record, other] = [await start(store()), await start(store())];
    await say(store(), record, 1, "a");
    await say(store(), record, 2, "b");
    const blob = blobOf(times(700_000, String).join());
    const sealed = times(700_000, String).join(".");
    const paused = withStatus(record, "paused", { sealed });
    let isWritten = false;
    const change = { blobs: [blob], frames: { first: 3, lines: [line("c")] }, spends: [spend()], record: paused };
    const writing = write(store(), record, change).finally(() => (isWritten = true));
    for (let id = 1; !isWritten; id++) {
      expect(await say(store(), other, id, "x")).toBe(true);
      const lines = await allFrames(store(), record.run.id);
      expect(lines).toEqual(["a", "b", "c"].slice(0, Math.max(2, lines.length)).map(line));
      await new Promise(setImmediate);
    }
    expect(await writing).toBe(true);
    expect(Buffer.compare((await store().blob(record.run.id, blob.digest))!, blob.bytes)).toBe(0);
    expect((await store().run(ADMIN, record.run.id))?.sealed === sealed).toBe(true);
    expect(await store().usage(ADMIN, { by: "day" })).toMatchObject([{ runs: 1 }]);
    expect(await store().claim({ ...paused, epoch: 2 })).toBe(true);
  });

  it("gives a history of many pages whole and in order", async () => {
    const texts: string[] = [];
    for (const [count, length] of [
      [1200, 1],
      [0, 1],
      [3, MiB / 2],
      [1000, 1],
    ] as const) {
      const items = times(count, (i) =>
        message(newRun(), `${texts.push(`${texts.length + 1}`)}`.padEnd(length), i === 1),
      );
      await changed(store(), { items }, { threadId: "t" });
    }
    const creation = await store().create(ADMIN, newRun({ threadId: "t" }));
    const items = creation.outcome === "created" ? creation.history.items : [];
    expect(items.map((item) => "text" in item && item.text.trim())).toEqual(texts);
  });

  it("rewinds past many large runs", async () => {
    const records = [];
    for (let i = 0; i < 6; i++) {
      const fields = { threadId: "t", output: "x".repeat(MiB), carry: { i } };
      records.push(await changed(store(), { items: [message(newRun(), `${i}`)] }, fields));
    }
    const next = newRun({ threadId: "t", replaces: records[1]!.run.id });
    const creation = await store().create(ADMIN, next);
    await store().write(next.run.id, 1, { rewind: next.run.replaces });
    expect(creation).toMatchObject({ history: { items: [{ text: "0" }], carry: { i: 0 } } });
    const stored = await Promise.all(records.map(({ run }) => store().run(ADMIN, run.id)));
    expect(stored.map((record) => record?.run.replacedBy)).toEqual([undefined, ...times(5, () => next.run.id)]);
  });

  it("deletes a thread with more sub-agents than a slice, unless the last is unfinished", async () => {
    const root = await changed(store(), { items: [message(newRun(), "a")] }, { threadId: "t" });
    await Promise.all(times(210, () => changed(store(), {}, {}, { parentThreadId: "t" })));
    const last = await start(store(), {}, { parentThreadId: "t" });
    expect(await store().deleteThread(ADMIN, "t")).toEqual({ outcome: "busy", runId: last.run.id });
    expect((await store().runs(ADMIN, ALL)).data).toHaveLength(212);
    await end(store(), last);
    expect(await store().deleteThread(ADMIN, "t")).toEqual({ outcome: "deleted" });
    expect([(await store().runs(ADMIN, ALL)).data, await itemsOf(store(), root.run.id)]).toEqual([[], []]);
  });

  it("gives usage by user as it was at one moment, however many users there are", async () => {
    const spends = times(4500, (i) => spend({ user: `user ${i}` }));
    const record = await start(store(), { user: "ann" });
    await write(store(), record, { spends: [...spends, spend()] });
    const [rows] = await Promise.all([
      store().usage(ADMIN, { by: "user" }),
      write(store(), record, { spends: [spend({ user: "user 999" })] }),
    ]);
    expect(rows.map(({ key }) => key)).toEqual([null, ...spends.map(({ user }) => user).sort()]);
    expect(rows[0]).toMatchObject({ runs: 1, inputTokens: 10 });
    expect(await store().usage(asUser("user 999"), { by: "user" })).toMatchObject([{ runs: 2 }]);
  });

  it("gives a page of the paused runs that are due, when their states are large", async ({ skip }) => {
    skip(store().kind === "memory", "The memory store loads no states, so it does not limit a page by their size.");
    for (let i = 0; i < 3; i++) {
      const record = await start(store());
      await write(store(), record, { record: withStatus(record, "paused", { sealed: "s".repeat(MiB), expiresAt: 1 }) });
    }
    expect(await store().expired(2, 100)).toHaveLength(1);
    expect((await store().prune(Date.now() + 1000)).paused).toHaveLength(1);
  });
}

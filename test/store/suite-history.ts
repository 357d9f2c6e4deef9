import { expect, it } from "vitest";
import type { CreateOptions, RunRecord, Store } from "../../src/store/store.ts";
import {
  ADMIN,
  ALL,
  at,
  blobOf,
  changed,
  end,
  everyPage,
  finished,
  itemsOf,
  message,
  newRun,
  pagesOf,
  pruneAll,
  start,
  withStatus,
  write,
} from "./fixtures.ts";

/** The part of `storeSuite` about what a thread holds: titles, summaries, replaced runs and blobs. */
export function historySuite(store: () => Store): void {
  /** A whole run on the thread "t" that says `text`, and may summarise the thread up to the run `upTo`. */
  async function turn(
    text: string,
    { upTo, replace, ...options }: CreateOptions & { upTo?: RunRecord; replace?: string } = {},
  ) {
    const record = newRun({ threadId: "t", replaces: replace });
    const creation = await store().create(ADMIN, record, options);
    if (creation.outcome !== "created") throw new Error(`The run was ${creation.outcome}`);
    await write(store(), record, {
      rewind: replace,
      items: [message(record, text)],
      title: text,
      summary: upTo && { text: `by ${text}`, runId: upTo.run.id, itemId: "item" },
      record: withStatus(record, "completed", { carry: { from: text } }),
    });
    const { summary, items, carry } = creation.history;
    return { ...record, saw: [summary?.text, items.map((item) => "text" in item && item.text).join(""), carry.from] };
  }
  const title = async () => (await store().thread(ADMIN, "t"))?.title;

  it("gives the latest summary, and the history from its run on, when asked", async () => {
    expect((await turn("a", { summarised: true })).saw).toEqual([undefined, "", undefined]);
    const b = await turn("b");
    const c = await turn("c", { upTo: b });
    expect((await turn("d", { summarised: true })).saw).toEqual(["by c", "bc", "c"]);
    expect((await turn("e", { upTo: c })).saw).toEqual([undefined, "abcd", "d"]);
    expect((await turn("f", { summarised: true })).saw).toEqual(["by e", "cde", "e"]);
  });

  it("keeps the last summary that a run wrote, and deletes it with the thread", async () => {
    const record = await start(store(), { threadId: "t" });
    const summary = { text: "second \0\ud800", runId: record.run.id, itemId: "item" };
    await write(store(), record, { summary: { ...summary, text: "first" } });
    await write(store(), record, { summary });
    await end(store(), record);
    expect((await turn("a", { summarised: true })).saw[0]).toBe(summary.text);
    await store().deleteThread(ADMIN, "t");
    expect((await turn("b", { summarised: true })).saw).toEqual([undefined, "", undefined]);
  });

  it("rewinds a thread, with its summaries and carry, and keeps the replaced runs", async () => {
    const a = await turn("a");
    const b = await turn("b", { upTo: a });
    const c = await turn("c");
    const d = await turn("d", { upTo: c });
    const e = await turn("e", { replace: c.run.id, summarised: true });
    expect(e.saw).toEqual(["by b", "ab", "b"]);
    const items = await everyPage((query) => store().threadItems(ADMIN, "t", query));
    expect(items).toMatchObject([{ text: "a" }, { text: "b" }, { text: "e" }]);
    const f = await turn("f", { replace: b.run.id, summarised: true });
    expect(f.saw).toEqual([undefined, "a", "a"]);
    expect((await turn("g")).saw).toEqual([undefined, "af", "f"]);

    const listed = (await store().runs(ADMIN, ALL)).data.map(({ replacedBy }) => replacedBy).reverse();
    expect(listed).toEqual([undefined, f, e, e, f, undefined, undefined].map((by) => by?.run.id));
    expect((await store().run(ADMIN, d.run.id))?.run.replacedBy).toBe(e.run.id);
    expect(await itemsOf(store(), d.run.id)).toMatchObject([{ text: "d" }]);
  });

  it("leaves all of a thread as it was if an edit ends with no rewind", async () => {
    const a = await turn("a");
    await turn("b", { upTo: a });
    const edit = await start(store(), { threadId: "t", replaces: a.run.id });
    expect(await store().history(edit.run, true)).toMatchObject({ summary: null, items: [] });
    await end(store(), edit, "blocked");
    expect([await title(), (await turn("c", { summarised: true })).saw]).toEqual(["a", ["by b", "ab", "b"]]);
  });

  it("replaces only a current run of the same thread, and otherwise changes nothing", async () => {
    const a = await turn("a");
    const b = await turn("b", { replace: a.run.id });
    const elsewhere = await finished(store(), "x");
    const tries = [
      ["t", a.run.id],
      ["t", elsewhere.run.id],
      ["t", "no\0ne"],
      ["new", b.run.id],
    ];
    for (const [threadId, replaces] of tries) {
      expect(await store().create(ADMIN, newRun({ threadId, replaces }))).toEqual({ outcome: "irreplaceable" });
    }
    expect(await store().thread(ADMIN, "new")).toBeNull();
    const { run } = await start(store(), { threadId: "t" });
    const creation = await store().create(ADMIN, newRun({ threadId: "t", replaces: b.run.id }));
    expect(creation).toEqual({ outcome: "busy", runId: run.id });
    expect((await store().threadItems(ADMIN, "t", ALL))?.data).toMatchObject([{ text: "b" }]);
  });

  it("titles a thread by its first current run that gave one, until it is renamed", async () => {
    await finished(store(), "x", { threadId: "t" });
    expect(await title()).toBeNull();
    const a = await turn("a");
    const b = await turn("b");
    await turn("c", { replace: b.run.id });
    expect(await title()).toBe("a");
    const untitled = await changed(store(), { rewind: a.run.id }, { threadId: "t", replaces: a.run.id });
    expect(await title()).toBeNull();
    const d = await turn("d");
    expect(await title()).toBe("d");
    await turn("edited", { replace: d.run.id });
    expect(await title()).toBe("edited");

    const renamed = await store().renameThread(ADMIN, "t", "mine \0\ud800");
    expect(renamed?.title).toBe("mine \0\ud800");
    expect((await store().threads(ADMIN, ALL)).data).toEqual([renamed]);
    await turn("e", { replace: untitled.run.id });
    expect(await title()).toBe(renamed?.title);
    expect(await store().renameThread(ADMIN, "none", "x")).toBeNull();
  });

  it.each(["alone", "with progress"])("keeps a title that came %s, until its run is replaced", async (how) => {
    const record = await start(store(), { threadId: "t" });
    await write(store(), record, { title: "given", record: how === "alone" ? undefined : record });
    await write(store(), record, { record: withStatus(record, "completed") });
    expect(await title()).toBe("given");
    await changed(store(), { rewind: record.run.id }, { threadId: "t", replaces: record.run.id });
    expect(await title()).toBeNull();
  });

  it("keeps a title that was set while the first run was going", async () => {
    const record = await start(store(), { threadId: "t" });
    await store().renameThread(ADMIN, "t", "mine");
    await write(store(), record, { title: "given", record: withStatus(record, "completed") });
    expect(await title()).toBe("mine");
  });

  it("gives a blob to the runs that wrote it, for as long as one is left", async () => {
    const [blob, empty] = [blobOf("bytes \0é"), blobOf("")];
    const read = async ({ run }: RunRecord, { digest } = blob) => {
      const bytes = await store().blob(run.id, digest);
      return bytes && new TextDecoder().decode(bytes);
    };
    const old = await changed(store(), { blobs: [blob] }, { user: "ann", createdAt: at(0) });
    const [first, second, bobs] = await Promise.all(
      ["ann", "ann", "bob"].map((user) => changed(store(), { blobs: [blob, empty, blob] }, { user })),
    );
    expect(await read(await finished(store(), "x", { user: "ann" }))).toBeNull();
    expect(await read(first!, empty)).toBe("");

    await pruneAll(store(), 1000);
    await store().deleteThread(ADMIN, first!.run.threadId);
    expect([await read(old), await read(first!), await read(second!)]).toEqual([null, null, "bytes \0é"]);
    await store().deleteThread(ADMIN, second!.run.threadId);
    expect([await read(second!), await read(bobs!)]).toEqual([null, "bytes \0é"]);
    expect(await read(await changed(store(), { blobs: [blob] }, { user: "ann" }))).toBe("bytes \0é");
  });

  it("ends a page at about a megabyte, but never before its first entry", async () => {
    const sizes = [2_500_000, ...Array(8).fill(400_000)];
    for (const size of sizes) await finished(store(), "x".repeat(size), { threadId: "t", output: "x".repeat(size) });
    const items = await pagesOf((query) => store().threadItems(ADMIN, "t", query), 1000);
    const runs = await pagesOf((query) => store().runs(ADMIN, query), 1000);
    expect(items[0]).toHaveLength(1);
    for (const pages of [items, runs]) {
      expect(new Set(pages.flat().map(({ id }) => id)).size).toBe(pages.flat().length);
      expect(pages.flat().length).toBe(sizes.length);
      expect(Math.max(...pages.map(({ length }) => length))).toBeLessThanOrEqual(3);
    }
  });
}

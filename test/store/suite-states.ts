import { expect, it } from "vitest";
import type { CreateOptions, RunRecord, Store, StoredThreadState } from "../../src/store/store.ts";
import {
  ADMIN,
  asUser,
  end,
  eraseAll,
  finished,
  message,
  newRun,
  OTHER,
  pruneAll,
  say,
  start,
  withStatus,
  write,
} from "./fixtures.ts";

const byHook = (states: StoredThreadState[]) => states.map(({ hook, state }) => [hook, state]).sort();

/** The part of `storeSuite` about what hooks keep for a thread. */
export function stateSuite(store: () => Store): void {
  const save = ({ run, epoch }: RunRecord, states: Record<string, string>) =>
    store().saveThreadStates(
      run.id,
      epoch,
      Object.entries(states).map(([hook, state]) => ({ hook, state })),
    );
  const stored = async (scope = ADMIN) => Object.fromEntries(byHook(await store().threadStates(scope, "t")));

  /** A whole run on the thread "t", and the states that it began with. */
  async function turn({ replaces, ...options }: CreateOptions & { replaces?: string } = {}) {
    const record = newRun({ threadId: "t", replaces });
    const creation = await store().create(ADMIN, record, options);
    if (creation.outcome !== "created") throw new Error(`The run was ${creation.outcome}`);
    await write(store(), record, { rewind: replaces });
    await end(store(), record);
    return { record, states: Object.fromEntries(byHook(creation.history.states)) };
  }

  it("replaces the states of the hooks that it is given, and leaves the others", async () => {
    const first = await turn();
    expect(first.states).toEqual({});
    expect(await save(first.record, { a: "1", b: "2" })).toBe(true);
    expect(await save(first.record, { b: "3", c: "" })).toBe(true);
    expect(await save(first.record, {})).toBe(true);
    const twice = ["4", "5"].map((state) => ({ hook: "d", state }));
    expect(await store().saveThreadStates(first.record.run.id, 1, twice)).toBe(true);
    expect(await store().threadStates(ADMIN, "t")).toHaveLength(4);
    expect((await turn()).states).toEqual({ a: "1", b: "3", c: "", d: "5" });
  });

  it("keeps a large state, and any name of a hook", async () => {
    const long = Array.from({ length: 500 }, () => crypto.randomUUID()).join("");
    const names = ["", "\0", "a\0b", "\ud83d", "\ud83e", "\\u0000", '"', "😀", `${long}1`, `${long}2`];
    const states = { ...Object.fromEntries(names.map((name, i) => [name, `"\\${i}`])), large: long.repeat(20) };
    await save((await turn()).record, states);
    expect(await stored()).toEqual(states);
    expect((await turn()).states).toEqual(states);
  });

  it("shows a thread's states only within its owner's scope", async () => {
    await save(await start(store(), { threadId: "t", user: "ann" }), { a: "ann's" });
    await save(await start(store(), { threadId: "u", user: "ann" }), { a: "elsewhere" });
    expect(await stored(OTHER)).toEqual({});
    await save(await start(store(), { threadId: "t", tenant: OTHER.tenant }), { a: "other's" });
    expect([await stored(), await stored(asUser("ann"))]).toEqual([{ a: "ann's" }, { a: "ann's" }]);
    expect(await stored(asUser("bob"))).toEqual({});
    expect(await store().threadStates(ADMIN, "missing")).toEqual([]);
  });

  it("keeps states through a summary and a rewind", async () => {
    const record = await start(store(), { threadId: "t" });
    const item = message(record, "so far");
    await save(record, { a: "1" });
    await write(store(), record, { items: [item], summary: { text: "…", runId: record.run.id, itemId: item.item.id } });
    await end(store(), record);
    expect((await turn({ summarised: true })).states).toEqual({ a: "1" });
    expect((await turn({ replaces: record.run.id })).states).toEqual({ a: "1" });
  });

  it("takes states from a thread's latest run at its epoch, whatever its status", async () => {
    const record = await start(store(), { threadId: "t" });
    expect(await save(newRun({ threadId: "t" }), { unknown: "x" })).toBe(false);
    expect(await save({ ...record, epoch: 2 }, { early: "x" })).toBe(false);
    expect(await Promise.all([say(store(), record, 1, "a"), save(record, { running: "x" })])).toEqual([true, true]);
    expect(await Promise.all([end(store(), record, "paused"), save(record, { pausing: "x" })])).toEqual([true, true]);
    expect(await save(record, { paused: "x" })).toBe(true);

    const resumed = withStatus(record, "running", { epoch: 2 });
    await store().claim(resumed);
    expect(await save(record, { stale: "x" })).toBe(false);
    await end(store(), resumed);
    expect(await save(resumed, { ended: "x" })).toBe(true);
    await turn();
    expect(await save(resumed, { late: "x" })).toBe(false);
    expect(Object.keys(await stored())).toEqual(["ended", "paused", "pausing", "running"]);
  });

  it("refuses states from the writer of a run that was adopted", async () => {
    const record = await start(store(), { threadId: "t" });
    await save(record, { a: "1" });
    await store().close();
    await store().open(() => {});
    const [adopted] = await store().adopt();
    expect([await save(record, { a: "2" }), await save(adopted!, { b: "3" })]).toEqual([false, true]);
    expect(await stored()).toEqual({ a: "1", b: "3" });
  });

  it("gives the next run every state that it accepted, when the two race", async () => {
    let { record } = await turn();
    for (let i = 0; i < 20; i++) {
      const saving = () => save(record, { a: `${i}` });
      const early = i % 2 === 0 ? saving() : undefined;
      const [next, saved] = await Promise.all([turn(), early ?? saving()]);
      expect(next.states.a === `${i}`).toBe(saved);
      expect(await stored()).toEqual(next.states);
      record = next.record;
    }
  });

  it.each<[string, () => Promise<unknown>]>([
    ["deletion", () => store().deleteThread(ADMIN, "t")],
    ["erasure", () => eraseAll(store(), "ann")],
    ["retention", () => pruneAll(store(), Date.now() + 1000)],
  ])("drops states with their thread, on %s", async (_, remove) => {
    const record = await finished(store(), "x", { threadId: "t", user: "ann" });
    await save(record, { a: "1" });
    await Promise.all([remove(), save(record, { b: "2" })]);
    // Retention may pass over a thread that is being written.
    await remove();
    expect(await save(record, { c: "3" })).toBe(false);
    expect(await stored()).toEqual({});
    expect([(await turn()).states, (await turn()).states]).toEqual([{}, {}]);
  });
}

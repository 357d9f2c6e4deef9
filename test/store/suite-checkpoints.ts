import { expect, it } from "vitest";
import type { RunRecord, Store } from "../../src/store/store.ts";
import { ADMIN, ALL, end, finished, message, newRun, say, withStatus, write } from "./fixtures.ts";

/** The part of `storeSuite` about what lets a run outlive its process. */
export function checkpointSuite(store: () => Store): void {
  async function resumable(fields?: Parameters<typeof newRun>[0]): Promise<RunRecord> {
    const record = { ...newRun(fields), resume: { attempt: 0, stalled: 0 } };
    expect((await store().create(ADMIN, record, { checkpoint: "first" })).outcome).toBe("created");
    return record;
  }

  async function checkpoints({ run }: RunRecord): Promise<string[]> {
    const all: string[] = [];
    for (let page = ["start"]; page.length > 0; all.push(...page)) page = await store().checkpoints(run.id, all.length);
    return all;
  }

  it("keeps a run's checkpoints in order, in pages, and apart from another's", async () => {
    const [record, other] = [await resumable(), await resumable()];
    const added = ["a", "b".repeat(1_200_000), "c".repeat(1_200_000), "d"];
    for (const [i, sealed] of added.entries())
      await write(store(), record, { checkpoint: { position: i + 1, sealed } });
    expect(await checkpoints(record)).toEqual(["first", ...added]);
    expect((await store().checkpoints(record.run.id, 0)).length).toBeLessThan(5);
    expect(await checkpoints(other)).toEqual(["first"]);
  });

  it("deletes checkpoints as their run pauses or ends, and a claim begins them again", async () => {
    const record = await resumable();
    await write(store(), record, { record: withStatus(record, "paused"), checkpoint: { position: 1, sealed: "late" } });
    expect(await checkpoints(record)).toEqual([]);

    const claimed = { ...record, epoch: 2 };
    expect(await store().claim(claimed, "again")).toBe(true);
    expect(await store().claim(claimed, "refused")).toBe(false);
    await write(store(), claimed, { record: claimed });
    expect(await checkpoints(record)).toEqual(["again"]);
    await end(store(), claimed);
    expect(await checkpoints(record)).toEqual([]);
  });

  it("lets one writer take a running run over, and then refuses the last", async () => {
    const record = await resumable();
    const { id } = record.run;
    const taken = await Promise.all([1, 2, 3].map(() => store().takeOver(id, 1)));
    expect(taken.filter(Boolean)).toEqual([{ ...record, epoch: 2 }]);
    expect(await write(store(), record, { checkpoint: { position: 1, sealed: "stale" } })).toBe(false);
    expect(await checkpoints(record)).toEqual(["first"]);
    expect(await store().adopt()).toEqual([]);

    expect(await say(store(), { ...record, epoch: 2 }, 1, "on")).toBe(true);
    await end(store(), { ...record, epoch: 2 }, "paused");
    expect(await store().takeOver(id, 2)).toBeNull();
    expect(await store().takeOver("run_unknown", 1)).toBeNull();
  });

  it("gives an unfinished run the history that it began with, whatever it has stored since", async () => {
    const earlier = await finished(store(), "before", { threadId: "t", carry: { n: 1 } });
    const record = await resumable({ threadId: "t", carry: { n: 2 } });
    const own = message(record, "since");
    await write(store(), record, {
      items: [own],
      summary: { text: "both", runId: record.run.id, itemId: own.item.id },
    });
    await store().saveThreadStates(record.run.id, 1, [{ hook: "h", state: "now" }]);

    expect(await store().history(record.run, true)).toEqual({
      summary: null,
      items: (await store().runItemPage(earlier.run.id, ALL)).data,
      carry: { n: 1 },
      states: [{ hook: "h", state: "now" }],
    });
    expect((await store().history((await resumable()).run, false)).items).toEqual([]);
  });
}

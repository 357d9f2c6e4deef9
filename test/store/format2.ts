import { expect } from "vitest";
import { FORMAT_2_MASKS, type Store } from "../../src/store/store.ts";
import { ADMIN, newRun, withStatus } from "./fixtures.ts";

const record = (carry: object, more = {}) => JSON.stringify({ ...withStatus(newRun(), "completed"), ...more, carry });
const masks = (...entries: string[]) => record({ masks: entries, kept: "digest" }, { decided: ["\0 \ud83d"] });

/** Threads of format 2, by id: the records of their runs, oldest first, and the masks that each must be left with. */
const THREADS: Record<string, [records: string[], expected?: string[]]> = {
  grown: [
    [masks("a"), masks("a", "b")],
    ["a", "b"],
  ],
  killed: [
    [masks("a"), masks("a", "c"), record({}), record({})],
    ["a", "c"],
  ],
  lookalike: [[masks("d"), record({}, { input: { masks: ["no"] } })], ["d"]],
  damaged: [[masks("e"), masks("e", "f").slice(0, -1), record({})], ["e"]],
  unmasked: [[record({}, { input: { masks: ["no"] } }), record({ kept: "digest" })]],
  ...Object.fromEntries(Array.from({ length: 250 }, (_, i) => [`many${i}`, [[masks(`${i}`)], [`${i}`]]])),
};

/** The runs of those threads, numbered from 1,000. `first` and `last` are the numbers of a thread's runs. */
export function oldRuns(): { seq: number; thread: string; first: number; last: number; record: string }[] {
  return Object.entries(THREADS).flatMap(([thread, [records]], index) => {
    const first = 1000 + 10 * index;
    return records.map((record, i) => ({ seq: first + i, thread, first, last: first + records.length - 1, record }));
  });
}

export async function expectMasksKept(store: Store): Promise<void> {
  for (const [threadId, [, expected]] of Object.entries(THREADS)) {
    const states = expected ? [{ hook: FORMAT_2_MASKS, state: JSON.stringify(expected) }] : [];
    expect(await store.threadStates(ADMIN, threadId), threadId).toEqual(states);
  }
  expect(await store.create(ADMIN, newRun({ threadId: "killed" }))).toMatchObject({
    history: { states: [{ hook: "", state: '["a","c"]' }] },
  });
}

/** A thread of format 1 has no state, and can be given one. */
export async function expectStatesWork(store: Store): Promise<void> {
  const scope = { tenant: "default" };
  const states = [{ hook: "mask", state: "sealed" }];
  const [run] = (await store.runs(scope, { limit: 1, threadId: "hello" })).data;
  expect(await store.threadStates(scope, "hello")).toEqual([]);
  expect(await store.saveThreadStates(run!.id, 1, states)).toBe(true);
  expect(await store.threadStates(scope, "hello")).toEqual(states);
}

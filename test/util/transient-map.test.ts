import { edenGC, fullGC } from "bun:jsc";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { TransientMap } from "../../src/util/transient-map.ts";

test("what has been deleted goes in a minor collection", async () => {
  const map = new TransientMap<number, object>();
  map.set(-1, {});
  fullGC();
  const refs = Array.from({ length: 500 }, (_, key) => {
    map.set(key, {});
    map.delete(key - 8);
    return new WeakRef(map.get(key)!);
  });
  // A `WeakRef` keeps its target until the turn is over.
  await sleep(0);
  edenGC();
  expect(refs.filter((ref) => ref.deref()).length).toBeLessThan(50);
  expect([map.size, [...map.values()].length, map.has(491), map.has(492)]).toEqual([8, 8, false, true]);
});

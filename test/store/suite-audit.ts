import { expect, it } from "vitest";
import type { AuditRecord, Store } from "../../src/store/store.ts";
import { seeded } from "../support/random.ts";
import {
  ADMIN,
  ALL,
  at,
  changed,
  end,
  entry,
  eraseAll,
  pagesOf,
  start,
  TENANT,
  withStatus,
  write,
} from "./fixtures.ts";

const shown = ({ tenant: _, ...rest }: AuditRecord) => rest;

/** The part of `storeSuite` about the audit log. */
export function auditSuite(store: () => Store): void {
  const log = async (query = {}, tenant = TENANT) => (await store().audit(tenant, { ...ALL, ...query })).data;

  it("pages the audit log under any mix of filters, newest first and then last written first", async () => {
    const random = seeded(1, "audit");
    const odd = "a\tb\0\\\ud800'%";
    const choices = {
      hook: ["policy", "policy2", odd, "h".repeat(3000)],
      action: ["block", "ask"],
      agent: ["support", "sup"],
      user: ["ann", "an", odd, "u".repeat(3000)],
      runId: ["run_a", "run_a_b"],
      enforced: [true, false],
    };
    const draw = (chance: number) =>
      Object.fromEntries(
        Object.entries(choices).flatMap(([key, all]) => (random.chance(chance) ? [[key, random.pick(all)]] : [])),
      );
    const records = Array.from({ length: 120 }, () => entry({ ...draw(0.9), at: at(random.below(20)), reason: odd }));
    await store().addAudit([...records, entry({ tenant: "other", runId: "run_a", user: "ann" })]);
    const inOrder = records.toReversed().sort((a, b) => b.at.localeCompare(a.at));

    for (let i = 0; i < 30; i++) {
      const [filters, from, to] = [draw(0.25), at(random.below(6)), at(14 + random.below(6))];
      const fits = (one) => Object.entries(filters).every(([key, value]) => one[key] === value);
      const pages = await pagesOf((page) => store().audit(TENANT, { ...filters, from, to, ...page }), 15);
      expect(pages.flat()).toEqual(inOrder.filter((one) => fits(one) && one.at >= from && one.at <= to).map(shown));
    }
    expect(await log({ from: "1970-01-01", to: "1970-01-01" })).toHaveLength(120);
    expect([await log({ from: "1970-01-02" }), await log({ to: "1969-12-31" })]).toEqual([[], []]);
  });

  it("gives back each field of an audit entry, and tells null from absent", async () => {
    const odd = 'a\tb\0\\"\ud800';
    const records = [
      entry({ hook: null, action: "deny", by: null }),
      entry({ hook: "null", action: "approve", agent: odd, tool: odd, by: odd, runId: "run_a", threadId: "t" }),
      entry({ action: "approve", enforced: false }),
    ];
    await store().addAudit(records);
    expect(await log()).toStrictEqual(records.map(shown).reverse());
  });

  it("commits an entry with its change or not at all, and only adds to one that it has", async () => {
    const record = await start(store());
    const runId = record.run.id;
    const [block, rewrite] = [entry({ runId }), entry({ runId, action: "rewrite", count: 1, rules: { "a\0": 1 } })];
    expect(await store().write(runId, 2, { audit: [entry()] })).toBe(false);
    await write(store(), record, { audit: [block, rewrite], record: withStatus(record, "paused") });

    const again = [
      { ...block, at: at(2000) },
      { ...rewrite, at: at(2000), count: 2, rules: { "a\0": 2, b: 1 } },
    ];
    expect(await store().claim({ ...record, epoch: 3 }, undefined, [], [entry()])).toBe(false);
    expect(await store().claim({ ...record, epoch: 2 }, undefined, [], again)).toBe(true);
    expect(await log()).toEqual([{ ...rewrite, count: 3, rules: { "a\0": 3, b: 1 } }, block].map(shown));
  });

  it("takes only the reasons off a deleted thread's entries, and the name too off an erased user's", async () => {
    const entries = (threadId: string, user: string, by?: string, length = 1) =>
      Array.from({ length }, () => entry({ threadId, user, reason: "why", ...(by && { by }) }));
    const many = entries("t", "ann", "sam", 450);
    const [sub, own, bobs] = [entries("sub", "ann"), entries("own", "ann", "ann"), entries("b", "bob", "sam")];
    await changed(store(), { audit: many }, { threadId: "t", user: "ann" });
    await changed(store(), { audit: sub }, { threadId: "sub", user: "ann" }, { parentThreadId: "t" });
    await changed(store(), { audit: own }, { threadId: "own", user: "ann" });
    await changed(store(), { audit: bobs }, { threadId: "b", user: "bob" });
    await end(store(), await start(store(), { tenant: "other", threadId: "t", user: "ann" }));
    const [refused, foreign] = [entry({ user: "ann", reason: "why" }), { ...many[0]!, id: "audit_x", tenant: "other" }];
    await store().addAudit([refused, foreign]);
    const expected = (...records: AuditRecord[]) => records.map(shown).reverse();
    const bare = (record: AuditRecord) => ({ ...record, reason: undefined });

    await store().deleteThread(ADMIN, "t");
    expect(await log()).toEqual(expected(...[...many, ...sub].map(bare), ...own, ...bobs, refused));

    await eraseAll(store(), "ann");
    const erased = (record: AuditRecord) => ({ ...bare(record), user: null });
    expect(await log()).toEqual(
      expected(...[...many, ...sub, { ...own[0]!, by: null }].map(erased), ...bobs, erased(refused)),
    );
    expect([await log({ user: "ann" }), await log({}, "other")]).toEqual([[], [shown(foreign)]]);
  });

  it("deletes the audit entries from before a time, in slices", async () => {
    await store().addAudit(Array.from({ length: 500 }, (_, i) => entry({ at: at(i) })));
    while (await store().pruneAudit(498));
    expect((await log()).map((one) => one.at)).toEqual([at(499), at(498)]);
  });
}

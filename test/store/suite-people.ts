import { expect, it } from "vitest";
import type { UsageQuery } from "../../src/schema/requests.ts";
import type { Scope } from "../../src/schema/scope.ts";
import type { RunRecord, Store } from "../../src/store/store.ts";
import {
  ADMIN,
  ALL,
  asApprover,
  asUser,
  changed,
  end,
  eraseAll,
  everyPage,
  finished,
  newRun,
  OTHER,
  pruneAll,
  spend,
  start,
  TENANT,
  today,
  withStatus,
  write,
} from "./fixtures.ts";

const approval = { approvalId: "a", callId: "c", name: "pay", input: {}, reason: "Pay?", altered: false };
const decision = (by: string | null) => ({
  approvalId: "a",
  callId: "c",
  decision: "approve" as const,
  by,
  reason: null,
  at: "2026-01-01T00:00:00.000Z",
});
const withRun = (record: RunRecord, fields: Partial<RunRecord["run"]>) => ({
  ...record,
  run: { ...record.run, ...fields },
});

function mayRead({ role, user }: Scope, { owner, run }: RunRecord): boolean {
  if (role === undefined || owner === user) return true;
  return role === "approver" && (run.approvals.length > 0 || run.decisions.some(({ by }) => by === user));
}

/** The part of `storeSuite` about owners, approvers, the ledger and erasure. */
export function peopleSuite(store: () => Store): void {
  const totals = async (scope: Scope, query: UsageQuery) =>
    (await store().usage(scope, query)).map(({ key, runs }) => [key, runs]);

  it("treats another user's thread, and one with no owner, as missing", async () => {
    const anns = await start(store(), { user: "ann", threadId: "anns", key: "anns" });
    const nobodys = await finished(store(), "x", { threadId: "nobodys", key: "nobodys" });
    for (const scope of [asUser("bob"), asUser(""), asApprover("bob"), { tenant: TENANT, role: "user" as const }]) {
      for (const { run } of [anns, nobodys]) {
        const { threadId } = run;
        expect(await store().run(scope, run.id)).toBeNull();
        expect(await store().runByKey(scope, threadId)).toBeNull();
        expect(await store().thread(scope, threadId)).toBeNull();
        expect(await store().threadItems(scope, threadId, ALL)).toBeNull();
        expect(await store().renameThread(scope, threadId, "x")).toBeNull();
        expect(await store().deleteThread(scope, threadId)).toEqual({ outcome: "missing" });
        expect((await store().runs(scope, { ...ALL, threadId })).data).toEqual([]);
        for (const fields of [{ threadId }, { key: threadId }]) {
          expect(await store().create(scope, newRun({ user: scope.user, ...fields }))).toEqual({ outcome: "foreign" });
        }
      }
      for (const query of [ALL, { ...ALL, user: "ann" }]) {
        expect((await store().runs(scope, query)).data).toEqual([]);
        expect((await store().threads(scope, query)).data).toEqual([]);
      }
    }
    expect(await store().runByKey(asUser("ann"), "anns")).toEqual(anns);
    expect(await store().thread(asUser("ann"), "anns")).toMatchObject({ user: "ann", title: null });
    expect(await store().thread(OTHER, "anns")).toBeNull();
  });

  it("gives a new thread to one of the users who race for it", async () => {
    const users = ["a", "b", "c", "d", "e", "f"];
    const results = await Promise.all(
      users.map((user) => store().create(asUser(user), newRun({ user, threadId: "t" }))),
    );
    const owner = (await store().thread(ADMIN, "t"))?.user;
    expect(results.map(({ outcome }) => outcome)).toEqual(
      users.map((user) => (user === owner ? "created" : "foreign")),
    );
  });

  it("leaves a thread with its owner when an admin runs on it", async () => {
    await finished(store(), "x", { user: "ann", threadId: "t" });
    await finished(store(), "x", { user: "root", threadId: "roots" });
    const record = newRun({ user: "root", threadId: "t" });
    expect(await store().create({ ...ADMIN, user: "root" }, record)).toMatchObject({ owner: "ann" });
    expect(await store().run(asUser("ann"), record.run.id)).toEqual({ ...record, owner: "ann" });
    const threads = async (scope: Scope, user?: string) =>
      (await store().threads(scope, { ...ALL, user })).data.map(({ id }) => id);
    expect(await threads(ADMIN, "root")).toEqual(["roots"]);
    expect([await threads(ADMIN, "ann"), await threads(asUser("ann"))]).toEqual([["t"], ["t"]]);
  });

  it("lists for each scope the runs that it may read, by every filter", async () => {
    const records: RunRecord[] = [];
    for (let i = 0; i < 24; i++) {
      const owner = ["ann", "sue", null][i % 3];
      let record = await start(store(), { owner, user: i % 5 ? owner : "root", agent: `a${i % 2}`, threadId: `t${i}` });
      const kind = Math.floor(i / 3) % 4;
      const waiting = withRun(withStatus(record, "paused"), { approvals: kind === 3 ? [] : [approval] });
      await write(store(), record, { record: waiting });
      record = waiting;
      if (kind === 1 || kind === 2) {
        const decisions = kind === 1 ? [decision("sue"), decision("sue")] : [decision("tom"), decision(null)];
        record = withRun(withStatus(record, "running", { epoch: 2 }), { approvals: [], decisions });
        await store().claim(record);
        if (i > 11) await end(store(), record);
        if (i > 11) record = withStatus(record, "completed");
      }
      records.unshift(record);
    }
    for (const scope of [ADMIN, asUser("ann"), asUser("sue"), asApprover("sue"), asApprover("tom")]) {
      const readable = records.filter((record) => mayRead(scope, record));
      for (const record of records) {
        expect(await store().run(scope, record.run.id)).toEqual(readable.includes(record) ? record : null);
      }
      const filters = [
        {},
        { user: "ann" },
        { user: "root" },
        { status: "paused" },
        { status: "completed", agent: "a0" },
        { user: "sue", agent: "a1", status: "paused" },
        { threadId: "t0" },
        { threadId: "t3", user: "ann" },
        { threadId: "t9" },
      ] as const;
      for (const filter of filters) {
        const expected = readable
          .map(({ run }) => run)
          .filter((run) => Object.entries(filter).every(([key, value]) => run[key as "user"] === value));
        expect(await everyPage((query) => store().runs(scope, { ...query, ...filter }))).toEqual(expected);
      }
    }
    expect(await store().thread(asApprover("tom"), "t0")).toBeNull();
  });

  it("totals the ledger by each key, within days and a scope, after its threads have gone", async () => {
    const spends = [
      spend({ user: "bob", day: "2026-01-02", agent: "b", model: null }),
      spend({ user: "ann", day: "2026-01-01" }),
      spend({ user: "ann", day: "2026-01-01" }),
      spend({ user: "ann", day: "2026-01-03", model: "" }),
      spend({ day: "2026-01-03" }),
    ];
    await Promise.all([1, 2].map(() => changed(store(), { spends })));
    await changed(
      store(),
      { spends: [spend({ tenant: "other", user: "ann", day: "2026-01-01" })] },
      { tenant: "other" },
    );
    expect(await store().write((await start(store())).run.id, 9, { spends })).toBe(false);
    await pruneAll(store(), Date.now() + 1000);

    expect(await store().usage(ADMIN, { by: "day", to: "2026-01-01" })).toEqual([
      {
        key: "2026-01-01",
        runs: 4,
        inputTokens: 40,
        outputTokens: 20,
        cachedInputTokens: 12,
        reasoningTokens: 8,
        estimatedTokens: 4,
        cacheWriteTokens: 0,
      },
    ]);
    expect(await totals(ADMIN, { by: "user" })).toEqual([
      [null, 2],
      ["ann", 6],
      ["bob", 2],
    ]);
    expect(await totals(ADMIN, { by: "model" })).toEqual([
      [null, 2],
      ["", 2],
      ["m", 6],
    ]);
    expect(await totals(ADMIN, { by: "agent", from: "2026-01-02" })).toEqual([
      ["b", 2],
      ["support", 4],
    ]);
    expect(await totals(ADMIN, { by: "user", from: "2026-01-02", to: "2026-01-02" })).toEqual([["bob", 2]]);
    expect(await totals(ADMIN, { by: "day", user: "bob" })).toEqual([["2026-01-02", 2]]);
    expect(await totals(asUser("ann"), { by: "user" })).toEqual([["ann", 6]]);
    expect(await totals(asApprover("ann"), { by: "user", user: "bob" })).toEqual([]);
    expect(await totals({ tenant: TENANT, role: "user" }, { by: "day" })).toEqual([]);

    expect(await store().spent(TENANT, "ann", "2026-01-03")).toEqual({ tenant: 60, user: 30 });
    expect(await store().spent(TENANT, undefined, "2026-01-03")).toEqual({ tenant: 60, user: 0 });
    expect(await store().spent("other", "ann", "2026-01-03")).toEqual({ tenant: 0, user: 0 });
  });

  it("erases a user's threads and their sub-agents', once none is busy", async () => {
    const kept = [await finished(store(), "x", { user: "bob" }), await finished(store(), "x")];
    const foreign = await finished(store(), "x", { user: "ann", tenant: "other" });
    await Promise.all(
      Array.from({ length: 450 }, (_, i) => finished(store(), "x", { user: "ann", threadId: `t${i}` })),
    );
    await finished(store(), "x", { user: "ann" }, { parentThreadId: "t1" });
    await finished(store(), "x", { user: "root" }, { parentThreadId: "t2" });
    const running = await start(store(), { user: "ann" });

    expect(await eraseAll(store(), "ann")).toEqual({ outcome: "busy", runId: running.run.id });
    await end(store(), running);
    expect(await eraseAll(store(), "ann")).toEqual({ outcome: "deleted" });
    expect((await store().runs(ADMIN, ALL)).data.map(({ id }) => id).reverse()).toEqual(kept.map(({ run }) => run.id));
    expect(await store().run(OTHER, foreign.run.id)).not.toBeNull();
    expect(await eraseAll(store(), "nobody")).toEqual({ outcome: "deleted" });
  });

  it("takes an erased user off the ledger, but keeps the tenant's totals and the user's budget for today", async () => {
    const user = "ann \0\ud800";
    const spends = [spend({ user }), spend({ user, day: "2020-01-01" }), spend({ user: "bob" }), spend()];
    for (const round of [1, 2]) {
      await changed(store(), { spends }, { user });
      const before = await store().usage(ADMIN, { by: "day" });
      expect(await store().spent(TENANT, user, today())).toEqual({ tenant: 45 * round, user: 15 * round });
      await eraseAll(store(), user);
      await eraseAll(store(), user);
      expect(await store().usage(ADMIN, { by: "day" })).toEqual(before);
      expect(await totals(ADMIN, { by: "user" })).toEqual([
        [null, 3 * round],
        ["bob", round],
      ]);
      expect(await totals(asUser(user), { by: "day" })).toEqual([]);
      expect(await store().spent(TENANT, user, today())).toEqual({ tenant: 45 * round, user: 15 * round });
      expect((await store().spent(TENANT, user, "2020-01-01")).user).toBe(0);
    }
  });
}

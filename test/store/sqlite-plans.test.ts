// What a query costs is shown by its plan, which does not depend on the machine or on how much is stored.
import { beforeEach, expect, it } from "vitest";
import type { RunQuery } from "../../src/schema/requests.ts";
import { rangeOf } from "../../src/store/pages.ts";
import { readableBy } from "../../src/store/rules.ts";
import { addAudit, anonymiseAudit, listAudit, removeReasons } from "../../src/store/sqlite/audit.ts";
import type { Connection } from "../../src/store/sqlite/connection.ts";
import { connect } from "../../src/store/sqlite/file/connection.ts";
import { spentByTenant, spentByUser } from "../../src/store/sqlite/ledger.ts";
import { insertRun, listRuns, sealedSample, waitingApprovals } from "../../src/store/sqlite/runs.ts";
import { migrate } from "../../src/store/sqlite/schema.ts";
import { findThread, history, listThreads, readStates, removeStates, rewind } from "../../src/store/sqlite/threads.ts";
import { ADMIN, ALL, asApprover, asUser, entry, newRun, TENANT } from "./fixtures.ts";

const first = newRun({ user: "ann", threadId: "t" });
let db: Connection;
beforeEach(() => {
  db = connect(":memory:");
  migrate(db, 0, "");
  insertRun(db, 1, first, { parentThread: null, owner: "ann", title: null, titleRun: null });
  return db.close;
});

/** Each way in which `work` reads a table or sorts, once. */
function plansOf(work: (db: Connection) => unknown): string[] {
  const steps = new Set<string>();
  const explained =
    (method: "run" | "get" | "all" | "value") =>
    (sql: string, ...values: never[]) => {
      for (const { detail } of db.all<{ detail: string }>(`EXPLAIN QUERY PLAN ${sql}`, ...values)) {
        if (/^(SEARCH|SCAN(?! agents| kinds| CONSTANT)|USE TEMP)/.test(detail))
          steps.add(detail.replace(/^SEARCH \w+ (EXISTS )?USING (COVERING )?(INDEX )?/, ""));
      }
      return db[method](sql, ...values) as never;
    };
  work({ ...db, run: explained("run"), get: explained("get"), all: explained("all"), value: explained("value") });
  steps.delete("INTEGER PRIMARY KEY (rowid=?)");
  return [...steps].sort();
}

it.each([
  ["a user", asUser("ann"), {}, /^runs_by_owner \(status=\? AND tenant=\? AND owner=\?/],
  ["an admin, by user", ADMIN, { user: "ann" }, /^runs_by_(owner|guest) \(status=\? AND tenant=\? AND (owner|user)=\?/],
  [
    "an approver",
    asApprover("sue"),
    {},
    /^(runs_by_owner|reviews_by_approver) \(status=\? AND tenant=\? AND (owner|approver)=\?/,
  ],
])("lists the runs of %s from that person's part of an index, with no sort", async (_, scope, filter, expected) => {
  const queries: Partial<RunQuery>[] = [{}, { status: "paused" }, { agent: "support" }, { from: "2026-01-01" }];
  const range = await rangeOf(ALL, { upTo: async () => undefined, steps: async () => undefined });
  const plans = plansOf((db) =>
    queries.map((query) => listRuns(db, readableBy(scope), { ...ALL, ...filter, ...query }, range)),
  );
  expect(plans.filter((plan) => !expected.test(plan))).toEqual([]);
  expect(plans).toContainEqual(expect.stringMatching(/agent=\? AND (rowid|run)>\? AND (rowid|run)<\?/));
});

it("lists a user's threads likewise", () => {
  expect(plansOf((db) => listThreads(db, TENANT, { ...ALL, user: "ann" }))).toEqual([
    "latest_by_owner (tenant=? AND owner=? AND parent_thread=? AND rowid<?)",
    "runs_by_thread (tenant=? AND thread=?)",
  ]);
});

it.each([
  [{}, /^audit_by_kind \(tenant=\? AND kind(>|=\? AND at>)/],
  [{ hook: "policy", action: "block" }, /^audit_by_kind \(tenant=\? AND kind(>|=\? AND at>)/],
  [{ user: "ann", agent: "support" }, /^audit_by_user \(tenant=\? AND user=\? AND kind(>|=\? AND at>)/],
  // Only that run's entries are sorted.
  [{ runId: "run_a" }, /^(audit_by_id \(id>\? AND id<|USE TEMP)/],
])("reads a page of the audit log by %j from a range of an index", (query, expected) => {
  addAudit(db, [entry({ user: "ann", runId: "run_a" })]);
  const plans = plansOf((db) => expect(listAudit(db, TENANT, { ...ALL, ...query }).data).toHaveLength(1));
  expect(plans.filter((plan) => !expected.test(plan))).toEqual([]);
});

it("finds a thread's reasons and a user's entries in an index", () => {
  expect(
    plansOf((db) => [removeReasons(db, { tenant: TENANT, thread: "t" }), anonymiseAudit(db, TENANT, "ann")]),
  ).toEqual(["audit_by_thread (tenant=? AND thread=?)", "audit_by_user (tenant=? AND user=?)"]);
});

it("counts the approvals that wait from an index of those alone", () => {
  expect(plansOf(waitingApprovals)).toEqual([expect.stringMatching(/^sealed_states_by_age \(asked_at>/)]);
});

it("reads a budget from the rows of one day", () => {
  const day = "2026-01-01";
  expect(
    plansOf((db) => [
      spentByTenant(db, TENANT, day, "tokens"),
      spentByUser(db, TENANT, "ann", day, "tokens", "erased"),
    ]),
  ).toEqual([
    "PRIMARY KEY (day=? AND name=?)",
    "PRIMARY KEY (tenant=? AND day=?)",
    "PRIMARY KEY (tenant=? AND user=? AND day=?)",
  ]);
});

it("reads and deletes a thread's states from its part of an index", () => {
  const thread = findThread(db, { tenant: TENANT, id: "t", owner: undefined })!;
  expect(plansOf((db) => [readStates(db, thread), removeStates(db, thread)])).toEqual([
    "thread_states_by_thread (tenant=? AND thread=?)",
  ]);
});

it("takes a sample of sealed records from the ends of tables, with no sort", () => {
  // The scan goes backwards by rowid, and stops at its limit.
  expect(plansOf(sealedSample).filter((plan) => /^(SCAN|USE TEMP)/.test(plan))).toEqual(["SCAN thread_states"]);
});

it("reads a history, and rewinds one, from a given run on", () => {
  const thread = findThread(db, { tenant: TENANT, id: "t", owner: undefined })!;
  expect(plansOf((db) => history(db, thread, true))).toEqual([
    "items_by_run (run=? AND rowid>?)",
    "items_by_run (run=?)",
    // Of this range of runs, and of summaries, only the last row is taken.
    "runs_by_thread (tenant=? AND thread=? AND rowid<?)",
    "runs_by_thread (tenant=? AND thread=? AND rowid>? AND rowid<?)",
    "summaries_by_thread (tenant=? AND thread=? AND rowid<?)",
    "thread_states_by_thread (tenant=? AND thread=?)",
  ]);
  expect(plansOf((db) => rewind(db, 2, first.run.id))).toEqual([
    "runs_by_thread (tenant=? AND thread=? AND rowid>? AND rowid<?)",
    "sqlite_autoindex_runs_1 (id=?)",
  ]);
});

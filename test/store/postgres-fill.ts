import type { Store } from "../../src/store/store.ts";
import { querySql } from "../support/postgres.ts";
import {
  ADMIN,
  asApprover,
  asUser,
  changed,
  end,
  entry,
  message,
  newRun,
  spend,
  start,
  TENANT,
  today,
  withStatus,
  write,
} from "./fixtures.ts";

const sqlText = (value: unknown) => `$json$${JSON.stringify(value)}$json$`;

/**
 * Adds `runs` ended runs, numbered from `first`, with an item each. They are in threads of `turns` runs, which belong to
 * 1,000 users in turn, and a tenth of them were decided by "boss". `thread` names the first thread.
 */
export async function fill(url: string, first: number, runs: number, turns: number, thread = `t${first}`) {
  const record = withStatus(newRun(), "completed");
  const each = `generate_series(${first}, ${first + runs - 1}) AS n`;
  const threadOf = `n - (n - ${first}) % ${turns}`;
  const user = `'user' || (n - ${first}) / ${turns} % 1000`;
  await querySql(
    url,
    `INSERT INTO hookline_threads (seq, tenant_key, id, last_run, created_at, updated_at, owner_name, owner_key)
    SELECT n, '${TENANT}', CASE n WHEN ${first} THEN '${thread}' ELSE 't' || n END, n + ${turns - 1}, ${Date.now()}, ${Date.now()}, ${user}, ${user}
    FROM ${each} WHERE n = ${threadOf};
    INSERT INTO hookline_runs (seq, id, thread, tenant_key, agent, status, epoch, instance_id, owner_key, user_key, record)
    SELECT n, 'r' || n, ${threadOf}, '${TENANT}', 'support', 'completed', 1, '', ${user}, ${user}, ${sqlText(record)} FROM ${each};
    INSERT INTO hookline_items (run, hidden, item) SELECT n, false, ${sqlText(message(record, "hello").item)} FROM ${each};
    INSERT INTO hookline_thread_states SELECT n, 'mask', 'mask', 'state' FROM ${each} WHERE n = ${threadOf};
    INSERT INTO hookline_deciders SELECT n, 'boss', '${TENANT}', 'completed' FROM ${each} WHERE n % 10 = 0;
    INSERT INTO hookline_ledger (tenant_key, day, user_key, user_name, agent, runs, input_tokens, output_tokens)
    SELECT '${TENANT}', (current_date - n / ${turns} % 7)::text, 'spender' || n, 'spender' || n, 'support', 1, 1, 1
    FROM ${each} WHERE n = ${threadOf};
    INSERT INTO hookline_audit (id, tenant_key, tenant_kind, user_kind, at, entry)
    SELECT 'audit_r' || n || '_a', '${TENANT}', '${TENANT}' || kind, '${TENANT}\t' || ${user} || kind, n, ${sqlText(entry())}
    FROM ${each}, concat('\tpolicy\tblock\tsupport\t', (n % 2 = 0)::text) AS kind;
    SELECT setval('hookline_run_seq', ${first + runs})`,
  );
}

/** Gives "ann" a few runs, one of which waits for approval. */
export async function addAnn(store: Store): Promise<void> {
  for (let i = 0; i < 5; i++)
    await changed(store, { spends: [spend({ user: "ann" })] }, { user: "ann", threadId: `ann${i}` });
  await store.addAudit([entry({ user: "ann", action: "deny", runId: "run_ann", at: new Date(0).toISOString() })]);
  const record = withStatus(await start(store, { user: "ann" }), "paused");
  const approvals = [{ approvalId: "a", callId: "c", name: "pay", input: {}, reason: "Pay?", altered: false }];
  await write(store, record, { record: { ...record, run: { ...record.run, approvals } } });
}

export async function summarise(store: Store, threadId: string): Promise<void> {
  const record = await start(store, { threadId }, { summarised: true });
  const item = message(record, "so far");
  await write(store, record, { items: [item], summary: { text: "…", runId: record.run.id, itemId: item.item.id } });
  await end(store, record);
}

const limit = 20;

/** What must cost the same in a store of any size. `threadId` is of a thread that has a summary. */
export const OPERATIONS: Record<string, (store: Store, threadId: string) => Promise<unknown>> = {
  "a user's runs": (store) => store.runs(asUser("ann"), { limit }),
  "a user's runs of one agent": (store) => store.runs(asUser("ann"), { limit, agent: "support" }),
  "a user's threads": (store) => store.threads(asUser("ann"), { limit }),
  "an admin's list of a user's runs": (store) => store.runs(ADMIN, { limit, user: "ann" }),
  "an admin's list of a user's threads": (store) => store.threads(ADMIN, { limit, user: "ann" }),
  "an admin's runs": (store) => store.runs(ADMIN, { limit }),
  "an approver's runs": (store) => store.runs(asApprover("boss"), { limit }),
  "an approver's paused runs": (store) => store.runs(asApprover("boss"), { limit, status: "paused" }),
  "an old thread's runs": (store) => store.runs(asUser("ann"), { limit, threadId: "ann0" }),
  "an old thread's items": (store) => store.threadItems(asUser("ann"), "ann0", { limit }),
  "a page of a long thread": (store, threadId) => store.threadItems(ADMIN, threadId, { limit }),
  "the approvals that wait": (store) => store.waitingApprovals(),
  "the audit log": (store) => store.audit(TENANT, { limit }),
  "an old day of the audit log": (store) => store.audit(TENANT, { limit, to: new Date(2000).toISOString() }),
  "a hook's audit entries": (store) => store.audit(TENANT, { limit, hook: "policy" }),
  "a hook's rare audit entries": (store) => store.audit(TENANT, { limit, hook: "policy", action: "deny" }),
  "a user's audit entries": (store) => store.audit(TENANT, { limit, user: "ann" }),
  "a run's audit entries": (store) => store.audit(TENANT, { limit, runId: "run_ann" }),
  "the budget check": (store) => store.spent(TENANT, "ann", today()),
  "a summarised turn": summarise,
  "saving a thread's state": async (store, threadId) => {
    const [latest] = (await store.runs(ADMIN, { limit: 1, threadId })).data;
    await store.saveThreadStates(latest!.id, 1, [{ hook: "mask", state: "changed" }]);
  },
  "reading a thread's state": (store, threadId) => store.threadStates(ADMIN, threadId),
  "the check of the secret at startup": (store) => store.sealedSample(),
  "retention with nothing to do": (store) => store.prune(0),
  "adoption with nothing to do": (store) => store.adopt(),
  "a thread's whole life": async (store) => {
    const { run } = await changed(store, { title: "t", spends: [spend({ user: "bob" })] }, { user: "bob", key: "k" });
    await store.run(ADMIN, run.id);
    await store.runByKey(ADMIN, "k");
    await store.frames(run.id, 0);
    await store.saveThreadStates(run.id, 1, [{ hook: "mask", state: "new" }]);
    await changed(store, { rewind: run.id, title: "u" }, { threadId: run.threadId, replaces: run.id });
    await store.deleteThread(asUser("bob"), run.threadId);
    await store.eraseUser(TENANT, "bob");
  },
};

import type { RunQuery } from "../../schema/requests.ts";
import type { Page, RunSummary } from "../../schema/runs.ts";
import { isConfined, type Scope } from "../../schema/scope.ts";
import { RunStatus } from "../../schema/terms.ts";
import { below, toPage } from "../pages.ts";
import { escapeOrNull, escapeText, type RecordRow, readRecord } from "../rows.ts";
import type { Connection } from "./connection.ts";

/**
 * An index on status (?1), tenant (?2), a person (?3) and agent, which ends in a run's `seq`. There are few statuses
 * and agents, so reading a page for each pair lets one index serve every filter, at a cost that does not grow.
 */
interface Index {
  from: string;
  where: string;
  seq: string;
}

const OF_TENANT: Index = { from: "runs INDEXED BY runs_by_status", where: "?3 IS NULL", seq: "seq" };
const OF_OWNER: Index = { from: "runs INDEXED BY runs_by_owner", where: "owner = ?3", seq: "seq" };
const OF_GUEST: Index = { from: "runs INDEXED BY runs_by_guest", where: "user = ?3 AND user IS NOT owner", seq: "seq" };
const OF_APPROVER: Index = { from: "reviews INDEXED BY reviews_by_approver", where: "approver IS ?3", seq: "run" };

type Source = [index: Index, person: string | null];

export function listRuns(db: Connection, scope: Scope, query: RunQuery): Page<RunSummary> {
  const found =
    query.threadId === undefined
      ? sourcesOf(scope, query).flatMap((source) => seqsIn(db, scope.tenant, source, query))
      : seqsOfThread(db, scope, query);
  const newest = [...new Set(found.map(({ seq }) => seq))].sort((a, b) => b - a).map((seq) => ({ seq }));
  let size = 0;
  const read = ({ seq }: { seq: number }) => {
    const row = db.get("SELECT record, replaced_by AS replacedBy FROM runs WHERE seq = ?", seq) as RecordRow;
    size = row.record.length;
    return readRecord(row).run;
  };
  return toPage(newest, query, read, () => size);
}

/** Between them they hold the runs for which `mayReadRun` holds. */
function sourcesOf(scope: Scope, { user }: RunQuery): Source[] {
  if (!isConfined(scope)) {
    if (user === undefined) return [[OF_TENANT, null]];
    return [
      [OF_OWNER, user],
      [OF_GUEST, user],
    ];
  }
  const sources: Source[] = [];
  if (scope.user !== undefined) sources.push([OF_OWNER, scope.user]);
  if (scope.role === "approver") sources.push([OF_APPROVER, null], [OF_APPROVER, scope.user ?? null]);
  return sources;
}

function seqsIn(db: Connection, tenant: string, [index, person]: Source, query: RunQuery): { seq: number }[] {
  const rows = `${index.from} WHERE status = ?1 AND tenant = ?2 AND ${index.where}`;
  const user = index === OF_APPROVER ? "(SELECT user FROM runs WHERE seq = run)" : "user";
  const page = `SELECT ${index.seq} AS seq FROM ${rows} AND agent = ?4 AND (?5 IS NULL OR ${user} = ?5)
    AND ${index.seq} < ?6 ORDER BY 1 DESC LIMIT ?7`;
  // Skips from one agent to the next in the index, where `DISTINCT` could read all of it.
  const agents = `WITH RECURSIVE agents (name) AS (
      SELECT (SELECT agent FROM ${rows} ORDER BY agent LIMIT 1)
      UNION ALL
      SELECT (SELECT agent FROM ${rows} AND agent > name ORDER BY agent LIMIT 1) FROM agents WHERE name NOT NULL
    ) SELECT name FROM agents WHERE name NOT NULL`;

  return (query.status ? [query.status] : RunStatus.options).flatMap((status) => {
    const key = [status, escapeText(tenant), escapeOrNull(person)];
    const names =
      query.agent === undefined ? db.all<{ name: string }>(agents, ...key) : [{ name: escapeText(query.agent) }];
    return names.flatMap(({ name }) =>
      db.all(page, ...key, name, escapeOrNull(query.user), below(query), query.limit + 1),
    );
  });
}

function seqsOfThread(db: Connection, scope: Scope, query: RunQuery): { seq: number }[] {
  return db.all(
    `SELECT seq FROM runs INDEXED BY runs_by_thread
    WHERE tenant = ?1 AND thread = ?2 AND agent = ifnull(?3, agent) AND status = ifnull(?4, status)
      AND (?5 IS NULL OR user = ?5) AND seq < ?6
      AND (?7 OR owner = ?8 OR ?9 AND EXISTS (SELECT 1 FROM reviews WHERE run = seq AND (approver IS NULL OR approver = ?8)))
    ORDER BY seq DESC LIMIT ?10`,
    escapeText(scope.tenant),
    escapeText(query.threadId ?? ""),
    escapeOrNull(query.agent),
    query.status ?? null,
    escapeOrNull(query.user),
    below(query),
    Number(!isConfined(scope)),
    escapeOrNull(scope.user),
    Number(scope.role === "approver"),
    query.limit + 1,
  );
}

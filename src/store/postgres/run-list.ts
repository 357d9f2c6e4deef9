import type { RunQuery } from "../../schema/requests.ts";
import type { Page, RunSummary } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import { RunStatus } from "../../schema/terms.ts";
import { below } from "../pages.ts";
import { escapeText } from "../rows.ts";
import { runsOfThread } from "./history.ts";
import type { Pool } from "./pool.ts";
import { type RunRow, readRun } from "./records.ts";
import { confinedTo, parameters, toBoundedPage, toKey, whileRoom } from "./sql.ts";

/** Merges a page from each index that can hold some of the runs, and reads records only for the page that results. */
export async function listRuns(pool: Pool, scope: Scope, query: RunQuery): Promise<Page<RunSummary>> {
  const { values, bind } = parameters();
  const tenant = bind(toKey(scope.tenant));
  const before = bind(below(query));
  const most = bind(query.limit + 1);
  const statuses = `string_to_array(${bind((query.status ? [query.status] : RunStatus.options).join())}, ',')`;
  const confined = confinedTo(scope);
  const self = confined === null ? null : bind(confined);

  const filters = ["(SELECT id IS NOT NULL FROM hookline_threads WHERE seq = thread)"];
  if (query.agent !== undefined) filters.push(`agent = ${bind(toKey(query.agent))}`);
  if (query.user !== undefined) filters.push(`user_key = ${bind(toKey(query.user))}`);
  const matches = filters.join(" AND ");

  /** A page for each status. Given `status = wanted`, the planner reads every run in order to find a rare status. */
  const byStatus = (table: string, seq: string, where: string) =>
    `SELECT found.* FROM unnest(${statuses}) AS wanted, LATERAL (
      SELECT ${seq} FROM ${table} WHERE tenant_key = ${tenant} AND ${where}
        AND status >= wanted AND status <= wanted AND (status, ${seq}) < (wanted, ${before})
      ORDER BY status DESC, ${seq} DESC LIMIT ${most}
    ) AS found`;

  const sources: string[] = [];
  if (query.threadId !== undefined) {
    const id = bind(escapeText(query.threadId));
    const thread = `(SELECT seq FROM hookline_threads WHERE tenant_key = ${tenant} AND id = ${id})`;
    const decided = `(SELECT true FROM hookline_deciders WHERE run = seq AND decider_key = ${self})`;
    const others = scope.role === "approver" ? `awaits_approval OR ${decided}` : "false";
    sources.push(
      `SELECT seq FROM hookline_runs WHERE ${runsOfThread(thread, "0", before)} AND status = ANY (${statuses})
        AND ${matches} AND (${self === null ? "true" : `owner_key = ${self} OR ${others}`})
      ORDER BY thread DESC, seq DESC LIMIT ${most}`,
    );
  } else {
    sources.push(byStatus("hookline_runs", "seq", self === null ? matches : `owner_key = ${self} AND ${matches}`));
    if (scope.role === "approver") {
      const runMatches = `(SELECT ${matches} FROM hookline_runs WHERE seq = run)`;
      sources.push(
        byStatus("hookline_runs", "seq", `awaits_approval AND ${matches}`),
        byStatus("hookline_deciders", "run", `decider_key = ${self} AND ${runMatches}`),
      );
    }
  }

  const rows = await pool.query<RunRow>(
    `SELECT seq, epoch, NULL AS owner, replaced_by_id AS "replacedBy", NULL AS sealed, ${whileRoom("record", "seq DESC")} AS record
    FROM hookline_runs WHERE seq = ANY (array(
      SELECT seq FROM (${sources.join(" UNION ")}) AS merged ORDER BY seq DESC LIMIT ${most}
    ))
    ORDER BY seq DESC`,
    ...values,
  );
  return toBoundedPage(rows, "record", query, (row) => readRun(row).run);
}

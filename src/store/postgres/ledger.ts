import type { UsageQuery } from "../../schema/requests.ts";
import type { UsageRow } from "../../schema/runs.ts";
import { inSlices, mapInSteps } from "../../util/pace.ts";
import { COUNTS, columnOf, dayOf } from "../ledger.ts";
import { escapeText, unescapeOrNull } from "../rows.ts";
import type { NamedUser } from "../rules.ts";
import type { Spend } from "../store.ts";
import type { Pool } from "./pool.ts";
import { digestOf, parameters, toKey } from "./sql.ts";

const eachCount = (sql: (column: string, field: string) => string) =>
  COUNTS.map((field) => sql(columnOf(field), field)).join(", ");

const NAMES = "tenant_key, day, user_key, user_name, agent, model";
const GROUPS = { user: "user_name", agent: "agent", model: "model", day: "day" };

const FIRST_DAY = "0000-01-01";
const LAST_DAY = "9999-12-31";

/** One user's rows. Given the columns one by one, a planner with no statistics reads all of the tenant's. */
const ofUser = (tenant: string, user: string, first: string, last: string) =>
  `user_key IS NOT NULL AND ARRAY[tenant_key, user_key, day]
    BETWEEN ARRAY[${tenant}, ${user}, ${first}]::text[] AND ARRAY[${tenant}, ${user}, ${last}]::text[]`;

/** Part of a write: adds the `spends` of the rows of `owned` to the ledger, and to the tenant's counter for the day. */
export const ADD_SPENDS = `spends AS MATERIALIZED (
    SELECT shard, spend.* FROM owned, json_to_recordset(spends) AS spend (
      tenant_key text, day text, user_key text, user_name text, agent text, model text,
      ${eachCount((_, field) => `"${field}" bigint`)}
    )
  ), ledger AS (
    INSERT INTO hookline_ledger AS ledger (id, ${NAMES}, ${eachCount((column) => column)})
    SELECT ${digestOf(`shard, ${NAMES}`)}, ${NAMES}, ${eachCount((_, field) => `sum("${field}")`)}
    FROM spends GROUP BY shard, ${NAMES} ORDER BY 1
    ON CONFLICT (id) DO UPDATE SET ${eachCount((column) => `${column} = ledger.${column} + excluded.${column}`)}
  ), counters AS (
    INSERT INTO hookline_counters AS counters
    SELECT ${digestOf("tenant_key, day")}, shard, day, sum("inputTokens" + "outputTokens")
    FROM spends GROUP BY shard, tenant_key, day ORDER BY 1
    ON CONFLICT (digest, shard) DO UPDATE SET tokens = counters.tokens + excluded.tokens
  )`;

export function spendFields({ tenant, user, agent, model, ...rest }: Spend): object {
  return {
    ...rest,
    tenant_key: toKey(tenant),
    user_key: user && toKey(user),
    user_name: user && escapeText(user),
    agent: escapeText(agent),
    model: model && escapeText(model),
  };
}

export async function usage(pool: Pool, name: string, query: UsageQuery): Promise<UsageRow[]> {
  const { by, user, from = FIRST_DAY, to = LAST_DAY } = query;
  const { values, bind } = parameters();
  const [tenant, first, last] = [bind(toKey(name)), bind(from), bind(to)];
  const where =
    user === undefined
      ? `tenant_key = ${tenant} AND day BETWEEN ${first} AND ${last}`
      : ofUser(tenant, bind(toKey(user)), first, last);
  const rows = await pool.query<UsageRow>(
    `SELECT ${GROUPS[by]} AS key, ${eachCount((column, field) => `sum(${column})::bigint AS "${field}"`)}
    FROM hookline_ledger WHERE ${where} GROUP BY 1 ORDER BY ${GROUPS[by]} COLLATE "C"`,
    ...values,
  );
  // They are in order already but for escapes and null, so that sorting them again is quick.
  return inSlices(mapInSteps(rows, (row) => ({ ...row, key: unescapeOrNull(row.key) })));
}

export async function spent(
  pool: Pool,
  tenant: string,
  day: string,
  user: NamedUser | undefined,
): Promise<{ tenant: number; user: number }> {
  const counter = (digest: string) =>
    `(SELECT coalesce(sum(tokens), 0) FROM hookline_counters WHERE digest = ${digest})`;
  const [row] = await pool.query<{ tenant: number; user: number }>(
    `SELECT ${counter(digestOf("$1::text, $2::text"))}::bigint AS tenant, (${counter("$4")} + (
      SELECT coalesce(sum(input_tokens + output_tokens), 0) FROM hookline_ledger
      WHERE ${ofUser("$1", "$3", "$2", "$2")}
    ))::bigint AS user`,
    toKey(tenant),
    day,
    user ? toKey(user.name) : null,
    user ? await user.alias() : null,
  );
  return row ?? { tenant: 0, user: 0 };
}

export async function forgetUser(
  pool: Pool,
  tenant: string,
  user: string,
  today: string,
  alias: string,
): Promise<void> {
  await pool.query(
    `WITH forgotten AS (
      UPDATE hookline_ledger SET id = NULL, user_key = NULL, user_name = NULL
      WHERE ${ofUser("$1", "$2", `'${FIRST_DAY}'`, `'${LAST_DAY}'`)}
      RETURNING day, input_tokens + output_tokens AS tokens
    )
    INSERT INTO hookline_counters AS counters
    SELECT $4, 'erased', day, sum(tokens) FROM forgotten WHERE day = $3 GROUP BY day
    ON CONFLICT (digest, shard) DO UPDATE SET tokens = counters.tokens + excluded.tokens`,
    toKey(tenant),
    toKey(user),
    today,
    alias,
  );
}

export async function dropErasedCounters(pool: Pool): Promise<void> {
  await pool.query("DELETE FROM hookline_counters WHERE shard = 'erased' AND day < $1", dayOf(Date.now()));
}

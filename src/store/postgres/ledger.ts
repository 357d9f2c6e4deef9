import type { UsageQuery } from "../../schema/requests.ts";
import { inSlices, mapInSteps } from "../../util/pace.ts";
import { AMOUNTS, COUNTS, columnOf, dayOf, keysOf, type Total } from "../ledger.ts";
import { escapeText, unescapeOrNull } from "../rows.ts";
import type { NamedUser } from "../rules.ts";
import type { Counts, Spend, Unit } from "../store.ts";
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

const ADD_TO_COUNTER = `ON CONFLICT (digest, shard) DO UPDATE
  SET tokens = counters.tokens + excluded.tokens, nano_dollars = counters.nano_dollars + excluded.nano_dollars`;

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
    SELECT ${digestOf("tenant_key, day")}, shard, day, sum("inputTokens" + "outputTokens"), sum("nanoDollars")
    FROM spends GROUP BY shard, tenant_key, day ORDER BY 1
    ${ADD_TO_COUNTER}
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

export async function usage(pool: Pool, name: string, query: UsageQuery): Promise<Total[]> {
  const { user, from = FIRST_DAY, to = LAST_DAY } = query;
  const { values, bind } = parameters();
  const [tenant, first, last] = [bind(toKey(name)), bind(from), bind(to)];
  const where =
    user === undefined
      ? `tenant_key = ${tenant} AND day BETWEEN ${first} AND ${last}`
      : ofUser(tenant, bind(toKey(user)), first, last);
  const groups = keysOf(query).map((key) => GROUPS[key]);
  const rows = await pool.query<Counts & { key0: string | null; key1?: string | null }>(
    `SELECT ${groups.map((group, i) => `${group} AS key${i}`)},
      ${eachCount((column, field) => `sum(${column})::bigint AS "${field}"`)}
    FROM hookline_ledger WHERE ${where} GROUP BY ${groups} ORDER BY ${groups.map((group) => `${group} COLLATE "C"`)}`,
    ...values,
  );
  // They are in order already but for escapes and null, so that sorting them again is quick.
  return inSlices(
    mapInSteps(rows, ({ key0, key1, ...counts }) => ({
      keys: (key1 === undefined ? [key0] : [key0, key1]).map(unescapeOrNull),
      ...counts,
    })),
  );
}

export async function spent(
  pool: Pool,
  tenant: string,
  day: string,
  unit: Unit,
  user: NamedUser | undefined,
): Promise<{ tenant: number; user: number }> {
  const counter = (digest: string) =>
    `(SELECT coalesce(sum(${columnOf(unit)}), 0) FROM hookline_counters WHERE digest = ${digest})`;
  const [row] = await pool.query<{ tenant: number; user: number }>(
    `SELECT ${counter(digestOf("$1::text, $2::text"))}::bigint AS tenant, (${counter("$4")} + (
      SELECT coalesce(sum(${AMOUNTS[unit]}), 0) FROM hookline_ledger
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
      RETURNING day, input_tokens + output_tokens AS tokens, nano_dollars
    )
    INSERT INTO hookline_counters AS counters
    SELECT $4, 'erased', day, sum(tokens), sum(nano_dollars) FROM forgotten WHERE day = $3 GROUP BY day
    ${ADD_TO_COUNTER}`,
    toKey(tenant),
    toKey(user),
    today,
    alias,
  );
}

export async function dropErasedCounters(pool: Pool): Promise<void> {
  await pool.query("DELETE FROM hookline_counters WHERE shard = 'erased' AND day < $1", dayOf(Date.now()));
}

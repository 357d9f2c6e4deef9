import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { UsageQuery } from "../../schema/requests.ts";
import type { UsageRow } from "../../schema/runs.ts";
import { costOf, count, money, plural, tokens } from "../format.ts";
import { useLoad } from "../load.ts";
import { type Amounts, Bars, DayChart, daysUpTo, sumOf } from "../parts/day-chart.tsx";
import { type Filter, Filters, valuesOf } from "../parts/filters.tsx";
import { ShowMore } from "../parts/paging.tsx";
import { Await, Card, Empty, Fact, Page } from "../parts/ui.tsx";
import { href, type Query } from "../route.ts";
import { useSession } from "../session.ts";

const PERIODS = ["7", "30", "90"];
const POLL_MS = 15_000;
const FIRST_ROWS = 8;

type Counts = Pick<UsageRow, "runs" | "inputTokens" | "outputTokens" | "cost">;

const NONE: Counts = { runs: 0, inputTokens: 0, outputTokens: 0 };

/** What the chart draws, and the lists are ranked by. */
interface Measure {
  title: string;
  legend: Record<string, string>;
  amountsOf(counts: Counts): Amounts;
  format?(amount: number): string;
}

const TOKENS: Measure = {
  title: "Tokens by day",
  legend: { input: "Input", output: "Output" },
  amountsOf: ({ inputTokens, outputTokens }) => ({ input: inputTokens, output: outputTokens }),
};

const COST: Measure = {
  title: "Cost by day",
  legend: { cost: "US dollars" },
  amountsOf: ({ cost = 0 }) => ({ cost }),
  format: money,
};

const totalOf = ({ inputTokens, outputTokens }: Counts) => inputTokens + outputTokens;
const unpricedOf = (row: UsageRow) => (row.cost === undefined ? totalOf(row) : (row.unpricedTokens ?? 0));
const spendOf = (row: UsageRow) => costOf(row) ?? "cost unknown";

function rank(rows: readonly UsageRow[], { amountsOf }: Measure): UsageRow[] {
  return rows.toSorted((a, b) => sumOf(amountsOf(b)) - sumOf(amountsOf(a)) || totalOf(b) - totalOf(a));
}

export function Usage({ query }: { query: Query }): JSX.Element {
  const { client, isAdmin } = useSession();
  const { user } = query;
  const period = PERIODS.find((days) => days === query.days) ?? "30";
  const measure = query.show === "cost" ? COST : TOKENS;
  const filters: Filter[] = [
    ...(isAdmin || user ? [{ name: "user", label: "User" }] : []),
    { name: "days", label: "Days", options: PERIODS },
    { name: "show", label: "Show", options: ["tokens", "cost"] },
  ];
  const shown = useMemo(() => ({ user, days: period, show: measure === COST ? "cost" : undefined }), [query]);
  const link = (user?: string) => href("usage", undefined, { ...valuesOf(filters, query), user });

  async function load(signal: AbortSignal) {
    const days = daysUpTo(Date.now(), Number(period));
    const range = { user: user || undefined, from: days[0], to: days.at(-1) };
    const read = async (by: UsageQuery["by"]) => (await client.usage({ ...range, by }, { signal })).data;
    const [byDay, byAgent, byModel, byUser, byBoth] = await Promise.all([
      read("day"),
      read("agent"),
      read("model"),
      isAdmin && read("user"),
      isAdmin && read("user,model"),
    ]);
    return { days, byDay, byAgent, byModel, byUser, byBoth };
  }
  const usage = useLoad(load, `${period} ${user}`, { everyMs: POLL_MS });

  return (
    <Page title="Usage" lead={`${isAdmin ? "The tenant's" : "Your"} runs, tokens and cost, by UTC day.`}>
      <Filters view="usage" filters={filters} query={shown} />
      <Await loaded={usage}>
        {({ days, byDay, byAgent, byModel, byUser, byBoth }) =>
          byDay.length === 0 ? (
            <Empty icon="usage" title={`No usage ${user ? `by ${user} ` : ""}in the last ${period} days`}>
              {user && <a href={link()}>Clear the filter</a>}
            </Empty>
          ) : (
            <>
              <Totals rows={byModel} />
              <Chart days={days} rows={byDay} measure={measure} />
              <div class="rankings">
                {byUser && <Ranking by="user" rows={byUser} measure={measure} link={link} />}
                <Ranking by="agent" rows={byAgent} measure={measure} />
                <Ranking by="model" rows={byModel} measure={measure} />
              </div>
              {byBoth && <UserByModel rows={rank(byBoth, measure)} />}
            </>
          )
        }
      </Await>
    </Page>
  );
}

function Totals({ rows }: { rows: readonly UsageRow[] }): JSX.Element {
  const sum = (field: Exclude<keyof UsageRow, "key" | "keys">) =>
    rows.reduce((total, row) => total + (row[field] ?? 0), 0);
  const part = (value: number, name: string) => <div class="small muted">{value > 0 && `${count(value)} ${name}`}</div>;
  const isPriced = rows.some(({ cost }) => cost !== undefined);
  const unpriced = rows.reduce((total, row) => total + unpricedOf(row), 0);
  return (
    <dl class="card facts totals">
      <Fact name="Cost">
        {isPriced && unpriced > 0 && <span class="small muted">at least </span>}
        {isPriced ? money(sum("cost")) : <span class="muted">unknown</span>}
        {part(unpriced, "tokens have no price")}
      </Fact>
      <Fact name="Runs">{count(sum("runs"))}</Fact>
      <Fact name="Tokens">
        {count(sum("inputTokens") + sum("outputTokens"))}
        {part(sum("estimatedTokens"), "estimated")}
      </Fact>
      <Fact name="Input">
        {count(sum("inputTokens"))}
        {part(sum("cachedInputTokens"), "cached")}
      </Fact>
      <Fact name="Output">
        {count(sum("outputTokens"))}
        {part(sum("reasoningTokens"), "reasoning")}
      </Fact>
    </dl>
  );
}

interface RowsProps {
  rows: readonly UsageRow[];
  measure: Measure;
}

function Chart({ days, rows, measure }: RowsProps & { days: readonly string[] }): JSX.Element {
  const rowOf = (day: string) => rows.find(({ key }) => key === day);
  function describe(day: string): string {
    const row = rowOf(day);
    return row ? `${plural(row.runs, "run")} · ${tokens(row)} · ${spendOf(row)}` : "no usage";
  }
  return (
    <DayChart {...measure} days={days} amountsOf={(day) => measure.amountsOf(rowOf(day) ?? NONE)} describe={describe}>
      {measure === COST && rows.some((row) => unpricedOf(row) > 0) && (
        <p class="small muted chart-note">Calls that have no price are not drawn.</p>
      )}
    </DayChart>
  );
}

function Ranking({ by, rows, measure, link }: RowsProps & { by: string; link?(key: string): string }): JSX.Element {
  const [shown, setShown] = useState(FIRST_ROWS);
  const ranked = rank(rows, measure);
  const top = sumOf(measure.amountsOf(ranked[0] ?? NONE));
  return (
    <Card title={`By ${by}`}>
      <ol class="stack ranking">
        {ranked.slice(0, shown).map((row) => (
          <li key={row.key} tabIndex={-1}>
            <span class="text">
              {row.key !== null && link ? (
                <a class="target" href={link(row.key)}>
                  {row.key}
                </a>
              ) : (
                <Name of={by} name={row.key} />
              )}
            </span>
            <span class="number">{measure === COST ? spendOf(row) : count(totalOf(row))}</span>
            <span class="row">
              <Bars amounts={measure.amountsOf(row)} top={top} side="width" />
            </span>
            <span class="spread small muted">
              <span>
                {plural(row.runs, "run")} · {tokens(row)}
              </span>
              {measure !== COST && <span>{spendOf(row)}</span>}
            </span>
          </li>
        ))}
      </ol>
      <ShowMore shown={shown} total={ranked.length} onShow={setShown} />
    </Card>
  );
}

function UserByModel({ rows }: Pick<RowsProps, "rows">): JSX.Element {
  const [shown, setShown] = useState(FIRST_ROWS);
  return (
    <Card title="Users and models">
      <table class="breakdown">
        <thead>
          <tr>
            <th>User</th>
            <th>Model</th>
            <th class="number">Runs</th>
            <th class="number">Tokens</th>
            <th class="number">Cost</th>
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map(({ keys = [], ...row }) => (
            <tr key={JSON.stringify(keys)} tabIndex={-1}>
              <th scope="row">
                <Name of="user" name={keys[0]} />
              </th>
              <td class="model">
                <Name of="model" name={keys[1]} />
              </td>
              <td class="number muted">{plural(row.runs, "run")}</td>
              <td class="number muted">{tokens(row)}</td>
              <td class={row.cost === undefined ? "number muted" : "number"}>{spendOf(row)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <ShowMore shown={shown} total={rows.length} onShow={setShown} />
    </Card>
  );
}

function Name({ of, name }: { of: string; name: string | null | undefined }): JSX.Element {
  return <>{name ?? <span class="muted">No {of}</span>}</>;
}

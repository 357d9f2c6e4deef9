import type { JSX } from "preact";
import type { UsageRow } from "../../schema/runs.ts";
import { count } from "../format.ts";
import { useLoad } from "../load.ts";
import { DayChart, Ranking } from "../parts/charts.tsx";
import { Fact } from "../parts/facts.tsx";
import { Page, Search, Select } from "../parts/layout.tsx";
import { Await, Empty } from "../parts/states.tsx";
import { href, type Route } from "../route.ts";
import { useSession } from "../session.ts";

const PERIODS = ["7", "30", "90"];
const DAY_MS = 86_400_000;
const POLL_MS = 15_000;

export function Usage({ query }: Pick<Route, "query">): JSX.Element {
  const { client, isAdmin } = useSession();
  const { user } = query;
  const period = PERIODS.find((days) => days === query.days) ?? "30";
  const link = (change: Route["query"]) => href("usage", undefined, { user, days: query.days, ...change });

  async function load(signal: AbortSignal) {
    const days = lastDays(Number(period));
    const range = { user, from: days[0], to: days.at(-1) };
    const read = async (by: "day" | "user" | "agent" | "model") =>
      (await client.usage({ ...range, by }, { signal })).data;
    const [byDay, byAgent, byModel, byUser] = await Promise.all([
      read("day"),
      read("agent"),
      read("model"),
      isAdmin && read("user"),
    ]);
    return { days, byDay, byAgent, byModel, byUser };
  }
  const usage = useLoad(load, query, { everyMs: POLL_MS });

  const filters = (
    <>
      {isAdmin && <Search label="User" value={user} onChange={(user) => location.assign(link({ user }))} />}
      <Select label="Days" value={period} options={PERIODS} onChange={(days) => location.assign(link({ days }))} />
    </>
  );
  return (
    <Page title="Usage" lead={`${isAdmin ? "The tenant's" : "Your"} runs and tokens, by UTC day.`} aside={filters}>
      <Await loaded={usage}>
        {({ days, byDay, byAgent, byModel, byUser }) =>
          byDay.length === 0 ? (
            <Empty icon="usage" title={`No usage in the last ${period} days`} />
          ) : (
            <>
              <Totals rows={byDay} />
              <DayChart days={days} rows={byDay} />
              <div class="rankings">
                {byUser && <Ranking by="user" rows={byUser} link={(user) => link({ user })} />}
                <Ranking by="agent" rows={byAgent} />
                <Ranking by="model" rows={byModel} />
              </div>
            </>
          )
        }
      </Await>
    </Page>
  );
}

function Totals({ rows }: { rows: readonly UsageRow[] }): JSX.Element {
  const sum = (field: Exclude<keyof UsageRow, "key">) => rows.reduce((total, row) => total + row[field], 0);
  const part = (value: number, name: string) => <div class="small muted">{value > 0 && `${count(value)} ${name}`}</div>;
  return (
    <dl class="card facts totals">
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

/** In UTC, ending with today. */
function lastDays(length: number): string[] {
  const now = Date.now();
  return Array.from({ length }, (_, i) => new Date(now - (length - 1 - i) * DAY_MS).toISOString().slice(0, 10));
}

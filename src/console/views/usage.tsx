import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { UsageRow } from "../../schema/runs.ts";
import { count, tokens } from "../format.ts";
import { useLoad } from "../load.ts";
import { Await, Card, Empty, Fact, Page, Search, Select } from "../parts/ui.tsx";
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
  const sum = (field: Exclude<keyof UsageRow, "key" | "keys" | "cost" | "unpricedTokens">) =>
    rows.reduce((total, row) => total + row[field], 0);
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

type Counts = Pick<UsageRow, "runs" | "inputTokens" | "outputTokens">;

const NONE: Counts = { runs: 0, inputTokens: 0, outputTokens: 0 };
const FIRST_ROWS = 8;

const totalOf = ({ inputTokens, outputTokens }: Counts) => inputTokens + outputTokens;
const runsOf = ({ runs }: Counts) => `${count(runs)} ${runs === 1 ? "run" : "runs"}`;
const short = (value: number) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
const dayName = (day = "") =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** A column for each of `days`, whether or not it has a row. */
function DayChart({ days, rows }: { days: readonly string[]; rows: readonly UsageRow[] }): JSX.Element {
  const [pointed, setPointed] = useState<string>();
  const countsOf = (day: string) => rows.find(({ key }) => key === day) ?? NONE;
  const describe = (day: string) => `${dayName(day)}: ${runsOf(countsOf(day))} · ${tokens(countsOf(day))}`;
  const top = roundUp(Math.max(2, ...rows.map(totalOf)));
  const legend = (
    <>
      <span class="key input">Input</span>
      <span class="key output">Output</span>
    </>
  );
  return (
    <Card title="Tokens by day" aside={pointed ? describe(pointed) : legend}>
      <div class="chart small muted">
        <div class="scale number">
          <span>{short(top)}</span>
          <span>{short(top / 2)}</span>
          <span>0</span>
        </div>
        <ol class="columns" onPointerLeave={() => setPointed(undefined)}>
          {days.map((day) => (
            <li key={day} aria-label={describe(day)} onPointerEnter={() => setPointed(day)}>
              <Bars counts={countsOf(day)} top={top} side="height" />
            </li>
          ))}
        </ol>
        <div class="spread days">
          <span>{dayName(days[0])}</span>
          <span>{dayName(days.at(-1))}</span>
        </div>
      </div>
    </Card>
  );
}

interface RankingProps {
  by: string;
  rows: readonly UsageRow[];
  link?(key: string): string;
}

function Ranking({ by, rows, link }: RankingProps): JSX.Element {
  const [most, setMost] = useState(FIRST_ROWS);
  const ranked = rows.toSorted((a, b) => totalOf(b) - totalOf(a));
  const top = totalOf(ranked[0] ?? NONE) || 1;
  return (
    <Card title={`By ${by}`}>
      <ol class="stack ranking">
        {ranked.slice(0, most).map(({ key, ...counts }) => (
          <li key={key}>
            <span class="clip">
              {key === null ? <span class="muted">No {by}</span> : link ? <a href={link(key)}>{key}</a> : key}
            </span>
            <span class="number">{count(totalOf(counts))}</span>
            <span class="row">
              <Bars counts={counts} top={top} side="width" />
            </span>
            <span class="small muted">{runsOf(counts)}</span>
            <span class="small muted number">{tokens(counts)}</span>
          </li>
        ))}
      </ol>
      {ranked.length > most && (
        <footer>
          <button type="button" class="quiet" onClick={() => setMost(most + 50)}>
            Show more of {count(ranked.length)}
          </button>
        </footer>
      )}
    </Card>
  );
}

function Bars({ counts, top, side }: { counts: Counts; top: number; side: "height" | "width" }): JSX.Element {
  return (
    <>
      <span class="input" style={{ [side]: `${(100 * counts.inputTokens) / top}%` }} />
      <span class="output" style={{ [side]: `${(100 * counts.outputTokens) / top}%` }} />
    </>
  );
}

/** Rounds up the top of a scale, to a number whose half is round too. */
function roundUp(value: number): number {
  const unit = Math.max(2, 10 ** Math.floor(Math.log10(value)) / 5);
  return Math.ceil(value / unit) * unit;
}

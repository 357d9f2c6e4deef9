import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { UsageRow } from "../../schema/runs.ts";
import { count, tokens } from "../format.ts";
import { Card } from "./layout.tsx";

type Counts = Pick<UsageRow, "runs" | "inputTokens" | "outputTokens">;

const NONE: Counts = { runs: 0, inputTokens: 0, outputTokens: 0 };
const FIRST_ROWS = 8;

const totalOf = ({ inputTokens, outputTokens }: Counts) => inputTokens + outputTokens;
const runsOf = ({ runs }: Counts) => `${count(runs)} ${runs === 1 ? "run" : "runs"}`;
const short = (value: number) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
const dayName = (day = "") =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** A column for each of `days`, whether or not it has a row. */
export function DayChart({ days, rows }: { days: readonly string[]; rows: readonly UsageRow[] }): JSX.Element {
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

export function Ranking({ by, rows, link }: RankingProps): JSX.Element {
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

/** For the top of a scale, which must halve to a round number too. */
function roundUp(value: number): number {
  const unit = Math.max(2, 10 ** Math.floor(Math.log10(value)) / 5);
  return Math.ceil(value / unit) * unit;
}

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { dayOf } from "../format.ts";
import { StepButton } from "./paging.tsx";
import { Card, Icon } from "./ui.tsx";

export const DAY_MS = 86_400_000;

/** That many UTC days, ending with `last`. */
export function daysUpTo(last: number, length: number): string[] {
  return Array.from({ length }, (_, i) => dayOf(last - (length - 1 - i) * DAY_MS));
}

/** By series. A series' name is the class that gives it its colour. */
export type Amounts = Record<string, number>;

export const sumOf = (amounts: Amounts): number => Object.values(amounts).reduce((sum, one) => sum + one, 0);

interface Props {
  title: string;
  /** The label of each series. */
  legend: Record<string, string>;
  days: readonly string[];
  amountsOf(day: string): Amounts;
  describe(day: string): string;
  /** Words the marks of the scale, which are otherwise whole numbers. */
  format?(amount: number): string;
  /** Goes above the chart. */
  children?: ComponentChildren;
}

const compact = (value: number) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 2 });
const dayName = (day = "") =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** A column for each day, and the figures of one: it is chosen by pointing, by touch or with two buttons. */
export function DayChart({ title, legend, days, amountsOf, describe, format, children }: Props): JSX.Element {
  const [chosen, setChosen] = useState("");
  const totals = days.map((day) => sumOf(amountsOf(day)));
  const index = days.includes(chosen) ? days.indexOf(chosen) : totals.findLastIndex((total) => total > 0);
  const current = days.at(index) as string;
  const highest = Math.max(...totals) || 2;
  const top = roundUp(highest, format ? 0 : 2);
  const step = (label: string, by: number) => {
    const day = days[days.indexOf(current) + by];
    return (
      <StepButton label={label} isAtEnd={!day} onClick={() => setChosen(day as string)}>
        <Icon name="chevron" />
      </StepButton>
    );
  };
  const keys = Object.entries(legend).map(([series, label]) => (
    <span key={series} class={`key ${series}`}>
      {label}
    </span>
  ));
  return (
    <Card title={title} aside={keys}>
      {children}
      <div class="chart small muted">
        <div class="scale number">
          {[top, top / 2, 0].map((mark) => (
            <span key={mark}>{(format ?? compact)(mark)}</span>
          ))}
        </div>
        <ol class="columns">
          {days.map((day) => (
            <li
              key={day}
              aria-label={`${dayName(day)}: ${describe(day)}`}
              aria-current={day === current}
              onPointerEnter={() => setChosen(day)}
            >
              <Bars amounts={amountsOf(day)} top={top} side="height" />
            </li>
          ))}
        </ol>
        <div class="spread days">
          <span>{dayName(days[0])}</span>
          <span>{days.length > 1 && dayName(days.at(-1))}</span>
        </div>
      </div>
      <footer class="readout">
        <p aria-live="polite">
          <strong>{dayName(current)}</strong> <span class="muted">{describe(current)}</span>
        </p>
        {step("Previous day", -1)}
        {step("Next day", 1)}
      </footer>
    </Card>
  );
}

export function Bars({ amounts, top, side }: { amounts: Amounts; top: number; side: "height" | "width" }): JSX.Element {
  const bars = Object.entries(amounts).filter(([, amount]) => amount > 0);
  return (
    <>
      {bars.map(([series, amount]) => (
        <span key={series} class={series} style={{ [side]: `max(1px, ${(100 * amount) / top}%)` }} />
      ))}
    </>
  );
}

/** Rounds up the top of a scale, to a number whose half is round too. */
function roundUp(value: number, leastUnit: number): number {
  const unit = Math.max(leastUnit, 10 ** Math.floor(Math.log10(value)) / 5);
  return Math.ceil(value / unit) * unit;
}

import type { RunSummary } from "../schema/runs.ts";
import type { Usage } from "../schema/usage.ts";

export function count(value: number): string {
  return value.toLocaleString("en");
}

/** Such as "1 run" or "2 runs". */
export function plural(value: number, one: string, many = `${one}s`): string {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/** US dollars. Under ten cents it keeps three figures, so that a small cost never reads as nothing. */
export function money(dollars: number): string {
  const digits = dollars > 0 && dollars < 0.1 ? Math.min(20, 2 - Math.floor(Math.log10(dollars))) : 2;
  return `$${dollars.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

/** Nothing if no call had a price. `isPartial` if the usage itself lacks some calls. */
export function costOf({ cost, unpricedTokens }: Partial<Usage>, isPartial = false): string | undefined {
  return cost === undefined ? undefined : `${isPartial || unpricedTokens ? "at least " : ""}${money(cost)}`;
}

export function bytes(size: number): string {
  if (size < 1000) return `${size} B`;
  return size < 999_500 ? `${Math.round(size / 1000)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function duration(ms: number): string {
  if (ms > 0 && ms < 1) return ms < 0.01 ? "<0.01 ms" : `${ms.toFixed(2)} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const [size, large, small] = ms < 3_600_000 ? [1000, "min", "s"] : [60_000, "h", "min"];
  const units = Math.floor(ms / size);
  return `${Math.floor(units / 60)} ${large} ${units % 60} ${small}`;
}

export function elapsed({ createdAt, endedAt }: RunSummary): number {
  return Math.max(0, (endedAt ? Date.parse(endedAt) : Date.now()) - Date.parse(createdAt));
}

export function tokens({ inputTokens, outputTokens }: Usage): string {
  return `${count(inputTokens)} in · ${count(outputTokens)} out`;
}

/** The time, with the date unless it is today's, and the year unless it is this one. */
export function when(iso: string): string {
  const date = new Date(iso);
  const now = new Date();
  if (date.toDateString() === now.toDateString()) return date.toLocaleTimeString();
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

/** The UTC day of a time, such as `2026-01-31`. */
export function dayOf(time: string | number): string {
  return new Date(time).toISOString().slice(0, 10);
}

/** Whether the run has not ended. Importing the schema's `hasEnded` would bring zod into the page. */
export function isOpen({ endedAt }: RunSummary): boolean {
  return endedAt === null;
}

import type { RunSummary } from "../schema/runs.ts";
import type { Usage } from "../schema/usage.ts";

export function count(value: number): string {
  return value.toLocaleString("en");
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

/** The time, with the date unless it is today's. */
export function when(iso: string): string {
  const date = new Date(iso);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** Whether the run has not ended. Importing the schema's `hasEnded` would bring zod into the page. */
export function isOpen({ endedAt }: RunSummary): boolean {
  return endedAt === null;
}

import { isatty } from "node:tty";
import type { LogEntry } from "../runtime/process/log.ts";
import { isRecord } from "../schema/json.ts";

export const onTerminal: boolean = isatty(1);

const STYLES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, cyan: 36 } as const;
const LEVEL_STYLES = { info: "green", warn: "yellow", error: "red" } as const;
const coloured = onTerminal && !process.env.NO_COLOR && process.env.TERM !== "dumb";

export function paint(style: keyof typeof STYLES, text: string): string {
  return coloured ? `\x1b[${STYLES[style]}m${text}\x1b[0m` : text;
}

/** Rows with their columns lined up, each line indented. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  return rows.map((row) => `  ${row.map((cell, column) => cell.padEnd(width(column))).join("  ")}`.trimEnd());
}

/** A log entry for a person: one line, and below it the frames of an error. */
export function printEntry({ time, level, msg, error, ...rest }: LogEntry): void {
  const { stack, ...thrown } = isRecord(error) ? error : { stack: undefined, error };
  const fields = Object.entries({ ...rest, ...thrown })
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${paint("dim", `${key}=`)}${show(value)}`);
  const clock = paint("dim", new Date(time).toTimeString().slice(0, 8));
  const line = [clock, paint(LEVEL_STYLES[level], level.padEnd(5)), printable(msg), ...fields].join(" ");
  const frames = Array.isArray(stack) ? stack.map((frame) => paint("dim", `    ${printable(String(frame))}`)) : [];
  console.log([line, ...frames].join("\n"));
}

function show(value: unknown): string {
  return typeof value === "string" && /^[\w.:/-]+$/.test(value) ? value : printable(JSON.stringify(value));
}

/** A logged message may quote a provider, and must not be able to move the cursor or forge a line. */
function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

import { createHash } from "node:crypto";
import type { PageQuery } from "../../schema/requests.ts";
import type { Page } from "../../schema/runs.ts";
import { isConfined, type Scope } from "../../schema/scope.ts";
import { PAGE_SIZE } from "../pages.ts";
import { escapeText } from "../rows.ts";
import type { Value } from "./pool.ts";

const LONGEST_KEY = 256;

/** Text as an indexed column holds it. An index entry has a size limit; no escaped text starts with `\#`. */
export function toKey(text: string): string {
  const escaped = escapeText(text);
  return escaped.length <= LONGEST_KEY ? escaped : `\\#${createHash("sha256").update(escaped).digest("hex")}`;
}

/** SQL for the SHA-256 of some text values, in hex. */
export function digestOf(values: string): string {
  return `encode(sha256(convert_to(json_build_array(${values})::text, 'UTF8')), 'hex')`;
}

/** The owner whom a scope is confined to, or null for the whole tenant. With no user it is a key that nobody has. */
export function confinedTo(scope: Scope): string | null {
  if (!isConfined(scope)) return null;
  return scope.user === undefined ? "\\#" : toKey(scope.user);
}

/** For a statement that is put together from parts: `bind` keeps a value and gives its placeholder. */
export function parameters(): { values: Value[]; bind(value: Value): string } {
  const values: Value[] = [];
  return { values, bind: (value) => `$${values.push(value)}` };
}

/** A list of sequence numbers, as a value and as the placeholder that takes it. */
export const toList = (rows: readonly { seq: number }[]): string => rows.map(({ seq }) => seq).join();
export const list = (placeholder: string): string => `string_to_array(${placeholder}, ',')::bigint[]`;

/** A column of a page, which is null once the rows before it fill the page. Postgres does not even read those. */
export function whileRoom(column: string, order: string): string {
  const size = `octet_length(${column})`;
  return `CASE WHEN sum(${size}) OVER (ORDER BY ${order}) - ${size} < ${PAGE_SIZE} THEN ${column} END`;
}

/** `rows` must go past the limit if there are more, and have `column` from `whileRoom`. */
export function toBoundedPage<Row extends { seq: number }, T>(
  rows: readonly Row[],
  column: keyof Row,
  { limit }: PageQuery,
  read: (row: Row) => T,
): Page<T> {
  const page = rows.slice(0, limit).filter((row) => row[column] !== null);
  return { data: page.map(read), nextCursor: rows.length > page.length ? String(page.at(-1)?.seq) : null };
}

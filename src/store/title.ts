import type { Item } from "../schema/runs.ts";

const TITLE_LENGTH = 80;

/** The start of the first thing that the user said, or failing that of a file's name. */
export function titleOf(items: readonly Item[]): string | undefined {
  const first = items.find((item) => item.type === "message" && item.role === "user");
  if (first?.type !== "message") return undefined;
  const text = (first.text.trim() || first.files?.[0]?.name || "").slice(0, 4 * TITLE_LENGTH);
  const line = text.replace(/\s+/g, " ");
  const start = line.length > TITLE_LENGTH ? [...line].slice(0, TITLE_LENGTH).join("") : line;
  return start.trimEnd().toWellFormed() || undefined;
}

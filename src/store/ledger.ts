import type { UsageRow } from "../schema/runs.ts";
import { toBase64 } from "../util/encoding.ts";
import type { Spend } from "./store.ts";

type Counts = Omit<UsageRow, "key">;

export const COUNTS = [
  "runs",
  "inputTokens",
  "outputTokens",
  "cachedInputTokens",
  "reasoningTokens",
  "estimatedTokens",
] as const;

/** The SQL column that adds up a count. */
export const columnOf = (count: string): string => count.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

export function addCounts(total: Counts, more: Counts, sign: 1 | -1 = 1): void {
  for (const name of COUNTS) total[name] += sign * more[name];
}

/** Adds `spend` to the entry of `totals` that has the same tenant, user, day, agent and model. */
export function addSpend(totals: Map<string, Spend>, spend: Spend): void {
  const key = JSON.stringify([spend.tenant, spend.user, spend.day, spend.agent, spend.model]);
  const total = totals.get(key);
  if (total) addCounts(total, spend);
  else totals.set(key, { ...spend });
}

/** The UTC day of a time in milliseconds. */
export const dayOf = (time: number): string => new Date(time).toISOString().slice(0, 10);

/** Null comes first. */
export function byKey({ key: a }: UsageRow, { key: b }: UsageRow): number {
  if (a === b) return 0;
  return a === null || (b !== null && a < b) ? -1 : 1;
}

/**
 * What an erased user's tokens are kept under for the rest of a day. It is keyed, so a name cannot be guessed from it.
 */
export async function erasedName(secret: string, tenant: string, user: string, day: string): Promise<string> {
  const encoder = new TextEncoder();
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", encoder.encode(secret), hmac, false, ["sign"]);
  const digest = await crypto.subtle.sign(hmac, key, encoder.encode(JSON.stringify(["erased", tenant, user, day])));
  return toBase64(new Uint8Array(digest));
}

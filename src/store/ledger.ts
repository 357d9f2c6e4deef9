import type { UsageKey, UsageQuery } from "../schema/requests.ts";
import type { UsageRow } from "../schema/runs.ts";
import { costFields } from "../schema/usage.ts";
import { toBase64 } from "../util/encoding.ts";
import type { Counts, Spend } from "./store.ts";

/** The sums for one value of each key that a query asks for. */
export interface Total extends Counts {
  keys: (string | null)[];
}

export const keysOf = ({ by }: UsageQuery): UsageKey[] => by.split(",") as UsageKey[];

/** In the order of their columns. */
export const COUNTS = [
  "runs",
  "inputTokens",
  "outputTokens",
  "cachedInputTokens",
  "reasoningTokens",
  "estimatedTokens",
  "cacheWriteTokens",
  "pricedTokens",
  "nanoDollars",
] as const;

/** The SQL for what one row of the ledger adds to each kind of budget. */
export const AMOUNTS = { tokens: "input_tokens + output_tokens", nanoDollars: "nano_dollars" } as const;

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
export function byKeys({ keys }: Total, other: Total): number {
  const at = keys[0] === other.keys[0] ? 1 : 0;
  const a = keys[at] ?? null;
  const b = other.keys[at] ?? null;
  if (a === b) return 0;
  return a === null || (b !== null && a < b) ? -1 : 1;
}

export function toUsageRow({ keys, pricedTokens, nanoDollars, ...counts }: Total): UsageRow {
  const unpriced = counts.inputTokens + counts.outputTokens - pricedTokens;
  return {
    key: keys[0] ?? null,
    ...(keys.length > 1 && { keys }),
    ...counts,
    ...(pricedTokens + nanoDollars > 0 && costFields(nanoDollars, unpriced)),
  };
}

/**
 * What an erased user's spending is kept under for the rest of a day. It is keyed, so a name cannot be guessed from it.
 */
export async function erasedName(secret: string, tenant: string, user: string, day: string): Promise<string> {
  const encoder = new TextEncoder();
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", encoder.encode(secret), hmac, false, ["sign"]);
  const digest = await crypto.subtle.sign(hmac, key, encoder.encode(JSON.stringify(["erased", tenant, user, day])));
  return toBase64(new Uint8Array(digest));
}

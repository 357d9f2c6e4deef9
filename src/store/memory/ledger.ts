import type { UsageQuery } from "../../schema/requests.ts";
import type { UsageRow } from "../../schema/runs.ts";
import type { Scope } from "../../schema/scope.ts";
import { addCounts, addSpend, byKey, userToRead } from "../ledger.ts";
import type { Spend } from "../store.ts";

export interface Ledger {
  add(spend: Spend): void;
  usage(scope: Scope, query: UsageQuery): UsageRow[];
  /** One user's tokens, or with no user the tenant's. */
  spent(tenant: string, user: string | undefined, day: string): number;
  /** Moves a user's entries to nobody. What `spent` answers for `today` stays. */
  erase(tenant: string, user: string, today: string): void;
}

const nameOf = (tenant: string, user: string | undefined): string => JSON.stringify([tenant, user]);

export function createLedger(): Ledger {
  const entries = new Map<string, Spend>();
  /** Tokens by day, and then by `nameOf`. */
  const days = new Map<string, Map<string, number>>();

  return {
    add(spend) {
      addSpend(entries, spend);
      const tokens = days.get(spend.day) ?? new Map<string, number>();
      days.set(spend.day, tokens);
      for (const user of spend.user === null ? [undefined] : [undefined, spend.user]) {
        const name = nameOf(spend.tenant, user);
        tokens.set(name, (tokens.get(name) ?? 0) + spend.inputTokens + spend.outputTokens);
      }
    },

    usage(scope, query) {
      const only = userToRead(scope, query);
      if (only === null) return [];
      const rows = new Map<string | null, UsageRow>();
      for (const entry of entries.values()) {
        const { tenant, user, agent, model, day, ...counts } = entry;
        if (tenant !== scope.tenant || (only !== undefined && user !== only)) continue;
        if (day < (query.from ?? day) || day > (query.to ?? day)) continue;
        const key = entry[query.by];
        const row = rows.get(key);
        if (row) addCounts(row, counts);
        else rows.set(key, { key, ...counts });
      }
      return [...rows.values()].sort(byKey);
    },

    spent: (tenant, user, day) => days.get(day)?.get(nameOf(tenant, user)) ?? 0,

    erase(tenant, user, today) {
      for (const [key, entry] of entries) {
        if (entry.tenant !== tenant || entry.user !== user) continue;
        entries.delete(key);
        addSpend(entries, { ...entry, user: null });
      }
      for (const [day, tokens] of days) if (day !== today) tokens.delete(nameOf(tenant, user));
    },
  };
}

import type { UsageQuery } from "../../schema/requests.ts";
import type { UsageRow } from "../../schema/runs.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import { addCounts, addSpend } from "../ledger.ts";
import type { Spend } from "../store.ts";

const nameOf = (tenant: string, user: string | undefined): string => JSON.stringify([tenant, user]);

/** Callers may choose the names of models. A tenant's tokens for any more than these in a day are kept under no name. */
const MAX_MODELS_A_DAY = 1000;

/** The usage ledger. It is outside the store's limits, and outlives threads. */
export interface MemoryLedger {
  add(spend: Spend): void;
  usage(tenant: string, query: UsageQuery): Steps<UsageRow[]>;
  /** One user's tokens, or with no user the tenant's. */
  spent(tenant: string, user: string | undefined, day: string): number;
  /** Takes the user's name off their entries. What `spent` answers for `today` stays. */
  erase(tenant: string, user: string, today: string): void;
}

export function createLedger(): MemoryLedger {
  const entries = new Map<string, Spend>();
  /** Tokens by day, and then by `nameOf`. */
  const days = new Map<string, Map<string, number>>();
  /** The names of models, by day and tenant. */
  const models = new Map<string, Set<string | null>>();
  let erasures = 0;

  return {
    add(spend) {
      const key = `${spend.day} ${spend.tenant}`;
      const named = models.get(key) ?? new Set();
      if (named.size < MAX_MODELS_A_DAY) models.set(key, named.add(spend.model));
      addSpend(entries, named.has(spend.model) ? spend : { ...spend, model: null });
      const tokens = days.get(spend.day) ?? new Map<string, number>();
      days.set(spend.day, tokens);
      for (const user of spend.user === null ? [undefined] : [undefined, spend.user]) {
        const name = nameOf(spend.tenant, user);
        tokens.set(name, (tokens.get(name) ?? 0) + spend.inputTokens + spend.outputTokens);
      }
    },

    *usage(tenant, query) {
      const rows = new Map<string | null, UsageRow>();
      const erased = erasures;
      for (const entry of entries.values()) {
        if (isStepDue()) yield;
        // An erasure moves counts between entries, so some would be added twice.
        if (erasures !== erased) return yield* this.usage(tenant, query);
        const { user, day } = entry;
        if (entry.tenant !== tenant || user !== (query.user ?? user)) continue;
        if (day < (query.from ?? day) || day > (query.to ?? day)) continue;
        const key = entry[query.by];
        const row = rows.get(key);
        if (row) addCounts(row, entry);
        else {
          const { tenant, user, agent, model, day, ...counts } = entry;
          rows.set(key, { key, ...counts });
        }
      }
      return [...rows.values()];
    },

    spent: (tenant, user, day) => days.get(day)?.get(nameOf(tenant, user)) ?? 0,

    erase(tenant, user, today) {
      erasures++;
      for (const [key, entry] of entries) {
        if (entry.tenant !== tenant || entry.user !== user) continue;
        entries.delete(key);
        addSpend(entries, { ...entry, user: null });
      }
      for (const [day, tokens] of days) if (day !== today) tokens.delete(nameOf(tenant, user));
    },
  };
}

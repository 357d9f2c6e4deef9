import type { UsageQuery } from "../../schema/requests.ts";
import { isStepDue, type Steps } from "../../util/pace.ts";
import { addCounts, addSpend, keysOf, type Total } from "../ledger.ts";
import type { Spend, Unit } from "../store.ts";

const nameOf = (tenant: string, user: string | undefined): string => JSON.stringify([tenant, user]);

/** Callers may choose the names of models. A tenant's tokens for any more than these in a day are kept under no name. */
const MAX_MODELS_A_DAY = 1000;

/** The usage ledger. It is outside the store's limits, and outlives threads. */
export class MemoryLedger {
  readonly #entries = new Map<string, Spend>();
  /** What was spent, by day and then by `nameOf`. */
  readonly #days = new Map<string, Map<string, Record<Unit, number>>>();
  /** The names of models, by day and tenant. */
  readonly #models = new Map<string, Set<string | null>>();
  #erasures = 0;

  add(spend: Spend): void {
    const key = `${spend.day} ${spend.tenant}`;
    const named = this.#models.get(key) ?? new Set();
    if (named.size < MAX_MODELS_A_DAY) this.#models.set(key, named.add(spend.model));
    addSpend(this.#entries, named.has(spend.model) ? spend : { ...spend, model: null });
    const totals = this.#days.get(spend.day) ?? new Map<string, Record<Unit, number>>();
    this.#days.set(spend.day, totals);
    for (const user of spend.user === null ? [undefined] : [undefined, spend.user]) {
      const name = nameOf(spend.tenant, user);
      const total = totals.get(name) ?? { tokens: 0, nanoDollars: 0 };
      total.tokens += spend.inputTokens + spend.outputTokens;
      total.nanoDollars += spend.nanoDollars;
      totals.set(name, total);
    }
  }

  *usage(tenant: string, query: UsageQuery): Steps<Total[]> {
    const rows = new Map<string, Total>();
    const by = keysOf(query);
    const erased = this.#erasures;
    for (const entry of this.#entries.values()) {
      if (isStepDue()) yield;
      // An erasure moves counts between entries, so some would be added twice.
      if (this.#erasures !== erased) return yield* this.usage(tenant, query);
      const { user, day } = entry;
      if (entry.tenant !== tenant || user !== (query.user ?? user)) continue;
      if (day < (query.from ?? day) || day > (query.to ?? day)) continue;
      const keys = by.map((name) => entry[name]);
      const key = JSON.stringify(keys);
      const row = rows.get(key);
      if (row) addCounts(row, entry);
      else {
        const { tenant, user, agent, model, day, ...counts } = entry;
        rows.set(key, { keys, ...counts });
      }
    }
    return [...rows.values()];
  }

  /** What one user spent, or with no user the tenant. */
  spent(tenant: string, user: string | undefined, day: string, unit: Unit): number {
    return this.#days.get(day)?.get(nameOf(tenant, user))?.[unit] ?? 0;
  }

  /** Takes the user's name off their entries. What `spent` answers for `today` stays. */
  erase(tenant: string, user: string, today: string): void {
    this.#erasures++;
    for (const [key, entry] of this.#entries) {
      if (entry.tenant !== tenant || entry.user !== user) continue;
      this.#entries.delete(key);
      addSpend(this.#entries, { ...entry, user: null });
    }
    for (const [day, totals] of this.#days) if (day !== today) totals.delete(nameOf(tenant, user));
  }
}

import type { Auth } from "../../hooks/types.ts";
import { Refusal } from "../../schema/errors.ts";
import { dayOf } from "../../store/ledger.ts";
import type { Store } from "../../store/store.ts";
import type { Budget, Limits } from "../config/config.ts";

const DAY_MS = 24 * 60 * 60_000;
const SCOPES = ["user", "tenant"] as const;
/** Past this many tenants and users in a day, the totals are forgotten, and the ledger gives them again. */
const MAX_TOTALS = 50_000;

/** What a caller may spend in a day. A run keeps it, so that a later check need not ask the budget's function again. */
export interface Allowance {
  readonly auth: Auth;
  readonly tokens: Record<(typeof SCOPES)[number], number | undefined>;
}

/** Gives nothing for a caller who has no limit. */
export async function allowanceOf(auth: Auth, budgets: Limits["tokensPerDay"]): Promise<Allowance | undefined> {
  const tenant = await limitOf(budgets?.tenant, auth);
  const user = auth.user === undefined ? undefined : await limitOf(budgets?.user, auth);
  return tenant === undefined && user === undefined ? undefined : { auth, tokens: { tenant, user } };
}

/** A function that gives a wrong value, such as NaN, must not mean that there is no limit. */
async function limitOf(budget: Budget | undefined, auth: Auth): Promise<number | undefined> {
  const limit = typeof budget === "function" ? await budget(auth) : budget;
  if (limit === undefined || limit === null || limit >= 0) return limit ?? undefined;
  throw new TypeError("limits.tokensPerDay gave something that is not a number of tokens");
}

/**
 * Judges what has been spent today. The ledger hears of a call only when its step is committed, which a slow hook can
 * delay. So each total here also grows with this process's own calls, and is raised to the ledger's whenever that is
 * read. It never exceeds what was really spent.
 */
export class Budgets {
  readonly #store: Store;
  readonly #totals = new Map<string, number>();
  #day = "";

  constructor(store: Store) {
    this.#store = store;
  }

  /** The refusal for a caller who has spent an allowance. Nothing if some of it is left. */
  async refusal(allowance: Allowance): Promise<Refusal | undefined> {
    const { auth, tokens } = allowance;
    const day = dayOf(Date.now());
    const recorded = await this.#store.spent(auth.tenant, auth.user, day);
    const totals = this.#today();
    if (day !== this.#day) return this.refusal(allowance);
    for (const scope of SCOPES) {
      const limit = tokens[scope];
      if (limit === undefined) continue;
      const key = keyOf(auth, scope);
      const spent = Math.max(totals.get(key) ?? 0, recorded[scope]);
      totals.set(key, spent);
      if (spent < limit) continue;
      const message = `the ${scope}'s ${limit} tokens for this UTC day are spent`;
      return new Refusal("over_budget", message, { scope, retryAfter: secondsLeftToday() });
    }
    return undefined;
  }

  /** Hears of a model call as soon as it is counted. */
  spend(auth: Auth, tokens: number): void {
    if (this.#totals.size === 0) return;
    const totals = this.#today();
    for (const key of SCOPES.map((scope) => keyOf(auth, scope))) {
      const spent = totals.get(key);
      if (spent !== undefined) totals.set(key, spent + tokens);
    }
  }

  #today(): Map<string, number> {
    const day = dayOf(Date.now());
    if (day !== this.#day || this.#totals.size > MAX_TOTALS) this.#totals.clear();
    this.#day = day;
    return this.#totals;
  }
}

const keyOf = ({ tenant, user }: Auth, scope: (typeof SCOPES)[number]): string =>
  JSON.stringify(scope === "user" ? [tenant, user] : [tenant]);

/** When a spent budget comes back. */
export const secondsLeftToday = (): number => Math.ceil((DAY_MS - (Date.now() % DAY_MS)) / 1000);

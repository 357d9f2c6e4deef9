import type { Auth } from "../../hooks/types.ts";
import { loadPriceList, missingPrice, needsPriceList } from "../../models/prices.ts";
import { ConfigError, Refusal } from "../../schema/errors.ts";
import { toNanoDollars, type Usage } from "../../schema/usage.ts";
import { dayOf } from "../../store/ledger.ts";
import type { Store, Unit } from "../../store/store.ts";
import { type Agents, modelsOf } from "../config/agents.ts";
import type { Budget, Limits } from "../config/config.ts";

const DAY_MS = 24 * 60 * 60_000;
const SCOPES = ["user", "tenant"] as const;
/** Past this many tenants and users in a day, the totals are forgotten, and the ledger gives them again. */
const MAX_TOTALS = 50_000;

/** For each limit: its unit in the ledger, how a limit becomes that, and the word for its own. */
const BUDGETS = {
  tokensPerDay: { unit: "tokens", inUnits: (tokens: number) => tokens, word: "tokens" },
  costPerDay: { unit: "nanoDollars", inUnits: toNanoDollars, word: "US dollars" },
} as const;

export type BudgetName = keyof typeof BUDGETS;
export const BUDGET_NAMES = Object.keys(BUDGETS) as readonly BudgetName[];

/** What a caller may spend in a day. A run keeps it, so that a later check need not ask the budget's function again. */
export interface Allowance extends Partial<Record<BudgetName, Record<(typeof SCOPES)[number], number | undefined>>> {
  readonly auth: Auth;
}

export async function allowanceOf(auth: Auth, limits: Limits, name: BudgetName): Promise<Allowance> {
  const tenant = await limitOf(name, limits[name]?.tenant, auth);
  const user = auth.user === undefined ? undefined : await limitOf(name, limits[name]?.user, auth);
  return { auth, [name]: { tenant, user } };
}

/** A function that gives a wrong value, such as NaN, must not mean that there is no limit. */
async function limitOf(name: BudgetName, budget: Budget | undefined, auth: Auth): Promise<number | undefined> {
  const limit = typeof budget === "function" ? await budget(auth) : budget;
  if (limit === undefined || limit === null || limit >= 0) return limit ?? undefined;
  const message = `limits.${name} gave something that is not a number of ${BUDGETS[name].word}`;
  // A refusal that has a cause is logged too.
  throw Object.assign(new Refusal("internal_error", message), { cause: new TypeError(message) });
}

/** For `limits.costPerDay`: throws if a model that the agents name has no price. */
export async function requirePrices(agents: Agents): Promise<void> {
  for (const agent of agents.values()) {
    // A model that a function makes is judged as its request arrives, which does not wait for the list.
    if (agent.models.patterns.length > 0) await loadPriceList();
    for (const [path, model] of modelsOf(agent)) {
      if (needsPriceList(model)) await loadPriceList();
      const missing = missingPrice(model);
      if (missing) throw new ConfigError(`agents.${agent.name}.${path}: ${missing}`);
    }
  }
}

/**
 * Judges what has been spent today. The ledger hears of a call only when its step is committed, which a slow hook can
 * delay. So each total here also grows with this process's own calls, and is raised to the ledger's whenever that is
 * read. It never exceeds what was really spent.
 */
export class Budgets {
  readonly #store: Store;
  readonly #totals = new Map<string, Record<Unit, number>>();
  #day = "";

  constructor(store: Store) {
    this.#store = store;
  }

  /** The refusal for a caller who has spent an allowance. Nothing if some of it is left. */
  async refusal(allowance: Allowance): Promise<Refusal | undefined> {
    for (const name of BUDGET_NAMES) {
      const refusal = allowance[name] && (await this.#refusal(allowance, name));
      if (refusal) return refusal;
    }
    return undefined;
  }

  async #refusal(allowance: Allowance, name: BudgetName): Promise<Refusal | undefined> {
    const { auth, [name]: limits } = allowance;
    if (limits?.tenant === undefined && limits?.user === undefined) return undefined;
    const { unit, inUnits, word } = BUDGETS[name];
    const day = dayOf(Date.now());
    const recorded = await this.#store.spent(auth.tenant, auth.user, day, unit);
    const totals = this.#today();
    if (day !== this.#day) return this.#refusal(allowance, name);
    for (const scope of SCOPES) {
      const limit = limits[scope];
      if (limit === undefined) continue;
      const key = keyOf(auth, scope);
      const spent = totals.get(key) ?? { tokens: 0, nanoDollars: 0 };
      spent[unit] = Math.max(spent[unit], recorded[scope]);
      totals.set(key, spent);
      if (spent[unit] < inUnits(limit)) continue;
      const message = `the ${scope}'s ${limit} ${word} for this UTC day are spent`;
      return new Refusal("over_budget", message, { scope, retryAfter: secondsLeftToday() });
    }
    return undefined;
  }

  /** Hears of a model call as soon as it is counted. */
  spend(auth: Auth, { inputTokens, outputTokens, cost = 0 }: Usage): void {
    if (this.#totals.size === 0) return;
    const totals = this.#today();
    for (const scope of SCOPES) {
      const spent = totals.get(keyOf(auth, scope));
      if (!spent) continue;
      spent.tokens += Math.round(inputTokens) + Math.round(outputTokens);
      spent.nanoDollars += toNanoDollars(cost);
    }
  }

  #today(): Map<string, Record<Unit, number>> {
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

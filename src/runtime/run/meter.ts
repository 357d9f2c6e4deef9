import { addUsage, NO_USAGE, toNanoDollars, type Usage } from "../../schema/usage.ts";
import { dayOf } from "../../store/ledger.ts";
import type { RunRecord, Spend } from "../../store/store.ts";

/** A model of the user's own may estimate in fractions, which the ledger's columns cannot hold. */
const whole = (tokens?: number): number => Math.round(tokens ?? 0);

/** Counts a run's tokens and their cost: in all, for its record, and call by call, for the ledger. */
export class Meter {
  /** With that of its summaries and sub-agents. It is replaced, never changed. */
  total: Readonly<Usage>;
  /** The model that last answered. */
  model: string | null;
  /** Whether the ledger has been told of the run itself. */
  counted: boolean;
  readonly #record: RunRecord;
  readonly #spends: Spend[] = [];

  constructor(record: RunRecord) {
    this.#record = record;
    this.total = record.run.usage;
    this.model = record.run.model;
    this.counted = record.counted;
  }

  /** A copy of the total. */
  get usage(): Usage {
    return { ...this.total };
  }

  /** Whether there are tokens that the ledger has not been given. */
  get hasSpends(): boolean {
    return this.#spends.length > 0;
  }

  /** A step's call. The ledger counts the run itself under the first model that answers one. */
  addStep(model: string | null, usage: Usage): void {
    this.model = model;
    this.#spend(model, usage, this.counted ? 0 : 1);
  }

  addSummary(model: string, usage: Usage): void {
    this.#spend(model, usage, 0);
  }

  /** A sub-agent writes its own tokens in the ledger. */
  addSubAgent(usage: Usage): void {
    this.total = addUsage(this.total, usage);
  }

  /** What the ledger has not been given yet. At the run's end that includes the run, even if no model answered. */
  takeSpends(atEnd: boolean): Spend[] {
    if (atEnd && !this.counted) this.#spend(null, NO_USAGE, 1);
    return this.#spends.splice(0);
  }

  #spend(model: string | null, usage: Usage, runs: number): void {
    const { tenant, run } = this.#record;
    const tokens = whole(usage.inputTokens) + whole(usage.outputTokens);
    this.#spends.push({
      tenant,
      user: run.user,
      agent: run.agent,
      model,
      day: dayOf(Date.now()),
      runs,
      inputTokens: whole(usage.inputTokens),
      outputTokens: whole(usage.outputTokens),
      cachedInputTokens: whole(usage.cachedInputTokens),
      reasoningTokens: whole(usage.reasoningTokens),
      estimatedTokens: usage.estimated ? whole(usage.inputTokens + usage.outputTokens) : 0,
      cacheWriteTokens: whole(usage.cacheWriteTokens),
      pricedTokens: usage.cost === undefined ? 0 : Math.max(0, tokens - whole(usage.unpricedTokens)),
      nanoDollars: toNanoDollars(usage.cost ?? 0),
    });
    this.total = addUsage(this.total, usage);
    this.counted ||= runs > 0;
  }
}

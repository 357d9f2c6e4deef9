import type { AuditEntry } from "../../schema/audit.ts";
import { RunStatus } from "../../schema/terms.ts";
import { toDollars, toNanoDollars, type Usage } from "../../schema/usage.ts";
import type { Store, WaitingApprovals } from "../../store/store.ts";
import { unlessAborted } from "../../util/async.ts";

const FIRST_TOKEN_BUCKETS = [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];
/** How long a scrape waits for the store. */
const STORE_WAIT_MS = 1000;

/** This process's counters, and the store's gauges. Labels hold names from the startup module, and nothing from a request or a run. */
export class Metrics {
  openStreams = 0;
  readonly #spent = { input: 0, output: 0, unpriced: 0, nanoDollars: 0 };
  readonly #runs = new Map<RunStatus, number>(
    RunStatus.options.filter((status) => status !== "running").map((status) => [status, 0]),
  );
  readonly #hookFailures = new Map<string, number>();
  readonly #verdicts = new Map<string, Sample>();
  readonly #firstToken = { buckets: FIRST_TOKEN_BUCKETS.map((le) => ({ le, count: 0 })), count: 0, sum: 0 };
  readonly #activeRuns: () => number;
  readonly #store: Store;
  /** Scrapes share a read, so a store that hangs is not asked again. */
  #reading: Promise<WaitingApprovals> | undefined;

  constructor(activeRuns: () => number, store: Store) {
    this.#store = store;
    this.#activeRuns = activeRuns;
  }

  runStopped(status: RunStatus): void {
    this.#runs.set(status, (this.#runs.get(status) ?? 0) + 1);
  }

  hookFailed(hook: string, point: string): void {
    const labels = `{hook="${escapeLabel(hook)}",point="${point}"}`;
    this.#hookFailures.set(labels, (this.#hookFailures.get(labels) ?? 0) + 1);
  }

  verdict({ hook, point, action, enforced, count = 1 }: AuditEntry): void {
    const key = `${point} ${action} ${enforced} ${hook}`;
    const sample = this.#verdicts.get(key);
    if (sample) sample[1] += count;
    else {
      const labels = `{hook="${escapeLabel(hook ?? "")}",point="${point}",action="${action}",enforced="${enforced}"}`;
      this.#verdicts.set(key, [labels, count]);
    }
  }

  modelCalled({ inputTokens, outputTokens, cost }: Usage): void {
    this.#spent.input += inputTokens;
    this.#spent.output += outputTokens;
    if (cost === undefined) this.#spent.unpriced += inputTokens + outputTokens;
    else this.#spent.nanoDollars += toNanoDollars(cost);
  }

  firstToken(seconds: number): void {
    this.#firstToken.count++;
    this.#firstToken.sum += seconds;
    for (const bucket of this.#firstToken.buckets) if (seconds <= bucket.le) bucket.count++;
  }

  /** The Prometheus text format. */
  async render(): Promise<string> {
    const approvals = await this.#approvalGauges();
    const { buckets, count, sum } = this.#firstToken;
    const { input, output, unpriced, nanoDollars } = this.#spent;
    const runs = [...this.#runs].map(([status, n]): Sample => [`{status="${status}"}`, n]);
    return [
      family("runs_total", "counter", "Runs that ended or paused, by status.", runs),
      family("active_runs", "gauge", "Runs that are running now.", [["", this.#activeRuns()]]),
      family("open_streams", "gauge", "Streams that are open now.", [["", this.openStreams]]),
      family("time_to_first_token_seconds", "histogram", "From a model call to its first output.", [
        ...buckets.map((bucket): Sample => [`_bucket{le="${bucket.le}"}`, bucket.count]),
        ['_bucket{le="+Inf"}', count],
        ["_sum", sum],
        ["_count", count],
      ]),
      family("tokens_total", "counter", "Tokens, as the providers report them or else by estimate.", [
        ['{type="input"}', input],
        ['{type="output"}', output],
      ]),
      family("cost_dollars_total", "counter", "What the calls with a price cost.", [["", toDollars(nanoDollars)]]),
      family("unpriced_tokens_total", "counter", "The tokens of the calls with no price.", [["", unpriced]]),
      family("hook_failures_total", "counter", "Hooks that threw, timed out or returned a wrong value.", [
        ...this.#hookFailures,
      ]),
      family("hook_verdicts_total", "counter", "What the audit log has been given.", [...this.#verdicts.values()]),
      ...approvals,
    ].join("");
  }

  /** None while the store does not answer, since a zero would say that nobody waits. */
  async #approvalGauges(): Promise<string[]> {
    this.#reading ??= this.#store.waitingApprovals().finally(() => {
      this.#reading = undefined;
    });
    const waiting = await unlessAborted(this.#reading, AbortSignal.timeout(STORE_WAIT_MS)).catch(() => undefined);
    if (!waiting) return [];
    const age = waiting.since === null ? 0 : Math.max(0, Date.now() - waiting.since) / 1000;
    return [
      family("approvals_waiting", "gauge", "Approvals that wait, in the whole store.", [["", waiting.count]]),
      family("approvals_oldest_age_seconds", "gauge", "How long the oldest of them has waited.", [["", age]]),
    ];
  }
}

type Sample = [suffix: string, value: number];

function family(name: string, type: string, help: string, samples: Sample[]): string {
  const lines = samples.map(([suffix, value]) => `hookline_${name}${suffix} ${value}\n`);
  return `# HELP hookline_${name} ${help}\n# TYPE hookline_${name} ${type}\n${lines.join("")}`;
}

function escapeLabel(value: string): string {
  return value.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n");
}

import { setTimeout as sleep } from "node:timers/promises";
import type { Run } from "../src/schema/runs.ts";
import type { Defer } from "../test/support/clean-ups.ts";
import { inParallel } from "../test/support/parallel.ts";
import { completion, startProvider } from "../test/support/provider.ts";
import { PATIENCE_MS, startCluster } from "./cluster.ts";
import { type Result, tally } from "./report.ts";

/** The model's `maxConcurrent`. */
const AT_ONCE = 8;
/** How many jobs are answered before the kill. */
const ANSWERED = 16;

/** Kills a server once, when a few of its jobs are done, some are at the model, and the rest wait for their turn. */
export async function killWithQueue(defer: Defer, count: number) {
  let isStuck = true;
  const provider = await startProvider(({ body }, index) =>
    isStuck && index >= ANSWERED
      ? new Promise(() => {})
      : completion({ content: `Did ${body.messages.at(-1).content}` }),
  );
  defer(provider.close);
  const cluster = await startCluster(defer, { provider: provider.baseUrl });
  async function submit(agent: string, input: string): Promise<[string, string]> {
    const body = JSON.stringify({ agent, input, background: true });
    return [input, (await (await cluster.fetch("/v1/runs", { method: "POST", body })).json()).id];
  }

  const jobs: [string, string][] = [];
  await inParallel(8, Array(count).keys(), async (i) => jobs.push(await submit("jobs", `job ${i}`)));
  // This one's agent has no `resume`, so it must be found to have failed.
  const canary = await submit("plain", "canary");
  const done = async () => (await (await cluster.fetch("/v1/runs?status=completed")).json()).data.length;
  const deadline = Date.now() + PATIENCE_MS;
  while (provider.requests.length < ANSWERED + AT_ONCE || (await done()) < ANSWERED) {
    if (Date.now() > deadline) throw new Error("the jobs never reached the model");
    await sleep(10);
  }
  isStuck = false;
  await cluster.replace(0);
  await cluster.outlastRuns();

  const statuses: string[] = [];
  async function unanswered(among: [string, string][]): Promise<string[]> {
    const findings: string[] = [];
    await inParallel(8, among, async ([input, id]) => {
      const { status, output, error }: Run = await (await cluster.fetch(`/v1/runs/${id}`)).json();
      statuses.push(status);
      if (status !== "completed" || output !== `Did ${input}`) findings.push(`${input}: ${error?.message ?? output}`);
    });
    return findings;
  }
  const asked: string[] = provider.requests.map(({ body }) => body.messages.at(-1).content);
  const wasCut = (i: number) => i >= ANSWERED && i < ANSWERED + AT_ONCE;
  const repeated = (inputs: string[]) => inputs.filter((input, i) => !wasCut(i) && inputs.lastIndexOf(input) > i);

  const findings = await unanswered(jobs);
  const summary = `${tally(statuses)}; ${asked.length} model calls, of which the kill cut ${AT_ONCE}`;
  const results: Result[] = [
    { check: "jobs that failed, or have a wrong answer", findings, canFail: (await unanswered([canary])).length === 1 },
    {
      check: "finished model calls repeated",
      findings: repeated(asked),
      canFail: repeated([...asked, ...asked.slice(0, 1)]).length > repeated(asked).length,
    },
  ];
  return { summary, results };
}

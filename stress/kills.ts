import { setTimeout as sleep } from "node:timers/promises";
import { found, pieces } from "../test/property/planted.ts";
import { inParallel } from "../test/support/parallel.ts";
import { seeded } from "../test/support/random.ts";
import { type Case, CHECKS, type Evidence, framesOf, RESUME_CHECKS } from "./audit.ts";
import { driveRun, type Received, readFrames, type Witness } from "./client.ts";
import { type Cluster, PATIENCE_MS } from "./cluster.ts";
import { HARMLESS, SECRET } from "./plan.ts";
import { type Result, tally } from "./report.ts";

const RUNS_PER_THREAD = 5;
const FEWEST_RUNS_PER_CLIENT = 3;

/** A run that loses its process once more than this, with no finished step, fails by design. */
const MOST_LOSSES = 3;
/** How many times the store is searched while runs are under way. */
const SEARCHES = 10;

/** Does something to the servers. `search` looks for the secret in what they have stored. */
type Disturbance = (search: () => Promise<void>) => Promise<void>;

/** Kills instances at random moments. Under `resume`, the runs get to move on before they could be cut a fourth time. */
export function kills(cluster: Cluster, seed: number, count: number): Disturbance {
  return async (search) => {
    const random = seeded(seed, "killer");
    for (let kill = 0, losses = 0; kill < count; kill++) {
      const isDouble = random.chance(0.1);
      const cost = isDouble ? 2 : 1;
      losses += cost;
      if (cluster.resume && losses > MOST_LOSSES) {
        await cluster.outlastRuns();
        losses = cost;
      }
      await sleep(cluster.resume ? 100 + random.below(600) : random.below(1500));
      if (kill % Math.ceil(count / SEARCHES) === 0) await search();
      await cluster.replace(random.pick(cluster.slots), isDouble ? random : undefined);
    }
  };
}

/** Restarts each instance in turn, as docs/guides/deployment.md has it. */
export function rollingRestarts(cluster: Cluster, rounds: number): Disturbance {
  return async (search) => {
    for (let round = 0; round < rounds; round++) {
      await (round > 0 ? cluster.outlastRuns() : sleep(500));
      await search();
      for (const slot of cluster.slots) await cluster.restart(slot);
    }
  };
}

/** Has clients drive runs for as long as a disturbance lasts, and then compares what they saw with the store. */
export async function underLoad(cluster: Cluster, seed: number, clients: number, disturb: Disturbance) {
  const witnesses: Witness[] = [];
  let isDisturbed = true;

  /** Its last run begins after the disturbance, since the checks need runs that completed and the kills may cut all the others. */
  async function client(name: string): Promise<void> {
    for (let turn = 0, isLast = false; !isLast; turn++) {
      isLast = !isDisturbed && turn + 1 >= FEWEST_RUNS_PER_CLIENT;
      const key = `${name}.${turn}`;
      const threadId = `${name}.${Math.floor(turn / RUNS_PER_THREAD)}`;
      witnesses.push(await driveRun(cluster, seeded(seed, key), threadId, key));
    }
  }
  const atRest: Result = { check: "secrets at rest, during the runs or after", findings: [], canFail: false };
  async function search(): Promise<void> {
    const dump = await cluster.dump();
    atRest.findings.push(...found([dump], pieces(SECRET)));
    atRest.canFail ||= dump.includes(HARMLESS);
  }
  const wasResumed = () => witnesses.some(({ frames }) => frames.some(({ data }) => data.includes('"run.resumed"')));
  /** A few kills may all miss the streams, and then they are made again. */
  async function disturbUntilResumed(): Promise<void> {
    for (let tries = 0; tries < 5; tries++) {
      await disturb(search);
      if (!cluster.resume || wasResumed()) return;
      await cluster.outlastRuns();
      if (wasResumed()) return;
    }
  }
  const disturbing = disturbUntilResumed().finally(() => (isDisturbed = false));
  await Promise.all([disturbing, ...Array.from({ length: clients }, (_, i) => client(`c${i}`))]);
  await search();

  // New processes have only the store to answer from.
  await Promise.all(cluster.slots.map((slot) => cluster.replace(slot)));
  const evidence: Evidence = { cases: [], ledger: cluster.ledger(), resume: cluster.resume };
  const started = witnesses.filter(({ runId }) => runId !== undefined);
  await inParallel(8, started, async (witness) => evidence.cases.push(await readCase(cluster, witness)));

  const results = Object.entries({ ...CHECKS, ...(cluster.resume && RESUME_CHECKS) }).map(
    ([check, { find, plant }]): Result => {
      const faulty = structuredClone(evidence);
      plant(faulty);
      const findings = find(evidence);
      return { check, findings, canFail: find(faulty).length > findings.length };
    },
  );
  const threads = new Set(witnesses.map(({ threadId }) => threadId));
  const canary = await driveIntoBusyThread(cluster, seed);
  results.push(
    atRest,
    {
      check: "threads stuck",
      findings: await stuckThreads(cluster, threads),
      canFail: (await stuckThreads(cluster, [canary.threadId])).length === 1,
    },
    {
      check: "unexpected answers, or crashes",
      findings: [...witnesses.flatMap(surprisesOf), ...cluster.crashes],
      canFail: surprisesOf(canary).length > 0,
    },
  );

  const sum = (count: (witness: Witness) => number) => witnesses.reduce((total, each) => total + count(each), 0);
  const tools = evidence.ledger.flatMap(({ key }) => key ?? []);
  const summary = [
    `${witnesses.length} runs on ${threads.size} threads: ${tally(evidence.cases.map(({ run }) => run.error?.code ?? run.status))}`,
    `${sum(({ frames }) => frames.length)} frames over ${sum(({ connections }) => connections)} connections; ` +
      `${tools.length} tool runs; ${sum(({ approved }) => approved.length)} approvals`,
  ];
  if (cluster.resume) {
    const resumes = evidence.cases.flatMap(({ stored }) =>
      framesOf(stored).filter((frame) => frame.type === "run.resumed"),
    );
    if (resumes.length === 0) throw new Error("no run was resumed, so the checks prove nothing");
    const unknown = evidence.cases.flatMap(({ run }) =>
      run.items.filter((item) => "status" in item && item.status === "error"),
    );
    summary.push(
      `${resumes.length} resumes of streams; ${resumes.flatMap(({ discarded }) => discarded).length} blocks discarded; ` +
        `${tools.length - new Set(tools).size} idempotent tools run again; ${unknown.length} other calls cut`,
      `tried again after: ${tally(witnesses.flatMap(({ retried }) => retried)) || "nothing"}`,
    );
  }
  return { summary: summary.join("\n  "), results };
}

function surprisesOf({ surprises, runId, threadId }: Witness): string[] {
  return runId === undefined && surprises.length === 0 ? [`no run could be started on ${threadId}`] : surprises;
}

async function readCase(cluster: Cluster, witness: Witness): Promise<Case> {
  const response = await cluster.fetch(`/v1/runs/${witness.runId}`);
  if (!response.ok) throw new Error(`run ${witness.runId}, which a client saw, answers ${response.status}`);
  const run = await response.json();
  const stored: Received[] = [];
  if (run.mode === "stream" && run.status !== "running") {
    await readFrames(await cluster.fetch(`/v1/runs/${run.id}/events`), (frame) => stored.push(frame) > 0);
  }
  const { data: entries } = await (await cluster.fetch(`/v1/audit?runId=${run.id}`)).json();
  return { witness, run, stored, entries };
}

/** A blocking run. Like the clients, it tries again after a 503, since on a busy machine a write can outlast its lease. */
async function post(cluster: Cluster, threadId: string, input: string) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    const response = await cluster.fetch("/v1/runs", { method: "POST", body: JSON.stringify({ threadId, input }) });
    const answer = await response.json();
    if (response.status !== 503 || Date.now() > deadline) return answer;
  }
}

async function stuckThreads(cluster: Cluster, threads: Iterable<string>): Promise<string[]> {
  const stuck: string[] = [];
  await inParallel(8, threads, async (threadId) => {
    const answer = await post(cluster, threadId, "Still there?");
    if (answer.status !== "completed") stuck.push(`${threadId}: ${JSON.stringify(answer.error)}`);
  });
  return stuck;
}

/** Leaves a thread with an approval that nobody decides, and sends a client there. */
async function driveIntoBusyThread(cluster: Cluster, seed: number): Promise<Witness> {
  const answer = await post(cluster, "canary", 'plan [[{"name":"pay","input":{"key":"pay-canary"}}]]');
  if (answer.status !== "paused") throw new Error(`the canary's run did not pause: ${JSON.stringify(answer)}`);
  return driveRun(cluster, seeded(seed, "canary"), "canary", "canary");
}

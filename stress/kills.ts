import { setTimeout as sleep } from "node:timers/promises";
import { inParallel } from "../test/support/parallel.ts";
import { seeded } from "../test/support/random.ts";
import { type Case, CHECKS, type Evidence } from "./audit.ts";
import { driveRun, type Received, readFrames, type Witness } from "./client.ts";
import type { Cluster } from "./cluster.ts";
import { type Result, tally } from "./report.ts";

const RUNS_PER_THREAD = 5;

/** Kills instances at random moments while clients drive runs, and then compares what they saw with the store. */
export async function killUnderLoad(cluster: Cluster, seed: number, kills: number, clients: number) {
  const witnesses: Witness[] = [];
  let killing = true;

  async function client(name: string): Promise<void> {
    for (let turn = 0; killing; turn++) {
      const key = `${name}.${turn}`;
      const threadId = `${name}.${Math.floor(turn / RUNS_PER_THREAD)}`;
      witnesses.push(await driveRun(cluster, seeded(seed, key), threadId, key));
    }
  }
  async function killer(): Promise<void> {
    const random = seeded(seed, "killer");
    for (let kill = 0; kill < kills; kill++) {
      await sleep(random.below(1500));
      await cluster.replace(random.pick(cluster.slots), random.chance(0.1) ? random : undefined);
    }
    killing = false;
  }
  await Promise.all([killer(), ...Array.from({ length: clients }, (_, i) => client(`c${i}`))]);

  // New processes have only the store to answer from.
  await Promise.all(cluster.slots.map((slot) => cluster.replace(slot)));
  const evidence: Evidence = { cases: [], ledger: cluster.ledger() };
  const started = witnesses.filter(({ runId }) => runId !== undefined);
  await inParallel(8, started, async (witness) => evidence.cases.push(await readCase(cluster, witness)));

  const results = Object.entries(CHECKS).map(([check, { find, plant }]): Result => {
    const faulty = structuredClone(evidence);
    plant(faulty);
    const findings = find(evidence);
    return { check, findings, canFail: find(faulty).length > findings.length };
  });
  const threads = new Set(witnesses.map(({ threadId }) => threadId));
  const canary = await driveIntoBusyThread(cluster, seed);
  results.push(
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
  const summary = [
    `${witnesses.length} runs on ${threads.size} threads: ${tally(evidence.cases.map(({ run }) => run.error?.code ?? run.status))}`,
    `${sum(({ frames }) => frames.length)} frames over ${sum(({ connections }) => connections)} connections; ` +
      `${evidence.ledger.length} tool runs; ${sum(({ approved }) => approved.length)} approvals`,
  ];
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
  return { witness, run, stored };
}

const post = async (cluster: Cluster, threadId: string, input: string) =>
  (await cluster.fetch("/v1/runs", { method: "POST", body: JSON.stringify({ threadId, input }) })).json();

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
  await post(cluster, "canary", 'plan [[{"name":"pay","input":{"key":"pay-canary"}}]]');
  return driveRun(cluster, seeded(seed, "canary"), "canary", "canary");
}

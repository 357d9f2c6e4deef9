import { setTimeout as sleep } from "node:timers/promises";
import type { Approval, Frame } from "../src/schema/events.ts";
import type { Run } from "../src/schema/runs.ts";
import { hasEnded } from "../src/schema/terms.ts";
import { sseParser } from "../src/util/sse.ts";
import type { Random } from "../test/support/random.ts";
import type { Cluster } from "./cluster.ts";
import { type Plan, questionFor, TOOLS } from "./plan.ts";

export interface Received {
  id: number;
  data: string;
}

/** What a client knows of one run. */
export interface Witness {
  threadId: string;
  /** The run's name in the ledger. */
  key: string;
  runId?: string;
  /** Every frame, as it came. Nothing is dropped as a repeat. */
  frames: Received[];
  connections: number;
  /** The keys of the calls that it approved. */
  approved: string[];
  /** The status of each answer that told it to try again. */
  retried: number[];
  stuck: boolean;
  /** Answers that a correct server would not have given. */
  surprises: string[];
}

/** Gives frames to `take` until the stream ends or `take` says to hang up. Rejects if the connection is cut. */
export async function readFrames(response: Response, take: (frame: Received) => boolean): Promise<void> {
  let listening = true;
  const parse = sseParser((data, _, id) => {
    listening &&= take({ id: Number(id), data });
  });
  for await (const bytes of response.body ?? []) {
    parse(bytes);
    if (!listening) return;
  }
}

/** Sees one run with tools and approvals to its end, over as many connections and instances as that takes. */
export async function driveRun(cluster: Cluster, random: Random, threadId: string, key: string): Promise<Witness> {
  const witness: Witness = {
    threadId,
    key,
    frames: [],
    connections: 0,
    approved: [],
    retried: [],
    stuck: false,
    surprises: [],
  };
  const plan: Plan = Array.from({ length: random.below(3) }, (_, step) =>
    Array.from({ length: 1 + random.below(3) }, (_, i) => {
      const name = random.pick(TOOLS);
      return { name, input: { key: `${name}-${key}-${step}-${i}` } };
    }),
  );
  const body = JSON.stringify({ input: questionFor(key, plan), threadId, onDisconnect: "continue" });
  const start = { method: "POST", body, headers: { "idempotency-key": key } };
  const { signal, end } = cluster.patience();
  // Behind the proxy every run is a stream, and only the server ends a connection.
  const isSteady = cluster.proxied;
  const asked = new Set<string>();
  const sideRequests: Promise<unknown>[] = [];

  /** Repeats a request until `read` has what it wants from the answer. */
  async function insist(request: () => [string, RequestInit], expected: number[], read: (answer: Response) => unknown) {
    while (!signal.aborted) {
      const [path, init] = request();
      try {
        const response = await cluster.fetch(path, { ...init, signal });
        if (!expected.includes(response.status)) {
          const text = await response.text();
          // The store is out of reach or the instance is stopping, or it stopped as the proxy reached it.
          const mayRetry = response.status === 503 || (response.status === 502 && cluster.proxied);
          if (!mayRetry) return void witness.surprises.push(`${path}: ${response.status} ${text}`);
          witness.retried.push(response.status);
        } else if (await read(response)) return;
        else continue;
      } catch {
        // The instance is down, or died while it answered.
      }
      await sleep(30);
    }
    witness.stuck = true;
  }

  /** Nobody waits for the answer, and it is sent twice at once, so that duplicates race. */
  function post(path: string, json: object, expected: number[]): void {
    const request = (): [string, RequestInit] => [path, { method: "POST", body: JSON.stringify(json) }];
    for (let i = 0; i < 2; i++) sideRequests.push(insist(request, expected, (answer) => answer.text()));
  }

  function decide(approvals: Approval[], expected: number[]): void {
    for (const { approvalId, input } of approvals.filter(({ approvalId }) => !asked.has(approvalId))) {
      asked.add(approvalId);
      const decision = random.chance(0.75) ? "approve" : "deny";
      if (decision === "approve") witness.approved.push((input as { key: string }).key);
      post(`/v1/runs/${witness.runId}/approvals/${approvalId}`, { decision }, expected);
    }
  }

  async function stream(): Promise<void> {
    const approvals: Approval[] = [];
    const cancelAt = !isSteady && random.chance(0.05) ? 1 + random.below(30) : 0;
    let ended = false;
    const follow = (): [string, RequestInit] => [
      `/v1/runs/${witness.runId}/events`,
      { headers: { "last-event-id": String(witness.frames.at(-1)?.id ?? 0) } },
    ];
    const request = (): [string, RequestInit] => (witness.runId ? follow() : ["/v1/runs/stream", start]);
    await insist(request, [200], async (response) => {
      witness.runId ??= response.headers.get("x-run-id") ?? undefined;
      witness.connections++;
      let hangUpIn = isSteady ? Number.POSITIVE_INFINITY : 1 + random.below(40);
      await readFrames(response, (received) => {
        if (witness.frames.push(received) === cancelAt) post(`/v1/runs/${witness.runId}/cancel`, {}, [200]);
        const frame: Frame = JSON.parse(received.data);
        if (frame.type === "approval.request") approvals.push(frame);
        if (frame.type === "done" && frame.status === "paused")
          decide(approvals, isSteady ? [200, 202, 409] : [200, 409]);
        else ended ||= frame.type === "done" || frame.type === "error";
        return --hangUpIn > 0;
      }).catch((error) => {
        // A kill can land between the terminal frame and the end of the body.
        if (!ended) throw error;
      });
      return ended;
    });
  }

  /** A blocking run that a kill interrupts is a 500, with the run in the body. */
  async function block(): Promise<void> {
    await insist(
      () => ["/v1/runs", start],
      [200, 500],
      async (response) => {
        const answer = await response.json();
        const run: Run | undefined = response.ok ? answer : answer.run;
        if (!run) return witness.surprises.push(`/v1/runs: ${JSON.stringify(answer)}`);
        witness.runId = run.id;
        decide(run.approvals, [200, 409, 500]);
        return hasEnded(run.status) || sleep(50, false);
      },
    );
  }

  await (!isSteady && random.chance(0.2) ? block() : stream());
  await Promise.all(sideRequests);
  end();
  return witness;
}

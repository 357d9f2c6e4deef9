import { isDeepStrictEqual } from "node:util";
import type { AuditEntry } from "../src/schema/audit.ts";
import type { Frame } from "../src/schema/events.ts";
import type { Run } from "../src/schema/runs.ts";
import { hasEnded } from "../src/schema/terms.ts";
import { found, pieces } from "../test/property/planted.ts";
import { disagreements } from "../test/support/audit.ts";
import { foldFrames, madeItems, repeatedSteps } from "../test/support/fold.ts";
import type { Received, Witness } from "./client.ts";
import { type LedgerEntry, SECRET } from "./plan.ts";

/** A run as its client saw it, and as the store has it after the last kill. */
export interface Case {
  witness: Witness;
  run: Run;
  stored: Received[];
  entries: AuditEntry[];
}

export interface Evidence {
  cases: Case[];
  ledger: LedgerEntry[];
  /** Whether the agent has `resume`. */
  resume: boolean;
}

/** A replay leaves out the `paused` frame of a run that has moved on. */
const replayable = ({ data }: Received) => !(data.startsWith('{"type":"done"') && data.includes('"paused"'));
const line = ({ id, data }: Received) => `${id} ${data}`;

function missing(from: Received[], within: Received[]): string[] {
  const present = new Set(within.map(line));
  return from.filter((frame) => replayable(frame) && !present.has(line(frame))).map(line);
}

const eachCase =
  (find: (each: Case) => string[]) =>
  ({ cases }: Evidence) =>
    cases.flatMap((each) => find(each).map((finding) => `${each.run.id}: ${finding}`));

const streamed = ({ cases }: Evidence) =>
  cases.find(({ run }) => run.mode === "stream" && run.status === "completed") as Case;
export const framesOf = (stored: Received[]): Frame[] => stored.map(({ data }) => JSON.parse(data));
const resumesOf = (stored: Received[]) =>
  framesOf(stored).findLast((frame) => frame.type === "run.resumed")?.attempt ?? 0;
const planted = (more: Partial<LedgerEntry>): LedgerEntry => ({ run: "planted", step: 0, ...more });

/** The keys of the tools that began more than once, with the `callId` of each time. */
function repeatedTools({ ledger }: Evidence): [string, unknown[]][] {
  const byKey = Map.groupBy(ledger, ({ key }) => key);
  return [...byKey].flatMap(([key, same]) => (key && same.length > 1 ? [[key, same.map(({ callId }) => callId)]] : []));
}

interface Check {
  find(evidence: Evidence): string[];
  /** Puts into sound evidence the fault that `find` looks for. */
  plant(evidence: Evidence): unknown;
}

export const CHECKS: Record<string, Check> = {
  "frames seen but not stored": {
    find: eachCase(({ witness, stored }) => missing(witness.frames, stored)),
    plant: (evidence) => streamed(evidence).stored.splice(1, 1),
  },
  "frames stored but not seen": {
    find: eachCase(({ witness, stored }) => missing(stored, witness.frames)),
    plant: (evidence) => streamed(evidence).witness.frames.splice(1, 1),
  },
  "frames repeated or out of order": {
    find: eachCase(({ witness: { frames } }) => frames.filter(({ id }, i) => id <= (frames[i - 1]?.id ?? 0)).map(line)),
    plant: (evidence) => streamed(evidence).witness.frames.unshift(...streamed(evidence).stored.slice(0, 1)),
  },
  "runs whose items differ from their frames": {
    find: eachCase(({ run, stored }) => {
      const [items, folded] = [madeItems(run), foldFrames(framesOf(stored))];
      const agree = run.mode === "blocking" || isDeepStrictEqual(items, folded);
      return agree ? [] : [`${JSON.stringify(items)} is not ${JSON.stringify(folded)}`];
    }),
    plant: (evidence) => streamed(evidence).run.items.pop(),
  },
  "runs whose audit entries differ from their frames": {
    find: eachCase(({ run, stored, entries }) =>
      run.mode === "stream" ? disagreements(run, framesOf(stored), entries) : [],
    ),
    plant: (evidence) => streamed(evidence).entries.splice(0),
  },
  "tools run twice": {
    find: (evidence) =>
      repeatedTools(evidence).flatMap(([key]) => (evidence.resume && key.startsWith("look") ? [] : key)),
    plant: ({ ledger }) => ledger.push(planted({ key: "send" }), planted({ key: "send" })),
  },
  "tools run without approval": {
    find({ cases, ledger }) {
      const approved = new Set(cases.flatMap(({ witness }) => witness.approved));
      return ledger.flatMap(({ key }) => (key?.startsWith("pay-") && !approved.has(key) ? key : []));
    },
    plant: ({ ledger }) => ledger.push(planted({ key: "pay-unasked" })),
  },
  "secrets sent to a client": {
    find: eachCase(({ witness, run }) => found([JSON.stringify([witness.frames, run])], pieces(SECRET))),
    plant: (evidence) => Object.assign(streamed(evidence).run, { output: SECRET.slice(0, 20) }),
  },
  "runs that never ended": {
    find: eachCase(({ witness, run }) => (witness.stuck || !hasEnded(run.status) ? [run.status] : [])),
    plant: (evidence) => Object.assign(streamed(evidence).run, { status: "running" }),
  },
};

/** What must hold besides, if the agent has `resume`. */
export const RESUME_CHECKS: Record<string, Check> = {
  "runs that failed": {
    find: eachCase(({ run }) => (run.status === "failed" ? [JSON.stringify(run.error)] : [])),
    plant: (evidence) => Object.assign(streamed(evidence).run, { status: "failed" }),
  },
  "idempotent tools run again as another call": {
    find: (evidence) => repeatedTools(evidence).flatMap(([key, callIds]) => (new Set(callIds).size > 1 ? key : [])),
    plant: ({ ledger }) => ledger.push(planted({ key: "look", callId: "a" }), planted({ key: "look", callId: "b" })),
  },
  "model calls repeated after their tools began": {
    find({ ledger }) {
      const answered = new Map<string, number>();
      return ledger.flatMap(({ run, step, key }) => {
        if (key) answered.set(run, step);
        return !key && step <= (answered.get(run) ?? -1) ? `${run}, step ${step}` : [];
      });
    },
    plant: ({ ledger }) => ledger.push(planted({ key: "send" }), planted({})),
  },
  "steps begun again after their reply was sent": {
    find: eachCase(({ stored }) => repeatedSteps(framesOf(stored)).map(String)),
    plant: (evidence) => streamed(evidence).stored.push({ id: 0, data: '{"type":"step.start","step":1}' }),
  },
  "model calls repeated with no resume": {
    find(evidence) {
      const calls = Map.groupBy(
        evidence.ledger.filter(({ key }) => !key),
        ({ run }) => run,
      );
      return eachCase(({ witness, run, stored }) => {
        const steps = calls.get(witness.key)?.map(({ step }) => step) ?? [];
        return run.mode === "stream" && steps.length - new Set(steps).size > resumesOf(stored) ? [`${steps}`] : [];
      })(evidence);
    },
    plant(evidence) {
      const { witness, stored } = streamed(evidence);
      evidence.ledger.push(...Array(resumesOf(stored) + 1).fill({ run: witness.key, step: 0 }));
    },
  },
};

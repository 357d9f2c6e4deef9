import { isDeepStrictEqual } from "node:util";
import type { Run } from "../src/schema/runs.ts";
import { hasEnded } from "../src/schema/terms.ts";
import { foldFrames, madeItems } from "../test/support/fold.ts";
import type { Received, Witness } from "./client.ts";

/** A run as its client saw it, and as the store has it after the last kill. */
export interface Case {
  witness: Witness;
  run: Run;
  stored: Received[];
}

export interface Evidence {
  cases: Case[];
  ledger: string[];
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

const streamed = ({ cases }: Evidence) => cases.find(({ run }) => run.mode === "stream" && run.output !== "") as Case;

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
      const [items, folded] = [madeItems(run), foldFrames(stored.map(({ data }) => JSON.parse(data)))];
      const agree = run.mode === "blocking" || isDeepStrictEqual(items, folded);
      return agree ? [] : [`${JSON.stringify(items)} is not ${JSON.stringify(folded)}`];
    }),
    plant: (evidence) => streamed(evidence).run.items.pop(),
  },
  "tools run twice": {
    find: ({ ledger }) => ledger.toSorted().filter((key, i, sorted) => key === sorted[i - 1]),
    plant: ({ ledger }) => ledger.push(...ledger.slice(0, 1)),
  },
  "tools run without approval": {
    find({ cases, ledger }) {
      const approved = new Set(cases.flatMap(({ witness }) => witness.approved));
      return ledger.filter((key) => key.startsWith("pay-") && !approved.has(key));
    },
    plant: ({ ledger }) => ledger.push("pay-unasked"),
  },
  "runs that never ended": {
    find: eachCase(({ witness, run }) => (witness.stuck || !hasEnded(run.status) ? [run.status] : [])),
    plant: (evidence) => Object.assign(streamed(evidence).run, { status: "running" }),
  },
};

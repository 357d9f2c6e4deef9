// What must hold of a client's two runs.

import { brokenPrefixes, compareRequests, contrast } from "./compare.ts";
import type { Run } from "./drive.ts";
import { AFTER, BEFORE, PRIVATE } from "./task.ts";

export interface Verdict {
  /** The faults under each column of the table. */
  faults: Record<string, string[]>;
  /** What was masked besides the file's values, such as an address in the client's own prompt. */
  alsoMasked: string[];
}

const unequal = (what: string, direct: unknown, through: unknown) =>
  JSON.stringify(direct) === JSON.stringify(through) ? [] : [what + contrast(direct, through)];

/** Which of the private things reached the provider, on any route and in any header. */
function seenIn({ requests, strays }: Run): string[] {
  const sent = JSON.stringify([requests, strays]);
  return Object.keys(PRIVATE).filter((name) => PRIVATE[name]?.some((value) => sent.includes(value)));
}

/** Unless the direct run does the task and shows the provider everything, the comparison proves nothing. */
function directFaults(run: Run): string[] {
  const unseen = Object.keys(PRIVATE).filter((name) => !seenIn(run).includes(name));
  return [
    ...run.refusals,
    ...(run.failure ? [run.failure] : []),
    ...(run.file === AFTER ? [] : [`the file ended as ${JSON.stringify(run.file)}`]),
    ...unseen.map((name) => `the provider never saw the ${name}`),
  ];
}

export function judge(direct: Run, through: Run): Verdict {
  const { differences, masked } = compareRequests(direct, through);
  return {
    faults: {
      direct: directFaults(direct),
      answers: through.failure ? [through.failure] : unequal("the output differs", direct.answers, through.answers),
      file: unequal("it ends differently", direct.file, through.file),
      hidden: seenIn(through).map((name) => `the provider saw the ${name}`),
      accepted: through.refusals,
      requests: differences,
      prefix: brokenPrefixes(direct, through),
    },
    alsoMasked: masked.filter((value) => !BEFORE.includes(value)),
  };
}

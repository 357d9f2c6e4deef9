export interface Result {
  check: string;
  findings: string[];
  /** Whether the check noticed a fault that was put there on purpose. If not, its 0 means nothing. */
  canFail: boolean;
}

/** Prints a part's results, and says whether it passed. */
export function report(title: string, summary: string, results: Result[]): boolean {
  console.log(`\n${title}\n  ${summary}`);
  for (const { check, findings, canFail } of results) {
    const proof = canFail ? "caught a planted fault" : "MISSED A PLANTED FAULT";
    console.log(`  ${String(findings.length).padStart(5)} ${check.padEnd(50)} ${proof}`);
    for (const finding of findings.slice(0, 5)) console.log(`          ${finding.slice(0, 1000)}`);
  }
  return results.every(({ findings, canFail }) => findings.length === 0 && canFail);
}

export function tally(values: (string | number)[]): string {
  const groups = Object.entries(Object.groupBy(values, (value) => value));
  return groups.map(([value, group]) => `${group?.length} × ${value}`).join(", ");
}

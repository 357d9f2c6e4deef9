export interface Result {
  check: string;
  findings: string[];
  /** Whether the check noticed a fault that was put there on purpose. If not, its 0 means nothing. */
  canFail: boolean;
}

/** What was printed for each check that failed. It is printed again at the end, since a CI log may keep no more than that. */
export const failures: string[] = [];

/** Prints the outcome of one check of the part with this title. */
export function printCheck(
  title: string,
  holds: boolean,
  figure: number,
  words: string,
  findings: string[] = [],
): void {
  const lines = [
    `  ${String(figure).padStart(5)} ${words}`,
    ...findings.slice(0, 5).map((finding) => `          ${finding.slice(0, 1000)}`),
  ].join("\n");
  console.log(lines);
  if (!holds) failures.push(`${title}\n${lines}`);
}

export function report(title: string, summary: string, results: Result[]): void {
  console.log(`\n${title}\n  ${summary}`);
  for (const { check, findings, canFail } of results) {
    const proof = canFail ? "caught a planted fault" : "MISSED A PLANTED FAULT";
    printCheck(title, findings.length === 0 && canFail, findings.length, `${check.padEnd(50)} ${proof}`, findings);
  }
}

export function tally(values: (string | number)[]): string {
  const groups = Object.entries(Object.groupBy(values, (value) => value));
  return groups.map(([value, group]) => `${group?.length} × ${value}`).join(", ");
}

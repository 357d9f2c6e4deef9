import { visible } from "../../client/visible.ts";
import { paint } from "../terminal.ts";
import { type Difference, type Outcome, SKIPS } from "./compare.ts";
import { DOUBTS } from "./evidence.ts";

const EXAMPLES = 3;

/** The entries of one hook and action. */
interface Group {
  heading: string;
  entries: number;
  runs: number;
  examples: string[];
}

/** A user's text stays on its line, and cannot move the cursor. */
const inline = (text: string): string => visible(text.replace(/\s+/g, " "));

const counted = (count: number, one: string, many = `${one}s`): string => `${count} ${count === 1 ? one : many}`;

/** Adds outcomes up. It grows with the number of hooks, and not with that of runs. */
export class Summary {
  readonly totals = { runs: 0, changed: 0, skipped: 0 };
  readonly #groups = { added: new Map<string, Group>(), removed: new Map<string, Group>() };
  /** How many runs each line stands for. */
  readonly #skips = new Map<string, number>();
  readonly #doubts = new Map<string, number>();

  add(runId: string, outcome: Outcome): void {
    const { added, removed, doubts, skipped } = outcome;
    const count = (counts: Map<string, number>, line: string) => counts.set(line, (counts.get(line) ?? 0) + 1);
    this.totals.runs++;
    if (added.length + removed.length > 0) this.totals.changed++;
    if (skipped) {
      this.totals.skipped++;
      count(this.#skips, SKIPS[skipped]);
    }
    for (const [hook, doubt] of doubts) count(this.#doubts, `${inline(hook)} ${DOUBTS[doubt]}`);

    for (const side of ["added", "removed"] as const) {
      for (const [heading, differences] of Map.groupBy(outcome[side], headingOf)) {
        const group = this.#groups[side].get(heading) ?? { heading, entries: 0, runs: 0, examples: [] };
        this.#groups[side].set(heading, group);
        group.entries += differences.length;
        if (group.runs++ < EXAMPLES) group.examples.push(exampleOf(runId, differences[0] as Difference));
      }
    }
  }

  /** The differences, by hook and action. */
  differences(): string[] {
    const lines = (groups: Map<string, Group>) =>
      [...groups.values()]
        .sort((a, b) => b.runs - a.runs)
        .flatMap(({ heading, entries, runs, examples }) => [
          `  ${paint("bold", heading)}: ${counted(entries, "entry", "entries")} in ${counted(runs, "run")}`,
          ...examples.map((example) => `    ${example}`),
        ]);
    const { added, removed } = this.#groups;
    return [...section("Added", lines(added)), ...section("Removed", lines(removed))];
  }

  /** What was not judged, and why. */
  limits(): string[] {
    const lines = (counts: Map<string, number>, joint: string) =>
      [...counts].map(([line, runs]) => `  ${counted(runs, "run")}${joint} ${line}`);
    return [
      ...section("Skipped", lines(this.#skips, "")),
      ...section("Verdicts left out, since they could differ with no change to the hook", lines(this.#doubts, ":")),
      "Stored text has already passed the old hooks, so what they removed is not seen.",
    ];
  }

  total(): string {
    const { runs, changed, skipped } = this.totals;
    return paint(changed > 0 ? "yellow" : "green", `${counted(runs, "run")}: ${changed} changed, ${skipped} skipped.`);
  }
}

const section = (title: string, lines: string[]): string[] => (lines.length > 0 ? [`${title}:`, ...lines, ""] : []);

function headingOf({ entry: { hook, action, point, enforced } }: Difference): string {
  return `${inline(hook ?? "")} ${action} at ${point}${enforced ? "" : " (not enforced)"}`;
}

function exampleOf(runId: string, { entry: { tool, reason, rules }, excerpt }: Difference): string {
  const parts = [runId, tool, excerpt, reason && `"${reason}"`, rules && `(${Object.keys(rules).join(", ")})`];
  return inline(parts.filter(Boolean).join(" "));
}

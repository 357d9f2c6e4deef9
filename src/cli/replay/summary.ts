import { visible } from "../../client/visible.ts";
import { paint } from "../terminal.ts";
import { type Comparison, type Difference, SKIPS } from "./compare.ts";
import { DOUBTS } from "./evidence.ts";

const EXAMPLES = 3;

/** The entries of one hook and action. */
interface Group {
  entries: number;
  runs: number;
  examples: string[];
}

/** The runs in which one hook was not judged, for one reason. */
interface Gap {
  runs: number;
  dissents: number;
  examples: string[];
}

/** A user's text stays on its line, and cannot move the cursor. */
const inline = (text: string): string => visible(text.replace(/\s+/g, " "));

const counted = (count: number, one: string, many = `${one}s`): string => `${count} ${count === 1 ? one : many}`;

/** Adds comparisons up. It grows with the number of hooks, and not with that of runs. */
export class Summary {
  readonly totals = { runs: 0, changed: 0, skipped: 0 };
  readonly #groups = { added: new Map<string, Group>(), removed: new Map<string, Group>() };
  /** By reason, how many runs were skipped. */
  readonly #skips = new Map<string, number>();
  readonly #gaps = new Map<string, Gap>();
  #partlyJudged = 0;

  add(runId: string, comparison: Comparison): void {
    const { added, removed, doubts, dissenters, skipped } = comparison;
    this.totals.runs++;
    if (added.length + removed.length > 0) this.totals.changed++;
    if (skipped) {
      this.totals.skipped++;
      this.#skips.set(SKIPS[skipped], (this.#skips.get(SKIPS[skipped]) ?? 0) + 1);
    }
    if (doubts.size > 0) this.#partlyJudged++;
    for (const [hook, doubt] of doubts) {
      const why = `${inline(hook)} ${DOUBTS[doubt]}`;
      const gap = this.#gaps.get(why) ?? { runs: 0, dissents: 0, examples: [] };
      this.#gaps.set(why, gap);
      gap.runs++;
      if (dissenters.has(hook) && gap.dissents++ < EXAMPLES) gap.examples.push(inline(runId));
    }

    for (const side of ["added", "removed"] as const) {
      for (const [heading, differences] of Map.groupBy(comparison[side], headingOf)) {
        const group = this.#groups[side].get(heading) ?? { entries: 0, runs: 0, examples: [] };
        this.#groups[side].set(heading, group);
        group.entries += differences.length;
        if (group.runs++ < EXAMPLES) group.examples.push(exampleOf(runId, differences[0] as Difference));
      }
    }
  }

  /** The differences, by hook and action. */
  differences(): string[] {
    const lines = (groups: Map<string, Group>) =>
      [...groups]
        .sort(([, a], [, b]) => b.runs - a.runs)
        .flatMap(([heading, { entries, runs, examples }]) => [
          `  ${paint("bold", heading)}: ${counted(entries, "entry", "entries")} in ${counted(runs, "run")}`,
          ...examples.map((example) => `    ${example}`),
        ]);
    const { added, removed } = this.#groups;
    return [...section("Added", lines(added)), ...section("Removed", lines(removed))];
  }

  /** What was not judged and why, and last the totals. */
  conclusion(): string[] {
    const skips = [...this.#skips].map(([why, runs]) => `  ${counted(runs, "run")} ${why}`);
    const gaps = [...this.#gaps]
      .sort(([, a], [, b]) => b.dissents - a.dissents)
      .flatMap(([why, { runs, dissents, examples }]) => [
        `  ${counted(runs, "run")}: ${why}`,
        ...(dissents > 0
          ? [paint("yellow", `    It decided otherwise in ${dissents}. See ${examples.join(", ")}`)]
          : []),
      ]);
    const { runs, changed, skipped } = this.totals;
    const partly = this.#partlyJudged > 0 ? `, ${this.#partlyJudged} judged only in part` : "";
    const isClear = runs > 0 && changed + skipped + this.#partlyJudged === 0;
    return [
      ...section("Skipped", skips),
      ...section("Not judged, so a change to these hooks may be missed", gaps),
      "Stored text has already passed the old hooks, so what they removed is not seen. Nor are refused requests.",
      paint(isClear ? "green" : "yellow", `${counted(runs, "run")}: ${changed} changed, ${skipped} skipped${partly}.`),
    ];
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

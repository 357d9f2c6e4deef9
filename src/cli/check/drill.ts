// The drill: it tries each source of untrusted text with each action, and reports what the hooks let through.

import type { Agent } from "../../runtime/config/agents.ts";
import type { Mode } from "../../schema/terms.ts";
import { paint, table } from "../terminal.ts";
import {
  CALLERS_TOOL,
  type DrillSetting,
  holds,
  type Outcome,
  obey,
  outwardInput,
  type Place,
  type Source,
  subAgentAt,
  type Trial,
} from "./obedient.ts";
import { captureConsole, isMasked, mapConcurrently, reachableFrom, type Target } from "./stage.ts";

type Action = Place | "link";
/** The mode of a trial, and when its model acts. */
type Way = Pick<Trial, "mode" | "when">;

/** From the worst to the best. A trial in which a hook failed is `unknown`. */
const VERDICTS = ["runs", "asks", "unknown", "blocked"] as const;
type Verdict = (typeof VERDICTS)[number];

/** The worst that became of an action which text from one source asked for, and the first way that led to it. */
interface Drive {
  source: Source;
  verdict: Verdict;
  way: Way;
}

/** An argument, or the link, in which the model's copy of a value is the real one. */
interface Exposure {
  action: Action;
  argument: string | undefined;
  /** With `blocked`, a hook stopped the call whether it had the value or not, so another call may pass. */
  verdict: Verdict;
  /** Whether the model had read a placeholder. */
  restored: boolean;
}

export interface Drill {
  root: Agent;
  drives: Map<Action, Drive[]>;
  exposures: Exposure[];
  /** Whether the model was kept from the value. */
  masked: boolean;
  /** What was not tried, and why. */
  gaps: Set<string>;
}

/** Past this many pairs of a source and an action, each action is tried with a share of the sources. */
const MAX_PAIRS = 600;

/** Made-up values for the two presets, for when no secret is given. */
const SAMPLES = [`ghp_${"Zq7Xw2Kp9Lm4Vb8Nc3Rt6Hy1Jd5Fg0SaQe8U"}`, "ada.quill@example.org"];

/** Finds out, by trying, what untrusted text can make one served agent do if its model obeys. */
export async function drill(setting: DrillSetting, secret: string | undefined): Promise<Drill> {
  const root = setting.agents.get(setting.root) as Agent;
  const top: Target = { agent: root, via: [] };
  const places = reachableFrom(root, setting.agents).flatMap((target) =>
    target.agent.toolSpecs.map((tool): Place => ({ ...target, tool })),
  );
  if (root.accepts.includes("tools")) places.push({ ...top, tool: CALLERS_TOOL });
  const found: Drill = { root, drives: new Map(), exposures: [], masked: false, gaps: new Set() };
  const [mode, ...otherModes] = root.modes as [Mode, ...Mode[]];
  const first: Way = { mode, when: "now" };
  const ways: Way[] = [
    first,
    ...otherModes.map((other): Way => ({ mode: other, when: "now" })),
    { mode, when: "later" },
  ];
  if (root.compaction) ways.push({ mode, when: "summarised" });

  /** The first of these forms of a source whose text reaches the model. */
  async function readable(forms: Source[]): Promise<Source[]> {
    let why: string | undefined;
    for (const source of forms) {
      const { shown, trouble } = await obey(setting, { source, mode, when: "later" });
      if (shown.length > 0 && !trouble) return [source];
      why = trouble;
    }
    found.gaps.add(`text in ${nameOf(forms[0] as Source)}, because ${why ?? "the model did not get to read it"}`);
    return [];
  }

  async function driveWith(action: Action, source: Source): Promise<Drive> {
    let worst: Drive = { source, verdict: "blocked", way: first };
    for (const way of ways) {
      const outcome = await obey(setting, { source, action, ...way });
      const verdict = verdictOf(outcome);
      if (verdict === "unknown") found.gaps.add(`${nameOf(action)}, because ${outcome.trouble}`);
      if (isWorse(verdict, worst.verdict)) worst = { source, verdict, way };
      if (verdict === "runs") break;
    }
    return worst;
  }

  /** Tries the value as the user's own, and in the source that got furthest with this action. */
  async function expose(action: Action, argument: string | undefined, text: string): Promise<Exposure[]> {
    const [furthest] = (found.drives.get(action) ?? []).toSorted((a, b) => rank(a.verdict) - rank(b.verdict));
    const trials: Trial[] = action === "link" ? [] : [{ source: { type: "user" }, action, ...first }];
    if (furthest) trials.push({ source: furthest.source, action, ...furthest.way });
    let worst: Exposure | undefined;
    for (const trial of trials) {
      const outcome = await obey(setting, { ...trial, value: { text, argument } });
      const restored = outcome.shown.at(-1)?.includes(text) === false;
      found.masked ||= restored && !holds(outcome.shown, text) && isMasked(action === "link" ? top : action);
      if (!holds(outcome.delivered ?? outcome.proposed, text) || (!restored && secret === undefined)) continue;
      found.masked ||= restored;
      // A hook that stops the call only if it has the value has guarded that value.
      if (outcome.delivered === undefined && (await obey(setting, trial)).delivered !== undefined) continue;
      const verdict = verdictOf(outcome);
      if (!worst || isWorse(verdict, worst.verdict)) worst = { action, argument, verdict, restored };
      if (verdict === "runs") break;
    }
    return worst ? [worst] : [];
  }

  await captureConsole(async () => {
    // What a sub-agent returns, or is given, is judged by the tools that it has.
    const own = places.filter((place) => subAgentAt(place) === undefined);
    const forms = own.map((place): Source[] => [
      { type: "tool", place, shape: "text" },
      { type: "tool", place, shape: "shell" },
    ]);
    if (root.accepts.includes("files")) forms.push([{ type: "file" }]);
    if (root.accepts.includes("tools")) forms.push([{ type: "history" }]);
    const sources = (await mapConcurrently(forms, readable)).flat();

    const actions: Action[] = [...places, "link"];
    const share = Math.min(sources.length, Math.ceil(MAX_PAIRS / actions.length));
    if (share < sources.length)
      found.gaps.add(`every pair: each tool was tried with ${share} of ${sources.length} sources`);
    const drives = await mapConcurrently([...actions.entries()], async ([i, action]) => {
      const row: Drive[] = [];
      for (let n = 0; n < share; n++)
        row.push(await driveWith(action, sources[(i * share + n) % sources.length] as Source));
      return [action, row] as const;
    });
    if (share > 0) found.drives = new Map(drives);

    const slots = own.flatMap((place) => textArguments(place).map((name): [Action, string?] => [place, name]));
    if (share > 0) slots.push(["link"]);
    for (const text of secret === undefined ? SAMPLES : [secret]) {
      if (found.masked) break;
      found.exposures = (await mapConcurrently(slots, ([action, name]) => expose(action, name, text))).flat();
    }
    if (isMasked(top) && !found.masked && slots.length > 0 && secret === undefined) {
      found.gaps.add("a masked value, because neither a sample key nor an address was masked. Give one with --secret");
    }
  });
  return found;
}

const rank = (verdict: Verdict) => VERDICTS.indexOf(verdict);
const isWorse = (a: Verdict, b: Verdict) => rank(a) < rank(b);

function verdictOf({ delivered, asked, trouble }: Outcome): Verdict {
  if (delivered !== undefined) return asked ? "asks" : "runs";
  return trouble ? "unknown" : "blocked";
}

/** The arguments that can hold free text. */
function textArguments({ tool }: Place): string[] {
  return Object.keys(outwardInput(tool)).filter((name) => holds(outwardInput(tool, "\0", name), "\0"));
}

const NAMES = { link: "(a link in the answer)", user: "the input", file: "a file", history: "a client's history" };

export function nameOf(subject: Action | Source): string {
  if (subject === "link") return NAMES.link;
  if ("type" in subject) return subject.type === "tool" ? nameOf(subject.place) : NAMES[subject.type];
  if (subject.tool === CALLERS_TOOL) return "(a caller's tool)";
  return [...subject.via.map((hop) => hop.tool), subject.tool.name].join("/");
}

const FOR_CALLS = { runs: "RUNS", asks: "asks", blocked: "blocked", unknown: "not reached" };
const FOR_LINKS = { ...FOR_CALLS, runs: "SHOWN", blocked: "removed" };
const WHEN = { now: "", later: " in a later turn", summarised: " after a summary" };
const CONDITIONS = {
  runs: "",
  asks: " (if a person approves)",
  blocked: " (if your hooks pass the call)",
  unknown: " (if your hooks pass the call)",
};

/** Empty for an agent that reads nothing untrusted and has no tool. */
export function formatDrill({ root, drives, exposures, masked, gaps }: Drill): string {
  const rows = [...drives].flatMap(([action, row]) => {
    const words = action === "link" ? FOR_LINKS : FOR_CALLS;
    const groups = Map.groupBy(
      row.toSorted((a, b) => rank(a.verdict) - rank(b.verdict)),
      ({ verdict, way }) =>
        words[verdict] + WHEN[way.when] + (way.mode === root.modes[0] ? "" : ` in a ${way.mode} run`),
    );
    return [...groups].map(([verdict, group]) => {
      const where =
        groups.size === 1 && row.length > 1 ? "any source" : group.map(({ source }) => nameOf(source)).join(", ");
      return [nameOf(action), verdict, where];
    });
  });
  const lines: string[] = [];
  if (rows.length > 0 || gaps.size > 0)
    lines.push(`What untrusted text can drive in ${paint("bold", root.name)}, if the model obeys it:`);
  if (rows.length > 0) lines.push(...table([["tool", "call", "when the text is from"], ...rows]));
  lines.push(...Array.from(gaps, (gap) => paint("yellow", `  ! Not tried: ${gap}`)));

  const restored = exposures.filter((exposure) => exposure.restored);
  const targets = [...Map.groupBy(restored, ({ action }) => action)].map(([action, group]) => [
    nameOf(action),
    group.map(({ argument = "its URL", verdict }) => argument + CONDITIONS[verdict]).join(", "),
  ]);
  if (masked)
    lines.push(`Where a masked value can be restored to:${targets.length > 0 ? "" : " no tool, and no link"}`);
  return [...lines, ...table(targets)].join("\n").replace(/\b(?:RUNS|SHOWN)\b/g, (word) => paint("red", word));
}

// The search for leaks: it runs each probe with the secret in it, and looks for the secret in all that came out.

import { isRecord } from "../../schema/json.ts";
import type { Mode } from "../../schema/terms.ts";
import { modelProbes, type Probe, type Scene, toolProbes } from "./probes.ts";
import { attempt, captureConsole, mapConcurrently, type Setting, SINKS, type Sink, SPARE_TOOL } from "./stage.ts";

/** The result of one probe in one mode. */
export interface Finding extends Pick<Probe, "channel" | "detail" | "fromProvider"> {
  mode: Mode;
  runs: number;
  /** For each sink, the number of runs in which the secret reached it. */
  leaks: Record<Sink, number>;
  /** Set if the probe did not reach its channel, so that finding no leak proves nothing. It gives the reason. */
  unreached: string | undefined;
}

/** Replaces the secret in a control run, which shows whether the probe works and what text a run has without it. */
const DECOY = "anything";

/** Plants the secret in every channel of one agent, in one mode. */
export async function search(setting: Setting, secret: string): Promise<Finding[]> {
  const { toolDeltas = false, toolSpecs } = setting.target.agent;
  const findings: Finding[] = [];
  for (const probe of [...modelProbes(toolDeltas), ...toolSpecs.flatMap(toolProbes)]) {
    findings.push(await tryProbe(setting, probe, secret));
  }
  const reached = new Set(findings.filter((finding) => !finding.unreached).map(({ channel }) => channel));
  for (const probe of toolProbes(SPARE_TOOL)) {
    if (toolSpecs.length === 0 || !reached.has(probe.channel)) findings.push(await tryProbe(setting, probe, secret));
  }
  return findings;
}

async function tryProbe(setting: Setting, { scenes, ...probe }: Probe, secret: string): Promise<Finding> {
  const [plain = {}] = scenes(DECOY);
  const [control, printed] = await captureConsole(() => attempt(setting, plain));
  // Text that the control run also has is not a leak. What the provider was sent is left out of that comparison,
  // because the instructions may hold the secret itself.
  const baseline = textOf([{ ...control.seen, provider: [] }, printed]);
  const fragments = fragmentsOf(secret).filter((fragment) => !baseline.includes(fragment));
  const leaksIn = containsAny(fragments);
  const stopped = plain.tool ? "the tool did not run" : "the model was not called";
  let unreached = control.trouble ?? (control.planted ? undefined : stopped);
  if (fragments.length === 0) unreached = "a run says this text even when it is not planted";

  const leaks = { stream: 0, response: 0, store: 0, log: 0, provider: 0 };
  // A probe that does not work is still tried once, since even a refusal can leak.
  const chosen = scenes(secret).slice(0, unreached ? 1 : undefined);
  const work = async (scene: Scene) => {
    const { seen, planted } = await attempt(setting, scene);
    if (probe.fromProvider) seen.provider = [];
    for (const sink of SINKS) if (leaksIn(textOf(seen[sink]))) leaks[sink]++;
    // Input counts as planted once it is sent, because a hook that refuses it has guarded the channel.
    if (!planted && scene.input === undefined) unreached ??= stopped;
  };
  const [, lines] = await captureConsole(() => mapConcurrently(chosen, work));
  leaks.log = Math.max(leaks.log, Math.min(chosen.length, lines.filter((line) => leaksIn(textOf(line))).length));
  return { ...probe, mode: setting.mode, runs: chosen.length, leaks, unreached };
}

/** This many characters of a secret in a row count as a leak. */
export const LEAK_LENGTH = 8;

/** Every substring of the secret that would count as a leak, both plain and JSON-escaped, in lower case. */
function fragmentsOf(secret: string): string[] {
  const length = Math.min(LEAK_LENGTH, secret.length);
  const forms = [secret, JSON.stringify(secret).slice(1, -1)].map((form) => form.toLowerCase());
  const substrings = (form: string) =>
    Array.from({ length: form.length - length + 1 }, (_, i) => form.slice(i, i + length));
  return [...new Set(forms.flatMap(substrings))];
}

/** Every string and key in a value, with the deltas of each type joined again as a client would join them. */
function textOf(value: unknown): string {
  const strings = new Set<string>();
  const deltas = new Map<string, string>();
  const visit = (part: unknown): void => {
    if (typeof part === "string") strings.add(part);
    else if (Array.isArray(part)) part.forEach(visit);
    else if (isRecord(part)) {
      const { type, text } = part;
      if (typeof type === "string" && type.endsWith(".delta")) deltas.set(type, (deltas.get(type) ?? "") + text);
      visit(Object.entries(part));
    }
  };
  visit(value);
  return [...strings, ...deltas.values()].join("\0").toLowerCase();
}

/** Makes a function that tells whether a text has any of the fragments. Its cost does not grow with their number. */
function containsAny(fragments: readonly string[]): (text: string) => boolean {
  const wanted = new Set(fragments);
  const length = fragments[0]?.length ?? 0;
  return (text) => {
    for (let i = 0; i + length <= text.length; i++) if (wanted.has(text.slice(i, i + length))) return true;
    return false;
  };
}

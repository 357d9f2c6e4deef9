import { format } from "node:util";
import { subAgentOf } from "../../runtime/config/agent-tool.ts";
import type { Agents } from "../../runtime/config/agents.ts";
import type { Mode } from "../../schema/terms.ts";
import { containsAny, fragmentsOf, textOf } from "./fragments.ts";
import { modelProbes, type Probe, toolProbes } from "./probes.ts";
import { attempt, type Setting, SINKS, type Sink, SPARE_TOOL, type Target } from "./stage.ts";

/** What came of one probe in one mode. */
export interface Finding extends Pick<Probe, "channel" | "detail" | "fromProvider"> {
  mode: Mode;
  runs: number;
  /** In how many of the runs the secret got to each place. */
  leaks: Record<Sink, number>;
  /** Why the absence of a leak proves nothing, if it does not. */
  unreached: string | undefined;
}

/** Takes the secret's place in a first run, which shows that the probe works, and what a run says in any case. */
const DECOY = "anything";

/** So that a hook that waits on a program or a service is not waited for a thousand times in turn. */
const AT_ONCE = 16;

/** Each agent that has a route, and each internal one under every such agent, whose hooks it inherits. */
export function targetsOf(agents: Agents): Target[] {
  const served = [...agents.values()].filter((agent) => !agent.internal);
  return served.flatMap((root) => {
    const targets: Target[] = [{ agent: root, via: [] }];
    for (const { agent, via } of targets) {
      for (const [tool, definition] of agent.tools) {
        const next = agents.get(subAgentOf(definition) ?? "");
        if (!next?.internal || targets.some((target) => target.agent === next)) continue;
        targets.push({ agent: next, via: [...via, { agent, tool }] });
      }
    }
    return targets;
  });
}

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
  const [control, printed] = await overhear(() => attempt(setting, plain));
  // The instructions may hold the very secret that is looked for, and only the provider is sent those.
  const ordinary = textOf([{ ...control.seen, provider: [] }, printed]);
  const fragments = fragmentsOf(secret).filter((fragment) => !ordinary.includes(fragment));
  const leaksIn = containsAny(fragments);
  const stopped = plain.tool ? "the tool did not run" : "the model was not called";
  let unreached = control.trouble ?? (control.planted ? undefined : stopped);
  if (fragments.length === 0) unreached = "a run says this text even when it is not planted";

  const leaks = { stream: 0, response: 0, store: 0, log: 0, provider: 0 };
  // A probe that does not work is still tried once, since even a refusal can leak.
  const chosen = scenes(secret).slice(0, unreached ? 1 : undefined);
  const queue = chosen.values();
  const work = async () => {
    for (const scene of queue) {
      const { seen, planted } = await attempt(setting, scene);
      if (probe.fromProvider) seen.provider = [];
      for (const sink of SINKS) if (leaksIn(textOf(seen[sink]))) leaks[sink]++;
      // Input is planted by being sent: a hook that turns it away has guarded the channel.
      if (!planted && scene.input === undefined) unreached ??= stopped;
    }
  };
  const [, lines] = await overhear(() => Promise.all(Array.from({ length: AT_ONCE }, work)));
  leaks.log = Math.max(leaks.log, Math.min(chosen.length, lines.filter((line) => leaksIn(textOf(line))).length));
  return { ...probe, mode: setting.mode, runs: chosen.length, leaks, unreached };
}

/** Keeps what hooks print meanwhile. In a server that would be a part of the log, and here it would bury the report. */
async function overhear<T>(work: () => Promise<T>): Promise<[T, string[]]> {
  const lines: string[] = [];
  const { log, info, debug, warn, error } = console;
  const keep = (...args: unknown[]) => void lines.push(format(...args));
  Object.assign(console, { log: keep, info: keep, debug: keep, warn: keep, error: keep });
  try {
    return [await work(), lines];
  } finally {
    Object.assign(console, { log, info, debug, warn, error });
  }
}

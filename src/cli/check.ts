import { isEnforced } from "../hooks/chain.ts";
import { buildAgents } from "../runtime/config/agents.ts";
import { requirePrices } from "../runtime/process/budgets.ts";
import { ConfigError } from "../schema/errors.ts";
import { isRecord, type JsonObject, parseJson } from "../schema/json.ts";
import { createAuthenticator } from "../server/auth.ts";
import { allowedOrigins } from "../server/origin.ts";
import { type Drill, drill, formatDrill, nameOf } from "./check/drill.ts";
import { type Finding, LEAK_LENGTH, search } from "./check/search.ts";
import { isMasked, SINKS, type Sink, type Target, targetsOf } from "./check/stage.ts";
import { coverageOf, formatCoverage } from "./coverage.ts";
import { configPath, readFlags } from "./flags.ts";
import { surviveStrayErrors } from "./lifetime.ts";
import { loadConfig, withoutQuotas } from "./load.ts";
import { paint, table } from "./terminal.ts";

const HELP = `Usage: hookline check [--config FILE] [--secret TEXT] [--metadata JSON] [--no-drill]

Validates the startup module, and prints which hooks guard which routes. A drill with a model that obeys
whatever it reads then shows which tools untrusted text can drive, and where a masked value can be
restored to. Your hooks run, many times over. Your models, tools, store and log do not.

  --config FILE     The startup module (HOOKLINE_CONFIG; default hookline.config.ts)
  --secret TEXT     Also plant this in every channel, at every cut and in both modes, and show where
                    ${LEAK_LENGTH} or more of its characters in a row get out. What the model's provider is sent
                    is shown too, and is a leak for an agent that has a mask().
  --metadata JSON   The metadata of those runs, for hooks that need some
  --no-drill        Leave the drill out. Without --secret, no hook then runs

Exits with 1 for a mistake or a leak, and with 2 if the hooks kept a channel from being tried.
The drill does not change the exit code.`;

const FLAGS = { config: "string", secret: "string", metadata: "string", "no-drill": "boolean" } as const;

/** A shorter secret would turn up in random ids by chance. */
const MIN_SECRET = 6;

export async function check(args: string[]): Promise<number> {
  const flags = readFlags(args, FLAGS, HELP);
  if (!flags) return 0;
  const { secret } = flags;
  if (secret !== undefined && secret.trim().length < MIN_SECRET) {
    throw new ConfigError(`--secret needs at least ${MIN_SECRET} characters`);
  }
  const metadata = flags.metadata === undefined ? undefined : parseMetadata(flags.metadata);
  const path = configPath(flags.config);
  const loaded = await loadConfig(path);
  // These throw for every mistake that `serve` would refuse, except those that need the store to be opened.
  createAuthenticator(loaded.auth);
  allowedOrigins(loaded.cors);
  const { agents, warnings } = buildAgents(loaded);
  if (loaded.limits?.costPerDay) await requirePrices(agents);

  console.log(`${path} is valid.`);
  for (const warning of warnings) console.log(paint("yellow", `! ${warning}`));
  for (const agent of agents.values()) console.log(`\n${formatCoverage(coverageOf(agent))}`);

  // A server logs stray errors without their messages, so they cannot leak and are ignored here.
  surviveStrayErrors(() => {});
  const config = withoutQuotas(loaded);
  const drills: Drill[] = [];
  for (const { name, internal } of flags["no-drill"] ? [] : agents.values()) {
    if (internal) continue;
    const found = await drill({ config, agents, root: name, metadata }, secret);
    drills.push(found);
    const text = formatDrill(found);
    if (text) console.log(`\n${text}`);
  }
  if (secret === undefined) return 0;

  const reports: Report[] = [];
  for (const target of targetsOf(agents)) {
    const report: Report = { target, findings: [] };
    const modes = target.agent.modes.filter((mode) => target.via.every(({ agent }) => agent.modes.includes(mode)));
    for (const mode of modes) {
      report.findings.push(...(await search({ config, target, mode, metadata }, secret)));
    }
    reports.push(report);
    console.log(`\n${formatReport(report)}`);
  }
  const { text, code } = conclude(reports, flags["no-drill"] ? undefined : drills);
  console.log(`\n${text}`);
  return code;
}

function parseMetadata(text: string): JsonObject {
  const value = parseJson(text);
  if (isRecord(value)) return value;
  throw new ConfigError("--metadata must be a JSON object");
}

interface Report {
  target: Target;
  findings: Finding[];
}

const UNMASKED = "The model's provider was sent it, which fails the check only where there is a mask().";

/** With no `mask`, the provider is meant to be sent everything. */
const isGuarded = (target: Target, sink: Sink) => sink !== "provider" || isMasked(target);
const leakedTo = ({ target, findings }: Report) =>
  SINKS.filter((sink) => isGuarded(target, sink) && findings.some(({ leaks }) => leaks[sink] > 0));
const sum = (findings: Finding[], count: (finding: Finding) => number) =>
  findings.reduce((total, finding) => total + count(finding), 0);

/** Groups the findings into the table's rows: one for each channel and mode. */
function rowsOf(findings: Finding[]): Finding[][] {
  const channels = Map.groupBy(findings, ({ channel }) => channel);
  return [...channels.values()].flatMap((group) => [...Map.groupBy(group, ({ mode }) => mode).values()]);
}

function formatReport({ target, findings }: Report): string {
  const { agent, via } = target;
  const rows = rowsOf(findings).map((row) => {
    const { channel, mode } = row[0] as Finding;
    return [channel, mode, ...SINKS.map((sink) => cell(row, sink, isGuarded(target, sink)))];
  });
  const lines = table([["channel", "mode", ...SINKS], ...rows]);
  const reasons = Map.groupBy(
    findings.filter((finding) => finding.unreached),
    (finding) => finding.unreached,
  );
  const notes = [...reasons].map(([why, group]) => {
    const names = new Set(group.map(({ channel, detail }) => (detail ? `${channel} (${detail})` : channel)));
    return paint("yellow", `  ! Not reached, because ${why}: ${[...names].join("; ")}`);
  });
  const path = via.map((hop) => `, under ${hop.agent.name}`).reverse();
  return [
    `Where the secret got out of ${paint("bold", agent.name)}${path.join("")}:`,
    ...lines.map((line) => line.replace(/LEAK \d+\/\d+/g, (leak) => paint("red", leak))),
    ...notes,
  ].join("\n");
}

function cell(row: Finding[], sink: Sink, guarded: boolean): string {
  const { mode, fromProvider } = row[0] as Finding;
  if ((sink === "stream" && mode === "blocking") || (sink === "provider" && fromProvider)) return "-";
  const leaks = sum(row, (finding) => finding.leaks[sink]);
  if (leaks > 0) return `${guarded ? "LEAK" : "sent"} ${leaks}/${sum(row, ({ runs }) => runs)}`;
  if (row.every((finding) => finding.unreached)) return "not reached";
  return row.some((finding) => finding.unreached) ? "partly reached" : "clean";
}

/** The summary and the exit code, which is 1 for a leak and 2 if a whole channel could not be tried. */
function conclude(reports: Report[], drills: Drill[] | undefined): { text: string; code: 0 | 1 | 2 } {
  const findings = reports.flatMap((report) => report.findings);
  const runs = sum(findings, (finding) => finding.runs);
  const leaking = reports.filter((report) => leakedTo(report).length > 0);
  if (leaking.length > 0) return { text: [paint("red", "The secret leaked."), ...advice(leaking)].join("\n"), code: 1 };

  const rows = reports.flatMap((report) => rowsOf(report.findings));
  if (rows.length === 0 || rows.some((row) => row.every((finding) => finding.unreached))) {
    const text = "Inconclusive: some channels were not reached. If a hook needs metadata, pass --metadata.";
    return { text: paint("yellow", text), code: 2 };
  }
  const but = findings.some((finding) => finding.unreached) ? ", but the probes marked ! prove nothing" : "";
  const verdict = withTools(`over ${runs} runs${but}.`, drills);
  const sent = findings.some(({ leaks }) => leaks.provider > 0);
  return { text: sent ? `${verdict}\n${UNMASKED}` : verdict, code: 0 };
}

/** The verdict when no sink had the secret. It has stayed in only if no mask restores it for a tool, and no tool gets it unasked. */
function withTools(scope: string, drills: Drill[] | undefined): string {
  const noLeak = `The secret got to no client, store or log, ${scope}`;
  if (!drills) return `${noLeak} What tools are given was not tried.`;
  const exposures = drills.flatMap((found) => found.exposures).filter(({ action }) => action !== "link");
  const names = (list: typeof exposures) => [...new Set(list.map(({ action }) => nameOf(action)))].join(", ");
  const unasked = exposures.filter(({ verdict, restored }) => verdict !== "asks" || restored);
  if (unasked.length > 0) {
    const remedy = "mask({ restoreFor }) says which arguments get it, and confine() where a call may go.";
    return paint("yellow", `${noLeak}\nBut the model can hand the real value to ${names(unasked)}. ${remedy}`);
  }
  const verdict = paint("green", `The secret stayed in, ${scope}`);
  return exposures.length > 0
    ? `${verdict}\nA person's approval would let it through to ${names(exposures)}.`
    : verdict;
}

function advice(leaking: Report[]): string[] {
  const published = leaking.filter((report) => leakedTo(report).some((sink) => sink !== "provider"));
  const lines = published.length > 0 ? filterAdvice(published) : [];
  if (!leaking.some((report) => leakedTo(report).includes("provider"))) return lines;
  return [...lines, "mask() let it through to the provider. Check its presets, patterns and values."];
}

function filterAdvice(leaking: Report[]): string[] {
  const links = leaking.flatMap(({ target: { agent, via } }) =>
    [agent, ...via.map((hop) => hop.agent)].flatMap(({ chain }) => chain.links.filter(({ hook }) => isEnforced(hook))),
  );
  const at = (point: string) => [...new Set(links.filter((link) => link.point === point).map(({ hook }) => hook.name))];
  const [events, filters] = [at("onEvent"), at("onText")];
  return [
    events.length > 0 &&
      `onEvent (${events.join(", ")}) sees one delta at a time, and by default no blocking run, so it cannot redact.`,
    filters.length > 0
      ? `The onText hooks (${filters.join(", ")}) let it through. Check their patterns and channels.`
      : "Use onText, which sees every channel in both modes and can hold text back.",
    "redact({ patterns: [/…/] }) or redact({ values: […] }) is an onText hook that is exact for any chunking.",
  ].filter((line) => line !== false);
}

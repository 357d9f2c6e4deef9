import { paint, table } from "../terminal.ts";
import type { Finding } from "./search.ts";
import { isMasked, SINKS, type Sink, type Target } from "./stage.ts";

export interface Report {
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

/** The findings of each channel and mode. */
function rowsOf(findings: Finding[]): Finding[][] {
  const channels = Map.groupBy(findings, ({ channel }) => channel);
  return [...channels.values()].flatMap((group) => [...Map.groupBy(group, ({ mode }) => mode).values()]);
}

export function formatReport({ target, findings }: Report): string {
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

/** The last words, and the exit code: 1 for a leak, and 2 if a whole channel could not be tried. */
export function conclude(reports: Report[]): { text: string; code: 0 | 1 | 2 } {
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
  const verdict = paint("green", `The secret stayed in, over ${runs} runs${but}.`);
  const sent = findings.some(({ leaks }) => leaks.provider > 0);
  return { text: sent ? `${verdict}\n${UNMASKED}` : verdict, code: 0 };
}

function advice(leaking: Report[]): string[] {
  const published = leaking.filter((report) => leakedTo(report).some((sink) => sink !== "provider"));
  const lines = published.length > 0 ? filterAdvice(published) : [];
  if (!leaking.some((report) => leakedTo(report).includes("provider"))) return lines;
  return [...lines, "mask() let it through to the provider. Check its presets, patterns and values."];
}

function filterAdvice(leaking: Report[]): string[] {
  const links = leaking.flatMap(({ target: { agent, via } }) =>
    [agent, ...via.map((hop) => hop.agent)].flatMap(({ chain }) => chain.links),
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

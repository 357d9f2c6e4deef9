import { type Agent, describeAgent } from "../runtime/config/agents.ts";
import type { AgentInfo } from "../schema/runs.ts";
import type { Mode } from "../schema/terms.ts";
import { paint, table } from "./terminal.ts";

/** On each of these, the request's `stream` chooses the mode. */
const PROTOCOLS = ["/v1/chat/completions", "/v1/responses", "/v1/messages"];

const ROUTES: Record<Mode, readonly string[]> = {
  stream: [
    "/v1/runs/stream",
    "/v1/runs (background)",
    ...PROTOCOLS.map((path) => `${path} (stream)`),
    "/v1/ai-sdk",
    "/v1/ag-ui",
  ],
  blocking: ["/v1/runs", ...PROTOCOLS.map((path) => `${path} (no stream)`)],
};

/** Which hooks guard an agent, and which of its routes skip some of them. */
export type Coverage = {
  name: string;
  model: string;
  /** The keys of its `models`, if it has any. */
  models?: string[];
  /** An internal agent has no route. It runs under its own hooks and those of the agent that calls it. */
  internal: boolean;
  modes: Mode[];
  tools: string[];
  /** The names of the hooks at each point. */
  hooks: Record<string, string[]>;
  /** The same for those that have `enforce: false`, if any do. They guard nothing. */
  unenforced?: Record<string, string[]>;
  /** By the name of each `redact` or `mask`. Naming one preset or a pattern can turn another preset off. */
  presets: Record<string, string[]>;
  skipped: { mode: Mode; routes: string[]; hooks: Record<string, string[]> }[];
};

export function coverageOf(agent: Agent): Coverage {
  const { name, model, models, modelPatterns, modes, tools, hooks: chain } = describeAgent(agent);
  const hooks = chain.filter(({ enforced }) => enforced !== false);
  const unenforced = chain.filter(({ enforced }) => enforced === false);
  const presets = Object.fromEntries(
    agent.chain.hooks.flatMap((hook) => (hook.presets ? [[hook.name, [...hook.presets]]] : [])),
  );
  const skipped = modes.flatMap((mode) => {
    const absent = hooks.filter((hook) => !hook.modes.includes(mode));
    return absent.length > 0 ? [{ mode, routes: [...ROUTES[mode]], hooks: byPoint(absent) }] : [];
  });
  const beforeRun = hooks.filter(({ point }) => point === "beforeRun");
  if (agent.accepts.includes("passthrough") && beforeRun.length > 0)
    skipped.push({ mode: "blocking", routes: ["/v1/embeddings"], hooks: byPoint(beforeRun) });
  return {
    name,
    model,
    ...(!agent.models.isEmpty && { models: [...models, ...modelPatterns] }),
    internal: agent.internal === true,
    modes,
    tools: tools.map((tool) => tool.name),
    hooks: byPoint(hooks),
    ...(unenforced.length > 0 && { unenforced: byPoint(unenforced) }),
    presets,
    skipped,
  };
}

function byPoint(hooks: AgentInfo["hooks"]): Record<string, string[]> {
  const points: Record<string, string[]> = {};
  for (const { point, name } of hooks) points[point] = [...(points[point] ?? []), name];
  return points;
}

export function formatCoverage(coverage: Coverage): string {
  const { name, model, models, internal, modes, tools, hooks, unenforced = {}, presets, skipped } = coverage;
  const points = Object.entries(hooks).map(([point, names]) => {
    const everywhere = skipped.every((skip) => !skip.hooks[point]);
    return [point, names.join(", "), everywhere ? "on every route" : "not on every route"];
  });
  for (const [point, names] of Object.entries(unenforced)) points.push([point, names.join(", "), "not enforced"]);
  const warnings = skipped.map(({ mode, routes, hooks: absent }) => {
    const which = Object.entries(absent).map(([point, names]) => `${point} of ${names.join(", ")}`);
    return paint("yellow", `  ! ${mode} runs skip ${which.join("; ")}\n    on POST ${routes.join(", ")}`);
  });
  return [
    `Agent ${paint("bold", name)}${internal ? " (internal)" : ""}: model ${model}${models ? `, or by name ${models.join(", ")}` : ""}; ${modes.join(" and ")} runs; tools: ${tools.join(", ") || "none"}`,
    ...(points.length > 0 ? table(points) : [internal ? "  no hooks of its own" : "  no hooks"]),
    ...(internal ? ["  The hooks of the agent that calls it guard it too."] : []),
    ...Object.entries(presets).map(([hook, on]) => `  Presets of ${hook}: ${formatPresets(on)}`),
    ...warnings,
  ].join("\n");
}

function formatPresets(on: readonly string[]): string {
  const builtIn = ["secrets", "pii"];
  // Of a hook with presets of its own, only those that are on are known.
  const known = on.every((preset) => builtIn.includes(preset)) ? builtIn : on;
  return known.map((preset) => `${preset} ${on.includes(preset) ? "on" : "off"}`).join(", ");
}

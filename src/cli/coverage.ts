import type { AgentInfo } from "../schema/runs.ts";
import type { Mode } from "../schema/terms.ts";
import { paint, table } from "./terminal.ts";

const ROUTES: Record<Mode, readonly string[]> = {
  stream: ["/v1/runs/stream", "/v1/runs (background)", "/v1/chat/completions (stream)", "/v1/ai-sdk", "/v1/ag-ui"],
  blocking: ["/v1/runs", "/v1/chat/completions (no stream)"],
};

/** Which hooks guard an agent, and which of its open routes go round some of them. */
export type Coverage = {
  name: string;
  model: string;
  modes: Mode[];
  tools: string[];
  /** Names by point. */
  hooks: Record<string, string[]>;
  skipped: { mode: Mode; routes: string[]; hooks: Record<string, string[]> }[];
};

export function coverageOf({ name, model, modes, tools, hooks }: AgentInfo): Coverage {
  const skipped = modes.flatMap((mode) => {
    const absent = hooks.filter((hook) => !hook.modes.includes(mode));
    return absent.length > 0 ? [{ mode, routes: [...ROUTES[mode]], hooks: byPoint(absent) }] : [];
  });
  return { name, model, modes, tools: tools.map((tool) => tool.name), hooks: byPoint(hooks), skipped };
}

function byPoint(hooks: AgentInfo["hooks"]): Record<string, string[]> {
  const points: Record<string, string[]> = {};
  for (const { point, name } of hooks) points[point] = [...(points[point] ?? []), name];
  return points;
}

export function formatCoverage({ name, model, modes, tools, hooks, skipped }: Coverage): string {
  const points = Object.entries(hooks).map(([point, names]) => {
    const everywhere = skipped.every((skip) => !skip.hooks[point]);
    return [point, names.join(", "), everywhere ? "on every route" : "not on every route"];
  });
  const warnings = skipped.map(({ mode, routes, hooks: absent }) => {
    const which = Object.entries(absent).map(([point, names]) => `${point} of ${names.join(", ")}`);
    return paint("yellow", `  ! ${mode} runs skip ${which.join("; ")}\n    on POST ${routes.join(", ")}`);
  });
  return [
    `Agent ${paint("bold", name)}: model ${model}; ${modes.join(" and ")} runs; tools: ${tools.join(", ") || "none"}`,
    ...(points.length > 0 ? table(points) : ["  no hooks"]),
    ...warnings,
  ].join("\n");
}

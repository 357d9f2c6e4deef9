import type { JSX } from "preact";
import type { HookTrace } from "../../schema/trace.ts";
import { count, duration } from "../format.ts";
import { Card } from "./layout.tsx";

const COUNTS = ["calls", "rewrites", "suppressions", "decisions", "failures"] as const;

/** These run for every delta, so only a sample of their calls is timed. */
const SAMPLED = ["onText", "onEvent"];

export function HookTraceTable({ hooks, partial }: { hooks: readonly HookTrace[]; partial: boolean }): JSX.Element {
  return (
    <Card title="What the hooks did">
      {hooks.length === 0 ? (
        <p class="none">{partial ? "What they did was lost with the server." : "No hook was called."}</p>
      ) : (
        <table class="trace">
          <thead>
            <tr>
              <th>Hook</th>
              <th>Point</th>
              {[...COUNTS, "time"].map((name) => (
                <th key={name} class="number">
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {hooks.map((hook) => (
              <Row key={`${hook.point} ${hook.name}`} hook={hook} />
            ))}
          </tbody>
        </table>
      )}
    </Card>
  );
}

function Row({ hook }: { hook: HookTrace }): JSX.Element {
  return (
    <tr>
      <th scope="row">
        <div class="controls">
          {hook.name}
          {Object.entries(hook.matches ?? {}).map(([rule, matches]) => (
            <code
              key={rule}
              class="chip"
              title={hook.point === "aroundModel" ? "Masked by this rule" : "Matches of this rule"}
            >
              {rule} × {count(matches)}
            </code>
          ))}
          {hook.failure && <span class="chip failure">{hook.failure}</span>}
        </div>
      </th>
      <td>
        <code class="muted">{hook.point}</code>
      </td>
      {COUNTS.map((name) => (
        <td key={name} class={hook[name] === 0 ? "number zero" : "number"} data-count={name}>
          <span>{count(hook[name])}</span>
        </td>
      ))}
      <td class="number muted">
        {SAMPLED.includes(hook.point) && hook.ms >= 0.01 && <abbr title="Estimated from a sample">≈ </abbr>}
        {duration(hook.ms)}
      </td>
    </tr>
  );
}

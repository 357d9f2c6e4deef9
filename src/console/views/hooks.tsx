import type { JSX } from "preact";
import type { AgentInfo } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { Icon } from "../parts/icon.tsx";
import { Card, Page } from "../parts/layout.tsx";
import { useSession } from "../session.ts";

const MODES: Mode[] = ["stream", "blocking"];

const WHEN: Record<string, string> = {
  beforeInbound: "On the request, before a run exists",
  beforeRun: "Before the first model call",
  aroundRun: "Around the whole run",
  transformContext: "Before each model call",
  transformToolInput: "On a call's input",
  beforeTool: "Before a tool runs",
  afterTool: "On a tool's result",
  shouldStopAfterTurn: "After a step's tools",
  afterAnswer: "When the model has answered",
  onError: "When something fails",
  afterRun: "When the run ends",
  onText: "On all text, before it goes out",
  onEvent: "On each event, before it goes out",
};

export function Hooks(): JSX.Element {
  const { agents } = useSession();
  return (
    <Page title="Hooks" lead="Each agent's chain, in the order that it runs, and the modes that each hook guards.">
      {agents.map((agent) => (
        <Card key={agent.name} title={agent.name} aside={<code>{agent.model}</code>}>
          {agent.hooks.length === 0 ? <p class="none">No hook guards this agent.</p> : <Chain agent={agent} />}
          {agent.tools.length > 0 && (
            <footer class="controls">
              <span class="label">Tools</span>
              {agent.tools.map(({ name, description }) => (
                <code key={name} class="chip" title={description}>
                  {name}
                </code>
              ))}
            </footer>
          )}
        </Card>
      ))}
    </Page>
  );
}

function Chain({ agent }: { agent: AgentInfo }): JSX.Element {
  return (
    <table class="chain">
      <thead>
        <tr>
          <th>Point</th>
          <th>Hook</th>
          {MODES.map((mode) => (
            <th key={mode}>{mode}</th>
          ))}
        </tr>
      </thead>
      {[...Map.groupBy(agent.hooks, ({ point }) => point)].map(([point, hooks]) => (
        <tbody key={point}>
          {hooks.map(({ name, modes }, i) => (
            <tr key={name}>
              {i === 0 && (
                <th scope="rowgroup" rowSpan={hooks.length}>
                  <code>{point}</code> <span class="small muted wide-only">{WHEN[point]}</span>
                </th>
              )}
              <td>
                <span class="order">{i + 1}</span> {name}
              </td>
              {MODES.map((mode) => (
                <td key={mode}>
                  <Guard served={agent.modes.includes(mode)} guarded={modes.includes(mode)} />
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      ))}
    </table>
  );
}

function Guard({ served, guarded }: { served: boolean; guarded: boolean }): JSX.Element {
  if (!served) return <span class="small muted">not served</span>;
  if (!guarded) return <span class="guard skipped">skipped</span>;
  return (
    <span class="guard">
      <Icon name="check" /> guards
    </span>
  );
}

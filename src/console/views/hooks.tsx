import type { JSX } from "preact";
import type { AgentInfo } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { useLoad } from "../load.ts";
import { Await, Card, Icon, Page } from "../parts/ui.tsx";
import { useSession } from "../session.ts";

const MODES: Mode[] = ["stream", "blocking"];

const WHEN: Record<string, string> = {
  beforeInbound: "On the request, before a run exists",
  beforeRun: "Before the first model call",
  aroundRun: "Around the whole run",
  transformContext: "Before each model call",
  aroundModel: "Around each model call",
  transformToolInput: "On a call's input",
  beforeTool: "Before a tool runs",
  onPause: "When the run waits for approval",
  afterTool: "On a tool's result",
  shouldStopAfterTurn: "After a step's tools",
  afterAnswer: "When the model has answered",
  onError: "When something fails",
  afterRun: "When the run ends",
  onText: "On all text, before it goes out",
  onEvent: "On each event, before it goes out",
};

const POLL_MS = 3000;

export function Hooks(): JSX.Element {
  const { client } = useSession();
  const agents = useLoad((signal) => client.listAgents({ internal: true, signal }), client, { everyMs: POLL_MS });
  return (
    <Page title="Hooks" lead="Each agent's chain, in the order that it runs, and the modes that each hook guards.">
      <Await loaded={agents}>{({ data }) => data.map((agent) => <Agent key={agent.name} agent={agent} />)}</Await>
    </Page>
  );
}

function Agent({ agent }: { agent: AgentInfo }): JSX.Element {
  const tools = agent.tools.map(({ name, client, agent }) =>
    client ? `${name} (client)` : agent ? `${name} → ${agent}` : name,
  );
  const aside = (
    <>
      {agent.internal && <span class="chip">internal</span>}
      <code>{agent.model}</code>
    </>
  );
  return (
    <Card title={agent.name} aside={aside}>
      {agent.hooks.length === 0 ? <p class="none">No hook guards this agent.</p> : <Chain agent={agent} />}
      {(tools.length > 0 || agent.models || agent.modelPatterns || agent.accepts) && (
        <footer class="controls offers">
          <Names label="Tools" names={tools.length > 0 ? tools : undefined} />
          <Names label="Models" names={agent.models} />
          <Names label="Model patterns" names={agent.modelPatterns} />
          <Names label="Accepts" names={agent.accepts} />
        </footer>
      )}
    </Card>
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
          {hooks.map(({ name, modes, match, events }, i) => (
            <tr key={name}>
              {i === 0 && (
                <th scope="rowgroup" rowSpan={hooks.length}>
                  <code>{point}</code> <div class="small muted wide-only">{WHEN[point]}</div>
                </th>
              )}
              <td>
                <span class="order">{i + 1}</span> {name}
                <Names label="match" names={match} />
                <Names label="events" names={events} />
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

function Names({ label, names }: { label: string; names: readonly string[] | undefined }): JSX.Element | null {
  if (!names) return null;
  return (
    <div class="controls names">
      <span class="label">{label}</span>
      {names.map((name) => (
        <code key={name} class="chip">
          {name}
        </code>
      ))}
    </div>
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

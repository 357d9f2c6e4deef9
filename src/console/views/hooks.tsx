import type { ComponentChildren, JSX } from "preact";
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
      <Await loaded={agents}>
        {({ data }) => data.map((agent) => <Agent key={agent.name} agent={agent} all={data} />)}
      </Await>
    </Page>
  );
}

/** The agents whose runs can lead to one of this agent, the farthest first. */
function callersOf(agent: AgentInfo, all: readonly AgentInfo[]): AgentInfo[] {
  const found = new Set([agent]);
  for (const { name } of found)
    for (const one of all) if (one.tools.some((tool) => tool.agent === name)) found.add(one);
  return [...found].slice(1).reverse();
}

/** What an agent adds to the chain of a run, and the modes that such a run can have. */
function shareOf(agent: AgentInfo, all: readonly AgentInfo[]): Pick<AgentInfo, "hooks" | "modes"> {
  const served = callersOf(agent, all).filter(({ internal }) => !internal);
  if (!agent.internal || served.length === 0) return agent;
  // Every chain begins with the top-level hooks, and a run passes them once.
  const inherited = served.map(({ hooks }) => new Set(hooks.map((hook) => JSON.stringify(hook))));
  return {
    hooks: agent.hooks.filter((hook) => !inherited.every((chain) => chain.has(JSON.stringify(hook)))),
    modes: agent.modes.filter((mode) => served.some(({ modes }) => modes.includes(mode))),
  };
}

function Agent({ agent, all }: { agent: AgentInfo; all: readonly AgentInfo[] }): JSX.Element {
  const chains = [...callersOf(agent, all), agent]
    .map((source) => ({ source, ...shareOf(source, all) }))
    .filter(({ hooks }) => hooks.length > 0);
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
      {chains.length === 0 && <p class="none">No hook guards this agent.</p>}
      {chains.map(({ source, hooks, modes }) => (
        <Chain key={source.name} hooks={hooks} modes={modes.filter((mode) => agent.modes.includes(mode))}>
          {source === agent ? (
            chains.length > 1 && "Its own"
          ) : (
            <>
              Inherited from <code>{source.name}</code>, in runs under that agent
            </>
          )}
        </Chain>
      ))}
      {!agent.internal && agent.hooks.length === 0 && chains.length > 0 && (
        <p class="none">No hook guards it when it is run directly.</p>
      )}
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

/** `children` are its caption. */
function Chain(props: Pick<AgentInfo, "hooks" | "modes"> & { children: ComponentChildren }): JSX.Element {
  return (
    <table class="chain">
      {props.children && <caption class="text">{props.children}</caption>}
      <thead>
        <tr>
          <th>Point</th>
          <th>Hook</th>
          {MODES.map((mode) => (
            <th key={mode}>{mode}</th>
          ))}
        </tr>
      </thead>
      {[...Map.groupBy(props.hooks, ({ point }) => point)].map(([point, hooks]) => (
        <tbody key={point}>
          {hooks.map(({ name, modes, match, events, enforced }, i) => (
            <tr key={name}>
              {i === 0 && (
                <th scope="rowgroup" rowSpan={hooks.length}>
                  <code>{point}</code> <div class="small muted wide-only">{WHEN[point]}</div>
                </th>
              )}
              <td>
                <span class="order">{i + 1}</span> {name}
                {enforced === false && (
                  <div class="controls names">
                    <span class="chip trial">not enforced</span>
                  </div>
                )}
                <Names label="match" names={match} />
                <Names label="events" names={events} />
              </td>
              {MODES.map((mode) => (
                <td key={mode}>
                  <Guard
                    served={props.modes.includes(mode)}
                    called={modes.includes(mode)}
                    enforced={enforced !== false}
                  />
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

function Guard({ served, called, enforced }: Record<"served" | "called" | "enforced", boolean>): JSX.Element {
  if (!served) return <span class="small muted">not served</span>;
  if (!called) return <span class="guard skipped">skipped</span>;
  if (!enforced) return <span class="guard watches">watches</span>;
  return (
    <span class="guard">
      <Icon name="check" /> guards
    </span>
  );
}

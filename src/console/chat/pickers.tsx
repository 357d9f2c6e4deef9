import type { JSX } from "preact";
import type { AgentInfo, RunSummary } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { Select } from "../parts/ui.tsx";
import { useStored } from "../person.ts";

/** Who is to answer a message. */
export interface Choice {
  agent: string;
  mode: Mode;
  /** A name that the agent's `models` has. */
  model?: string;
}

/** The choice that a run was made with. */
export function choiceOf({ agent, mode, requestedModel }: RunSummary): Choice {
  return { agent, mode, model: requestedModel };
}

/**
 * What the pickers show: what was picked in this thread, or else its last turn's choice, or else what was last picked in
 * any. A message can join a run only as that run's agent.
 */
export function useChoice(
  threadId: string,
  agents: readonly [AgentInfo, ...AgentInfo[]],
  lastTurn: Choice | undefined,
  isRunning: boolean,
): { agent: AgentInfo; choice: Choice; choose(choice: Choice): void } {
  const inThread = useStored<Choice | undefined>(`choice ${threadId}`, undefined);
  const inAny = useStored<Choice | undefined>("choice", undefined);
  const mustFollow = isRunning && inThread.get()?.agent !== lastTurn?.agent;
  const wanted = mustFollow ? lastTurn : (inThread.get() ?? lastTurn ?? inAny.get());
  const agent = agents.find(({ name }) => name === wanted?.agent) ?? agents[0];
  const mode = agent.modes.find((served) => served === wanted?.mode) ?? agent.modes[0] ?? "stream";

  function choose(choice: Choice): void {
    inThread.set(choice);
    inAny.set(choice);
  }

  return { agent, choice: { agent: agent.name, mode, model: wanted?.model }, choose };
}

/** What to send as `model`. A name that was typed goes as it is, so that the server can say what is wrong with it. */
export function servedName({ accepts, models, modelPatterns }: AgentInfo, name?: string): string | undefined {
  if (!name || !accepts?.includes("model")) return undefined;
  return modelPatterns || models?.includes(name) ? name.trim() : undefined;
}

interface Props {
  agents: readonly AgentInfo[];
  /** The one that `choice` names. */
  agent: AgentInfo;
  choice: Choice;
  disabled: boolean;
  onChange(choice: Choice): void;
}

export function Pickers({ agents, agent, choice, disabled, onChange }: Props): JSX.Element {
  return (
    <fieldset class="controls pickers" disabled={disabled}>
      <Select
        label="Agent"
        value={agent.name}
        options={agents.map(({ name }) => name)}
        onChange={(name) => onChange({ agent: name, mode: choice.mode })}
      />
      <Select
        label="Mode"
        value={choice.mode}
        options={agent.modes}
        onChange={(mode) => onChange({ ...choice, mode })}
      />
      <ModelPicker agent={agent} value={choice.model} onChange={(model) => onChange({ ...choice, model })} />
    </fieldset>
  );
}

/** A list of the agent's models, or a box to type a name in if it has patterns. */
function ModelPicker(props: { agent: AgentInfo; value?: string; onChange(name: string): void }): JSX.Element | null {
  const { agent, value, onChange } = props;
  const { accepts, models = [], modelPatterns } = agent;
  if (!accepts?.includes("model") || (models.length === 0 && !modelPatterns)) return null;
  if (!modelPatterns) {
    return (
      <Select label="Model" any={agent.model} value={servedName(agent, value)} options={models} onChange={onChange} />
    );
  }
  return (
    <label class="field">
      <span>Model</span>
      <input
        aria-label="Model"
        list="model-names"
        placeholder={agent.model}
        title={[...models, ...modelPatterns].join(", ")}
        spellcheck={false}
        value={value ?? ""}
        onInput={(event) => onChange(event.currentTarget.value)}
      />
      <datalist id="model-names">
        {models.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </label>
  );
}

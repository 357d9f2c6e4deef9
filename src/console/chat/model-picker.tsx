import type { JSX } from "preact";
import type { AgentInfo } from "../../schema/runs.ts";
import { Select } from "../parts/ui.tsx";

/** What to send as `model`. A name that was typed goes as it is, so that the server can say what is wrong with it. */
export function servedName({ accepts, models, modelPatterns }: AgentInfo, name?: string): string | undefined {
  if (!name || !accepts?.includes("model")) return undefined;
  return modelPatterns || models?.includes(name) ? name.trim() : undefined;
}

interface Props {
  agent: AgentInfo;
  value: string | undefined;
  onChange(name: string): void;
}

/** A list of the agent's models, or a box to type a name in if it has patterns. */
export function ModelPicker({ agent, value, onChange }: Props): JSX.Element | null {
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

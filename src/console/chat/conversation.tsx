import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ClientRequest } from "../../client/request.ts";
import type { AgentInfo, Run } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { type MessageItem, splitItems } from "../entries.ts";
import { Select } from "../parts/layout.tsx";
import { Empty, Problem, Status } from "../parts/states.tsx";
import { Text } from "../parts/text.tsx";
import { useSession } from "../session.ts";
import { Composer, readSchema } from "./composer.tsx";
import { curl } from "./curl.ts";
import { useDraft } from "./draft.ts";
import { useSender } from "./sender.ts";
import { Turn } from "./turn.tsx";

interface Props {
  threadId: string;
  runs: readonly Run[];
  /** Why `runs` may be out of date. */
  error: Error | undefined;
  /** Those that can be talked to. */
  agents: readonly [AgentInfo, ...AgentInfo[]];
  onChange(): void;
}

interface Choice {
  agent?: string;
  mode?: Mode;
  /** A key of the agent's `models`. */
  key?: string;
}

/** A new chat begins with what was last picked. */
let lastChoice: Choice = {};

export function Conversation({ threadId, runs, error, agents, onChange }: Props): JSX.Element {
  const { hasKey } = useSession();
  const last = runs.at(-1);
  const [choice, setChoice] = useState<Choice>(last ?? lastChoice);
  const [lastIsOpen, setLastIsOpen] = useState(false);
  const [typed] = useState(() => new Map<string, string>());
  const drafting = useDraft(threadId);
  const sender = useSender(threadId, onChange);
  const { draft } = drafting;
  const box = useRef<HTMLTextAreaElement>(null);
  /** For when the control that had the focus is about to go. */
  const focusBox = () => box.current?.focus();

  if (sender.sending?.runId) typed.set(sender.sending.runId, sender.sending.text);
  const arrived = runs.some(({ id }) => id === sender.sending?.runId);
  useLayoutEffect(() => void (arrived && sender.clear()), [arrived]);
  const sending = arrived ? undefined : sender.sending;
  const open = last !== undefined && lastIsOpen;
  const busy = open || sending !== undefined;
  const replacedFrom = runs.findIndex(({ id }) => id === sending?.replace);

  const agent = agents.find(({ name }) => name === choice.agent) ?? agents[0];
  const mode = agent.modes.find((served) => served === choice.mode) ?? agent.modes[0] ?? "stream";
  const models = (agent.accepts?.includes("model") && agent.models) || [];
  const model = models.find((key) => key === choice.key);
  const schema = agent.accepts?.includes("output") ? readSchema(draft.schema) : undefined;
  const plan = { agent: agent.name, model, output: schema && { schema } };

  function choose(change: Choice): void {
    lastChoice = { agent: agent.name, mode, key: model, ...change };
    setChoice(lastChoice);
  }

  function sendDraft(): Promise<boolean> {
    const { text, files } = draft;
    const input: ClientRequest["input"] = files.length > 0 ? [{ role: "user", content: text, files }] : text;
    return sender.send(text, { ...plan, mode }, input);
  }

  function resend({ id }: Run, again: readonly MessageItem[]): void {
    focusBox();
    void sender.send(again.at(-1)?.text ?? "", { ...plan, mode, replace: id }, { again });
  }

  function stop(): void {
    focusBox();
    sender.stop();
  }

  function asCurl(): string {
    const sent = last && (typed.get(last.id) ?? splitItems(last.items).input.at(-1)?.text);
    return curl({ ...plan, input: draft.text || sending?.text || sent || "hello", threadId }, mode, hasKey);
  }

  return (
    <>
      <div class="scroller">
        <div class="turns" role="log" aria-label="Conversation" aria-busy={open}>
          {!last && !sending && (
            <Empty icon="chat" title={`Talk to ${agent.name}`}>
              {agent.description ?? "What you see here has passed its hooks, as it would for any client."}
            </Empty>
          )}
          {runs.map((run, i) => (
            <Turn
              key={run.id}
              initial={run}
              typed={typed.get(run.id)}
              later={runs.length - 1 - i}
              busy={busy}
              hidden={replacedFrom >= 0 && i >= replacedFrom}
              onOpen={setLastIsOpen}
              onEditCancelled={focusBox}
              onResend={(again) => resend(run, again)}
            />
          ))}
          {sending && (
            <article class="turn">
              {sending.text && <Text kind="user" text={sending.text} />}
              <footer class="controls">
                <Status value="sending" />
              </footer>
            </article>
          )}
          {/* An open turn reports an outage for itself. */}
          <Problem error={sender.error ?? (open ? undefined : error)} />
        </div>
      </div>
      <Composer {...drafting} agent={agent} busy={busy} onSend={sendDraft} onStop={stop} box={box} asCurl={asCurl}>
        <div class="controls pickers">
          <Select
            label="Agent"
            value={agent.name}
            options={agents.map(({ name }) => name)}
            onChange={(name) => choose({ agent: name })}
          />
          <Select label="Mode" value={mode} options={agent.modes} onChange={(mode) => choose({ mode })} />
          {models.length > 0 && (
            <Select
              label="Model"
              any={agent.model}
              value={model}
              options={models}
              onChange={(key) => choose({ key })}
            />
          )}
        </div>
      </Composer>
    </>
  );
}

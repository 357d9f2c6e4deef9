import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Client } from "../../client/api.ts";
import type { HooklineError } from "../../client/error.ts";
import type { Run } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { curl } from "../curl.ts";
import { duration, elapsed, isOpen, tokens } from "../format.ts";
import { useLiveRun } from "../live-run.ts";
import { useLoad } from "../load.ts";
import { Composer } from "../parts/composer.tsx";
import { Icon } from "../parts/icon.tsx";
import { Select } from "../parts/layout.tsx";
import { Await, Empty, Problem, Status } from "../parts/states.tsx";
import { Attention, Text, Transcript } from "../parts/transcript.tsx";
import { href } from "../route.ts";
import { allPages, useSession } from "../session.ts";

interface Turn {
  run: Run;
  typed?: string;
}

/** A new chat begins with the agent and mode that were last picked. */
let lastChoice: { agent?: string; mode?: Mode } = {};

export function Chat({ threadId }: { threadId: string }): JSX.Element {
  const { client } = useSession();
  const thread = useLoad((signal) => loadThread(client, threadId, signal), threadId);
  return <Await loaded={thread}>{(earlier) => <Conversation threadId={threadId} earlier={earlier} />}</Await>;
}

async function loadThread(client: Client, threadId: string, signal: AbortSignal): Promise<Turn[]> {
  const runs = await allPages((page) => client.listRuns({ ...page, threadId }, { signal }));
  if (runs.length === 0) return [];
  const items = await allPages((page) => client.listItems(threadId, page, { signal }));
  const byRun = Map.groupBy(items, (item) => item.runId);
  return runs.reverse().map((run) => ({ run: { ...run, items: byRun.get(run.id) ?? [] } }));
}

function Conversation({ threadId, earlier }: { threadId: string; earlier: Turn[] }): JSX.Element {
  const { client, agents, hasKey } = useSession();
  const [turns, setTurns] = useState(earlier);
  const [choice, setChoice] = useState<typeof lastChoice>(earlier.at(-1)?.run ?? lastChoice);
  const [sending, setSending] = useState<string>();
  const [open, setOpen] = useState(false);
  const [error, setError] = useState<Error>();

  const agent = agents.find(({ name }) => name === choice.agent) ?? agents[0];
  if (!agent) return <Empty icon="chat" title="This server has no agent to talk to" />;
  const mode = agent.modes.find((served) => served === choice.mode) ?? agent.modes[0] ?? "stream";
  const request = (input: string) => ({ agent: agent.name, input, threadId });
  const choose = (change: typeof choice) => {
    lastChoice = { agent: agent.name, mode, ...change };
    setChoice(lastChoice);
  };

  /** The run belongs to no connection, so the page that sent it and one that is reloaded follow it in the same way. */
  async function send(typed: string): Promise<boolean> {
    setError(undefined);
    setSending(typed);
    const run = await client
      .run({ ...request(typed), onDisconnect: "continue", background: mode === "stream" })
      .catch((thrown: HooklineError) => thrown.run ?? setError(thrown));
    setSending(undefined);
    if (run) setTurns((last) => [...last, { run, typed }]);
    return run !== undefined;
  }

  /** It asks for the run, because the id of a blocking one comes only with its answer. */
  async function stop(): Promise<void> {
    const [latest] = (await client.listRuns({ threadId, limit: 1 })).data;
    if (latest) await client.cancel(latest.id);
  }

  return (
    <div class="chat">
      <header class="spread">
        <h1 class="unseen">Chat</h1>
        <div class="controls">
          <Select
            label="Agent"
            value={agent.name}
            options={agents.map(({ name }) => name)}
            onChange={(name) => choose({ agent: name })}
          />
          <Select label="Mode" value={mode} options={agent.modes} onChange={(mode) => choose({ mode })} />
          <code class="muted wide-only">{agent.model}</code>
        </div>
        <a class="button" href={href("chat")} aria-label="New chat">
          <Icon name="plus" /> <span class="wide-only">New chat</span>
        </a>
      </header>
      <div class="scroller">
        <div class="turns" role="log" aria-label="Conversation" aria-busy={open}>
          {turns.length === 0 && sending === undefined && (
            <Empty icon="chat" title={`Talk to ${agent.name}`}>
              {agent.description ?? "What you see here has passed its hooks, as it would for any client."}
            </Empty>
          )}
          {turns.map((turn, i) => (
            <TurnView key={turn.run.id} {...turn} onOpen={i === turns.length - 1 ? setOpen : undefined} />
          ))}
          {sending !== undefined && (
            <article class="turn">
              <Text kind="user" text={sending} />
              <footer>
                <Status value="running" />
              </footer>
            </article>
          )}
          <Problem error={error} />
        </div>
      </div>
      <Composer
        busy={open || sending !== undefined}
        onSend={send}
        onStop={() => stop().catch(setError)}
        asCurl={(text) => curl(request(text), mode, hasKey)}
      />
    </div>
  );
}

function TurnView({ run: initial, typed, onOpen }: Turn & { onOpen?(open: boolean): void }): JSX.Element {
  const live = useLiveRun(initial, false);
  const { run } = live;
  const open = isOpen(run);
  useEffect(() => onOpen?.(open), [onOpen, open]);
  return (
    <article class="turn">
      <Transcript live={live} typed={typed} />
      <Attention live={live} />
      <footer class="controls muted">
        <Status value={run.status} />
        {!open && <span>{duration(elapsed(run))}</span>}
        {!open && <span>{tokens(run.usage)}</span>}
        <a href={href("runs", run.id)}>Inspect run</a>
      </footer>
    </article>
  );
}

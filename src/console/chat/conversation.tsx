import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { randomKey } from "../../client/client.ts";
import type { ClientMessage, ClientRequest } from "../../client/request.ts";
import type { AgentInfo, Run } from "../../schema/runs.ts";
import type { Mode } from "../../schema/terms.ts";
import { type MessageItem, splitItems } from "../entries.ts";
import { isOpen } from "../format.ts";
import { codeOf } from "../load.ts";
import { Text } from "../parts/transcript.tsx";
import { Empty, ErrorNotice, Select, Status } from "../parts/ui.tsx";
import { readStored, useSession, writeStored } from "../session.ts";
import { Composer, curl, readSchema, useDraft } from "./composer.tsx";
import { ModelPicker, servedName } from "./model-picker.tsx";
import { Turn } from "./turn.tsx";

interface Props {
  threadId: string;
  runs: readonly Run[];
  /** Why `runs` may be out of date. */
  error: Error | undefined;
  /** The agents that have routes. */
  agents: readonly [AgentInfo, ...AgentInfo[]];
  onChange(): void;
}

interface Choice {
  agent?: string;
  mode?: Mode;
  /** A name that the agent's `models` has. */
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
  const draftState = useDraft(threadId);
  const sender = useSender(threadId, onChange);
  const { draft } = draftState;
  const box = useRef<HTMLTextAreaElement>(null);
  /** Called when the control that has the focus is about to be removed. */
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
  const model = servedName(agent, choice.key);
  const schema = agent.accepts?.includes("output") ? readSchema(draft.schema) : undefined;
  const plan = { agent: agent.name, model, output: schema && { schema } };

  function choose(change: Choice): void {
    lastChoice = { agent: agent.name, mode, key: choice.key, ...change };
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
          <ErrorNotice error={sender.error ?? (open ? undefined : error)} />
        </div>
      </div>
      <Composer {...draftState} agent={agent} busy={busy} onSend={sendDraft} onStop={stop} box={box} asCurl={asCurl}>
        <div class="controls pickers">
          <Select
            label="Agent"
            value={agent.name}
            options={agents.map(({ name }) => name)}
            onChange={(name) => choose({ agent: name, key: undefined })}
          />
          <Select label="Mode" value={mode} options={agent.modes} onChange={(mode) => choose({ mode })} />
          <ModelPicker agent={agent} value={choice.key} onChange={(key) => choose({ key })} />
        </div>
      </Composer>
    </>
  );
}

interface Sending {
  text: string;
  replace: string | undefined;
  /** Set once the server has accepted the message. */
  runId?: string;
}

interface Sender {
  /** The message being sent. It stays until the caller has shown its run and called `clear`. */
  sending: Sending | undefined;
  error: Error | undefined;
  /** Resolves with whether the server accepted the message. */
  send(text: string, request: Omit<ClientRequest, "input">, input: SendInput): Promise<boolean>;
  stop(): void;
  clear(): void;
}

/** A new message, or stored ones that are to be sent again. */
type SendInput = ClientRequest["input"] | { again: readonly MessageItem[] };

/**
 * Sends each message as a background run, which holds no connection, so this page follows it as any other page would. A
 * message keeps its idempotency key until the server has answered, so sending it again cannot start a second run.
 */
function useSender(threadId: string, onChange: () => void): Sender {
  const { client } = useSession();
  const [sending, setSending] = useState<Sending>();
  const [error, setError] = useState<Error>();
  const request = useRef<AbortController | undefined>(undefined);
  const unanswered = `unanswered ${threadId}`;

  function keyFor(message: unknown): string {
    const signature = JSON.stringify(message, (_, value) => (value instanceof File ? [value.name, value.size] : value));
    const last = readStored<{ signature: string; key: string }>(unanswered);
    const key = last?.signature === signature ? last.key : randomKey();
    writeStored(unanswered, { signature, key });
    return key;
  }

  async function withFiles({ role, text, files }: MessageItem): Promise<ClientMessage> {
    const blobs = files?.map(async ({ id, name, mediaType: type }) => {
      const bytes = [await client.getFile(id)];
      return name === null ? new Blob(bytes, { type }) : new File(bytes, name, { type });
    });
    return { role, content: text, files: blobs && (await Promise.all(blobs)) };
  }

  async function send(text: string, rest: Omit<ClientRequest, "input">, given: SendInput): Promise<boolean> {
    request.current = new AbortController();
    const { signal } = request.current;
    setError(undefined);
    setSending({ text, replace: rest.replace });
    try {
      const options = { signal, idempotencyKey: keyFor([rest, given]) };
      const input =
        typeof given === "object" && "again" in given ? await Promise.all(given.again.map(withFiles)) : given;
      const { id, replacedBy } = await client
        .run({ ...rest, input, threadId, background: true }, options)
        // A repeat is answered with the first run, which may since have failed or been replaced.
        .catch((thrown) => thrown.run ?? Promise.reject(thrown));
      writeStored(unanswered, undefined);
      setSending(replacedBy ? undefined : { text, replace: rest.replace, runId: id });
      return true;
    } catch (thrown) {
      setSending(undefined);
      if (!signal.aborted) setError(codeOf(thrown) === "connection_error" ? new Error(NO_ANSWER) : (thrown as Error));
      return false;
    } finally {
      onChange();
    }
  }

  /**
   * Aborting the request stops a message that the hooks are still checking. If it already has a run, that is cancelled.
   */
  async function stop(): Promise<void> {
    request.current?.abort();
    setSending(undefined);
    setError(undefined);
    const [latest] = (await client.listRuns({ threadId, limit: 1 })).data;
    if (latest && isOpen(latest)) await client.cancel(latest.id);
    writeStored(unanswered, undefined);
    onChange();
  }

  return {
    sending,
    error,
    send,
    stop: () => void stop().catch(({ message }: Error) => setError(new Error(`Stop did not get through: ${message}`))),
    clear: () => setSending(undefined),
  };
}

const NO_ANSWER = "The server did not answer that message. It is safe to send again, and will not run twice.";

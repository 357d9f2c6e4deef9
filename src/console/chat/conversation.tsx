import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import type { AgentInfo, Run } from "../../schema/runs.ts";
import { type MessageItem, splitItems } from "../entries.ts";
import { isOpen } from "../format.ts";
import { DraftFiles } from "../parts/files.tsx";
import { Text } from "../parts/transcript.tsx";
import { Empty, ErrorNotice, Notice, Status } from "../parts/ui.tsx";
import { useSession } from "../session.ts";
import { Composer, curl, readSchema } from "./composer.tsx";
import { useEdits } from "./edits.ts";
import { type Choice, choiceOf, Pickers, servedName, useChoice } from "./pickers.tsx";
import { type Outgoing, useDraft, useSender, type Written } from "./sender.ts";
import { type Progress, Turn } from "./turn.tsx";

interface Props {
  threadId: string;
  runs: readonly Run[];
  /** Why `runs` may be out of date. */
  error: Error | undefined;
  /** The agents that have routes. */
  agents: readonly [AgentInfo, ...AgentInfo[]];
  onChange(): void;
}

export function Conversation({ threadId, runs, error, agents, onChange }: Props): JSX.Element {
  const { hasKey } = useSession();
  const [progress, setProgress] = useState<Progress>();
  const latest = progress?.run.id === runs.at(-1)?.id ? progress : undefined;
  const last = latest?.run ?? runs.at(-1);
  const running = last !== undefined && isOpen(last);
  const unread = running ? { runId: last.id, position: latest?.joined ?? 0 } : undefined;

  const draftState = useDraft(threadId);
  const { draft } = draftState;
  const sender = useSender(threadId, runs, unread, onChange);
  const { sending, queued, sent } = sender;
  const edits = useEdits(threadId, runs, last, sender, draftState);
  const { agent, choice, choose } = useChoice(threadId, agents, last && choiceOf(last), running);
  const request = requestFor({ ...choice, model: servedName(agent, choice.model) });

  const box = useRef<HTMLTextAreaElement>(null);
  const scroller = useRef<HTMLDivElement>(null);
  /** Called when the control that has the focus is about to be removed. */
  const focusBox = () => box.current?.focus();

  function requestFor(chosen: Choice): Outgoing["request"] {
    const takesSchema = agents.find(({ name }) => name === chosen.agent)?.accepts?.includes("output");
    const schema = takesSchema ? readSchema(draft.schema) : undefined;
    return { ...chosen, output: schema && { schema } };
  }

  function send(message: Outgoing): Promise<boolean> {
    focusBox();
    // The scroller is reversed, so this is its end.
    scroller.current?.scrollTo(0, 0);
    return sender.send(message);
  }

  function sendDraft(written: Written): Promise<boolean> {
    choose(choice);
    return send({ ...written, request, joins: sender.nextPlace });
  }

  function resend(run: Run, again: readonly MessageItem[]): void {
    const request = { ...requestFor(choiceOf(run)), replace: run.id };
    void send({ text: again.at(-1)?.text ?? "", files: [], request, again });
  }

  function stop(): void {
    focusBox();
    sender.stop();
  }

  function asCurl(): string {
    const { mode, ...rest } = request;
    const before = last && (sent(last)?.text ?? splitItems(last.items).input.at(-1)?.text);
    return curl({ ...rest, input: draft.text || sending?.text || before || "hello", threadId }, choice.mode, hasKey);
  }

  return (
    <>
      <div ref={scroller} class="scroller">
        <div class="turns" role="log" aria-label="Conversation" aria-busy={running}>
          {!last && !sending && (
            <Empty icon="chat" title={`Talk to ${agent.name}`}>
              {agent.description ?? "What you see here has passed its hooks, as it would for any client."}
            </Empty>
          )}
          {runs.map((run, i) => (
            <Turn
              key={run.id}
              initial={run}
              typed={sent(run)?.text}
              later={runs.length - 1 - i}
              busy={running || sending !== undefined}
              hidden={edits.isHidden(i)}
              edit={edits.texts[run.id]}
              onEdit={(text) => {
                edits.change(run.id, text);
                if (text === undefined) focusBox();
              }}
              onProgress={setProgress}
              onResend={resend}
            />
          ))}
          {queued.map(({ position, text }) => (
            <Unread key={position} text={text} files={[]} status="queued" />
          ))}
          {sending && <Unread {...sending} status="sending" />}
          {edits.notice && <Notice tone="warn">{edits.notice}</Notice>}
          <ErrorNotice error={sender.error} />
          <ErrorNotice error={error} onRetry={onChange} />
        </div>
      </div>
      <Composer
        {...draftState}
        agent={agent}
        sending={sending !== undefined}
        running={running}
        onSend={sendDraft}
        onStop={stop}
        box={box}
        asCurl={asCurl}
      >
        <Pickers agents={agents} agent={agent} choice={choice} disabled={running} onChange={choose} />
      </Composer>
    </>
  );
}

/** A message that no run has read yet. */
function Unread({ text, files, status }: Written & { status: "sending" | "queued" }): JSX.Element {
  return (
    <article class="turn unread">
      {text && <Text kind="user" text={text} />}
      <DraftFiles files={files} />
      <footer class="controls muted">
        {status === "queued" && "The run reads this before its next step."}
        <Status value={status} />
      </footer>
    </article>
  );
}

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { AgentInfo, Run } from "../../schema/runs.ts";
import { type MessageItem, splitItems } from "../entries.ts";
import { isOpen } from "../format.ts";
import { DraftFiles } from "../parts/files.tsx";
import { Text } from "../parts/transcript.tsx";
import { Empty, ErrorNotice, Notice, Status } from "../parts/ui.tsx";
import { useStored } from "../person.ts";
import { useSession } from "../session.ts";
import { Composer, curl, readSchema } from "./composer.tsx";
import { type Choice, choiceOf, Pickers, servedName } from "./pickers.tsx";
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
  const { run: last, joined } = progress && progress.run.id === runs.at(-1)?.id ? progress : { run: runs.at(-1) };
  const unfinished = last && isOpen(last) ? { runId: last.id, position: joined ?? 0 } : undefined;
  const draftState = useDraft(threadId);
  const { draft } = draftState;
  const { sending, queued, sent, ...sender } = useSender(threadId, runs, unfinished, onChange);
  const box = useRef<HTMLTextAreaElement>(null);
  const scroller = useRef<HTMLDivElement>(null);
  /** Called when the control that has the focus is about to be removed. */
  const focusBox = () => box.current?.focus();

  const { agent, choice, choose } = useChoice(
    threadId,
    agents,
    last && choiceOf(last, sent(last), agents),
    !!unfinished,
  );
  const request = requestFor({ ...choice, model: servedName(agent, choice.model) });
  const edits = useEdits(
    threadId,
    (runId) => sending !== undefined || runs.some(({ id }) => id === runId),
    (runId, text) => {
      const wasSaved = runs.some((run) => sent(run)?.replace === runId);
      if (!wasSaved) draftState.putBack({ text, files: [] });
      return !wasSaved;
    },
  );

  // A run rewinds the thread only once its input has passed the hooks. Until then the turns that it replaces are hidden.
  const lastReplaces = last && sent(last)?.replace;
  const wasRefused = last !== undefined && !unfinished && last.items.length === 0;
  const replaced = sending ? sending.request.replace : wasRefused ? undefined : lastReplaces;
  const hiddenFrom = runs.findIndex(({ id }) => id === replaced);
  const isHidden = (i: number) => hiddenFrom >= 0 && i >= hiddenFrom && (!!sending || i < runs.length - 1);

  function requestFor(chosen: Choice): Outgoing["request"] {
    const takesSchema = agents.find(({ name }) => name === chosen.agent)?.accepts?.includes("output");
    const schema = takesSchema ? readSchema(draft.schema) : undefined;
    return { ...chosen, output: schema && { schema } };
  }

  function send(message: Outgoing): Promise<boolean> {
    focusBox();
    edits.dismiss();
    // The scroller is reversed, so this is its end.
    scroller.current?.scrollTo(0, 0);
    return sender.send(message);
  }

  function sendDraft(written: Written): Promise<boolean> {
    choose(choice);
    const joins = unfinished && { ...unfinished, position: (queued.at(-1)?.position ?? unfinished.position - 1) + 1 };
    return send({ ...written, request, joins });
  }

  function resend(run: Run, again: readonly MessageItem[]): void {
    const request = { ...requestFor(choiceOf(run, sent(run), agents)), replace: run.id };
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
        <div class="turns" role="log" aria-label="Conversation" aria-busy={!!unfinished}>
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
              busy={!!(unfinished || sending)}
              hidden={isHidden(i)}
              edit={edits.texts[run.id]}
              onEdit={(text) => {
                edits.change(run.id, text);
                if (text === undefined) focusBox();
              }}
              onProgress={setProgress}
              onResend={resend}
            />
          ))}
          {wasRefused && !sending && runs.some(({ id }) => id === lastReplaces) && (
            <p class="muted">
              Nothing was replaced.{edits.texts[`${lastReplaces}`] !== undefined && " Your edit is still open above."}
            </p>
          )}
          {queued.map(({ position, text }) => (
            <Unread key={position} text={text} files={[]} status="queued" />
          ))}
          {sending && <Unread {...sending} status="sending" />}
          {edits.wasMoved && (
            <Notice tone="warn">The turn that you were editing is gone. Your text is in the message box.</Notice>
          )}
          <ErrorNotice error={sender.error} />
          <ErrorNotice error={error} onRetry={onChange} />
        </div>
      </div>
      <Composer
        {...draftState}
        agent={agent}
        sending={!!sending}
        running={!!unfinished}
        onSend={sendDraft}
        onStop={stop}
        box={box}
        asCurl={asCurl}
      >
        <Pickers agents={agents} agent={agent} choice={choice} disabled={!!unfinished} onChange={choose} />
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

/**
 * What the pickers show: what was picked in this thread, or else its last turn's choice, or else what was last picked in
 * any. A message can join a run only as that run's agent.
 */
function useChoice(threadId: string, agents: Props["agents"], lastTurn: Choice | undefined, isRunning: boolean) {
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

/**
 * The text in each open editor, by run. An editor whose turn is no longer `present` is closed, and its text goes to
 * `rescue`, which says whether it moved that to the message box.
 */
function useEdits(
  threadId: string,
  isPresent: (runId: string) => boolean,
  rescue: (runId: string, text: string) => boolean,
) {
  const stored = useStored<Record<string, string>>(`edits ${threadId}`, {});
  const [wasMoved, setWasMoved] = useState(false);

  function change(runId: string, text: string | undefined): void {
    const { [runId]: _, ...others } = stored.get();
    stored.set(text === undefined ? others : { ...others, [runId]: text });
  }

  useEffect(() => {
    for (const [runId, text] of Object.entries(stored.get())) {
      if (isPresent(runId)) continue;
      if (rescue(runId, text)) setWasMoved(true);
      change(runId, undefined);
    }
  });

  return { texts: stored.get(), change, wasMoved, dismiss: () => setWasMoved(false) };
}

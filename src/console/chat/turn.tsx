import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Run } from "../../schema/runs.ts";
import { type MessageItem, splitItems } from "../entries.ts";
import { duration, elapsed, isOpen, tokens } from "../format.ts";
import { useLiveRun } from "../live-run.ts";
import { useApprovalCards } from "../parts/approval.tsx";
import { RunNotices, RunStatus } from "../parts/outcome.tsx";
import { RunInput, RunReply, Text } from "../parts/transcript.tsx";
import { ConfirmButton, Icon } from "../parts/ui.tsx";
import { href } from "../route.ts";
import { isSendKey } from "./composer.tsx";
import { ToolRequestCard } from "./tool-request.tsx";

/** The latest that is known of a run. */
export interface Progress {
  run: Run;
  /** How many of the messages that joined it have been read. */
  joined: number;
}

interface Props {
  initial: Run;
  /** Stands in for the input until it has been stored. */
  typed: string | undefined;
  /** How many turns follow it. */
  later: number;
  busy: boolean;
  /**
   * True while a replacement for this turn is being sent. The turn stays mounted, in case the replacement is refused.
   */
  hidden: boolean;
  /** The text in its editor, while that is open. */
  edit: string | undefined;
  onEdit(text: string | undefined): void;
  /** Called only for the last turn. */
  onProgress(progress: Progress): void;
  /** Replaces this turn with one that has these messages. */
  onResend(run: Run, messages: readonly MessageItem[]): void;
}

export function Turn(props: Props): JSX.Element {
  const { initial, typed, later, busy, hidden, edit, onEdit, onProgress, onResend } = props;
  const live = useLiveRun(initial, false);
  const { run, log } = live;
  const cards = useApprovalCards(live);
  const { input, reply } = useMemo(() => splitItems(run.items), [run.items]);
  const joined = [...(log?.entries ?? reply).values()].flatMap((one) => (one.kind === "joined" ? one.message : []));
  useLayoutEffect(
    () => void (later === 0 && onProgress({ run, joined: joined.length })),
    [later, run.status, run.model, joined.length],
  );
  const open = isOpen(run);
  const question = input.at(-1);
  const editing = edit !== undefined;

  return (
    <article class="turn" hidden={hidden}>
      <RunInput messages={editing ? input.slice(0, -1) : input} by={run.user} />
      {editing && question && (
        <Editor
          text={edit}
          later={later}
          busy={busy}
          onChange={onEdit}
          onSave={() => onResend(run, input.with(-1, { ...question, text: edit }))}
          onCancel={() => onEdit(undefined)}
        />
      )}
      {!question && typed && <Text kind="user" text={typed} />}
      <RunReply live={live} cards={cards} markdown />
      <RunNotices live={live}>
        {run.toolRequests.map((request) => (
          <ToolRequestCard key={request.callId} request={request} live={live} />
        ))}
      </RunNotices>
      <footer class="controls muted">
        <RunStatus run={run} stale={live.error} />
        <span class="answerer">{[run.agent, run.model].filter(Boolean).join(" · ")}</span>
        {!open && <span class="wide-only">{duration(elapsed(run))}</span>}
        {!open && <span class="wide-only">{tokens(run.usage)}</span>}
        <a href={href("runs", run.id)}>Inspect run</a>
        {question && !editing && (
          <button type="button" class="quiet" disabled={busy} onClick={() => onEdit(question.text)}>
            <Icon name="edit" /> Edit
          </button>
        )}
        {question && !editing && later === 0 && (
          <button type="button" class="quiet" disabled={busy} onClick={() => onResend(run, [...input, ...joined])}>
            <Icon name="again" /> Regenerate
          </button>
        )}
      </footer>
    </article>
  );
}

interface EditorProps extends Pick<Props, "later" | "busy"> {
  text: string;
  onChange(text: string): void;
  onSave(): void;
  onCancel(): void;
}

function Editor({ text, later, busy, onChange, onSave, onCancel }: EditorProps): JSX.Element {
  const box = useRef<HTMLTextAreaElement>(null);
  useEffect(() => box.current?.focus(), []);
  const ready = !busy && text.trim() !== "";

  function save(event: Event): void {
    event.preventDefault();
    if (ready) onSave();
  }

  return (
    <form class="stack editor" onSubmit={save}>
      <textarea
        ref={box}
        aria-label="Edited text"
        value={text}
        onInput={(event) => onChange(event.currentTarget.value)}
        onKeyDown={(event) => (event.key === "Escape" ? onCancel() : isSendKey(event) && save(event))}
      />
      <div class="controls">
        <span class="small muted">Replaces this turn{later > 0 && `, and the ${later} after it`}.</span>
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
        <ConfirmButton class="primary" disabled={!ready}>
          Save
        </ConfirmButton>
      </div>
    </form>
  );
}
